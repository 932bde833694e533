"""Which of a file's rows, below its header, are rows of its table."""

import itertools
import logging
import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from convac.data.columns.number_text import interpretations
from convac.data.files.tables.layout import TableLayout
from convac.data.names import listed

Record = tuple[int, list[str]]
"""A row's number in the file, and its cells."""
_TOTALS = ["Total", "TOTAL", "total", "Totals", "Total:", "Grand Total", "Grand total", "Sum"]
_NOTE = re.compile(r"[\W_]{3,}$|[^\W\d][^:]*:(\s|$)|[#*]+ |```")  # a rule, "Source: ", a footnote

_logger = logging.getLogger(__name__)


def without_footer(rows: Iterable[list[str]], count: int) -> Iterator[list[str]]:
    """Yield all rows before the last `count` that hold something."""
    held, filled = deque[list[str]](), 0
    for row in rows:
        held.append(row)
        filled += any(row)
        while held and filled - any(held[0]) >= count:
            filled -= any(held[0])
            yield held.popleft()


def are_all_data(block: pa.Table, layout: TableLayout) -> bool:
    """Whether `records` would pass each of these rows of text as it is."""
    first, *others = block.columns
    if pc.any(pc.is_in(first, pa.array([*_TOTALS, *(layout.header or ())[:1]]))).as_py():
        return False
    blank = True
    for column in others or [first]:
        blank = pc.and_(blank, pc.utf8_is_space(column).fill_null(True))
        if not pc.any(blank).as_py():
            return True
    return False


def records(
    rows: Iterable[Record | pa.Table], layout: TableLayout, path: Path, finds_footer: bool
) -> Iterator[Record | pa.Table]:
    """Yield each row of data, with `layout.width` cells. A block of data passes as it is.

    A row of bare separators amid the data is a row of gaps, for that is how programs write one,
    and dropping it would shift every later result. Below the data it is left out, as are notes and
    totals. A blank line is no row, except in a table of one column.
    """
    width, sample = layout.width, layout.sample[layout.start :]
    named = width > 1 and any(name[:1].isalpha() for name in layout.header or ())
    words = max((len(row[0].split()) for row in sample if any(row[1:])), default=math.inf)
    finds_footer &= width > 1
    held: list[Record] = []  # rows that are data only if data follows
    gaps, given, in_footer, has_total = 0, False, False, False
    for record in rows:
        if isinstance(record, tuple):
            number, row = record
            if not (row and (row[0].strip() or "".join(row).strip())):
                held += [(number, [])] * (width == 1 or len(row) > 1 or row == [""])
                continue
            if len(row) == 1 < layout.least and row[0].startswith(("#", "```")):
                continue
            if named and row[0] == (header := layout.header or row)[0] and row == header:
                _logger.info(f"Skipped row {number:,} of '{path}', which repeats the header.")
                continue
            if finds_footer and (len(row) < layout.least or not any(row[1:])):
                in_footer |= bool(_NOTE.match(row[0])) or len(row[0].split()) > words + 1
                is_footer = in_footer
            elif is_footer := finds_footer and row[0] in _TOTALS:
                is_footer, has_total = not has_total and _is_total(record, layout), True
            if is_footer and given:
                held.append(record)
                continue
            record = record if len(row) == width else _resized(record, layout, path)
        if held:
            yield from (_resized(each, layout, path) for each in held)
            gaps, held = gaps + sum(not row for _, row in held), []
        given, in_footer = True, False
        yield record
    if not given:
        raise ValueError(f"'{path}' has a header but no rows of data.")
    if gaps:
        _logger.info(f"Empty rows amid the data of '{path}', read as rows of gaps: {gaps:,}.")
    if notes := [" ".join(filter(None, row)) for _, row in held if row]:
        _logger.info(f"Skipped below the table in '{path}': {listed(notes, 2)}. See --skip-footer.")
    if len(held) > len(notes) and width > 1:
        _logger.info(f"Empty rows below the data of '{path}', skipped: {len(held) - len(notes):,}.")


def _is_total(record: Record, layout: TableLayout) -> bool:
    """Whether some cell is the sum of its column. "Total" can also be a brand or an answer."""
    number, row = record
    above = [other for other in layout.sample[layout.start : number - 1] if other]
    columns = itertools.zip_longest(*above, fillvalue="") if len(above) > 2 else ()
    return number > len(layout.sample) or any(
        math.isclose(
            sum(float(interpretations(c.strip()).get(mark, 0)) for c in column),
            float(total),
            rel_tol=0.01,
        )
        for cell, column in zip(row, columns, strict=False)
        for mark, total in interpretations(cell.strip()).items()
        if float(total)
    )


def _resized(record: Record, layout: TableLayout, path: Path) -> Record:
    number, row = record
    if 0 < len(row) < layout.least or "".join(row[layout.width :]).strip():
        raise ValueError(
            f"Row {number:,} of '{path}' has {len(row):,} cells where the table has "
            f"{layout.width:,}: {listed(row, most=4)}.\nCorrect or remove it. If the table was "
            "misread, give --skip-rows, --skip-footer or --separator."
        )
    return number, (row + [""] * layout.width)[: layout.width]
