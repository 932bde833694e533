"""Lower bounds that respect sharing: one test, the same for all regions of a level.

Below that level, each region hands up one number, its *value*, which only one side moves: if it has
patches on both, those of the other side keep template 0. At the level, each window is tested, and
the test's rank follows from the values that its regions can take. Above it, alarms are pooled.
The values are made in one of two ways, `_Sums` or `_Extremes`.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, final

import numpy as np

from convac.structure.regions import Indices
from convac.theory.ranks.rectifiers.wiring import Term, Tree, Wiring, digit, times
from convac.theory.ranks.rectifiers.witness import Construction

_LARGEST_VALUE = 2**16
"""A region's possible values are listed, so they must be few."""
_MOST_SUMS = 2**17
"""Past this many, sums are formed from some of the values only, which still gives a bound."""


class Values(NamedTuple):
    """The values that one side can give a region, in increasing order from 0."""

    side: int
    values: Indices
    span: int
    """No input at all gives a larger one."""


class Member(NamedTuple):
    """A region in a window: its place there, and its position in the list of `Values`."""

    place: int
    kind: int


class Window(NamedTuple):
    """All that a test's rank depends on, so that like windows are worked out once."""

    members: tuple[Member, ...]
    scale: int
    """The multiple of their sum that a mean gives."""


class Affine(NamedTuple):
    """A weight on each of a window's channels, and a constant."""

    weights: dict[int, int]
    bias: int = 0


class Stage(NamedTuple):
    """What a level does with the values v of its windows' regions."""

    channels: dict[int, list[tuple[int, int, int]]]
    """For each place, the (channel, w, b) that hold relu(w v + b)."""
    result: Affine
    """The window's value or, after a ReLU, its alarm."""


class Test(NamedTuple):
    stage: Stage
    ranks: dict[Window, int]
    is_binary: bool
    """Whether its alarm is never above 1."""
    passes: str


def level_tests(tree: Tree, sides: Sequence[int | None], templates: int) -> Iterator[Construction]:
    """Yield a construction for each level, each test, and each way to make values."""
    families: list[type[_Family]] = [] if tree.averages else [_Extremes]
    # Without sharing, `codes` does all that sums would.
    if tree.is_shared and (tree.averages or tree.architecture.sharing == "window"):
        families.append(_Sums)
    for family in families:
        yield from family(tree, sides, templates).constructions()


class _Family(ABC):
    def __init__(self, tree: Tree, sides: Sequence[int | None], templates: int) -> None:
        self.tree, self.templates = tree, templates
        self.places: list[int] = tree.architecture.geometry.regions.place.tolist()
        self.kinds = [Values(side, np.arange(templates), templates - 1) for side in (0, 1)]
        self.kinds.append(Values(0, np.arange(1), templates - 1))
        self.kind = {patch: 2 if side is None else side for patch, side in enumerate(sides)}
        self.stages: list[Stage] = []

    @abstractmethod
    def tests(self, windows: Counter[Window], width: int, span: int) -> Iterator[Test]:
        """Yield the tests that a level could make. Its regions' values are at most `span`."""

    @abstractmethod
    def stage(self, windows: Counter[Window], width: int, span: int) -> Stage:
        """Return how a level that makes no test makes its values."""

    @abstractmethod
    def reached(self, stage: Stage, window: Window, side: int) -> Values:
        """Return the values that one side gives a window, while the other keeps template 0."""

    def sets(self, window: Window, side: int) -> list[Indices]:
        kinds = (self.kinds[kind] for _, kind in window.members)
        return [each.values for each in kinds if each.side == side]

    def constructions(self) -> Iterator[Construction]:
        tree, by_level = self.tree, defaultdict(list)
        for region in tree.windows:
            by_level[tree.level[region]].append(region)
        # Each region lies in one of the root's children, which matters if those are averaged.
        branch = {child: child for child in tree.windows[tree.root]}
        for region in reversed(tree.windows):
            if region != tree.root:
                branch |= dict.fromkeys(tree.windows[region], branch[region])
        for level, width in enumerate(tree.architecture.widths, 1):
            windows = {region: self.window(region) for region in by_level[level]}
            counts = Counter(windows.values())
            span = max((self.kinds[k].span for each in counts for _, k in each.members), default=0)
            if not counts:  # the tree inside a blend may have no region on a level
                self.stages.append(Stage({}, Affine({})))
            elif tree.root in windows:
                yield from self.at_root(windows[tree.root], span)
            elif 4 * span * max(len(each.members) * each.scale for each in counts) > tree.precision:
                return
            else:
                for test in self.tests(counts, width, span):
                    ranks = [(branch[region], test.ranks[each]) for region, each in windows.items()]
                    yield from self.above(level, test, ranks)
                self.hand_up(windows, self.stage(counts, width, span))

    def window(self, region: int) -> Window:
        tree, children = self.tree, self.tree.windows[region]
        members = (Member(self.places[tree.edge[child]], self.kind[child]) for child in children)
        return Window(tuple(members), tree.gain(region) // len(children) if tree.averages else 1)

    def hand_up(self, windows: dict[int, Window], stage: Stage) -> None:
        self.stages.append(stage)
        numbers: dict[tuple[int, bytes, int], int] = {}
        kind = {}
        for window in dict.fromkeys(windows.values()):
            options = (self.reached(stage, window, side) for side in (0, 1))
            best = max(options, key=lambda each: len(each.values))
            key = best.side, best.values.tobytes(), best.span
            kind[window] = numbers.setdefault(key, len(self.kinds))
            self.kinds += [best] * (kind[window] == len(self.kinds))
        self.kind |= {region: kind[window] for region, window in windows.items()}

    def at_root(self, window: Window, span: int) -> Iterator[Construction]:
        """Let h be B - max(u, v), which has full rank on the values that both sides reach."""
        if not self.tree.averages:
            unions = (np.concatenate([[0], *self.sets(window, side)]) for side in (0, 1))
            rank = len(_common(*map(_distinct, unions)))
            reason = (
                f"h is a constant less max(u, v), where I sets u and J sets v, each to any of "
                f"{rank:,} values. The differences of its rows form a triangle."
            )
            write = partial(self.write, self.tree.level[self.tree.root], None, span + 1)
            yield Construction(rank, "one test a level", reason, write)

    def above(self, level: int, test: Test, ranks: list[tuple[int, int]]) -> Iterator[Construction]:
        """Combine the ranks of a level's tests, each given with its child of the root.

        A maximum of alarms, clamped to 1, is the AND of all. A mean adds the ANDs of the root's
        children, as in `codes._sum_of_groups`: each has a triangle G of ones, so 1' G^-1 1 is 1.
        Where a child is itself tested, that step function takes two channels. With one channel its
        matrix is still triangular, but may lose one more dimension to the constants.
        """
        tree, counts = self.tree, defaultdict[int, Counter[int]](Counter)
        for child, rank in ranks:
            counts[child][rank] += 1
        products = [math.prod(rank**n for rank, n in each.items()) for each in counts.values()]
        is_narrow = tree.width(tree.root) == 1
        if tree.averages:
            lost = sum(tree.level[child] == level for child in counts) * is_narrow
            rank = 1 + sum(products) - len(products) - max(lost - 1, 0)
            how = "h adds up the last window's regions, each zero unless all its tests pass"
        else:
            rank, how = math.prod(products), "h is 1 if all pass and 0 otherwise"
        if tree.averages or test.is_binary or not is_narrow:
            reason = (
                f"Each of {len(ranks):,} regions of level {level} passes if {test.passes}, and "
                f"{how}. That is a Kronecker product, so the tests' ranks multiply."
            )
            write = partial(self.write, level, test.stage, 1)
            yield Construction(rank, "one test a level", reason, write)

    def write(self, level: int, test: Stage | None, top: int, wiring: Wiring) -> None:
        tree, stages = self.tree, [*self.stages[: level - 1], *filter(None, [test])]

        def read(region: int) -> tuple[list[Term], int]:
            if not (own := tree.level[region]):
                return digit(region, self.templates), 0
            weights, bias = stages[own - 1].result if own <= level else Affine({0: 1})
            return [Term(region, channel, weight) for channel, weight in weights.items()], bias

        last = {}
        for region, above in tree.parent.items():
            terms, bias = read(region)
            if test and tree.level[region] < level < tree.level[above]:
                continue
            if above == tree.root:
                last[region] = terms, bias
            elif tree.level[above] > level:
                wiring.convolve(region, 0, terms, bias)
            else:
                place = self.places[tree.edge[region]]
                for channel, weight, shift in stages[tree.level[above] - 1].channels.get(place, ()):
                    wiring.convolve(region, channel, times(weight, terms), weight * bias + shift)
        if not tree.averages:
            wiring.clamp(last, top)
            return
        # For a test's odd z, relu(1 - z) - relu(-z) is 1 on a pass and 0 otherwise.
        for region, (terms, bias) in last.items():
            if tree.level[region] > level:
                wiring.convolve(region, 0, times(-2, terms), 1)
            elif tree.width(tree.root) == 1:
                wiring.convolve(region, 0, times(-1, terms), -bias)
            else:
                wiring.convolve(region, 0, times(-2, terms), 1 - 2 * bias)
                wiring.convolve(region, 1, times(-2, terms), -2 * bias)
        wiring.output(dict(enumerate([1, -1][: tree.width(tree.root)])))


@final
class _Sums(_Family):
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

    def powers(self, windows: Counter[Window], span: int) -> list[int]:
        """Return the weights of as many digits as a value has room for."""
        most = min(_LARGEST_VALUE, self.tree.precision // 16) // max(each.scale for each in windows)
        powers = [1]
        while span and powers[-1] * (span + 1) ** 2 <= most:
            powers.append(powers[-1] * (span + 1))
        return powers

    def stage(self, windows: Counter[Window], width: int, span: int) -> Stage:
        places = _places(windows)
        if self.tree.architecture.sharing == "full":
            return self.weighted(dict.fromkeys(places, 1), width)
        return self.weighted(dict(zip(places, self.powers(windows, span), strict=False)), width)

    def tests(self, windows: Counter[Window], width: int, span: int) -> Iterator[Test]:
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
                ranks[window] = len(_distinct(lengths[lengths > 0]))
            alarm = Affine(dict.fromkeys(stage.result.weights, 2), -2 * threshold - 1)
            passes = f"a weighted sum of its templates' numbers is at most {threshold:,}"
            yield Test(stage._replace(result=alarm), ranks, False, passes)

    def reached(self, stage: Stage, window: Window, side: int) -> Values:
        sums, span = np.arange(1), 0
        for place, kind in window.members:
            for _, weight, _ in stage.channels.get(place, ()):
                below = self.kinds[kind]
                span += window.scale * weight * below.span
                if below.side == side:
                    values = window.scale * weight * below.values[: 1 + _MOST_SUMS // len(sums)]
                    sums = _distinct(sums[:, None] + values)
        return Values(side, sums, span)


@final
class _Extremes(_Family):
    """A value is made of the largest and the smallest below, which a maximum finds in two channels.

    Neither tells the places in a window apart, so this suits full sharing.
    """

    def extremes(self, windows: Counter[Window], span: int | None, result: Affine) -> Stage:
        """Put max(v) in channel 0 and, if there is a span, span - min(v) in channel 1."""
        channels = [(0, 1, 0)] if span is None else [(0, 1, 0), (1, -1, span)]
        return Stage(dict.fromkeys(_places(windows), channels), result)

    def stage(self, windows: Counter[Window], width: int, span: int) -> Stage:
        if width == 1 or (span + 1) ** 2 > _LARGEST_VALUE:
            return self.extremes(windows, None, Affine({0: 1}))
        return self.extremes(windows, span, Affine({0: span + 1, 1: -1}, span))

    def reached(self, stage: Stage, window: Window, side: int) -> Values:
        span = max(self.kinds[kind].span for _, kind in window.members)
        kinds = (self.kinds[kind] for _, kind in window.members)
        sets = [each.values if each.side == side else each.values[:1] for each in kinds]
        if len(stage.result.weights) == 1:
            return Values(side, _distinct(np.concatenate(sets)), span)
        base = stage.result.weights[0]
        codes = sets[0] * (base + 1)
        for values in sets[1:]:
            largest, smallest = np.divmod(codes[: 1 + _MOST_SUMS // len(values), None], base)
            codes = _distinct(np.maximum(largest, values) * base + np.minimum(smallest, values))
        return Values(side, codes, span * (base + 1))

    def tests(self, windows: Counter[Window], width: int, span: int) -> Iterator[Test]:
        """Test whether a window's values are all zero, or all equal.

        With n values in common, "all equal" is the identity of size n, padded with zeros. Its
        complement has rank n too, and one more if there is padding on both sides; but for a window
        that cannot be unequal it is zero, which spoils the whole product.
        """
        nonzero, equal, unequal = {}, {}, {}
        for window in windows:
            sets = [self.sets(window, side) for side in (0, 1)]
            nonzero[window] = sum(any(len(values) > 1 for values in each) for each in sets)
            common = len(functools.reduce(_common, sets[0] + sets[1]))
            padded = [math.prod(map(len, each)) > common for each in sets]
            equal[window] = common if all(sets) else 1
            unequal[window] = common + all(padded) if all(sets) else 1
            unequal[window] *= any(padded) or (common > 1 and all(sets))
        stage = self.extremes(windows, None, Affine({0: -1}, 1))
        yield Test(stage, nonzero, True, "some template in it is not the first")
        if width > 1:
            stage = self.extremes(windows, span, Affine({0: 1, 1: 1}, -span))
            yield Test(stage, equal, span <= 1, "its parts all have the same value")
            stage = self.extremes(windows, span, Affine({0: -1, 1: -1}, span + 1))
            yield Test(stage, unequal, True, "its parts do not all have the same value")


def _distinct(values: Indices) -> Indices:
    """Return what `np.unique` does, several times sooner for small natural numbers."""
    seen = np.zeros(values.max() + 1, bool)
    seen[values] = True
    return np.flatnonzero(seen)


def _common(first: Indices, second: Indices) -> Indices:
    return np.intersect1d(first, second, assume_unique=True)


def _places(windows: Counter[Window]) -> list[int]:
    return sorted({place for window in windows for place, _ in window.members})
