"""The one place where cells as they were typed become values."""

import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, final

import pyarrow as pa
import pyarrow.compute as pc

from convac.data.cells import Spelling, readings

Column = Any  # an Arrow array or chunked array
Place = Callable[[Column, str], str]
"""Says where in the file a column first holds a value."""

_BLANKS = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"
_MANY = 10  # with more distinct numbers than this, a column holds measurements
_CODE = r"^0[0-9]+$|^[+-]?[0-9]{16,}$"  # as a number it would lose its zeros or its last digits
_WITH_UNIT = r"^[+-]?[0-9][0-9.,]* ?(\pL[\pL/]*|°\pL?)$"
ESCAPED_FORMULA = r"^'([=+@-])"


def is_text(column: Column) -> bool:
    """Whether an Arrow column holds strings."""
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


@final
@dataclass(frozen=True)
class Tidier:
    """Turns the columns of one file into values. A cell's meaning depends on no other row."""

    gaps: Collection[str]
    spelling: Spelling

    def text(self, column: Column) -> Column:
        """Trim each cell, undo the escape of formulas, and make the marks of a gap null."""
        column = pc.utf8_trim(column, _BLANKS)
        if pc.any(pc.starts_with(column, "'")).as_py():
            column = pc.replace_substring_regex(column, ESCAPED_FORMULA, r"\1")
        is_gap = pc.is_in(column, pa.array(self.gaps, column.type))
        return pc.if_else(is_gap, None, column) if pc.any(is_gap).as_py() else column

    def numbers(self, text: Column, place: Place) -> Column:
        """Return a column that should hold numbers as floats.

        If some cell is no number, return text instead, with the numbers spelled plainly.
        """
        if (numbers := self._at_once(text)) is not None:
            return numbers
        plain = self._respelled(text, place)
        numbers = _cast(plain, pa.float64())
        return plain if numbers is None else numbers

    def inferred(self, text: Column, place: Place) -> Column:
        """Return a whole column as integers, floats or text, whichever all of it is."""
        numbers = self._at_once(text)
        if numbers is None and not _all_numbers(text, place):
            return text
        numbers = self.numbers(text, place) if numbers is None else numbers
        if (
            is_text(numbers)
            or not pc.all(pc.equal(pc.floor(numbers), numbers), min_count=0).as_py()
        ):
            return numbers
        distinct = pc.unique(text)
        if pc.any(pc.match_substring_regex(distinct, _CODE)).as_py():
            return text
        is_whole = _cast(distinct, pa.int64()) is not None and not text.null_count
        return numbers.cast(pa.int64()) if is_whole else numbers

    def _at_once(self, text: Column) -> Column | None:
        """Convert a column whose numbers need no more than their decimal mark changed."""
        if not self.spelling.reads_points and pc.any(pc.match_substring(text, ".")).as_py():
            return None
        commas = self.spelling.decimal == ","
        return _cast(pc.replace_substring(text, ",", ".") if commas else text, pa.float64())

    def _respelled(self, text: Column, place: Place) -> Column:
        distinct = pc.unique(text).drop_null()
        spelled = []
        for cell in distinct.to_pylist():
            options = readings(cell)
            spelled.append(self.spelling.choose(options, cell) if options else cell)
            if spelled[-1] is None:
                raise ValueError(
                    f"{cell!r} in {place(text, cell)} may mean {options['.']} or {options[',']}. "
                    "Name the decimal mark with --decimal . or --decimal ,"
                )
        return pa.array(spelled, text.type).take(pc.index_in(text, distinct))


def _cast(text: Column, kind: pa.DataType) -> Column | None:
    try:
        text[:32].cast(kind)  # Arrow goes on past a failure, slowly
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def _all_numbers(text: Column, place: Place) -> bool:
    """Whether every value is a number. Measurements must not become categories by a slip."""
    distinct = pc.unique(text).drop_null()
    spelled = pc.match_substring_regex(distinct, r"(?i)^[^\pL]*\pN[^\pL]*(e[^\pL]+)?$")
    words = distinct.filter(pc.invert(spelled))
    few = max(3, len(distinct) // 20)
    if len(words) > few:
        units = pc.unique(pc.replace_substring_regex(words[:1000], _WITH_UNIT, r"\1"))
        if len(words) > _MANY and len(units) == 1:
            raise _not_a_number(words[0].as_py(), text, place, "has a unit, so it is no number")
        return False
    odd = [cell for cell in words.to_pylist() if _cast(pa.array([cell]), pa.float64()) is None]
    others = (cell.as_py() for cell in distinct.filter(spelled))
    odd += itertools.islice((cell for cell in others if not readings(cell)), few + 1)
    if 0 < len(odd) <= few and len(distinct) - len(odd) > _MANY:
        raise _not_a_number(odd[0], text, place, "is not a number, as the others there are")
    return not odd


def _not_a_number(cell: str, text: Column, place: Place, fault: str) -> ValueError:
    return ValueError(
        f"{cell[:60]!r} in {place(text, cell)} {fault}.\n"
        "Correct it, name it with --gap, or give the column to --categorical or --ignore."
    )
