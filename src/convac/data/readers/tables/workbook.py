"""Rows of an Excel workbook, as text."""

import datetime
import itertools
import logging
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL

from convac.data.cells import fold
from convac.data.readers.opening import damaged, listed, open_bytes

_log = logging.getLogger(__name__)


def sheet_rows(path: Path, sheet: str | None) -> Iterator[list[str]]:
    """Yield each row's cells, up to the last that holds something. An untouched row has none."""
    # A workbook is opened either for its formulas or for their results. Only the first tells a
    # formula that was never calculated from an empty cell; the second is opened when one is met.
    with closing(_cells(path, sheet, results=True)) as results:
        taken = 0
        for number, row in enumerate(_cells(path, sheet, results=False), 1):
            if formulas := [at for at, cell in enumerate(row) if cell.data_type == "f"]:
                row, taken = next(itertools.islice(results, number - taken - 1, None)), number
                for cell in (row[at] for at in formulas):
                    if cell.value is None and cell.data_type != "str":
                        raise ValueError(
                            f"Cell {cell.coordinate} of '{path}' is a formula without a saved "
                            "result. Open the file in a spreadsheet program and save it."
                        )
            texts = [_text(cell) for cell in row]
            while texts and not texts[-1]:
                texts.pop()
            yield texts or [""] * any(cell is not EMPTY_CELL for cell in row)


def _cells(path: Path, sheet: str | None, results: bool) -> Any:
    with open_bytes(path) as stream:
        try:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=results)
            filled = []
            for page in book.worksheets:
                page.reset_dimensions()  # some programs record a wrong size
                if any(any(value is not None for value in row) for row in page.values):
                    filled.append(page)
            yield from _chosen(filled, sheet, path, announce=not results).iter_rows()
        except (KeyError, IndexError, TypeError, ParseError) as error:
            raise damaged(path, error) from None


def _chosen(pages: list[Any], sheet: str | None, path: Path, announce: bool) -> Any:
    titles = listed([page.title for page in pages])
    if sheet is None:
        visible = [page for page in pages if page.sheet_state == "visible"]
        found = sorted(visible, key=_is_cover)
    else:
        found = [page for page in pages if fold(page.title) == fold(sheet)]
    if not found and sheet is not None:
        raise ValueError(f"'{path}' has no sheet {sheet!r} with data. It has {titles or 'none'}.")
    if not found:
        raise ValueError(f"'{path}' is empty.")
    if len(found) > 1 and announce:
        _log.info(f"Reading {found[0].title!r} of the sheets {titles}; --sheet chooses another.")
    return found[0]


def _is_cover(page: Any) -> bool:
    """Whether a sheet starts with notes only: no two rows have two values each."""
    top = itertools.islice(page.values, 100)
    return sum(len(row) - row.count(None) > 1 for row in top) < 2


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return f"{value:0{len(cell.number_format)}d}"  # shown, and meant, as 00123
    return str(value)
