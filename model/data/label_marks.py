"""Finds labels that probably stand for "no label"."""

import math
import statistics
from collections.abc import Mapping

from model.data.labels import as_number, loose_key

MARKS = {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n", "?", "unlabeled", "unlabelled"}
_MARKS_OR_CLASSES = {"none", "unknown", "missing", "-", "--"}
_NUMBER_MARKS = {-1, -9, -99, -100, -999, -9999}
_RARE = 0.25  # a label is rare below this share of the other labels' median count


def likely_marks(counts: Mapping[str, int]) -> list[str]:
    """The labels that probably mean "no label", given each label's number of rows.

    >>> likely_marks({"0": 30, "1": 30, "NA": 2}), likely_marks({"-1": 1, "0": 60, "1": 60})
    (['NA'], ['-1'])
    >>> likely_marks({"-1": 50, "0": 60, "1": 60}), likely_marks({"none": 80, "insult": 20})
    ([], [])
    """
    numbers = {label: value for label in counts if math.isfinite(value := as_number(label.replace(",", ".")))}
    negatives = {value for value in numbers.values() if value < 0}

    def is_rare(label: str) -> bool:
        return counts[label] < _RARE * statistics.median(count for other, count in counts.items() if other != label)

    def is_mark(label: str) -> bool:
        if label in numbers:
            if numbers[label] not in _NUMBER_MARKS or len(negatives) > 1:
                return False
            is_scale = set(numbers.values()) <= {-1, 0, 1} and len(numbers) == len(counts)
            return is_rare(label) or not is_scale
        key = loose_key(label)
        return key in MARKS or (key in _MARKS_OR_CLASSES and (is_rare(label) or len(numbers) == len(counts) - 1))

    # With two labels, skipping one would leave nothing to learn.
    return list(filter(is_mark, counts)) if len(counts) > 2 else []
