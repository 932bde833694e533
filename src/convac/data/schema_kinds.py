"""Work out what kind of values a column holds."""

import logging
import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from convac.data.cells import fold, fold_name
from convac.data.schema_categories import Categories, Unread
from convac.data.schema_numbers import ISO, Floats, Numbers, plain_numbers, read_dates, read_number

Column = Numbers | Categories | Unread
TYPES = ("number", "category", "date", "ignore")
_ENOUGH = 20
"""With fewer values than this, nothing can be told from how rarely they repeat."""
_NAMES_AN_ID = re.compile(
    r"(.* )?(id|uid|key|ref|serial|no|nr|number)|id .*|index|row|unnamed: 0|#?"
)
_logger = logging.getLogger(__name__)


def infer_column(
    name: str, cells: "pd.Series[Any]", declared: str | None, bins: int, most_levels: int
) -> Column:
    """Describe one column. `declared` is one of `TYPES`, or None to go by the values."""
    dtype = str(cells.dtype)
    if declared == "ignore":
        return Unread(name, "ignore", dtype)
    if cells.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, as in column {name!r}")
    if cells.dtype.kind in "iufmM" and declared in (
        None,
        "date" if cells.dtype.kind == "M" else "number",
    ):
        values = plain_numbers(cells)
        if np.isnan(values).all():
            return Unread(name, "empty", dtype)
        if not declared and cells.dtype.kind in "iuf" and _numbers_rows(name, values):
            return Unread(name, "identifier", dtype)
        return Numbers.of(name, dtype, values, bins, ISO if cells.dtype.kind == "M" else "")

    counts = _counts(name, cells)
    if not counts:
        return Unread(name, "empty", dtype)
    is_categorical = dtype == "category" or all(isinstance(cell, bool) for cell in counts)
    if declared in ("number", "date") or not (declared or is_categorical):
        column = _spelled_numbers(name, dtype, counts, declared, bins)
        if column := column or _spelled_dates(name, dtype, counts, declared, bins):
            return column
    present, once = sum(counts.values()), sum(count == 1 for count in counts.values())
    if not declared and present >= _ENOUGH and once > present / 2:
        _logger.info("Column %r hardly repeats itself, so its values are not used.", name)
        return Unread(name, "identifier", dtype)
    return Categories.of(name, dtype, counts, most_levels)


def _counts(name: str, cells: "pd.Series[Any]") -> dict[Any, int]:
    try:
        index, distinct = pd.factorize(cells)
    except TypeError as error:
        raise TypeError(
            f"column {name!r}: each argument must be a string, a date or a number ({error})"
        ) from None
    pairs = zip(distinct.tolist(), np.bincount(index + 1)[1:].tolist(), strict=True)
    return {cell: count for cell, count in pairs if str(cell).strip()}


def _numbers_rows(name: str, values: Floats) -> bool:
    """Whether a column of whole numbers is named like an ID, and hardly repeats."""
    words = fold_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    if len(values) < _ENOUGH or not _NAMES_AN_ID.fullmatch(words):
        return False
    is_id = bool((values == values.round()).all()) and len(np.unique(values)) > 0.9 * len(values)
    if is_id:
        _logger.info("Column %r is an ID, so its values are not used.", name)
    return is_id


def _spelled_numbers(
    name: str, dtype: str, counts: dict[Any, int], declared: str | None, bins: int
) -> Numbers | Unread | None:
    """Read text or objects as numbers, if at most a few words stand among them."""
    if declared == "date":
        return None
    numbers, words = {}, set()
    for cell in counts:
        is_code = not declared and isinstance(cell, str) and re.match(r"\s*0\d", cell)
        if is_code or (number := read_number(cell)) is None:
            words.add(fold(str(cell)))
        else:
            numbers[cell] = number
        if is_code or (len(words) > 3 and not declared):
            return None
    if words and not declared and len(numbers) < _ENOUGH:
        return None
    values = np.repeat(list(numbers.values()), [counts[cell] for cell in numbers])
    if np.isnan(values).all():
        if declared:
            raise ValueError(
                f"column {name!r} is declared 'number', but holds {min(words or ['nan'])!r:.40}"
            )
        return Unread(name, "empty", dtype)
    if not declared and _numbers_rows(name, values):
        return Unread(name, "identifier", dtype)
    if words:
        warnings.warn(
            f"Column {name!r} holds numbers, so {', '.join(map(repr, sorted(words)[:3]))} in it "
            f"counts as missing. To read it as categories, give it the type 'category'.",
            stacklevel=2,
        )
    return Numbers.of(name, dtype, values, bins, gap_words=tuple(sorted(words)))


def _spelled_dates(
    name: str, dtype: str, counts: dict[Any, int], declared: str | None, bins: int
) -> Numbers | None:
    """Read text or objects as dates, if one layout fits them all and no other disagrees."""
    cells = pd.Index(list(counts), dtype=object)
    first = str(cells[0]).strip()
    with warnings.catch_warnings(action="ignore"):  # pandas warns of a guess against `dayfirst`
        guesses = {guess_datetime_format(first, dayfirst=order) or "" for order in (False, True)}
    layouts = [guess for guess in sorted(guesses) if "%Y" in guess and len(guess) > 4]
    if re.match(r"\d{4}-\d\d", first):
        layouts = [ISO]
    layouts = [layout for layout in layouts if not layout.startswith("%Y/%d")]
    readings = {
        layout: read_dates(cells, layout) for layout in layouts if declared or not first.isdigit()
    }
    fitting = [(layout, dates) for layout, dates in readings.items() if not np.isnan(dates).any()]
    if fitting and all((dates == fitting[0][1]).all() for _, dates in fitting):
        return Numbers.of(
            name, dtype, np.repeat(fitting[0][1], list(counts.values())), bins, fitting[0][0]
        )
    fault = "could put the day or the month first" if fitting else "are not all in one layout"
    message = (
        f"The dates in column {name!r}, such as {first!r:.40}, {fault}. Write them as 2024-12-31."
    )
    if declared:
        raise ValueError(message)
    if layouts and not first.isdigit():
        warnings.warn(f"{message} For now they are read as text.", stacklevel=2)
    return None
