"""Blocks: a few windows with generic weights, as a linear map that should be injective.

A block's plain legs each stand for a whole subtree: an output leg for one that offers that many
independent functions, and an input leg for one that needs that many to stay injective.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import flint
import numpy as np
from numpy.typing import NDArray

Residues: TypeAlias = NDArray[np.float64]

# With residues within 2^19 of zero, 2^15 products add up exactly in float64, so BLAS can be used.
_PRIME = 2**20 - 3
_MOST_TERMS = 2**13
_PANEL = 64
"""The columns that `_has_pivots` eliminates at a time; only those go through FLINT."""
SLACK = 1 + 1e-9
"""Absorbs the rounding of surpluses, which guide the search and prove nothing."""


class WindowBlock(NamedTuple):
    """A window of some width that pools plain legs and further blocks. Build one with `of`."""

    width: int
    outputs: tuple[int, ...]
    inputs: tuple[int, ...]
    blocks: tuple["WindowBlock", ...]
    columns: int
    """The dimension of all its inputs together."""
    surplus: float
    """Outputs per input, counting only what the widths let through; 0 if the inputs do not fit."""
    depth: int
    load: int
    """The entries computed for each row of its matrix."""

    @classmethod
    def of(
        cls,
        width: int,
        outputs: tuple[int, ...],
        inputs: tuple[int, ...],
        blocks: tuple["WindowBlock", ...],
    ) -> "WindowBlock":
        """Build a block in its standard form. Legs that tell all channels apart act as one."""
        outputs = (width,) if math.prod(outputs) >= width else outputs
        inputs = (width,) if math.prod(inputs) == width else inputs
        supply = math.prod(outputs) * math.prod(max(block.surplus, 1) for block in blocks)
        demand = math.prod(inputs) / math.prod(min(block.surplus, 1) for block in blocks)
        return cls(
            width,
            tuple(sorted(leg for leg in outputs if leg > 1)),
            tuple(sorted(leg for leg in inputs if leg > 1)),
            tuple(sorted(blocks)),
            math.prod(inputs) * math.prod(block.columns for block in blocks),
            min(supply, width) / demand if demand <= width * SLACK else 0,
            1 + max((block.depth for block in blocks), default=0),
            width * (sum(outputs) + sum(block.width for block in blocks))
            + sum(block.load + (block.width + width) * block.columns for block in blocks),
        )

    @property
    def cost(self) -> float:
        """The estimated work of `is_injective`."""
        if max(self.columns, self.widest) > _MOST_TERMS:
            return math.inf
        return least_cost(self.columns) + self.columns * (self.load + self.width) // 2 + self.load

    @property
    def widest(self) -> int:
        return max([self.width, *(block.widest for block in self.blocks)])

    def simplifications(self) -> Iterator[tuple["WindowBlock", "WindowBlock | None"]]:
        """Yield smaller blocks that this one turns into, if the block beside each is injective.

        Number the channels by pairs, and let each child depend on one half of the pair: the window
        is then a Kronecker product of two narrower ones, and an injective factor can be dropped.
        """
        for source, target in itertools.product(set(self.inputs), set(self.outputs)):
            for factor in {2, 3, 4, math.gcd(source, target), source, -(-source // 2)}:
                if 1 < factor <= min(source, target):  # this factor is an identity
                    outputs = _replaced(self.outputs, target, target // factor)
                    inputs = _replaced(self.inputs, source, -(-source // factor))
                    yield WindowBlock.of(self.width // factor, outputs, inputs, self.blocks), None
        for short, ample in itertools.permutations(set(self.blocks), 2):
            width = math.ceil(1 / short.surplus / SLACK)
            if 1 < width <= self.width and short.surplus * ample.surplus * SLACK >= 1:
                rest = list(self.blocks)
                rest.remove(short)
                rest.remove(ample)
                factor_block = WindowBlock.of(width, (), (), (short, ample))
                yield (
                    WindowBlock.of(self.width // width, self.outputs, self.inputs, tuple(rest)),
                    factor_block,
                )


def _replaced(legs: tuple[int, ...], old: int, new: int) -> tuple[int, ...]:
    position = legs.index(old)
    return (*legs[:position], new, *legs[position + 1 :])


def least_cost(columns: int) -> int:
    """Estimate the work of `is_injective` from the size of its matrix alone."""
    return 30_000 + 1_500 * columns + columns**2 + columns**3 // 2_000


def is_injective(block: WindowBlock, random: np.random.Generator) -> bool:
    """Return True if one combination of the block's channels is proved to be injective."""
    columns = block.columns
    if block.cost == math.inf:
        return False
    halves = [_draw(random, block.width, 1, 1), np.ones((1, 1, 1))]
    for factor in sorted(_factors(block, columns, random), key=lambda factor: -factor.shape[2]):
        halves.sort(key=lambda half: half.shape[2])
        halves[0] = _product(halves[0], factor)
    left, right = (np.broadcast_to(h, (block.width, columns, h.shape[2])) for h in halves)
    # Summing over channels while the halves meet avoids one matrix per channel.
    matrix = left.transpose(1, 2, 0).copy() @ right.transpose(1, 0, 2).copy()
    return _has_pivots(matrix.reshape(columns, columns))


def _draw(random: np.random.Generator, *shape: int) -> Residues:
    return random.integers(-(_PRIME // 2), _PRIME // 2 + 1, shape).astype(np.float64)


def _reduce(values: Residues) -> Residues:
    return np.asarray(values - np.rint(values / _PRIME) * _PRIME)


def _factors(block: WindowBlock, rows: int, random: np.random.Generator) -> Iterator[Residues]:
    """Yield what a block pools, as (channels, rows, inputs). A row reads each output at random."""
    width = block.width
    for leg in block.outputs:
        yield _reduce(_draw(random, width, leg) @ _draw(random, leg, rows))[:, :, None]
    for leg in block.inputs:
        yield _draw(random, width, 1, leg)
    for below in block.blocks:
        value = np.ones((below.width, 1, 1))
        for factor in _factors(below, rows, random):
            value = _product(value, factor)
        yield _reduce(np.tensordot(_draw(random, width, below.width), value, 1))


def _product(first: Residues, second: Residues) -> Residues:
    product = _reduce(first[:, :, :, None] * second[:, :, None, :])
    return product.reshape(*product.shape[:2], -1)


def _has_pivots(matrix: Residues) -> bool:
    """Factor a square matrix in place, panel by panel. True proves that it is not singular.

    The rows are generic, so if the columns are independent no rows need to be exchanged.
    """
    for first in range(0, len(matrix), _PANEL):
        done, panel, rest = slice(first), slice(first, first + _PANEL), slice(first + _PANEL, None)
        matrix[first:, panel] = _reduce(
            _reduce(matrix[first:, panel]) - matrix[first:, done] @ matrix[done, panel]
        )
        pivot = flint.nmod_mat(matrix[panel, panel].astype(np.int64).tolist(), _PRIME)
        if not int(pivot.det()):
            return False
        if first + _PANEL < len(matrix):
            inverse = np.array(list(map(int, pivot.inv().entries())), dtype=np.float64)
            row = _reduce(_reduce(matrix[panel, rest]) - matrix[panel, done] @ matrix[done, rest])
            matrix[panel, rest] = _reduce(inverse.reshape(_PANEL, _PANEL) @ row)
    return True
