"""Measure the rank of a network that has no generic rank, such as one with max-pooled skips.

A maximum makes the network piecewise polynomial, so its rank depends on the weights. It is
evaluated in exact fractions, because rounding decides neither a rank nor a near tie.
"""

import functools
from dataclasses import dataclass
from typing import final

import flint
import numpy as np

from convac.aliases import Array
from convac.structure.architecture import Architecture
from convac.structure.checks import integer
from convac.structure.partition import Part, partition
from convac.structure.plan import Block
from convac.structure.regions import Indices
from convac.structure.walk import walk
from convac.theory.algebras import PRIME, RegionRows, RowAlgebra, modular_rank

MAX_EXACT_OPERATIONS = 10**8
_DENOMINATOR = 2**16
"""Of the weights: fine enough that ties are rare, and short enough for exact products."""


@final
@dataclass(frozen=True, repr=False)
class MeasuredRank:
    """The rank of a matrix of outputs, for each draw of the weights."""

    ranks: tuple[int, ...]
    shape: tuple[int, int]

    @property
    def lower(self) -> int:
        """A separation rank that some weights certainly reach."""
        return max(self.ranks)

    @property
    def is_saturated(self) -> bool:
        """Whether a larger grid might show more."""
        return self.lower == min(self.shape)

    def __repr__(self) -> str:
        ranks, (rows, columns) = ", ".join(map(str, self.ranks)), self.shape
        return (
            f"MeasuredRank({ranks} on a {rows} x {columns} grid{', saturated' * self.is_saturated})"
        )


def measured_rank(
    architecture: Architecture,
    part: Part,
    templates: int | None = None,
    size: int = 32,
    draws: int = 3,
    seed: int = 0,
) -> MeasuredRank:
    """Cross inputs for side I with inputs for side J, and return the rank of the outputs.

    Args:
        architecture: A network with linear activation, and any pooling. Its weights and features
            are drawn from a normal distribution.
        part: The partition, as `convac.partition` takes it.
        templates: If given, each patch takes one of this many values, which makes the matrix (part
            of) the grid tensor. By default every input is new.
        size: The most inputs for each side.
        draws: How many sets of weights to try.
        seed: Chooses the weights and the inputs.

    >>> measured_rank(Architecture.from_decay(2, 1, growth=1, skip_pool="average"), "interleaved")
    MeasuredRank(9, 9, 9 on a 32 x 32 grid)
    """
    if architecture.activation != "linear":
        raise ValueError(
            f"measured_rank needs activation='linear', not {architecture.activation!r}"
        )
    plan, mask = architecture.plan, partition(architecture, part).ravel()
    size, draws = integer("size", size, most=1024), integer("draws", draws)
    templates = None if templates is None else integer("templates", templates, most=1024)
    if draws * size**2 * plan.multiply_adds > MAX_EXACT_OPERATIONS:
        raise ValueError(
            f"{draws} grids of {size} x {size} on this network take over "
            f"{MAX_EXACT_OPERATIONS:,} exact "
            "operations: lower size or draws, or use a smaller network"
        )
    ranks = []
    for random in np.random.default_rng(seed).spawn(draws):
        algebra = _Fractions(random)
        leaves: RegionRows = [np.empty(0)] * plan.leaves
        for axis, side in enumerate([np.flatnonzero(~mask), np.flatnonzero(mask)], start=1):
            choices = _choices(len(side), templates, size, random)
            for patch, chosen in zip(side, choices, strict=True):
                values = algebra.draw(plan.features, templates or size)
                leaves[patch] = np.expand_dims(values[:, chosen], axis)
        outputs = walk(plan, algebra, leaves)[0][0]
        ranks.append(modular_rank(np.vectorize(_residue)(outputs)))
    return MeasuredRank(tuple(ranks), outputs.shape)


def _choices(patches: int, templates: int | None, size: int, random: np.random.Generator) -> Array:
    """Return which value each patch of one side takes in each input, as (patches, inputs)."""
    if templates is None:
        return np.tile(np.arange(size), (patches, 1))
    count = templates ** min(patches, 63)
    if count >= 2**62:
        return random.integers(0, templates, (patches, size))
    distinct = random.choice(count, min(count, size), replace=False)
    return np.asarray(distinct // templates ** np.arange(patches)[:, None] % templates)


def _residue(number: flint.fmpq) -> int:
    return int(number.p % PRIME) * pow(int(number.q % PRIME), -1, PRIME) % PRIME


@final
class _Fractions(RowAlgebra):
    """Exact fractions, with normal weights drawn on first use."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.blocks: dict[Block, Array] = {}

    def draw(self, *shape: int) -> Array:
        numerators = np.rint(self.random.normal(0, _DENOMINATOR, shape)).astype(np.int64)
        return np.asarray(numerators.astype(object) * flint.fmpq(1, _DENOMINATOR))

    def matrix(self, block: Block, number: int) -> Array:
        if block not in self.blocks:
            self.blocks[block] = self.draw(*block.shape)
        return np.asarray(self.blocks[block][number])

    def pool(self, value: RegionRows, windows: Indices, kind: str) -> RegionRows:
        if kind == "max":
            return [functools.reduce(np.maximum, (value[row] for row in rows)) for rows in windows]
        divisor = windows.shape[1] if kind == "average" else 1
        return [row / divisor for row in super().pool(value, windows, kind)]
