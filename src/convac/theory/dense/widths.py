"""Search for the widths that make the most of a budget of weights."""

import bisect
import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from convac.structure.architecture import Architecture
from convac.structure.checks import MAX_WIDTH
from convac.theory.dense.equivalence import useful_widths

Score: TypeAlias = Callable[[Architecture], tuple[float, float]]

_STEPS = (4, 2, 1.4, 1.15)
"""The factors by which the climb changes one level's width, from coarse to fine."""
_DECAYS = (1, 2**0.5, 2, 0.5)
"""The ratios of each level's width to the one below, in the networks that it starts from."""
_MOST_LEVELS = 24
"""A deeper network, such as a chain, gets one width: a search level by level would take hours."""


def _has_one_width(architecture: Architecture) -> bool:
    return architecture.is_recurrent or len(architecture.widths) > _MOST_LEVELS


def narrowest(architecture: Architecture) -> Architecture:
    """Return the architecture at the least widths that keep its outputs independent."""
    above = reversed(range(architecture.geometry.depth))
    # The root's full core reads the products of the last bonds, not one channel of each.
    last = architecture.outputs ** (0.5 if architecture.cores == "full" else 1)
    least = [math.ceil(last ** (0.5 ** (0 if architecture.is_recurrent else up))) for up in above]
    return architecture.replace(widths=useful_widths(architecture, least))


def starting_widths(least: Architecture, budget: int) -> list[Architecture]:
    """Fill the budget with widths that stay level, grow or shrink towards the root."""
    levels = range(least.geometry.depth)
    decays = (1,) if _has_one_width(least) else _DECAYS
    return [filled(least, [decay**level for level in levels], budget) for decay in decays]


def filled(least: Architecture, profile: Sequence[float], budget: int) -> Architecture:
    """Return the widest network within the budget whose widths are in the given proportions.

    No level is narrower than in `least`, which must fit, or wider than it can make use of.
    """

    if least.is_recurrent:
        profile = [1] * len(profile)

    def scaled(widest: int) -> Architecture:
        widths = [math.ceil(widest * (share / max(profile))) for share in profile]
        return least.replace(widths=useful_widths(least, list(map(max, widths, least.widths))))

    def size(widest: int) -> int:
        try:
            return scaled(widest).plan.weight_count
        except ValueError:  # a full core past the limits
            return budget + 1

    return scaled(bisect.bisect(range(1, min(budget, MAX_WIDTH) + 1), budget, key=size))


def improved(start: Architecture, budget: int, score: Score, moves: int) -> Architecture:
    """Climb: change one level's share of the budget at a time, for at most `moves` tries."""
    if _has_one_width(start):
        return start
    best, least = start, narrowest(start)
    for step in _STEPS:
        before = None
        while before != score(best):
            before = score(best)
            for level in reversed(range(len(best.widths))):
                for factor in step, 1 / step:
                    if (moves := moves - 1) < 0:
                        return best
                    profile = [w * factor ** (at == level) for at, w in enumerate(best.widths)]
                    other = filled(least, profile, budget)
                    # Narrowing at no loss is progress too: it frees weights for later moves.
                    if score(other) > score(best) or (factor < 1 and score(other) == score(best)):
                        best = other
                        break
    return best


def trimmed(architecture: Architecture, score: Score) -> Architecture:
    """Narrow each level in turn, for as long as the score holds."""
    widths, wanted = list(architecture.widths), score(architecture)

    if _has_one_width(architecture):
        floors = narrowest(architecture).widths

        def capped(most: int) -> Architecture:
            pairs = zip(widths, floors, strict=True)
            return architecture.replace(widths=[max(min(w, most), floor) for w, floor in pairs])

        caps = range(max(widths))
        return capped(bisect.bisect(caps, False, 1, key=lambda most: score(capped(most)) >= wanted))

    def suffices(level: int, width: int) -> bool:
        trial = [*widths[:level], width, *widths[level + 1 :]]
        return score(architecture.replace(widths=trial)) >= wanted

    for level, least in reversed(list(enumerate(narrowest(architecture).widths))):
        holds = functools.partial(suffices, level)
        if widths[level] > least and holds(widths[level] - 1):
            narrower = range(widths[level])
            widths[level] = (
                least if holds(least) else bisect.bisect(narrower, False, least, key=holds)
            )
    return architecture.replace(widths=widths)
