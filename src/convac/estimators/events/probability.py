"""Exact probabilities of values, sets and intervals in a table's row.

They are sums and integrals of the model's density. What that puts beyond a column's training range
counts in an interval that reaches the end of the range, where samples have it too.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from convac.aliases import Floats, Mask
from convac.data.columns.column import Column
from convac.data.columns.numbers import Numbers
from convac.data.encodings.table import TableEncoding
from convac.engine.covariance import Normals
from convac.estimators.conditional import training_range
from convac.estimators.events.conditions import (
    Conditions,
    Span,
    intersection,
    read_conditions,
    table_of,
)
from convac.estimators.joint import Joint
from convac.estimators.shallow.members import GaussianMember, MixtureView
from convac.estimators.special import logsumexp, ndtr
from convac.model.mixture import Mixture

_EVERYTHING = (-math.inf, math.inf)
_MOST_COMBINATIONS = 4096
"""Of the spans of different numbers. Each costs a pass through the model."""
_LEAST_SHARE = 1e-12
"""Components with less of the mass than this are not worth a multivariate integral."""


def event_probability(joint: Joint, event: Mapping[Any, Any], given: Mapping[Any, Any]) -> float:
    """Return p(event | given); `ConvACDensity.probability` describes the arguments."""
    table = table_of(joint)
    asked, known = read_conditions(table, event), read_conditions(table, given)
    for at, spans in asked.items():
        _require_mass(table.columns[at], spans)
    for at, spans in known.items():
        _require_possible(table.columns[at], spans)
    if (condition := _log_mass(joint, table, known)) == -math.inf:
        raise ValueError("the conditions are impossible: the model gives them no probability")
    both = known | {
        at: intersection(own, known.get(at, [_EVERYTHING])) for at, own in asked.items()
    }
    return min(math.exp(_log_mass(joint, table, both) - condition), 1.0)


def _has_mass(column: Column, span: Span) -> bool:
    """Whether a span has a probability, and not a density."""
    if not isinstance(column, Numbers) or column.unit or span[0] < span[1]:
        return True
    return span in zip(column.lows, column.highs, strict=True)


def _require_mass(column: Column, spans: list[Span]) -> None:
    if not all(_has_mass(column, span) for span in spans):
        raise ValueError(
            f"column {column.name!r} is continuous, so one value has no probability. "
            "Give a pandas.Interval"
        )


def _require_possible(column: Column, spans: list[Span]) -> None:
    if not isinstance(column, Numbers):
        return
    least, most = training_range(column)
    for low, high in spans:
        if column.level(low) >= 0 if low == high else low <= most and high >= least:
            return
    raise ValueError(
        f"the condition on {column.name!r} is impossible: it is unlike all in training"
    )


def _log_mass(joint: Joint, table: TableEncoding, conditions: Conditions) -> float:
    """Return the log of the probability, or density, of the conditions together."""
    numbers = {at: own for at, own in conditions.items() if isinstance(table.columns[at], Numbers)}
    if math.prod(map(len, numbers.values())) > _MOST_COMBINATIONS:
        raise ValueError(
            f"the sets of numbers make over {_MOST_COMBINATIONS:,} combinations. Give intervals"
        )
    deep, logs = Mixture(joint.models), [-math.inf]
    for spans in itertools.product(*numbers.values()):
        box = conditions | {at: [span] for at, span in zip(numbers, spans, strict=True)}
        with np.errstate(divide="ignore"):
            logs.append(_log_mass_of_box(joint, table, deep, box))
    return float(logsumexp(logs))


def _log_mass_of_box(joint: Joint, table: TableEncoding, deep: Mixture, box: Conditions) -> float:
    """Return `_log_mass` of conditions that give each number one span."""
    weights, spans, of_constants = np.ones((len(table.leaves), deep.most_levels)), {}, 1.0
    for at, own in box.items():
        shares = _shares_of_levels(table.columns[at], own)
        if (leaf := table.leaf_of.get(at)) is None:
            of_constants *= shares.sum()
            continue
        weights[leaf, : len(shares)] = shares
        if isinstance(table.columns[at], Numbers):
            (spans[leaf],) = own
    shallow = joint.shallow
    expectations = deep.log_expectation, *(each.log_expectation for each in shallow.trees)
    masses = [expectation(torch.from_numpy(weights)) for expectation in expectations]
    logs = [float(logsumexp(masses + shallow.tree_weights.log().numpy()))]
    for member, weight in zip(shallow.gaussians, shallow.weights[1:], strict=True):
        logs.append(_gaussian_log_mass(member, table, spans, weights) if weight else -math.inf)
    return float(logsumexp(logs + shallow.weights.log().numpy()) + np.log(of_constants))


def _ends(column: Numbers, span: Span) -> Floats:
    """Return where a span starts and ends. One that reaches past the training range has no end."""
    low, high = span
    ends = np.array([low - column.unit / 2, math.nextafter(high + column.unit / 2, math.inf)])
    least, most = training_range(column)
    return np.where(ends <= least, -np.inf, np.where(ends > most, np.inf, ends))


def _shares_of_levels(column: Column, spans: list[Span]) -> Floats:
    """Return the probability, or the density, of the spans in each level."""
    shares = np.zeros(column.levels)
    for low, high in spans:
        if low == high:
            (level,), (within,) = column.score(np.array([low], float))
            shares[int(level)] += math.exp(within)
        else:
            assert isinstance(column, Numbers)
            shares += np.diff(column.below(_ends(column, (low, high))), axis=0)[0]
    return shares


def _gaussian_log_mass(
    member: GaussianMember, table: TableEncoding, spans: dict[int, Span], weights: Floats
) -> float:
    """Return `_log_mass` under one mixture, given the leaves' spans and shares of their levels."""
    view, mixture = member.view, member.mixture
    z, ends, steps, log_slope = _on_scale(view, table, spans)
    no_codes = torch.full((1, len(view.binned)), math.nan)
    logs = mixture.log_joint(torch.from_numpy(z)[None], no_codes)[0].numpy() + log_slope
    for leaf, chances in zip(view.binned.tolist(), mixture.tables.exp().numpy(), strict=True):
        logs += np.log(weights[leaf, : len(chances)] @ chances)
    edges = itertools.pairwise(itertools.accumulate([0, *mixture.sizes]))
    for patch, own in zip(mixture.patches, itertools.starmap(slice, edges), strict=True):
        if not np.isnan(ends[own]).all():
            matter = logs >= logs.max() + math.log(_LEAST_SHARE)
            logs += np.log(_chances_between(patch, z[own], ends[own], steps[own], matter))
    return float(logsumexp(logs))


def _on_scale(
    view: MixtureView, table: TableEncoding, spans: dict[int, Span]
) -> tuple[Floats, Floats, Floats, float]:
    """Map the spans to the scales of a mixture's D numbers.

    Return the (D,) single values and the (D, 2) ends of the intervals, both NaN elsewhere; the (D,)
    steps between an interval's integers; and the log of what turns the density into their units.
    """
    size, log_slope = len(view.smooth), 0.0
    z, ends, steps = np.full(size, np.nan), np.full((size, 2), np.nan), np.zeros(size)
    for at, leaf in enumerate(view.smooth.tolist()):
        if (span := spans.get(leaf)) is None:
            continue
        column, scale = table.used[leaf], view.scale.column(at)
        assert isinstance(column, Numbers)
        low = torch.tensor(span[:1], dtype=torch.float64)
        if span[0] == span[1]:
            z[at] = float(scale(low))
            log_slope += math.log(float(scale.slopes(low)) * (column.unit or 1))
        else:
            ends[at] = scale(torch.from_numpy(_ends(column, span))).numpy()
            steps[at] = float(scale.slopes(low.clamp(*column.bounds))) * column.unit
    return z, ends, steps, log_slope


def _chances_between(
    patch: Normals, z: Floats, ends: Floats, steps: Floats, matter: Mask
) -> Floats:
    """Return each component's chance that some numbers lie between their ends, given the others' z.

    A sum over integers is an integral with a twelfth of a step squared less variance (Sheppard).
    """
    seen, asked = ~np.isnan(z), ~np.isnan(ends[:, 0])
    mean = patch.mean[0].numpy().T
    covariance = patch.covariance[0].expand(-1, -1, len(mean)).permute(2, 0, 1).numpy()
    links = covariance[:, seen][..., asked]
    slopes = np.linalg.solve(covariance[:, seen][..., seen], links).swapaxes(1, 2)
    centres = mean[:, asked] + (slopes @ (z[seen] - mean[:, seen])[..., None])[..., 0]
    spreads = covariance[:, asked][..., asked] - slopes @ links - np.diag(steps[asked] ** 2 / 12)
    low, high = ends[asked].T
    if len(low) == 1:
        return np.asarray(np.diff(ndtr((ends[asked] - centres) / np.sqrt(spreads[:, 0])))[:, 0])
    from scipy.stats import multivariate_normal  # slow to import

    chances = np.zeros(len(mean))
    for at in np.flatnonzero(matter & (low < high).all()):
        normal = multivariate_normal(centres[at], spreads[at], allow_singular=True, seed=0)
        chances[at] = max(normal.cdf(high, lower_limit=low), 0)
    return chances
