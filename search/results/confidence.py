"""Fits an ensemble's calibration, and any threshold for abstaining, on the search's dev rows."""

from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np

from model.data.io.options import ReadOptions
from model.data.io.tables import Table
from model.ensemble import confidence
from model.ensemble.candidates import TaskPredictions
from model.ensemble.confidence import Confidence
from model.ensemble.estimates import Estimate, Progress
from model.ensemble.top_classes import TopClasses, predict_rows
from model.errors import InputError
from model.objectives.metrics import METRICS
from model.predictor import Predictor
from model.tasks.base import Task
from model.tasks.calibration import calibrated
from model.tasks.capabilities import SingleLabel
from model.tasks.predictions import Combined
from search.results.chosen import Ensemble
from search.results.model_data import texts_for

_MOST_PROBABILITIES = 2_000_000
Texts = list[tuple[str, ...]]


@dataclass(frozen=True)
class Finishing:
    """What to do with an ensemble once its members are chosen. The fields are arguments of `Search.ensemble`."""

    calibrate: bool = True
    precision: float | None = None
    out_of_scope: str | None = None
    out_of_scope_texts: Path | None = None
    out_of_scope_share: float | None = None
    refit: bool | None = None
    """None leaves it to the space."""

    def __post_init__(self) -> None:
        if self._threshold_count > 1:
            raise InputError("A model has one threshold. Give one of `precision`, `out_of_scope` and its texts.")
        for name, share in (("A precision", self.precision), ("The out-of-scope share", self.out_of_scope_share)):
            if share is not None and not 0 < share < 1:
                raise InputError(f"{name} lies between 0 and 1, and is not {share:g}.")
        if self.out_of_scope_share and self.out_of_scope is None and self.out_of_scope_texts is None:
            raise InputError("The out-of-scope share goes with an out-of-scope class, or with a file of such texts.")

    @property
    def _threshold_count(self) -> int:
        return sum(given is not None for given in (self.precision, self.out_of_scope, self.out_of_scope_texts))

    def thresholds_for(self, tasks: list[Task]) -> dict[str, float | str | Texts]:
        """By task, what to choose its threshold for: a precision, a class, or texts of no class."""
        fitting: list[Task] = [task for task in tasks if isinstance(task, SingleLabel) and not task.episodes]
        if self._threshold_count and not fitting:
            raise InputError("Only a classification task can abstain, and this search has none.")
        if self.out_of_scope is not None:
            return {**confidence.classes_called(str(self.out_of_scope), fitting)}
        if self.out_of_scope_texts is not None:
            return {**_read_texts(self.out_of_scope_texts, fitting)}
        return {task.name: float(self.precision) for task in fitting if self.precision}


def with_confidence(
    ensemble: Ensemble,
    predictor: Predictor,
    finishing: Finishing,
    thresholds: dict[str, float | str | Texts],
    progress: Progress,
) -> Ensemble:
    """The ensemble with its `tuning` and `confidence`, and with the dev scores that its model will give."""
    tuning: dict[str, dict[str, object]] = {}
    measured = {}
    rescored = {}
    scoped = {}
    for stored in ensemble.by_task:
        if stored.task.episodes:
            continue
        name = stored.task.name
        labels = stored.labels
        plain = stored.tuned_task(ensemble.task_members[name])
        task = _calibrated(plain, stored, ensemble, predictor) if finishing.calibrate else plain
        dev = _dev_predictions(task, stored, ensemble, predictor, progress)
        if METRICS[task.metric_name].uses_probabilities or not stored.is_exact(ensemble.task_members[name]):
            rescored[name] = dev
        match thresholds.get(name):
            case float(precision):
                task = confidence.for_precision(task, dev, labels, precision)
            case str(label):
                task = confidence.for_class(task, dev, labels, label, finishing.out_of_scope_share)
                dev = scoped[name] = _dev_predictions(task, stored, ensemble, predictor, progress)
            case list(texts):
                task = confidence.for_texts(
                    task, dev, predict_rows(predictor, task, texts), finishing.out_of_scope_share
                )
        before = Confidence.of(plain, stored.combined(ensemble.task_members[name], predictor.method), labels)
        if before and (after := Confidence.of(task, dev, labels)):
            measured[name] = {"uncalibrated": before, "dev": after}
        if task.tuning:
            tuning[name] = task.tuning
    if rescored:
        ensemble = ensemble.with_predictions(rescored, progress)
    if scoped:
        ensemble = _with_out_of_scope(ensemble, scoped, progress)
    return replace(ensemble, tuning=tuning, confidence=measured)


def _with_out_of_scope(ensemble: Ensemble, predicted: dict[str, Combined], progress: Progress) -> Ensemble:
    """The threshold is no part of what combining gained, and it moves the expected score as it moves dev's."""
    after = ensemble.with_predictions(predicted, progress)
    moves = {name: after.dev[name].value - before.value for name, before in ensemble.dev.items()}
    corrected = {
        name: Estimate(*(end + moves[name] for end in astuple(estimate))) for name, estimate in after.corrected.items()
    }
    return replace(after, gain=ensemble.gain, corrected=corrected)


def _calibrated(task: Task, stored: TaskPredictions, ensemble: Ensemble, predictor: Predictor) -> Task:
    if not isinstance(stored.outputs[0], TopClasses):
        return calibrated(task, _outputs(stored, ensemble), stored.labels, predictor.method)
    sample = ensemble.description.rows["dev"][task.name].sample(_MOST_PROBABILITIES // len(task.classes))
    return calibrated(task, predictor.outputs(task, sample.inputs), sample.labels, predictor.method)


def _dev_predictions(
    task: Task, stored: TaskPredictions, ensemble: Ensemble, predictor: Predictor, progress: Progress
) -> Combined:
    """From the stored outputs, or from the weights where only the likeliest classes were stored."""
    if isinstance(stored.outputs[0], TopClasses):
        return predict_rows(predictor, task, ensemble.description.rows["dev"][task.name].inputs, progress)
    return task.combine(_outputs(stored, ensemble), predictor.method)


def _outputs(stored: TaskPredictions, ensemble: Ensemble) -> list[np.ndarray]:
    return stored.arrays(ensemble.task_members[stored.task.name])


def _read_texts(file: Path, tasks: list[Task]) -> dict[str, Texts]:
    table = Table(file, ReadOptions())
    found = {task.name: texts for task in tasks if (texts := texts_for(task, table))}
    if not found:
        wanted = "; ".join(f"{task.name} reads {' and '.join(task.text + task.side_names)}" for task in tasks)
        raise InputError(f"{file} has texts for no classification task: {wanted}. Name its columns so.")
    return found
