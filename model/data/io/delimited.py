"""Reads text files that have a row on each line: CSV, TSV and fastText's `__label__NAME text`."""

import csv
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from itertools import dropwhile, islice, pairwise
from pathlib import Path
from typing import Any

from model.data.io.options import MAX_CELL, ReadOptions, Source, grid_source, is_blank
from model.data.io.text import open_text
from model.errors import InputError
from model.wording import counted

_DELIMITERS = "\t;|,"  # a tie goes to the one that is rarer in prose and numbers
_ONE_COLUMN = "\ud800"  # as a delimiter: no decoded file holds it
_SAMPLE_LINES = 200
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s?")


class _Quotes(Enum):
    """How a quote is written inside a quoted cell."""

    DOUBLED = '""'
    BACKSLASH = '\\"'
    NO_QUOTED_CELLS = None


class _DoesNotFit(InputError):
    """The file does not parse as a table under the quoting style that was tried."""


def read_delimited(path: Path, options: ReadOptions) -> Source:
    """Read a delimited file, detecting its delimiter and quoting unless `options` gives them.

    Quotes enclose cells if the whole file parses as a table that way, and are otherwise plain text.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    with open_text(path, options.encoding) as file:
        _exhaust(islice(file, options.skip_rows))
        sample = file.readlines(MAX_CELL)[:_SAMPLE_LINES]
    if sample and (named := re.fullmatch(r"sep=(.)\n", sample[0])):  # a line that is there for Excel
        options = options.model_copy(update={"delimiter": named[1], "skip_rows": options.skip_rows + 1})
    delimiter = options.delimiter or _delimiter_of(sample, options)

    problems = []
    for quotes in _possible_quotes(sample, delimiter, options):
        table = _DelimitedFile(path, options, delimiter, quotes)
        try:
            _exhaust(table.rows())
        except _DoesNotFit as problem:
            problems.append(problem)
        else:
            return grid_source(path, table.rows, options)
    raise problems[-1] if delimiter == "\t" else problems[0]  # the error of the usual style for this delimiter


def _exhaust(items: Iterable[object]) -> None:
    deque(items, maxlen=0)


def _possible_quotes(lines: list[str], delimiter: str, options: ReadOptions) -> list[_Quotes]:
    """The quoting styles to try, in order."""
    if options.quoting is not None:
        is_quoted = options.quoting
    elif options.header and lines and lines[0].startswith('"'):
        is_quoted = True
    elif options.ragged:  # uneven rows can't show which style fits
        is_quoted = delimiter != "\t"
    else:
        return list(_Quotes)
    return [_Quotes.DOUBLED, _Quotes.BACKSLASH] if is_quoted else [_Quotes.NO_QUOTED_CELLS]


def _delimiter_of(lines: list[str], options: ReadOptions) -> str:
    """Of the delimiters that split the first row, the one that gives the largest share of rows the same width."""
    quoting: Any = csv.QUOTE_NONE if options.quoting is False else csv.QUOTE_MINIMAL
    shares = {}
    for delimiter in _DELIMITERS:
        rows = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True)
        widths: list[int] = []
        with suppress(csv.Error):  # a cell past the limit is reported later, with its line
            widths.extend(len(row) for row in dropwhile(is_blank, rows) if row)
        if widths and widths[0] > 1:
            shares[delimiter] = widths.count(widths[0]) / len(widths)
    best = max(shares, key=shares.__getitem__, default=_ONE_COLUMN)
    is_prose = not options.header and not options.ragged and best in ",;" and shares[best] <= 0.5
    return _ONE_COLUMN if is_prose else best


@dataclass(frozen=True)
class _DelimitedFile:
    """A file read with one delimiter and one quoting style."""

    path: Path
    options: ReadOptions
    delimiter: str
    quotes: _Quotes

    def rows(self) -> Iterator[list[str]]:
        """Yield the rows, each padded or trimmed to the first row's width. Raises `_DoesNotFit` if they are uneven."""
        records = dropwhile(lambda record: len(record[1]) < 2 and is_blank(record[1]), self._records())
        first_line, first = next(records, (0, []))
        width = len(first)
        # A delimiter may end the header alone, or every row under it. On only some rows, it may be a comma in a text.
        fewest = len(list(dropwhile(lambda name: not name.strip(), reversed(first)))) if self.options.header else width
        first_longer: tuple[int, int] | None = None  # its line and its number of cells
        has_others = False

        def uneven(line: int, cells: int) -> _DoesNotFit:
            return _DoesNotFit(
                f"{self.path}, line {line} has {counted(cells, 'cell')}, and line {first_line} has {width}. "
                "If a title stands above the header, set `skip_rows`. Otherwise correct the row, or set "
                "`ragged: true` to ignore extra cells and leave missing ones empty."
            )

        yield first
        for line, cells in records:
            if len(cells) != width and is_blank(cells):
                if width == 1:  # an empty text, which keeps its place among the predictions
                    yield [""]
                continue
            if not self.options.ragged:
                if len(cells) < fewest or (len(cells) > width and not is_blank(cells[width:])):
                    raise uneven(line, len(cells))
                if len(cells) > width:
                    first_longer = first_longer or (line, len(cells))
                else:
                    has_others = True
                if first_longer and has_others:
                    raise uneven(*first_longer)
            yield cells[:width] + [""] * (width - len(cells))

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each CSV record as the number of its first line and its cells."""
        # Python's strict mode refuses a space after a closing quote, and its lax one drops stray quotes.
        sign = re.escape(self.delimiter)
        cell = rf'(?: *+"(?:[^"]++|"")*+" *|(?! *")[^{sign}\n]*+)'
        well_quoted = re.compile(rf"{cell}(?:{sign}{cell})*+\n?")
        is_quoted = self.quotes is not _Quotes.NO_QUOTED_CELLS
        record_lines: list[str] = []
        reader = csv.reader(
            self._lines(copy_to=record_lines),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
            skipinitialspace=self.delimiter != " ",
        )
        line = self.options.skip_rows + 1
        after_blank = False
        try:
            for cells in reader:
                written = "".join(record_lines)
                if is_quoted and '"' in written and not well_quoted.fullmatch(written):
                    raise _DoesNotFit(
                        f"{self.path}, line {line}: a quote is not closed at the end of its cell. Correct it, or if "
                        "quotes are plain text in this file, set `quoting: false`."
                    )
                yield line, cells  # first, since a wrong width rules this style out and leaves no doubt
                in_doubt = len(record_lines) > 1 and self.options.quoting is None
                if in_doubt and (after_blank or not _is_paragraphs(record_lines)) and self._holds_rows(cells):
                    raise InputError(
                        f"{self.path}, line {line}: a quoted cell runs over several lines that look like rows. "
                        "If its quotes are plain text, set `quoting: false`. If it is one cell, set `quoting: true`."
                    )
                line += len(record_lines)
                after_blank = not cells
                record_lines.clear()
        except csv.Error as error:
            raise _DoesNotFit(f"{self.path}, line {line}: a cell is longer than {MAX_CELL:,} characters.") from error

    def _lines(self, copy_to: list[str]) -> Iterator[str]:
        """Yield the lines, with any quote in a cell doubled."""
        has_backslashes = self.quotes is _Quotes.BACKSLASH
        with open_text(self.path, self.options.encoding) as file:
            for line in islice(file, self.options.skip_rows, None):
                line = line.removeprefix("\ufeff")  # files that were joined keep their byte-order marks
                if has_backslashes:
                    line = "\\".join(part.replace('\\"', '""') for part in line.split("\\\\"))
                copy_to.append(line)
                yield line

    def _holds_rows(self, cells: list[str]) -> bool:
        """Whether a multi-line cell may really be several rows that two stray quotes have merged."""
        per_row = len(cells) - 1  # delimiters
        if self.options.ragged or not per_row:  # there is nothing to tell them apart by
            return True
        for lines in (cell.split("\n") for cell in cells if "\n" in cell):
            inner = [line.count(self.delimiter) for line in lines[1:-1] if line.strip()]
            ends_fit = (lines[0] + lines[-1]).count(self.delimiter) == per_row
            # Prose has commas too, so with them it takes a whole row inside the cell to raise the doubt.
            is_enough = len(inner) >= 5 or (ends_fit and (self.delimiter == "\t" or len(inner) > 0))
            if is_enough and set(inner) <= {per_row}:
                return True
        return False


def _is_paragraphs(lines: list[str]) -> bool:
    """Whether a blank line follows each line of text. Rows are spaced so only if those before them are too."""
    return not any(text.strip() and following.strip() for text, following in pairwise(lines))


def is_fasttext(path: Path, options: ReadOptions) -> bool:
    """Whether the file starts with a `__label__` word. False if `header: false` or a delimiter marks it as a table."""
    with open_text(path, options.encoding) as file:
        return options.header and not options.delimiter and bool(re.match(r"\s*__label__[^\s,;|]+\s", file.read(999)))


def read_fasttext(path: Path, options: ReadOptions) -> Source:
    """Read the columns `text` and `label`. If any line has several labels, every label cell is a JSON list."""

    def lines() -> Iterator[str]:
        with open_text(path, options.encoding) as file:
            yield from filter(str.strip, file)

    several = any(len(_FASTTEXT_LABEL.findall(line)) > 1 for line in lines())

    def row(line: str) -> list[str]:
        labels = _FASTTEXT_LABEL.findall(line)
        cell = json.dumps(labels, ensure_ascii=False, separators=(",", ":")) if several else "".join(labels)
        return [_FASTTEXT_LABEL.sub("", line), cell]

    return Source(["text", "label"], lambda: map(row, lines()))
