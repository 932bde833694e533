"""Raise the lower bound of `splitting` by computing the ranks of small subtrees modulo a prime."""

import bisect
import math
from collections import Counter
from typing import final

import numpy as np

from convac.aliases import Array
from convac.structure.walk import add_skips, run_block
from convac.theory.algebras import ModularAlgebra, RegionRows, modular_pivots, modular_rank
from convac.theory.network import SIDES, Network
from convac.theory.ranks.budgets import MULTIPLY_ADDS_PER_UNIT
from convac.theory.ranks.cuts import Ceiling
from convac.theory.ranks.splitting import star_rank
from convac.theory.ranks.stars import Star, Stars, oriented, worth
from convac.theory.ranks.subtrees import Subtree, Subtrees

_SIZES = (4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
"""The most rows and columns of a probe. The largest that the budget allows is taken."""
_EDGE_COST = 15_000
"""The fixed cost of one group along one edge, in the unit of `budgets`."""


def probed_rank(
    network: Network,
    subtrees: Subtrees,
    ceilings: list[Ceiling],
    budget: float,
    random: np.random.Generator,
) -> int:
    """Return the stars' lower bound, having measured as many subtrees as the budget allows."""
    unsettled, shared = [], network.architecture.sharing != "none"

    def note(number: int, stars: Stars) -> None:
        if ceilings[number].rank <= _SIZES[-1] and _may_gain(stars, ceilings[number]):
            unsettled.append(number)

    def cost(size: int) -> int:
        probes = _Probes(network, subtrees, ceilings, unsettled, size, random)
        return sum(map(probes.cost, probes.needed))

    lower = star_rank(subtrees, shared, note)
    affordable = bisect.bisect(_SIZES, budget, key=cost)
    if not affordable or not unsettled:
        return lower
    probes = _Probes(network, subtrees, ceilings, unsettled, _SIZES[affordable - 1], random)
    return max(lower, star_rank(subtrees, shared, probes.review))


def _may_gain(stars: Stars, ceiling: Ceiling) -> bool:
    """Whether the stars fall short of the cut, in rank or in their rows or columns."""
    sizes = (sum(star.shape[side] * count for star, count in stars.items()) for side in SIDES)
    return math.ceil(sum(stars.values())) < ceiling.rank or max(sizes) < max(ceiling.towards)


@final
class _Probes:
    """Holds a subtree as groups of (channels, rows, columns): I and J seen through random maps.

    In a blend it follows the first split, which is the blend with some weights at zero.
    """

    def __init__(
        self,
        network: Network,
        subtrees: Subtrees,
        ceilings: list[Ceiling],
        unsettled: list[int],
        size: int,
        random: np.random.Generator,
    ) -> None:
        self.network, self.subtrees, self.ceilings, self.size = network, subtrees, ceilings, size
        self.algebra = ModularAlgebra(random)
        self.values: dict[int, RegionRows] = {}
        self.needed = {number for number in unsettled if ceilings[number].rank <= size}
        pending = list(self.needed)
        while pending:
            below = {child for child, _ in subtrees.nodes[pending.pop()].splits[0]} - self.needed
            self.needed |= below
            pending += [child for child in below if subtrees.nodes[child].level]
        self.last_parent = {c: n for n in sorted(self.needed) for c, _ in subtrees.nodes[n].edges}

    def shape(self, number: int) -> tuple[int, int]:
        towards_i, towards_j = self.ceilings[number].towards
        return min(self.size, towards_j), min(self.size, towards_i)

    def cost(self, number: int) -> int:
        node, (rows, columns) = self.subtrees.nodes[number], self.shape(number)
        width = sum(self.subtrees.channels(node))
        entries = width * rows * columns
        work = 3 * entries + 24 * max(rows, columns) ** 2 + (width + rows + columns) * width
        for child, count in node.splits[0] if node.level else ():
            for step in self.subtrees.link(node, child).steps:
                block = step.weights.block
                convolution = (
                    block.rows * block.columns * (1 + rows * columns // MULTIPLY_ADDS_PER_UNIT)
                )
                work += count * (convolution + 2 * entries + _EDGE_COST * (1 + len(step.keeps)))
        return work

    def review(self, number: int, stars: Stars) -> Stars | None:
        if number not in self.needed:
            return None
        node = self.subtrees.nodes[number]
        groups = self.values[number] = self.evaluate(node, *self.shape(number))
        for child, _ in node.edges:
            if self.last_parent[child] == number:
                self.values.pop(child, None)
        if not _may_gain(stars, self.ceilings[number]):
            return None
        read = np.concatenate([groups[group] for group in self.subtrees.reads(node)])
        return max((self.measure(read, side) for side in SIDES), key=worth)

    def evaluate(self, node: Subtree, rows: int, columns: int) -> RegionRows:
        algebra = self.algebra
        if not node.level:
            inputs = algebra.draw(node.dimension, rows, columns)
            return [algebra.features(inputs, self.network)]
        pooled: RegionRows = []
        for child, row in node.edges:
            link = self.subtrees.link(node, child).at(row)
            groups = [g for (g,) in run_block(algebra, link, [[g] for g in self.values[child]])]
            for axis, length in ((1, rows), (2, columns)):
                if groups[0].shape[axis] > 1:
                    view = algebra.draw(length, groups[0].shape[axis])
                    groups = [algebra.apply(view, g.swapaxes(0, axis)) for g in groups]
                    groups = [group.swapaxes(0, axis) for group in groups]
            pairs = zip(pooled, groups, strict=False)
            pooled = [algebra.combine(pair, "product") for pair in pairs] or groups
        addition = self.subtrees.level(node).addition_at(node.row)
        return [group for (group,) in add_skips(algebra, addition, [[g] for g in pooled])]

    def measure(self, value: Array, side: int) -> Stars:
        """Find the stars on one side: how many vectors each further combination adds."""
        value = value.swapaxes(1, 2) if side else value
        algebra, (channels, rows, columns) = self.algebra, value.shape
        rank = max(1, modular_rank(algebra.apply(algebra.draw(1, channels), value)[0]))
        if rank == rows:
            return {Star((1, 1)): rank}
        count = min(channels, -(-rows // rank) + 1)
        combined = algebra.apply(algebra.draw(count, channels), value)
        narrowed = algebra.apply(algebra.draw(rank, columns), combined.swapaxes(0, 2))
        independent = set(modular_pivots(narrowed.transpose(1, 2, 0).reshape(rows, count * rank)))
        sizes = (
            next((k for k in range(count) if k * rank + column not in independent), count)
            for column in range(rank)
        )
        found = Counter(Star(oriented(side, size)) for size in sizes if size)
        return found or {Star((1, 1)): 1}
