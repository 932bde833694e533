"""A network with average-pooled skips as a polynomial in its features.

Products and averages join disjoint regions, so a term holds at most one feature of each patch.
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import final

import flint
import numpy as np
from numpy.typing import NDArray

from convac.aliases import Array
from convac.structure.architecture import Architecture
from convac.structure.checks import integer
from convac.structure.plan import Weights
from convac.structure.regions import Indices
from convac.structure.walk import walk
from convac.theory.algebras import ListOfRows, RegionRows, UnscaledAlgebra
from convac.theory.network import Model, bounded_snapshot, outline_of
from convac.theory.scope import require_products
from convac.theory.tensors import require_output

MAX_COEFFICIENTS = 2**26
MAX_COUNTED_PATCHES = 2**14


@final
@dataclass(frozen=True, eq=False, repr=False)
class Polynomial:
    """Coefficients of shape (M + 1,) * N. Index m is a patch's feature m, and M is its absence."""

    coefficients: NDArray[np.float64]

    @property
    def top(self) -> NDArray[np.float64]:
        """The coefficient tensor of the terms of degree N, of shape (M,) * N."""
        return self.coefficients[(slice(-1),) * self.coefficients.ndim]

    @property
    def rest(self) -> "Polynomial":
        """The terms of lower degree."""
        return Polynomial(np.where(self.degrees < self.coefficients.ndim, self.coefficients, 0.0))

    @property
    def degrees(self) -> NDArray[np.uint8]:
        """The degree of each coefficient's term."""
        sides = self.coefficients.shape
        present = [(np.arange(side) < side - 1).astype(np.uint8) for side in sides]
        return np.asarray(functools.reduce(np.add.outer, present))

    @property
    def term_counts(self) -> dict[int, int]:
        """How many coefficients of each degree are not zero."""
        degrees, counts = np.unique(self.degrees[self.coefficients != 0], return_counts=True)
        return dict(zip(degrees.tolist(), counts.tolist(), strict=True))

    def __repr__(self) -> str:
        return f"Polynomial({self.coefficients.ndim} patches, terms by degree {self.term_counts})"


def expand(model: Model, output: int = 0) -> Polynomial:
    """Multiply out one output of a small model."""
    architecture, plan = outline_of(model)
    require_products(architecture, "a polynomial", average_skips=True)
    require_output(architecture, output)
    channels = max(max(b.rows, b.columns * plan.has_full_cores) for b in plan.blocks)
    if plan.leaves * math.log(plan.features + 1) > math.log(MAX_COEFFICIENTS / channels):
        raise ValueError(
            f"{channels} channels of {plan.features + 1}^{plan.leaves} coefficients are past the "
            f"limit of {MAX_COEFFICIENTS:,}; term_counts and top_degree take larger networks"
        )
    features = np.eye(plan.features, plan.features + 1)
    axes = 1 + plan.features * np.eye(plan.leaves, dtype=int)
    leaves = [features.reshape(plan.features, *shape) for shape in axes]
    return Polynomial(walk(plan, _Expansion(bounded_snapshot(model).weights), leaves)[0][output])


def term_counts(subject: Architecture | Model) -> dict[int, int]:
    """Return the number of terms of each degree, for almost all weights.

    >>> term_counts(Architecture.from_decay(2, 1, growth=1, skip_pool="average"))
    {2: 24, 3: 32, 4: 16}
    """
    architecture = subject if isinstance(subject, Architecture) else outline_of(subject)[0]
    plan = architecture.plan
    require_products(architecture, "counting terms", average_skips=True)
    if architecture.is_multilinear:
        return {plan.leaves: plan.features**plan.leaves}
    if not architecture.geometry.is_tree:
        raise ValueError(
            "the trees of a blend share terms, so counting them needs one tree; "
            "for a small model, use expand(model).term_counts"
        )
    integer("the number of patches", plan.leaves, most=MAX_COUNTED_PATCHES)
    supports = _Supports()
    leaves = [supports.new_family(flint.fmpz_poly([0, plan.features])) for _ in range(plan.leaves)]
    counts = supports.count(walk(plan, supports, leaves)[0]).coeffs()
    return {degree: int(count) for degree, count in enumerate(counts) if count}


@final
class _Expansion(UnscaledAlgebra):
    """Rows with an axis per patch, of length 1 for the patches outside their region."""

    def pool(self, value: RegionRows, windows: Indices, kind: str) -> RegionRows:
        if kind == "product":
            return super().pool(value, windows, kind)
        return [self._average([value[row] for row in rows]) for rows in windows]

    def _average(self, rows: RegionRows) -> Array:
        total = np.zeros(np.broadcast_shapes(*(row.shape for row in rows)))
        for row in rows:
            total[tuple(slice(-side, None) for side in row.shape)] += row / len(rows)
        return total


Support = frozenset[int]


@final
class _Supports(ListOfRows[Support]):
    """Which terms a channel holds, as a set of disjoint families.

    A family is one patch's features, or the products that one window makes. Those touch every
    child of the window, so no other window makes them.
    """

    def __init__(self) -> None:
        self.families: list[flint.fmpz_poly] = []
        """Each family's counts, as the coefficients of a polynomial in the degree."""

    def new_family(self, counts: flint.fmpz_poly) -> Support:
        self.families.append(counts)
        return frozenset([len(self.families) - 1])

    def count(self, support: Support) -> flint.fmpz_poly:
        return sum((self.families[family] for family in sorted(support)), flint.fmpz_poly())

    def convolve(self, groups: Sequence[list[Support]], weights: Weights) -> list[Support]:
        return [Support().union(*parts) for parts in zip(*groups, strict=True)]

    def merge(self, summands: Sequence[list[Support]], weights: Weights) -> list[Support]:
        return self.convolve(summands, weights)

    def kronecker(self, factors: Sequence[list[Support]]) -> list[Support]:
        return [self.combine(parts, "product") for parts in zip(*factors, strict=True)]

    def combine(self, rows: Iterable[Support], kind: str) -> Support:
        window = list(rows)
        if kind == "average" or len(window) == 1:
            return Support().union(*window)
        return self.new_family(functools.reduce(operator.mul, map(self.count, window)))
