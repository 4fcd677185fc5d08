"""Proposes a table's text columns, labels and task types."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from model.data.io.json_rows import NOT_ANNOTATED, VERDICT, VERDICTS
from model.data.io.tables import ID_NAME, Table
from model.data.label_lists import holds_lists, in_square_brackets, label_set, list_items, parts_of, separators_in
from model.data.label_marks import MARKS
from model.data.labels import as_number, as_numbers, loose_key, plain_number
from model.data.reader import INDICATORS
from model.data.spans import holds_spans, listed_spans
from model.data.tags import OUTSIDE, listed_tags, look_like_tags
from model.data.words import listed_tokens
from model.errors import InputError

_INDEX_NAME = re.compile(r"index|_(?!.*label).*", re.IGNORECASE)  # tools begin their own columns with _
_UNNAMED = re.compile(r"column\d+|unnamed.*", re.IGNORECASE)
_DATE = re.compile(
    r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|(\w+,? ){0,2}\w+\.? \d{1,2},? \d{4}|\d{1,2} \w+ \d{4})([ T,].{,24})?"
)
_LABEL_NAMES = ("label", "labels", "target", "class", "y")
_CLASS_NAME = re.compile(r"label|class|categor|intent|topic", re.IGNORECASE)
_MOST_WHOLE_NUMBER_CLASSES = 20
_MOST_LABELS = 2
_MOSTLY_FILLED = 0.5
_MANY_IDS = 5_000
_TITLE_ROWS = 10
_SAMPLED_ROWS = 20_000
_SAMPLED_TAGGED_ROWS = 500
_MOST_ROWS = 0.9
_TOKEN_NAMES = ("tokens", "words", "sentence", "text")
_ENTITY_NAMES = ("ner_tags", "ner", "tags", "labels", "label", "entities", "ents", "spans")


@dataclass(frozen=True)
class Column:
    """A sample of one column of a table, with heuristics for whether it holds texts or labels."""

    name: str
    cells: list[str]
    """The non-empty cells of the sampled rows. For a column of lists, the lists' items."""
    filled: float
    """The share of rows that have something in it."""
    has_lists: bool
    has_several: bool = False
    """Whether some row has several labels."""

    @classmethod
    def of(cls, name: str, cells: list[str]) -> "Column":
        """Build a column from its raw cells, empty ones included."""
        filled = [in_square_brackets(cell) for cell in cells if cell not in ("", NOT_ANNOTATED)]
        if filled and all(cell.startswith(("[{", "[[", "[]")) for cell in filled):  # nested records, or nothing
            return cls(name, [], 0, True)
        # Prose may stand in brackets too, so nearly every cell must start like a list.
        has_choices = any(cell.startswith('{"choices"') for cell in cells)
        if has_choices or (sum(cell[0] == "[" for cell in filled) > 0.9 * len(filled) and holds_lists(filled)):
            lists = list(filter(None, map(list_items, filled)))
            return cls._of_lists(name, lists, len(cells))
        if lists := _separated_labels(name, filled):
            return cls._of_lists(name, lists, len(cells))
        filled = list(filter(None, cells))
        return cls(name, filled, len(filled) / max(len(cells), 1), False)

    @classmethod
    def _of_lists(cls, name: str, lists: list[list[str]], rows: int) -> "Column":
        has_several = any(len(set(items)) > 1 for items in lists)
        return cls(name, [item for items in lists for item in items], len(lists) / rows, True, has_several)

    @property
    def is_indicator(self) -> bool:
        """Whether it says yes for some rows and no for the others."""
        answers = {INDICATORS.get(loose_key(cell)) for cell in self.distinct}
        if self.filled < 1:  # an empty cell says no
            answers.add(False)
        return answers == {True, False} and not self.has_lists

    @cached_property
    def distinct(self) -> set[str]:
        return set(self.cells)

    @cached_property
    def numbers(self) -> set[float]:
        """The distinct numeric values. It is empty unless nearly every cell is a number or a marker such as NA."""
        numbers = as_numbers(self.distinct)
        values = [numbers[cell] for cell in self.cells if cell in numbers]
        marked = sum(cell.lower() in MARKS for cell in self.cells)
        return set(values) if len(values) >= 0.95 * (len(self.cells) - marked) else set()

    @property
    def is_date(self) -> bool:
        return all(map(_DATE.fullmatch, self.cells[:20]))

    @property
    def words(self) -> float:
        """The mean number of words per cell. It is 0 for a column of numbers, dates, lists or a few repeated values."""
        if self.is_date or self.has_lists or self.numbers or len(self.distinct) <= 0.2 * len(self.cells):
            return 0
        unspaced = sum(ord(character) >= 0xE00 for cell in self.cells for character in cell[:50])  # Thai, Chinese...
        return (sum(len(cell.split()) for cell in self.cells) + unspaced / 2) / len(self.cells)

    @property
    def may_be_label(self) -> bool:
        """Whether the column could be a label: numbers or repeated values, and not a constant, an id or a date."""
        is_bookkeeping = any(names.fullmatch(self.name) for names in (ID_NAME, _INDEX_NAME, _UNNAMED))
        if len(self.distinct) < 2 or is_bookkeeping or self.is_date:
            return False
        if self.name.lower() in _LABEL_NAMES:
            return True
        if numbers := self.numbers:
            return len(numbers) < len(self.cells) or not all(value.is_integer() for value in numbers)
        return len(self.distinct) <= 0.5 * len(self.cells)

    @property
    def may_be_id_lists(self) -> bool:
        """Whether numbers with a comma could as well be pairs of class ids, as in `3,11`."""
        lists = [cell.split(",") for cell in self.distinct]
        seconds = {part for parts in lists for part in parts[1:]}
        if not all(len(set(parts)) == len(parts) and "".join(parts).isdecimal() for parts in lists):
            return False
        return not seconds <= {"0", "5"} and len(seconds & {parts[0] for parts in lists}) >= len(seconds) / 2

    @property
    def task_type(self) -> str:
        """The likelier task type with this column as the label."""
        if self.has_several:
            return "multilabel"
        numbers = self.numbers
        if len(numbers) > 2 and not all(value.is_integer() for value in numbers):
            return "regression"
        highest = max(numbers, default=0)
        # The sample has only some of very many ids.
        are_dense = highest <= 1.2 * len(numbers) <= 0.6 * len(self.cells) or _MANY_IDS < highest <= 2 * len(numbers)
        class_ids = _CLASS_NAME.search(self.name) and are_dense
        return "classification" if class_ids or len(numbers) <= _MOST_WHOLE_NUMBER_CLASSES else "regression"


def _separated_labels(name: str, cells: list[str]) -> list[list[str]]:
    """Each cell's labels, if the cells look like combinations of fewer labels with a separator between."""
    distinct = set(cells)
    commas = [plain_number(cell) for cell in distinct if "," in cell]
    is_numeric = any(all(math.isfinite(as_number(number, mark)) for number in commas) for mark in ".,")
    # Prose and dates are built from a few parts too.
    is_named = name.lower() in _LABEL_NAMES or bool(_CLASS_NAME.search(name)) or "tag" in name.lower()
    is_short = sum(len(cell.split()) for cell in cells) < 2.5 * len(cells)
    any_sign = (is_named or is_short) and not all(map(_DATE.fullmatch, cells[:20]))
    separators = separators_in(distinct, any_sign)
    if not separators or (separators[0] == "," and is_numeric):
        return []
    sets = {cell: label_set(cell, separators[0]) for cell in distinct}
    labels = set(chain(*sets.values()))
    if len(labels) > 0.5 * len(cells) or any(len(label) >= 80 for label in labels):
        return []
    also_alone = any(len(items) > 1 and distinct.issuperset(items) for items in sets.values())
    # Dates and places have commas too, but the same number in every cell.
    are_free = len(set(map(len, sets.values()))) > 1 or bool((parts := parts_of(distinct)) and parts.are_free)
    if are_free and (len(labels) < len(distinct) or also_alone):
        return [sets[cell] for cell in cells]
    return []


class Proposal(NamedTuple):
    """One task that a table could be for."""

    type: str
    label: list[str]


def choose_columns(
    tables: list[Table],
    text: list[str] | None,
    labels: list[str] | None,
    kind: str | None = None,
    unused: Collection[str] = (),
) -> tuple[list[str], list[Proposal]]:
    """Return the names of the text columns, and a proposal for each task.

    `tables` must have the same columns. `text`, `labels` and `kind` are the user's own choices, and what they leave out
    is guessed, from columns other than `unused`. If no guess is clear, an `InputError` says which flag to give.
    """
    table = tables[0]
    table.require_two_columns()
    rows = [row for part in tables for row in next(part.rows(table.columns, _SAMPLED_ROWS // len(tables) + 1), [])]
    if not any(map(any, rows)):
        raise InputError(f"{table.path} has no rows.")
    _refuse_title(table, rows)
    labels = labels and [table.require(name) for name in labels]
    text = [table.require(name) for name in text] if text else None
    others = set(map(table.require, unused)) - {*(text or ()), *(labels or ())}
    cells = {name: [row[place] for row in rows] for place, name in enumerate(table.columns) if name not in others}
    if kind in (None, "tagging") and (tagged := _tagging_columns(cells, text, labels, bool(kind))):
        return tagged[0], [Proposal("tagging", [name]) for name in tagged[1]]
    columns = {name: Column.of(name, column) for name, column in cells.items()}
    sample = _Sample(table, columns, filled_rows=sum(map(any, rows)) / len(rows))
    text = text or sample.guess_text(labels)
    if not labels and (indicators := sample.guess_indicators(text, kind)):
        return text, [Proposal("multilabel", indicators)]
    chosen = [columns[name] for name in labels] if labels else sample.guess_labels(text)
    for column in chosen:
        name_is_data = column.name in column.distinct or math.isfinite(as_number(column.name))
        if table.has_header and not labels and name_is_data:
            raise InputError(f"{table.path}: its first row looks like data. If it has no header, give --header false.")
        if not kind and not column.has_lists:
            _refuse_doubtful_type(table, column)
    if kind == "multilabel" and len(chosen) > 1 and not any(column.has_lists for column in chosen):
        return text, [Proposal(kind, [column.name for column in chosen])]
    return text, [Proposal(kind or column.task_type, [column.name]) for column in chosen]


@dataclass(frozen=True)
class _Sample:
    """The first rows of a table, from which its texts and labels are guessed."""

    table: Table
    columns: dict[str, Column]
    filled_rows: float
    """The share of rows that are not blank."""

    def guess_text(self, labels: list[str] | None) -> list[str]:
        not_text = labels or [name for name in self.columns if name.lower() in ("label", "labels", "class")]
        words = {name: column.words for name, column in self._filled.items() if name not in not_text}
        # Two words may be a query or a customer's name, so only the user can tell.
        doubtful = [name for name, count in words.items() if count >= 1.5]
        text = [name for name, count in words.items() if count >= 2.5]
        if len(text) == 2 or len(text) == len(doubtful) == 1:
            return text
        found = f"{', '.join(doubtful)} could be the text" if doubtful else "no column looks like text"
        raise self._ask_for("--text", found)

    def guess_indicators(self, text: list[str], kind: str | None) -> list[str]:
        """The columns of 0 and 1, if they are the labels of one multi-label task."""
        candidates = self._label_candidates(text)
        if any(name.lower() in _LABEL_NAMES for name in candidates):
            return []
        indicators = [name for name, column in self.columns.items() if name not in text and column.is_indicator]
        if kind == "multilabel" and len(indicators) > 1:
            return indicators
        if not kind and len(indicators) > _MOST_LABELS and set(candidates) <= set(indicators):
            return indicators
        return []

    def guess_labels(self, text: list[str]) -> list[Column]:
        candidates = self._label_candidates(text)
        chosen = [name for name in candidates if name.lower() in _LABEL_NAMES][:1] or candidates
        if not 1 <= len(chosen) <= _MOST_LABELS:
            found = f"{', '.join(chosen)} could each be" if chosen else "no column looks like"
            raise self._ask_for("--label", f"{found} the label")
        return [self.columns[name] for name in chosen]

    @cached_property
    def _filled(self) -> dict[str, Column]:
        """A mostly empty column is never a guess."""
        least = _MOSTLY_FILLED * self.filled_rows
        return {
            name: column
            for name, column in self.columns.items()
            if column.cells and (column.filled >= least or name.lower() in _LABEL_NAMES)
        }

    def _label_candidates(self, text: list[str]) -> list[str]:
        names = [name for name, column in self._filled.items() if name not in text and column.may_be_label]
        if len(names) > 1 and VERDICT in names and self.columns[VERDICT].distinct <= VERDICTS:
            names.remove(VERDICT)  # an annotator's verdict on a label is no second label
        return names

    def _ask_for(self, flag: str, problem: str) -> InputError:
        listed = ", ".join(name[:40] for name in self.columns)
        if sparse := [name[:40] for name, column in self.columns.items() if column.cells and name not in self._filled]:
            listed += f". Mostly empty: {', '.join(sparse)}"
        return InputError(f"{self.table.path}: {problem}. Give {flag} one or more of: {listed}.")


def _refuse_doubtful_type(table: Table, column: Column) -> None:
    if column.may_be_id_lists:
        example = next(cell for cell in column.cells if "," in cell)
        raise InputError(
            f"{table.path}: in the column {column.name!r}, {example} may be several labels or one number. Give "
            "--type multilabel or --type regression."
        )
    if _are_word_tags(column):
        raise InputError(
            f"{table.path} seems to have a word in each row, with its tag in {column.name!r}. For tagging, save it "
            "as a .conll file: a word and its tag on each line, and a blank line after each sentence. To classify "
            "lone words, give --type classification."
        )


def _are_word_tags(column: Column) -> bool:
    has_places = any(len(tag) > 1 for tag in column.distinct) or column.distinct == {"B", "I", OUTSIDE}
    return OUTSIDE in column.distinct and has_places and look_like_tags(column.distinct)


def _refuse_title(table: Table, rows: list[tuple[str, ...]]) -> None:
    """Raise an `InputError` if one of the first rows looks more like the header than the one that was taken for it."""
    if not table.has_header or any(name.lower() in _LABEL_NAMES for name in table.columns):
        return
    columns = [column for column in zip(*rows, strict=True) if any(column)]
    for row in islice(zip(*columns, strict=True), _TITLE_ROWS):
        cells = [(cell, column) for cell, column in zip(row, columns, strict=True) if cell]
        are_names = all(column.count(cell) == 1 and not plain_number(cell) for cell, column in cells)
        is_fuller = len(cells) > sum(not _UNNAMED.fullmatch(name) for name in table.columns)
        is_named = any(cell.lower() in ("text", "label") for cell in row)
        if len(cells) >= max(2, len(columns) - 1) and are_names and (is_fuller or is_named):
            title = next((name for name in table.columns if not _UNNAMED.fullmatch(name)), "")
            raise InputError(
                f"{table.path}: {title[:60]!r} looks like a title, and {', '.join(row)[:60]!r} like the header. Give "
                "--skip-rows (`skip_rows` in a tasks file) the number of lines above the header."
            )


def _tagging_columns(
    cells: Mapping[str, list[str]], text: list[str] | None, labels: list[str] | None, is_sure: bool
) -> tuple[list[str], list[str]] | None:
    """The text column and the label columns, or None if the table does not look like one for tagging.

    `cells` has a sample of each column. `text` and `labels` are the user's choices. `is_sure` says that the user asked
    for tagging.
    """
    if is_sure and text and labels:
        return text, labels
    sample = {name: column[:_SAMPLED_TAGGED_ROWS] for name, column in cells.items()}
    texts = text or sorted(sample, key=lambda name: (name.lower() not in _TOKEN_NAMES, -len("".join(sample[name]))))
    for words in texts:
        is_named = is_sure or bool(text) or words.lower() in _TOKEN_NAMES
        if found := [
            name for name in labels or sample if name != words and _are_tags(sample[words], sample[name], is_named)
        ]:
            return [words], found if labels else [_likeliest(found)]
    found = [name for name in labels or sample if _are_spans(sample[name])]
    # Posts often come with the spans of their mentions and links, beside the label that matters.
    has_other_label = not (labels or is_sure) and any(name.lower() == "label" for name in sample.keys() - found)
    if found and not has_other_label and (words := next((name for name in texts if name not in found), "")):
        return [words], found if labels else [_likeliest(found)]
    return None


def _likeliest(names: list[str]) -> str:
    by_name = {name.lower(): name for name in names}
    return next((by_name[name] for name in _ENTITY_NAMES if name in by_name), names[-1])


def _is_filled(cell: str) -> bool:
    return cell not in ("", "[]", NOT_ANNOTATED)


def _are_tags(texts: list[str], cells: list[str], is_named: bool) -> bool:
    """Whether most rows have a tag for each token. Unless the texts' column `is_named`, the tags must look like BIO."""

    def fits(text: str, cell: str) -> bool:
        tokens = listed_tokens(text)
        tags = listed_tags(cell)
        if holds_spans(cell) or not tags or len(tags) != len(tokens or text.split()):
            return False
        if tokens is None:
            return look_like_tags(tags) and len(tags) > 1
        return cell[0] == "[" and (look_like_tags(tags) or (is_named and tags[0] not in ("true", "false")))

    rows = [(text, cell) for text, cell in zip(texts, cells, strict=True) if _is_filled(cell)]
    return sum(fits(*row) for row in rows) > _MOST_ROWS * len(rows)


def _are_spans(cells: list[str]) -> bool:
    """A span that misses its text counts too. It gets a better message when the file is read."""

    def fits(cell: str) -> bool:
        try:
            return holds_spans(cell) and listed_spans(cell) is not None
        except ValueError:
            return False

    filled = list(filter(_is_filled, cells))
    return sum(map(fits, filled)) > _MOST_ROWS * len(filled)
