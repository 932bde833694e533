"""Find a number's natural limits: a pile at one end, or a round number that it never passes."""

import math

import numpy as np

from convac.aliases import Floats
from convac.data.columns.column import FEW_ROWS, MANY_VALUES
from convac.data.columns.numbers import Numbers
from convac.estimators.special import ndtr

_PILE_ROWS, _PILE_RATIO = 5, 3
"""An end that so many rows share may be a limit; and is one with so many times its neighbours'."""
_CROSSINGS = 5.0
"""If noise should have taken so many rows past a point and took none, chance is under 1%."""
_HIGHEST_RATING = 10
_SHORT = 1e-3
"""A limit that no row reached is kept off, by this share of the nearest row's distance or less."""
_NEARLY = 0.9
"""A column that comes so near to 1 or 100, and stops, is taken for a share or a percentage."""
_MOST_SECONDS = 9e9
"""From 1970, or of a duration: what fits in 64 bits of nanoseconds."""


def natural_limits(y: Floats, is_integer: bool, held: Floats, means: Floats) -> tuple[float, float]:
    """Return the least and the most that the target can be, either of which may be infinite.

    `means` are the predictions of some `held` targets, by members that did not see those.
    """
    ends = [np.sum(y == each) for each in (y.min(), y.max())]
    if is_integer and y.min() == 1 and y.max() <= _HIGHEST_RATING and min(ends) >= _PILE_ROWS:
        return 1.0, float(y.max())
    noise = float(np.hypot.reduce(held - means, initial=0)) / math.sqrt(len(held) or 1)
    low = -_ceiling(-y, [0], -means, noise)
    if is_integer and y.min() >= 0:  # a count
        low = max(low, 0.0)
    return low + 0.0, _ceiling(y, [0, 1, 100] if y.min() >= 0 else [0, 1], means, noise)


def fill_limits(column: Numbers, y: Floats, held: Floats, means: Floats) -> tuple[float, float]:
    """Return the `natural_limits` of a table's column, which also never changes its sign."""
    low, high = natural_limits(y, bool(column.unit), held, means)
    step = column.notation.step(np.unique(y))
    if column.kind == "date":  # its zero is arbitrary
        low = low if low == y.min() else -math.inf
    elif y.min() >= 0:
        low = max(low, _margin(y.min()), step * (y.min() > 0))
        for whole in (1, 100) if column.kind == "number" else ():
            if _NEARLY * whole <= y.max() <= whole:
                high = min(high, whole - _margin(whole - y.max()))
    elif y.max() <= 0:
        high = min(high, -_margin(-y.max()), -step * (y.max() < 0))
    if column.kind != "number":
        least, most = column.bounds
        return max(low, min(least, -_MOST_SECONDS)), min(high, max(most, _MOST_SECONDS))
    return low, high


def _margin(distance: float) -> float:
    """Return how far to keep off a limit: a power of ten, which gives no row's value away."""
    return 10.0 ** math.floor(math.log10(distance) + math.log10(_SHORT)) if distance else 0.0


def _ceiling(y: Floats, round_numbers: list[float], means: Floats, noise: float) -> float:
    def stops_at(point: float) -> bool:
        return noise > 0 and ndtr((means - point) / noise).mean() * len(y) >= _CROSSINGS

    values, counts = np.unique(y, return_counts=True)
    top = float(values[-1])
    if len(values) == 1:
        return top
    # A limit is stored, so among many values it may not be one that points to a person.
    is_shared = counts[-1] >= _PILE_ROWS if len(values) < MANY_VALUES else counts[-1] > FEW_ROWS
    beyond = (
        top + is_shared * (top - values[-2]) / 2
    )  # on a grid, a row passes half way to the next
    if is_shared and (counts[-1] >= _PILE_RATIO * counts[-4:-1].max() or stops_at(beyond)):
        return top
    limit = next((each for each in round_numbers if each >= top), math.inf)
    is_limit = limit < math.inf and stops_at(max(limit, beyond))
    return limit - _margin(limit - top) if is_limit else math.inf
