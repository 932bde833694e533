"""The upper bound: the cheapest cut between I and J, found in one pass up the subtrees.

A region's value is a tensor with a channel index. Its *rank towards a side* is its rank as a
matrix whose rows are that side's inputs together with the channel index. A window's is at most
the product of its children's, and at most the sum of its single channels' ranks: that sum is a cut.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from convac.structure.plan import Addition, Link
from convac.structure.regions import Regions
from convac.theory.network import SIDES
from convac.theory.ranks.rank import Cut
from convac.theory.ranks.subtrees import Subtree, Subtrees, Window

BySide: TypeAlias = list[list[int]]
LARGE = 2**62
"""A `Ceiling` only guides searches of small ranks, so it need not hold thousands of digits."""


class _Ranks(NamedTuple):
    """Upper bounds for one region. The innermost lists run over its channel groups."""

    newest: BySide
    """Towards each side, of a group together with all newer ones."""
    alone: BySide
    """Towards each side, of a group alone."""
    channel: list[int]
    """Of any one channel of a group."""

    def towards(self, side: int, groups: Sequence[int]) -> int:
        """Bound the rank of some groups towards a side."""
        alone = self.alone[side]
        return min(self.newest[side][max(groups)], sum([alone[group] for group in groups]))

    def combination(self, groups: Sequence[int]) -> int:
        """Bound the rank of one linear combination of some groups' channels."""
        (newest_i, newest_j), (alone_i, alone_j) = self.newest, self.alone
        rank = 0
        for group in range(max(groups) + 1):
            if group in groups:
                rank += min(alone_i[group], alone_j[group])
            rank = min(rank, newest_i[group], newest_j[group])
        return rank


class Ceiling(NamedTuple):
    """What the pass found for one subtree. Numbers stop at `LARGE`."""

    rank: int
    """The bound for one combination of the groups that the next convolution reads."""
    towards: tuple[int, int]
    """The bound for all groups, towards each side."""
    side: int
    """The side towards which the groups that are read have the lower bound."""
    is_cut: tuple[bool, bool]
    """Towards each side, whether the bound cuts the newest group."""


def min_cut(subtrees: Subtrees) -> tuple[int, list[Ceiling]]:
    """Return the upper bound, and what it found for each subtree."""
    ranks: dict[int, _Ranks] = {}
    spaces: dict[int, list[int]] = {}
    ceilings = []
    levels = subtrees.plan.levels
    has_constant = any("average" in level.pools for level in levels)
    # Without sums the recurrence never passes the dimension of a side's functions.
    needs_spaces = has_constant or any(level.blends for level in levels)

    for number, (node, spent) in enumerate(zip(subtrees.nodes, subtrees.spent(), strict=True)):
        if node.level:
            found, is_cut = _region(subtrees, node, ranks)
        else:
            found, is_cut = _leaf(node), (node.side != 0, node.side != 1)
        if needs_spaces:
            spaces[number] = _spaces(node, spaces, has_constant)
            found = _within(found, spaces[number])
        ranks[number] = found
        for child in spent:
            del ranks[child]
            spaces.pop(child, None)
        reads = subtrees.reads(node)
        bound = found.combination(reads)
        towards = min(found.newest[0][-1], LARGE), min(found.newest[1][-1], LARGE)
        side = int(found.towards(1, reads) < found.towards(0, reads))
        ceilings.append(Ceiling(min(bound, LARGE), towards, side, is_cut))
    return bound, ceilings


def _leaf(node: Subtree) -> _Ranks:
    towards = [[1 if side == node.side else node.dimension] for side in SIDES]
    return _Ranks(towards, towards, [1])


def _region(
    subtrees: Subtrees, node: Subtree, ranks: dict[int, _Ranks]
) -> tuple[_Ranks, tuple[bool, bool]]:
    pooled = [_window(subtrees, node, window, ranks) for window in node.splits]
    found, is_cut = pooled[0]
    for other, _ in pooled[1:]:
        found = _sum(found, other)
    return _added(found, subtrees.level(node).addition), is_cut


def _window(
    subtrees: Subtrees, node: Subtree, window: Window, ranks: dict[int, _Ranks]
) -> tuple[_Ranks, tuple[bool, bool]]:
    pools, tied = subtrees.level(node).pools, subtrees.tied[node.level - 1]
    groups = range(len(pools))
    products = pools.index("average") if "average" in pools else len(pools)
    channel = [int(group < products) for group in groups]
    alone = [channel.copy(), channel.copy()]
    newest = [channel.copy(), channel.copy()]
    for child, count in window:
        edge = _convolved(ranks[child], link := subtrees.link(node, child))
        below = subtrees.nodes[child]
        # Copies of one function, all on one side, multiply to a symmetric tensor.
        power = _symmetric_power if tied and below.alike and below.side in SIDES else pow
        for group in groups[:products]:
            channel[group] *= edge.channel[group] ** count
            for side in SIDES:
                alone[side][group] *= power(edge.alone[side][group], count)
                newest[side][group] *= power(edge.newest[side][group], count)
        for group in groups[products:]:
            channel[group] += edge.channel[group] * count
            for side in SIDES:
                alone[side][group] += edge.alone[side][group] * count

    sizes = link.channels_after(subtrees.channels(below))
    cuts = [size * rank for size, rank in zip(sizes, channel, strict=True)]
    is_cut = tuple(cuts[0] <= alone[side][0] and node.side != side for side in SIDES)
    for side in SIDES:
        total = 0
        for group in groups:
            alone[side][group] = min(alone[side][group], cuts[group])
            total += alone[side][group]
            total = newest[side][group] = (
                min(total, newest[side][group]) if group < products else total
            )
        newest[side] = list(itertools.accumulate(newest[side][::-1], min))[::-1]
    return _Ranks(newest, alone, channel), (is_cut[0], is_cut[1])


def _symmetric_power(dimension: int, count: int) -> int:
    return math.comb(dimension + count - 1, count)


def _convolved(ranks: _Ranks, link: Link) -> _Ranks:
    for step in link.steps:
        channel = ranks.combination(step.reads)
        ranks = _mixed(ranks, step.reads, step.keeps, step.weights.block.rows, channel)
        ranks = _added(ranks, step.addition)
    return ranks


def _added(ranks: _Ranks, addition: Addition | None) -> _Ranks:
    if addition is None:
        return ranks
    groups, weights, keeps = addition
    channel = min(ranks.combination(groups), sum(ranks.channel[group] for group in groups))
    return _mixed(ranks, groups, keeps, weights.block.rows, channel)


def _mixed(
    ranks: _Ranks, reads: Sequence[int], keeps: Sequence[int], width: int, channel: int
) -> _Ranks:
    """Put `width` combinations of some groups, each of rank `channel`, in front of those kept."""
    newest, alone = [], []
    for side in SIDES:
        made = min(ranks.towards(side, reads), width * channel)
        old_newest, old_alone = ranks.newest[side], ranks.alone[side]
        alone.append([made, *[old_alone[group] for group in keeps]])
        newest.append([made])
        kept = 0
        for group in keeps:
            kept = min(kept + old_alone[group], old_newest[group])
            newest[-1].append(min(made + kept, old_newest[max(group, reads[-1])]))
    return _Ranks(newest, alone, [channel, *[ranks.channel[group] for group in keeps]])


def _sum(first: _Ranks, second: _Ranks) -> _Ranks:
    def add(left: list[int], right: list[int]) -> list[int]:
        return [a + b for a, b in zip(left, right, strict=True)]

    return _Ranks(
        list(map(add, first.newest, second.newest)),
        list(map(add, first.alone, second.alone)),
        add(first.channel, second.channel),
    )


def _spaces(node: Subtree, spaces: dict[int, list[int]], has_constant: bool) -> list[int]:
    """Return the dimension of all functions of a region's patches on each side."""
    if not node.level:
        return [node.dimension + has_constant if side == node.side else 1 for side in SIDES]
    return [math.prod(spaces[c][side] ** count for c, count in node.splits[0]) for side in SIDES]


def _within(ranks: _Ranks, spaces: list[int]) -> _Ranks:
    def capped(bounds: BySide) -> BySide:
        return [[min(bound, spaces[1 - side]) for bound in bounds[side]] for side in SIDES]

    channel = [min(bound, *spaces) for bound in ranks.channel]
    return _Ranks(capped(ranks.newest), capped(ranks.alone), channel)


def limiting_cut(subtrees: Subtrees, upper: int, ceilings: list[Ceiling], regions: Regions) -> Cut:
    """Follow the choices of `min_cut` down from the root, along the newest groups.

    In a blend this gathers the cuts of all its trees, unless one side's features are the limit.
    """
    leaves = [subtrees.nodes[number] for number in subtrees.of_region[: regions.leaves]]
    for side in SIDES:
        dimensions = {
            patch: leaf.dimension for patch, leaf in enumerate(leaves) if leaf.side == side
        }
        if upper == math.prod(d**count for d, count in Counter(dimensions.values()).items()):
            return Cut(tuple(dimensions), (0,) * len(dimensions), tuple(dimensions.values()))
    child = regions.child.tolist()
    edge_start = regions.edge_start[regions.split_start].tolist()
    pending = [(len(regions) - 1, ceilings[-1].side)]
    seen, cut = set(pending), set()
    while pending:
        region, side = pending.pop()
        number = subtrees.of_region[region]
        is_cut = ceilings[number].is_cut[side]
        if is_cut:
            cut.add(region)
        if subtrees.nodes[number].side != side:
            for below in child[edge_start[region] : edge_start[region + 1]]:
                entry = below, ceilings[subtrees.of_region[below]].side if is_cut else side
                if entry not in seen:
                    seen.add(entry)
                    pending.append(entry)
    nodes = [subtrees.nodes[subtrees.of_region[region]] for region in sorted(cut)]
    channels = (node.dimension or sum(subtrees.channels(node)) for node in nodes)
    return Cut(tuple(sorted(cut)), tuple(node.level for node in nodes), tuple(channels))
