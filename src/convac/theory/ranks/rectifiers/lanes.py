"""Find channels to carry codes up a tree that shares no weights, and to test them on the way.

The sum a + b of a code on I and a code on J is linear in the features and never negative, so it
passes ReLUs unchanged. The channels that carry it are its *lane*. A mean adds a window's regions in
one channel. A maximum cannot add, so each region takes a channel of its own, where the others put
zero, and the next convolution adds those.

A lane ends in a test, whose alarm then needs a channel in every window above. The choices here are
greedy: a poor one lowers the bound, and cannot make it wrong.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, final

from convac.theory.ranks.rectifiers.trees import PatchSides, WindowTree
from convac.theory.ranks.rectifiers.wiring import Term, Wiring, digit, times

_ROUNDS = 8
"""Each round routes at most one more lane through a region. Few networks have room for more."""


class Candidates(NamedTuple):
    """The patches of each side that a lane can bring to some region."""

    on_i: list[int]
    on_j: list[int]

    @property
    def pairs(self) -> int:
        """How many patches of I have a partner in J."""
        return min(len(self.on_i), len(self.on_j))

    def powers(self, pairs: int, lowest: int = 0) -> dict[int, int]:
        """Make the first `pairs` patches of both sides the digits `lowest` and up of two codes."""
        return {patch: lowest + at for side in self for at, patch in enumerate(side[:pairs])}


class Lane(NamedTuple):
    """The way of one sum of codes, from its patches up."""

    powers: dict[int, int]
    """Each patch's digit counts T to this power."""
    channels: dict[int, int]
    """For each region on the way, its channel in the window above it."""


@final
class Routing:
    """The tests below the root, and the channels that they take.

    In a window, lanes take channels from the first up, and alarms from the last down. No code, and
    no value that is made of codes, passes `precision`.
    """

    def __init__(
        self, tree: WindowTree, sides: PatchSides, templates: int, precision: float
    ) -> None:
        self.tree, self.sides, self.templates, self.precision = tree, sides, templates, precision
        self.digits = self.test_digits = self.most_digits(4)
        if not tree.averages:  # alarms and the root's codes will share one number
            self.test_digits = self.most_digits(math.sqrt(precision))
        self.taken: set[int] = set()
        """The patches that some test compares."""
        self.lanes: Counter[int] = Counter()
        """The channels that lanes take in each region's window."""
        self.alarms: Counter[int] = Counter()
        """The channels that alarms take there."""
        self.tests: dict[int, list[Lane]] = defaultdict(list)
        """The lanes that the convolution above each region tests."""

    def most_digits(self, factor: float) -> int:
        """Return the most digits whose codes, times a factor, stay within the precision."""
        if self.precision == math.inf:
            return len(self.sides)
        count = 0
        while factor * self.templates ** (count + 1) <= self.precision:
            count += 1
        return count

    def add_tests(self, patience: int) -> bool:
        """Route and test lanes until no more fit. Return whether any did."""
        for _ in range(_ROUNDS):
            before = len(self.taken)
            self.gather(patience)
            if len(self.taken) == before:
                break
        return bool(self.taken)

    def gather(self, patience: int | None) -> dict[int, Candidates]:
        """Take one lane up each region, and return what reaches the root's children.

        A lane is tested once it has `patience` pairs or no patch to spare; with None, never.
        """
        tree, open_lanes = self.tree, {}
        for patch, side in enumerate(self.sides):
            if side is not None and patch not in self.taken:
                open_lanes[patch] = Candidates([], [patch]) if side else Candidates([patch], [])
        for region, window in tree.windows.items():
            here = {child: open_lanes.pop(child) for child in window if child in open_lanes}
            if region == tree.root:
                break
            for child, patches in list(here.items()) if patience else ():
                is_due = patches.pairs >= min(patience or 1, max(map(len, patches)))
                if is_due and self._test(child, patches):
                    del here[child]
            free = tree.width(region) - self.lanes[region] - self.alarms[region]
            if here and free > 0:
                lanes = list(here.values())
                open_lanes[region] = self.joined(lanes if tree.averages else _chosen(lanes, free))
        return here

    def joined(self, lanes: Iterable[Candidates]) -> Candidates:
        """Put lanes together, and drop the patches for which a code has no digit."""
        both = Candidates([], [])
        for on_i, on_j in lanes:
            both.on_i.extend(on_i[: self.digits - len(both.on_i)])
            both.on_j.extend(on_j[: self.digits - len(both.on_j)])
        return both

    def _test(self, region: int, patches: Candidates) -> bool:
        """Test a lane above a region, if the windows from there up have room for the alarm."""
        tree, pairs = self.tree, min(patches.pairs, self.test_digits)
        needs, below = {}, region
        count = len(self.tests[region]) + 1 + bool(self.alarms[region])
        while (above := tree.parent[below]) != tree.root and count > self.alarms[above]:
            if self.lanes[above] + count > tree.width(above):
                return False
            needs[above], below, count = count, above, len(self.tests[above]) + 1
        if not pairs:
            return False
        for above, count in needs.items():
            self.alarms[above] = count
        lane = self.route(patches.powers(pairs), [region], self.lanes)
        self.tests[region].append(lane)
        self.taken.update(lane.powers)
        return True

    def route(self, powers: dict[int, int], ends: Sequence[int], used: Counter[int]) -> Lane:
        """Give a lane its channels, from its patches up to the regions `ends`."""
        channels: dict[int, int] = {}
        reached: set[int] = set()
        for region in powers:
            while region not in channels and region not in ends:
                above = self.tree.parent[region]
                used[above] += not (self.tree.averages and above in reached)
                channels[region], region = used[above] - 1, above
                reached.add(above)
        return Lane(powers, channels)

    def total(self, lane: Lane, region: int) -> list[Term]:
        """Return the part of a lane's sum that a region holds."""
        if region in lane.powers:
            return digit(region, self.templates, self.templates ** lane.powers[region])
        children = self.tree.windows.get(region, ())
        channels = {lane.channels[child] for child in children if child in lane.channels}
        return [Term(region, channel, 1) for channel in channels]

    def alarm(self, region: int) -> list[Term]:
        """Return the sum of a region's alarms."""
        return [
            Term(region, self.tree.width(region) - 1 - at, 1) for at in range(self.alarms[region])
        ]

    def tested(self) -> tuple[Counter[int], Counter[int]]:
        """Return for each region the pairs tested inside it, and the most that its alarm can be."""
        pairs: Counter[int] = Counter()
        loudest: Counter[int] = Counter()
        for region, window in self.tree.windows.items():
            if self.alarms[region]:
                channels = [0] * self.alarms[region]
                for child in window:
                    sizes = [len(lane.powers) // 2 for lane in self.tests[child]]
                    pairs[region] += pairs[child] + sum(sizes)
                    values = [2 * self.templates**size for size in sizes]
                    for at, value in enumerate(values + [loudest[child]] * bool(loudest[child])):
                        channels[at] = max(channels[at], value)
                loudest[region] = sum(channels)
        return pairs, loudest

    def write(self, wiring: Wiring, last_lanes: Iterable[Lane]) -> None:
        """Write all that lies below the root's convolutions."""
        tree = self.tree
        for lane in (*last_lanes, *(lane for lanes in self.tests.values() for lane in lanes)):
            for region, channel in lane.channels.items():
                wiring.convolve(region, channel, self.total(lane, region))
        for region, above in tree.parent.items():
            if above != tree.root:
                channel = tree.width(above) - 1
                for lane in self.tests[region]:
                    # 2(a + b - n) + 1 is odd, so rounding cannot take it across zero.
                    size = self.templates ** (len(lane.powers) // 2)
                    wiring.convolve(
                        region, channel, times(2, self.total(lane, region)), 1 - 2 * size
                    )
                    channel -= 1
                if self.alarms[region]:
                    wiring.convolve(region, channel, self.alarm(region))


def _chosen(lanes: list[Candidates], count: int) -> list[Candidates]:
    """Choose `count` lanes, for the most pairs and then the most patches."""
    if len(lanes) <= count:
        return lanes
    chosen, on_i, on_j = [], 0, 0
    for _ in range(count):
        sizes = [(on_i + len(each.on_i), on_j + len(each.on_j)) for each in lanes]
        at = max(range(len(lanes)), key=lambda at: (min(sizes[at]), sum(sizes[at])))
        chosen.append(lanes.pop(at))
        on_i, on_j = sizes[at]
    return chosen
