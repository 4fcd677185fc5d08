"""Reads and writes the CoNLL format: a token and its tags on each line, and a blank line after each sentence."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
from pathlib import Path

from model.data.io.options import ReadOptions, Source
from model.data.io.text import format_suffix, open_text
from model.data.tags import TAG
from model.errors import InputError

CONLL_SUFFIXES = (".conll", ".conll03", ".iob", ".iob2", ".bio")
TOKENS, TAGS = "tokens", "tags"
_COMMENT = re.compile(r"#\s*[\w ]+=.*|#\s+\S.*\s.*|-DOCSTART-.*")
_SAMPLED_SENTENCES, _SAMPLED_LINES = 200, 1000
Sentence = list[tuple[int, list[str]]]
"""Each line's number and fields."""


def is_conll(path: Path, options: ReadOptions) -> bool:
    """Whether the file's name says so, or it has several sentences with a column of tags such as `B-PER`.

    False if `header: false` or a delimiter marks it as a table.
    """
    if options.delimiter or not options.header:
        return False
    if format_suffix(path) in CONLL_SUFFIXES:
        return True
    sample = list(_sentences(path, options, _SAMPLED_LINES))
    return len(sample) > 1 and len(sample[0][0][1]) > 1 and bool(_tag_columns(sample[1:] if sample[2:] else sample))


def read_conll(path: Path, options: ReadOptions) -> Source:
    """Read a row per sentence, with the JSON lists `tokens` and, if lines have more than a token, `tags`."""
    sample = list(islice(_sentences(path, options), _SAMPLED_SENTENCES))
    if not sample:
        raise InputError(f"{path} has no sentences.")
    first_line, first = sample[0][0]
    # A header is the one line that spoils a column of tags.
    has_header = not _tag_columns(sample) and bool(_tag_columns([sample[0][1:], *sample[1:]]))
    sample = [sample[0][has_header:], *sample[1:]]
    is_numbered = len(first) > 2 and any(
        all(fields[0] == str(place) for sentence in sample for place, (_, fields) in enumerate(sentence, start))
        for start in (0, 1)
    )
    # CoNLL-2003 has chunks before its entities. GermEval numbers its tokens, and has nested entities after the others.
    tags = (_tag_columns(sample) or [len(first) - 1])[0 if is_numbered else -1]
    columns = {TOKENS: int(is_numbered or not tags), TAGS: tags} if first[1:] else {TOKENS: 0}

    def rows() -> Iterator[list[str]]:
        sentences = _sentences(path, options)
        for sentence in filter(None, chain([next(sentences)[has_header:]], sentences)):
            for line, fields in sentence:
                if len(fields) != len(first):
                    raise InputError(
                        f"{path}, line {line} has {len(fields)} field{'s' * (len(fields) > 1)}, and line {first_line} "
                        f"has {len(first)}. Give each token a line with its tag, and put a tab between them."
                    )
            yield [
                json.dumps([fields[place] for _, fields in sentence], ensure_ascii=False) for place in columns.values()
            ]

    return Source(list(columns), rows)


def as_conll(tokens: Iterable[str], tags: Iterable[str]) -> str:
    """One sentence, with the blank line that ends it."""
    cleaned = (re.sub(r"[\t\r\n]", " ", token) for token in tokens)
    return "".join(f"{token}\t{tag}\n" for token, tag in zip(cleaned, tags, strict=True)) + "\n"


def _sentences(path: Path, options: ReadOptions, last_line: int | None = None) -> Iterator[Sentence]:
    with open_text(path, options.encoding) as file:
        lines = islice(enumerate(file, 1), options.skip_rows, last_line)
        for has_text, group in groupby(lines, key=lambda numbered: bool(numbered[1].strip())):
            found = ((number, line.strip("\n\ufeff")) for number, line in group)
            if has_text and (sentence := [(n, _fields(line)) for n, line in found if not _is_comment(line)]):
                yield sentence


def _fields(line: str) -> list[str]:
    """Only tabs and plain spaces divide a line, since a token may be another kind of space."""
    line = line.rstrip("\t ")
    return [field.strip(" ") for field in re.split(r"\t+" if "\t" in line else " +", line.lstrip(" "))]


def _is_comment(line: str) -> bool:
    if not line.startswith(("#", "-DOCSTART-")) or not _COMMENT.fullmatch(line):
        return False
    return line[0] == "-" or not TAG.fullmatch(line.split()[-1])


def _tag_columns(sample: list[Sentence]) -> list[int]:
    """The columns that hold tags alone, and not only `O`."""
    columns = zip(*(fields for sentence in sample for _, fields in sentence), strict=False)
    tags = {place: set(column) for place, column in enumerate(columns)}
    return [place for place, found in tags.items() if found != {"O"} and all(map(TAG.fullmatch, found))]
