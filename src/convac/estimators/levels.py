"""From a distribution over a column's levels to the column's own values, and back.

A network sees only the level of a number. Within its level a number is spread evenly, except for a
small share that reaches out over the level's whole interval with a Cauchy tail, so that no value
has probability zero and a value far out is known as such.
"""

import numpy as np
from numpy.typing import NDArray

from convac.data.schema_kinds import Column
from convac.data.schema_numbers import Floats, Numbers

_TAIL, _TAIL_OF_ONE_VALUE = 1e-3, 1e-6
_FAR = 1e8
"""From this distance on, the tail is an inverse square to the last digit."""


def estimate(column: Column, probabilities: Floats, method: str) -> Floats:
    """Return the mean or median of a number, or a category's likeliest level, from (cells, V)."""
    if not isinstance(column, Numbers):
        return np.asarray(probabilities.argmax(1), np.float64)
    weights = _without_sentinels(column, probabilities)
    if method == "mean":
        return np.asarray(weights @ column.means, np.float64)
    below = weights.cumsum(1)
    level = (below < 0.5).sum(1)
    chosen = np.arange(len(level)), level
    return _at_share(column, level, 1 - (below[chosen] - 0.5) / weights[chosen])


def uncertainty(column: Column, probabilities: Floats) -> Floats:
    """Return a number's standard deviation, or the chance that the likeliest category is wrong."""
    if not isinstance(column, Numbers):
        doubt: Floats = 1 - probabilities.max(1) / probabilities.sum(1)
        return doubt
    weights, means = _without_sentinels(column, probabilities), np.array(column.means)
    unit = max(np.abs(means).max(), *column.spreads) or 1  # keeps squares finite
    distances = np.hypot(means - (weights @ means)[:, None], column.spreads) / unit
    std: Floats = unit * np.sqrt((weights * distances**2).sum(1))
    return std


def value_of(
    column: Column, levels: NDArray[np.int64], random: np.random.Generator | None
) -> Floats:
    """Return each level's mean, or a draw from its even part. A category's value is its level."""
    if not isinstance(column, Numbers):
        return levels.astype(np.float64)
    if random is None:
        return np.array(column.means)[levels]
    return _at_share(column, levels, random.random(levels.shape))


def log_within_level(column: Numbers, values: Floats) -> Floats:
    """Return log p(value | its level), and 0 for NaN.

    That is a probability for a whole number or an exact level's value, and otherwise a density.
    """
    gaps = np.isnan(values)
    values = np.where(gaps, column.lows[0], values.astype(np.float64))
    level = np.searchsorted(column.cuts, values, "right")
    starts, ends = _even_part(column)
    bounds = np.r_[-np.inf, _boundaries(column), np.inf]
    centres = starts / 2 + ends / 2
    scales = np.where(ends > starts, ends - starts, _typical_step(column))
    mass = np.arctan((bounds[1:] - centres) / scales) - np.arctan((bounds[:-1] - centres) / scales)
    distance = (values - centres[level]) / scales[level]
    if column.whole:
        step = 1 / scales[level]
        near = distance.clip(-_FAR, _FAR)
        tail = np.log(np.arctan(step / (1 + near**2 - step**2 / 4)))
        tail -= 2 * np.log(np.maximum(np.abs(distance) / _FAR, 1))
    else:
        tail = -2 * np.log(np.hypot(1, distance)) - np.log(scales[level])
    share = np.where(np.equal(column.lows, column.highs), _TAIL_OF_ONE_VALUE, _TAIL)
    tail += np.log(share / mass)[level]
    even = np.log((1 - share) / np.where(ends > starts, ends - starts, 1))[level]
    even = np.where((ends > starts)[level], np.logaddexp(even, tail), even)
    inside = (starts[level] <= values) & (values <= ends[level])
    return np.where(gaps, 0.0, np.where(inside, even, tail))


def blur_matrix(column: Column, counts: NDArray[np.int64], bandwidth: float) -> Floats:
    """Return the matrix that spreads each level's count over the neighbouring numbers.

    Distance is in quantiles, so that a value that many rows share stays sharp; or in tens of
    standard deviations if that is more, so that little crosses an empty stretch. Sinkhorn's scaling
    makes the blur leave the column's own distribution, `counts`, as it is.
    """
    matrix = np.eye(len(counts))
    if isinstance(column, Numbers):
        mass = counts[: column.levels].astype(np.float64) + 0.5
        mass /= mass.sum()
        strides = np.diff(column.means) / (10 * uncertainty(column, mass[None]).item() or 1)
        places = np.r_[0, np.maximum((mass[1:] + mass[:-1]) / 2, strides.clip(max=1)).cumsum()]
        near = np.exp(-np.square((places[:, None] - places) / bandwidth) / 2)
        scale = np.ones(column.levels)
        for _ in range(30):
            scale = np.sqrt(scale * mass / (near @ scale))
        near *= scale[:, None]
        matrix[: column.levels, : column.levels] = np.where(near > 1e-12, near / near.sum(0), 0)
    return matrix


def _without_sentinels(column: Numbers, probabilities: Floats) -> Floats:
    weights = probabilities[:, : column.levels] * ~np.array(column.outlying)
    shares: Floats = weights / weights.sum(1, keepdims=True)
    return shares


def _boundaries(column: Numbers) -> Floats:
    """Return the cuts; for whole numbers, moved to half way between two of them."""
    return np.ceil(column.cuts) - 0.5 if column.whole else np.array(column.cuts)


def _even_part(column: Numbers) -> tuple[Floats, Floats]:
    """Return where each level's even part starts and ends.

    Between two levels of several values it reaches the cut, unless the gap is wider than the level.
    """
    margin = 0.5 * column.whole
    lows, highs = np.array(column.lows), np.array(column.highs)
    reach, cuts = highs - lows, _boundaries(column)
    starts = np.maximum(lows - reach - margin, np.r_[lows[0] - margin, cuts])
    ends = np.minimum(highs + reach + margin, np.r_[cuts, highs[-1] + margin])
    return starts, ends


def _typical_step(column: Numbers) -> float:
    return float(np.median(np.diff(column.means))) if column.levels > 1 else 1.0


def _at_share(column: Numbers, levels: NDArray[np.int64], share: Floats) -> Floats:
    starts, ends = _even_part(column)
    values = starts[levels] + share * (ends - starts)[levels]
    return np.floor(values + 0.5).clip(column.lows[0], column.highs[-1]) if column.whole else values
