"""A circuit's values on templates, modulo a prime: inputs for I crossed with inputs for J."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, final

import numpy as np

from convac.aliases import Array
from convac.theory.algebras import PRIME, ModularAlgebra, modular_rank
from convac.theory.network import Network
from convac.theory.ranks.budgets import ENTRIES_AT_ONCE, MULTIPLY_ADDS_PER_UNIT
from convac.theory.ranks.overlaps.circuit import Circuit, Gate, PatchSet, Sides, members

_GATE_COST = 4000
"""The fixed cost of one gate, in the unit of `budgets`."""
_RANK_COST = 12
"""That of handing one entry to the rank."""


class Piece(NamedTuple):
    """The product of the first channels of some convolutions, as a function of some patches.

    All other patches stay at their first template.
    """

    factors: tuple[int, ...]
    free: PatchSet


@final
class Grid:
    """The matrix of a piece."""

    def __init__(self, network: Network, circuit: Circuit, sides: Sides, piece: Piece) -> None:
        self.network, self.sides, self.piece = network, sides, piece
        self.gates = {number: circuit.gates[number] for number in circuit.below(piece.factors)}
        self.shape = sides.counts(piece.free)
        self.mixed_channels = sum(
            1 if number in piece.factors else gate.channels
            for number, gate in self.gates.items()
            if sides.is_mixed(gate.patches & piece.free)
        )

    def cost(self, rows: int, columns: int) -> int:
        """Return the work for the rank of so many rows and columns."""
        gates = self.gates.values()
        fixed = sum(_GATE_COST + gate.channels * (rows + columns) for gate in gates)
        weights = sum(gate.matrix[0].rows * gate.matrix[0].columns for gate in gates if gate.matrix)
        each = 2 * self.mixed_channels + _RANK_COST + min(rows, columns) // MULTIPLY_ADDS_PER_UNIT
        return (
            fixed
            + weights * (1 + (rows + columns) // MULTIPLY_ADDS_PER_UNIT)
            + each * rows * columns
        )

    @property
    def form(self) -> tuple[object, ...]:
        """What two pieces have in common only if they are one function, up to names."""
        names = {number: name for name, number in enumerate(self.gates)}
        matrices: dict[object, int] = {}
        in_i, in_j = (patches & self.piece.free for patches in self.sides.patches)
        return *(names[factor] for factor in self.piece.factors), *(
            (self.sides.dimensions[number], in_i >> number & 1, in_j >> number & 1)
            if gate.kind == "patch"
            else (
                gate.kind,
                gate.channels,
                tuple(names[each] for each in gate.inputs),
                gate.columns,
                matrices.setdefault(gate.matrix, len(matrices)),
            )
            for number, gate in self.gates.items()
        )

    @property
    def degree(self) -> int:
        """The degree of an entry in the weights and the features."""
        degrees: dict[int, int] = {}
        for number, gate in self.gates.items():
            below = [degrees[each] for each in gate.inputs]
            degrees[number] = sum(below) if gate.kind == "product" else 1 + max(below, default=0)
        return sum(degrees[factor] for factor in self.piece.factors)

    def rank(self, rows: int, columns: int, algebra: ModularAlgebra) -> int:
        """Return the rank of so many rows and columns, chosen at random if there are more."""
        of_i, of_j = (
            self._templates(patches & self.piece.free, count, algebra.random)
            for patches, count in zip(self.sides.patches, (rows, columns), strict=True)
        )
        features = self._features(algebra)
        at_once = max(1, ENTRIES_AT_ONCE // (columns * (1 + self.mixed_channels)))
        parts = []
        for first in range(0, rows, at_once):
            templates = {patch: each[first : first + at_once, None] for patch, each in of_i.items()}
            templates |= {patch: each[None] for patch, each in of_j.items()}
            leaves = {at: each[:, templates.get(at, [[0]])] for at, each in features.items()}
            parts.append(self._product(leaves, algebra))
        return modular_rank(np.concatenate(parts))

    def _templates(
        self, patches: PatchSet, count: int, random: np.random.Generator
    ) -> dict[int, Array]:
        dimensions = {patch: self.sides.dimensions[patch] for patch in members(patches)}
        total = math.prod(dimensions.values())
        if total > count**3:  # repeats are rare
            return {patch: random.integers(size, size=count) for patch, size in dimensions.items()}
        chosen, digits = random.choice(total, count, replace=False), {}
        for patch, size in dimensions.items():
            chosen, digits[patch] = np.divmod(chosen, size)
        return digits

    def _features(self, algebra: ModularAlgebra) -> dict[int, Array]:
        """Return each patch's features as (M, templates): indicators, or generic ones."""
        network, count = self.network, self.network.plan.features
        sizes = {at: self.sides.dimensions[at] for at in self.gates if at < network.plan.leaves}
        tables = {
            size: np.eye(size, dtype=np.int64)[np.arange(count) % size]
            if network.has_indicators
            else algebra.draw(count, size)
            for size in sorted({*sizes.values()})
        }
        return {patch: tables[size] for patch, size in sizes.items()}

    def _product(self, values: dict[int, Array], algebra: ModularAlgebra) -> Array:
        for number, gate in self.gates.items():
            if gate.kind != "patch":
                channels = 1 if number in self.piece.factors else gate.channels
                inputs = [values[each] for each in gate.inputs]
                values[number] = _value(gate, inputs, channels, algebra)
        product = algebra.combine((values[factor] for factor in self.piece.factors), "product")
        return np.asarray(product[0])


def _value(gate: Gate, inputs: Sequence[Array], channels: int, algebra: ModularAlgebra) -> Array:
    if gate.matrix is None:
        pooled = algebra.combine(inputs, gate.kind)
        # Under shared weights, the scale of a smaller window at an odd edge can change a rank.
        is_mean = gate.kind == "average"
        return algebra.reduce(pooled * pow(len(inputs), -1, PRIME)) if is_mean else pooled
    matrix = algebra.matrix(*gate.matrix)[:channels]
    if gate.kind == "merge":
        pairs = zip(matrix.T[:, :, None, None], inputs, strict=True)
        return algebra.combine((algebra.reduce(scale * each) for scale, each in pairs), "average")
    # Inputs that vary along one side only are convolved before they are broadcast.
    by_shape = defaultdict(list)
    for start, each in zip(gate.columns, inputs, strict=True):
        by_shape[each.shape[1:]].append((matrix[:, start : start + len(each)], each))
    terms = (
        algebra.apply(np.hstack([part for part, _ in like]), np.vstack([each for _, each in like]))
        for like in by_shape.values()
    )
    return algebra.combine(terms, "average")
