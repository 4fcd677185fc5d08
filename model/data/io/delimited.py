"""Reads CSV and TSV files."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import dropwhile, islice, pairwise
from pathlib import Path
from typing import Literal

from model.data.io.options import MAX_CELL, ReadOptions, Source, grid_source, is_blank
from model.data.io.text import open_text
from model.errors import InputError

_DELIMITERS = "\t;|,"  # a tie goes to the one that is rarer in prose and numbers
_ONE_COLUMN = "\ud800"  # as a delimiter: no decoded file holds it
_SAMPLE_LINES = 200
_DOUBLED, _BACKSLASH, _PLAIN = '""', '\\"', None  # how a quote is written in a quoted cell, if cells are quoted
_STYLES: dict[bool | None, list[str | None]] = {
    True: [_DOUBLED, _BACKSLASH],
    False: [_PLAIN],
    None: [_DOUBLED, _BACKSLASH, _PLAIN],
}


class _DoesNotFit(InputError):
    """The file does not parse as a table under the quoting style that was tried."""


def read_delimited(path: Path, options: ReadOptions) -> Source:
    """Read a delimited file, detecting its delimiter and quoting unless `options` gives them.

    Quotes enclose cells if the whole file parses as a table that way, and are otherwise plain text.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    with open_text(path, options.encoding) as file:
        deque(islice(file, options.skip_rows), maxlen=0)
        sample = file.readlines(MAX_CELL)[:_SAMPLE_LINES]
    if sample and (named := re.fullmatch(r"sep=(.)\n", sample[0])):  # a line that is there for Excel
        options = options.model_copy(update={"delimiter": named[1], "skip_rows": options.skip_rows + 1})
    delimiter = options.delimiter or _delimiter_of(sample, options)

    quoted = options.quoting
    if quoted is None and options.header and sample and sample[0].startswith('"'):
        quoted = True
    elif quoted is None and options.ragged:  # uneven rows can't show which style fits
        quoted = delimiter != "\t"
    styles = _STYLES[quoted]
    problems = []
    for style in styles:
        try:
            deque(_rows(path, options, delimiter, style), maxlen=0)
            break
        except _DoesNotFit as problem:
            problems.append(problem)
    else:
        raise problems[-1 if delimiter == "\t" else 0]  # the error of the usual style for this delimiter
    return grid_source(path, lambda: _rows(path, options, delimiter, style), options)


def _delimiter_of(lines: list[str], options: ReadOptions) -> str:
    """Of the delimiters that split the first row, the one that gives the largest share of rows the same width."""
    quoting = _quoting(options.quoting is not False)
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


def _rows(path: Path, options: ReadOptions, delimiter: str, style: str | None) -> Iterator[list[str]]:
    """Yield the rows, each padded or trimmed to the first row's width. Raises `_DoesNotFit` if they are uneven."""
    records = dropwhile(
        lambda record: len(record[1]) < 2 and is_blank(record[1]), _records(path, options, delimiter, style)
    )
    first_line, first = next(records, (0, []))
    width = len(first)
    # A delimiter may end the header alone, or every row under it. On only some rows, it may be a comma in a text.
    fewest = len(list(dropwhile(lambda name: not name.strip(), reversed(first)))) if options.header else width
    seen: dict[bool, tuple[int, int]] = {}  # a line and its number of cells, by whether it is longer than the first

    def uneven(line: int, count: int) -> _DoesNotFit:
        return _DoesNotFit(
            f"{path}, line {line} has {count} cell{'s' * (count > 1)}, and line {first_line} has {width}. "
            "If a title stands above the header, set `skip_rows`. Otherwise correct the row, or set "
            "`ragged: true` to ignore extra cells and leave missing ones empty."
        )

    yield first
    for line, cells in records:
        count = len(cells)
        if count != width and is_blank(cells):
            if width == 1:  # an empty text, which keeps its place among the predictions
                yield [""]
            continue
        if not options.ragged:
            if count < fewest or (count > width and not is_blank(cells[width:])):
                raise uneven(line, count)
            seen.setdefault(count > width, (line, count))
            if len(seen) > 1:
                raise uneven(*seen[True])
        yield cells if count == width else (cells + [""] * width)[:width]


def _records(path: Path, options: ReadOptions, delimiter: str, style: str | None) -> Iterator[tuple[int, list[str]]]:
    """Yield each CSV record as the number of its first line and its cells."""
    # Python's strict mode refuses a space after a closing quote, and its lax one drops stray quotes.
    sign = re.escape(delimiter)
    cell = rf'(?: *+"(?:[^"]++|"")*+" *|(?! *")[^{sign}\n]*+)'
    well_quoted = re.compile(rf"{cell}(?:{sign}{cell})*+\n?")
    taken: list[str] = []

    def taking(lines: Iterable[str]) -> Iterator[str]:
        for text in lines:
            text = text.removeprefix("\ufeff")  # files that were joined keep their byte-order marks
            if style == _BACKSLASH:
                text = "\\".join(part.replace(_BACKSLASH, _DOUBLED) for part in text.split("\\\\"))
            taken.append(text)
            yield text

    line, after_blank = options.skip_rows + 1, False
    with open_text(path, options.encoding) as file:
        lines, quoting = taking(islice(file, options.skip_rows, None)), _quoting(bool(style))
        try:
            for cells in csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=delimiter != " "):
                if style and '"' in (written := "".join(taken)) and not well_quoted.fullmatch(written):
                    raise _DoesNotFit(
                        f"{path}, line {line}: a quote is not closed at the end of its cell. Correct it, or if "
                        "quotes are plain text in this file, set `quoting: false`."
                    )
                in_doubt = len(taken) > 1 and options.quoting is None and (after_blank or not _is_paragraphs(taken))
                if in_doubt and _holds_rows(cells, delimiter, options.ragged):
                    yield line, cells  # if its width is wrong, this style is ruled out and there is no doubt
                    raise InputError(
                        f"{path}, line {line}: a quoted cell runs over several lines that look like rows. "
                        "If its quotes are plain text, set `quoting: false`. If it is one cell, set `quoting: true`."
                    )
                yield line, cells
                line, after_blank = line + len(taken), not cells
                taken.clear()
        except csv.Error as error:
            raise _DoesNotFit(f"{path}, line {line}: a cell is longer than {MAX_CELL:,} characters.") from error


def _is_paragraphs(lines: list[str]) -> bool:
    """Whether a blank line follows each line of text. Rows are spaced so only if those before them are too."""
    return not any(text.strip() and following.strip() for text, following in pairwise(lines))


def _holds_rows(cells: list[str], delimiter: str, ragged: bool) -> bool:
    """Whether a multi-line cell may really be several rows that two stray quotes have merged."""
    between = len(cells) - 1
    if ragged or not between:  # there is nothing to tell them apart by
        return True
    for lines in (cell.split("\n") for cell in cells if "\n" in cell):
        whole = [line.count(delimiter) for line in lines[1:-1] if line.strip()]
        # Prose has commas too, so with them it takes a whole row inside the cell to raise the doubt.
        ends_fit = (lines[0] + lines[-1]).count(delimiter) == between and (delimiter == "\t" or bool(whole))
        if set(whole) <= {between} and (ends_fit or len(whole) >= 5):
            return True
    return False


def _quoting(has_quoted_cells: bool) -> Literal[0, 3]:
    return csv.QUOTE_MINIMAL if has_quoted_cells else csv.QUOTE_NONE
