"""Progress on stderr: a live table in a terminal, and plain lines in a pipe."""

import sys
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live

from search.cost import trial_work
from search.display.text import counted, format_duration, listed_scores, new_console, score_table, shown_scores
from search.display.time_left import TimeLeft
from search.engine.messages import Report
from search.engine.resources import Share
from search.inputs import Inputs
from search.records import TrialRecord, ranked

_BEST_SHOWN, _RUNNING_SHOWN = 5, 12
_REDRAW_SECONDS, _QUIET_SECONDS = 1.0, 60.0


class Progress:
    def __init__(self, inputs: Inputs, name: str, deadline: float | None) -> None:
        self._inputs, self._name, self._deadline = inputs, name, deadline
        self._baselines, self._works = inputs.baselines, trial_work(inputs)
        self._console = new_console(sys.stderr)
        self._records: Mapping[int, TrialRecord] = {}
        self._live: Live | None = None
        self._share = ""
        self._time_left: TimeLeft | None = None
        self._drawn = self._spoke = time.monotonic()

    def note(self, text: str) -> None:
        self._spoke = time.monotonic()
        self._console.print(text, soft_wrap=True)

    @contextmanager
    def showing(self, records: Mapping[int, TrialRecord], share: Share) -> Iterator[None]:
        self._records, self._share = records, str(share)
        done = sum(record.is_over for record in records.values())
        start = f"Resuming {self._name} with {done} of" if records else f"Starting {self._name}:"
        at_once = f", {share.slots} at a time" if share.slots else ""
        self.note(f"{start} {counted(self._total, 'trial')}{' done' * bool(records)}{at_once}, each on {share}.")
        if share.may_grow and share.slots < (wanted := min(share.most_waiting, self._total - done)):
            self.note(_growth(share, wanted))
        if not self._console.is_terminal:
            self.note(f"Baselines that ignore the text: {listed_scores(self._baselines)}")
            yield
            return
        with Live(
            console=self._console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        ) as self._live:
            yield
        self._live = None

    def on_new_worker(self, up: int, expected: int) -> None:
        self.note(f"{counted(up, 'worker')} up{f', waiting for {expected} more' * bool(expected)}.")

    def on_report(self, record: TrialRecord, report: Report, earlier_parts: int = 1) -> None:
        if self._time_left is None:
            self._time_left = TimeLeft(self._works, self._records, time.monotonic())
        if report.micro_batches > max(earlier_parts, record.config["accumulation"]):
            self._note_split(record)
        if self._live is None and report.evaluation and not record.is_over:
            scores = listed_scores(report.evaluation.dev.scores, record.untrained)
            self.note(f"trial {record.number} step {record.step}/{record.steps}: {scores}")

    def on_end(self, record: TrialRecord) -> None:
        if record.best is None:
            self.note(f"trial {record.number} failed: {record.error}")
        elif record.error:
            kept = f"keeps its checkpoint of step {record.best.step}"
            self.note(f"trial {record.number} stopped early, and {kept}, after an error: {record.error}")
        elif self._live is None:
            scores = listed_scores(record.best.scores, record.untrained)
            self.note(f"trial {record.number} {record.status}: {scores} ({self._headline()})")

    def on_death(self, record: TrialRecord, out_of_memory: bool) -> None:
        if out_of_memory:
            self._note_split(record)
        else:
            self.note(f"trial {record.number} lost its worker, and goes on from its last checkpoint.")

    def on_unsaved(self, numbers: Collection[int]) -> None:
        self.note(f"Not saved, and so to go on from an earlier checkpoint: trial {', '.join(map(str, numbers))}.")

    def _note_split(self, record: TrialRecord) -> None:
        ranking = " Its ranking loss now has fewer negatives: those in the same part." * record.ranking_is_split
        parts = f"each batch in {record.micro_batches} parts"
        self.note(f"trial {record.number} ran out of memory, and goes on with {parts}.{ranking}")

    def refresh(self, running: Collection[int], waiting: int, unwritten: int) -> None:
        now = time.monotonic()
        if now - self._drawn < _REDRAW_SECONDS:
            return
        self._drawn = now
        headline = self._headline() + (f", waiting for a worker with {self._share}" if waiting and not running else "")
        headline += f", writing the files of {counted(unwritten, 'trial')}" if unwritten and not running else ""
        if self._live:
            self._live.update(Group(f"{self._name}: {headline}", "", self._table(running)), refresh=True)
        elif now - self._spoke > _QUIET_SECONDS:
            active = [
                self._records[number] for number in sorted(running)[:_RUNNING_SHOWN] if self._records[number].steps
            ]
            self.note(
                "; ".join([headline, *(f"trial {each.number} at step {each.step}/{each.steps}" for each in active)])
            )

    @property
    def _total(self) -> int:
        return self._inputs.plan.total(self._records.values())

    def _headline(self) -> str:
        text = f"{sum(record.is_over for record in self._records.values())}/{self._total} trials done"
        now = time.monotonic()
        if self._time_left and (left := self._time_left.seconds(self._total, now)) is not None:
            text += f", about {format_duration(max(0, min(left, (self._deadline or now + left) - now)))} left"
        return text

    def _table(self, running: Collection[int]) -> Group:
        best = ranked(self._records.values())[:_BEST_SHOWN]
        others = [self._records[number] for number in sorted(running) if self._records[number] not in best]
        rows = []
        for record in best + others[:_RUNNING_SHOWN]:
            state = record.status if record.is_over else "running" if record.number in running else "waiting"
            steps = f"{record.step}/{record.steps}" if record.steps else ""
            scores = shown_scores(record.best.scores, record.untrained) if record.best else {}
            rows.append(([str(record.number), state, steps], scores))
        return Group(score_table(["trial", "state", "steps"], rows, self._inputs.tasks, self._baselines))


def _growth(share: Share, wanted: int) -> str:
    asking = f"Asking for {counted(wanted, 'worker')} with {share}{' each' * (wanted > 1)}"
    if share.capacity is None:
        return (
            f"{asking}. The nodes that this cluster may add can't be read from here, so the search can't tell whether "
            "one fits, and waits. `ray status` shows what the autoscaler is doing."
        )
    return f"{asking}. Waiting for the autoscaler to add nodes; `ray status` shows what it is doing."
