"""Lower bounds without sharing: compare codes of patches on I with codes of patches on J.

With T templates, read m patches' digits as a number below n = T^m, their *code*. Take a code a on I
and a code b on J, and test a + b < n. For n = 3, with a row for each a, its matrix is

    1 1 1
    1 1 0
    1 0 0

That triangle has rank n, so each pair of patches that some test compares multiplies the rank by T.

`lanes` brings the codes together, and tests them below the root. No ReLU follows the root's window,
so a network cannot end in one more such test. This file has three other endings, each with its
proof: `_largest_of_all`, `_ladder` and `_sum_of_groups`.
"""

from collections.abc import Iterator
from functools import partial

from convac.theory.ranks.rectifiers.lanes import Candidates, Routing
from convac.theory.ranks.rectifiers.trees import PatchSides, WindowTree
from convac.theory.ranks.rectifiers.wiring import Wiring, times
from convac.theory.ranks.rectifiers.witness import Construction, largest_of_two

_METHOD = "compared codes"
_PATIENCE = (1, 6)
"""How many pairs a lane gathers before it is tested. Testing early frees channels, and testing late
leaves fewer patches unpaired."""


def compared_codes(
    tree: WindowTree, sides: PatchSides, templates: int, precision: float
) -> Iterator[Construction]:
    """Yield constructions in which no value passes `precision`."""
    for patience in (None, *_PATIENCE):
        routing = Routing(tree, sides, templates, precision)
        if patience and not routing.add_tests(patience):
            return
        arriving = routing.gather(None)
        if not tree.averages and (largest := _largest_of_all(routing, arriving)):
            yield largest
        if not tree.averages and not patience:
            yield _ladder(routing, arriving)
        for groups in _groupings(tree):
            yield _sum_of_groups(routing, arriving, groups)


def _largest_of_all(routing: Routing, arriving: dict[int, Candidates]) -> Construction | None:
    """End a max pooling network with h = B - min(B, the largest of the root's children's values).

    One child brings a code u < B of spare patches on I, and another a code v < B of those on J. To
    that, each child adds B (a + b - (n - 1)) for its own last test, and B n times its alarms. If
    any test fails, some value is at least B, and h = 0: so the matrix is block triangular. On its
    antidiagonal every a + b is n - 1, and the block is B - max(u, v), of rank B (`largest_of_two`).
    """
    tree, templates = routing.tree, routing.templates
    window, (tested, loudest) = tree.windows[tree.root], routing.tested()
    inside, can_clamp = sum(tested[child] for child in window), tree.width(tree.root) > 1
    if (inside and not can_clamp) or max(loudest.values(), default=0) + 2 > routing.precision:
        return None
    lanes = {child: arriving.get(child, Candidates([], [])) for child in window}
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
    return Construction(templates**count, _METHOD, reason, write)


def _write_largest(
    routing: Routing,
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


def _ladder(routing: Routing, arriving: dict[int, Candidates]) -> Construction:
    """End with h = B - max(u, v), where k children set u and k others set v: for wide windows.

    Child number j of either side gives relu(k a - j) for its code a. So u and v each take all of
    the same k (n - 1) + 1 values, and that is the rank (`largest_of_two`).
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
    return largest_of_two(rank, _METHOD, partial(_write_ladder, routing, powers, rank))


def _write_ladder(
    routing: Routing, powers: dict[int, tuple[int, dict[int, int]]], top: int, wiring: Wiring
) -> None:
    used = routing.lanes.copy()
    lanes = {child: routing.route(each, [child], used) for child, (_, each) in powers.items()}
    routing.write(wiring, lanes.values())
    values = {
        child: (times(len(lanes) // 2, routing.total(lane, child)), -powers[child][0])
        for child, lane in lanes.items()
    }
    wiring.clamp(values, top)


def _groupings(tree: WindowTree) -> Iterator[dict[int, list[int]]]:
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
    routing: Routing, arriving: dict[int, Candidates], groups: dict[int, list[int]]
) -> Construction:
    """End with h = c + the sum over groups of g = relu(2(n - a - b) - 1 - 4n alarms).

    Each g is a triangular matrix G_k over its own patches. The entries of its inverse add up to 1
    or -1, since G_k is a Kronecker product of triangles of ones, and one of the odd numbers.

    Take a combination of h's rows. Sum its coefficients over all groups but k, to get the marginal
    m_k; every marginal adds up to the same s. The combination is c s + sum(m_k G_k), and each term
    depends on other patches of J. So if it is zero, each m_k G_k is a constant, and by the sum of
    the inverse that is s or -s. But c is above the number of groups, so s = 0, and every m_k = 0.
    The rank is therefore the dimension of the marginals, 1 + sum(size of G_k - 1).

    If two other groups add a digit of I and one of J, that borders the matrix, and gives one more.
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
    return Construction(rank, _METHOD, reason, write)


def _write_sum(
    routing: Routing,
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
