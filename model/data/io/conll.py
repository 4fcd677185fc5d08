"""Reads and writes the CoNLL format: a token and its tags on each line, and a blank line after each sentence."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import ClassVar, NamedTuple

from model.data.io.options import ReadOptions, Source
from model.data.io.text import format_suffix, open_text
from model.data.tags import OUTSIDE, TAG, look_like_tags
from model.errors import InputError
from model.wording import counted

CONLL_SUFFIXES = (".conll", ".conll03", ".iob", ".iob2", ".bio")
TOKENS = "tokens"
TAGS = "tags"
_COMMENT = re.compile(r"#\s*[\w ]+=.*|#\s+\S.*\s.*|-DOCSTART-.*")
_SETTING = re.compile(r"# \w[\w ]*=.*")
_HASH_TOKEN = re.compile(r"#\s(-X- .*|([^a-z\s]+\s)*([A-Z]-\S.*|[BI]))")
_SPACED_TAG = re.compile(r"[A-Z]-\S+( (?!O\b|[A-Z]-)\S+)+")
_NO_WORD = re.compile(r"\d+[-.]\d+")  # in CoNLL-U, a contraction above its words, or an empty node
_TREEBANK_FIELDS = 10
_FORM = 1  # its place among those
_UPOS = 3
_SAMPLED_SENTENCES = 200
_SAMPLED_LINES = 1000
_as_json = json.JSONEncoder(ensure_ascii=False).encode


class Line(NamedTuple):
    number: int
    fields: list[str]


Sentence = list[Line]


@dataclass(frozen=True)
class ConllFile:
    """A file that may be in the CoNLL format."""

    path: Path
    options: ReadOptions
    suffixes: ClassVar[tuple[str, ...]] = (*CONLL_SUFFIXES, ".conllu")

    def is_conll(self) -> bool:
        """Whether the file's name says so, or it has several sentences with a column of tags such as `B-PER`.

        False if `header: false` or a delimiter marks it as a table.
        """
        if self.options.delimiter or not self.options.header:
            return False
        if format_suffix(self.path) in self.suffixes:
            return True
        sample = list(self._sentences(_SAMPLED_LINES))
        if self._is_treebank(sample):
            return True
        if len(sample) < 2 or len(sample[0][0].fields) < 2:
            return False
        return bool(self._tag_columns(sample[1:] if len(sample) > 2 else sample))  # the first may have a header

    def read(self) -> Source:
        """Read a row per sentence, with the JSON lists `tokens` and, if lines have more than a token, `tags`."""
        sample = list(islice(self._sentences(), _SAMPLED_SENTENCES))
        if not sample:
            raise InputError(f"{self.path} has no sentences.")
        # A type may have spaces in it, so a line with no entity shows best how many fields there are.
        outside = next((line for line in chain(*sample) if line.fields[-1] == OUTSIDE), sample[0][0])
        typical = min(sample[0][0], outside, key=lambda line: len(line.fields))
        width = len(typical.fields)
        # A header is the one line that spoils a column of tags.
        below_header = [sample[0][1:], *sample[1:]]
        has_header = not self._tag_columns(sample) and bool(self._tag_columns(below_header))
        if has_header:
            sample = below_header
        is_treebank = self._is_treebank(sample)
        if is_treebank and all(len(line.fields) > _TREEBANK_FIELDS for line in chain(*sample)):
            raise InputError(
                f"{self.path} looks like a CoNLL-2009 treebank. Keep only its words and one column of tags."
            )
        tokens, tags = self._places(sample, width)

        def rows() -> Iterator[list[str]]:
            for columns in self._columns(typical, has_header):
                if is_treebank:  # two nouns in a row are not one entity
                    parts = [OUTSIDE if tag == "_" else f"B-{tag}" for tag in columns[_UPOS]]
                    yield [_as_json(columns[_FORM]), _as_json(parts)]
                elif width > 1:
                    yield [_as_json(columns[tokens]), _as_json(columns[tags])]
                else:
                    yield [_as_json(columns[0])]

        return Source([TOKENS, TAGS] if width > 1 else [TOKENS], rows)

    def _places(self, sample: list[Sentence], width: int) -> tuple[int, int]:
        """Which field is the token, and which is its tag."""
        tag_columns = self._tag_columns(sample) or [width - 1]
        if width > 2 and _is_numbered(sample):  # as in GermEval, which has nested entities last
            return 1, tag_columns[0]
        tags = tag_columns[-1]  # CoNLL-2003 has chunks before its entities
        return (1 if tags == 0 else 0), tags

    def _columns(self, typical: Line, has_header: bool) -> Iterator[list[tuple[str, ...]]]:
        """Yield each sentence as its columns. Every line must have as many fields as the `typical` one."""
        width = len(typical.fields)
        sentences = self._sentences(width=width)
        if has_header:
            sentences = chain([next(sentences)[1:]], sentences)
        for sentence in filter(None, sentences):
            for number, fields in sentence:
                if len(fields) != width:
                    raise InputError(
                        f"{self.path}, line {number} has {counted(len(fields), 'field')}, and line {typical.number} "
                        f"has {width}. Give each token a line with its tag, and put a tab between them."
                    )
            yield list(zip(*[line.fields for line in sentence], strict=True))

    def _sentences(self, last_line: int | None = None, width: int = 0) -> Iterator[Sentence]:
        sentence: Sentence = []
        with open_text(self.path, self.options.encoding) as file:
            for number, written in islice(enumerate(file, 1), self.options.skip_rows, last_line):
                line = written.strip("\n\ufeff")
                if written.isspace():
                    if sentence:
                        yield sentence
                    sentence = []
                elif not (line.startswith(("#", "-DOCSTART-")) and self._is_comment(line)):
                    fields = _fields(line, width)
                    if self._is_token(fields):
                        sentence.append(Line(number, fields))
        if sentence:
            yield sentence

    def _is_comment(self, line: str) -> bool:
        return bool(_SETTING.fullmatch(line)) or (is_free_comment(line) and not _HASH_TOKEN.fullmatch(line))

    def _is_token(self, fields: list[str]) -> bool:
        return not (len(fields) == _TREEBANK_FIELDS and _NO_WORD.fullmatch(fields[0]))

    def _are_tags(self, column: set[str]) -> bool:
        return look_like_tags(column)

    def _tag_columns(self, sample: list[Sentence]) -> list[int]:
        """The columns that hold tags alone, and not only `O`."""
        columns = map(set, zip(*(line.fields for line in chain(*sample)), strict=False))
        return [place for place, column in enumerate(columns) if column != {OUTSIDE} and self._are_tags(column)]

    def _is_treebank(self, sample: list[Sentence]) -> bool:
        lines = [line.fields for line in chain(*sample)]
        if not lines or not all(len(fields) >= _TREEBANK_FIELDS and fields[0].isdecimal() for fields in lines):
            return False
        # A table may be wide and numbered too, but its numbers don't start again.
        starts = sum(sentence[0].fields[0] == "1" for sentence in sample if sentence)
        return ("conll" in format_suffix(self.path) or starts > 1) and not self._tag_columns(sample)


def is_free_comment(line: str) -> bool:
    """Whether a line is a comment or starts a document, and is not the token `#` with its tag."""
    return bool(_COMMENT.fullmatch(line)) and (line.startswith("-DOCSTART-") or not TAG.fullmatch(line.split()[-1]))


def as_conll(tokens: Iterable[str], tags: Iterable[str]) -> str:
    """One sentence, with the blank line that ends it."""
    cleaned = (re.sub(r"[\t\r\n]", " ", token) for token in tokens)
    return "".join(f"{token}\t{tag}\n" for token, tag in zip(cleaned, tags, strict=True)) + "\n"


def _is_numbered(sample: list[Sentence]) -> bool:
    return any(
        all(fields[0] == str(place) for sentence in sample for place, (_, fields) in enumerate(sentence, start))
        for start in (0, 1)
    )


def _fields(line: str, width: int) -> list[str]:
    """Only tabs and plain spaces divide a line, since a token may be another kind of space.

    Where spaces do, the fields past `width` may be the rest of a tag, as in `B-Place name`.
    """
    line = line.rstrip("\t ").lstrip(" ")
    if "\t" in line:
        return [field.strip(" ") for field in (re.split(r"\t+", line) if "\t\t" in line else line.split("\t"))]
    fields = re.split(" +", line) if "  " in line else line.split(" ")
    if 1 < width < len(fields) and _SPACED_TAG.fullmatch(tag := " ".join(fields[width - 1 :])):
        return [*fields[: width - 1], tag]
    return fields
