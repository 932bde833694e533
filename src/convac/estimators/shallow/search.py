"""What every search for shallow members needs: views of the table, sizes, and the time left."""

import math
import time
from collections.abc import Callable, Sequence
from typing import final

import numpy as np
import pandas as pd
import torch

from convac.aliases import Floats
from convac.data.columns.column import FEW_ROWS
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings
from convac.estimators.shallow.members import MixtureView
from convac.estimators.shallow.scale import Knots, Scale
from convac.estimators.task import Task
from convac.learning.distributed import agreed
from convac.learning.forests import TREES, fit_forest
from convac.learning.mixtures import MixtureRows
from convac.learning.trees import greedy_groups
from convac.model.forest import Forest
from convac.structure.regions import Indices

RIDGES = (1e-8, 1e-6, 1e-4, 3e-3, 0.05, 0.3, 1.5)
"""What may be added to variances of about 1: from nearly equal columns to far too many of them."""
_SMALLEST_PATCH, _LARGEST_PATCH = 12, 160
_PATCH_WORK, _FIT_WORK = 2**22, 2**30
"""A row with gaps costs about its columns times the square of a patch's size. These limit that
for one row, and for all the rows of a round of EM."""
_ENOUGH_ROWS, _MOST_ROWS, _MOST_VALUES = 3000, 20_000, 2**21
"""More rows or values than these hardly improve a shallow member."""
_CORRELATED_ROWS, _MOST_CORRELATED = 2000, 4096
"""The rows that columns' correlations are measured on; and the most columns that afford that."""
_MOST_TABLE_ENTRIES = 2**20
_NO_ROWS = np.zeros(0, np.int64)
_MOST_FOREST_CELLS = 2**15
"""Columns times levels. Past this, a forest could afford only stumps."""


@final
class Search:
    """A task's table, from which shallow members are fitted."""

    def __init__(self, task: Task, time_budget: float | None) -> None:
        self.task, self.columns = task, [column for column, _ in task.encoding.parts]
        self.readings = Readings(
            np.where(np.isnan(task.values), np.float32("nan"), task.x), task.values
        )
        self.numbers = {
            at: each for at, each in enumerate(self.columns) if isinstance(each, Numbers)
        }
        self.deadline = time.monotonic() + (math.inf if time_budget is None else time_budget)
        self.share_with_gaps = float(np.isnan(task.values[:, [*self.numbers]]).any(1).mean())
        self.most_rows = min(_MOST_ROWS, max(_MOST_VALUES // len(self.columns), 500))
        self.least_rows = min(len(task.x), self.most_rows, _ENOUGH_ROWS)
        self.order = np.random.default_rng(task.seed).permutation(len(task.x))

    def is_late(self) -> bool:
        return self.deadline < math.inf and agreed(time.monotonic() > self.deadline)

    def rows_outside(self, fold: Indices = _NO_ROWS) -> Indices:
        """Return the rows to learn from: at most as many as help, and some of every class."""
        rows = self.order[~np.isin(self.order, fold)]
        with_gaps = _FIT_WORK / (1 + self.share_with_gaps * len(self.numbers) ** 3)
        most = int(np.clip(with_gaps, self.least_rows, self.most_rows))
        return np.union1d(
            rows[:most], rows[np.unique(self.task.labels[rows], return_index=True)[1]]
        )

    def counts(self, leaf: int) -> Floats:
        """Return how many rows hold each of a column's levels."""
        levels = self.readings.inputs[:, leaf]
        counts = np.bincount(levels[levels >= 0].astype(int), None, self.columns[leaf].levels)
        return counts.astype(float)

    def view(self, knots: dict[int, Knots]) -> tuple[MixtureView, list[int]]:
        """Return the view that sees these leaves as numbers, and the size of each of its patches.

        Too many for one patch are grouped by their correlation.
        """
        smooth = np.array([*knots])
        binned = [at for at in range(len(self.columns)) if at not in knots]
        work = min(_PATCH_WORK, _FIT_WORK / (1 + self.share_with_gaps * self.least_rows))
        size = int(np.clip(math.sqrt(work / len(smooth)), _SMALLEST_PATCH, _LARGEST_PATCH))
        groups = np.array_split(np.arange(len(smooth)), math.ceil(len(smooth) / size))
        if size < len(smooth) <= _MOST_CORRELATED:
            some = torch.from_numpy(self.readings.values[self.order[:_CORRELATED_ROWS]][:, smooth])
            scores = Scale.of([*knots.values()])(some).nan_to_num().T.float()
            strengths = scores.corrcoef().nan_to_num().abs().fill_diagonal_(0).numpy()
            groups = [each[each >= 0] for each in greedy_groups(strengths, size)]
        smooth = smooth[np.concatenate(groups)]
        scale = Scale.of([knots[at] for at in smooth.tolist()])
        view = MixtureView(torch.from_numpy(smooth), scale, torch.tensor(binned, dtype=torch.int64))
        return view, [*map(len, groups)]

    def levels(self, view: MixtureView) -> torch.Tensor:
        return torch.tensor(
            [self.columns[at].levels for at in view.binned.tolist()], dtype=torch.int64
        )

    def most_components(self, view: MixtureView, sizes: Sequence[int], entries: int) -> int:
        """Return how many components have about so many numbers in their covariances."""
        tables = len(view.binned) * max(self.levels(view).tolist(), default=0)
        return max(
            1, min(entries // sum(size**2 for size in sizes), _MOST_TABLE_ENTRIES // (tables or 1))
        )

    def share_of_individuals(self, leaves: Sequence[int]) -> float:
        """Return the share of rows left if those that repeat a rare point count as one.

        Such rows may be one person's visits. Counted in full, they would earn a component of their
        own, whose mean gives that person's values away.
        """
        points = self.readings.values[self.order[: self.most_rows]][:, leaves]
        counts = pd.util.hash_pandas_object(pd.DataFrame(points), index=False).value_counts()
        return float(counts.where(counts > FEW_ROWS, 1).sum() / len(points))

    def inputs(self, view: MixtureView, rows: Indices) -> MixtureRows:
        weights = self.task.weights[rows]
        labels, relative = map(torch.from_numpy, (self.task.labels[rows], weights / weights.mean()))
        return MixtureRows(*view.inputs(self.readings.take(rows)), labels, relative)

    def forest(
        self, rows: Indices, targets: Floats, classifies: bool, trees: int = TREES
    ) -> Forest:
        cuts = [
            column.cuts
            if isinstance(column, Numbers)
            else [at - 0.5 for at in range(1, column.levels)]
            for column in self.columns
        ]
        ordered, weights = np.isin(np.arange(len(cuts)), [*self.numbers]), self.task.weights[rows]
        values, seed = self.readings.values[rows], self.task.seed
        return fit_forest(
            values, cuts, ordered, targets, weights / weights.mean(), seed, classifies, trees
        )

    def affords_a_forest(self) -> bool:
        return (
            len(self.columns) * max(self.task.levels) <= _MOST_FOREST_CELLS and not self.is_late()
        )


def best_ridge(
    loss: Callable[[float], float], start: float, margin: float = 0.0
) -> tuple[float, float]:
    """Walk along `RIDGES` to the least loss; a larger ridge must win by a `margin`.

    Return that loss, and its ridge.
    """
    at = RIDGES.index(start)
    least = loss(start)
    for step in 1, -1:
        while (
            0 <= at + step < len(RIDGES)
            and (found := loss(RIDGES[at + step])) < least - step * margin
        ):
            at, least = at + step, found
        if RIDGES[at] != start:
            break
    return least, RIDGES[at]
