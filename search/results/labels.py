"""Checks the labels of a search's training files."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from model.audit.folds import sampled_rows
from model.audit.suspects import MAX_LENGTH, MOST_ROWS, Outputs, conflicts, doubt_labels
from model.data.examples import Examples, folded, list_rows
from model.encoder.pretrained import Pretrained, find_encoder, load_pretrained
from model.ensemble.choice import DEFAULT_RULE
from model.ensemble.estimates import Progress
from model.errors import InputError, suggest
from model.tasks.base import Task
from model.tasks_file.files import task_files
from model.tasks_file.one_task import read_task
from model.tasks_file.side_columns import with_side_columns
from search.results.selection import select
from search.space.trial_space import encoder_choice
from search.storage.folder import SearchFolder
from search.storage.stored_space import load_stored_space
from search.storage.tracking import SearchResults
from search.utils.formatting import shortened

_OWN_COLUMNS = ("row", "label", "suggested", "score", "conflict")
_NAMED = 5
_FEWEST_SAMPLED = 200
_SAMPLED_PER_CLASS = 20


@dataclass(frozen=True)
class LabelledRows:
    """Every labelled row of a task's training files, as they are now. The search held some out, or dropped them."""

    task: Task
    examples: Examples
    files: np.ndarray | None
    """Each row's file, if there are several."""


@dataclass(frozen=True)
class Suspects:
    rows: pd.DataFrame
    """The most suspect first: see `Search.labels`."""
    notes: list[str]
    """Sentences on copies of a text with different labels, and on classes that are alike."""


class LabelCheck:
    def __init__(self, folder: SearchFolder, results: SearchResults, tracking_uri: str, progress: Progress) -> None:
        folder.check_holds(results.search_id)
        self._folder = folder
        self._results = results
        self._progress = progress
        self._space, data_dir = load_stored_space(folder, tracking_uri, [], None, None)
        self._files = task_files(self._space.tasks_file, data_dir, folder.reading)

    def read(self, name: str | None) -> LabelledRows:
        """The rows of the task called `name`, which may be left out if there is only one."""
        if name is None and len(self._files) > 1:
            raise InputError(f"This search has several tasks. Name one of: {', '.join(self._files)}.")
        name = name or next(iter(self._files))
        if name not in self._files:
            raise InputError(f"This search has no task {name!r}. {suggest(name, self._files)}")
        files = self._files[name]
        unsplit = read_task(name, files)
        examples = unsplit.examples
        task = unsplit.task.with_statistics(examples.labels, files.place)
        paths = np.array([str(table.path) for table in unsplit.parts], object)
        sources = paths.repeat(list(map(len, unsplit.parts.values()))) if len(paths) > 1 else None
        return LabelledRows(task, examples, sources)

    def affordable_rows(self, labelled: LabelledRows, operations: float) -> int:
        """How many rows the encoder reads in about this many operations, but enough to learn each class from."""
        sample = labelled.examples.at_most(_FEWEST_SAMPLED)
        tokens = self._encoder.vocabulary.encode(sample.texts, MAX_LENGTH).sequence_lengths
        affordable = int(operations / (2 * self._encoder.layer_parameters * tokens.mean()))
        return max(affordable, _FEWEST_SAMPLED, _SAMPLED_PER_CLASS * len(labelled.task.classes))

    def suspects(self, labelled: LabelledRows, most_rows: int | None = None) -> Suspects:
        """With `most_rows`, only a sample is ranked. Copies of a text are looked for in all."""
        chosen = sampled_rows(labelled.examples, most_rows or len(labelled.examples))
        examples = labelled.examples.take(chosen)
        files = self._files[labelled.task.name]
        fitted = examples.take(sampled_rows(examples, MOST_ROWS))  # the others are judged by trees that never saw them
        task = with_side_columns(labelled.task, fitted, files.spec.columns, files.spec.decimal, files.place)
        doubts = doubt_labels(task, examples, self._encoder, self._out_of_fold(task), self._progress)
        copies = conflicts(labelled.examples)
        conflict = np.isin(chosen, [row for rows in copies for row in rows])
        own = examples.rows - 1, task.format_labels(examples.labels), doubts.suggested, doubts.scores.round(6), conflict
        frame = pd.DataFrame(dict(zip(_OWN_COLUMNS, own, strict=True))).infer_objects()
        if task.label_type != "text":
            typed = dict(zip(task.classes, task.in_users_type(np.arange(len(task.classes))), strict=True))
            frame = frame.assign(label=frame["label"].map(typed), suggested=frame["suggested"].map(typed))
        if labelled.files is not None:
            frame["file"] = labelled.files[chosen]
        for name, cells in zip([*folded(task.text), *task.side_names], zip(*examples.inputs, strict=True), strict=True):
            frame[f"{name} (input)" if name in frame else name] = pd.array(list(cells), "str")
        notes = [*_conflict_notes(labelled.examples, copies), *_class_notes(doubts.alike)]
        return Suspects(frame.iloc[np.argsort(-doubts.scores, kind="stable")].reset_index(drop=True), notes)

    @cached_property
    def _encoder(self) -> Pretrained:
        """The search's first, which its own probe has."""
        name = next(iter(self._folder.manifest.get("auto_encoders") or encoder_choice(self._space.trial).options))
        return load_pretrained(find_encoder(name, self._space.encoder_base))

    def _out_of_fold(self, task: Task) -> Outputs | None:
        """Those of a cross-validated search's default model."""
        about = self._results.description
        is_same = any((own.name, own.classes) == (task.name, task.classes) for own in about.tasks)
        if not (about.folds and about.has_texts and is_same):
            return None
        if not any(
            checkpoint.has_weights and checkpoint.trains(task.name) for checkpoint in self._results.best_checkpoints()
        ):
            return None
        ensemble = select(self._results, DEFAULT_RULE, self._progress)
        [stored] = (stored for stored in ensemble.by_task if stored.task.name == task.name)
        outputs = np.mean(stored.arrays(ensemble.task_members[task.name]), axis=0)
        return dict(zip(about.rows["dev"][task.name].inputs, outputs, strict=True))


def _conflict_notes(examples: Examples, copies: list[list[int]]) -> Iterator[str]:
    if copies:
        named = (
            f"“{shortened(' | '.join(examples.texts[rows[0]]), 60)}” ({list_rows((examples.rows[rows] - 1).tolist())})"
            for rows in copies[:_NAMED]
        )
        yield f"Texts that occur with different labels: {len(copies):,}, such as {'; '.join(named)}."


def _class_notes(alike: list[tuple[str, str, float]]) -> Iterator[str]:
    if alike:
        pairs = "; ".join(f"“{first}” and “{second}” ({auroc:.2f})" for first, second, auroc in alike[:_NAMED])
        yield f"Classes that the data hardly tells apart, by an AUROC where 0.5 is chance: {pairs}."
