"""The one place where cells as they were typed become values."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import final

import pyarrow as pa
import pyarrow.compute as pc

from convac.data.columns.number_text import (
    ArrowColumn,
    Spelling,
    cast_text,
    holds_numbers,
    is_gap_word,
    readings,
)

Place = Callable[[ArrowColumn, str], str]
"""Says where in the file a column first holds a value."""

_BLANKS = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"
ESCAPED_FORMULA = r"^'([=+@-])"


def is_text(column: ArrowColumn) -> bool:
    """Whether an Arrow column holds strings."""
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


@final
@dataclass(frozen=True)
class Tidier:
    """Turns the columns of one file into values. A cell's meaning depends on no other row."""

    gaps: Collection[str]
    spelling: Spelling

    def text(self, column: ArrowColumn) -> ArrowColumn:
        """Trim each cell, undo the escape of formulas, and make the marks of a gap null."""
        column = pc.utf8_trim(column, _BLANKS)
        if pc.any(pc.starts_with(column, "'")).as_py():
            column = pc.replace_substring_regex(column, ESCAPED_FORMULA, r"\1")
        is_gap = pc.is_in(column, pa.array(self.gaps, column.type))
        return pc.if_else(is_gap, None, column) if pc.any(is_gap).as_py() else column

    def numbers(self, text: ArrowColumn, place: Place) -> ArrowColumn:
        """Return a column that should hold numbers as floats.

        If some cell is no number, return text instead, with the numbers spelled plainly.
        """
        if (numbers := self._at_once(text)) is not None:
            return numbers
        plain = self._respelled(text, place)
        numbers = cast_text(plain, pa.float64())
        return plain if numbers is None else numbers

    def inferred(self, text: ArrowColumn, place: Place) -> ArrowColumn:
        """Return a whole column as integers, floats or text, whichever all of it is."""

        def refusal(cell: str, fault: str) -> ValueError:
            return ValueError(
                f"{cell[:60]!r} in {place(text, cell)} {fault}.\n"
                "Correct it, name it with --gap, or give the column to --categorical or --ignore."
            )

        if not holds_numbers(text, refusal):
            return text
        integers = None if text.null_count else cast_text(text, pa.int64())
        return self.numbers(text, place) if integers is None else integers

    def _at_once(self, text: ArrowColumn) -> ArrowColumn | None:
        """Convert a column whose numbers need no more than their decimal mark changed."""
        if not self.spelling.reads_points and pc.any(pc.match_substring(text, ".")).as_py():
            return None
        commas = self.spelling.decimal == ","
        return cast_text(pc.replace_substring(text, ",", ".") if commas else text, pa.float64())

    def _respelled(self, text: ArrowColumn, place: Place) -> ArrowColumn:
        distinct = pc.unique(text).drop_null()
        spelled = []
        for cell in distinct.to_pylist():
            options, word = readings(cell), None if is_gap_word(cell) else cell
            spelled.append(self.spelling.choose(options, cell) if options else word)
            if options and spelled[-1] is None:
                raise ValueError(
                    f"{cell!r} in {place(text, cell)} may mean {options['.']} or {options[',']}. "
                    "Name the decimal mark with --decimal . or --decimal ,"
                )
        return pa.array(spelled, text.type).take(pc.index_in(text, distinct))
