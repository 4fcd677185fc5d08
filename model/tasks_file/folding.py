"""Deals the rows of a tasks file into folds, in place of holding some out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from model.data.folds import deal_units
from model.errors import InputError
from model.tasks.predictions import MANY_PROBABILITIES
from model.tasks_file.holding_out import Split, Units, Unsplit, sharing_files

AUTO_FOLDS = 4
FEW_ROWS = 2_000
"""Up to this size, `auto` cross-validates: a tenth would be too few rows to choose by."""
_TOO_FEW = "it has too few different texts or groups to put some in each. Use fewer"


def fold_all(unsplits: Sequence[Unsplit], asked: int | str) -> dict[str, Split] | None:
    """Each task's rows as both its training and its dev rows. None if `asked` is `auto`, and folds don't suit."""
    if isinstance(asked, int):
        return _folded(unsplits, asked)
    if max(len(unsplit.examples) for unsplit in unsplits) > FEW_ROWS:
        return None
    try:
        return _folded(unsplits, AUTO_FOLDS)
    except InputError:
        return None


def _folded(unsplits: Sequence[Unsplit], count: int) -> dict[str, Split]:
    def refusal(unsplit: Unsplit, reason: str) -> InputError:
        return InputError(f"{unsplit.files.place}: `search.folds: {count}` can't be used, as {reason}.")

    for unsplit in unsplits:
        if reason := _obstacle(unsplit):
            raise refusal(unsplit, reason)
    splits = {}
    for sharing in sharing_files(unsplits):
        units = Units.of(sharing)
        if len(units.hashes) < count:
            raise refusal(sharing[0], _TOO_FEW)
        by_unit = deal_units(units.hashes, units.needs, count)
        for unsplit, need in zip(sharing, units.needs, strict=True):
            folds = by_unit[need.units]
            if len(np.unique(folds)) < count:
                raise refusal(unsplit, _TOO_FEW)
            splits[unsplit.task.name] = Split(unsplit.examples, replace(unsplit.examples, folds=folds))
    return splits


def _obstacle(unsplit: Unsplit) -> str | None:
    if unsplit.dev is not None:
        return "it has a `dev` file. To cross-validate on all the rows, list that file under `train`"
    if unsplit.files.spec.time:
        return "its `time` asks for the latest rows to be held out"
    if any(source.format == "trees" for source in unsplit.files.spec.extra.values()):
        return "its extra phrases may be parts of the rows that a fold holds out"
    if unsplit.task.episodes:
        return "it is scored on episodes"
    if len(unsplit.examples) * len(unsplit.task.classes) > MANY_PROBABILITIES:
        return f"its rows times its classes are over {MANY_PROBABILITIES:,}"
    return None
