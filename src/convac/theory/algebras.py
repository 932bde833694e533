"""Number systems for the walk that keep one array per region: real, and modulo a prime.

A row is an array (channels, *batch). Batch axes broadcast, so a region pays only for the axes
that its own patches vary along.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, final

import flint
import numpy as np
from numpy.typing import NDArray

from convac.structure.plan import Block, Weights
from convac.structure.regions import Indices

PRIME = 2**31 - 1

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = list[Array]


class RowAlgebra(ABC):
    """A linear network's operations, row by row. Average pooling sums: a scale changes no rank."""

    @abstractmethod
    def matrix(self, block: Block, number: int) -> Array:
        """Return one of a block's matrices."""

    @abstractmethod
    def reduce(self, array: Array) -> Array:
        """Bring the result of one sum or product back into the number system."""

    @abstractmethod
    def matmul(self, left: Array, right: Array) -> Array:
        """Multiply two matrices."""

    def take(self, value: Rows, selections: Sequence[Indices]) -> list[Rows]:
        return [[value[row] for row in rows.tolist()] for rows in selections]

    def join(self, values: Sequence[Rows]) -> Rows:
        return [row for value in values for row in value]

    def convolve(self, groups: Sequence[Rows], weights: Weights) -> Rows:
        return [
            self.apply(self.matrix(weights.block, number), np.concatenate(parts))
            for number, *parts in zip(weights.index.tolist(), *groups, strict=True)
        ]

    def pool(self, value: Rows, windows: Indices, kind: str) -> Rows:
        return [self.combine((value[row] for row in rows), kind) for rows in windows.tolist()]

    def merge(self, summands: Sequence[Rows], weights: Weights) -> Rows:
        merged = []
        for number, *parts in zip(weights.index.tolist(), *summands, strict=True):
            columns = self.matrix(weights.block, number).T
            terms = (self.reduce((p.T * c).T) for p, c in zip(parts, columns, strict=True))
            merged.append(self.combine(terms, "average"))
        return merged

    def apply(self, matrix: Array, row: Array) -> Array:
        """Multiply a row's channels by a matrix."""
        return self.matmul(matrix, row.reshape(len(row), -1)).reshape(-1, *row.shape[1:])

    def combine(self, rows: Iterable[Array], kind: str) -> Array:
        """Pool some rows into one."""
        operation = {"product": np.multiply, "average": np.add}[kind]
        # Rows of one shape meet first, so that broadcasting comes as late as it can.
        ordered = sorted(rows, key=lambda row: (row.size, row.shape))
        return functools.reduce(lambda a, b: self.reduce(operation(a, b)), ordered)


@final
class RealAlgebra(RowAlgebra):
    """Floating-point numbers, with the given weight vector."""

    def __init__(self, weights: NDArray[np.float64]) -> None:
        self.weights = weights

    def matrix(self, block: Block, number: int) -> Array:
        return np.asarray(block.of(self.weights)[number])

    def reduce(self, array: Array) -> Array:
        return array

    def matmul(self, left: Array, right: Array) -> Array:
        return np.asarray(left @ right)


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

    def features(self, inputs: Array, count: int, shared: bool) -> Array:
        """Return `count` features that are combinations of the (dimension, *batch) inputs."""
        dimension = len(inputs)
        if dimension == count:
            return inputs
        if not shared:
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
        halves = np.concatenate([left >> 16, left & 0xFFFF]).astype(np.float64)
        total: Any = 0
        for first in range(0, len(right), 64):
            chunk = slice(first, first + 64)
            both = (halves[:, chunk] @ right[chunk].astype(np.float64)).astype(np.int64)
            total = self.reduce((self.reduce(both[: len(left)]) << 16) + both[len(left) :] + total)
        return np.asarray(total)


def modular_rank(matrix: Array) -> int:
    """Return a matrix's rank modulo `PRIME`, which is at most its rank over the rationals."""
    return int(flint.nmod_mat(*matrix.shape, matrix.ravel().tolist(), PRIME).rank())
