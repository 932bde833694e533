"""Give a table's density clusters to sample from, if its own samples are unlike the real rows.

The yardstick is the distance to the nearest training row. A real row that was held out lies some
way off, on average. Samples that lie further are blurred, and those that lie nearer are copies.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import final

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from convac.aliases import Floats, Inputs
from convac.data.columns.column import Column
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings
from convac.estimators.drawing import completed_rows, new_rows
from convac.estimators.joint import Joint
from convac.estimators.shallow.clusters import Clusters, Relations, standardised
from convac.estimators.shallow.search import Search
from convac.estimators.special import ndtri
from convac.structure.regions import Indices

_LEAST_ROWS = 15
"""Of a cluster. Fewer would give single rows away."""
_BLURS = 0.0, 0.15, 0.25, 0.35, 0.5, 0.7, 1.0
"""The noise to try adding to the normal scores, until the samples are no copies."""
_LARGE_GROUP, _STRETCH = 0.1, 6.0
"""Normal scores close an empty stretch, such as that between two seasons. One with this share of
the rows on either side stays so many deviations wide, so that no cluster or noise crosses it."""
_AXES = 3
"""Well under a cluster's rows, so that it is a summary of them. More gained nothing."""
_MOST_ENTRIES = 2**21
_CATEGORY_WEIGHT, _CATEGORIES_WEIGHT = 2, 8
"""In clustering, a category's squared length: the first, and the second for each column of numbers
per column of categories. So a table's few categories are told apart before its numbers are."""
_MOST_MARKS = 64
"""In distances, the categories past so many of a column count as one."""
_POWER_ROUNDS = 4
_COMPARED_ROWS, _CALIBRATION_VALUES = 2000, 2**21
_ERRORS, _NEGLIGIBLE = 2.0, 0.04
"""The density's own samples stand unless their distance is off by so many standard errors, and by
this share."""
_THIN = 0.02
"""A direction in which standardised rows have less variance than this is a linear relation."""
_MOST_RELATED, _COMMONEST = 256, 0.2
"""The most columns to look for relations among. A column takes no part if one value has more than
this share of the rows, since moving it would thin that value out."""


def with_clusters(joint: Joint, search: Search) -> Joint:
    """Return the density with the sharpest clusters whose samples are no copies, if they help."""
    rows, random = search.rows_outside(), np.random.default_rng(search.task.seed)
    if np.ptp(search.task.weights) or len(rows) < 4 * _LEAST_ROWS:
        return joint
    table = completed_rows(joint, search.readings.take(rows), random)
    yardstick = _Yardstick(joint, table, random)
    own, error = yardstick.ratio(joint)
    if abs(own - 1) <= max(_ERRORS * error, _NEGLIGIBLE):
        return joint
    for clusters in _candidates(search, table, random):
        other = replace(joint, shallow=replace(joint.shallow, clusters=(clusters,)))
        ratio, error = yardstick.ratio(other)
        if ratio >= 1 + error / 2:
            return other if not 1 < own < ratio else joint
    return joint


@final
class _Yardstick:
    """Measures distances to a table's rows, over standardised numbers and one-hot categories."""

    def __init__(self, joint: Joint, table: Readings, random: np.random.Generator) -> None:
        self.columns, self.random = joint.columns, random
        self.numbers = [at for at, each in enumerate(self.columns) if isinstance(each, Numbers)]
        self.centre, self.unit = _standardising(table.values[:, self.numbers])
        self.points = self._points(table)
        some = torch.from_numpy(random.permutation(len(self.points))[:_COMPARED_ROWS])
        self.real = self._distances(self.points[some], own_rows=some)

    def ratio(self, joint: Joint) -> tuple[float, float]:
        """Return the mean distance of a model's samples over that of real rows, and its error."""
        drawn = self._distances(self._points(new_rows(joint, _COMPARED_ROWS, self.random)[0]))
        error = math.sqrt(sum(each.var() / len(each) for each in (drawn, self.real)))
        real = max(self.real.mean(), np.finfo(np.float32).eps)
        return float(drawn.mean() / real), float(error / real)

    def _points(self, rows: Readings) -> torch.Tensor:
        numbers = standardised(rows.values[:, self.numbers], self.centre, self.unit)
        marks = _marks(rows.inputs, self.columns)
        return torch.from_numpy(np.hstack([np.nan_to_num(numbers), marks])).float()

    def _distances(self, points: torch.Tensor, own_rows: torch.Tensor | None = None) -> Floats:
        """Return each point's distance to the nearest row, other than its own."""
        nearest, step = [], 256
        for at in range(0, len(points), step):
            distances = torch.cdist(points[at : at + step], self.points)
            if own_rows is not None:
                distances.scatter_(1, own_rows[at : at + step, None], math.inf)
            nearest.append(distances.amin(1))
        return torch.cat(nearest).double().numpy()


def _standardising(values: Floats) -> tuple[Floats, Floats]:
    """Return the columns' means and standard deviations, without overflow. A constant gets 1."""
    size = np.abs(values).max(0) + np.finfo(float).tiny
    deviations = (values / size).std(0) * size
    return (values / size).mean(0) * size, np.where(deviations > 0, deviations, 1)


def _marks(levels: Inputs, columns: Sequence[Column]) -> Floats:
    """Return the one-hot codes of all columns that are no numbers, side by side."""
    parts = [
        levels[:, at, None] == np.arange(min(each.levels, _MOST_MARKS))
        for at, each in enumerate(columns)
        if not isinstance(each, Numbers)
    ]
    return np.hstack([levels[:, :0], *parts])


def _candidates(search: Search, table: Readings, random: np.random.Generator) -> Iterator[Clusters]:
    """Yield clusters of the table's rows, more and more blurred."""
    columns, numbers, rows = search.columns, [*search.numbers], len(table.inputs)
    scores = ndtri((rankdata(table.values[:, numbers], axis=0) - 0.5) / rows)
    scores = (scores - scores.mean(0)) / (scores.std(0) + 1e-9)
    scores += _STRETCH * _large_groups(table, search.numbers)
    others = len(columns) - len(numbers)
    weight = _CATEGORY_WEIGHT + _CATEGORIES_WEIGHT * len(numbers) / max(others, 1)
    points = np.hstack([scores, math.sqrt(weight) * _marks(table.inputs, columns)])
    most_levels = max(each.levels for each in columns)
    entries = len(numbers) * (_AXES + 2) + others * most_levels
    least = max(_LEAST_ROWS / search.share_of_individuals(numbers), rows * entries / _MOST_ENTRIES)
    groups = [*_bisected(points.astype(np.float32), math.ceil(least), random)]
    sharp = _summarised(groups, scores, table, columns)
    for blur in _BLURS if len(groups) > 1 else ():
        blurred = replace(sharp, noise=sharp.noise.hypot(torch.tensor(blur)))
        yield _calibrated(blurred, table, columns, random)


def _large_groups(table: Readings, numbers: dict[int, Numbers]) -> Indices:
    """Return each number's group, (rows, D), counting only gaps with many rows on either side."""
    found = []
    for leaf, column in numbers.items():
        groups = column.groups[table.inputs[:, leaf].astype(int)]
        below = np.bincount(groups).cumsum()[:-1] / len(groups)
        divides = np.minimum(below, 1 - below) >= _LARGE_GROUP
        found.append(np.r_[0, divides.cumsum()][groups])
    return np.stack(found, 1)


def _bisected(points: Floats, least: int, random: np.random.Generator) -> Iterator[Indices]:
    """Cut rows across their principal axis, again and again, into groups of at least so many."""
    waiting = [np.arange(len(points))]
    while waiting:
        if len(rows := waiting.pop()) < 2 * least:
            yield rows
            continue
        centred = (own := points[rows]) - own.mean(0)
        along = random.standard_normal(len(rows), np.float32)
        for _ in range(_POWER_ROUNDS):
            along = centred @ (along / (np.abs(along).max() or 1) @ centred)
        order, sizes = along.argsort(), np.arange(least, len(rows) - least + 1)
        sums = along[order].cumsum(dtype=float)[sizes - 1]
        cut = sizes[np.argmax(sums**2 / (sizes * (len(rows) - sizes)))]  # as k-means would
        waiting += [rows[order[:cut]], rows[order[cut:]]]


def _summarised(
    groups: list[Indices], scores: Floats, table: Readings, columns: Sequence[Column]
) -> Clusters:
    """Describe each group of rows. The result has no edges yet."""
    sizes = np.array([*map(len, groups)])
    mean = np.stack([scores[rows].mean(0) for rows in groups])
    centred = np.zeros((len(groups), sizes.max(), scores.shape[1]), np.float32)
    for own, rows, centre in zip(centred, groups, mean, strict=True):
        own[: len(rows)] = (scores[rows] - centre) / math.sqrt(len(rows))
    _, lengths, directions = np.linalg.svd(centred, full_matrices=False)
    axes = lengths[:, :_AXES, None] * directions[:, :_AXES]
    noise = np.sqrt((np.square(centred).sum(1) - np.square(axes).sum(1)).clip(min=0))

    others = [at for at, each in enumerate(columns) if not isinstance(each, Numbers)]
    tables = np.zeros((len(others), len(groups), max([1, *(columns[at].levels for at in others)])))
    levels = table.inputs[np.concatenate(groups)][:, others].astype(int)
    np.add.at(
        tables, (np.arange(len(others)), np.arange(len(groups)).repeat(sizes)[:, None], levels), 1
    )
    return Clusters(
        shares=_single(sizes / sizes.sum()),
        mean=_single(mean),
        axes=_single(axes),
        noise=_single(noise),
        edges=torch.zeros(0),
        tables=_single(tables.cumsum(2) / sizes[:, None]),
    )


def _single(array: ArrayLike) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, np.float32))


def _calibrated(
    clusters: Clusters, table: Readings, columns: Sequence[Column], random: np.random.Generator
) -> Clusters:
    """Add what gives each level of a number its share of rows, and what keeps linear relations."""
    numbers = {at: each for at, each in enumerate(columns) if isinstance(each, Numbers)}
    count = int(np.clip(_CALIBRATION_VALUES / len(numbers), _COMPARED_ROWS, 20 * _COMPARED_ROWS))
    drawn = np.sort(clusters.draw_scores(count, random)[1].T)
    most_levels, edges = max(each.levels for each in numbers.values()), []
    for leaf, scores in zip(numbers, drawn, strict=True):
        counts = np.bincount(table.inputs[:, leaf].astype(int), minlength=most_levels)
        shares = np.r_[0, counts.cumsum()] / counts.sum()
        edges.append(np.interp(shares, np.linspace(0, 1, count), scores))
    clusters = replace(clusters, edges=_single(edges))

    if not (relations := _relations(table.values, numbers)):
        return clusters
    real = relations.distances(table.values)
    found = relations.distances(clusters.draw(columns, _COMPARED_ROWS, random).values)
    kept = np.sqrt(np.square(real).mean(0) / (np.square(found).mean(0) + np.finfo(float).tiny))
    excess = torch.from_numpy(1 - kept.clip(max=1))
    return replace(clusters, relations=(replace(relations, excess=excess),))


def _relations(values: Floats, numbers: dict[int, Numbers]) -> Relations | None:
    """Find the linear relations among a table's numbers, without their `excess`."""
    leaves = [
        at
        for at, column in numbers.items()
        if column.fillable.all()
        and np.unique(values[:, at], return_counts=True)[1].max() <= _COMMONEST * len(values)
    ]
    if not 1 < len(leaves) <= min(_MOST_RELATED, len(values)):
        return None
    centre, unit = _standardising(values[:, leaves])
    variances, directions = np.linalg.eigh(np.cov(standardised(values[:, leaves], centre, unit).T))
    # With few rows, chance alone thins a direction by this factor (Marchenko and Pastur).
    chance = (1 - math.sqrt(len(leaves) / len(values))) ** 2
    thin = np.ascontiguousarray(directions.T[variances < _THIN * chance])
    parts = np.array(leaves), centre, unit, thin, np.zeros(len(thin))
    return Relations(*map(torch.from_numpy, parts)) if len(thin) else None
