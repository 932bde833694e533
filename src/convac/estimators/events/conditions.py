"""Read the values, sets and intervals that a user names, as spans of a column's values."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from convac.data.columns.categories import Categories
from convac.data.columns.column import NOT_KNOWN, Column
from convac.data.columns.numbers import Numbers
from convac.data.encodings.table import TableEncoding
from convac.data.names import listed
from convac.estimators.joint import Joint

Span = tuple[float, float]
"""The least and the greatest value that a condition allows. They are equal for one value."""
Conditions = dict[int, list[Span]]
"""By a column's position, spans that do not overlap."""


def table_of(joint: Joint) -> TableEncoding:
    if not isinstance(joint.encoding, TableEncoding):
        raise ValueError("this question is about a table's columns, and the model is of images")
    return joint.encoding


def modelled_column(table: TableEncoding, at: int) -> Numbers | Categories:
    if not isinstance(column := table.columns[at], Numbers | Categories):
        raise ValueError(f"column {column.name!r} is not modelled: its kind is {column.kind!r}")
    return column


def read_conditions(table: TableEncoding, conditions: Mapping[Any, Any]) -> Conditions:
    """Read the user's values, sets and intervals."""
    if not isinstance(conditions, Mapping):
        raise ValueError(
            f"expected a dict such as {{'age': pd.Interval(70, 80)}}, not {conditions!r:.80}"
        )
    found: Conditions = {}
    for label, wanted in conditions.items():
        at = table.position(label)
        column = modelled_column(table, at)
        options = list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]
        if not options:
            raise ValueError(f"the set of values for {column.name!r} is empty")
        found[at] = _union([_span(column, each) for each in options])
    return found


def _union(spans: list[Span]) -> list[Span]:
    """Return the union of some spans, as spans that do not overlap."""
    merged: list[Span] = []
    for low, high in sorted(spans):
        if merged and low <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        else:
            merged.append((low, high))
    return merged


def intersection(spans: list[Span], others: list[Span]) -> list[Span]:
    """Return the intersection of two unions of spans."""
    overlaps = ((max(a[0], b[0]), min(a[1], b[1])) for a in spans for b in others)
    return [(low, high) for low, high in overlaps if low <= high]


def value_of(column: Column, cell: Any) -> float:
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
        level = value_of(column, option)
        return level, level
    if isinstance(option, pd.Interval):
        low = _first_allowed(value_of(column, option.left), option.open_left, column.unit)
        high = -_first_allowed(-value_of(column, option.right), option.open_right, column.unit)
    else:
        value = value_of(column, option)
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
