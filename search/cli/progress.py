"""A search's progress and time left: a live table in a terminal or a notebook, and otherwise lines of the log."""

import io
import logging
import shlex
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.console import Group, RenderableType
from rich.live import Live

from model.wording import counted
from search.cli.check import cost_warning, data_notes, data_warnings
from search.cli.log import prints_progress
from search.cli.tables import new_console, score_table
from search.engine.budget import Budget
from search.engine.launch import Listener
from search.engine.messages import Report
from search.engine.pause import Deadline
from search.engine.resources import TrialResources
from search.space.cost import Work, trial_work
from search.space.inputs import Inputs
from search.trials.candidates import Baseline, ranked_baselines
from search.trials.finalists import total_trials
from search.trials.record import TrialRecord, ranked
from search.utils.formatting import format_duration, listed_scores, shown_scores

_BEST_SHOWN = 5
_RUNNING_SHOWN = 12
_REDRAW_SECONDS = 1.0
_QUIET_SECONDS = 60.0

logger = logging.getLogger(__name__)
_WARM_UP_SHARE = 0.02
_MOST_WARM_UP_STEPS = 100
_PRIOR_SHARE = 0.1
"""Once this share of a trial is timed, its own pace counts as much as that of the others."""


class Progress(Listener):
    """Shows the engine's events. Where a live table has the scores, they are not logged as well."""

    def __init__(self, inputs: Inputs, name: str, deadline: Deadline | None, budget: Budget | None = None) -> None:
        self._inputs = inputs
        self._name = name
        self._deadline = deadline
        self._budget = budget
        self._tasks = inputs.tasks
        self._fitted: dict[str, Baseline] = {}
        self._baselines = inputs.baselines
        self._works = trial_work(inputs)
        self._console = new_console(sys.stderr)
        self._records: Mapping[int, TrialRecord] = {}
        self._live: Live | _NotebookTable | None = None
        self._per_trial = ""
        self._time_left = TimeLeft(self._works, self._records)
        self._workers = 1
        """The most trials that have run at once."""
        self._last_logged: object = None
        self._has_named_logs = False
        self._drawn_at = time.monotonic()
        self._printed_at = self._drawn_at

    def print_line(self, text: str) -> None:
        """Print a line of the log above the live display, on the stderr from before Ray's log took its place."""
        self._printed_at = time.monotonic()
        self._console.print(text, soft_wrap=True)

    def on_start(self) -> None:
        for note in data_notes(self._inputs):
            logger.info(note)
        for warning in data_warnings(self._inputs):
            logger.warning(warning)

    def on_cpus_only(self, cores: int) -> None:
        if warning := cost_warning(self._inputs, cores):
            logger.warning(warning)

    @contextmanager
    def showing(self, records: Mapping[int, TrialRecord], per_trial: TrialResources) -> Iterator[None]:
        self._records = records
        self._per_trial = str(per_trial)
        self._time_left = TimeLeft(self._works, records)
        self._log_start(per_trial)
        if prints_progress() and _in_notebook():
            self._live = _NotebookTable()
            yield
            self._live.update(self._status([], self._headline()))  # it stays in the notebook, as the result
            self._live = None
            return
        if not (prints_progress() and self._console.is_terminal):
            logger.info(f"Baseline, ignoring the text: {listed_scores(self._tasks, self._baselines)}")
            yield
            return
        with Live(
            console=self._console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        ) as self._live:
            yield
        self._live = None

    def _log_start(self, per_trial: TrialResources) -> None:
        size = counted(self._total, "trial")
        if self._budget:
            size = f"up to {size}"
        if self._records:
            parts = [f"Resuming {self._name} with {self._done} of {size} done"]
        else:
            parts = [f"Starting {self._name}: {size}"]
        if self._budget:
            parts.append(f"within {self._inputs.space.search.time}")
        if per_trial.slots:
            parts.append(f"{per_trial.slots} at a time")
        logger.info(f"{', '.join(parts)}, each on {per_trial}.")
        if len(self._tasks) > 1:
            metrics = ", ".join(f"{task.metric_name} for {task.name}" for task in self._tasks)
            logger.info(f"Scores are on dev: {metrics}.")
        wanted = min(per_trial.most_waiting, self._total - self._done)
        if per_trial.may_grow and per_trial.slots < wanted:
            logger.info(_describe_growth(per_trial, wanted))

    def on_new_worker(self, up: int, expected: int) -> None:
        waiting = f", waiting for {expected} more" if expected else ""
        logger.info(f"{counted(up, 'worker')} up{waiting}.")

    def on_report(self, record: TrialRecord, report: Report, earlier_parts: int) -> None:
        self._time_left.take_report(record)
        if report.micro_batches > max(earlier_parts, record.config["accumulation"]):
            self._log_split(record)
        if self._live is None and report.evaluation and not record.is_over:
            scores = listed_scores(self._tasks, report.evaluation.dev.scores, record.untrained)
            part = "the folds so far" if self._inputs.folds else "a sample of dev"
            sampled = f" (on {part})" if report.evaluation.dev.sampled else ""
            logger.info(f"trial {record.number} step {record.step}/{record.steps}: {scores}{sampled}")

    def on_baseline(self, baseline: Baseline) -> None:
        self._fitted = self._fitted | {baseline.name: baseline}
        if self._live is None:
            logger.info(f"Baseline, {baseline.label}: {listed_scores(self._tasks, baseline.scores)}")

    def on_end(self, record: TrialRecord) -> None:
        if record.is_void and not record.error:
            logger.info(f"trial {record.number} was stopped at step {record.step}, as asked.")
        elif record.best is None and record.status == "stopped early":
            logger.info(f"trial {record.number} stopped early, after {counted(len(record.history), 'fold')}.")
        elif record.best is None:
            logger.warning(f"trial {record.number} failed: {record.error}")
        elif record.error:
            kept = f"keeps its checkpoint of step {record.best.step}"
            logger.warning(f"trial {record.number} stopped early, and {kept}, after an error: {record.error}")
        elif self._live is None:
            scores = listed_scores(self._tasks, record.best.scores, record.untrained)
            logger.info(f"trial {record.number} {record.status}: {scores} ({self._headline()})")
        if record.traceback and not self._has_named_logs:
            self._has_named_logs = True
            command = f"python -m search.trial logs {record.number} --name {shlex.quote(self._name)}"
            logger.warning(f"`{command}` prints its output and traceback.")

    def on_death(self, record: TrialRecord, out_of_memory: bool) -> None:
        if out_of_memory:
            self._log_split(record)
        else:
            logger.warning(f"trial {record.number} lost its worker, and goes on from its last checkpoint.")

    def on_unsaved(self, numbers: Collection[int]) -> None:
        logger.warning(f"Not saved, and so to go on from an earlier checkpoint: trial {', '.join(map(str, numbers))}.")

    def _log_split(self, record: TrialRecord) -> None:
        parts = f"each batch in {record.micro_batches} parts"
        logger.warning(f"trial {record.number} ran out of memory, and goes on with {parts}.")

    def refresh(self, running: Collection[int], waiting: int, unwritten: int) -> None:
        self._workers = max(self._workers, len(running))
        now = time.monotonic()
        if now - self._drawn_at < _REDRAW_SECONDS:
            return
        self._drawn_at = now
        delays = ""
        if waiting and not running:
            delays += f", waiting for a worker with {self._per_trial}"
        if unwritten and not running:
            delays += f", writing the files of {counted(unwritten, 'trial')}"
        if self._live:
            self._live.update(self._status(running, self._headline() + delays), refresh=True)
        elif now - self._printed_at > _QUIET_SECONDS:
            self._log_progress(running, delays)

    def _log_progress(self, running: Collection[int], delays: str) -> None:
        """Print one line, unless nothing but the time has changed since the last."""
        records = [self._records[number] for number in sorted(running)[:_RUNNING_SHOWN]]
        steps = [f"trial {record.number} at step {record.step}/{record.steps}" for record in records if record.steps]
        state = self._done, delays, steps
        if state != self._last_logged:
            self._last_logged = state
            self._printed_at = time.monotonic()
            logger.info("; ".join([self._headline() + delays, *steps]))

    @property
    def _done(self) -> int:
        return sum(record.is_over for record in self._records.values())

    @property
    def _total(self) -> int:
        return total_trials(self._records.values(), self._inputs)

    def _headline(self) -> str:
        done = self._done
        now = time.monotonic()
        if self._budget:
            end = min(self._budget.end, self._deadline.at) if self._deadline else self._budget.end
            return f"{counted(done, 'trial')} done, up to {format_duration(max(end - now, 0))} left"
        text = f"{done}/{self._total} trials done"
        if (left := self._time_left.seconds(self._total, self._workers)) is not None:
            left = min(left, self._deadline.at - now) if self._deadline else left
            text += f", about {format_duration(max(left, 0))} left"
        return text

    def _status(self, running: Collection[int], headline: str) -> Group:
        best = ranked(self._records.values())[:_BEST_SHOWN]
        others = [self._records[number] for number in sorted(running) if self._records[number] not in best]
        rows = []
        for record in best + others[:_RUNNING_SHOWN]:
            state: str = record.status
            if not record.is_over:
                state = "running" if record.number in running else "waiting"
            steps = f"{record.step}/{record.steps}" if record.steps else ""
            scores = shown_scores(record.best.scores, record.untrained) if record.best else {}
            rows.append(([str(record.number), state, steps], scores))
        for baseline in ranked_baselines(self._fitted.values()):
            rows.append(([baseline.label, "baseline", ""], shown_scores(baseline.scores)))
        return Group(
            f"{self._name}: {headline}",
            "",
            score_table(["trial", "state", "steps"], rows, self._inputs.tasks, self._baselines),
        )


def _describe_growth(per_trial: TrialResources, wanted: int) -> str:
    asking = f"Asking for {counted(wanted, 'worker')} with {per_trial}"
    if wanted > 1:
        asking += " each"
    if per_trial.capacity is None:
        return (
            f"{asking}. The nodes that this cluster may add can't be read from here, so the search can't tell whether "
            "one fits, and waits. `ray status` shows what the autoscaler is doing."
        )
    return f"{asking}. Waiting for the autoscaler to add nodes; `ray status` shows what it is doing."


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _NotebookTable:
    """One output of the running cell. It is plain text, so a user's labels can't become markup."""

    def __init__(self) -> None:
        from IPython.display import display  # only a notebook has it

        self._output = display({"text/plain": ""}, raw=True, display_id=True)

    def update(self, content: RenderableType, refresh: bool = True) -> None:
        """Called as rich's `Live.update` is. It always redraws."""
        new_console(text := io.StringIO()).print(content)
        self._output.update({"text/plain": text.getvalue()}, raw=True)


class TimeLeft:
    """Estimates the time left from the work still to do, and the time that workers have spent on the work so far.

    It reads no clock, so a long evaluation or a wait for a node leaves the estimate as it was.
    """

    def __init__(self, works: Sequence[Work], records: Mapping[int, TrialRecord]) -> None:
        """`works` comes from `trial_work`, and `records` must be kept up to date."""
        self._works = works
        self._records = records
        self._resumed = dict(records)
        """Their earlier steps may have run on other hardware."""
        self._warmed_up: dict[int, TrialRecord] = {}

    def take_report(self, record: TrialRecord) -> None:
        """Start timing a running trial once it has warmed up. Loading and compiling say nothing of its later steps."""
        resumed_at = self._resumed[record.number].step if record.number in self._resumed else 0
        if record.step - resumed_at >= min(_WARM_UP_SHARE * record.steps, _MOST_WARM_UP_STEPS):
            self._warmed_up.setdefault(record.number, record)

    def seconds(self, trials: int, workers: int) -> float | None:
        """The seconds until `trials` trials have ended. None before any work is timed, and when nothing is left."""
        timed = [self._timed(record) for record in self._records.values()]
        timed_work = sum(work for _, work in timed)
        under_way = [record for record in self._records.values() if not record.is_over]
        if not timed_work or not (under_way or len(self._records) < trials):
            return None
        pace = sum(seconds for seconds, _ in timed) / timed_work
        running = [self._alone(record, pace) for record in under_way]
        undrawn = sum(sum(self._work(number)) for number in range(trials) if number not in self._records)
        # The last trials may leave other workers idle.
        return max([(sum(running) + undrawn * pace) / workers, *running])

    def _timed(self, record: TrialRecord) -> tuple[float, float]:
        """The seconds and the work that show this trial's pace. Those of an ended trial include its warm-up."""
        if record.status == "failed" or not (record.is_over or record.number in self._warmed_up):
            return 0.0, 0.0
        start = (self._resumed if record.is_over else self._warmed_up).get(record.number)
        if start is None:
            return record.seconds, self._done(record)
        seconds = record.seconds - start.seconds
        work = self._done(record) - self._done(start)
        return (seconds, work) if seconds > 0 and work > 0 else (0.0, 0.0)  # a lost worker sets a trial back

    def _work(self, number: int) -> Work:
        record = self._records.get(number)
        source = number if record is None or record.finalist_of is None else record.finalist_of
        return self._works[source % len(self._works)]

    def _done(self, record: TrialRecord) -> float:
        """The part of the trial's work that is no longer to do.

        For one that has ended, even early, that is all of it.
        """
        work = self._work(record.number)
        if record.is_over:
            return sum(work)
        steps = max(record.steps, 1)
        evaluations = min(record.config["evaluations"], steps)
        return work.training * record.step / steps + work.scoring * len(record.history) / evaluations

    def _alone(self, record: TrialRecord, pace: float) -> float:
        """The seconds that this trial still needs. Its own pace gradually takes over from `pace`, that of all."""
        whole = sum(self._work(record.number))
        seconds, work = self._timed(record)
        prior = _PRIOR_SHARE * whole
        return (whole - self._done(record)) * (seconds + prior * pace) / (work + prior)
