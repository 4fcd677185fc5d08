"""Predicts from raw text with one model or several."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from model import bundle
from model.bundle import Member
from model.cells import as_cells, as_frame_if_table, cell_text
from model.config import tokens_read
from model.errors import InputError, suggest
from model.explanation import Explained, Reason, check_explainable, reasons_for
from model.suggestion import candidates, check_count, least_certain, spread_out, word_vectors
from model.tasks.base import Task
from model.tasks.predictions import Combined
from model.tfidf import Tfidf
from model.utils.model_files import NO_ENCODER
from model.wording import counted

Item = TypeVar("Item")
_ROWS_AT_ONCE = 2_000


class Predictor:
    """A trained model or ensemble, as `model.load` returns it.

    Attributes:
        tasks: The tasks that it predicts, by name.
        untrained_tasks: The names of the others, which had a weight of 0 in all of their members.
        members: Its networks and any TF-IDF, the best first.
        method: How the members agree on a class: `vote` or `mean`.
        task_members: Each task's members by their index. A repeat counts double.
    """

    def __init__(
        self,
        members: Sequence[Member | Tfidf],
        method: str = "vote",
        task_members: Mapping[str, Sequence[int]] | None = None,
        about: Mapping[str, Any] | None = None,
        card: str | None = None,
        tuning: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        """The arguments are those of `bundle.Contents`."""
        self.members = members
        self.method = method
        self.about = dict(about or {})
        self.card = card
        self.tuning = dict(tuning or {})
        stored = members[0].tasks
        everyone = range(len(members))
        self.task_members = {task.name: tuple(task_members[task.name] if task_members else everyone) for task in stored}
        self.tasks = {
            task.name: task.with_tuning(self.tuning.get(task.name, {}))
            for task in stored
            if any(member.trains(task) for member in self.members_of(task))
        }
        self.untrained_tasks = [task.name for task in stored if task.name not in self.tasks]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {', '.join(self.tasks)}, with {counted(len(self.members), 'member')}>"

    def task(self, name: str | None = None) -> Task:
        """The task called `name`, which may be left out if there is only one."""
        if name is None and len(self.tasks) == 1:
            return next(iter(self.tasks.values()))
        if name is None:
            raise InputError(f"This model has several tasks. Name one of: {', '.join(self.tasks)}.")
        if name in self.untrained_tasks:
            raise InputError(
                f"This model was never trained on {name}, which had a weight of 0. It predicts {', '.join(self.tasks)}."
            )
        if name not in self.tasks:
            raise InputError(f"This model has no task {name!r}. {suggest(name, self.tasks)}")
        return self.tasks[name]

    @property
    def has_seen_dev(self) -> bool:
        """Whether it was refitted or cross-validated, so that its search's dev rows can no longer score it."""
        return bool(self.about.get("refitted") or self.about.get("folds"))

    def networks(self, task: Task | None = None) -> list[Member]:
        """The members that have an encoder, or those of one task with any repeats. It is an error if there is none."""
        members = self.members_of(task) if task else self.members
        if networks := [member for member in members if isinstance(member, Member)]:
            return networks
        raise InputError(NO_ENCODER)

    def members_of(self, task: Task) -> list[Member | Tfidf]:
        """The members that predict the task, with any repeats."""
        return [self.members[index] for index in self.task_members[task.name]]

    def only(self, task: str) -> Self:
        """A copy that offers just this task."""
        narrowed = copy(self)
        narrowed.tasks = {task: self.task(task)}
        return narrowed

    def predict(self, texts: Iterable[str] | Iterable[Sequence[str]], task: str | None = None) -> pd.DataFrame:
        """Predict one task.

        Args:
            texts: Texts or pairs of texts, or a DataFrame or `datasets.Dataset` with the task's text columns. A
                tagging task also takes a list of tokens in place of a text. Side columns need a DataFrame.
            task: The task's name. A model with one task needs none.

        Returns:
            A row per example, with `prediction` and, for classes, a `probability_<label>` column each. A multi-label
            prediction is the labels joined by `;`. A tagging prediction is a list of spans, with the row's `tokens`
            and `tags` beside it. A row with no text keeps its place and has no prediction. Nor has a row on
            which the model abstains, which the column `abstained` marks. A DataFrame's or Series' index is kept.
        """
        chosen = self.task(task)
        given = as_frame_if_table(texts)
        refuse_few_shot([chosen])
        cells = as_cells(given, chosen)
        examples = list(map(chosen.input_of, cells))
        complete = [row for row, example in enumerate(examples) if chosen.can_read(example)]
        combined = self.combined(chosen, [examples[row] for row in complete])
        columns: dict[str, Any] = chosen.answers(combined, [cells[row] for row in complete])
        frame = pd.DataFrame(columns, index=complete).reindex(range(len(examples)))
        if (abstains := chosen.abstentions(combined)) is not None:
            frame.insert(1, "abstained", pd.Series(abstains, complete).reindex(frame.index, fill_value=False))
            frame["prediction"] = frame["prediction"].mask(frame["abstained"])
        return frame.set_axis(given.index) if isinstance(given, pd.DataFrame | pd.Series) else frame

    def explain(
        self, texts: Iterable[str] | Iterable[Sequence[str]], task: str | None = None, progress: bool = True
    ) -> pd.DataFrame:
        """As `predict`, with the words and side columns that drove each answer. It predicts once for each of those.

        Returns:
            The predictions with an `explanation` column, which a notebook shows as highlighted text. A row's is a list
            of up to ten dicts, with `column`, `text`, `start`, `end` and `weight`. The weight is how much lower the
            answer's probability, or a regression's value, is without that word, or with a new category or the median.
        """
        chosen = self.task(task)
        check_explainable(chosen)
        given = as_frame_if_table(texts)
        given = given if isinstance(given, pd.DataFrame | pd.Series | str) else list(given)
        frame = Explained(self.predict(given, task))
        frame.input_names = chosen.text + chosen.side_names
        frame.input_cells = as_cells(given, chosen)

        def explanation(cells: tuple[str, ...]) -> list[Reason]:
            if not chosen.can_read(row := chosen.input_of(cells)):
                return []
            [decision] = self.combined(chosen, [row]).decisions
            return self.reasons(chosen, frame.input_names, cells, decision, chosen.input_of)

        explanations = list(map(explanation, _with_bar(frame.input_cells, "rows", progress)))
        frame["explanation"] = pd.Series(explanations, frame.index, object)
        return frame

    def reasons(
        self,
        task: Task,
        names: Sequence[str],
        cells: tuple[str, ...],
        decision: Any,
        input_of: Callable[[Sequence[str]], tuple[str, ...]] = tuple,
    ) -> list[Reason]:
        """What backs this decision for a row's cells of these names. With no `input_of`, they are its input."""

        def support(variants: list[tuple[str, ...]]) -> np.ndarray:
            # A vote's probabilities would jump where a member changes its mind.
            return task.support(task.combine(self.outputs(task, list(map(input_of, variants))), "mean"), decision)

        return reasons_for(task, names, cells, support)

    def suggest(
        self,
        texts: Iterable[str] | Iterable[Sequence[str]],
        count: int = 100,
        task: str | None = None,
        progress: bool = True,
    ) -> pd.DataFrame:
        """The `count` unlabelled rows that are most worth labelling: uncertain, and unlike each other.

        Returns:
            The least certain first, with `row` (the place in `texts`, from 0), the columns that the task reads,
            `prediction` and `uncertainty`. A DataFrame's or Series' index is kept.
        """
        chosen = self.task(task)
        given = as_frame_if_table(texts)
        cells = as_cells(given, chosen)
        starts = _with_bar(range(0, len(cells), _ROWS_AT_ONCE), "chunks", progress)
        chunks = (cells[start : start + _ROWS_AT_ONCE] for start in starts)
        frame = self.suggest_among(chosen, chosen.text + chosen.side_names, chunks, count)
        rows = frame["row"].to_numpy()
        return frame.set_axis(given.index[rows] if isinstance(given, pd.DataFrame | pd.Series) else rows)

    def suggest_among(
        self,
        task: Task,
        names: Sequence[str],
        chunks: Iterable[Sequence[tuple[str, ...]]],
        count: int,
        labelled: Sequence[int] | np.ndarray = (),
    ) -> pd.DataFrame:
        """`suggest`, for rows that start with the cells that the task reads. `labelled` has `text_hashes` to skip."""
        check_count(count)
        refuse_few_shot([task])
        width = len(task.text + task.side_names)
        pool = least_certain(candidates(task, chunks, labelled, partial(self.outputs, task)), count)
        if len(pool) > count:
            texts = [" ".join(task.texts_of(candidate.cells[: len(task.text)])) for candidate in pool]
            has_encoder = any(isinstance(member, Member) for member in self.members)
            vectors = self.embed(texts) if has_encoder else word_vectors(texts)
            pool = [pool[place] for place in spread_out(vectors, [row.uncertainty for row in pool], count)]
        cells = pd.DataFrame([candidate.cells for candidate in pool], columns=list(names), dtype="str")
        answers = self.predict(cells.iloc[:, :width].set_axis(task.text + task.side_names, axis=1), task.name)
        frame = cells.rename(columns={name: f"{name} (input)" for name in ("row", "prediction", "uncertainty")})
        frame.insert(0, "row", np.array([candidate.row for candidate in pool], int))
        uncertainties = np.round([candidate.uncertainty for candidate in pool], 4)
        return frame.assign(prediction=answers["prediction"], uncertainty=uncertainties)

    def embed(self, texts: Iterable[str]) -> np.ndarray:
        """A vector per text, shaped (texts, width), for search, clustering or plots. An empty text's is all NaN.

        It is the mean of the text's token states in the fine-tuned encoder, which all tasks share. An ensemble uses
        its best network, since the members' vectors don't lie in one space.
        """
        given = [texts] if isinstance(texts, str) else as_frame_if_table(texts)
        cells = list(given)
        if isinstance(given, pd.DataFrame) or any(map(pd.api.types.is_list_like, cells)):
            raise InputError("`embed` takes a list of single texts, such as one column of a DataFrame.")
        best = self.networks()[0]
        cleaned = list(map(cell_text, cells))
        vectors = np.full((len(cleaned), best.network.encoder.shape.hidden_size), np.nan, np.float32)
        if complete := [row for row, text in enumerate(cleaned) if text]:
            vectors[complete] = best.network.embed(best.vocabulary.encode([(cleaned[row],) for row in complete]))
        return vectors

    def save(self, folder: str | Path) -> None:
        """Write a model folder for `model.load` and the commands. It replaces an earlier model, and nothing else."""
        contents = bundle.Contents(
            list(self.members), self.method, self.task_members, self.about, self.card, self.tuning
        )
        bundle.write_contents(Path(folder).expanduser(), contents)

    def combined(self, task: Task, examples: Sequence[tuple[str, ...]]) -> Combined:
        """The ensemble's prediction for each example, as `Task.input_of` gives it."""
        if not examples:
            return task.combine([task.read_outputs(lambda columns: np.empty((0, len(columns))))])
        return task.combine(self.outputs(task, examples), self.method)

    def outputs(self, task: Task, examples: Sequence[tuple[str, ...]]) -> list[np.ndarray]:
        """What each of the task's members gives: probabilities, values or, for a few-shot task, vectors."""
        distinct = {index: self.members[index] for index in self.task_members[task.name]}
        configs = [member.network.config for member in distinct.values() if isinstance(member, Member)]
        tokens = {}
        given = {}
        for index, member in distinct.items():
            if isinstance(member, Tfidf):
                given[index] = member.weights[task.name].predict(task, examples)
                continue
            if member.vocabulary not in tokens:
                tokens[member.vocabulary] = member.vocabulary.encode_for(task, examples, tokens_read(configs))
            given[index] = member.network.predict(task.name, tokens[member.vocabulary])
        return [given[index] for index in self.task_members[task.name]]


def load_predictor(folder: Path, device: str | None = None) -> Predictor:
    return Predictor(**vars(bundle.read_contents(folder, device)))


def refuse_few_shot(tasks: Iterable[Task]) -> None:
    for task in tasks:
        if task.episodes:
            raise InputError(
                f"{task.name} is a few-shot task: it has no classes until you give examples. "
                "Use `python -m search.fewshot`, or `model.few_shot` in Python."
            )


def _with_bar(items: Sequence[Item], unit: str, is_shown: bool) -> Iterable[Item]:
    """A progress bar appears once the work has taken a few seconds."""
    from tqdm.auto import tqdm

    return tqdm(items, unit=f" {unit}", delay=3, leave=False, disable=not is_shown)
