"""Columns of numbers, dates and durations.

A network sees only the level of a number. Within its level a number is spread evenly, except for a
small share that reaches out over the level's whole interval with a Cauchy tail, so that no value
has probability zero and a value far out is known as such.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, final

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convac.aliases import Floats, Mask
from convac.data.columns.bins import FAR, cut_into_levels
from convac.data.columns.column import NOT_KNOWN, Cells, Column
from convac.data.columns.dtypes import dense, type_name
from convac.data.columns.notation import Notation, NumberNotation
from convac.data.columns.number_text import is_gap_word, is_limit
from convac.structure.regions import Indices

_TAIL, _TAIL_OF_ONE_VALUE = 1e-3, 1e-6
"""The share of a level that goes to its tail; and of a level that is one exact value."""
INVERSE_SQUARE = 1e8
"""From this distance on, the tail is an inverse square to the last digit."""
_BESIDE = 3
"""So many levels beside an empty stretch are the yardstick of its length."""
_RULED_OUT = 0.03
"""A far group of levels is left out of a mean if it has under this share of the likeliest one.
Smoothing leaves about so much on any group, which would pull the mean between them."""
_SINKHORN_ROUNDS = 30
_FENCE = 1.5
"""Tukey's fence, in interquartile ranges, but counted from the outermost training values."""
_OTHER_UNIT, _CROWDED = 3, 0.25
"""A value so many times smaller than all in training may be in another unit. And a column whose
median is within this share of its range from zero does not change sign."""


class Tails(NamedTuple):
    """Each level's Cauchy tail, whose distribution function is arctan((x - centre) / scale)."""

    centres: Floats
    scales: Floats
    first: Floats
    """That angle where the level's interval starts."""
    angles: Floats
    """How much it grows over the interval."""
    share: Floats
    """The part of the level's probability that is in the tail."""


@final
@dataclass(frozen=True)
class Numbers(Column):
    """Ordered values. Each tuple has an entry per level; a level whose low is its high is exact."""

    HORIZON: ClassVar[float] = 10.0
    """How many training ranges beyond its own a regressor follows a column, at most."""

    notation: Notation
    lows: tuple[float, ...]
    highs: tuple[float, ...]
    means: tuple[float, ...]
    spreads: tuple[float, ...]
    outlying: tuple[bool, ...]
    """Codes such as -99999, which are read but never filled in."""
    unit: float
    """1 for integers, or a day's seconds for days: each multiple has a probability. Else 0."""
    skips_words: bool = False
    """Whether words stood among the numbers in training, and count as missing."""

    def __post_init__(self) -> None:
        sizes = set(map(len, (self.lows, self.highs, self.means, self.spreads, self.outlying)))
        if len(sizes) != 1 or all(self.outlying) or list(self.cuts) != sorted(self.cuts):
            raise ValueError(f"the levels of column {self.name!r} are inconsistent")

    @classmethod
    def of(
        cls,
        name: str,
        dtype: str,
        notation: Notation,
        values: Floats,
        bins: int,
        private: bool = True,
    ) -> "Numbers":
        """Cut the values, of which at least one is present, into about `bins` levels."""
        _refuse_infinity(name, values)
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        step = notation.step(distinct)
        found = cut_into_levels(distinct, counts, bins, step if private else None)
        levels = {field: tuple(each.tolist()) for field, each in found.items()}
        return cls(name, dtype, notation, **levels, unit=step if step >= 1 else 0.0)  # type: ignore[arg-type]

    @property
    def kind(self) -> str:
        return self.notation.kind

    @cached_property
    def fillable(self) -> Mask:
        return ~np.array(self.outlying)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The range of what may be filled in."""
        (starts, ends), half = self.even_part, self.unit / 2
        return starts[self.fillable][0] + half, ends[self.fillable][-1] - half

    @cached_property
    def reach(self) -> tuple[float, float]:
        """How far a mean may go: a level's width past `bounds`, but past no power of ten, nor 0."""
        widths, ends = (np.array(self.highs) - self.lows)[self.fillable], list(self.bounds)
        for side, sign in (0, -1), (-1, 1):
            if ends[side]:
                outward, size = sign * ends[side] > 0, abs(ends[side])
                room = 10.0 ** math.ceil(math.log10(size)) - size if outward else size
                ends[side] += sign * min(widths[side], room)
        return ends[0], ends[1]

    @cached_property
    def magnitude(self) -> float:
        """The largest size within `bounds`. In this unit, squares stay finite."""
        return float(np.abs(self.bounds).max()) or 1.0

    @cached_property
    def horizon(self) -> tuple[float, float]:
        """The values past `fences` that may still be real, and not codes or in another unit."""
        levels, (low, high) = np.flatnonzero(self.fillable), map(float, self.bounds)
        middle, cuts = self.means[levels[len(levels) // 2]], (-math.inf, *self.cuts, math.inf)

        def least(start: float, middle: float, fence: float) -> float:
            farthest = start - self.HORIZON * (high - low)
            if fence > 0:
                return min(fence, max(farthest, start / _OTHER_UNIT))
            return fence if start >= 0 and middle < _CROWDED * (high - low) else farthest

        return (
            max(least(low, middle, self.fences[0][levels[0]]), cuts[levels[0]]),
            min(-least(-high, -middle, -self.fences[1][levels[-1]]), cuts[levels[-1] + 1]),
        )

    @cached_property
    def cuts(self) -> tuple[float, ...]:
        """Where each level after the first begins."""
        pairs = zip(self.highs, self.lows[1:], strict=False)
        return tuple(max(high / 2 + low / 2, math.nextafter(high, low)) for high, low in pairs)

    @cached_property
    def fences(self) -> tuple[list[float], list[float]]:
        """The least and the greatest value that each level answers for. Others are too far out."""
        levels = np.flatnonzero(self.fillable).tolist()
        first, last, quarter = levels[0], levels[-1], len(levels) // 4
        reach = _FENCE * (self.means[levels[-1 - quarter]] - self.means[levels[quarter]])
        lower, upper = list(self.lows), list(self.highs)
        for level in levels:
            lower[level], upper[level] = -math.inf, math.inf
        middle = self.means[levels[len(levels) // 2]]  # a long tail goes on for as far again
        lower[first] = self.lows[first] - max(reach, middle - self.lows[first])
        upper[last] = self.highs[last] + max(reach, self.highs[last] - middle)
        return lower, upper

    def values(self, cells: Cells) -> Floats:
        """Return the cells as numbers, with NaN for a gap."""
        values = self.notation.read(cells := dense(cells))
        _refuse_infinity(self.name, values)
        for cell in cells[np.isnan(values)].dropna().unique() if cells.dtype.kind != "f" else ():
            if not is_gap_word(cell) and (not self.skips_words or is_limit(cell)):
                raise ValueError(
                    f"column {self.name!r} held {self.kind}s in training, and now holds "
                    f"{cell!r:.40}. Correct the cell, or leave it empty"
                )
        return values

    def value(self, cell: Any) -> float:
        is_plain = type(cell) in (int, float) and isinstance(self.notation, NumberNotation)
        return cell if is_plain and math.isfinite(cell) else self.values(pd.Series([cell])).item()

    def level(self, value: float) -> float:
        level, (lower, upper) = bisect_right(self.cuts, value), self.fences
        return level if lower[level] <= value <= upper[level] else NOT_KNOWN + 0 * value

    def nearest_levels(self, values: NDArray[Any]) -> Indices:
        """Return the level whose interval holds each value, however far out. NaN gets the last."""
        return np.searchsorted(self.cuts, values, "right")

    def levels_of(self, values: Floats) -> Floats:
        level = self.nearest_levels(values)
        lower, upper = np.array(self.fences)[:, level]
        is_far = (values < lower) | (values > upper)
        return np.where(np.isnan(values), np.nan, np.where(is_far, NOT_KNOWN, level))

    def decode(self, values: Floats, like: "Cells | None" = None) -> Cells:
        if like is None:
            return self.notation.write(values, self.dtype)
        return self.notation.like(like).write(values, type_name(like))

    def is_blank(self, cell: Any) -> bool:
        return is_gap_word(cell)

    def score(self, values: NDArray[Any]) -> tuple[Floats, Floats]:
        """Return each value's nearest level, and log p(value | that level); for NaN, NaN and 0.

        That is a probability for multiples of `unit` or an exact level, and otherwise a density.
        """
        gaps = np.isnan(values)
        values = np.where(gaps, self.lows[0], values.astype(np.float64))
        level = self.nearest_levels(values)
        (starts, ends), (centres, scales, *_) = self.even_part, self.tails
        log_even, log_tail = self.log_heights
        distance = (values - centres[level]) / scales[level]
        if self.unit:
            step, near = self.unit / scales[level], distance.clip(-INVERSE_SQUARE, INVERSE_SQUARE)
            tail = np.log(np.arctan(step / (1 + near**2 - step**2 / 4)))
            tail -= 2 * np.log(np.maximum(np.abs(distance) / INVERSE_SQUARE, 1))
        else:
            tail = -2 * np.log(np.hypot(1, distance)) - np.log(scales[level])
        even, tail = log_even[level], tail + log_tail[level]
        even = np.where((ends > starts)[level], np.logaddexp(even, tail), even)
        inside = (starts[level] <= values) & (values <= ends[level])
        return np.where(gaps, np.nan, level), np.where(gaps, 0.0, np.where(inside, even, tail))

    def below(self, points: Floats) -> Floats:
        """Return the share of each level that lies below each point, as (*points.shape, levels)."""
        (starts, ends), (centres, scales, first, angles, share) = self.even_part, self.tails
        points = points[..., None]
        even = np.where(ends > starts, (points - starts) / scales, points > starts).clip(0, 1)
        tail = ((np.arctan((points - centres) / scales) - first) / angles).clip(0, 1)
        return np.asarray(even + share * (tail - even))

    @cached_property
    def groups(self) -> Indices:
        """The group of each level. An empty stretch that dwarfs the levels beside it starts one."""
        lows = np.array(self.lows) / 2
        highs = np.array(self.highs) / 2
        at = np.arange(1, self.levels)
        below = highs[at - 1] - lows[np.maximum(at - _BESIDE, 0)]
        above = highs[np.minimum(at + _BESIDE, self.levels) - 1] - lows[at]
        beside = np.minimum(np.where(below, below, np.inf), np.where(above, above, np.inf))
        return np.append(0, ((lows[1:] - highs[:-1]) / FAR > beside).cumsum())

    def estimate(self, probabilities: Floats, method: str) -> Floats:
        weights = self._fillable_shares(probabilities)
        if method == "mean":
            return np.asarray(weights @ self.means, np.float64)
        below = weights.cumsum(1)
        level = (below < 0.5).sum(1)
        chosen = np.arange(len(level)), level
        return self.at_share(level, 1 - (below[chosen] - 0.5) / weights[chosen])

    def uncertainty(self, probabilities: Floats) -> Floats:
        """Return the standard deviation."""
        return self._deviation(self._fillable_shares(probabilities))

    def _deviation(self, weights: Floats) -> Floats:
        means = np.where(self.fillable, self.means, 0)
        spreads = np.where(self.fillable, self.spreads, 0)
        unit = max(np.abs(means).max(), spreads.max()) or 1  # keeps squares finite
        distances = np.hypot(means - (weights @ means)[:, None], spreads) / unit
        return np.asarray(unit * np.sqrt((weights * distances**2).sum(1)))

    def values_in(self, levels: Indices, random: np.random.Generator | None) -> Floats:
        if random is None:
            return np.array(self.means)[levels]
        return self.at_share(levels, random.random(levels.shape))

    def blur(self, counts: Indices, bandwidth: float) -> Floats:
        """Return a Gaussian kernel over the levels, as a matrix whose columns sum to 1.

        Distance is in quantiles, so that a value that many rows share stays sharp; or in tens of
        standard deviations if that is more, so that little crosses an empty stretch. Sinkhorn's
        scaling makes the blur leave the column's own distribution, `counts`, as it is.
        """
        mass = counts[: self.levels].astype(np.float64) + 0.5
        mass /= mass.sum()
        deviation = self._deviation(mass[None] * self.fillable / mass[self.fillable].sum()).item()
        strides = np.diff(self.means) / (10 * deviation or 1)
        places = np.r_[0, np.maximum((mass[1:] + mass[:-1]) / 2, strides.clip(max=1)).cumsum()]
        near = np.exp(-np.square((places[:, None] - places) / bandwidth) / 2)
        scale, matrix = np.ones(self.levels), np.eye(len(counts))
        for _ in range(_SINKHORN_ROUNDS):
            scale = np.sqrt(scale * mass / (near @ scale))
        near *= scale[:, None]
        matrix[: self.levels, : self.levels] = np.where(near > 1e-12, near / near.sum(0), 0)
        return matrix

    def _fillable_shares(self, probabilities: Floats) -> Floats:
        """Leave out the outlying levels, and any far group that is all but ruled out."""
        weights = probabilities * self.fillable
        if self.groups[-1]:
            totals = np.add.reduceat(weights, np.flatnonzero(np.diff(self.groups, prepend=-1)), 1)
            weights *= (totals >= _RULED_OUT * totals.max(1, keepdims=True))[:, self.groups]
        return np.asarray(weights / weights.sum(1, keepdims=True))

    @cached_property
    def boundaries(self) -> Floats:
        """The cuts; with a unit, moved to half way between two of its multiples."""
        cuts = np.array(self.cuts)
        return (np.ceil(cuts / self.unit) - 0.5) * self.unit if self.unit else cuts

    @cached_property
    def even_part(self) -> tuple[Floats, Floats]:
        """Where each level's even part starts and ends.

        Between levels of several values it reaches the cut, unless the gap is wider than the level.
        It never reaches toward a code, which would take it past the column's real values.
        """
        lows, highs, unit = np.array(self.lows), np.array(self.highs), self.unit
        if unit:
            lows, highs = np.ceil(lows / unit) * unit, np.floor(highs / unit) * unit
        down = np.where(np.r_[False, self.fillable[:-1]], highs - lows, 0) + unit / 2
        up = np.where(np.r_[self.fillable[1:], False], highs - lows, 0) + unit / 2
        starts = np.maximum(lows - down, np.r_[-np.inf, self.boundaries])
        return starts, np.minimum(highs + up, np.r_[self.boundaries, np.inf])

    @cached_property
    def tails(self) -> Tails:
        starts, ends = self.even_part
        typical = np.median(np.diff(self.means)) if self.levels > 1 else 1.0
        centres = starts / 2 + ends / 2
        scales = np.where(ends > starts, ends - starts, typical or 1.0)
        bounds = np.r_[-np.inf, self.boundaries, np.inf]
        first, last = (np.arctan((each - centres) / scales) for each in (bounds[:-1], bounds[1:]))
        share = np.where(np.equal(self.lows, self.highs), _TAIL_OF_ONE_VALUE, _TAIL)
        return Tails(centres, scales, first, last - first, share)

    @cached_property
    def log_heights(self) -> tuple[Floats, Floats]:
        """Each level's log-density in its even part, and the log of what scales its tail."""
        (starts, ends), (_, scales, _, angles, share) = self.even_part, self.tails
        widths = np.where(ends > starts, scales / (self.unit or 1), 1)
        return np.log((1 - share) / widths), np.log(share / angles)

    def nearest_possible(self, values: Floats) -> Floats:
        """Return the nearest values that a sample can have."""
        level = self.nearest_levels(values)
        starts, ends = (each[level] for each in self.even_part)
        shares = (values - starts) / np.where(ends > starts, ends - starts, 1)
        return self.at_share(level, shares.clip(0, 1))

    def at_share(self, levels: Indices, share: Floats) -> Floats:
        """Return the value that lies a share of the way through each level's even part."""
        starts, ends = (each[levels] for each in self.even_part)
        values = starts + share * (ends - starts)
        if not self.unit:
            return values
        values = values.clip(starts + self.unit / 2, ends - self.unit / 2)
        return np.asarray(np.floor(values / self.unit + 0.5) * self.unit)


def _refuse_infinity(name: str, values: Floats) -> None:
    if np.isinf(values).any():
        raise ValueError(f"column {name!r} holds infinity. Use NaN for a missing value")
