"""How labels are spelled: which spellings mean one class, and how a number is written."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable

_WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0{0,2}|([+-]?\d+)\.0*")
_MARKED = re.compile(r"[+-]?\d+([.,]\d+)+")
_CURRENCIES = "$€£¥₹ \u00a0"
TRUTHS = ({"false", "true"}, {"no", "yes"})  # each in alphabetical order


def class_key(label: str) -> str:
    """A key that equivalent labels share: `1` and `1.0` are one class, and so are `True` and `true`."""
    whole = _WHOLE_NUMBER.fullmatch(label)
    return (whole[1] or whole[2]) if whole else label.lower() if label.lower() in TRUTHS[0] else label


def loose_key(label: str) -> str:
    """As `class_key`, but also ignoring letter case, extra spaces and the Unicode encoding of accents."""
    return class_key(" ".join(unicodedata.normalize("NFC", label).casefold().split()))


def respellings(labels: Iterable[str], listed: Collection[str]) -> dict[str, str]:
    """Map each label that is a variant spelling of a listed or an earlier label to that label.

    >>> respellings(["good", "Good", "A", "a"], listed=["A", "a"])
    {'Good': 'good'}
    """
    first: dict[str, str] = {}
    usual = {label: first.setdefault(loose_key(label), label) for label in [*listed, *labels]}
    return {
        label: other for label, other in usual.items() if label not in listed and class_key(label) != class_key(other)
    }


def as_number(label: str, decimal: str = ".") -> float:
    """Parse a label as a number, or return NaN. Of `.` and `,`, the one that is not `decimal` separates thousands.

    >>> as_number("1,234.5"), as_number("1.234,5", ","), as_number("1,5")
    (1234.5, 1234.5, nan)
    """
    thousands = re.escape(",."[decimal == ","])
    try:
        plain = re.sub(rf"(?<=\d)(?<!^0){thousands}(?=\d{{3}}(?!\d))", "", label.strip(_CURRENCIES))
        return math.nan if re.search(thousands, plain) else float(plain.replace(",", "."))
    except ValueError:
        return math.nan


def has_marks(label: str) -> bool:
    """Whether the label is a number with a dot or a comma among its digits."""
    return bool(_MARKED.fullmatch(label.strip(_CURRENCIES)))


def decimal_mark(labels: Collection[str]) -> str | None:
    """Infer the labels' decimal mark. None if it is ambiguous, as in `1,250` or `1.250`.

    >>> [decimal_mark(labels) for labels in (["2,5"], ["1.250,00"], ["1,250.00"], ["1,250"], ["1.250", "990"])]
    [',', ',', '.', None, None]
    """
    numbers = [label.strip(_CURRENCIES) for label in labels]
    marks = [
        mark
        for mark in ".,"
        if all(math.isfinite(as_number(each, mark)) for each in numbers if _MARKED.fullmatch(each))
    ]
    if marks == [","]:
        return ","
    if len(marks) == 2 and any("," in each for each in numbers if _MARKED.fullmatch(each)):
        return None
    # No program writes 990 beside 1.250 if the dot is a decimal point.
    grouped = (
        len(marks) == 2
        and any(map(str.isdecimal, numbers))
        and any(re.fullmatch(r"[1-9]\d*\.\d\d0", each) for each in numbers)
    )
    return None if grouped else "."
