"""Which of a file's rows are rows of its table."""

import itertools
import logging
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from convac.data.columns.number_text import readings
from convac.data.files.tables.layout import Layout
from convac.data.names import listed

Record = tuple[int, list[str]]

_TOTALS = {"Total", "TOTAL", "total", "Totals", "Total:", "Grand Total", "Grand total", "Sum"}
_MOST_SUMMED = 1000

_log = logging.getLogger(__name__)


def records(
    rows: Iterable[list[str]], layout: Layout, path: Path, blank_is_gap: bool
) -> Iterator[Record]:
    """Yield each row of data, with `layout.width` cells, after its number in the file.

    A row of bare separators between rows of data is a row of gaps, for that is how programs write
    one, and dropping it would shift every later result. Below the data it is a spreadsheet's
    leftover. A blank line is no row, unless `blank_is_gap`, as in a table of one column. A last
    row of totals is no data either.
    """
    width = layout.width
    named = width > 1 and any(name[:1].isalpha() for name in layout.header or ())
    header = layout.header if named else None
    total: Record | None = None
    totals = _TOTALS if width > 1 else set()
    first: list[list[str]] = []
    held = given = kept = 0  # held: empty rows that no data has followed yet
    for number, row in itertools.islice(enumerate(rows, 1), layout.start, None):
        if not (row and (row[0].strip() or "".join(row).strip())):
            held += blank_is_gap or len(row) > 1 or row == [""]
            continue
        if len(row) != width:
            if len(row) == 1 and row[0].startswith(("#", "```")):
                continue
            row = _resized(row, number, layout, path)
        if row == header:
            _log.info(f"Skipped row {number:,} of '{path}', which repeats the header.")
            continue
        if total:
            yield total
            total, totals = None, set()  # not the last row, so "Total" is a mere value here
        if held:
            yield from ((number - before, [""] * width) for before in range(held, 0, -1))
            kept, held = kept + held, 0
        given += 1
        if row[0] in totals and (given > _MOST_SUMMED or _adds_up(first, row)):
            total = number, row
            continue
        if row[0] in totals:
            totals = set()
        if given <= _MOST_SUMMED:
            first.append(row)
        yield number, row
    if total:
        _log.info(f"Skipped row {total[0]:,} of '{path}', which holds totals.")
    if not given:
        raise ValueError(f"'{path}' has a header but no rows of data.")
    if kept:
        _log.info(f"Empty rows amid the data of '{path}', read as rows of gaps: {kept:,}.")
    if held and not blank_is_gap:
        _log.info(f"Empty rows below the data of '{path}', skipped: {held:,}.")


def _adds_up(above: list[list[str]], row: list[str]) -> bool:
    """Whether some cell is the sum of its column. "Total" can also be a brand or an answer."""
    for place, cell in enumerate(row if len(above) > 2 else ()):
        for mark, total in readings(cell.strip()).items():
            parts = (float(readings(other[place].strip()).get(mark, 0)) for other in above)
            if float(total) and math.isclose(sum(parts), float(total), rel_tol=0.01):
                return True
    return False


def _resized(row: list[str], number: int, layout: Layout, path: Path) -> list[str]:
    if len(row) < layout.least or "".join(row[layout.width :]).strip():
        raise ValueError(
            f"Row {number:,} of '{path}' has {len(row):,} cells where the table has "
            f"{layout.width:,}: {listed(row, most=4)}.\nCorrect or remove it. If the table's start "
            "or separator was misread, give --skip-rows or --separator."
        )
    return (row + [""] * layout.width)[: layout.width]
