"""Scores models on a labelled file, and compares two on the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from model.data.examples import Examples
from model.data.io.options import ReadOptions
from model.data.io.tables import Table
from model.data.labels import loose_key
from model.data.overlap import RowHashes, hashes_of, text_hashes
from model.data.reading import LATEST_READING
from model.ensemble.candidates import TaskPredictions
from model.ensemble.confidence import Confidence
from model.ensemble.estimates import Estimate, Progress, resample_count, score_with_interval, with_interval
from model.ensemble.resampling import Resamples, bootstrap, scorer
from model.ensemble.scoring import predict_rows
from model.errors import InputError
from model.objectives import metrics
from model.predictor import Predictor, refuse_few_shot
from model.tasks import Task
from model.tasks.classification import UNSEEN_CLASS
from model.tasks_file.files import TaskFiles
from model.tasks_file.spec import parse_tasks
from search.results.mistakes import Analysis, analyse
from search.space.seen_rows import find_seen_rows

_USUAL_LABELS = ("label", "labels", "tags")


@dataclass(frozen=True)
class Evaluation:
    """One model's results on one task's labelled rows."""

    folder: Path
    scores: np.ndarray
    """The score on all rows, then on each bootstrap resample. Models that were evaluated together share those."""
    analysis: Analysis
    confidence: Confidence | None
    seen: dict[str, int] | None
    """How many of the rows were `train` or `dev` rows of the model. None if its search's folder was not found."""

    @property
    def score(self) -> Estimate:
        return score_with_interval(self.analysis.task, self.analysis.labels, self.scores)

    def lead_over(self, other: "Evaluation") -> Estimate:
        """How much better this model is, in the metric's own units, by a paired bootstrap."""
        sign = -1 if metrics.METRICS[self.analysis.task.metric_name].is_error else 1
        return with_interval(sign * (self.scores - other.scores))

    def summary(self) -> dict[str, Any]:
        """As plain data, for `evaluate --json`."""
        analysis, score = self.analysis, self.score
        per_class = {
            each.label: {"rows": each.true, "precision": each.precision, "recall": each.recall, "f1": each.f1}
            for each in analysis.label_results
        }
        confusions = [
            {key: getattr(each, key) for key in ("label", "predicted", "count")} for each in analysis.confusions
        ]
        return {
            "model": str(self.folder),
            "score": score.value,
            "interval": [score.low, score.high],
            **(asdict(self.confidence) if self.confidence else {}),
            "seen_rows": self.seen,
            "classes": per_class,
            "confusions": confusions,
            "mistakes": list(map(asdict, analysis.mistakes)),
        }


def evaluated_tasks(predictors: Sequence[Predictor], name: str | None, metric: str | None) -> list[Task]:
    """Each model's task, with one metric for all. A second model with a single task may call it otherwise."""
    first = predictors[0].task(name)
    tasks = [first, *(each.task(first.name if len(each.tasks) > 1 else None) for each in predictors[1:])]
    refuse_few_shot(tasks)
    if len({(task.type, len(task.text)) for task in tasks}) > 1:
        raise InputError("The two models can't be compared: their tasks differ in type, or in their number of texts.")
    if first.tuned_fields and len({frozenset(map(loose_key, task.classes)) for task in tasks}) > 1:
        raise InputError("The two models have different labels, and each is scored on its own. Evaluate them apart.")
    tasks = [task.model_copy(update={"metric": metric or first.metric_name}) for task in tasks]
    for problem in filter(None, map(metrics.problem_with, tasks)):
        raise InputError(f"--metric: {problem}")
    return tasks


def read_labelled(file: Path, task: Task, options: ReadOptions, keys: Mapping[str, Any]) -> tuple[Examples, list[str]]:
    """The file's rows with their labels as text, and notes on any that were skipped.

    `keys` are those of a tasks file. The `text` and `label` columns that it leaves out are the task's own.
    """
    table = Table(file, options)
    text = keys.get("text") or task.text_columns(table.find)
    if len(text) != len(task.text):
        raise InputError(f"--text: the task {task.name} reads {len(task.text)} column{'s' * task.paired}.")
    try:
        entry = {"text": list(map(table.require, text))}
    except InputError as error:
        raise InputError(f"{error} To read other columns, give --text.") from error
    entry |= {"label": keys.get("label") or _label_columns(table, task, entry["text"]), "train": ["FILE"]}
    [spec] = parse_tasks({task.name: {**keys, **entry, "type": task.type}}, str(file)).values()
    is_guess = not keys.get("label") and entry["label"] != task.label
    notes = [f"{file}: reading the labels from the column {entry['label'][0]!r}. --label names another."] * is_guess
    reader = TaskFiles(spec, Path(), str(file), LATEST_READING).reader(notes, notes)
    return reader.read(table, spec.text, spec.label), notes


def _label_columns(table: Table, task: Task, text: list[str]) -> list[str]:
    """The columns that the model trained on, or else the one that can only be the label."""
    if task.label and all(map(table.find, task.label)):
        return task.label
    others = [column for column in table.columns if column not in (*text, table.id_column)]
    named = [column for name in (task.name, *_USUAL_LABELS) if (column := table.find(name)) and column in others]
    if named or (len(others) == 1 and task.classes):  # any column of numbers would pass for a regression's labels
        return (named or others)[:1]
    wanted = f"no column {task.label[0]!r}" if task.label else "no column that is plainly the label"
    advice = (
        "Name it with --label." if others else "To predict rows that have no label, use `python -m search.predict`."
    )
    raise InputError(f"{table.path} has {wanted}. {advice}")


def evaluate(
    models: Sequence[tuple[Path, Predictor, Task]],
    spelled: Examples,
    file: Path,
    decimal: str | None,
    progress: Progress,
    runs_dir: Path,
) -> tuple[list[Evaluation], list[str]]:
    """Each model's results, and warnings about labels that a model lacks."""
    resamples = Resamples(bootstrap(np.arange(len(spelled)), resample_count(len(spelled)), np.random.default_rng(0)))
    found, warnings = [], []
    for folder, predictor, task in models:
        examples, unseen = task.parse_test_labels(spelled, file, decimal)
        combined, labels = predict_rows(predictor, task, examples.texts, progress), examples.labels
        if not np.isfinite(score := metrics.score(task, combined, labels)):
            cause = "It needs labels that differ."
            if metrics.says_nothing(task, combined) and np.ptp(labels):
                cause = f"{folder} gives them all one answer, as a model does for a task that it was not trained on."
            raise InputError(f"{file}: {task.metric_name} has no value on these rows. {cause}")
        scores = np.append(score, scorer(task, combined, labels)(resamples))
        seen = _seen(task, examples, find_seen_rows(folder, runs_dir))
        abstains = task.abstentions(combined)
        analysis = analyse(TaskPredictions.of(task, examples, []), combined, examples, abstains)
        found.append(Evaluation(folder, scores, analysis, Confidence.of(task, combined, labels), seen))
        warnings += [f"For {folder}: " * (len(models) > 1) + text for text in unseen]
        if abstains is not None and (is_new := labels == UNSEEN_CLASS).any():
            warnings.append(f"{folder} abstains on {abstains[is_new].sum():,} of those {is_new.sum():,} rows.")
    return found, list(dict.fromkeys(warnings))


def _seen(task: Task, examples: Examples, seen_rows: RowHashes) -> dict[str, int] | None:
    if not seen_rows:
        return None
    pieces = task.in_pieces(examples)  # as a long text was trained on
    trained = np.unique(pieces.rows[np.isin(text_hashes(pieces.texts), hashes_of(seen_rows, "train"))])
    chosen_on = examples.rows[np.isin(text_hashes(examples.texts), hashes_of(seen_rows, "dev"))]
    return {"train": len(trained), "dev": len(np.setdiff1d(chosen_on, trained))}
