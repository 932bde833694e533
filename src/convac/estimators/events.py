"""Exact probabilities of values, sets and intervals in a table's row.

They are sums and integrals of the model's density. What that puts beyond a column's training range
counts in an interval that reaches the end of the range, where samples have it too.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from convac.aliases import Floats, Mask
from convac.data.columns.categories import Categories
from convac.data.columns.column import NOT_KNOWN, Column
from convac.data.columns.numbers import Numbers
from convac.data.encodings.table import TableEncoding
from convac.data.names import listed
from convac.engine.covariance import Normals
from convac.estimators.conditional import training_range
from convac.estimators.joint import Joint
from convac.estimators.shallow.members import GaussianMember, View
from convac.estimators.special import logsumexp, ndtr
from convac.model.mixture import Mixture

Span = tuple[float, float]
"""The least and the greatest value that a condition allows. They are equal for one value."""
Conditions = dict[int, list[Span]]
"""By a column's position, spans that do not overlap."""

ANOTHER_VALUE = "(another value)"
_EVERYTHING = (-math.inf, math.inf)
_MOST_COMBINATIONS = 4096
"""Of the spans of different numbers. Each costs a pass through the model."""
_LEAST_SHARE = 1e-12
"""Components with less of the mass than this are not worth a multivariate integral."""


def probability(joint: Joint, event: Mapping[Any, Any], given: Mapping[Any, Any]) -> float:
    """Return p(event | given); `ConvACDensity.probability` describes the arguments."""
    table = _table(joint)
    asked, known = _conditions(table, event), _conditions(table, given)
    for at, spans in asked.items():
        _require_mass(table.columns[at], spans)
    for at, spans in known.items():
        _require_possible(table.columns[at], spans)
    if (condition := _log_mass(joint, table, known)) == -math.inf:
        raise ValueError("the conditions are impossible: the model gives them no probability")
    both = known | {at: _shared(own, known.get(at, [_EVERYTHING])) for at, own in asked.items()}
    return min(math.exp(_log_mass(joint, table, both) - condition), 1.0)


def distribution(joint: Joint, X: Any, label: Any, edges: Any) -> pd.DataFrame:
    """Return what `ConvACDensity.distribution` describes."""
    table = _table(joint)
    at, samples = table.position(label), table.accept(X)
    column = _modelled(table, at)
    cuts = None if edges is None else _cuts(column, edges)
    names = pd.Index(_outcome_names(column, cuts), name=column.name)
    chances = np.zeros((len(samples), len(names)))
    if isinstance(column, Numbers) and cuts is not None and column.unit:
        cuts = (np.ceil(cuts / column.unit) - 0.5) * column.unit  # half way between two values
    if at in table.leaf_of:
        readings = table.read(X, np.arange(len(table.columns))[None] == at)
        wanted = np.broadcast_to(np.equal(table.leaves, at), readings.values.shape)
        for _, rows, found in joint.exact_conditionals(readings, wanted):
            chances[rows] = found.over_levels() if cuts is None else found.between(cuts[None])
    else:  # it never varied
        only = column.values_in(np.zeros(1, int), None)
        chances[:, 0 if cuts is None else np.searchsorted(cuts, only, "right")] = 1
    return pd.DataFrame(chances, getattr(samples, "index", None), names)


def _cuts(column: Column, edges: Any) -> Floats:
    """Return the values of the edges that are finite."""
    if not isinstance(column, Numbers):
        raise ValueError(f"edges are for numbers and dates, and {column.name!r} holds categories")
    if not pd.api.types.is_list_like(edges):
        raise ValueError(f"edges needs a list of values of {column.name!r}, not {edges!r:.80}")
    cuts = np.array([_value(column, each) for each in edges], float)
    if (cuts[1:] <= cuts[:-1]).any():
        raise ValueError(f"edges must rise: {list(edges)!r:.80}")
    return np.asarray(cuts[np.isfinite(cuts)])


def _outcome_names(column: Numbers | Categories, cuts: Floats | None) -> Any:
    """Return the categories, the few numbers, or the intervals that the cuts or the levels make."""
    if isinstance(column, Categories):
        return [*column.categories, ANOTHER_VALUE][: column.levels]
    if cuts is None and column.lows == column.highs:
        return column.decode(np.array(column.means))
    cuts = column.boundaries if cuts is None else cuts
    if column.kind == "number":
        return pd.IntervalIndex.from_breaks(np.r_[-np.inf, cuts, np.inf], closed="left")
    known = np.r_[cuts, training_range(column)]
    margin = np.ptp(known) + 1  # dates have no infinity
    seconds = np.r_[known.min() - margin, cuts, known.max() + margin]
    dates = np.round(seconds * 1e6).astype("datetime64[us]")
    return pd.IntervalIndex.from_breaks(dates, closed="left")


def _table(joint: Joint) -> TableEncoding:
    if not isinstance(joint.encoding, TableEncoding):
        raise ValueError("this question is about a table's columns, and the model is of images")
    return joint.encoding


def _modelled(table: TableEncoding, at: int) -> Numbers | Categories:
    if not isinstance(column := table.columns[at], Numbers | Categories):
        raise ValueError(f"column {column.name!r} is not modelled: its kind is {column.kind!r}")
    return column


def _conditions(table: TableEncoding, conditions: Mapping[Any, Any]) -> Conditions:
    """Read the user's values, sets and intervals."""
    if not isinstance(conditions, Mapping):
        raise ValueError(
            f"expected a dict such as {{'age': pd.Interval(70, 80)}}, not {conditions!r:.80}"
        )
    found: Conditions = {}
    for label, wanted in conditions.items():
        at = table.position(label)
        column = _modelled(table, at)
        options = list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]
        if not options:
            raise ValueError(f"the set of values for {column.name!r} is empty")
        found[at] = _merged([_span(column, each) for each in options])
    return found


def _merged(spans: list[Span]) -> list[Span]:
    """Return the union of some spans, as spans that do not overlap."""
    merged: list[Span] = []
    for low, high in sorted(spans):
        if merged and low <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        else:
            merged.append((low, high))
    return merged


def _shared(spans: list[Span], others: list[Span]) -> list[Span]:
    """Return the intersection of two unions of spans."""
    overlaps = ((max(a[0], b[0]), min(a[1], b[1])) for a in spans for b in others)
    return [(low, high) for low, high in overlaps if low <= high]


def _value(column: Column, cell: Any) -> float:
    """Return the value of a cell that the user names. A number may be infinite."""
    if isinstance(cell, np.generic) and cell.dtype.kind in "biuf":
        cell = cell.item()
    if isinstance(column, Numbers) and isinstance(cell, float) and math.isinf(cell):
        return cell
    is_no_cell = pd.api.types.is_list_like(cell) or pd.isna(cell)
    value = math.nan if is_no_cell else column.value(cell)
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
    """Return the least and the greatest value that one value or one interval allows."""
    if not isinstance(column, Numbers):
        level = _value(column, option)
        return level, level
    if isinstance(option, pd.Interval):
        low = _first_allowed(_value(column, option.left), option.open_left, column.unit)
        high = -_first_allowed(-_value(column, option.right), option.open_right, column.unit)
    else:
        value = _value(column, option)
        low = _first_allowed(value, False, column.unit)
        high = -_first_allowed(-value, False, column.unit)
    if low > high or (low == high and math.isinf(low)):
        raise ValueError(f"{option!r:.60} is empty: {column.name!r} can have no such value")
    return low, high


def _first_allowed(end: float, is_open: bool, unit: float) -> float:
    """Return the least value from an interval's lower end on: a multiple of `unit`, if any."""
    if math.isinf(end):
        return end
    if unit:
        return unit * (math.floor(end / unit) + 1 if is_open else math.ceil(end / unit))
    return math.nextafter(end, math.inf) if is_open else end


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
    view: View, table: TableEncoding, spans: dict[int, Span]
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
