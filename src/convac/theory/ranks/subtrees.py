"""A partitioned network, with the regions that look alike reduced to one subtree each."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, final

from convac.aliases import Mask
from convac.structure.plan import Level, Link, Plan
from convac.theory.network import MIXED, Network

Window: TypeAlias = tuple[tuple[int, int], ...]
"""Pairs of a child subtree and how many times the window holds it."""


class Subtree(NamedTuple):
    """Regions whose wiring, and whose patches' sides, are the same up to order."""

    level: int
    side: int
    """The side that holds all of its patches, or `MIXED`."""
    alike: bool
    """Whether its regions compute the same functions, whatever the weights."""
    splits: tuple[Window, ...] = ()
    dimension: int = 0
    """A leaf's number of independent features."""
    row: int = 0
    """The row of one of its regions in the level."""
    edges: tuple[tuple[int, int], ...] = ()
    """That region's first split, as pairs of a child subtree and the edge's row in its link."""


@final
@dataclass(frozen=True, eq=False)
class Subtrees:
    """The distinct subtrees, children before parents, so that the root is last."""

    plan: Plan
    nodes: list[Subtree]
    of_region: list[int]
    """The subtree of each of the geometry's regions."""
    links: list[dict[int, Link]]
    """For each level from 1, its links by source level."""
    tied: list[bool]
    """For each level from 1, whether all children of a window pass through one matrix."""

    def level(self, node: Subtree) -> Level:
        """Return the level of the plan that makes a subtree."""
        return self.plan.levels[node.level - 1]

    def link(self, node: Subtree, child: int) -> Link:
        """Return the link that leads from a child into a subtree."""
        return self.links[node.level - 1][self.nodes[child].level]

    def channels(self, node: Subtree) -> tuple[int, ...]:
        """Return the sizes of a subtree's channel groups."""
        return self.level(node).channels if node.level else (self.plan.features,)

    def reads(self, node: Subtree) -> tuple[int, ...]:
        """Return the groups of a subtree that the next convolution reads."""
        groups = len(self.channels(node))
        if groups == 1 or node.level == len(self.plan.levels):
            return tuple(range(groups))
        return self.links[node.level][node.level].first_step.reads

    def spent(self) -> list[list[int]]:
        """List for each subtree the children that no later one needs."""
        last = {c: n for n, node in enumerate(self.nodes) for w in node.splits for c, _ in w}
        spent: list[list[int]] = [[] for _ in self.nodes]
        for child, parent in last.items():
            spent[parent].append(child)
        return spent


def find_subtrees(network: Network, mask: Mask) -> Subtrees:
    """Group a network's regions into subtrees, in time linear in its size."""
    plan = network.plan
    known: dict[tuple[int, int], int] = {}
    leaves = zip((~mask).ravel().astype(int).tolist(), plan.leaf_dimensions.tolist(), strict=True)
    by_level = [[known.setdefault(leaf, len(known)) for leaf in leaves]]
    # Independent features differ between patches by a change of basis, which no rank sees.
    nodes = [
        Subtree(0, side, network.shared_features or dimension == plan.features, (), dimension)
        for side, dimension in known
    ]
    of_region = by_level[0] + [0] * sum(len(level.regions) for level in plan.levels)
    tied = [_is_tied(level) for level in plan.levels]

    for number, level in enumerate(plan.levels, 1):
        children = [by_level[link.source][r] for link in level.links for r in link.rows.tolist()]
        link_rows = [row for link in level.links for row in range(len(link.rows))]
        labels = list(zip(children, _shared_matrices(level), strict=True))
        seen: dict[object, int] = {}
        by_level.append([])
        for row, splits in enumerate(level.windows_by_region()):
            key = tuple([tuple(sorted([labels[edge] for edge in split])) for split in splits])
            if key not in seen:
                seen[key] = len(nodes)
                windows = tuple(tuple(Counter(c for c, _ in split).items()) for split in key)
                below = [nodes[child] for child, _ in windows[0]]
                sides = {child.side for child in below}
                side = sides.pop() if len(sides) == 1 else MIXED
                alike = tied[number - 1] and len(splits) == 1 and all(c.alike for c in below)
                edges = tuple((children[edge], link_rows[edge]) for edge in splits[0])
                nodes.append(Subtree(number, side, alike, windows, 0, row, edges))
            by_level[-1].append(seen[key])
        for region, subtree in zip(level.regions.tolist(), by_level[-1], strict=True):
            of_region[region] = subtree

    links = [{link.source: link for link in level.links} for level in plan.levels]
    return Subtrees(plan, nodes, of_region, links, tied)


def reads_all_groups(subtrees: Subtrees) -> bool:
    """Whether this is a layered tree whose only skips are those of a growth.

    Each level then has one convolution, which reads all groups and keeps the newest.
    """
    entering = 1
    for number, level in enumerate(subtrees.plan.levels):
        link, step = level.first_link, level.first_link.first_step
        is_layer = len(level.links) == len(link.steps) == 1 and link.source == number
        if not is_layer or level.blends or level.addition or set(level.pools) != {"product"}:
            return False
        if len(step.reads) < entering or step.keeps != step.reads[: len(step.keeps)]:
            return False
        entering = len(level.channels)
    return True


def _is_tied(level: Level) -> bool:
    return len(level.links) == 1 and level.first_link.first_weights.block.matrices == 1


def _shared_matrices(level: Level) -> Iterator[int]:
    """Yield for each edge the number of its matrix, or 0 where no matrix serves two edges."""
    for link in level.links:
        block, index = link.first_weights
        yield from (index * (block.matrices < len(index))).tolist()
