"""The one place where a file's cells become values."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

import pyarrow as pa
import pyarrow.compute as pc

from convac.data.columns.number_text import (
    GAPS,
    ArrowColumn,
    Refusal,
    Spelling,
    cast_text,
    holds_numbers,
    plain_measurements,
)
from convac.data.files.opening import ReadingOptions

ESCAPED_FORMULA = r"^'([=+@-])"
BLANKS = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"
_ADVICE = "\nCorrect it, name it with --gap, or give the column to --categorical or --ignore."
_DECIMAL_ADVICE = " Name the decimal mark with --decimal . or --decimal ,"
_PROBE = 2000
"""So many cells show whether a column repeats itself, or has units."""


def is_text(column: ArrowColumn) -> bool:
    """Whether an Arrow column holds strings."""
    return column.type in (pa.string(), pa.large_string())


def computable(column: ArrowColumn, where: str) -> ArrowColumn:
    """Return a column in a type that Arrow computes with. Bytes that are UTF-8 are text."""
    if not (pa.types.is_nested(kind := column.type) or str(kind).endswith(("binary", "_view"))):
        return column.cast(pa.float64()) if pa.types.is_null(kind) else column
    with contextlib.suppress(pa.ArrowException):
        return column.cast(pa.large_string())
    raise ValueError(f"The cells in {where} are {kind}, not numbers or words. Give it to --ignore.")


@final
@dataclass(frozen=True)
class CellParser:
    """Turns a file's columns into values: marks of a gap become null, and spelled numbers numbers.

    A cell is read the same way in whichever chunk it comes.
    """

    reading: ReadingOptions
    spelling: Spelling | None = None
    """How text or a sheet writes numbers. None in other formats, where no usual mark is a gap."""
    infers: bool = False
    """Whether the file has only text, so that numbers must be recognised."""

    @property
    def na_is_unsettled(self) -> bool:
        return "NA" not in (*self.reading.gap, *self.reading.not_gap)

    @property
    def decimal(self) -> str | None:
        return self.spelling.decimal if self.spelling else self.reading.decimal

    def without_gaps(self, column: ArrowColumn) -> ArrowColumn:
        """Make the marks of a gap null. Typed text is trimmed, and its formulas are unescaped."""
        marks = {*self.reading.gap, *(GAPS if self.spelling else ())} - {*self.reading.not_gap}
        if self.spelling and is_text(column):
            column = pc.utf8_trim(column, BLANKS)
            if self.infers and pc.any(pc.starts_with(column, "'")).as_py():
                column = pc.replace_substring_regex(column, ESCAPED_FORMULA, r"\1")
        kind, gaps = getattr(column.type, "value_type", column.type), pa.array(marks, pa.string())
        if kind not in (pa.string(), pa.large_string()):
            if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
                return column
            fitting = (cast_text(gaps[at : at + 1], kind) for at in range(len(gaps)))
            gaps = pa.chunked_array(filter(None, fitting), kind)
        is_gap = pc.is_in(column, gaps) if len(gaps) else pa.array([False])
        return pc.if_else(is_gap, None, column) if pc.any(is_gap).as_py() else column

    def refusal(self, cells: ArrowColumn, rows: Any, where: str) -> Refusal:
        """Return what makes the error for a cell of this column."""

        def error(cell: str, fault: str) -> ValueError:
            row = rows[pc.index(self.without_gaps(cells), cell).as_py()]
            advice = _DECIMAL_ADVICE if fault.startswith("may mean") else _ADVICE
            return ValueError(f"{cell[:60]!r} in row {row:,}, {where} {fault}.{advice}")

        return error

    def values(self, cells: ArrowColumn, numbers: bool | None, rows: Any, where: str) -> Any:
        """Return a column, its text read as `numbers` or not, or (None) as all of it suggests."""
        if not is_text(cells) or not (self.spelling or numbers):
            return self.without_gaps(cells)
        spelling, infers = self.spelling or Spelling(self.decimal), self.infers and numbers is None
        is_plain, distinct, index = infers and spelling.reads_points, cells, None
        if is_plain and not self.reading.gap and (found := plain_measurements(cells)):
            return found
        if len(cells) > _PROBE > 2 * len(pc.unique(cells[:_PROBE])):  # read each value only once
            parts = pa.chunked_array(cells.dictionary_encode()).chunks  # with one dictionary
            distinct, index = parts[-1].dictionary, pa.chunked_array(p.indices for p in parts)
        found, refusal = self.without_gaps(distinct), self.refusal(cells, rows, where)
        if is_plain and (measurements := plain_measurements(found)):
            found = measurements
        elif numbers or (infers and holds_numbers(found, refusal)):
            integers = None if numbers or found.null_count else cast_text(found, pa.int64())
            found = integers or spelling.read(found, refusal)
        elif numbers is None and not self.infers and holds_numbers(found, refusal):
            spelling.read(found, refusal)  # a sheet's text stays text, but must not read two ways
        return cells if found.equals(distinct) else found if index is None else found.take(index)

    def is_spelled(self, stored: ArrowColumn, values: ArrowColumn) -> bool:
        """Whether text holds numbers that a model should spell alike, or must be told to read."""
        if self.infers:
            units = pc.match_substring_regex(stored[:_PROBE], "[$€£¥%]")
            return not is_text(values) and bool(pc.any(units).as_py())
        return bool(self.decimal) and is_text(values) and holds_numbers(values, None)


def refuse_ambiguous_na(stored: dict[str, Any], values: dict[str, Any], path: Path) -> None:
    """Refuse a file in which "NA" may be a value, such as North America, and not a gap.

    That is so if it never stands among numbers, and either stands among short capital codes or
    other gaps are left blank. `stored` and `values` are the columns before and after parsing.
    """
    marks = {
        name: {
            (cell or "").strip()
            for cell in pc.unique(stored[name].filter(column.is_null())).tolist()
        }
        for name, column in values.items()
        if column.null_count
    }
    found = {name: pc.unique(values[name]).drop_null() for name in marks if "NA" in marks[name]}
    words = {name: cells.cast(pa.large_string()) for name, cells in found.items() if len(cells)}
    if any(holds_numbers(cells, None) for cells in words.values()):
        return
    for name, cells in words.items():
        are_codes = pc.all(pc.match_substring_regex(cells, "^[A-Z]{2,5}$")).as_py()
        if are_codes or any("" in each for each in marks.values()):
            raise ValueError(
                f"'NA' in column {name!r} of '{path}' may be a gap, or a value like "
                f"{cells[0].as_py()[:60]!r}. Say which with --gap NA or --not-gap NA."
            )
