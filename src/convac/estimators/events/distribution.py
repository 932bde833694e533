"""A column's exact distribution given the rest of each row, as a labelled table."""

from typing import Any

import numpy as np
import pandas as pd

from convac.aliases import Floats
from convac.data.columns.categories import Categories
from convac.data.columns.column import Column
from convac.data.columns.numbers import Numbers
from convac.estimators.conditional import training_range
from convac.estimators.events.conditions import (
    modelled_column,
    table_of,
    value_of,
)
from convac.estimators.joint import Joint

ANOTHER_VALUE = "(another value)"


def column_distribution(joint: Joint, X: Any, label: Any, edges: Any) -> pd.DataFrame:
    """Return what `ConvACDensity.distribution` describes."""
    table = table_of(joint)
    at, samples = table.position(label), table.accept(X)
    column = modelled_column(table, at)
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
    cuts = np.array([value_of(column, each) for each in edges], float)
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
