"""Reads and writes the CoNLL format: a token and its tags on each line, and a blank line after each sentence."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from model.data.io.options import ReadOptions, Source
from model.data.io.text import format_suffix, open_text
from model.data.tags import OUTSIDE, TAG, look_like_tags
from model.errors import InputError

CONLL_SUFFIXES = (".conll", ".conll03", ".iob", ".iob2", ".bio")
TOKENS, TAGS = "tokens", "tags"
_COMMENT = re.compile(r"#\s*[\w ]+=.*|#\s+\S.*\s.*|-DOCSTART-.*")
_SETTING = re.compile(r"# \w[\w ]*=.*")
_HASH_TOKEN = re.compile(r"#\s(-X- .*|([^a-z\s]+\s)*([A-Z]-\S.*|[BI]))")
_SPACED_TAG = re.compile(r"[A-Z]-\S+( (?!O\b|[A-Z]-)\S+)+")
_NO_WORD = re.compile(r"\d+[-.]\d+")  # in CoNLL-U, a contraction above its words, or an empty node
_TREEBANK_FIELDS, _FORM, _UPOS = 10, 1, 3
_SAMPLED_SENTENCES, _SAMPLED_LINES = 200, 1000
_as_json = json.JSONEncoder(ensure_ascii=False).encode
Sentence = list[tuple[int, list[str]]]
"""Each line's number and fields."""


@dataclass(frozen=True)
class ConllFile:
    """A file that may be in the CoNLL format."""

    path: Path
    options: ReadOptions
    any_scheme: bool
    """False for the earlier rules, which know neither CoNLL-U nor other tags than those that `TAG` matches."""

    def is_conll(self) -> bool:
        """Whether the file's name says so, or it has several sentences with a column of tags such as `B-PER`.

        False if `header: false` or a delimiter marks it as a table.
        """
        if self.options.delimiter or not self.options.header:
            return False
        suffix = format_suffix(self.path)
        if suffix in CONLL_SUFFIXES or (self.any_scheme and suffix == ".conllu"):
            return True
        sample = list(self._sentences(_SAMPLED_LINES))
        if self._is_treebank(sample):
            return True
        has_sentences = len(sample) > 1 and len(sample[0][0][1]) > 1
        return has_sentences and bool(self._tag_columns(sample[1:] if sample[2:] else sample))

    def read(self) -> Source:
        """Read a row per sentence, with the JSON lists `tokens` and, if lines have more than a token, `tags`."""
        sample = list(islice(self._sentences(), _SAMPLED_SENTENCES))
        if not sample:
            raise InputError(f"{self.path} has no sentences.")
        # A header is the one line that spoils a column of tags.
        has_header = not self._tag_columns(sample) and bool(self._tag_columns([sample[0][1:], *sample[1:]]))
        # A type may have spaces in it, so a line with no entity shows best how many fields there are.
        outside = next((line for line in chain(*sample) if line[1][-1] == OUTSIDE), sample[0][0])
        first_line, first = min(sample[0][0], outside, key=lambda line: len(line[1]))
        sample = [sample[0][has_header:], *sample[1:]]
        is_numbered = len(first) > 2 and _is_numbered(sample)
        # CoNLL-2003 has chunks before its entities. GermEval numbers its tokens, and has nested entities last.
        tags = (self._tag_columns(sample) or [len(first) - 1])[0 if is_numbered else -1]
        is_treebank = self._is_treebank(sample)
        if is_treebank and all(len(fields) > _TREEBANK_FIELDS for _, fields in chain(*sample)):
            raise InputError(
                f"{self.path} looks like a CoNLL-2009 treebank. Keep only its words and one column of tags."
            )

        def rows() -> Iterator[list[str]]:
            sentences = self._sentences(width=len(first))
            for sentence in filter(None, chain([next(sentences)[has_header:]], sentences)):
                for line, fields in sentence:
                    if len(fields) != len(first):
                        raise InputError(
                            f"{self.path}, line {line} has {len(fields)} field{'s' if fields[1:] else ''}, and line "
                            f"{first_line} has {len(first)}. Give each token a line with its tag, and put a tab "
                            "between them."
                        )
                columns = list(zip(*[fields for _, fields in sentence], strict=True))
                if is_treebank:  # two nouns in a row are not one entity
                    parts = [OUTSIDE if tag == "_" else f"B-{tag}" for tag in columns[_UPOS]]
                    yield [_as_json(columns[_FORM]), _as_json(parts)]
                elif first[1:]:
                    yield [_as_json(columns[int(is_numbered or not tags)]), _as_json(columns[tags])]
                else:
                    yield [_as_json(columns[0])]

        return Source([TOKENS, TAGS][: len(first)], rows)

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
                    if not (len(fields) == _TREEBANK_FIELDS and self.any_scheme and _NO_WORD.fullmatch(fields[0])):
                        sentence.append((number, fields))
        if sentence:
            yield sentence

    def _is_comment(self, line: str) -> bool:
        if self.any_scheme and (_SETTING.fullmatch(line) or _HASH_TOKEN.fullmatch(line)):
            return bool(_SETTING.fullmatch(line))
        return bool(_COMMENT.fullmatch(line)) and (line[0] == "-" or not TAG.fullmatch(line.split()[-1]))

    def _tag_columns(self, sample: list[Sentence]) -> list[int]:
        """The columns that hold tags alone, and not only `O`."""
        columns = map(set, zip(*(fields for sentence in sample for _, fields in sentence), strict=False))
        return [
            place
            for place, tags in enumerate(columns)
            if tags != {OUTSIDE} and (look_like_tags(tags) if self.any_scheme else all(map(TAG.fullmatch, tags)))
        ]

    def _is_treebank(self, sample: list[Sentence]) -> bool:
        lines = [fields for _, fields in chain(*sample)]
        is_wide = bool(lines) and all(len(fields) >= _TREEBANK_FIELDS and fields[0].isdecimal() for fields in lines)
        # A table may be wide and numbered too, but its numbers don't start again.
        has_sentences = "conll" in format_suffix(self.path) or sum(first[1][0] == "1" for first, *_ in sample) > 1
        return self.any_scheme and is_wide and has_sentences and not self._tag_columns(sample)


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
