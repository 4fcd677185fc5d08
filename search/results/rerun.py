"""Trains one trial again in this process, step for step as its workers did."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import torch

from model.config import TrialConfig
from model.errors import InputError
from model.tasks_file.task_data import tokenise
from model.training.cross_validation import CrossValidation, trial_trainer
from model.training.trainer import Conditions, Evaluation, Trainer
from search.results.debugging import find_trial, has_run
from search.storage.folder import SearchFolder
from search.storage.stored_space import load_stored_space, stored_inputs
from search.storage.trial_log import Attempt, TrialLog
from search.utils.environment import GIT_COMMIT, GIT_DIRTY, HARDWARE, describe_checkout, describe_machine
from search.utils.formatting import describe_evaluation, listed_scores

_NAMES = {HARDWARE: "the hardware", GIT_COMMIT: "the git commit"}

logger = logging.getLogger(__name__)


class RerunScores(NamedTuple):
    """Dev scores by task, and `mean`, at the step that the trial kept. Either is empty if there is no sound score."""

    recorded: dict[str, float]
    new: dict[str, float]


class Rerun:
    """Making one loads the trial's data, and warns of what has changed since it ran. Nothing is written."""

    def __init__(self, folder: SearchFolder, number: int, tracking_uri: str | None) -> None:
        record = self._record = find_trial(folder, number)
        if not has_run(record):
            reason = f" ({record.error})" if record.error else ""
            raise InputError(f"Trial {number} has taken no step{reason}, so there is nothing to repeat.")
        self._inputs = stored_inputs(folder, *load_stored_space(folder, tracking_uri, [], None, None))
        precision = record.values.get("precision", record.config["precision"])
        self._config = TrialConfig(**record.config | {"precision": precision})
        wants_gpu = record.values.get("device", "cuda") == "cuda"
        self._device = "cuda" if wants_gpu and torch.cuda.is_available() else "cpu"
        # After an error there is no recorded end: the step that raised it was never reported.
        self._last_step = None if record.traceback or (record.error and record.deaths) else record.step
        attempts = TrialLog(folder, number).attempts()
        for difference in self._differences(folder, attempts):
            logger.warning(f"The score may differ: {difference}.")
        self._changes = _changes(attempts)
        if best := record.best:
            before = _changes([attempt for attempt in attempts if attempt.time <= best.time])
            if _until(before, best.step) != _until(self._changes, best.step):
                logger.info(f"The rerun ends at step {best.step}, which was scored on a worker that was then lost.")
                self._changes = before
                self._last_step = best.step

    def train(self) -> RerunScores:
        """Errors pass through. If the trial kept no step, the new scores are the best."""
        threads = torch.get_num_threads()
        try:
            evaluations = self._evaluations()
        except InputError as error:
            original = error.__cause__ or error  # a debugger should land in the user's metric
            raise original from original.__cause__
        finally:
            torch.set_num_threads(threads)
        if best := self._record.best:
            evaluations = [evaluation for evaluation in evaluations if evaluation.step == best.step]
        sound = [evaluation for evaluation in evaluations if not evaluation.dev.failure_reason]
        new = max(sound, key=lambda evaluation: evaluation.objective).dev.scores if sound else {}
        return RerunScores(self._record.scores, new)

    def comparison(self, scores: RerunScores) -> str:
        record = self._record
        recorded, new = (listed_scores(self._inputs.tasks, given) or "no score" for given in scores)
        lines = [f"Recorded: {recorded}", f"Rerun:    {new}"]
        if record.best and scores.new:
            gap = max(abs(score - scores.recorded.get(name, score)) for name, score in scores.new.items())
            verdict = f"differ by up to {gap:.2g}" if gap else "are the same"
            lines.append(f"The scores at step {record.best.step} {verdict}.")
        if record.traceback:
            lines.append(f"The recorded error did not come again: {record.error}")
        return "\n".join(lines)

    def _evaluations(self) -> list[Evaluation]:
        record = self._record
        trainer = self._new_trainer()
        points = {point.step: point for point in [*record.history, *filter(None, [record.best])]}
        last_scored = max(points, default=0)
        evaluations = []
        while not trainer.done and trainer.step != self._last_step:
            if trainer.step in self._changes:
                trainer.conditions = self._changes[trainer.step]
            point = points.get(trainer.step + 1)
            # A time limit may have made it skip evaluations.
            evaluation = trainer.advance(evaluate=bool(point) if trainer.step < last_scored else None)
            if evaluation is None:
                continue
            if not (point and point.is_sampled):
                evaluation = trainer.completed(evaluation)
                evaluations.append(evaluation)
            logger.info(describe_evaluation(self._inputs.tasks, evaluation, trainer.steps))
        return evaluations

    def _new_trainer(self) -> Trainer | CrossValidation:
        record = self._record
        inputs = self._inputs
        pretrained = inputs.encoders[self._config.encoder]
        tokens = tokenise(inputs.data, pretrained.vocabulary, inputs.tokens_read)
        torch.set_num_threads(record.values.get("threads", torch.get_num_threads()))
        trainer = trial_trainer(self._config, pretrained, tokens, self._device, inputs.scoring)
        if not self._changes:  # the record has only the last of each
            trainer.conditions = Conditions(
                steps=record.steps // record.runs or trainer.conditions.steps,
                micro_batches=max(record.micro_batches, trainer.micro_batches),
                path=record.values.get("training_path", "plain"),
                threads=torch.get_num_threads(),
            )
        return trainer

    def _differences(self, folder: SearchFolder, attempts: Sequence[Attempt]) -> list[str]:
        found = [] if attempts else ["the trial's versions, hardware and changes of pace were not recorded"]
        here = describe_machine(self._device) | describe_checkout()
        for attempt in attempts:
            then = dict(attempt.environment)
            if then.pop(GIT_DIRTY, None) == "true":
                found.append("the trial ran with uncommitted changes")
            elif GIT_COMMIT in then and here.get(GIT_DIRTY) == "true":
                found.append("the working folder has uncommitted changes")
            for key, value in then.items():
                if value != here.get(key):
                    name = _NAMES.get(key, key.removeprefix("version."))
                    found.append(f"{name} was {value}, and is now {here.get(key, 'absent')}")
        now = self._inputs.fingerprint()
        for key, value in folder.manifest["fingerprint"].items():
            if key.startswith("the ") and value != now.get(key):  # the other keys are the space's
                found.append(f"{key} changed from {value[:200]} to {now.get(key, 'none')[:200]}")
        if self._device == "cuda":
            found.append("a GPU adds numbers in no fixed order")
        return list(dict.fromkeys(found))


def _changes(attempts: Sequence[Attempt]) -> dict[int, Conditions]:
    """The conditions by step. Each attempt replaces what came after the checkpoint that it started from."""
    changes: dict[int, Conditions] = {}
    for attempt in attempts:
        if attempt.changes:
            changes = {step: held for step, held in changes.items() if step < min(attempt.changes)}
            changes |= {step: Conditions(*values) for step, values in attempt.changes.items()}
    return changes


def _until(changes: dict[int, Conditions], steps: int) -> list[Conditions | None]:
    """The conditions of each of the first `steps` steps."""
    held = None
    return [held := changes.get(step, held) for step in range(steps)]
