"""Conditions as they are typed on the command line: values, sets and intervals."""

import math
import re
from collections.abc import Sequence
from typing import Any, Literal

import pandas as pd

from convac.data.columns.categories import Categories
from convac.data.columns.column import Column
from convac.data.columns.dates import DateNotation, DurationNotation
from convac.data.columns.number_text import Spelling, interpretations
from convac.data.columns.numbers import Numbers
from convac.data.encodings.table import TableEncoding
from convac.data.names import find_columns

_OPERATOR = re.compile(r"<=|>=|[<>]|==?")
_FOR_EVER = 9e9
"""In seconds, about the most that pandas holds. Dates and durations have no infinity."""


def parse_conditions(table: TableEncoding, texts: Sequence[str]) -> dict[str, Any]:
    """Read texts such as `sex=male`, `port=C|Q`, `age=20..30` and `age>70` for `probability`."""
    found: dict[str, Any] = {}
    for text in texts:
        column, operator, rest = _split(table, text)
        if column.name in found:
            raise ValueError(
                f"Two conditions are on {column.name!r}. Write one, as in 20..30 or 'a|b'."
            )
        if not isinstance(column, Numbers):
            found[column.name] = _categories(column, operator, rest, text)
        elif operator.startswith("="):
            found[column.name] = [_numbers(column, each, text) for each in rest.split("|")]
        else:
            low, high = (rest, None) if ">" in operator else (None, rest)
            closed: Literal["both", "neither"] = "both" if "=" in operator else "neither"
            found[column.name] = _interval(column, low, high, closed, text)
    return found


def parse_value(column: Numbers, text: str) -> Any:
    """Read a number, a date or a duration as the column reads its cells."""
    options = interpretations(text := text.strip())
    if options and Spelling(None).choose(options, text) is None:
        raise ValueError(f"{text!r} may mean {options['.']} or {options[',']}. Write one of those.")
    if not math.isfinite(value := column.notation.read(pd.Series([text], dtype=object)).item()):
        raise ValueError(f"{text!r:.60} is no {column.kind}, as column {column.name!r} holds.")
    return _typed(column, value)


def _split(table: TableEncoding, text: str) -> tuple[Column, str, str]:
    """Split at the first operator that follows a column's name: names may hold operators too."""
    splits = [(text[: m.start()].strip(), m[0], text[m.end() :]) for m in _OPERATOR.finditer(text)]
    if not splits:
        raise ValueError(
            f"{text!r:.60} is no condition. Write one like sex=male, age=20..30 or 'age>70'; "
            "the shell needs quotes around <, > and |."
        )
    known = (each for each in splits if find_columns([each[0]], table.names) != [-1])
    name, operator, rest = next(known, splits[0])
    return table.columns[table.position(name)], operator, rest.strip()


def _categories(column: Column, operator: str, rest: str, text: str) -> list[str]:
    if isinstance(column, Categories) and not operator.startswith("="):
        raise ValueError(
            f"{text!r:.60} needs an order, and {column.name!r} holds categories. List them: 'a|b'."
        )
    is_one = isinstance(column, Categories) and rest in column.categories
    return [rest] if is_one else rest.split("|")


def _numbers(column: Numbers, option: str, text: str) -> Any:
    low, dots, high = (each.strip() for each in option.partition(".."))
    if dots:
        return _interval(column, low or None, high or None, "both", text)
    return parse_value(column, low)


def _interval(
    column: Numbers, low: str | None, high: str | None, closed: Any, text: str
) -> "pd.Interval[Any]":
    left, right = (
        _typed(column, endless) if end is None else parse_value(column, end)
        for end, endless in ((low, -math.inf), (high, math.inf))
    )
    if left > right:
        raise ValueError(f"The interval in {text!r:.60} is empty. Put its lower end first.")
    return pd.Interval(left, right, closed)


def _typed(column: Numbers, value: float) -> Any:
    if not isinstance(column.notation, DateNotation | DurationNotation):
        return value
    span = pd.Timedelta(microseconds=round(1e6 * min(max(value, -_FOR_EVER), _FOR_EVER)))
    return pd.Timestamp(0, tz="UTC") + span if column.kind == "date" else span
