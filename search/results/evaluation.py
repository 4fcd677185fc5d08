"""Scores models on a labelled file, and compares two on the same rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from model.data.examples import Examples, hashes_of
from model.data.io.options import ReadOptions
from model.data.io.tables import Table
from model.data.label_marks import describe_marks
from model.data.labels import loose_key
from model.ensemble.candidates import TaskPredictions
from model.ensemble.confidence import Confidence
from model.ensemble.estimates import Estimate, Progress, resample_count, score_with_interval, with_interval
from model.ensemble.resampling import Resamples, bootstrap, scorer
from model.ensemble.top_classes import predict_rows
from model.errors import InputError
from model.objectives import metrics
from model.predictor import Predictor, refuse_few_shot
from model.tasks.base import Task
from model.tasks.capabilities import UNSEEN_CLASS, LabelSet
from model.tasks_file.files import TaskFiles
from model.tasks_file.overlap import are_among
from model.tasks_file.side_columns import with_side_cells
from model.tasks_file.spec import parse_tasks
from model.wording import counted
from search.results.mistakes import Analysis, analyse
from search.results.model_data import shift_warnings
from search.space.stored_rows import find_seen_rows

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
    """How many of the file's rows were `train` or `dev` rows of the model. None if its search was not found."""

    @property
    def score(self) -> Estimate:
        return score_with_interval(self.analysis.task, self.analysis.labels, self.scores)

    def lead_over(self, other: "Evaluation") -> Estimate:
        """How much better this model is, in the metric's own units, by a paired bootstrap."""
        sign = -1 if metrics.METRICS[self.analysis.task.metric_name].is_error else 1
        return with_interval(sign * (self.scores - other.scores))

    def summary(self) -> dict[str, Any]:
        """As plain data, for `evaluate --json`."""
        analysis = self.analysis
        score = self.score
        per_class = {
            result.label: {"rows": result.true, "precision": result.precision, "recall": result.recall, "f1": result.f1}
            for result in analysis.label_results
        }
        confusions = [
            {"label": pair.label, "predicted": pair.predicted, "count": pair.count} for pair in analysis.confusions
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
    tasks = [first, *(other.task(first.name if len(other.tasks) > 1 else None) for other in predictors[1:])]
    refuse_few_shot(tasks)
    if len({(task.type, len(task.text)) for task in tasks}) > 1:
        raise InputError("The two models can't be compared: their tasks differ in type, or in their number of texts.")
    if isinstance(first, LabelSet) and len({frozenset(map(loose_key, task.classes)) for task in tasks}) > 1:
        raise InputError("The two models have different labels, and each is scored on its own. Evaluate them apart.")
    tasks = [task.model_copy(update={"metric": metric or first.metric_name}) for task in tasks]
    for task in tasks:
        if problem := metrics.problem_with(task):
            raise InputError(f"--metric: {problem}")
    return tasks


def read_labelled(
    file: Path, tasks: Sequence[Task], options: ReadOptions, keys: Mapping[str, Any]
) -> tuple[Examples, list[str]]:
    """The file's rows with their labels as text, and notes on any that were skipped.

    `keys` are those of a tasks file. The `text` and `label` columns that it leaves out are the first task's own.
    """
    task = tasks[0]
    table = Table(file, options)
    text = keys.get("text") or task.text_columns(table.find)
    if len(text) != len(task.text):
        raise InputError(f"--text: the task {task.name} reads {counted(len(task.text), 'column')}.")
    try:
        entry = {"text": list(map(table.require, text))}
    except InputError as error:
        raise InputError(f"{error} To read other columns, give --text.") from error
    entry |= {"label": keys.get("label") or _label_columns(table, task, entry["text"]), "train": ["FILE"]}
    [spec] = parse_tasks({task.name: {**keys, **entry, "type": task.type}}, str(file)).values()
    notes = []
    if not keys.get("label") and entry["label"] != task.label:
        notes.append(f"{file}: reading the labels from the column {entry['label'][0]!r}. --label names another.")
    reader = TaskFiles(spec, Path(), str(file)).reader(notes, notes)
    spelled = with_side_cells(reader.read(table, spec.text, spec.label), table, _side_names(tasks))
    if spec.skip_labels != [] and (marks := task.new_marks(spelled.labels)):
        doubt = (
            f"{file} has {describe_marks(marks, spelled.labels)}. Give --skip-labels with the marks to skip those "
            "rows, or with nothing if every label is real."
        )
        if spec.skip_labels is None:
            raise InputError(doubt)
        notes.append(f"Warning: {doubt}")
    return spelled, notes


def _side_names(tasks: Iterable[Task]) -> list[str]:
    """Two models that are compared may read different side columns."""
    return list(dict.fromkeys(name for task in tasks for name in task.side_names))


def _inputs(task: Task, examples: Examples, names: list[str]) -> list[tuple[str, ...]]:
    """What the task reads of examples that have the side columns `names`."""
    places = list(map(names.index, task.side_names))
    return replace(examples, side=[tuple(row[place] for place in places) for row in examples.side or ()]).inputs


def _label_columns(table: Table, task: Task, text: list[str]) -> list[str]:
    """The columns that the model trained on, or else the one that can only be the label."""
    if task.label and all(map(table.find, task.label)):
        return task.label
    others = [
        column for column in table.columns if column not in (*text, *map(table.find, task.side_names), table.id_column)
    ]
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
    """Each model's results on the rows that none of them trained on, and warnings."""
    parsed = [task.parse_test_labels(spelled, file, decimal)[0] for _, _, task in models]
    seen = [_seen(task, rows, folder, runs_dir) for (folder, _, task), rows in zip(models, parsed, strict=True)]
    is_new = np.ones(len(spelled), bool)
    for own in filter(None, seen):
        is_new &= ~own["train"]
    # With no other rows, it can only be the score on the training rows that is wanted.
    _, _, first_task = models[0]
    leaves_out = bool(is_new.any()) and first_task.can_score(parsed[0].labels[is_new])
    scored = spelled.take(np.flatnonzero(is_new)) if leaves_out else spelled
    resamples = Resamples(bootstrap(np.arange(len(scored)), resample_count(len(scored)), np.random.default_rng(0)))
    columns = _side_names(task for _, _, task in models)
    found: list[Evaluation] = []
    warnings: list[str] = []
    for (folder, predictor, task), own in zip(models, seen, strict=True):
        examples, unseen = task.parse_test_labels(scored, file, decimal)
        combined = predict_rows(predictor, task, _inputs(task, examples, columns), progress)
        labels = examples.labels
        if not np.isfinite(score := metrics.score(task, combined, labels)):
            cause = "It needs labels that differ."
            if metrics.says_nothing(task, combined) and np.ptp(labels):
                cause = f"{folder} gives them all one answer."
            raise InputError(f"{file}: {task.metric_name} has no value on these rows. {cause}")
        scores = np.append(score, scorer(task, combined, labels)(resamples))
        counts = {split: int(rows.sum()) for split, rows in own.items()} or None
        abstains = task.abstentions(combined)
        analysis = analyse(TaskPredictions.of(task, examples, []), combined, examples, abstains)
        found.append(Evaluation(folder, scores, analysis, Confidence.of(task, combined, labels), counts))
        warnings += _seen_warnings(folder, counts, f"of the {len(spelled):,} rows of {file}", leaves_out)
        warnings += [f"For {folder}: {text}" if len(models) > 1 else text for text in unseen]
        for shift in shift_warnings(predictor, task, examples.texts, labels, file, runs_dir):
            warnings.append(f"For {folder}: {shift}" if len(models) > 1 else shift)
        if abstains is not None and (is_unknown := labels == UNSEEN_CLASS).any():
            warnings.append(f"{folder} abstains on {abstains[is_unknown].sum():,} of those {is_unknown.sum():,} rows.")
    return found, list(dict.fromkeys(warnings))


def _seen(task: Task, examples: Examples, folder: Path, runs_dir: Path) -> dict[str, np.ndarray]:
    """Which rows were `train` rows of the model, and which only `dev` rows. Empty if its search is not found."""
    if not (hashes := find_seen_rows(folder, runs_dir)):
        return {}
    trained, chosen_on = (are_among(task, examples, hashes_of(hashes, split)) for split in ("train", "dev"))
    return {"train": trained, "dev": chosen_on & ~trained}


def _seen_warnings(folder: Path, seen: dict[str, int] | None, rows: str, leaves_out: bool) -> Iterator[str]:
    if seen is None:
        yield f"No search under --runs-dir records what {folder} trained on, so the file is not checked for it."
        return
    if seen["train"]:
        outcome = "They are left out of the score." if leaves_out else "So this is its score on its own training rows."
        yield f"{folder} trained on {seen['train']:,} {rows}. {outcome}"
    if seen["dev"]:
        yield f"{seen['dev']:,} {rows} are dev rows that {folder} was chosen on, which flatters it a little."
