"""Work out what kind of values a column holds: the one place, for tables and for files alike."""

import dataclasses
import logging
import math
import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from convac.aliases import Floats
from convac.data.columns.categories import Categories
from convac.data.columns.column import MANY_VALUES, Cells, Column, Unread
from convac.data.columns.dates import DateNotation, DurationNotation, date_notations, precision_of
from convac.data.columns.dtypes import dense, is_textual, type_name
from convac.data.columns.notation import Notation, NumberNotation, examples
from convac.data.columns.number_text import (
    Spelling,
    holds_numbers,
    interpretations,
    is_gap_word,
    is_limit,
)
from convac.data.columns.numbers import Numbers
from convac.data.names import fold_name, listed

DECIMAL_MARKS = {"decimal point": ".", "decimal comma": ","}
TYPES = ("number", "category", "date", "ignore", *DECIMAL_MARKS)
"""What users may declare a column to be, beside a layout of dates such as "%d/%m/%Y"."""
_LEAST_NAMED = 0.2
"""If fewer rows than this share hold a common value, the column only names its rows."""
_SURELY_REPEATS = 7
"""Where chance would repeat so many values, it repeats none less than once in a thousand times."""
_NAMES_AN_ID = re.compile(
    r"(.* )?(id|uid|key|ref|serial|no|nr|number)|id .*|index|row|unnamed: 0|#?"
)
_DURATION = re.compile(r"-?\d+ days?(,? \+?\d\d?:\d\d:\d\d(\.\d+)?)?")
_logger = logging.getLogger(__name__)


def infer_column(
    name: str, cells: Cells, declared: str | None, bins: int, most_levels: int, table: Spelling
) -> Column:
    """Describe one column.

    Args:
        name, cells: The column.
        declared: What the user says it is, or None to go by the values.
        bins: About how many levels numbers are cut into.
        most_levels: The most categories to name.
        table: How the other columns write numbers, which settles a cell such as "1,234".
    """
    if declared == "ignore":
        return Unread(name, str(cells.dtype), "ignore")
    if cells.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, as in column {name!r}")
    dtype, cells = type_name(cells), dense(cells)
    counts = None if cells.dtype.kind in "iufmM" else _counts(name, cells)
    if not (cells.notna().any() if counts is None else counts):
        return Unread(name, dtype, "empty")
    is_category = isinstance(cells.dtype, pd.CategoricalDtype) or "bool" in dtype
    if declared != "category" and (declared or not is_category):
        found = _numbers(name, cells, dtype, declared, table)
        if found := found or _dates(name, cells, dtype, declared):
            notation, values = found
            if not declared and notation == NumberNotation(0) and _counts_rows(name, values):
                return Unread(name, dtype, "identifier")
            numbers = Numbers.of(name, dtype, notation, values, bins)
            return numbers if counts is None else _with_words(numbers, cells, values, declared)
    column = Categories.of(name, cells, counts or _counts(name, cells), most_levels, bool(declared))
    levels = column.values(cells) if column.others and not declared else np.zeros(1)
    if np.mean(levels[levels >= 0] < len(column.categories)) < _LEAST_NAMED:
        _logger.info("Column %r hardly repeats itself, so its values are not used.", name)
        return Unread(name, dtype, "identifier")
    return column


def _counts(name: str, cells: Cells) -> dict[Any, int]:
    try:
        index, distinct = pd.factorize(cells)
    except TypeError as error:
        raise TypeError(
            f"column {name!r}: each argument must be a string, a date or a number ({error})"
        ) from None
    pairs = zip(distinct.tolist(), np.bincount(index + 1)[1:].tolist(), strict=True)
    return {cell: count for cell, count in pairs if str(cell).strip()}


def _numbers(
    name: str, cells: Cells, dtype: str, declared: str | None, table: Spelling
) -> tuple[Notation, Floats] | None:
    """Return the notation and the values of a column of numbers or durations, or None."""
    if declared not in (None, "number", *DECIMAL_MARKS) or cells.dtype.kind == "M":
        return None
    texts = examples(cells)
    spells_durations = texts and all(map(_DURATION.fullmatch, texts))
    if cells.dtype.kind == "m" or dtype == "object[timedelta]" or spells_durations:
        values = DurationNotation().read(cells)
        return DurationNotation(precision_of(values)), values
    notation = NumberNotation()
    if cells.dtype.kind not in "biuf":
        distinct = [str(cell).strip() for cell in cells.dropna().unique()]

        def refusal(cell: str, fault: str) -> ValueError:
            return ValueError(
                f"{cell[:60]!r} in column {name!r} {fault}. Correct it, or give the column a type, "
                f"as in types={{{name!r}: 'category'}}; with 'number', words count as missing"
            )

        if not (declared or holds_numbers(pa.array(distinct, pa.large_string()), refusal)):
            return None
        decimal = DECIMAL_MARKS.get(declared or "") or _decimal_mark(name, distinct, table)
        notation = NumberNotation(decimal=decimal).like(cells)
    values = notation.read(cells)
    if np.isnan(values).all():
        raise ValueError(f"column {name!r} is declared 'number', but holds {listed(texts, 2)}")
    # Integers of 16 to 20 digits are codes: as floats they would lose their last digits.
    is_long = (np.abs(values) >= 1e15) & (np.abs(values) < 1e20)
    if not declared and (
        is_long.any() if cells.dtype.kind in "iu" else is_long[values == values].all()
    ):
        return None
    return notation.with_decimals_of(values, bool(re.match(r"(?i)float(16|32|\[)", dtype))), values


def _decimal_mark(name: str, texts: list[str], table: Spelling) -> str:
    spelling = Spelling.of([set(texts)], "")
    if decimal := spelling.decimal or table.decimal:
        return decimal
    for text in (text for text in texts if "," in text):
        if (options := interpretations(text)) and spelling.choose(options, text) is None:
            raise ValueError(
                f"{text!r} in column {name!r} may mean {options['.']} or {options[',']}. Say which "
                f"with types={{{name!r}: 'decimal point'}} or 'decimal comma'"
            )
    return "."


def _dates(
    name: str, cells: Cells, dtype: str, declared: str | None
) -> tuple[Notation, Floats] | None:
    """Return the notation and the values of a column that is mostly dates, or None."""
    if cells.dtype.kind == "M":
        found = {DateNotation(): DateNotation().read(cells)}
    else:
        found = date_notations(cells, declared) if declared or cells.dtype.kind == "O" else {}
    notation, values = next(iter(found.items()), (DateNotation(), np.zeros(0)))
    if 2 * np.isfinite(values).sum() <= (0 if declared else cells.notna().sum()):
        if declared:
            raise ValueError(
                f"The dates in column {name!r} are not all in one layout, such as 2024-12-31"
            )
        return None
    if len(found) > 1:
        message = (
            f"The dates in column {name!r}, such as {examples(cells)[0]!r}, could put the day or "
            f"the month first. Say which, as in types={{{name!r}: {notation.layout!r}}}"
        )
        if declared or cells.nunique() >= MANY_VALUES:
            raise ValueError(message)
        warnings.warn(f"{message}. So few are read as categories.", stacklevel=2)
        return None
    if not is_textual(dtype) and notation.layout.startswith("%Y-"):
        notation = DateNotation(offset=notation.offset)
    return notation.with_precision_of(values, dtype), values


def _with_words(column: Numbers, cells: Cells, values: Floats, declared: str | None) -> Numbers:
    """Let words among the values count as missing if the user declared their type; else refuse."""
    unread = sorted(str(cell).strip() for cell in cells[np.isnan(values)].dropna().unique())
    words = [word for word in unread if not is_gap_word(word)]
    if limits := [word for word in words if is_limit(word)]:
        raise ValueError(
            f"{limits[0]!r} in column {column.name!r} is a limit, which is neither a number nor "
            "missing. Put a number in its place, or give the column the type 'category'"
        )
    if words and not declared:
        raise ValueError(
            f"The {column.kind}s in column {column.name!r} are not all in one layout: it holds "
            f"{listed(words, 2)}. Correct that, or give the column a type, as in types="
            f"{{{column.name!r}: 'category'}}; with {column.kind!r}, such cells count as missing"
        )
    if any(unread):
        shown = listed([*filter(None, unread)], 3)
        warnings.warn(
            f"Column {column.name!r} holds {column.kind}s, so {shown} in it counts as missing.",
            stacklevel=2,
        )
    return dataclasses.replace(column, skips_words=bool(words))


def _counts_rows(name: str, values: Floats) -> bool:
    """Whether integers only number the rows.

    They do if they repeat far less often than chance would have them, or if they hardly repeat and
    the column is named like an ID.
    """
    distinct = np.unique(values := values[~np.isnan(values)])
    rows, repeats = len(values), len(values) - len(distinct)
    if len(distinct) < MANY_VALUES or 10 * repeats >= rows or np.abs(distinct).max() > 2**53:
        return False
    slots = (distinct[-1] - distinct[0]) / np.gcd.reduce(np.diff(distinct).astype(np.int64)) + 1
    by_chance = rows + slots * math.expm1(rows * math.log1p(-1 / slots))
    if _NAMES_AN_ID.fullmatch(fold_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))):
        _logger.info("Column %r is an ID, so its values are not used.", name)
        return True
    if is_counter := bool(by_chance >= max(_SURELY_REPEATS, 10 * repeats)):
        warnings.warn(
            f"Column {name!r} seems to number the rows, so its values are not used. If it is a "
            f"measurement, give it the type 'number'.",
            stacklevel=2,
        )
    return is_counter
