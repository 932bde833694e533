"""Exact probabilities of values, sets and intervals in a table's row."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import logsumexp, ndtr
from scipy.stats import multivariate_normal

from convac.aliases import Floats
from convac.data.columns.categories import Categories
from convac.data.columns.column import NOT_KNOWN, Column
from convac.data.columns.numbers import Numbers
from convac.data.encodings.table import TableEncoding
from convac.data.names import listed
from convac.engine.covariance import Normals
from convac.estimators.joint import Joint
from convac.estimators.shallow.members import GaussianMember
from convac.model.mixture import Mixture

Span = tuple[float, float]
"""The least and the greatest value that a condition allows. They are equal for one value."""
Conditions = dict[int, list[Span]]
"""By a column's position, spans that do not overlap."""

ANOTHER_VALUE = "(another value)"
_MOST_COMBINATIONS = 4096
_LEAST_SHARE = 1e-12
"""Components with less of the mass than this are not worth a multivariate integral."""


def probability(joint: Joint, event: Mapping[Any, Any], given: Mapping[Any, Any]) -> float:
    """Return p(event | given); `ConvACDensity.probability` describes the arguments."""
    table = _table(joint)
    asked, known = _conditions(table, event), _conditions(table, given)
    for at, spans in asked.items():
        if isinstance(column := table.columns[at], Numbers) and not column.unit:
            exact = {
                low for low, high in zip(column.lows, column.highs, strict=True) if low == high
            }
            if any(
                low == high and low not in exact and column.level(low) >= 0 for low, high in spans
            ):
                raise ValueError(
                    f"column {column.name!r} is continuous, so one value has no probability. "
                    "Give a pandas.Interval"
                )
    for at, spans in known.items():
        if isinstance(column := table.columns[at], Numbers):
            least, most = column.bounds
            if not any(
                column.level(low) >= 0 if low == high else low <= most and high >= least
                for low, high in spans
            ):
                raise ValueError(
                    f"the condition on {column.name!r} is impossible: it is unlike all in training"
                )
    both = known | {
        at: [
            (max(low, other[0]), min(high, other[1]))
            for low, high in spans
            for other in known.get(at, [(-math.inf, math.inf)])
            if max(low, other[0]) <= min(high, other[1])
        ]
        for at, spans in asked.items()
    }
    if (condition := _log_mass(joint, table, known)) == -math.inf:
        raise ValueError(
            "the conditions are impossible together: the model gives them no probability"
        )
    return min(math.exp(_log_mass(joint, table, both) - condition), 1.0)


def distribution(joint: Joint, X: Any, label: Any, edges: Any) -> pd.DataFrame:
    """Return what `ConvACDensity.distribution` describes."""
    table = _table(joint)
    column, samples = _modelled(table, at := table.position(label)), table.accept(X)
    names: Any = (
        [*column.categories, ANOTHER_VALUE][: column.levels]
        if isinstance(column, Categories)
        else None
    )
    if isinstance(column, Numbers):
        cuts = (
            column.boundaries
            if edges is None
            else np.array([*map(_value, itertools.repeat(column), edges)])
        )
        if edges is None and column.lows == column.highs:
            names = column.decode(np.array(column.means))
        elif (np.diff(cuts) <= 0).any():
            raise ValueError(f"edges must rise: {list(edges)!r:.80}")
        else:
            breaks = np.r_[-np.inf, cuts[np.isfinite(cuts)], np.inf]
            names, cuts = _intervals(column, breaks), breaks[1:-1]
            cuts = (np.ceil(cuts / column.unit) - 0.5) * column.unit if column.unit else cuts
    elif edges is not None:
        raise ValueError(f"edges are for numbers and dates, and {column.name!r} holds categories")
    chances, readings = (
        np.zeros((len(samples), len(names))),
        table.read(X, np.arange(len(table.columns))[None] == at),
    )
    if (leaf := table.leaf_of.get(at)) is None:  # it never varied
        chances[:, 0 if edges is None else np.searchsorted(cuts, column.means[0])] = 1  # type: ignore[attr-defined]
    wanted = np.broadcast_to(np.arange(len(table.leaves)) == leaf, readings.values.shape)
    for _, rows, found in joint.exact_conditionals(readings, wanted):
        chances[rows] = (
            found.over_levels()
            if edges is None
            else np.diff(found.below(cuts[None]), prepend=0, append=1)
        )
    return pd.DataFrame(chances, getattr(samples, "index", None), pd.Index(names, name=column.name))


def _intervals(column: Numbers, breaks: Floats) -> pd.IntervalIndex:
    if column.kind == "number":
        return pd.IntervalIndex.from_breaks(breaks, closed="left")
    reach = np.ptp(breaks[1:-1]) + np.ptp(column.bounds) + 1  # dates have no infinity
    seconds = breaks.clip(
        min(breaks[1], column.bounds[0]) - reach, max(breaks[-2], column.bounds[1]) + reach
    )
    return pd.IntervalIndex.from_breaks(pd.to_datetime(seconds.round(), unit="s"), closed="left")


def _table(joint: Joint) -> TableEncoding:
    if not isinstance(joint.encoding, TableEncoding):
        raise ValueError(
            "this question is about the columns of a table, and the model is of images"
        )
    return joint.encoding


def _modelled(table: TableEncoding, at: int) -> Column:
    if not isinstance(column := table.columns[at], Numbers | Categories):
        raise ValueError(f"column {column.name!r} is not modelled: its kind is {column.kind!r}")
    return column


def _conditions(table: TableEncoding, conditions: Mapping[Any, Any]) -> Conditions:
    if not isinstance(conditions, Mapping):
        raise ValueError(
            f"expected a dict such as {{'age': pd.Interval(70, 80)}}, not {conditions!r:.80}"
        )
    found: Conditions = {}
    for label, wanted in conditions.items():
        column = _modelled(table, at := table.position(label))
        options = list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]
        if not options:
            raise ValueError(f"the set of values for {column.name!r} is empty")
        found[at] = []
        for low, high in sorted(_span(column, each) for each in options):
            if found[at] and low <= found[at][-1][1]:
                low, high = found[at][-1][0], max(high, found[at].pop()[1])
            found[at].append((low, high))
    return found


def _value(column: Column, cell: Any) -> float:
    if isinstance(cell, float) and math.isinf(cell):
        return cell
    value = (
        math.nan
        if pd.isna(cell)
        else column.value(cell.item() if isinstance(cell, np.number) else cell)
    )
    if isinstance(column, Categories) and value in (NOT_KNOWN, len(column.categories)):
        raise ValueError(
            f"{cell!r:.60} is not a value of {column.name!r} that the model knows: "
            + listed(column.categories)
        )
    if math.isnan(value):
        raise ValueError(
            f"{cell!r:.60} is no value for {column.name!r}. Leave a column out if it is not known"
        )
    return value


def _span(column: Column, option: Any) -> Span:
    if not isinstance(column, Numbers):
        return (value := _value(column, option)), value
    is_interval = isinstance(option, pd.Interval)
    low, high = (
        _value(column, each)
        for each in ((option.left, option.right) if is_interval else [option] * 2)
    )
    low = (
        math.nextafter(low, math.inf)
        if is_interval and option.open_left and math.isfinite(low)
        else low
    )
    high = (
        math.nextafter(high, -math.inf)
        if is_interval and option.open_right and math.isfinite(high)
        else high
    )
    if unit := column.unit:
        low, high = float(np.ceil(low / unit) * unit), float(np.floor(high / unit) * unit)
    if low > high or (low == high and math.isinf(low)):
        raise ValueError(
            f"{option!r:.60} is empty: it holds no value that {column.name!r} can have"
        )
    return low, high


def _log_mass(joint: Joint, table: TableEncoding, conditions: Conditions) -> float:
    """Return the log of the probability, or density, of the conditions together."""
    numbers = {
        at: spans for at, spans in conditions.items() if isinstance(table.columns[at], Numbers)
    }
    if math.prod(map(len, numbers.values())) > _MOST_COMBINATIONS:
        raise ValueError(
            f"the sets of numbers make over {_MOST_COMBINATIONS:,} combinations. Give intervals"
        )
    deep, shallow, logs = Mixture(joint.models), joint.shallow, [-math.inf]
    for spans in itertools.product(*numbers.values()):
        chosen = conditions | {at: [span] for at, span in zip(numbers, spans, strict=True)}
        weights, constants = np.ones((len(table.leaves), deep.most_levels)), 1.0
        for at, own in chosen.items():
            shares = _shares_of_levels(table.columns[at], own)
            if at in table.leaf_of:
                weights[table.leaf_of[at], : len(shares)] = shares
            else:
                constants *= shares.sum()
        by_leaf = {
            table.leaf_of[at]: own[0] for at, own in chosen.items() if at in table.leaf_of and own
        }
        with np.errstate(divide="ignore"):
            kinds = [deep.log_expectation(torch.from_numpy(weights))] + [
                _gaussian_log_mass(member, table, by_leaf, weights) if weight else -math.inf
                for member, weight in zip(shallow.gaussians, shallow.weights[1:], strict=True)
            ]
            logs.append(logsumexp(kinds + shallow.weights.log().numpy()) + np.log(constants))
    return float(logsumexp(logs))


def _ends(column: Numbers, span: Span) -> Floats:
    """Return where a span starts and ends. One that reaches past the training range has no end."""
    ends = np.array(
        [span[0] - column.unit / 2, math.nextafter(span[1] + column.unit / 2, math.inf)]
    )
    least, most = column.bounds
    return np.where(ends <= least, -np.inf, np.where(ends > most, np.inf, ends))


def _shares_of_levels(column: Column, spans: list[Span]) -> Floats:
    """Return the probability, or the density, of the spans in each level."""
    shares = np.zeros(column.levels)
    for low, high in spans:
        if low == high:
            (level,), (within,) = column.score(np.array([low]))
            shares[int(level)] += math.exp(within)
        else:
            assert isinstance(column, Numbers)
            shares += np.diff(column.below(_ends(column, (low, high))), axis=0)[0]
    return shares


def _gaussian_log_mass(
    member: GaussianMember, table: TableEncoding, spans: dict[int, Span], weights: Floats
) -> float:
    view, mixture, size = member.view, member.mixture, len(member.view.smooth)
    tables = mixture.tables.exp().numpy()
    logs = (
        np.log(
            np.einsum("cv,cvm->cm", weights[view.binned.numpy(), : tables.shape[1]], tables)
        ).sum(0)
        if len(tables)
        else 0
    )
    z, ends, steps = np.full(size, np.nan), np.full((size, 2), np.nan), np.zeros(size)
    for at, leaf in enumerate(view.smooth.tolist()):
        if (span := spans.get(leaf)) is not None:
            column = table.used[leaf]
            assert isinstance(column, Numbers)
            scale, point = view.scale.column(at), torch.tensor(span[:1], dtype=torch.float64)
            steps[at] = float(scale.slopes(point.clamp(*column.bounds))) * (column.unit or 1)
            if span[0] == span[1]:
                z[at], logs = (
                    float(scale(point)),
                    logs + math.log(float(scale.slopes(point)) * (column.unit or 1)),
                )
            else:
                ends[at], steps[at] = (
                    scale(torch.from_numpy(_ends(column, span))),
                    steps[at] * bool(column.unit),
                )
    codes = torch.full((1, len(view.binned)), math.nan)
    logs = logs + mixture.log_joint(torch.from_numpy(z)[None], codes)[0].numpy()
    for patch, own in zip(
        mixture.patches, np.split(np.arange(size), np.cumsum(mixture.sizes)[:-1]), strict=True
    ):
        if not np.isnan(ends[own]).all():
            logs = logs + np.log(
                _box(
                    patch,
                    z[own],
                    ends[own],
                    steps[own],
                    logs >= logs.max() + math.log(_LEAST_SHARE),
                )
            )
    return float(logsumexp(logs))


def _box(patch: Normals, z: Floats, ends: Floats, steps: Floats, matter: Any) -> Floats:
    """Return each component's chance that some numbers lie between their ends, given the others' z.

    A sum over integers is an integral with a twelfth of a step squared less variance (Sheppard).
    """
    seen, asked = ~np.isnan(z), ~np.isnan(ends[:, 0])
    mean = patch.mean[0].numpy().T
    covariance = np.broadcast_to(
        patch.covariance[0].numpy().transpose(2, 0, 1), (len(mean), len(z), len(z))
    )
    links = covariance[:, seen][..., asked]
    slopes = np.linalg.solve(covariance[:, seen][..., seen], links).swapaxes(1, 2)
    centres = mean[:, asked] + (slopes @ (z[seen] - mean[:, seen])[..., None])[..., 0]
    spreads = covariance[:, asked][..., asked] - slopes @ links - np.diag(steps[asked] ** 2 / 12)
    low, high = ends[asked].T
    if len(low) == 1:
        return np.asarray(np.diff(ndtr((ends[asked] - centres) / np.sqrt(spreads[:, 0])))[:, 0])
    chances = np.zeros(len(mean))
    for at in np.flatnonzero(matter & (low < high).all()):
        normal = multivariate_normal(centres[at], spreads[at], allow_singular=True, seed=0)
        chances[at] = max(normal.cdf(high, lower_limit=low), 0)
    return chances
