"""A density's log-likelihood, as ONNX nodes."""

import math
from collections.abc import Sequence

import numpy as np

from convac.aliases import Floats
from convac.data.columns.categories import LOG_UNSEEN, Categories
from convac.data.columns.column import Column
from convac.data.columns.numbers import INVERSE_SQUARE, Numbers
from convac.estimators.joint import Joint
from convac.storage.onnx.algebras import Logs
from convac.storage.onnx.graph import Symbol, concatenate
from convac.storage.onnx.inputs import NOT_SUPPLIED, GraphInput
from convac.storage.onnx.latent_trees import trees_log_probability
from convac.storage.onnx.networks import network_scores
from convac.storage.onnx.shallow import components
from convac.storage.onnx.tables import look_up

_SMALL_ANGLE = 1e-6
"""Below this, an arc tangent equals its argument to twelve digits."""


def log_likelihood(joint: Joint, given: GraphInput) -> Symbol:
    """Return what `joint.log_likelihood` does, as (batch,)."""
    weights, columns = joint.shallow.weights.tolist(), joint.columns
    within = _within_levels(columns, given)
    deep = [network_scores(each, given.inputs).size.reshape(-1, 1) for each in joint.models]
    trees = [trees_log_probability(each, given.inputs) for each in joint.shallow.trees]
    first, *others = joint.shallow.tree_weights.log().tolist()
    shares = np.array([first - math.log(len(deep))] * len(deep) + others)
    kinds = [Logs(concatenate(deep + trees, 1) + shares).sum(1).size + math.log(weights[0])]
    for member, weight in zip(joint.shallow.gaussians, weights[1:], strict=True):
        if weight:
            found, smooth = components(member, given), member.view.smooth
            units = np.log([getattr(columns[at], "unit", 0) or 1 for at in smooth.tolist()])
            factors = found.slopes.op("Log") + units - within.op("Gather", smooth, axis=1)
            is_gap = given.values.op("Gather", smooth, axis=1).op("IsNaN")
            own = Logs(found.logs).sum(1).size + is_gap.choose(0.0, factors).reduce("Sum", 1)
            kinds.append(own + math.log(weight))
    mixed = Logs(concatenate([each.unsqueeze(1) for each in kinds], 1)).sum(1).size
    total: Symbol = mixed + within.reduce("Sum", 1)
    return total


def _within_levels(columns: Sequence[Column], given: GraphInput) -> Symbol:
    """Return the (batch, values) logs of `Column.score`. Images have one column for all."""
    is_gap = given.inputs.op("IsNaN")
    levels = is_gap.choose(0.0, given.inputs).cast(np.int64)
    numbers = [each if isinstance(each, Numbers) else None for each in columns]
    logs = look_up([*map(_logs_of_categories, columns)], levels)
    if any(numbers):
        is_number = levels.graph.symbol(np.array([*map(bool, numbers)]))
        logs = is_number.choose(_logs_of_numbers(numbers, given.values, levels), logs)
    logs = is_gap.choose(0.0, logs)
    if any(is_category := [isinstance(each, Categories) for each in columns]):
        is_unseen = (logs.graph.input >= NOT_SUPPLIED) & np.array(is_category)
        logs = is_unseen.choose(LOG_UNSEEN, logs)
    return logs


def _logs_of_categories(column: Column) -> Floats:
    levels = np.arange(column.levels, dtype=np.float64)
    return column.score(levels)[1] if isinstance(column, Categories) else 0 * levels


def _logs_of_numbers(columns: Sequence[Numbers | None], x: Symbol, levels: Symbol) -> Symbol:
    """Follow `Numbers.score`. What it gives in the place of a None means nothing."""
    longest = max(each.levels for each in columns if each)
    tables = [_figures(each) if each else np.ones((6, longest)) for each in columns]
    if not all(columns):
        levels *= np.array([*map(bool, columns)], np.int64)
    start, end, centre, scale, log_even, log_tail = (
        look_up(each, levels) for each in zip(*tables, strict=True)
    )
    distance = ((x - centre) / scale).op("Abs")
    near = distance.op("Min", INVERSE_SQUARE)
    spread = near * near + 1.0
    units = np.array([each.unit if each else 0.0 for each in columns])
    step = scale.op("Reciprocal") * units
    tail = x.graph.symbol(units > 0).choose(
        _log_arc_tangent(step / (spread - step * step / 4.0)), (spread * scale).op("Log") * -1.0
    )
    tail += log_tail - (distance / INVERSE_SQUARE).op("Max", 1.0).op("Log") * 2.0
    both = Logs(concatenate([log_even.unsqueeze(2), tail.unsqueeze(2)], 2)).sum(2).size
    return ((x >= start) & (end >= x)).choose((end > start).choose(both, log_even), tail)


def _figures(column: Numbers) -> Floats:
    """Return each level's even part and tail: their places, and the logs of their weights."""
    return np.stack([*column.even_part, *column.tails[:2], *column.log_heights])


def _log_arc_tangent(x: Symbol) -> Symbol:
    """ONNX Runtime has Atan only in float32, so it gives just the ratio to the argument."""
    large = x.op("Max", _SMALL_ANGLE).cast(np.float32)
    return (x * large.op("Atan").cast() / large.cast()).op("Log")
