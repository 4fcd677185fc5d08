"""Turns workers' reports into stored records. A trial's files are always written before the record that names them."""

import time

from model import bundle
from model.files import atomic
from model.training.trainer import Evaluation
from search import finalists
from search.dev_predictions import write_dev_predictions
from search.engine import asha
from search.engine.folder import SearchFolder
from search.engine.messages import Report
from search.engine.study import Study
from search.inputs import Inputs
from search.records import Point, Status, TrialRecord

MOST_DEATHS = 8


class Ledger:
    def __init__(self, inputs: Inputs, folder: SearchFolder) -> None:
        self._inputs, self._folder = inputs, folder
        self._study = Study(folder.study, inputs.tasks, inputs.plan.trials)
        self.records = self._study.records
        for record in self.records.values():
            folder.tidy(record)

    @property
    def lacks_trials(self) -> bool:
        return len(self.records) < self._inputs.plan.total(self.records.values())

    def new_trial(self) -> TrialRecord | None:
        """None if there is none to add, or while the finalists wait for the last trials to end."""
        records, plan = self.records.values(), self._inputs.plan
        proposed = finalists.searched(records)
        if len(proposed) < plan.trials:
            return self._study.add(plan.proposal(len(proposed)))
        if all(record.is_over for record in proposed) and (due := finalists.due(records, self._inputs.space.search)):
            return self._study.repeat(due[0], finalists.new_seed(due[0], records))
        return None

    def take_report(self, number: int, report: Report) -> TrialRecord:
        record = before = self.records[number]
        if not report.steps and not report.error:  # paused before it began
            return record
        record = record.changed(
            started=record.started or time.time() - report.seconds,
            seconds=record.seconds + report.seconds,
            steps=report.steps or record.steps,
            values=record.values if record.steps else record.values | report.values,
        )
        if report.error:
            return self._end(record, "failed", report.error, report.traceback)
        record = record.changed(step=report.step, micro_batches=report.micro_batches)
        if report.evaluation:
            record = self._with_evaluation(record, report.evaluation, report)
            is_new = len(record.history) > len(before.history)
            search = self._inputs.space.search
            if record.step == record.steps:
                return self._end(record, "finished")
            may_stop = is_new and self._inputs.plan.early_stopping and record.finalist_of is None
            if may_stop and asha.should_stop(record, self.records.values(), search.grace, search.reduction):
                return self._end(record, "stopped early")
        if report.checkpoint:
            record = record.changed(deaths=0)
        if report.evaluation or report.checkpoint or not before.steps:
            record = self._save(record)
        else:
            self.records[number] = record  # progress alone is not worth a write
        if report.checkpoint:  # after the record, or a kill in between would skip the evaluation for good
            self._folder.write_checkpoint(number, report.checkpoint)
        return record

    def take_death(self, number: int, out_of_memory: bool) -> TrialRecord:
        """The trial's worker died. It will run again, unless it keeps killing its workers."""
        record = self.records[number]
        record = record.changed(deaths=record.deaths + 1)
        parts, batch_size = max(record.micro_batches, record.config["accumulation"]), record.config["batch_size"]
        if out_of_memory and parts >= batch_size:
            return self._end(record, "failed", "out of memory: Ray killed its worker, even at one example a pass")
        if record.deaths >= MOST_DEATHS:
            return self._end(record, "failed", f"its worker died {record.deaths} times in a row; see ray.log")
        return self._save(record.changed(micro_batches=min(2 * parts, batch_size)) if out_of_memory else record)

    def _with_evaluation(self, record: TrialRecord, evaluation: Evaluation, report: Report) -> TrialRecord:
        dev = evaluation.dev
        point = Point(
            step=evaluation.step,
            time=time.time(),
            scores=dev.scores,
            losses=evaluation.losses,
            lr=evaluation.lr,
            steps_per_second=evaluation.steps_per_second,
            defect=dev.defect,
            train_scores=dev.train_scores,
        )
        # Steps since the last checkpoint are trained again after a crash. The curve keeps their first scores.
        if all(point.step > earlier.step for earlier in record.history):
            record = record.changed(history=[*record.history, point])
        if evaluation.objective <= record.objective:
            return record
        record = record.changed(best=point, has_weights=report.weights is not None)
        with atomic(self._folder.best(record)) as draft:
            for item in self._inputs.data:
                write_dev_predictions(draft / "dev", item, dev.predictions[item.task.name])
            if report.weights is not None:
                vocabulary = self._inputs.encoders[record.config["encoder"]].vocabulary
                bundle.write_model(draft / "model", report.description, report.weights, vocabulary)
        return record

    def _end(
        self, record: TrialRecord, status: Status, error: str | None = None, trace: str | None = None
    ) -> TrialRecord:
        if record.best is None and error is None:
            status, error = "failed", record.history[-1].defect
        if status == "failed":
            record = record.changed(best=None, has_weights=False)
        now = time.time()
        return self._save(
            record.changed(status=status, error=error, traceback=trace, started=record.started or now, ended=now)
        )

    def _save(self, record: TrialRecord) -> TrialRecord:
        record = self._study.save(record)
        self._folder.tidy(record)
        return record
