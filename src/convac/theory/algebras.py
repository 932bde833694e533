"""Number systems for the walk that keep one array per region, such as integers modulo a prime.

A row is an array (channels, *batch). Batch axes broadcast, so a region pays only for the axes
that its own patches vary along.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar, final

import flint
import numpy as np
from numpy.typing import NDArray

from convac.aliases import Array
from convac.structure.plan import Block, Weights
from convac.structure.regions import Indices
from convac.theory.network import Network

PRIME = 2**31 - 1

RegionRows: TypeAlias = list[Array]
Row = TypeVar("Row")


class ListOfRows(ABC, Generic[Row]):
    """An algebra whose values are lists, with an item for each region."""

    def take(self, value: list[Row], selections: Sequence[Indices]) -> list[list[Row]]:
        return [[value[row] for row in rows.tolist()] for rows in selections]

    def join(self, values: Sequence[list[Row]]) -> list[Row]:
        return [row for value in values for row in value]

    def pool(self, value: list[Row], windows: Indices, kind: str) -> list[Row]:
        return [self.combine((value[row] for row in rows), kind) for rows in windows.tolist()]

    @abstractmethod
    def combine(self, rows: Iterable[Row], kind: str) -> Row:
        """Pool some rows into one."""


class RowAlgebra(ListOfRows[Array]):
    """A linear network's operations, row by row. Average pooling sums: a scale changes no rank."""

    @abstractmethod
    def matrix(self, block: Block, number: int) -> Array:
        """Return one of a block's matrices."""

    def reduce(self, array: Array) -> Array:
        """Bring the result of one sum or product back into the number system, if it has left."""
        return array

    def matmul(self, left: Array, right: Array) -> Array:
        """Multiply two matrices."""
        return np.asarray(left @ right)

    def convolve(self, groups: Sequence[RegionRows], weights: Weights) -> RegionRows:
        return [
            self.apply(self.matrix(weights.block, number), _concatenate(parts))
            for number, *parts in zip(weights.index.tolist(), *groups, strict=True)
        ]

    def merge(self, summands: Sequence[RegionRows], weights: Weights) -> RegionRows:
        merged = []
        for number, *parts in zip(weights.index.tolist(), *summands, strict=True):
            columns = self.matrix(weights.block, number).T
            terms = (self.reduce((p.T * c).T) for p, c in zip(parts, columns, strict=True))
            merged.append(self.combine(terms, "average"))
        return merged

    def kronecker(self, factors: Sequence[RegionRows]) -> RegionRows:
        def pair(left: Array, right: Array) -> Array:
            product = self.reduce(left[:, None] * right[None])
            return product.reshape(-1, *product.shape[2:])

        return [functools.reduce(pair, parts) for parts in zip(*factors, strict=True)]

    def unfold(self, groups: Sequence[RegionRows], neighbours: Indices) -> RegionRows:
        value = [_concatenate(parts) for parts in zip(*groups, strict=True)]
        first = value[0]
        padded = [*value, np.zeros_like(first, shape=(len(first), *[1] * (first.ndim - 1)))]
        return [_concatenate([padded[row] for row in rows]) for rows in neighbours.tolist()]

    def apply(self, matrix: Array, row: Array) -> Array:
        """Multiply a row's channels by a matrix."""
        return self.matmul(matrix, row.reshape(len(row), -1)).reshape(-1, *row.shape[1:])

    def combine(self, rows: Iterable[Array], kind: str) -> Array:
        operation = {"product": np.multiply, "average": np.add}[kind]
        # Rows of one shape meet first, so that broadcasting comes as late as it can.
        ordered = sorted(rows, key=lambda row: (row.size, row.shape))
        return functools.reduce(lambda a, b: self.reduce(operation(a, b)), ordered)


def _concatenate(rows: Sequence[Array]) -> Array:
    """Join the channels of rows whose batch axes broadcast."""
    if len(rows) == 1:
        return rows[0]
    batch = np.broadcast_shapes(*(row.shape[1:] for row in rows))
    return np.concatenate([np.broadcast_to(row, (len(row), *batch)) for row in rows])


class UnscaledAlgebra(RowAlgebra):
    """Plain floats, with a model's own weights."""

    def __init__(self, weights: NDArray[np.float64]) -> None:
        self.weights = weights

    def matrix(self, block: Block, number: int) -> Array:
        return np.asarray(block.of(self.weights)[number])


@final
class ModularAlgebra(RowAlgebra):
    """Integers modulo `PRIME`, as int64, with uniformly random weights drawn on first use."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.matrices: dict[tuple[int, int], Array] = {}
        self.common_features: list[Array] = []

    def draw(self, *shape: int) -> Array:
        """Return uniformly random residues."""
        return self.random.integers(0, PRIME, shape)

    def features(self, inputs: Array, network: Network) -> Array:
        """Return a leaf's features, given a basis of their span as (dimension, *batch)."""
        dimension, count = len(inputs), network.plan.features
        if dimension == count or network.repeats_features:
            return inputs[np.arange(count) % dimension]
        if not network.shared_features:
            return self.apply(self.draw(count, dimension), inputs)
        self.common_features += [self.draw(count) for _ in inputs[len(self.common_features) :]]
        return self.apply(np.stack(self.common_features[:dimension], axis=1), inputs)

    def matrix(self, block: Block, number: int) -> Array:
        if (block.number, number) not in self.matrices:
            self.matrices[block.number, number] = self.draw(block.rows, block.columns)
        return self.matrices[block.number, number]

    def reduce(self, array: Array) -> Array:
        return np.asarray(array - array // PRIME * PRIME)  # NumPy vectorises // but not %

    def matmul(self, left: Array, right: Array) -> Array:
        # Halves of 16 bits times residues of 31, summed 64 at a time, are exact in float64.
        halves = np.stack([left >> 16, left & 0xFFFF]).astype(np.float64)
        total: Any = 0
        for first in range(0, len(right), 64):
            chunk = slice(first, first + 64)
            products = halves[..., chunk] @ right[chunk].astype(np.float64)
            high, low = products.astype(np.int64)
            total = self.reduce((self.reduce(high) << 16) + low + total)
        return np.asarray(total)


def modular_rank(matrix: Array) -> int:
    """Return a matrix's rank modulo `PRIME`, which is at most its rank over the rationals."""
    return int(_modular(matrix).rank())


def modular_pivots(matrix: Array) -> list[int]:
    """Return the columns that are independent, modulo `PRIME`, of all before them."""
    reduced, rank = _modular(matrix).rref()
    pivots, column = [], 0
    for row in range(rank):
        while not int(reduced[row, column]):
            column += 1
        pivots.append(column)
    return pivots


def _modular(matrix: Array) -> flint.nmod_mat:
    rows, columns = matrix.shape
    integers = flint.fmpz_mat(rows, columns, matrix.ravel().tolist())  # the quickest way in
    return flint.nmod_mat(integers, PRIME)
