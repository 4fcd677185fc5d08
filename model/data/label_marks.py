"""Finds labels that are probably none: marks for "no label", and a spreadsheet's totals."""

import re
import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from model.data.labels import as_numbers, loose_key

MARKS = {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n", "?", "unlabeled", "unlabelled"}
MARKS |= {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#error!"}  # a spreadsheet's errors
_MARKS_OR_CLASSES = {"none", "unknown", "missing", "-", "--", "."}
_NUMBER_MARKS = {-1, -9, -99, -100, -999, -9999}
_NINES = re.compile(r"-?(9+[789]|77+|88+)")
_FAR = 5  # a number is far beyond this many times the others' range
_FEW = 0.2  # of the rows
_RARE = 0.25  # a label is rare below this share of the other labels' median count
_TOTAL_WORD = "(grand |sub)?(totals?|sum|count|average|avg|mean|median|summe|gesamt|moyenne|合計|合计)"
_TOTAL = re.compile(rf"{_TOTAL_WORD}\W*", re.I)
_MAY_BE_TOTAL = re.compile(rf"(\w+ )?{_TOTAL_WORD}(\W+\w+){{0,3}}\W*", re.I)  # "Total score", but also "Total waste"
_LAST_ROWS = 4
_SUM_EXCEEDS = 1.5  # times the largest of the numbers that it adds up


def likely_marks(counts: Mapping[str, int]) -> list[str]:
    """The labels that probably mean "no label", given each label's number of rows.

    >>> likely_marks({"0": 30, "1": 30, "NA": 2}), likely_marks({"-1": 1, "0": 60, "1": 60})
    (['NA'], ['-1'])
    >>> likely_marks({"-1": 50, "0": 60, "1": 60}), likely_marks({"none": 80, "insult": 20})
    ([], [])
    """
    numbers = as_numbers(counts)
    nines = {value for value in numbers.values() if _NINES.fullmatch(f"{value:.12g}")}
    others = sorted(set(numbers.values()) - nines)
    negatives = {value for value in numbers.values() if value < 0} - nines

    def is_rare(label: str) -> bool:
        return counts[label] < _RARE * statistics.median(count for other, count in counts.items() if other != label)

    def is_far_code(label: str) -> bool:
        """A true outlier is seldom repeated, or written in nines."""
        value = numbers[label]
        is_repeated_end = value in others[:1] + others[-1:] and 1 < counts[label] < _FEW * sum(counts.values())
        if value not in nines and not is_repeated_end:
            return False
        rest = [other for other in others if other != value]
        far = 1 if value in nines and value < 0 else _FAR
        return len(rest) > 1 and max(rest[0] - value, value - rest[-1]) > far * (rest[-1] - rest[0])

    def is_stray_negative(label: str) -> bool:
        if numbers[label] not in _NUMBER_MARKS or negatives - {numbers[label]}:
            return False
        is_scale = set(numbers.values()) <= {-1, 0, 1} and len(numbers) == len(counts)
        return is_rare(label) or not is_scale

    def is_mark(label: str) -> bool:
        if label in numbers:
            return is_far_code(label) or is_stray_negative(label)
        key = loose_key(label)
        return key in MARKS or (key in _MARKS_OR_CLASSES and (is_rare(label) or len(numbers) == len(counts) - 1))

    # With two labels, skipping one would leave nothing to learn.
    return list(filter(is_mark, counts)) if len(counts) > 2 else []


def describe_marks(marks: Sequence[str], labels: np.ndarray) -> str:
    rows = f"{sum(label in marks for label in labels):,} of its {len(labels):,} rows"
    return f'{" and ".join(map(repr, marks))} in {rows}, a likely mark for "no label"'


def total_rows(texts: Sequence[tuple[str, ...]], labels: Sequence[str]) -> list[int]:
    """The indices of the rows that sum up others.

    At the end of a table, such a row is named so or has the others' sum. Elsewhere it is named so and is out of range.
    If its name has more words, it must be out of range, or else be at the end with the others' mean.

    >>> total_rows([("a",), ("b",), ("c",), ("Alles",), ("Mean:",)], ["1", "2", "3", "6", "2"])
    [3, 4]
    """
    named = {row for row, cells in enumerate(texts) if _MAY_BE_TOTAL.fullmatch(cells[0])}
    if len(named) > max(_LAST_ROWS, _FEW * len(texts)):  # that is how the texts are worded
        named = {row for row in named if _TOTAL.fullmatch(texts[row][0])}
    if not as_numbers([labels[row] for row in (*named, -1)]):
        return []
    numbers = as_numbers(set(labels))
    values = np.array([numbers.get(label, np.nan) for label in labels])
    ordinary = np.nan_to_num(values)
    highest = np.abs(np.delete(ordinary, list(named))).max(initial=0)
    totals = {row for row in named if abs(values[row]) > _SUM_EXCEEDS * highest}
    plainly_named = {row for row in named if _TOTAL.fullmatch(texts[row][0]) and labels[row] in numbers}
    ordinary[list(totals | plainly_named)] = 0
    for row in reversed(range(2, len(labels))[-_LAST_ROWS:]):
        above = ordinary[:row]  # they may have been rounded after they were added up
        is_sum = np.isclose(values[row], above.sum(), rtol=0.01) and abs(values[row]) > _SUM_EXCEEDS * abs(above).max()
        is_mean = row in named and np.isclose(values[row], above.mean(), rtol=0.02) and values[row] not in above
        if not (is_sum or is_mean or row in totals | plainly_named):
            break
        totals.add(row)
    return sorted(totals)
