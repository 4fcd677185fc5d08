"""Turns workers' reports into trials' records. It decides at once, and leaves the writing to the background."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from model.config import TrialConfig
from model.errors import InputError
from model.objectives.metrics import normalised_score
from model.training.trainer import Evaluation
from search.engine.messages import Report, Snapshots
from search.engine.writer import Scored, Write, Writer
from search.space.inputs import Inputs
from search.space.plan import Proposal
from search.space.queued import queued_space
from search.storage.folder import SearchFolder
from search.storage.resuming import explaining_damage
from search.trials import finalists, retention, screening
from search.trials.algorithms import new_pruner
from search.trials.candidates import CandidateId, checkpoints_of, without_weights
from search.trials.objectives import Objectives
from search.trials.patience import trials_since_gain
from search.trials.pruner import Pruner
from search.trials.record import Point, Status, TrialRecord, ranked, timed_alike
from search.trials.sampler import Sampler
from search.trials.study import DamagedStudy, StoredStudy

MOST_DEATHS = 8
MOST_HANGS = 2


class Ledger:
    """The driver's up-to-date record of every trial, and the decisions that follow from it.

    It draws new trials, stops weak ones, and decides which weights are worth fetching. Each change takes effect in
    `records` at once, and `writer` stores it later. Making a ledger opens or creates the search's study.
    """

    def __init__(self, inputs: Inputs, folder: SearchFolder) -> None:
        self._inputs = inputs
        self.keep = inputs.space.search.keep
        self.objectives = Objectives(inputs.space.search.objectives, inputs.tasks)
        self.left_out: set[int] = set()
        """Trials whose runs were deleted from MLflow, or are damaged there."""
        with explaining_damage(folder):
            study = self._study = StoredStudy(folder.study, inputs.space.whole_ranges(inputs.tasks), self.objectives)
            self._requests = study.requests()
        self._taken: set[int] = set()
        """Optuna's numbers of the queued trials that now have a record."""
        self._sampler = Sampler(inputs.plan, inputs.tasks, study.records.values(), inputs.own_sampler)
        self._pruner = Pruner(inputs.own_pruner or new_pruner(inputs.plan), self.objectives, study.records.values())
        self.writer = Writer(inputs, folder, study)
        self.stored = study.records
        """The records that are on the disk, by trial number."""
        self.records = dict(self.stored)
        """The latest records, by trial number. They are ahead of `stored` by the writes that are waiting."""
        for record in self.records.values():
            folder.tidy(record)
        self.is_out_of_patience = self._has_stopped_improving()

    @property
    def lacks_trials(self) -> bool:
        """Whether any trial, queued trial or finalist's rerun has yet to be drawn."""
        return bool(self._before_finalists or finalists.due(self.records.values(), self._inputs.space.search))

    @property
    def drawable(self) -> int:
        """How many new trials could start now. Finalists wait until the other trials have ended."""
        if count := self._before_finalists:
            return count
        records = self.records.values()
        ended = all(record.is_over for record in finalists.searched(records))
        return len(finalists.due(records, self._inputs.space.search)) if ended else 0

    @property
    def next_finalist(self) -> TrialRecord | None:
        """The trial that the next new one would repeat, once all others have been drawn."""
        due = [] if self._before_finalists else finalists.due(self.records.values(), self._inputs.space.search)
        return next(iter(due), None)

    @property
    def dropped_encoders(self) -> set[str]:
        """Those whose first trial was stopped for being behind another encoder's."""
        stopped = (record for record in self.records.values() if record.status == "stopped early" and record.history)
        return {record.config["encoder"] for record in stopped if not record.is_void and self._is_losing(record)}

    def read_requests(self) -> None:
        """Look in the study for trials to add or stop. It reads the disk, so call it in the background."""
        with suppress(DamagedStudy):  # another program holds the file, and the next look will do
            self._requests = self._study.requests()

    def has_requests_waiting(self) -> bool:
        """Whether the study on the disk has a queued trial. This changes nothing, so the search can still end."""
        return bool(self._study.requests().queued)

    def new_trial(self, encoders: Collection[str] = ()) -> TrialRecord:
        """The next trial, drawn with every result so far. `drawable` must be above 0.

        Queued trials come first. One whose values can't be used has failed already. A trial that is drawn has one of
        any `encoders`.
        """
        records = self.records.values()
        if queued := self._queued:
            return self._queued_trial(min(queued), queued[min(queued)])
        if source := self.next_finalist:
            record = self._sampler.repeat(source, finalists.new_seed(source, records))
        else:
            best_encoder = next((record.config["encoder"] for record in ranked(records)), None)
            earlier = [record.config["encoder"] for record in finalists.proposed(records)]
            record = self._sampler.draw(self._inputs.plan.proposal(len(earlier), best_encoder, earlier, encoders))
        return self._add(Write(record, drawn=record))

    def needs_every_row(self, number: int, report: Report) -> bool:
        """Whether the report's evaluation, if it read only a sample of dev, must be completed before it is taken.

        It must if the trial stops here, or if the sample says that these weights would be kept. The folds so far
        can't be completed.
        """
        if self._inputs.folds or not (report.evaluation and report.evaluation.dev.sampled):
            return False
        record = self.records[number].changed(steps=report.steps)
        point = self._point(record, report.evaluation)
        if point.failure_reason or self._is_weak(record.changed(history=[*record.history, point])):
            return True
        timed = self._with_cost(record, report)
        if retention.may_join_front(timed, point, self._contenders(), self.objectives):
            return True
        to_beat = {} if record.finalist_of is not None else retention.last_winners(self._contenders(), self.keep)
        tasks = {task.name: task for task in self._inputs.tasks}

        def rung_score(scored: Point, name: str) -> float:
            score = scored.rung_scores[name]
            return normalised_score(tasks[name], score) if name in tasks else score

        def is_ahead(name: str) -> bool:
            rivals = checkpoints_of(record)
            if name in to_beat:
                rivals.append(to_beat[name])
            return all(rung_score(point, name) > rung_score(rival.point, name) for rival in rivals)

        return any(map(is_ahead, [retention.OVERALL, *point.normalised_scores]))

    def take_report(self, number: int, report: Report, snapshots: Snapshots, checkpoint: bool = False) -> TrialRecord:
        """Apply a worker's report to the trial's record, and return the new record, which may have ended.

        `snapshots` supplies the weights of a new best evaluation. With `checkpoint`, a trial that goes on also saves a
        checkpoint.
        """
        record = before = self.records[number]
        record = record.changed(
            started=record.started or time.time() - report.seconds,
            seconds=record.seconds + report.seconds,
            steps=report.steps or record.steps,
            values=record.values if record.steps else record.values | report.values,
        )
        if report.error:
            return self._end(Write(record), "failed", report.error, report.traceback)
        record = self._with_cost(record, report)
        write = Write(record.changed(step=report.step, micro_batches=report.micro_batches))
        if report.evaluation:
            write = self._with_evaluation(write.record, report.evaluation, snapshots)
            if write.record.step == write.record.steps:
                return self._end(write, "finished")
            if len(write.record.history) > len(before.history) and self._is_weak(write.record):
                return self._end(write, "stopped early")
        if number in self._requests.stops:
            return self._end(replace(write, record=write.record.changed(is_void=True)), "stopped early")
        if checkpoint:
            write = replace(write, checkpoint=snapshots.checkpoint(), checkpoint_bytes=report.checkpoint_bytes)
        if report.evaluation or checkpoint or not before.steps:
            return self._save(write)
        self.records[number] = write.record  # progress alone is not worth a write
        return write.record

    def take_death(self, number: int, out_of_memory: bool) -> TrialRecord:
        """Record that the trial's worker died, and return the new record.

        The trial will run again, with its batches split further if memory ran out. It ends instead if they can't be
        split further, or after `MOST_DEATHS` deaths with no checkpoint in between.
        """
        record = self.records[number]
        record = record.changed(deaths=record.deaths + 1)
        parts = max(record.micro_batches, record.config["accumulation"])
        batch_size = record.config["batch_size"]
        if out_of_memory and parts >= batch_size:
            return self._end(
                Write(record), "failed", "out of memory: Ray killed its worker, even at one example a pass"
            )
        if record.hangs >= MOST_HANGS:
            limit = f"{self._inputs.space.search.hang_seconds:g} seconds (search.hang_seconds)"
            return self._end(Write(record), "failed", f"it hung {record.hangs} times, with no progress for {limit}")
        if record.deaths >= MOST_DEATHS:
            cause = f"its worker died {record.deaths} times in a row; see ray.log"
            return self._end(Write(record.changed(is_void=True)), "failed", cause)
        if out_of_memory:
            record = record.changed(micro_batches=min(2 * parts, batch_size))
        return self._save(Write(record))

    def take_hang(self, number: int) -> TrialRecord:
        """Record that the trial's worker hung, and return the new record. The trial ends after `MOST_HANGS`."""
        record = self.records[number]
        self.records[number] = record.changed(hangs=record.hangs + 1)
        return self.take_death(number, out_of_memory=False)

    def forget_weights(self, gone: Collection[CandidateId]) -> None:
        """Note that ended trials' checkpoints of these ids have lost their weights.

        Only memory changes: Optuna lets no ended trial be edited.
        """
        for number, record in list(self.stored.items()):
            if lost := [checkpoint.id for checkpoint in checkpoints_of(record) if checkpoint.id in gone]:
                self.records[number] = self.stored[number] = without_weights(record, lost)

    def forget_tasks(self) -> None:
        """Let no ended trial keep weights for the sake of one task."""
        for number, record in list(self.stored.items()):
            if record.is_over and record.best:
                best = record.best.model_copy(update={"normalised_scores": {}})
                self.records[number] = self.stored[number] = record.changed(best=best, task_bests=[])

    def forgive_deaths(self, number: int) -> None:
        """Reset the trial's count of deaths, because a new checkpoint shows that it is making progress."""
        self.records[number] = self.records[number].changed(deaths=0)

    def take_loss(self, number: int) -> TrialRecord:
        """Roll the trial back to its stored record, because a snapshot was lost with its node. It counts as a death."""
        latest = self.records[number]
        self.records[number] = self.stored[number].changed(micro_batches=latest.micro_batches, hangs=latest.hangs)
        return self.take_death(number, out_of_memory=False)

    def _is_weak(self, record: TrialRecord) -> bool:
        """Whether the trial should stop at its latest evaluation."""
        return self._pruner.is_weak(record) or self._is_losing(record)

    def _is_losing(self, record: TrialRecord) -> bool:
        plan = self._inputs.plan
        # With other objectives, an encoder that scores less may still be worth having.
        if not (plan.screens_encoders and plan.early_stopping and self.objectives.names == ["score"]):
            return False
        rows = min(len(item.dev) for item in self._inputs.data)
        rows = min(rows, self._inputs.scoring.sample_rows) if record.history[-1].sample_scores else rows
        return screening.is_losing(record, self.records.values(), rows)

    def _contenders(self) -> list[TrialRecord]:
        """The trials that compete for the `keep` places."""
        return [record for record in self.records.values() if record.number not in self.left_out]

    @property
    def _queued(self) -> dict[int, dict[str, Any]]:
        return {number: values for number, values in self._requests.queued.items() if number not in self._taken}

    @property
    def _before_finalists(self) -> int:
        """How many trials are queued, or are still for the sampler to propose."""
        left = self._inputs.plan.trials - len(finalists.proposed(self.records.values()))
        return len(self._queued) + (0 if self.is_out_of_patience else max(left, 0))

    def _has_stopped_improving(self) -> bool:
        patience = self._inputs.space.search.patience
        return patience is not None and trials_since_gain(self.records.values(), self.objectives) >= patience

    def _queued_trial(self, place: int, values: dict[str, Any]) -> TrialRecord:
        """The record for the trial that waits in the study under the number `place`."""
        self._taken.add(place)
        try:
            space = queued_space(self._inputs, values)
        except InputError as error:
            config = TrialConfig(encoder=next(iter(self._inputs.encoders)))
            record = self._sampler.new_record(config).changed(values={}, is_queued=True, is_void=True)
            self._add(Write(self._sampler.add(record), drawn=record, queued=place))
            return self._end(Write(record), "failed", str(error))
        seed = self._inputs.plan.queued_seed(len(self.records))
        row = f"queued {place}" if self._inputs.plan.is_ablation else None
        record = self._sampler.draw(Proposal(space, seed, row=row)).changed(is_queued=True)
        return self._add(Write(record, drawn=record, queued=place))

    def _add(self, write: Write) -> TrialRecord:
        self.records[write.record.number] = write.record
        self.writer.submit(write)
        return write.record

    def _with_cost(self, record: TrialRecord, report: Report) -> TrialRecord:
        if not report.cost or record.milliseconds:
            return record
        record = record.changed(**report.cost._asdict())
        return timed_alike(record, self.records.values()) if "latency" in self.objectives.names else record

    def _point(self, record: TrialRecord, evaluation: Evaluation) -> Point:
        dev = evaluation.dev
        per_task = self._inputs.keeps_per_task and record.finalist_of is None
        tasks = [task for task in self._inputs.tasks if per_task and record.trains(task.name)]
        return Point(
            step=evaluation.step,
            time=time.time(),
            scores=dev.scores,
            losses=evaluation.losses,
            lr=evaluation.lr,
            steps_per_second=evaluation.steps_per_second,
            failure_reason=dev.failure_reason,
            train_scores=dev.train_scores,
            seconds=evaluation.seconds,
            sample_scores=dev.sample_scores,
            is_sampled=bool(dev.sampled),
            normalised_scores={task.name: normalised_score(task, dev.scores[task.name]) for task in tasks},
        )

    def _with_evaluation(self, record: TrialRecord, evaluation: Evaluation, snapshots: Snapshots) -> Write:
        """Add an evaluation to the record.

        A new best, over all tasks or for one, also stores its predictions, and its weights if they may be kept.
        """
        point = self._point(record, evaluation)
        # Steps since the last checkpoint are trained again after a crash. The curve keeps their first scores.
        is_replay = any(point.step <= earlier.step for earlier in record.history)
        record = record if is_replay else record.changed(history=[*record.history, point])
        if point.failure_reason or point.is_sampled:
            return Write(record)
        record = retention.with_evaluation(record, point, is_replay, self._contenders(), self.keep, self.objectives)
        saved = [
            Scored(point, evaluation.dev.predictions, snapshots.weights() if checkpoint.has_weights else None)
            for checkpoint in checkpoints_of(record)
            if checkpoint.point is point
        ]
        return Write(record, scored=saved)

    def _end(self, write: Write, status: Status, error: str | None = None, trace: str | None = None) -> TrialRecord:
        """End the trial, and tell the sampler.

        One with no score has failed, unless the user stopped it or it was pruned after some of its folds. An error
        after a score is an early stop.
        """
        record = write.record
        now = time.time()
        is_excused = record.is_void or (status == "stopped early" and self._inputs.folds)
        if record.best is None and error is None and not is_excused:
            status = "failed"
            error = record.history[-1].failure_reason
        elif record.best and error:  # what came before a late error is a sound model
            status = "stopped early"
        record = record.changed(status=status, error=error, traceback=trace, started=record.started or now, ended=now)
        record = self._save(replace(write, record=record))
        self._sampler.tell(record)
        self._pruner.tell(record)
        self.is_out_of_patience = self._has_stopped_improving()
        self.writer.drop_weights(retention.kept_checkpoints(self._contenders(), self.keep, self.objectives))
        return record

    def _save(self, write: Write) -> TrialRecord:
        """Make the write's record the current one, with a new revision, and queue the write."""
        record = self.records[write.record.number] = write.record.changed(revision=write.record.revision + 1)
        self.writer.submit(replace(write, record=record))
        return record
