"""The two schemes for `levels`: values that are sums, and values that are extremes."""

import functools
import math
from collections import Counter
from collections.abc import Iterator
from typing import final

import numpy as np

from convac.theory.ranks.rectifiers.levels import (
    Affine,
    Scheme,
    Stage,
    Test,
    Values,
    WindowKind,
    common,
    distinct,
)
from convac.theory.ranks.rectifiers.trees import PatchSides, WindowTree
from convac.theory.ranks.rectifiers.witness import Construction

_LARGEST_VALUE = 2**16
"""A region's possible values are listed, so they must be few."""
_MOST_SUMS = 2**17
"""Past this many, sums are formed from some of the values only, which still gives a bound."""


def level_tests(tree: WindowTree, sides: PatchSides, templates: int) -> Iterator[Construction]:
    """Yield a construction for each level, each test, and each way to make values."""
    schemes: list[type[Scheme]] = [] if tree.averages else [_Extremes]
    # Without sharing, `codes` does all that sums would.
    if tree.is_shared and (tree.averages or tree.architecture.sharing == "window"):
        schemes.append(_Sums)
    for scheme in schemes:
        yield from scheme(tree, sides, templates).constructions()


@final
class _Sums(Scheme):
    """A value is a weighted sum of those below, and a window passes if that is at most a threshold.

    Full sharing has equal weights. Otherwise the weights make the values the digits of a code. A
    maximum cannot add, so there each place needs a channel of its own.
    """

    def weighted(self, weights: dict[int, int], width: int) -> Stage:
        if self.tree.averages:
            return Stage({place: [(0, each, 0)] for place, each in weights.items()}, Affine({0: 1}))
        kept = list(weights.items())[:width]
        channels = {place: [(channel, each, 0)] for channel, (place, each) in enumerate(kept)}
        return Stage(channels, Affine(dict.fromkeys(range(len(kept)), 1)))

    def powers(self, windows: Counter[WindowKind], span: int) -> list[int]:
        """Return the weights of as many digits as a value has room for."""
        most = min(_LARGEST_VALUE, self.tree.precision // 16) // max(each.scale for each in windows)
        powers = [1]
        while span and powers[-1] * (span + 1) ** 2 <= most:
            powers.append(powers[-1] * (span + 1))
        return powers

    def stage(self, windows: Counter[WindowKind], width: int, span: int) -> Stage:
        places = _places(windows)
        if self.tree.architecture.sharing == "full":
            return self.weighted(dict.fromkeys(places, 1), width)
        return self.weighted(dict(zip(places, self.powers(windows, span), strict=False)), width)

    def tests(self, windows: Counter[WindowKind], width: int, span: int) -> Iterator[Test]:
        options = [dict.fromkeys(_places(windows), 1)]
        mixed = [
            each for each, _ in windows.most_common() if self.sets(each, 0) and self.sets(each, 1)
        ]
        if mixed and self.tree.architecture.sharing != "full":
            # Pair the places of I with those of J, as the commonest window has them.
            places = [
                [place for place, kind in mixed[0].members if self.kinds[kind].side == side]
                for side in (0, 1)
            ]
            pairs = zip(self.powers(windows, span), *places, strict=False)
            options.append({place: power for power, *pair in pairs for place in pair})
        for weights in options if mixed else ():
            stage = self.weighted(weights, width)
            sums = {each: [self.reached(stage, each, side) for side in (0, 1)] for each in windows}
            threshold = int(sum(each.values[-1] for each in sums[mixed[0]])) // 2
            ranks = {}
            for window, (rows, columns) in sums.items():
                # A staircase's rank is its number of different rows, that of zeros aside.
                lengths = np.searchsorted(columns.values, threshold - rows.values, "right")
                ranks[window] = len(distinct(lengths[lengths > 0]))
            alarm = Affine(dict.fromkeys(stage.result.weights, 2), -2 * threshold - 1)
            passes = f"a weighted sum of its templates' numbers is at most {threshold:,}"
            yield Test(stage._replace(result=alarm), ranks, False, passes)

    def reached(self, stage: Stage, window: WindowKind, side: int) -> Values:
        sums, span = np.arange(1), 0
        for place, kind in window.members:
            for _, weight, _ in stage.channels.get(place, ()):
                below = self.kinds[kind]
                span += window.scale * weight * below.span
                if below.side == side:
                    values = window.scale * weight * below.values[: 1 + _MOST_SUMS // len(sums)]
                    sums = distinct(sums[:, None] + values)
        return Values(side, sums, span)


@final
class _Extremes(Scheme):
    """A value is made of the largest and the smallest below, which a maximum finds in two channels.

    Neither tells the places in a window apart, so this suits full sharing.
    """

    def extremes(self, windows: Counter[WindowKind], span: int | None, result: Affine) -> Stage:
        """Put max(v) in channel 0 and, if there is a span, span - min(v) in channel 1."""
        channels = [(0, 1, 0)] if span is None else [(0, 1, 0), (1, -1, span)]
        return Stage(dict.fromkeys(_places(windows), channels), result)

    def stage(self, windows: Counter[WindowKind], width: int, span: int) -> Stage:
        if width == 1 or (span + 1) ** 2 > _LARGEST_VALUE:
            return self.extremes(windows, None, Affine({0: 1}))
        return self.extremes(windows, span, Affine({0: span + 1, 1: -1}, span))

    def reached(self, stage: Stage, window: WindowKind, side: int) -> Values:
        span = max(self.kinds[kind].span for _, kind in window.members)
        kinds = (self.kinds[kind] for _, kind in window.members)
        sets = [each.values if each.side == side else each.values[:1] for each in kinds]
        if len(stage.result.weights) == 1:
            return Values(side, distinct(np.concatenate(sets)), span)
        base = stage.result.weights[0]
        codes = sets[0] * (base + 1)
        for values in sets[1:]:
            largest, smallest = np.divmod(codes[: 1 + _MOST_SUMS // len(values), None], base)
            codes = distinct(np.maximum(largest, values) * base + np.minimum(smallest, values))
        return Values(side, codes, span * (base + 1))

    def tests(self, windows: Counter[WindowKind], width: int, span: int) -> Iterator[Test]:
        """Test whether a window's values are all zero, or all equal.

        With n values in common, "all equal" is the identity of size n, padded with zeros. Its
        complement has rank n too, and one more if there is padding on both sides; but for a window
        that cannot be unequal it is zero, which spoils the whole product.
        """
        nonzero, equal, unequal = {}, {}, {}
        for window in windows:
            sets = [self.sets(window, side) for side in (0, 1)]
            nonzero[window] = sum(any(len(values) > 1 for values in each) for each in sets)
            shared = len(functools.reduce(common, sets[0] + sets[1]))
            padded = [math.prod(map(len, each)) > shared for each in sets]
            equal[window] = shared if all(sets) else 1
            unequal[window] = shared + all(padded) if all(sets) else 1
            unequal[window] *= any(padded) or (shared > 1 and all(sets))
        stage = self.extremes(windows, None, Affine({0: -1}, 1))
        yield Test(stage, nonzero, True, "some template in it is not the first")
        if width > 1:
            stage = self.extremes(windows, span, Affine({0: 1, 1: 1}, -span))
            yield Test(stage, equal, span <= 1, "its parts all have the same value")
            stage = self.extremes(windows, span, Affine({0: -1, 1: -1}, span + 1))
            yield Test(stage, unequal, True, "its parts do not all have the same value")


def _places(windows: Counter[WindowKind]) -> list[int]:
    return sorted({place for window in windows for place, _ in window.members})
