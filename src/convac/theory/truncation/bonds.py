"""The bonds of a network without skips: the sets of channels that must be truncated alike.

Channels that are multiplied or added one by one belong to one bond, and so do those that a shared
matrix makes or reads.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from convac.structure.architecture import Architecture
from convac.structure.plan import Plan, Weights
from convac.structure.regions import Indices
from convac.structure.walk import walk


def common_plan(architecture: Architecture) -> Plan:
    """Return a plan that all truncations of a network share, but for the sizes of its blocks.

    With full cores every leaf has a matrix in it, as it needs once its bond is narrower than M.
    """
    if architecture.cores == "full":
        return architecture.replace(features=2, widths=1).plan
    return architecture.plan


@final
@dataclass(frozen=True, eq=False)
class Bonds:
    """Each bond has a number. Blocks are those of `common_plan`."""

    leaves: Indices
    """(N,) the bond of each leaf's features."""
    rows: list[Indices]
    """For each block, (matrices,) the bond that each matrix makes."""
    columns: list[Indices]
    """For each block, (matrices, children) the bonds that each reads. A merge reads none."""
    layer: Indices
    """What sets each bond's size: l for the width r_l, L for the features, L + 1 the outputs."""

    @classmethod
    def of(cls, architecture: Architecture, plan: Plan, shared_features: bool) -> "Bonds":
        ties = _Ties(plan)
        leaves = ties.new(1).repeat(plan.leaves) if shared_features else ties.new(plan.leaves)
        walk(plan, ties, leaves[:, None])
        ends = np.concatenate(ties.pairs, axis=1)
        graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(ties.count,) * 2)
        count, bond = connected_components(graph, directed=False)

        layer = np.zeros(count, np.int64)
        if not architecture.is_recurrent:
            for number, level in enumerate(plan.levels):
                if level.cores:
                    made, width = [each.weights for each in level.cores if each.weights], number + 1
                else:
                    made, width = [link.first_weights for link in level.links], number
                for block, _ in made:
                    layer[bond[ties.rows[block.number]]] = width
        layer[bond[leaves]] = len(plan.levels)
        layer[bond[ties.rows[-1]]] = len(plan.levels) + 1
        rows, columns = ([bond[each] for each in ends] for ends in (ties.rows, ties.columns))
        return cls(bond[leaves], rows, columns, layer)


@final
class _Ties:
    """The walk's algebra of names for sets of channels. A value is (regions, children) of them."""

    def __init__(self, plan: Plan) -> None:
        self.count = 0
        self.pairs: list[Indices] = []
        self.rows = [self.new(block.matrices) for block in plan.blocks]
        self.columns = [np.empty((block.matrices, 0), np.int64) for block in plan.blocks]

    def new(self, count: int) -> Indices:
        self.count += count
        return np.arange(self.count - count, self.count)

    def tie(self, first: Indices, second: Indices) -> None:
        self.pairs.append(np.stack(np.broadcast_arrays(first, second)).reshape(2, -1))

    def take(self, value: Indices, selections: Sequence[Indices]) -> list[Indices]:
        return [value[rows] for rows in selections]

    def join(self, values: Sequence[Indices]) -> Indices:
        return np.concatenate(values)

    def kronecker(self, factors: Sequence[Indices]) -> Indices:
        return np.hstack(factors)

    def pool(self, value: Indices, windows: Indices, kind: str) -> Indices:
        self.tie(value[windows], value[windows[:, :1]])
        return value[windows[:, 0]]

    def convolve(self, groups: Sequence[Indices], weights: Weights) -> Indices:
        (value,), (block, index) = groups, weights
        if not self.columns[block.number].size:
            names = self.new(block.matrices * value.shape[1])
            self.columns[block.number] = names.reshape(block.matrices, -1)
        self.tie(value, self.columns[block.number][index])
        return self.rows[block.number][index, None]

    def merge(self, summands: Sequence[Indices], weights: Weights) -> Indices:
        own = self.rows[weights.block.number][weights.index, None]
        self.tie(np.hstack(summands), own)
        return own
