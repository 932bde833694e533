"""The dimension of an architecture's family of functions: the rank of its Jacobian."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import final

import numpy as np

from convac.aliases import Array
from convac.structure.plan import Weights
from convac.structure.walk import walk
from convac.theory.algebras import ListOfRows, ModularAlgebra, RegionRows, modular_rank
from convac.theory.network import Network

MOST_DIMENSIONS = 512
"""The side of the largest Jacobian. A walk holds its square for every channel."""


def family_dimension(network: Network, budget: float, random: np.random.Generator) -> int:
    """Bound from below the dimension of the set of one output's functions, within the budget."""
    plan = network.plan
    regions = len(network.architecture.geometry.regions)
    affordable = math.isqrt(int(budget) // (plan.multiply_adds // 8 + 8 * regions))
    functions = math.prod(plan.leaf_dimensions[:MOST_DIMENSIONS].tolist())
    size = min(MOST_DIMENSIONS, affordable, plan.weight_count, functions)
    if size < 2:
        return 1
    algebra, leaves = _Derivatives(ModularAlgebra(random), size), []
    for dimension in plan.leaf_dimensions.tolist():
        values = algebra.residues.features(algebra.residues.draw(dimension, 1, size), network)
        leaves.append(np.pad(values, [(0, 0), (0, size), (0, 0)]))
    return max(1, modular_rank(walk(plan, algebra, leaves)[0][0, 1:]))


@final
class _Derivatives(ListOfRows[Array]):
    """Rows are (channels, 1 + directions, inputs): values, then derivatives by the weights."""

    def __init__(self, residues: ModularAlgebra, directions: int) -> None:
        self.residues, self.directions = residues, directions
        self.changes: dict[tuple[int, int], Array] = {}

    def matrices(self, weights: Weights, number: int) -> tuple[Array, Array]:
        """Return a matrix, and its change in each direction as (rows, directions, columns)."""
        block = weights.block
        if (block.number, number) not in self.changes:
            shape = block.rows, self.directions, block.columns
            self.changes[block.number, number] = self.residues.draw(*shape)
        return self.residues.matrix(block, number), self.changes[block.number, number]

    def convolve(self, groups: Sequence[RegionRows], weights: Weights) -> RegionRows:
        rows = []
        for number, *parts in zip(weights.index.tolist(), *groups, strict=True):
            (matrix, change), row = self.matrices(weights, number), np.concatenate(parts)
            result = self.residues.apply(matrix, row)
            moved = self.residues.matmul(change.reshape(-1, len(row)), row[:, 0])
            result[:, 1:] += moved.reshape(result[:, 1:].shape)
            rows.append(self.residues.reduce(result))
        return rows

    def merge(self, summands: Sequence[RegionRows], weights: Weights) -> RegionRows:
        rows = []
        for number, *parts in zip(weights.index.tolist(), *summands, strict=True):
            matrix, change = self.matrices(weights, number)
            scales = np.concatenate([matrix[:, None], change], axis=1)
            terms = [self.times(part, scales[..., [at]]) for at, part in enumerate(parts)]
            rows.append(self.residues.combine(terms, "average"))
        return rows

    def kronecker(self, factors: Sequence[RegionRows]) -> RegionRows:
        def pair(left: Array, right: Array) -> Array:
            return self.times(np.repeat(left, len(right), 0), np.tile(right, (len(left), 1, 1)))

        return [functools.reduce(pair, parts) for parts in zip(*factors, strict=True)]

    def combine(self, rows: Iterable[Array], kind: str) -> Array:
        return functools.reduce(self.times, rows)

    def times(self, left: Array, right: Array) -> Array:
        product = self.residues.reduce(left[:, :1] * right)
        product[:, 1:] += self.residues.reduce(left[:, 1:] * right[:, :1])
        return self.residues.reduce(product)
