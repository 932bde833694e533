"""A tighter lower bound: pass `stars` up the subtrees.

Shared weights cannot be set for one term alone. There all of a region's stars lie on one side and
hold no groups, and they are a claim like those of `flows`: with T(w) the combination w of its
channels and d_j the size of star j, the vectors T(w_k) y_j with k <= d_j are independent. Such a
claim holds for almost all weights once it holds for any. Scale coordinate k of the next
convolution by t^k, and y_j by t^-d_j: as t goes to 0 the region becomes its stars, and star j reads
the first d_j coordinates. So siblings that share a matrix multiply as `tied_products` counts.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from fractions import Fraction
from typing import TypeAlias, final

from convac.theory.network import SIDES
from convac.theory.ranks.flows import Flow, has_plain_skips, max_flow, tied_products
from convac.theory.ranks.stars import (
    ALL,
    NONE,
    Held,
    Star,
    Stars,
    in_common,
    oriented,
    outcomes,
    split,
    worth,
)
from convac.theory.ranks.subtrees import Subtree, Subtrees, Window, reads_all_groups

_Sizes: TypeAlias = tuple[int, ...]
_Pieces: TypeAlias = dict[tuple[_Sizes, _Sizes, tuple[Held, ...]], int]
"""How many pieces have these sizes of stars on each side, and hold these skipped groups."""

_MOST_STARS, _MOST_PIECES = 24, 96
"""Beyond these many kinds, the rarest forget their groups: that bounds the work per window."""
_CHILD_COST = 10_000
"""Of multiplying a window's pieces by one child's stars, in the unit of `budgets`."""
_USUAL_WIDTH = 32
"""Wider skipped groups have more ways to overlap."""
_MARGIN = 1e-9
"""A claim that holds no groups must be worth more than rounding to replace one that does."""


def splitting_cost(subtrees: Subtrees) -> int:
    """Estimate the work of `star_rank`: each child of each window, at a usual number of pieces."""
    windows = [(node, window) for node in subtrees.nodes for window in node.splits]
    return sum(
        _CHILD_COST * count * (1 + max(subtrees.channels(node)[1:], default=0) // _USUAL_WIDTH) ** 2
        for node, window in windows
        for _, count in window
    )


def star_rank(
    subtrees: Subtrees, shared: bool, review: Callable[[int, Stars], Stars | None] | None = None
) -> int:
    """Return the lower bound. `review` sees each subtree's stars, and may propose others."""
    found = _Pass(subtrees, shared, review)
    max_flow(subtrees, found.visit)
    return math.ceil(sum(found.stars[-1].values()))


@final
class _Pass:
    def __init__(
        self, subtrees: Subtrees, shared: bool, review: Callable[[int, Stars], Stars | None] | None
    ) -> None:
        self.subtrees, self.shared, self.review = subtrees, shared, review
        self.holds_groups = (
            not shared and has_plain_skips(subtrees.plan) and reads_all_groups(subtrees)
        )
        self.stars: list[Stars] = []

    def visit(self, number: int, flow: Flow) -> Flow:
        node, features = self.subtrees.nodes[number], self.subtrees.plan.features
        stars: Stars = {Star(flow.offers): flow.rank}
        if node.level:
            options = [self.window(node, window) for window in node.splits]
            if self.shared:
                options = [_one_sided(each, side) for each in options for side in SIDES]
            stars = _better(max(options, key=worth), stars)
        elif self.holds_groups and node.dimension == features:
            held = Held(features, oriented(node.side, ALL if features > 1 else 1))
            stars = {Star(flow.offers, (held,)): 1}
        self.stars.append(_better(stars, self.review(number, stars) if self.review else None))
        return flow

    def window(self, node: Subtree, window: Window) -> Stars:
        channels = self.subtrees.channels(node)
        width, *skipped = channels if self.holds_groups else channels[:1]
        tied, most = self.subtrees.tied[node.level - 1], width + sum(skipped)
        pieces: _Pieces = {((), (), tuple(Held(size, (1, 1)) for size in skipped)): 1}
        denominator, chances = 1, math.prod(map(outcomes, skipped))  # integers are faster
        for child, count in window:
            common = math.lcm(*(copies.denominator for copies in self.stars[child].values()))
            integers = {star: int(copies * common) for star, copies in self.stars[child].items()}
            for _ in range(count):
                pieces = _times(pieces, integers, skipped, most, tied)
                denominator *= common * chances
        above = self.subtrees.plan.levels[node.level : node.level + 1]
        kept = len(above[0].first_link.first_step.keeps) if above and self.holds_groups else 0
        stars: dict[Star, int] = defaultdict(int)
        for (rows, columns, held), times in pieces.items():
            newest = Held(width, (_products(rows, most), _products(columns, most)))
            for star, count in split((newest, *held), kept).items():
                stars[star] += count * times
        return {star: Fraction(count, denominator) for star, count in _fewer(stars).items()}


def _better(stars: Stars, others: Stars | None) -> Stars:
    return others if others and worth(others) > worth(stars) + _MARGIN else stars


def _times(
    pieces: _Pieces, stars: dict[Star, int], skipped: list[int], most: int, tied: bool
) -> _Pieces:
    """Multiply each piece by each star of one more child."""
    grown: _Pieces = defaultdict(int)
    for star, copies in stars.items():
        groups = (*star.groups, *[NONE] * len(skipped))
        for (rows, columns, held), times in pieces.items():
            sizes = (
                _with(rows, star.shape[0], most, tied),
                _with(columns, star.shape[1], most, tied),
            )
            both = copies * times
            for common, chance in _all_in_common(held, groups, tuple(skipped), most):
                grown[*sizes, common] += both * chance
    for rare in sorted(grown, key=grown.__getitem__)[:-_MOST_PIECES]:
        count = grown.pop(rare)
        grown[*rare[:2], (NONE,) * len(skipped)] += count
    return grown


@functools.lru_cache(2**16)
def _all_in_common(
    first: tuple[Held, ...], second: tuple[Held, ...], sizes: _Sizes, most: int
) -> list[tuple[tuple[Held, ...], int]]:
    groups = (in_common(first[g], second[g], size, most, not g) for g, size in enumerate(sizes))
    return [
        (tuple(held for held, _ in outcome), math.prod(chance for _, chance in outcome))
        for outcome in itertools.product(*groups)
    ]


@functools.lru_cache(2**14)
def _with(sizes: _Sizes, size: int, most: int, tied: bool) -> _Sizes:
    if size == 1:
        return sizes
    sizes = tuple(sorted((*sizes, size))) if tied else (size * math.prod(sizes),)
    return (most,) if _products(sizes, most) == most else sizes


@functools.lru_cache(2**14)
def _products(sizes: _Sizes, most: int) -> int:
    return min(most, tied_products([(size, 1) for size in sizes], most))


def _fewer(stars: dict[Star, int]) -> dict[Star, int]:
    for rare in sorted(stars, key=stars.__getitem__)[:-_MOST_STARS]:
        rows, columns = (1 << size.bit_length() - 1 for size in rare.shape)
        count = stars.pop(rare)
        stars[Star((rows, columns))] += count
    return stars


def _one_sided(stars: Stars, side: int) -> Stars:
    """Shrink the stars of the other side to size 1."""
    found: dict[Star, int | Fraction] = defaultdict(int)
    for star, count in stars.items():
        found[Star(oriented(side, star.shape[side]))] += count
    return found
