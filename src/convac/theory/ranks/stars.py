"""Stars: lower bounds that lose little to rounding, and that count skipped channels.

A *star* of size d on side I is a set of matrices with one column and d independent rows; on side J
it has one row. A region's channels, as matrices of I against J, are replaced by a direct sum of
stars, in a way that cannot raise the network's rank. The network is linear in each region's value,
so its rank is then a sum over the choices of one star in each child of a window. Each choice gives
a small *piece*, whose channels have rank one, and which splits into stars again. At the root, each
star has rank one.

Without sharing, each term of that sum may set the remaining weights for itself, since almost all
weights reach the largest rank of every term at once. Then a star can also say which channels it
holds, and those still count after they skip a convolution.
"""

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import NamedTuple, TypeAlias

ALL = 2**30
"""More than any number of channels."""


class Held(NamedTuple):
    """The channels of one group that a star or a piece holds. The others vanish on it."""

    channels: int
    rooms: tuple[int, int]
    """On each side, they add to the rank of the older groups, one each, until it is this large.

    So it is with channels that are drawn after those, from a family that spans so much.
    """
    edges: int = 0
    """If not 0, they were dealt evenly to so many of a star's rows, and no older group is held."""


NONE = Held(0, (1, 1))


class Star(NamedTuple):
    shape: tuple[int, int]
    """Its independent rows and columns. One of the two is 1."""
    groups: tuple[Held, ...] = ()
    """What it holds of each group, newest first."""


Stars: TypeAlias = Mapping[Star, int | Fraction]
"""How many there are of each kind, on average over some random choices."""


def oriented(side: int, size: int) -> tuple[int, int]:
    return (1, size) if side else (size, 1)


def worth(stars: Stars) -> float:
    """Return the key by which to choose among claims, as `Flow.worth` does, but as a logarithm."""
    logarithms = [math.log(n.numerator) - math.log(n.denominator) for n in stars.values()]
    top = max(logarithms)
    pairs = zip(stars, logarithms, strict=True)
    return top + math.log(sum(math.exp(n - top) * max(star.shape) ** 0.5 for star, n in pairs))


@functools.lru_cache(2**14)
def in_common(
    first: Held, second: Held, size: int, most: int, is_newest: bool
) -> tuple[tuple[Held, int], ...]:
    """Multiply what two stars hold of one group of this size; return each result with its chance.

    Renumbering the group's channels under one star is a choice of weights. Do so at random: some
    numbering reaches the average rank. Chances are out of `outcomes(size)`. Rooms stop at `most`.

    The newest group was dealt out to the stars of one piece in each child. Their table of expected
    overlaps has integer sums, so it is an average of tables that only round each entry up or down.
    """
    if not first.channels or not second.channels:
        return ((NONE, outcomes(size)),)
    rows, columns = (min(most, a * b) for a, b in zip(first.rooms, second.rooms, strict=True))
    # Of channels that were dealt evenly, a random part is not. Keep one to a row.
    first, second = (
        Held(this.edges, this.rooms)
        if this.edges and (that.edges or that.channels < size)
        else this
        for this, that in ((first, second), (second, first))
    )
    fewer, more = sorted((first.channels, second.channels))
    if more == size:
        return ((_capped(fewer, rows, columns, first.edges + second.edges), outcomes(size)),)
    if is_newest:
        both, rest = divmod(fewer * more, size)
        shares = [(both, size - rest), *[(both + 1, rest)] * bool(rest)]
        return tuple((_capped(n, rows, columns), s * outcomes(size) // size) for n, s in shares)
    ways = (
        (both, math.comb(more, both) * math.comb(size - more, fewer - both))
        for both in range(max(0, fewer + more - size), fewer + 1)
    )
    unit = outcomes(size) // math.comb(size, fewer)
    return tuple((_capped(both, rows, columns), way * unit) for both, way in ways)


@functools.lru_cache(2**8)
def outcomes(size: int) -> int:
    """Return a multiple of the number of ways to choose any number of a group's channels."""
    return math.lcm(*range(1, size + 1))


def _capped(channels: int, rows: int, columns: int, edges: int = 0) -> Held:
    return Held(channels, (rows, columns), edges) if channels else NONE


class _Growing(NamedTuple):
    """A star, while channels are dealt to it."""

    size: int
    channels: tuple[int, ...]


@functools.lru_cache(2**16)
def split(piece: tuple[Held, ...], kept: int) -> dict[Star, int]:
    """Split a piece with these groups into stars that remember their `kept` newest groups.

    Setting the weights that read a group to zero drops it, which now and then leaves more.
    """
    ends = [group + 1 for group, held in enumerate(piece) if held.channels]
    return max((_split(piece[:end], kept) for end in reversed(ends)), key=worth)


def _split(piece: tuple[Held, ...], kept: int) -> dict[Star, int]:
    """Say that rows are the more plentiful.

    Channels with independent rows and columns start a star each. Further channels with independent
    rows copy the column of one of those. A new channel can copy any column, by its weights on side
    J. So can one of the oldest group within its group: those that start stars span all that the
    group did in any region below, so the newer groups lose nothing. The rest of the new channels
    copy a row as well; the rest of the older ones are dropped.
    """
    oldest, everything = len(piece) - 1, range(len(piece))
    totals = [sum(_independent(piece, (side,), everything)) for side in (0, 1)]
    side = int(totals[1] > totals[0])
    if piece[0].rooms[1 - side] == 1:  # it is a star as it stands
        return {Star(oriented(side, totals[side]), (*piece, *[NONE] * kept)[:kept]): 1}

    firsts = _independent(piece, (0, 1), everything)
    chosen = _independent(piece, (side,), sorted({0, oldest}), firsts)
    stars = Counter(
        {
            _Growing(1, tuple(int(g == group) for g in everything)): n
            for group, n in enumerate(firsts)
        }
    )
    if oldest:
        _deal(stars, chosen[-1] - firsts[-1], oldest, 1, lambda star: star.channels[-1] > 0)
    _deal(stars, chosen[0] - firsts[0], 0, 1, lambda _: True)
    if kept:
        _deal(stars, piece[0].channels - chosen[0], 0, 0, lambda s: not any(s.channels[1:kept]))

    found: Counter[Star] = Counter()
    for (size, channels), count in (+stars).items():
        groups = tuple(_held(side, size, each) for each in (*channels, *[0] * kept)[:kept])
        found[Star(oriented(side, size), groups)] += count
    return dict(found)


def _held(side: int, size: int, channels: int) -> Held:
    if channels > size > 1:
        return Held(channels, oriented(side, size), size)
    return _capped(channels, *oriented(side, ALL if size > 1 else 1))


def _independent(
    piece: tuple[Held, ...],
    sides: tuple[int, ...],
    groups: range | list[int],
    start: list[int] | None = None,
) -> list[int]:
    """Add channels of some groups, oldest first, while all stay independent on these sides."""
    counts = start.copy() if start else [0] * len(piece)
    rooms = [min(held.rooms[side] for side in sides) for held in piece]
    for group in reversed(groups):
        limits = (rooms[g] - sum(counts[g:]) for g in range(group + 1) if counts[g] or g == group)
        counts[group] += max(0, min(piece[group].channels - counts[group], *limits))
    return counts


def _deal(
    stars: Counter[_Growing], spare: int, group: int, rows: int, takes: Callable[[_Growing], bool]
) -> None:
    """Deal channels of a group evenly to the stars that take them; each brings `rows` rows."""

    def level(star: _Growing) -> int:
        return star.size if rows else star.channels[group]

    def give(star: _Growing, count: int, channels: int) -> None:
        held = tuple(each + channels * (g == group) for g, each in enumerate(star.channels))
        stars[star] -= count
        stars[_Growing(star.size + channels * rows, held)] += count

    while spare and (takers := {star: n for star, n in stars.items() if n and takes(star)}):
        low, *higher = sorted(set(map(level, takers)))
        lowest = {star: count for star, count in takers.items() if level(star) == low}
        step = max(1, min(spare // sum(lowest.values()), *(each - low for each in higher), spare))
        for star, count in lowest.items():
            served = min(count, spare // step)
            give(star, served, step)
            spare -= served * step
