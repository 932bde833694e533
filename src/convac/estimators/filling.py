"""Fill a user's gaps from a fitted distribution, and say how unsure each fill is."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from convac.aliases import Floats, Inputs
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings, Samples
from convac.engine.cpu.threads import torch_on_one_thread
from convac.estimators.conditional import Conditional
from convac.estimators.drawing import draw_gaps, perturbed, values_in_levels, with_numbers
from convac.estimators.fill_trends import extrapolated, trusted
from convac.estimators.joint import Joint
from convac.estimators.shallow.members import Shallow
from convac.estimators.trends import Trend
from convac.model.completion import most_probable
from convac.structure.checks import one_of

METHODS = ("mean", "median", "most-probable", "sample")


@torch_on_one_thread()
def impute(joint: Joint, X: Any, method: str, random: np.random.Generator) -> Samples:
    """Return a copy of `X` with its gaps filled by one of the `METHODS`."""
    one_of("method", method, METHODS)
    readings = _read(joint, X)
    if method == "mean":
        shares, with_far, without_far = _with_and_without_far(joint, readings, _means)
        is_number = joint.fill_ranges and [isinstance(each, Numbers) for each in joint.columns]
        shares = np.where(is_number or False, shares, shares.round())
        return joint.encoding.fill(X, with_far + (1 - shares) * (without_far - with_far))
    shares, far = trusted(joint, readings)
    is_drawn = method == "sample"
    least = random.random(len(shares)) if is_drawn and (shares < 1).any() else 0.5
    readings = readings.without(far & (shares < least)[:, None])
    if method == "median":
        return joint.encoding.fill(X, _estimates(joint, readings, method))
    source = perturbed(joint, random) if is_drawn else joint

    def completed(_: Joint, rows: Readings) -> Floats:
        if is_drawn:
            levels, numbers = draw_gaps(source, rows, random)
            values = values_in_levels(joint, _fillable(joint, rows, levels, random), random)
            return _within_limits(joint, with_numbers(values, numbers))
        return values_in_levels(
            joint, _fillable(joint, rows, _likeliest(joint, rows.inputs), None), None
        )

    def moved(trend: Trend, values: Floats) -> Floats:
        # A trend's error is the model's, so one copy's rows all share it.
        return _possible(trend.column, trend.moved(values, random.normal() if is_drawn else None))

    return joint.encoding.fill(X, extrapolated(joint, readings, completed, moved, is_drawn))


def uncertainty(joint: Joint, X: Any) -> Samples:
    """Return each gap's standard deviation, or the chance that its category is wrong."""
    readings = _read(joint, X)
    shares, figures, others = _with_and_without_far(joint, readings, _uncertainties)
    if (rows := shares[:, 0] < 1).any():
        shares, *means = _with_and_without_far(joint, readings.take(rows), _means)
        both = np.hypot(figures[rows] * np.sqrt(shares), others[rows] * np.sqrt(1 - shares))
        both = np.hypot(both, (means[0] - means[1]) * np.sqrt(shares * (1 - shares)))
        likelier = np.where(shares > 0.5, figures[rows], others[rows])
        figures[rows] = np.where([isinstance(c, Numbers) for c in joint.columns], both, likelier)
    return joint.encoding.laid_out(X, figures, unmodelled=math.nan)


def _likeliest(joint: Joint, x: Inputs) -> Inputs:
    """Return each row's best completion, of the deep networks' and any latent trees'."""
    best = most_probable(joint.models, x, prior=np.exp(joint.log_prior)).cpu().numpy()
    for trees in joint.shallow.trees:
        other = trees.completed(torch.from_numpy(x), None).numpy()
        before, after = (joint.log_over_levels(each).logsumexp(1).numpy() for each in (best, other))
        best[after > before] = other[after > before]
    return best


def _with_and_without_far(
    joint: Joint, readings: Readings, answer: Callable[[Joint, Readings], Floats]
) -> tuple[Floats, Floats, Floats]:
    """Return the (rows, 1) chances that far values are real, and the answers if so and if not."""
    shares, far = trusted(joint, readings)
    with_far = without_far = answer(joint, readings)
    if (rows := shares < 1).any():
        without_far = with_far.copy()
        without_far[rows] = answer(joint, readings.take(rows).without(far[rows]))
    return shares[:, None], with_far, without_far


def _estimates(joint: Joint, readings: Readings, method: str) -> Floats:
    def estimate(found: Conditional) -> Floats:
        is_coarse = joint.shallow.pictures and method == "median"  # there may be millions of gaps
        return (found.on_levels() if is_coarse else found).estimate(method)

    answer = partial(Joint.summaries, summarise=estimate, only_means=method == "mean")
    return extrapolated(joint, readings, answer, Trend.moved)


_means = partial(_estimates, method="mean")


def _uncertainties(joint: Joint, readings: Readings) -> Floats:
    answer = partial(Joint.summaries, summarise=Conditional.uncertainty)
    return extrapolated(joint, readings, answer, lambda trend, _: trend.deviation())


def _within_limits(joint: Joint, values: Floats) -> Floats:
    return values.clip(*joint.fill_ranges.limits.T) if joint.fill_ranges else values


def _possible(column: Numbers, values: Floats) -> Floats:
    """Within its range, a column of a few values has no others."""
    if column.lows != column.highs:
        return values
    nearest = np.array(column.lows)[column.nearest_levels(values)]
    return np.where(values == values.clip(*column.bounds), nearest, values)


def _read(joint: Joint, X: Any) -> Readings:
    inputs, values = joint.fill_encoding.read(X)
    return Readings(
        inputs.reshape(-1, len(joint.columns) and math.prod(joint.encoding.shape)), values
    )


def _fillable(
    joint: Joint, readings: Readings, levels: Inputs, random: np.random.Generator | None
) -> Inputs:
    """Choose again, given the rest of its row, each gap that came out as no real value."""
    again = levels.copy()
    for column, cells in joint.encoding.parts:
        usable = np.append(column.fillable, False)[levels[:, cells].astype(int)]
        again[:, cells][np.isnan(readings.inputs[:, cells]) & ~usable] = np.nan

    def chosen(found: Conditional) -> Floats:
        clocks = 1 if random is None else random.exponential(size=found.chances.shape)
        return np.asarray((found.chances * found.column.fillable / clocks).argmax(1))

    deep = dataclasses.replace(joint, shallow=Shallow())
    redrawn = np.nan_to_num(deep.summaries(readings._replace(inputs=again), chosen))
    return np.where(np.isnan(again), redrawn, again)
