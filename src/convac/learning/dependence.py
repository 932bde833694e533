"""Measure how strongly each pair of columns depends on each other."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Strengths = NDArray[np.float32]
Bins = NDArray[np.int8]
"""Each cell's bin, or -1 for a gap."""

_MOST_BINS, _ALL_BINS = 16, 3200
"""Of one column, and about the most of all together: the joint counts grow with their square."""
_MOST_CLASSES = 12
"""Each class has joint counts of its own, so the rarer ones are pooled."""
_FEWEST_ROWS, _MOST_ROWS = 2_000, 50_000
_MULTIPLY_ADDS = 1e11
"""What the joint counts may cost, unless that would leave too few rows or bins."""
_BLOCK = 1024
"""The side of the blocks in which joint counts are held."""


def affordable_rows(rows: int, columns: int, random: np.random.Generator) -> NDArray[np.int64]:
    """Choose the rows to measure on: all of them, or a sample of a large table."""
    width = columns * bin_count(rows, columns)
    count = int(np.clip(2 * _MULTIPLY_ADDS / width**2, _FEWEST_ROWS, _MOST_ROWS))
    return np.arange(rows) if rows <= count else np.sort(random.choice(rows, count, replace=False))


def bin_count(rows: int, columns: int) -> int:
    """Return as many bins as the rows can fill in pairs, and fewer for a wide table."""
    return max(3, min(_MOST_BINS, round(rows ** (1 / 3)), _ALL_BINS // columns))


def to_bins(column: "pd.Series", count: int, is_category: bool) -> Bins:
    """Keep up to `count` values apart; else pool rare categories, or cut numbers at quantiles."""
    ordered = column.dtype.kind in "iufmM" and not is_category
    codes, values = pd.factorize(column, sort=ordered)
    if len(values) <= count:
        return codes.astype(np.int8)
    frequency = np.bincount(codes[codes >= 0])
    if ordered:
        # A value that fills several quantiles, such as a black background, takes only one bin.
        share = np.minimum(frequency, max(1, (frequency.sum() - frequency.max()) / (count - 1)))
        bins = ((share.cumsum() - share / 2) / share.sum() * count).astype(np.int64)
    else:
        bins = np.minimum(np.argsort(np.argsort(-frequency, kind="stable")), count - 1)
    return np.where(codes >= 0, bins[codes], -1).astype(np.int8)


def pairwise_information(bins: Bins, labels: "pd.Series | None" = None) -> Strengths:
    """Return the (columns, columns) mutual information of (rows, columns) bins, in nats.

    Each pair is measured on the rows that hold both, and counts for that share of the rows. With
    labels, the result is the mean of the plain and the class-conditional information: the classes
    of a network share its lower levels, which must therefore capture both.
    """
    rows, columns = bins.shape
    count = max(int(bins.max()) + 1, 1)
    groups = [bins]
    if labels is not None:
        classes = to_bins(labels, _MOST_CLASSES, is_category=labels.dtype.kind != "f")
        groups = [bins[classes == label] for label in np.unique(classes)]
    result = np.empty((columns, columns), np.float32)
    step = _BLOCK // count
    for top in range(0, columns, step):
        left = [_one_hot(group[:, top : top + step], count) for group in groups]
        for side in range(top, columns, step):
            right = (_one_hot(group[:, side : side + step], count) for group in groups)
            joint = [a.T @ b for a, b in zip(left, right, strict=True)]
            block = _information(np.sum(joint, axis=0), count)
            if len(groups) > 1:
                block = (block + sum(_information(part, count) for part in joint)) / 2
            block = np.maximum((block + block.T) / 2 if side == top else block, 0) / rows
            result[top : top + step, side : side + step] = block
            result[side : side + step, top : top + step] = block.T
    np.fill_diagonal(result, 0)
    return result


def _one_hot(bins: Bins, count: int) -> Strengths:
    """Return (rows, count * columns), with each bin's columns together."""
    matches: NDArray[np.bool_] = bins[:, None] == np.arange(count, dtype=np.int8)[:, None]
    return matches.reshape(len(bins), -1).astype(np.float32)


def _information(joint: Strengths, count: int) -> Strengths:
    """Return rows times mutual information, less what chance alone gives (Miller and Madow)."""
    cells = joint.reshape(count, len(joint) // count, count, -1)
    first, second = cells.sum(2, keepdims=True), cells.sum(0, keepdims=True)
    expected = first * (second / np.maximum(second.sum(2, keepdims=True), 1))
    empty = cells == 0
    total = (cells * np.log((cells + empty) / (expected + empty))).sum((0, 2))
    used = [np.maximum((margin > 0).sum((0, 2)) - 1, 0) for margin in (first, second)]
    information: Strengths = (total - used[0] * used[1] / 2).astype(np.float32)
    return information
