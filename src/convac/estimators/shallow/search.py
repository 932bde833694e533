"""What every search for shallow members needs: views of the table, sizes, and the time left."""

import math
import time
from collections.abc import Callable, Sequence
from typing import final

import numpy as np
import torch

from convac.aliases import Floats
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings
from convac.estimators.shallow.members import View
from convac.estimators.shallow.scale import Knots, Scale
from convac.estimators.task import Task
from convac.learning.distributed import agreed
from convac.learning.forests import fit_forest
from convac.learning.mixtures import MixtureRows
from convac.learning.trees import greedy_groups
from convac.model.forest import Forest
from convac.structure.regions import Indices

RIDGES = (1e-8, 1e-6, 1e-4, 3e-3, 0.05, 0.3, 1.5)
"""What may be added to variances of about 1: from nearly equal columns to far too many of them."""
_LARGEST_PATCH, _PATCH_WORK = 160, 2**24
"""A row with gaps costs about its columns times the square of a patch's size."""
_MOST_ROWS, _MOST_VALUES = 20_000, 2**21
"""More rows or values than these hardly improve a shallow member."""
_CORRELATED_ROWS, _MOST_CORRELATED = 2000, 4096
_MOST_TABLE_ENTRIES = 2**20


@final
class Search:
    """A task's table, from which shallow members are fitted."""

    def __init__(self, task: Task, time_budget: float | None) -> None:
        self.task, self.columns = task, [column for column, _ in task.encoding.parts]
        self.readings = Readings(np.where(np.isnan(task.values), np.float32("nan"), task.x), task.values)
        self.numbers = [at for at, column in enumerate(self.columns) if isinstance(column, Numbers)]
        self.deadline = time.monotonic() + (math.inf if time_budget is None else time_budget)
        self.order = np.random.default_rng(task.seed).permutation(len(task.x))

    def is_late(self) -> bool:
        return self.deadline < math.inf and agreed(time.monotonic() > self.deadline)

    def rows_outside(self, fold: Indices) -> Indices:
        """Return the rows to learn from: at most as many as help, and some of every class."""
        rows = self.order[~np.isin(self.order, fold)]
        most = min(_MOST_ROWS, max(_MOST_VALUES // len(self.columns), 500))
        return np.union1d(rows[:most], rows[np.unique(self.task.labels[rows], return_index=True)[1]])

    def counts(self, leaf: int) -> Floats:
        levels = self.readings.inputs[:, leaf]
        return np.bincount(levels[levels >= 0].astype(int), minlength=self.columns[leaf].levels) + 0.0

    def view(self, knots: dict[int, Knots]) -> tuple[View, list[int]]:
        """Return the view that sees these leaves as numbers, and the size of each of its patches.

        Too many for one patch are grouped by their correlation.
        """
        smooth, binned = np.array([*knots]), [at for at in range(len(self.columns)) if at not in knots]
        size = int(np.clip(math.sqrt(_PATCH_WORK / len(smooth)), 8, _LARGEST_PATCH))
        groups = np.array_split(np.arange(len(smooth)), math.ceil(len(smooth) / size))
        if size < len(smooth) <= _MOST_CORRELATED:
            some = torch.from_numpy(self.readings.values[self.order[:_CORRELATED_ROWS]][:, smooth])
            strengths = Scale.of([*knots.values()])(some).nan_to_num().T.float().corrcoef().nan_to_num().abs()
            groups = [each[each >= 0] for each in greedy_groups(strengths.fill_diagonal_(0).numpy(), size)]
        smooth = smooth[np.concatenate(groups)]
        scale = Scale.of([knots[at] for at in smooth.tolist()])
        return View(torch.from_numpy(smooth), scale, torch.tensor(binned, dtype=torch.int64)), [*map(len, groups)]

    def levels(self, view: View) -> torch.Tensor:
        return torch.tensor([self.columns[at].levels for at in view.binned.tolist()], dtype=torch.int64)

    def most_components(self, view: View, sizes: Sequence[int], entries: int) -> int:
        """Return how many components have about so many numbers in their covariances."""
        tables = len(view.binned) * max(self.levels(view).tolist(), default=0)
        return max(1, min(entries // sum(size**2 for size in sizes), _MOST_TABLE_ENTRIES // (tables or 1)))

    def inputs(self, view: View, rows: Indices) -> MixtureRows:
        weights = self.task.weights[rows]
        labels, weights = map(torch.from_numpy, (self.task.labels[rows], weights / weights.mean()))
        return MixtureRows(*view.inputs(self.readings.take(rows)), labels, weights)

    def forest(self, rows: Indices, targets: Floats, classifies: bool) -> Forest:
        cuts = [
            column.cuts if isinstance(column, Numbers) else np.arange(1, column.levels) - 0.5
            for column in self.columns
        ]
        ordered, weights = np.isin(np.arange(len(cuts)), self.numbers), self.task.weights[rows]
        values, seed = self.readings.values[rows], self.task.seed
        return fit_forest(values, cuts, ordered, targets, weights / weights.mean(), seed, classifies)


def best_ridge(loss: Callable[[float], float], start: float) -> tuple[float, float]:
    """Walk along `RIDGES` while the loss falls. Return the least loss, and its ridge."""
    at = RIDGES.index(start)
    least = loss(start)
    for step in 1, -1:
        while 0 <= at + step < len(RIDGES) and (found := loss(RIDGES[at + step])) < least - 1e-5:
            at, least = at + step, found
        if RIDGES[at] != start:
            break
    return least, RIDGES[at]
