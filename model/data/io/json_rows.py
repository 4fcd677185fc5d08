"""Reads JSON Lines and JSON, and flattens the records of annotation tools."""

import json
import math
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from model.data.io.options import ReadOptions, Source
from model.data.io.text import format_suffix, open_text
from model.errors import InputError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_DECODER = json.JSONDecoder(strict=False)
_VALUE_START = re.compile(r"[^\s,\ufeff]")
_STRING_OR_LAST_COMMA = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*+")|,(?=\s*[}\]])')
_LAST_COMMA = re.compile(r",\s*[}\]]")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")  # what is left of an emoji when a text is cut in the middle of it
NOT_ANNOTATED = "null"
"""The label cell of a text that nobody has annotated. An empty cell would say that it has no labels."""
VERDICT = "answer"
"""The column in which Prodigy says whether a row's label is right."""
VERDICTS = {"accept", "reject", "ignore", ""}


def read_json(path: Path, options: ReadOptions) -> Source:
    """Read JSON objects as rows, with a column for every key that occurs in any of them."""
    keys = list(dict.fromkeys(key for record in _records(path, options) for key in record))
    if not keys:
        raise InputError(f"{path} has no rows.")
    return Source(
        [_cell(key) for key in keys], lambda: ([_cell(row.get(key)) for key in keys] for row in _records(path, options))
    )


def _cell(value: Any) -> str:
    """A JSON value as the text of a cell.

    >>> [_cell(value) for value in (None, True, 1.5, ["a", "é"])]
    ['', 'true', '1.5', '["a","é"]']
    """
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text if text.isascii() else _HALF_CHARACTER.sub("\ufffd", text)


def _records(path: Path, options: ReadOptions) -> Iterator[dict[str, Any]]:
    values = _values(path, options)
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(first[0], dict) and format_suffix(path) == ".json":
        first = _unwrapped(first[0], path)
    records = chain.from_iterable(
        value if isinstance(value, list) and not _is_spacy_example(value) else [value] for value in chain(first, values)
    )
    for number, record in enumerate(map(_flattened, records), 1):
        if not isinstance(record, dict | None):
            raise InputError(f'{path}, row {number} is not an object. Write each row as {{"text": ..., "label": ...}}.')
        yield record or {}


def _values(path: Path, options: ReadOptions) -> Iterator[Any]:
    """The file's top-level values. JSON Lines is streamed, and anything else is read whole."""
    with open_text(path, options.encoding) as file:
        lines = islice(enumerate(file, 1), options.skip_rows, None)
        start, first = next(((number, line) for number, line in lines if line.strip()), (1, ""))
        if first.lstrip().startswith("{") and first.rstrip().endswith("}"):
            for number, line in chain([(start, first)], lines):
                yield from _decoded(line.rstrip("\n"), path, number)
        else:
            yield from _decoded(first + file.read(), path, start)


def _decoded(text: str, path: Path, first_line: int) -> Iterator[Any]:
    """The JSON values in a text, which may have spaces or commas between them."""
    if _LAST_COMMA.search(text):  # people type one before a closing bracket, and JSON forbids it
        text = _STRING_OR_LAST_COMMA.sub(lambda found: found[1] or " ", text)
    end = 0
    while found := _VALUE_START.search(text, end):
        try:
            value, end = _DECODER.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            line = first_line + getattr(error, "lineno", 1) - 1
            cause = getattr(error, "msg", error)
            raise InputError(f"{path}, line {line} is not valid JSON ({cause}). Correct it.") from error
        yield value


def _unwrapped(document: dict[str, Any], path: Path) -> list[Any]:
    """Extract the rows from a file that is one object: a list under one key, or a table as pandas writes it."""
    parts = list(document.values())
    filled = {key: part[0] for key, part in document.items() if isinstance(part, list) and part}
    lists = [key for key, first in filled.items() if isinstance(first, dict) or _is_spacy_example(first)]
    if len(lists) > 1:
        raise InputError(f"{path} has rows under several keys: {', '.join(lists)}. Save each list as its own file.")
    if lists:
        return document[lists[0]]
    if all(isinstance(part, dict) for part in parts):
        places = dict.fromkeys(place for part in parts for place in part)
        if not all(map(str.isdecimal, places)):  # rows by their ids
            return parts
        return [{name: part.get(place) for name, part in document.items()} for place in places]
    if all(isinstance(part, list) for part in parts):
        by_rows = {"columns", "data"} <= document.keys() and all(isinstance(row, list) for row in document["data"])
        try:
            names, rows = (document["columns"], document["data"]) if by_rows else (document, zip(*parts, strict=True))
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
        except ValueError as error:
            raise InputError(f"{path}: its lists differ in length. Give every row a value in each column.") from error
    return [document]


def _is_spacy_example(value: Any) -> bool:
    """Whether the value is `[text, {"entities": ...}]`, as spaCy's training data has it."""
    return isinstance(value, list) and len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], dict)


def _flattened(record: Any) -> Any:
    """A spaCy example or a Label Studio task as an object of columns. Anything else is returned as it is."""
    if _is_spacy_example(record):
        return {"text": record[0]} | record[1]
    match record:
        case {"data": dict(data), "annotations": list(annotations)}:
            return data | _results_of(annotations) | record
        case {"answer": "reject" | "ignore", "text": _}:  # in Prodigy
            return record | {"spans": NOT_ANNOTATED}
    return record


def _results_of(annotations: list[Any]) -> dict[str, Any]:
    """The spans and the choices of the first annotation that was not cancelled."""
    for annotation in annotations:
        match annotation:
            case {"result": list(results)} if not annotation.get("was_cancelled"):
                values = [result.get("value") for result in results if isinstance(result, dict)]
                found = [value for value in values if isinstance(value, dict)]
                choices = [choice for value in found for choice in value.get("choices", ())]
                return {"spans": [value for value in found if "labels" in value], "choices": choices}
    return dict.fromkeys(("spans", "choices"), NOT_ANNOTATED)
