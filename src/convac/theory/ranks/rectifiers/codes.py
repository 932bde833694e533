"""Lower bounds without sharing: compare codes of patches on I with codes of patches on J.

Read m patches' templates as the digits of a number below n = T^m, their *code*. Take a code a on I
and a code b on J, and test a + b < n. That matrix is triangular with ones on its antidiagonal, so
its rank is n, and each pair of patches that some test compares multiplies the rank by T.

The sum a + b is linear in the features and never negative, so it passes ReLUs unchanged. The
channels that carry it are its *lane*. A mean adds a window's regions in one channel. A maximum
cannot add, so each region takes a channel of its own, and the next convolution adds those.

Tests below the root raise alarms. The root has no ReLU after it, so it ends in one of three ways:
`_largest_of_all`, `_ladder` or `_sum_of_groups`.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, final

from convac.theory.ranks.rectifiers.wiring import Term, Tree, Wiring, digit, times
from convac.theory.ranks.rectifiers.witness import Construction
from convac.theory.text import readable

_ROUNDS = 8
"""Each round routes at most one more lane through a region. Few networks have room for more."""
_PATIENCE = (1, 6)
"""How many pairs a lane gathers before it is tested. Testing early frees channels, and testing late
leaves fewer patches unpaired."""


class Patches(NamedTuple):
    """The patches of each side that a lane can bring to some region."""

    on_i: list[int]
    on_j: list[int]

    @property
    def pairs(self) -> int:
        return min(len(self.on_i), len(self.on_j))

    def powers(self, pairs: int, lowest: int = 0) -> dict[int, int]:
        """Give the first patches of both sides their places in the two codes."""
        return {patch: lowest + at for side in self for at, patch in enumerate(side[:pairs])}


class Lane(NamedTuple):
    powers: dict[int, int]
    """The place of each patch's digit."""
    channels: dict[int, int]
    """For each region on the way, its channel in the window above it."""


def compared_codes(
    tree: Tree, sides: Sequence[int | None], templates: int, precision: float
) -> Iterator[Construction]:
    """Yield constructions in which no value passes `precision`.

    `sides` has 0 for a patch of I, 1 for one of J, and None for one that has a single template.
    """
    for patience in (None, *_PATIENCE):
        routing = _Routing(tree, sides, templates, precision)
        if patience and not routing.add_tests(patience):
            return
        arriving = routing.gather(None)
        if not tree.averages and (largest := _largest_of_all(routing, arriving)):
            yield largest
        if not tree.averages and not patience:
            yield _ladder(routing, arriving)
        for groups in _groupings(tree):
            yield _sum_of_groups(routing, arriving, groups)


@final
class _Routing:
    """The tests below the root, and the channels that they take.

    In a window, lanes take channels from the first up, and alarms from the last down.
    """

    def __init__(
        self, tree: Tree, sides: Sequence[int | None], templates: int, precision: float
    ) -> None:
        self.tree, self.sides, self.templates, self.precision = tree, sides, templates, precision
        self.digits = self.test_digits = self.most_digits(4)
        if not tree.averages:  # alarms and the root's codes will share one number
            self.test_digits = self.most_digits(math.sqrt(precision))
        self.taken: set[int] = set()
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

    def gather(self, patience: int | None) -> dict[int, Patches]:
        """Take one lane up each region, and return what reaches the root's children.

        A lane is tested once it has `patience` pairs or no patch to spare; with None, never.
        """
        tree, open_lanes = self.tree, {}
        for patch, side in enumerate(self.sides):
            if side is not None and patch not in self.taken:
                open_lanes[patch] = Patches([], [patch]) if side else Patches([patch], [])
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
                open_lanes[region] = self.joined(lanes if tree.averages else _best(lanes, free))
        return here

    def joined(self, lanes: Iterable[Patches]) -> Patches:
        both = Patches([], [])
        for on_i, on_j in lanes:
            both.on_i.extend(on_i[: self.digits - len(both.on_i)])
            both.on_j.extend(on_j[: self.digits - len(both.on_j)])
        return both

    def _test(self, region: int, patches: Patches) -> bool:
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


def _best(lanes: list[Patches], count: int) -> list[Patches]:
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


def _largest_of_all(routing: _Routing, arriving: dict[int, Patches]) -> Construction | None:
    """End a max pooling network with h = B - min(B, the largest of the root's children's values).

    One child brings a code u < B of spare patches on I, and another a code v < B of those on J. To
    that, each child adds B (a + b - (n - 1)) for its own last test, and B n times its alarms. So a
    failure gives h = 0, the matrix is block triangular, and each block on the antidiagonal is
    B - max(u, v). Subtracting each row of that from the one before leaves a triangle: rank B.
    """
    tree, templates = routing.tree, routing.templates
    window, (tested, loudest) = tree.windows[tree.root], routing.tested()
    inside, can_clamp = sum(tested[child] for child in window), tree.width(tree.root) > 1
    if (inside and not can_clamp) or max(loudest.values(), default=0) + 2 > routing.precision:
        return None
    lanes = {child: arriving.get(child, Patches([], [])) for child in window}
    room = {child: routing.most_digits(loudest[child] + 2) for child in window}
    pairs = {child: min(lanes[child].pairs, room[child]) * can_clamp for child in window}
    spare = [
        sorted(window, key=lambda child: pairs[child] - len(lanes[child][side]))[:2]
        for side in (0, 1)
    ]
    free = min(room[child] - pairs[child] for child in window)
    options = [
        (min(free, len(lanes[u].on_i) - pairs[u], len(lanes[v].on_j) - pairs[v]), u, v)
        for u in spare[0]
        for v in spare[1]
        if u != v
    ]
    across, u, v = max(options, default=(0, window[0], window[0]))
    powers = {child: lanes[child].powers(pairs[child], across) for child in window}
    for child, side in (u, 0), (v, 1):
        spares = lanes[child][side][pairs[child] :][:across]
        powers[child] |= {patch: at for at, patch in enumerate(spares)}
    count = inside + sum(pairs.values()) + across
    reason = (
        f"{count:,} patches of I are compared with as many of J, and h is zero unless every "
        "comparison passes. On those patches the matrix is block triangular, and has full rank."
    )
    write = partial(_write_largest, routing, powers, pairs, templates**across)
    return Construction(templates**count, "compared codes", reason, write)


def _write_largest(
    routing: _Routing,
    powers: dict[int, dict[int, int]],
    pairs: dict[int, int],
    top: int,
    wiring: Wiring,
) -> None:
    used = routing.lanes.copy()
    lanes = {child: routing.route(each, [child], used) for child, each in powers.items()}
    routing.write(wiring, lanes.values())
    values = {}
    for child, lane in lanes.items():
        size = top * routing.templates ** pairs[child]
        values[child] = routing.total(lane, child) + times(size, routing.alarm(child)), top - size
    wiring.clamp(values, top)


def _ladder(routing: _Routing, arriving: dict[int, Patches]) -> Construction:
    """End with h = B - max(u, v), where k children set u and k others set v: for wide windows.

    Child number j of either side gives relu(k a - j) for its code a. So u and v each take all of
    the same k (n - 1) + 1 values, and that is the rank, as in `_largest_of_all`.
    """
    leaning = sorted(arriving, key=lambda at: len(arriving[at].on_j) - len(arriving[at].on_i))
    rungs = list(zip(leaning[: len(leaning) // 2], reversed(leaning), strict=False))
    count, digits, rank, fewest = 0, 0, 1, routing.most_digits(2 * len(rungs) + 1)
    for at, (u, v) in enumerate(rungs, 1):
        fewest = min(fewest, len(arriving[u].on_i), len(arriving[v].on_j))
        if (found := at * (routing.templates**fewest - 1) + 1) > rank:
            count, digits, rank = at, fewest, found
    powers = {
        child: (step, {patch: at for at, patch in enumerate(arriving[child][side][:digits])})
        for step, rung in enumerate(rungs[:count])
        for side, child in enumerate(rung)
    }
    reason = (
        f"h is a constant less max(u, v), where I sets u and J sets v, each to any of "
        f"{readable(rank)} values. The differences of its rows form a triangle."
    )
    return Construction(
        rank, "compared codes", reason, partial(_write_ladder, routing, powers, rank)
    )


def _write_ladder(
    routing: _Routing, powers: dict[int, tuple[int, dict[int, int]]], top: int, wiring: Wiring
) -> None:
    used = routing.lanes.copy()
    lanes = {child: routing.route(each, [child], used) for child, (_, each) in powers.items()}
    routing.write(wiring, lanes.values())
    values = {
        child: (times(len(lanes) // 2, routing.total(lane, child)), -powers[child][0])
        for child, lane in lanes.items()
    }
    wiring.clamp(values, top)


def _groupings(tree: Tree) -> Iterator[dict[int, list[int]]]:
    """Yield ways to deal the root's children to convolutions: each to its own, or by the kernel."""
    window = tree.windows[tree.root]
    yield {child: [child] for child in window}
    link = tree.architecture.plan.levels[-1].first_link
    if (neighbours := link.first_step.neighbours) is not None:
        children = tree.architecture.geometry.regions.child[link.edges]
        left, groups = set(window), {}
        for row in (-(neighbours >= 0).sum(1)).argsort(kind="stable").tolist():
            covered = children[neighbours[row][neighbours[row] >= 0]].tolist()
            if left.issuperset(covered):
                left.difference_update(covered)
                groups[int(children[row])] = covered
        yield groups | {child: [child] for child in left}


def _sum_of_groups(
    routing: _Routing, arriving: dict[int, Patches], groups: dict[int, list[int]]
) -> Construction:
    """End with h = c + the sum over groups of g = relu(2(n - a - b) - 1 - 4n alarms).

    Each g is a triangular matrix G of its own patches, and 1' G^-1 1 is 1 or -1. A combination of
    rows matters through its marginal on each group, and all marginals have the same sum s. If it
    vanishes, each marginal times its G is a constant, which is s or -s. These and c s add up to
    zero, and c is above the number of groups, so s = 0. So the rank is the marginals' dimension,
    1 + sum(size of G - 1). If two other groups add a digit of I and one of J, that borders the
    matrix with ones, and gives one more.
    """
    tree, templates = routing.tree, routing.templates
    tested = routing.tested()[0]
    lanes = {
        reader: routing.joined(arriving[child] for child in group if child in arriving)
        for reader, group in groups.items()
    }
    most = routing.most_digits(2 + 2 * sum(bool(lane.pairs) for lane in lanes.values()))
    last = {reader: min(lane.pairs, most) for reader, lane in lanes.items()}
    counts = {
        reader: last[reader] + sum(tested[child] for child in group)
        for reader, group in groups.items()
    }
    chosen = sorted(filter(counts.get, groups), key=lambda reader: -counts[reader])
    if not tree.averages:  # a maximum adds only across channels
        chosen = chosen[: tree.width(tree.root)]
    powers = {reader: lanes[reader].powers(last[reader]) for reader in chosen}
    border = {
        reader: {lanes[reader][side][0]: 0}
        for side in (0, 1)
        for reader in [each for each in groups if lanes[each][side] and not counts[each]][:1]
    }
    if len(border) < 2 or not tree.averages:
        border = {}
    rank = 1 + sum(templates ** counts[reader] - 1 for reader in chosen) + bool(border)
    pairs = sum(counts[reader] for reader in chosen)
    reason = (
        f"h adds up {len(chosen):,} of the last window's regions. Each compares patches of I with "
        f"as many of J, {pairs:,} pairs in all, and is zero unless "
        "its comparisons pass. So each is triangular, and their ranks add, but for the constants."
    )
    write = partial(_write_sum, routing, groups, powers, border)
    return Construction(rank, "compared codes", reason, write)


def _write_sum(
    routing: _Routing,
    groups: dict[int, list[int]],
    powers: dict[int, dict[int, int]],
    border: dict[int, dict[int, int]],
    wiring: Wiring,
) -> None:
    used = routing.lanes.copy()
    lanes = {at: routing.route(each, groups[at], used) for at, each in (powers | border).items()}
    routing.write(wiring, lanes.values())
    for number, (reader, lane) in enumerate(lanes.items()):
        channel = 0 if routing.tree.averages else number
        total = [term for child in groups[reader] for term in routing.total(lane, child)]
        alarms = [term for child in groups[reader] for term in routing.alarm(child)]
        if reader in border:
            wiring.convolve(reader, channel, total)
        else:
            size = routing.templates ** (len(lane.powers) // 2)
            wiring.convolve(
                reader, channel, times(-2, total) + times(-4 * size, alarms), 2 * size - 1
            )
    channels = range(1 if routing.tree.averages else len(lanes))
    wiring.output(dict.fromkeys(channels, 1), len(powers) + 1)
