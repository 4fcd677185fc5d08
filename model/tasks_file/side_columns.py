"""Fits a task's side columns to its training rows, and measures what one column alone says of the label."""

import base64
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from model.data.examples import Examples, text_hashes
from model.data.io.tables import Table
from model.data.label_marks import MARKS
from model.data.labels import decimal_mark, loose_key, plain_number
from model.data.side_columns import FOLDS, MOST_DEPTH, NODE, SideColumn, SideColumns, category_code, features_of
from model.errors import InputError
from model.tasks.base import Task

MOST_CLASSES = 200
MEASURED_ROWS = 5_000
_MOST_CATEGORIES = 100
_FEWEST_ROWS_OF_CATEGORY = 5
_MOSTLY_NUMBERS = 0.95
_NUMBERS_PER_WORD = 10
_MOST_ROWS = 100_000
_MOST_VALUES = 20_000_000
_MOST_ROUNDS = 300
_MOST_TREES = 1_500  # for each fold
_FEWEST_MEASURED_ROWS = 50
_CHANCE_DEVIATIONS = 3
_ROUNDING = 1e-6


def with_side_cells(examples: Examples, table: Table, names: Sequence[str], group: str | None = None) -> Examples:
    """The examples, which were read from `table`, with their cells of these columns."""
    if not names:
        return examples
    wanted = set(examples.rows.tolist())
    groups = [group] if group and table.find(group) else []  # a test file need not have it
    rows = (row for chunk in table.rows([*names, *groups]) for row in chunk)
    by_number = {number: row for number, row in enumerate(rows, 1) if number in wanted}
    cells = [by_number[number] for number in examples.rows.tolist()]
    units = (row[-1:] if groups and row[-1] else texts for row, texts in zip(cells, examples.texts, strict=True))
    return replace(examples, side=[row[: len(names)] for row in cells], side_folds=text_hashes(units) % FOLDS)


def with_side_columns(task: Task, train: Examples, names: Sequence[str], decimal: str | None, place: str) -> Task:
    """The task with trees for these columns. It refuses a column that gives the answer away."""
    if not names:
        return task
    if len(task.classes) > MOST_CLASSES:
        raise InputError(f"{place}.columns: a task with over {MOST_CLASSES} classes can't read side columns.")
    rows = train.sample(_MOST_ROWS) if len(train) > _MOST_ROWS else train
    measured = rows.at_most(MEASURED_ROWS)
    assert rows.side and measured.side
    columns = []
    for index, name in enumerate(names):
        try:
            columns.append(describe_column(name, [row[index] for row in rows.side], decimal))
            found = signal(task, columns[-1], [row[index] for row in measured.side], measured)
        except InputError as error:
            raise InputError(f"{place}.columns: {error}") from error
        if found.gives_answer_away:
            raise InputError(
                f"{place}.columns: {name!r} gives the answer away. Alone, it explains {found.explained:.0%} of the "
                "label, so it was probably filled in once that was known. Remove it."
            )
    rows = rows.at_most(_MOST_VALUES // (len(task.classes) + sum(column.width for column in columns)))
    trees = base64.b64encode(_boosted(task, columns, rows).tobytes()).decode()
    side = SideColumns(columns=columns, outputs=task.output_size({}), trees=trees)
    offsets = side.offsets(rows.side or [], rows.side_folds)
    for fold in np.unique(np.asarray(rows.side_folds)):  # a shift of a whole fold only reflects its luck
        offsets[rows.side_folds == fold] -= offsets[rows.side_folds == fold].mean(axis=0)
    agreement = (offsets * _centred_targets(task, rows.labels)).sum(axis=1)
    return task.model_copy(
        update={"side": side if _is_above_chance(agreement) else side.model_copy(update={"trees": ""})}
    )


def describe_column(name: str, cells: Sequence[str], decimal: str | None) -> SideColumn:
    """A column of numbers, or else one of categories."""
    counts = Counter(cells)
    with_digits = (cell for cell in counts if any(map(str.isdecimal, cell)) and loose_key(cell) not in MARKS)
    plain = {cell: plain_number(cell) for cell in with_digits}
    if _are_numbers(counts, plain):
        if (mark := decimal or decimal_mark(set(plain.values()))) is None:
            raise InputError(f'The numbers in {name!r} may have decimals or thousands. Set `decimal` to "," or ".".')
        other = "." if mark == "," else ","
        column = SideColumn(name=name, decimal=mark, has_thousands=any(other in number for number in plain.values()))
        median = np.nanmedian(column.features(cells))
        return column.model_copy(update={"usual": np.format_float_scientific(median).replace(".", mark)})
    codes: Counter[int] = Counter()
    for cell, count in counts.items():
        codes[category_code(cell)] += count
    common = [code for code, count in codes.most_common(_MOST_CATEGORIES) if count >= _FEWEST_ROWS_OF_CATEGORY]
    if not common:
        raise InputError(
            f"{name!r} has neither numbers nor a value that occurs {_FEWEST_ROWS_OF_CATEGORY} times. List a text under "
            "`text`, and give a date as numbers, such as its year and month."
        )
    return SideColumn(name=name, categories=sorted(common))


def _are_numbers(counts: Counter[str], plain: dict[str, str]) -> bool:
    """`plain` has the `plain_number` of each cell with a digit. Others, such as `unknown`, may be missing values."""
    numbers = [cell for cell in plain if plain[cell]]
    rows = sum(counts[cell] for cell in numbers)
    if len(numbers) > _MOST_CATEGORIES:  # a few that can't be read are then mistakes
        return rows >= _MOSTLY_NUMBERS * sum(counts[cell] for cell in plain)
    words = {loose_key(cell) for cell in counts.keys() - plain.keys()} - {"", *MARKS}
    return len(numbers) == len(plain) > len(words) * _NUMBERS_PER_WORD


class Signal(NamedTuple):
    explained: float
    """The share of the labels' variance that the column explains, on rows that were held out."""
    helps: bool
    gives_answer_away: bool


def signal(task: Task, column: SideColumn, cells: Sequence[str], examples: Examples) -> Signal:
    """Cross-validates a fine and a coarse decision tree on this column alone."""
    from sklearn.model_selection import PredefinedSplit, cross_val_predict  # it takes a second to import
    from sklearn.tree import DecisionTreeRegressor

    labels = examples.labels
    rows = len(labels)
    splitter = PredefinedSplit(examples.side_folds)
    if rows < _FEWEST_MEASURED_ROWS or splitter.get_n_splits() < 2 or not task.can_score(labels):
        return Signal(0.0, False, False)
    targets = _centred_targets(task, labels)
    features = column.features(cells)
    if column.categories is not None:  # a tree would be as deep as there are categories
        features = np.array(list(map(category_code, cells)), dtype=np.float32)[:, None]
    chance = np.square(targets).sum(axis=1)
    gains = []
    for leaf in (1, max(rows // 30, 10)):
        tree = DecisionTreeRegressor(min_samples_leaf=leaf, random_state=0)
        given = cross_val_predict(tree, features, targets, cv=splitter)
        gains.append(chance - np.square(targets - given.reshape(rows, -1)).sum(axis=1))
    gain = max(gains, key=np.sum)
    explained = float(gain.sum() / chance.sum())
    is_all = explained >= 0.98 - 4 / rows  # a row or two may lie at a tree's threshold
    return Signal(explained, _is_above_chance(gain), is_all)


def _centred_targets(task: Task, labels: np.ndarray) -> np.ndarray:
    """Shaped (rows, outputs). Numbers become ranks, so that a few extreme ones don't decide."""
    from scipy.stats import rankdata

    if labels.ndim > 1:
        targets = labels.astype(float)
    elif task.classes:
        targets = np.eye(len(task.classes))[labels]
    else:
        targets = rankdata(labels)[:, None]
    return targets - targets.mean(axis=0)


def _is_above_chance(gains: np.ndarray) -> bool:
    return bool(gains.mean() > _ROUNDING + _CHANCE_DEVIATIONS * gains.std() / math.sqrt(len(gains)))


def _boosted(task: Task, columns: list[SideColumn], examples: Examples) -> np.ndarray:
    """Every fold's trees, as one array of `NODE`."""
    assert examples.side
    features = features_of(columns, examples.side)
    labels = examples.labels if task.classes else (examples.labels - task.mean) / task.deviation
    weights = np.ones(len(labels)) if examples.weights is None else examples.weights
    parts = [np.empty(0, NODE)]
    count = 0
    for fold in range(FOLDS):
        for label, targets in enumerate(labels.T if labels.ndim > 1 else [labels]):
            for output, found in _trees(task, features, targets, weights, np.asarray(examples.side_folds) == fold):
                parts.append(_as_nodes(found, count, fold, label if labels.ndim > 1 else output))
                count += len(found)
    return np.concatenate(parts)


def _trees(
    task: Task, features: np.ndarray, targets: np.ndarray, weights: np.ndarray, held_out: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """scikit-learn's nodes of each tree, with the output that it adds to, up to the best held-out round."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    train = ~held_out & (weights > 0)
    held_out = held_out & (weights > 0) & (np.isin(targets, targets[train]) if task.classes else True)
    if len(np.unique(targets[train])) < 2 or not held_out.any():
        return
    rounds = min(_MOST_TREES // max(len(task.classes), 1), _MOST_ROUNDS)
    model: Any = (HistGradientBoostingClassifier if task.classes else HistGradientBoostingRegressor)(
        max_iter=rounds,
        learning_rate=min(max(10 / rounds, 0.1), 0.5),
        max_leaf_nodes=16,
        max_depth=MOST_DEPTH,
        min_samples_leaf=min(max(len(targets) // 50, 5), 20),
        l2_regularization=3.0,
        early_stopping=True,
        random_state=0,
    )
    known = features[train]
    known[:, np.isnan(known).all(axis=0)] = 0  # scikit-learn can't bin a feature with no value
    checking = {"X_val": features[held_out], "y_val": targets[held_out], "sample_weight_val": weights[held_out]}
    model.fit(known, targets[train], weights[train], **checking)
    # scikit-learn has no public way to read the trees. A test holds our copy to its predictions.
    for predictors in model._predictors[: np.argmax(model.validation_score_)]:
        outputs = model.classes_[-len(predictors) :] if task.classes else [0]  # two classes share one tree
        yield from ((int(output), predictor.nodes) for output, predictor in zip(outputs, predictors, strict=True))


def _as_nodes(found: np.ndarray, start: int, fold: int, output: int) -> np.ndarray:
    """One of scikit-learn's trees, for the place `start` in the array of all."""
    nodes = np.zeros(len(found), NODE)
    nodes["fold"] = [fold, *[-1] * (len(found) - 1)]
    nodes["output"] = output
    nodes["feature"] = found["feature_idx"]
    nodes["threshold"] = found["num_threshold"]
    nodes["missing_goes_left"] = found["missing_go_to_left"]
    nodes["value"] = found["value"]
    for child in ("left", "right"):
        nodes[child] = start + np.where(found["is_leaf"], np.arange(len(found)), found[child])
    return nodes
