"""How labels are spelled: which spellings mean one class, and how a number is written."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable

_WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0{0,2}|([+-]?\d+)\.0*")
_MARKED = re.compile(r"[+-]?\d+([.,]\d+)+")
_ROUND_THOUSANDS = re.compile(r"[1-9]\d*\.\d\d0")
_CURRENCIES = "$€£¥₹ \u00a0"
_SIGNS = {code + 0xFEE0: chr(code) for code in range(ord("!"), ord("~"))}  # the full-width forms
_SIGNS |= dict.fromkeys(map(ord, "\u2212\u2010\u2011\u2012\u2013\u2014\ufe63"), "-")
_SIGNS |= dict.fromkeys(map(ord, "\u00a0\u2009\u202f\u3000'\u2019\uff07\u066c_"), " ")
_SIGNS |= {0x066B: ".", 0x200E: "", 0x200F: ""}  # the Arabic decimal mark, and the marks of direction
_DIGITS = r"(?!0)\d{1,3}(?P<group>[., ])\d{3}(?:(?P=group)\d{3})*(?:(?!(?P=group))[.,]\d*)?|\d+(?:[.,]\d*)?|[.,]\d+"
_NUMBER = re.compile(rf"(?P<before>\D*?)(?P<digits>{_DIGITS})(?P<power>[eE][+-]?\d+)?(?P<after>\D*)")
_CURRENCY_NAME = re.compile(
    r"\b(R|US|AU?|CA?|HK|NZ)\$|(?<![^\W\d])(USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr|zł)(?![^\W\d])"
)
_SIGN_FORMS = {("", ""): "", ("+", ""): "", ("-", ""): "-", ("", "-"): "-", ("(", ")"): "-"}
TRUTHS = ({"false", "true"}, {"no", "yes"})  # each in alphabetical order


def class_key(label: str) -> str:
    """A key that equivalent labels share: `1` and `1.0` are one class, and so are `True` and `true`."""
    if whole := _WHOLE_NUMBER.fullmatch(label):
        return whole[1] or whole[2]
    return label.lower() if label.lower() in TRUTHS[0] else label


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


def plain_number(label: str) -> str:
    """A number as accountants, typesetters or other scripts write it, in the form for `as_number`. Else "".

    >>> [plain_number(label) for label in ("\N{MINUS SIGN}1,5", "($5.50)", "5.5-", "1 250 %", "1_2", "(-5)")]
    ['-1,5', '-5.50', '-5.5', '1250', '', '']
    """
    found = _NUMBER.fullmatch(_CURRENCY_NAME.sub("$", label.translate(_SIGNS)))
    if not found:
        return ""
    before, after = (
        "".join(sign for sign in found[side] if sign not in " %" and unicodedata.category(sign) != "Sc")
        for side in ("before", "after")
    )
    if (before, after) not in _SIGN_FORMS:
        return ""
    digits = found["digits"].replace(" ", "")
    if found["group"] in (None, " ") and re.search(r"[.,]\d{3}$", digits):
        digits += "0"  # a fourth decimal keeps 1234,567 from being read as thousands
    return _SIGN_FORMS[before, after] + digits + (found["power"] or "")


def as_numbers(labels: Collection[str]) -> dict[str, float]:
    """The value of each of a column's labels that is a number. Where the decimal mark is in doubt, it is a dot."""
    plain = {label: plain_number(label) for label in labels}
    mark = decimal_mark(set(plain.values())) or "."
    return {label: value for label, number in plain.items() if math.isfinite(value := as_number(number, mark))}


def as_number(label: str, decimal: str = ".") -> float:
    """Parse a label as a number, or return NaN. Of `.` and `,`, the one that is not `decimal` separates thousands.

    >>> as_number("1,234.5"), as_number("1.234,5", ","), as_number("1,5")
    (1234.5, 1234.5, nan)
    """
    thousands = re.escape("." if decimal == "," else ",")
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
    marked = list(filter(_MARKED.fullmatch, numbers))
    possible = [mark for mark in ".," if all(math.isfinite(as_number(number, mark)) for number in marked)]
    if len(possible) < 2:
        return possible[0] if possible else "."
    has_commas = any("," in number for number in marked)
    # No program writes 990 beside 1.250 if the dot is a decimal point.
    may_be_grouped = any(map(str.isdecimal, numbers)) and any(map(_ROUND_THOUSANDS.fullmatch, marked))
    return None if has_commas or may_be_grouped else "."
