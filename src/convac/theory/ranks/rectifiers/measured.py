"""A lower bound on the rank that given weights have, from a grid of outputs.

A maximum has no meaning modulo a prime, so the grid is computed in floats, each with a bound on its
error. A ReLU and a maximum enlarge no error. No singular value moves by more than the norm of the
errors, so those above it count towards the rank.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import final

import numpy as np

from convac.aliases import Array, Mask
from convac.structure.plan import Block, Plan, Weights
from convac.structure.walk import walk
from convac.theory.algebras import RegionRows, UnscaledAlgebra
from convac.theory.snapshot import Snapshot

MOST_FILLINGS = 64
"""The most rows, and columns, of a grid. Rounding hides most singular values of larger ones."""
_ROW_COST = 4000
"""A budget's units for one region's convolution, besides one for each number that it makes."""
_SVD_ROUNDING = 1e-9
"""Far above the rounding of an SVD, so that `np.linalg.matrix_rank` finds the rank too."""


@final
class _Bounded(UnscaledAlgebra):
    """A row is (channels, 2, rows, columns): values, and bounds on their errors in `dtype`."""

    def __init__(self, plan: Plan, weights: Array, biases: Array, dtype: type[np.floating]) -> None:
        super().__init__(weights.astype(np.float64))
        self.biases, self.floats = biases.astype(np.float64), np.finfo(dtype)
        self.rectifies = plan.activation == "relu"

    def matrix(self, block: Block, number: int) -> Array:
        matrix = super().matrix(block, number)
        if block.role == "merge":
            return np.hstack([np.diag(column) for column in matrix.T])
        first = block.bias_offset + number * block.rows
        return np.column_stack([matrix, self.biases[first : first + block.rows]])

    def convolve(self, groups: Sequence[RegionRows], weights: Weights) -> RegionRows:
        ones = [np.array([1.0, 0.0]).reshape(1, 2, 1, 1)] * len(weights.index)
        rows = super().convolve([*groups, ones], weights)
        if self.rectifies and weights.block.role != "output":
            return [np.maximum(row, 0) for row in rows]
        return rows

    def merge(self, summands: Sequence[RegionRows], weights: Weights) -> RegionRows:
        return super().convolve(summands, weights)

    def apply(self, matrix: Array, row: Array) -> Array:
        values, errors, sizes = row[:, 0], row[:, 1], np.abs(matrix)
        times = super().apply
        most = times(sizes, np.abs(values) + errors)
        return self.rounded(times(matrix, values), times(sizes, errors), most, len(row))

    def combine(self, rows: Iterable[Array], kind: str) -> Array:
        members = list(rows)
        if kind == "max":
            return functools.reduce(np.maximum, members)
        values, count = [row[:, 0] for row in members], len(members)
        sizes = [np.abs(row[:, 0]) + row[:, 1] for row in members]
        if kind == "product":
            product, most = (functools.reduce(np.multiply, each) for each in (values, sizes))
            return self.rounded(product, most - np.abs(product), most, count)
        mean, errors, most = (
            functools.reduce(np.add, each) / count
            for each in (values, [row[:, 1] for row in members], sizes)
        )
        return self.rounded(mean, errors, most, count)

    def rounded(self, values: Array, errors: Array, most: Array, terms: int) -> Array:
        """Add the rounding of so many terms, whose sizes come to `most`, taken in any order."""
        if not most.max() < self.floats.max / 2:
            raise OverflowError
        rounding = (terms + 2) * (float(self.floats.eps) * most + float(self.floats.tiny))
        return np.stack([values, errors + rounding], 1)


@final
class Fillings:
    """Up to `size` fillings of I, crossed with as many of J. Features are one-hot."""

    def __init__(self, plan: Plan, mask: Mask, size: int, random: np.random.Generator) -> None:
        self.plan, leaves = plan, {}
        for side, shape in (mask.ravel(), (-1, 1)), (~mask.ravel(), (1, -1)):
            counts = plan.leaf_dimensions[side]
            if len(counts) <= size.bit_length() and math.prod(counts.tolist()) <= size:
                fillings = np.indices(counts.tolist()).reshape(len(counts), -1)
            else:  # sparse ones too, since a maximum hides most of a dense one
                fillings = random.integers(counts[:, None], size=(len(counts), size))
                fillings *= random.random(fillings.shape) < np.geomspace(1 / len(counts), 1, size)
            for patch, count, digits in zip(np.flatnonzero(side), counts, fillings, strict=True):
                features = np.arange(plan.features)[:, None, None] % count == digits.reshape(shape)
                leaves[int(patch)] = np.stack([features, np.zeros(features.shape)], 1)
        self.leaves = [leaves[patch] for patch in range(plan.leaves)]

    def rank(self, weights: Array, biases: Array, dtype: type[np.floating]) -> int:
        """Return a rank that the first output has, both exactly and as `dtype` computes it."""
        algebra = _Bounded(self.plan, weights, biases, dtype)
        try:
            with np.errstate(all="ignore"):
                values, errors = walk(self.plan, algebra, self.leaves)[0][0]
        except OverflowError:
            return 0
        singular = np.linalg.svd(values, compute_uv=False)
        return int(
            (singular > 2 * errors.max() * errors.size**0.5 + _SVD_ROUNDING * singular[0]).sum()
        )


def grid_cost(plan: Plan, size: int) -> int:
    """Return the work for the rank of so many rows and columns, in the unit of budgets."""
    channels = sum(len(step.weights.index) * step.weights.block.rows for step in plan.steps)
    rows = sum(len(step.weights.index) for step in plan.steps)
    return _ROW_COST * (rows + 2) + size**2 * (channels + plan.multiply_adds // 16)


def own_rectifier_rank(model: Snapshot, mask: Mask, upper: int, budget: float, seed: int) -> int:
    """Bound a model's own rank from below. It is 0 unless the features are one-hot."""
    plan = model.plan
    sizes = (size for size in (MOST_FILLINGS, 32, 16, 8, 4) if grid_cost(plan, size) <= budget)
    if not (model.has_indicators and (size := next(sizes, 0))) or np.ptp(mask.astype(int)) == 0:
        return 0
    biases = np.zeros(plan.bias_count) if model.biases is None else model.biases
    grid = Fillings(plan, mask, size, np.random.default_rng(seed))
    return min(upper, grid.rank(model.weights, biases, np.float64))
