"""Fit a `Forest`: grow decision trees, and count the rows in each of their boxes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from convac.aliases import Floats, Mask
from convac.model.forest import Forest, levels_in

_TREES, _MOST_BOXES, _LEAST_ROWS = 16, 1024, 3
_MOST_ENTRIES = 2**22
"""Of all tables together, which bounds the file at 16 MB and the time of a prediction."""
_COLUMN_SHARE = 0.7
"""Each split chooses among this share of the columns, so that the trees differ."""
_MOST_NEW_CUTS = 24
_TABLE_ROWS, _PARENT_ROWS = 16.0, 1.5
"""The imagined rows in a box's tables, from the whole column; in its target, from its parent."""
_OUTSIDE = 1e-20
"""What a level outside a box keeps, so that every row has some box. Were it more, the other
columns together could pull a row out of its own box."""


def fit_forest(
    values: Floats,
    cuts: Sequence[Sequence[float]],
    ordered: Mask,
    targets: Floats,
    weights: Floats,
    seed: int,
    classifies: bool,
) -> Forest:
    """Return a forest that predicts the expectation of `targets`.

    Args:
        values: (n, N) numbers and levels of categories, with NaN for a gap.
        cuts: Each column's cuts. An `ordered` one also gets those that a first tree finds.
        ordered: Which columns are numbers.
        targets: (n, K) indicators of the classes, or a number and its square.
        weights: Each row's weight.
        seed: The seed of the trees.
        classifies: Which of the two kinds the targets are.
    """
    random = np.random.default_rng(seed)
    y = targets.argmax(1) if classifies else targets[:, 0]

    def grown(x: Any, counts: Floats, boxes: int, **options: Any) -> Any:
        options |= {"criterion": "entropy"} if classifies else {}
        kind = DecisionTreeClassifier if classifies else DecisionTreeRegressor
        state = int(random.integers(2**31))
        tree = kind(
            max_leaf_nodes=boxes, min_samples_leaf=_LEAST_ROWS, random_state=state, **options
        )
        return tree.fit(x, y, counts)

    filled = _filled(values, random)
    significant = (math.log2(len(y)) + 8) / len(y) * (1 if classifies else y.var() / 10)
    distinct, ranks = zip(*(np.unique(each, return_inverse=True) for each in filled.T), strict=True)
    # A tree works in float32, which dates and codes outgrow, so it gets their ranks.
    first = grown(np.stack(ranks, 1), weights, _MOST_BOXES, min_impurity_decrease=significant)
    edges = _with_splits(cuts, ordered, distinct, first.tree_)
    levels, x = (levels_in(edges, torch.from_numpy(each)).numpy() for each in (values, filled))
    size = edges.shape[1] + 1
    pooled: Floats = np.stack([np.bincount(each, weights, size + 1)[:size] for each in levels.T])
    pooled += 1e-3
    places = np.tile(np.arange(size), (len(cuts), 1))
    if targets.shape[1] == 2:  # with two classes or a number, order categories by their target
        for at in np.flatnonzero(~ordered):
            sums, counts = (np.bincount(x[:, at], each, size) for each in (weights * y, weights))
            places[at] = (sums / (counts + 1e-9)).argsort().argsort()
    x = np.asfortranarray(np.take_along_axis(places.T, x, 0), np.float32)
    boxes = int(np.clip(_MOST_ENTRIES // (_TREES * pooled.size), 2, _MOST_BOXES))
    trees = []
    for _ in range(_TREES):
        resampled = weights * np.bincount(random.integers(len(y), size=len(y)), minlength=len(y))
        tree = grown(x, resampled, boxes, max_features=_COLUMN_SHARE)
        trees.append(_network(tree, x, levels, places, pooled, targets, weights))
    return _joined(edges, trees)


def _joined(edges: torch.Tensor, trees: list[tuple[Floats, Floats, Floats]]) -> Forest:
    """Pad smaller trees with copies of their last box, which have no mass."""
    sizes = np.array([len(mass) for _, mass, _ in trees])
    boxes = np.arange(sizes.max())
    padded = [[each[boxes.clip(max=len(each) - 1)] for each in tree] for tree in trees]
    tables, mass, outputs = (
        torch.from_numpy(np.stack(each)).float() for each in zip(*padded, strict=True)
    )
    tables = torch.nn.functional.pad(tables.log(), (0, 1)).permute(2, 3, 0, 1).flatten(2)
    exists = torch.from_numpy(boxes < sizes[:, None])
    return Forest(edges, tables.contiguous(), (mass * exists).log(), outputs)


def _filled(values: Floats, random: np.random.Generator) -> Floats:
    """Give each gap a random value of its column, so that no split learns from it."""
    filled = values.copy()
    for column in filled.T:
        if (gaps := np.isnan(column)).any():
            column[gaps] = 0 if gaps.all() else random.choice(column[~gaps], gaps.sum())
    return filled


def _with_splits(
    cuts: Sequence[Sequence[float]], ordered: Mask, distinct: Sequence[Floats], tree: Any
) -> torch.Tensor:
    """Return (N, V - 1) cuts: those given, and a tree's first splits between distinct values."""
    columns = []
    for at, given in enumerate(cuts):
        below = tree.threshold[tree.feature == at][: _MOST_NEW_CUTS * ordered[at]].astype(int)
        columns.append(
            np.union1d(given, _round_between(distinct[at][below], distinct[at][below + 1]))
        )
    padded = np.full((len(cuts), max(1, *map(len, columns))), np.finfo(float).max)
    for row, column in zip(padded, columns, strict=True):
        row[: len(column)] = column
    return torch.from_numpy(padded)


def _round_between(lows: Floats, highs: Floats) -> Floats:
    """Return a round number between each pair. Their midpoint would give the two values away."""
    middles = lows / 2 + highs / 2
    units = 10 ** np.floor(np.log10((highs / 2 - lows / 2).clip(1e-300)))
    return np.asarray(np.round(middles / units) * units)


def _network(
    grown: Any, x: Any, levels: Any, places: Any, pooled: Floats, targets: Floats, weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the (M, N, V) tables, (M,) masses and (M, K) expectations of a tree's boxes."""
    tree, (columns, size) = grown.tree_, pooled.shape
    paths = grown.decision_path(x, check_input=False).T
    mass, sums = paths @ weights, paths @ (weights[:, None] * targets)
    low = np.zeros((tree.node_count, columns))
    high = low + size
    expected, nodes = sums / mass[0], np.zeros(1, int)
    while len(nodes := nodes[tree.children_left[nodes] > 0]):
        sides = tree.children_left[nodes], tree.children_right[nodes]
        for children, bound in zip(sides, (high, low), strict=True):
            low[children], high[children] = low[nodes], high[nodes]
            bound[children, tree.feature[nodes]] = tree.threshold[nodes] + 0.25
            imagined = sums[children] + _PARENT_ROWS * expected[nodes]
            expected[children] = imagined / (mass[children, None] + _PARENT_ROWS)
        nodes = np.concatenate(sides)
    boxes = np.flatnonzero(tree.children_left < 0)
    own_box = np.searchsorted(boxes, grown.apply(x, check_input=False))
    cells = (own_box[:, None] * columns + np.arange(columns)) * (size + 1) + levels
    counts = np.bincount(cells.ravel(), weights.repeat(columns), len(boxes) * columns * (size + 1))
    inside = (low[boxes, :, None] <= places) & (places <= high[boxes, :, None])
    prior = pooled * np.where(inside, 1, _OUTSIDE)
    prior /= prior.sum(2, keepdims=True)
    tables = counts.reshape(len(boxes), columns, -1)[..., :size] + _TABLE_ROWS * prior
    return tables / tables.sum(2, keepdims=True), mass[boxes], expected[boxes]
