"""Holds out a tenth of each label's rows, for few-shot tasks and for searches from before `SPLIT_BY_CONTENT`."""

import hashlib

import numpy as np

from model.data.examples import Examples
from model.data.overlap import text_keys
from model.errors import InputError

HELD_OUT_SHARE = 0.1


def hold_out(
    examples: Examples, columns: list[str], classes: list[str], place: str, by_content: bool = False
) -> tuple[Examples, Examples]:
    """Split into training and dev examples, stratified by label, with all repeats of a text on the same side.

    Rows are shuffled by their place in the file or, with `by_content`, by their texts.
    `columns`, `classes` and `place` are used only in the error for examples that can't be split.
    """
    first_row: dict[str, int] = {}
    groups = np.array([first_row.setdefault(key, row) for row, key in enumerate(text_keys(examples.texts))])
    # Hashes, unlike NumPy's generators, give the same order in every release.
    hashes = {
        row: hashlib.sha256((key if by_content else str(row)).encode()).digest() for key, row in first_row.items()
    }
    leaders = np.array(sorted(hashes, key=lambda row: (examples.labels[row], hashes[row])))
    stride = round(1 / HELD_OUT_SHARE)
    held = np.isin(groups, leaders[stride // 2 :: stride])
    if len(found := np.unique(examples.labels[held])) < 2:
        # The stride stepped over the rare labels. Hold out one text of each that has at least two.
        labels, firsts, counts = np.unique(examples.labels[leaders], return_index=True, return_counts=True)
        held |= np.isin(groups, leaders[firsts[(counts > 1) & ~np.isin(labels, found)]])
    if len(np.unique(examples.labels[held])) < 2:
        raise InputError(f"{place}: {why_no_split(examples, examples.labels[leaders], columns, classes)}")
    return examples.take(np.flatnonzero(~held)), examples.take(np.flatnonzero(held))


def why_no_split(examples: Examples, labels: np.ndarray, text_columns: list[str], classes: list[str]) -> str:
    """`labels` has one for each different text."""
    rows, columns = len(examples), " and ".join(map(repr, text_columns))
    if len(labels) == 1:
        return (
            f"all {rows:,} rows have the same text in {columns}, {examples.texts[0][0][:60]!r}, so there is nothing to "
            "learn from. Check that `text` names the right column."
        )
    if len(labels) <= rows / 2:
        return (
            f"the {rows:,} rows have only {len(labels):,} different texts in {columns}, too few to hold out dev rows "
            "with different labels. Check that `text` names the right column, or add other texts."
        )
    if classes:
        rarest = classes[np.bincount(labels, minlength=len(classes)).argmin()]
        return (
            f"the label {rarest[:60]!r} has fewer than two texts of its own, and training and dev need one each. "
            "Add rows with that label."
        )
    return f"a tenth of the {rows:,} rows is too few for a dev split with different labels. Add rows, or a `dev` file."
