"""Lower bounds that respect sharing: one test, the same for all regions of a level.

Shared weights cannot give each patch a digit of its own, so a network works in three parts:

1. Below the level, each region hands up one number, its *value*. Only one side moves it: if the
   region has patches on both, those of the other side keep template 0, which picks a submatrix.
2. At the level, each window is tested. The test's rank follows from the values that its regions can
   take, and those are listed.
3. Above it, alarms are pooled, so the tests' ranks multiply.

Every level is tried. `level_tests` has two ways to make values, and the tests that go with each.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from convac.structure.regions import Indices
from convac.theory.ranks.rectifiers.trees import PatchSides, WindowTree
from convac.theory.ranks.rectifiers.wiring import Term, Wiring, digit, times
from convac.theory.ranks.rectifiers.witness import Construction, largest_of_two

_METHOD = "one test a level"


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


class WindowKind(NamedTuple):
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
    """A level's test, and the rank of its matrix in each kind of window."""

    stage: Stage
    ranks: dict[WindowKind, int]
    is_binary: bool
    """Whether its alarm is never above 1."""
    passes: str
    """When it passes, in words."""


class Scheme(ABC):
    """One way to make values and to test them, tried at each level in turn."""

    def __init__(self, tree: WindowTree, sides: PatchSides, templates: int) -> None:
        self.tree, self.templates = tree, templates
        self.places: list[int] = tree.architecture.geometry.regions.place.tolist()
        self.kinds = [Values(side, np.arange(templates), templates - 1) for side in (0, 1)]
        self.kinds.append(Values(0, np.arange(1), templates - 1))
        # `kinds` lists the different `Values`, and `kind` says which a region has.
        self.kind = {patch: 2 if side is None else side for patch, side in enumerate(sides)}
        self.stages: list[Stage] = []

    @abstractmethod
    def tests(self, windows: Counter[WindowKind], width: int, span: int) -> Iterator[Test]:
        """Yield the tests that a level could make. Its regions' values are at most `span`."""

    @abstractmethod
    def stage(self, windows: Counter[WindowKind], width: int, span: int) -> Stage:
        """Return how a level that makes no test makes its values."""

    @abstractmethod
    def reached(self, stage: Stage, window: WindowKind, side: int) -> Values:
        """Return the values that one side gives a window, while the other keeps template 0."""

    def sets(self, window: WindowKind, side: int) -> list[Indices]:
        """Return the values of each of a window's regions that one side moves."""
        kinds = (self.kinds[kind] for _, kind in window.members)
        return [each.values for each in kinds if each.side == side]

    def constructions(self) -> Iterator[Construction]:
        """Go up the levels: yield each one's tests, then make values for the next."""
        tree, by_level = self.tree, defaultdict(list)
        for region in tree.windows:
            by_level[tree.level[region]].append(region)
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
                    ranks = [(tree.branch[at], test.ranks[each]) for at, each in windows.items()]
                    yield from self.above(level, test, ranks)
                self.hand_up(windows, self.stage(counts, width, span))

    def window(self, region: int) -> WindowKind:
        """Describe a region's window."""
        tree, children = self.tree, self.tree.windows[region]
        members = (Member(self.places[tree.edge[child]], self.kind[child]) for child in children)
        return WindowKind(
            tuple(members), tree.gain(region) // len(children) if tree.averages else 1
        )

    def hand_up(self, windows: dict[int, WindowKind], stage: Stage) -> None:
        """Give each of a level's regions to the side that makes it take more values."""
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

    def at_root(self, window: WindowKind, span: int) -> Iterator[Construction]:
        """Let h be B - max(u, v), which has full rank on the values that both sides reach."""
        if not self.tree.averages:
            unions = (np.concatenate([[0], *self.sets(window, side)]) for side in (0, 1))
            rank = len(common(*map(distinct, unions)))
            write = partial(self.write, self.tree.level[self.tree.root], None, span + 1)
            yield largest_of_two(rank, _METHOD, write)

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
            yield Construction(rank, _METHOD, reason, write)

    def write(self, level: int, test: Stage | None, top: int, wiring: Wiring) -> None:
        """Write the stages below a level, its test, and the pooling of alarms above it."""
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


def distinct(values: Indices) -> Indices:
    """Return what `np.unique` does, several times sooner for small natural numbers."""
    seen = np.zeros(values.max() + 1, bool)
    seen[values] = True
    return np.flatnonzero(seen)


def common(first: Indices, second: Indices) -> Indices:
    """Return the values that two sets share."""
    return np.intersect1d(first, second, assume_unique=True)
