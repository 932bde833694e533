"""Cut a column's numbers into ordered levels, without storing any that could point to a person."""

from collections.abc import Callable

import numpy as np

from convac.aliases import Floats, Mask
from convac.data.columns.column import FEW_ROWS, MANY_VALUES
from convac.structure.regions import Indices

FAR = 20
"""A jump of this many times the spread beside it sets values apart. Skew rarely makes one."""
_MOST_OUTLYING = 2
"""A column has few codes for gaps. More far values than this are taken to be real."""
_LEAST_RUN = 8
"""Fewer neighbouring values than this can lie close together by chance."""


def cut_into_levels(
    distinct: Floats, counts: Indices, bins: int, step: float | None
) -> dict[str, Floats | Mask]:
    """Return each level's "lows", "highs", "means" and "spreads", and whether it is "outlying".

    Args:
        distinct, counts: The values in order, and how many rows hold each.
        bins: About how many levels to make.
        step: What the values are multiples of, or 0. None for pixels, which are no one's secret.
    """
    apart = outlying(distinct, counts) & (step is not None)
    cuts = _equal_count_cuts(counts, bins) | _jumps(distinct, bins) | apart[1:] | apart[:-1]
    opens = np.r_[True, cuts]
    first, level = np.flatnonzero(opens), opens.cumsum() - 1
    lows = distinct[first]
    highs = np.maximum.reduceat(distinct, first)
    rows = np.bincount(level, counts)
    share = counts / rows[level]
    means = np.bincount(level, share * distinct).clip(lows, highs)
    unit = np.maximum(np.abs(lows), np.abs(highs)).clip(min=1)  # keeps squares finite
    deviation = distinct / unit[level] - (means / unit)[level]
    spreads = unit * np.sqrt(np.bincount(level, share * deviation**2))
    found = np.stack([lows, highs, means, spreads])
    if step is not None and len(distinct) >= MANY_VALUES:
        found = np.where((lows == highs) & (rows > FEW_ROWS), found, _coarsened(found, step))
    return dict(
        zip(("lows", "highs", "means", "spreads"), found, strict=True), outlying=apart[first]
    )


def outlying(distinct: Floats, counts: Indices) -> Mask:
    """Return which values are codes such as -99999: each one exact value, far from all others.

    A far group of different values is real, and so is zero.
    """
    jumps = np.r_[np.inf, np.diff(distinct / 2), np.inf]
    isolation = np.minimum(jumps[1:], jumps[:-1])
    loneliest, found = np.argsort(-isolation, kind="stable"), np.zeros(len(distinct), bool)
    for count in range(1, min(_MOST_OUTLYING, len(distinct) - 2) + 1):
        chosen = loneliest[:count]
        rest = np.delete(distinct, chosen) / 2
        spread = rest[3 * len(rest) // 4] - rest[len(rest) // 4]
        if isolation[chosen[-1]] / FAR > max(spread, (rest[-1] - rest[0]) / FAR):
            found[chosen] |= 2 * counts[chosen].sum() < counts.sum()
    return np.asarray(found & (distinct != 0))


def _equal_count_cuts(counts: Indices, bins: int) -> Mask:
    """Say between which distinct values to cut. A value that fills a bin has one to itself."""
    if len(counts) <= bins:
        return np.ones(len(counts) - 1, dtype=bool)
    # With the k largest counts in bins of their own, the rest share the other bins equally.
    largest = np.sort(counts)[: -bins - 1 : -1]
    sizes = (counts.sum() - largest.cumsum() + largest) / np.arange(bins, 0, -1)
    size = sizes[np.argmax(largest <= sizes)]
    mass, alone = np.minimum(counts, size), counts >= size
    cuts: Mask = np.diff((mass.cumsum() - mass / 2) // size) > 0
    return np.asarray(cuts | alone[1:] | alone[:-1])


def _jumps(distinct: Floats, bins: int) -> Mask:
    """Find the empty stretches that dwarf a bin on either side of them. No bin may span one."""
    run = max(_LEAST_RUN, len(distinct) // bins)
    spans = np.r_[np.full(run, np.inf), distinct[run:] / 2 - distinct[:-run] / 2, [np.inf] * run]
    count = len(distinct) - 1
    beside = np.minimum(spans[:count], spans[len(spans) - count :])
    return np.asarray(np.diff(distinct / 2) / FAR > beside)


def _coarsened(levels: Floats, step: float) -> Floats:
    """Round each level's figures to a tenth of its width or finer, and its edges outward."""
    lows, highs, means, spreads = levels
    between = np.r_[-np.inf, highs[:-1] / 2 + lows[1:] / 2, np.inf]
    room = np.minimum(lows - between[:-1], between[1:] - highs)
    width = np.where(highs > lows, highs / 2 - lows / 2, room / 2)

    def rounded(figures: Floats, direction: Callable[[Floats], Floats]) -> Floats:
        scale = np.minimum(width, np.abs(figures) / 2).clip(min=1e-300)  # no edge crosses zero
        unit = 10 ** np.floor(np.log10(scale / 5))
        return np.asarray(direction(figures / unit) * unit)

    below = np.minimum(rounded(lows, np.floor), np.nextafter(lows, -np.inf)) - step / 2
    above = np.maximum(rounded(highs, np.ceil), np.nextafter(highs, np.inf)) + step / 2
    below, above = np.maximum(below, between[:-1]), np.minimum(above, between[1:])
    # One value that is round already, such as 0, would get a sliver with no bound on its density.
    is_round = (rounded(lows, np.floor) == rounded(highs, np.ceil)) & (step == 0)
    below, above = np.where(is_round, lows, below), np.where(is_round, highs, above)
    means = rounded(means, np.round).clip(below, above)
    return np.stack([below, above, means, rounded(spreads, np.round)])
