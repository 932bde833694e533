"""Lower bounds where shared weights see two patches at once: test every pair at one offset.

A wider kernel does so in its first convolution. It raises an alarm wherever the digits under two of
its taps add up to T or more. A digit beside template 0 always passes. So choose pairs that cross
the partition and that no tested pair links, and hold all other patches at template 0. Only the
chosen pairs can then fail, and each has a triangular matrix of rank T, as in `codes`.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from convac.structure.regions import Indices
from convac.structure.steps import EMPTY
from convac.theory.ranks.rectifiers.trees import PatchSides, WindowTree
from convac.theory.ranks.rectifiers.wiring import Term, Wiring, digit
from convac.theory.ranks.rectifiers.witness import Construction

_MOST_OFFSETS = 3
"""Each takes a pass over the patches. Those that cross the partition most often are tried."""


def unlinked_pairs(pairs: Sequence[Sequence[int]], sides: PatchSides) -> list[int]:
    """Choose pairs with a patch on each side, such that none of `pairs` joins two chosen ones.

    >>> unlinked_pairs([(0, 1), (1, 2), (2, 3), (3, 4)], [0, 1, 0, 1, 0])
    [0, 3]
    """
    partners = defaultdict(list)
    for first, second in pairs:
        partners[first].append(second)
        partners[second].append(first)
    chosen, blocked = [], set[int]()
    for number, (first, second) in enumerate(pairs):
        if {sides[first], sides[second]} == {0, 1} and blocked.isdisjoint((first, second)):
            chosen.append(number)
            blocked.update(partners[first], partners[second])
    return chosen


def compared_neighbours(
    tree: WindowTree, sides: PatchSides, templates: int
) -> Iterator[Construction]:
    """Yield a construction for each of a few pairs of taps; none if the kernel is 1.

    A maximum pools all alarms, so all ranks multiply. A mean adds up the root's children, so ranks
    multiply within each, and those add as in `codes._sum_of_groups`.
    """
    link = tree.architecture.plan.levels[0].first_link
    if (neighbours := link.first_step.neighbours) is None:
        return
    readers = tree.architecture.geometry.regions.child[link.edges]
    read = np.where(neighbours == EMPTY, EMPTY, readers[neighbours])
    # These networks have no room to turn a larger alarm into a 1.
    if tree.level[tree.root] == 1 if tree.averages else tree.width(tree.root) == 1:
        templates = 2
    for taps in _crossing_taps(read, link.first_step.own_tap, sides):
        is_on_grid = (read[:, taps] != EMPTY).all(axis=1)
        chosen = readers[is_on_grid][unlinked_pairs(read[is_on_grid][:, taps].tolist(), sides)]
        counts = Counter(tree.branch[at] if tree.averages else 0 for at in chosen.tolist())
        reason = (
            f"The first convolution compares the patches under two of its taps. Each of "
            f"{len(chosen):,} such pairs across the partition has rank {templates:,}, and these "
            "ranks multiply" + " within each of the last window's regions" * tree.averages + "."
        )
        rank = 1 + sum(templates**count - 1 for count in counts.values())
        pairs = dict(zip(readers.tolist(), read[:, taps].tolist(), strict=True))
        yield Construction(rank, "neighbours", reason, partial(_write, pairs, templates))


def _crossing_taps(read: Indices, own: int, sides: PatchSides) -> list[list[int]]:
    """Return pairs of taps, opposite each other or one of them `own`, that most often cross."""
    signs = np.array([0 if side is None else 1 - 2 * side for side in (*sides, None)])[read].T
    taps = range(len(signs))
    options = itertools.chain(zip(taps, reversed(taps), strict=True), ((own, tap) for tap in taps))
    crossings = {(a, b): int((signs[a] * signs[b] < 0).sum()) for a, b in options if a < b}
    # Diagonals cross about as often as a row does, so on a tie the nearer taps come first.
    ordered = sorted(crossings, key=lambda pair: (-crossings[pair], pair[1] - pair[0]))
    return [list(pair) for pair in ordered[:_MOST_OFFSETS] if crossings[pair]]


def _write(pairs: dict[int, list[int]], templates: int, wiring: Wiring) -> None:
    """Put the alarm relu(a + b - (T - 1)) in the first channel, and pool it up to the root."""
    tree, last = wiring.tree, {}
    for region, above in tree.parent.items():
        terms, bias = [Term(region, 0, 1)], 0
        if region in pairs:
            terms = [term for at in pairs[region] if at != EMPTY for term in digit(at, templates)]
            bias = 1 - templates
        if above == tree.root:
            last[region] = terms, bias
        else:
            wiring.convolve(region, 0, terms, bias)
    if not tree.averages:
        wiring.clamp(last, 1)
        return
    for region, (terms, bias) in last.items():
        # Where patches are the root's children, a sum of their alarms a b, plus 1, has that rank.
        passes = (terms, bias) if region in pairs else ([Term(region, 0, -2)], 1)
        wiring.convolve(region, 0, *passes)
    wiring.output({0: 1}, 1)
