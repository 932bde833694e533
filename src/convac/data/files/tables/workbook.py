"""Rows of an Excel workbook, as text."""

import datetime
import itertools
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils import range_boundaries

from convac.data.files.opening import damaged, open_bytes
from convac.data.names import fold, listed

_MERGED = re.compile(rb"""mergeCell ref=["']([A-Z]{1,3}[0-9]{1,7}:[A-Z]{1,3}[0-9]{1,7})["']""")

_log = logging.getLogger(__name__)


def sheet_rows(path: Path, sheet: str | None) -> Iterator[list[str]]:
    """Yield each row's cells, up to the last that holds something. An untouched row has none."""
    with _opened(path, sheet, results=False) as page:
        merged, spanning = _merged_downward(page), dict[int, tuple[int, str]]()
        for number, row in enumerate(_calculated(page, path), 1):
            texts = {place: text for place, cell in enumerate(row) if (text := _text(cell))}
            # A merged cell holds its value once, and means it for each row that it spans.
            if texts:
                texts |= {at: text for at, (last, text) in spanning.items() if number <= last}
            spanning |= {
                at: (last, texts[at]) for at, last in merged.get(number, ()) if at in texts
            }
            cells = [texts.get(place, "") for place in range(max(texts, default=-1) + 1)]
            yield cells or [""] * any(cell is not EMPTY_CELL for cell in row)


def _calculated(page: Any, path: Path) -> Iterator[Any]:
    """Yield the rows, with each formula's saved result in its place."""
    # A workbook is opened either for its formulas or for their results. Only the first tells a
    # formula that was never calculated from an empty cell; the second is opened when one is met.
    with ExitStack() as stack:
        results, taken = None, 0
        for number, row in enumerate(page.iter_rows(), 1):
            if formulas := [at for at, cell in enumerate(row) if cell.data_type == "f"]:
                results = results or stack.enter_context(_opened(path, page.title, True)).rows
                row, taken = next(itertools.islice(results, number - taken - 1, None)), number
                for cell in (row[at] for at in formulas):
                    if cell.value is None and cell.data_type != "str":
                        raise ValueError(
                            f"Cell {cell.coordinate} of '{path}' is a formula without a saved "
                            "result. Open the file in a spreadsheet program and save it."
                        )
            yield row


def _merged_downward(page: Any) -> dict[int, list[tuple[int, int]]]:
    """Return, by its first row, the column and last row of each cell that spans several rows."""
    merged = defaultdict(list)
    # They are listed after the rows, and openpyxl's streaming reader does not offer them.
    with page._get_source() as source:
        rest = b""
        while block := source.read(2**20):
            whole, _, rest = (rest + block).rpartition(b"<")  # no tag is cut in two
            for span in _MERGED.findall(whole):
                left, top, _right, bottom = map(int, range_boundaries(span.decode()))
                if bottom > top:
                    merged[top].append((left - 1, bottom))
    return merged


@contextmanager
def _opened(path: Path, sheet: str | None, results: bool) -> Iterator[Any]:
    with open_bytes(path) as stream:
        try:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=results)
            for page in book.worksheets:
                page.reset_dimensions()  # some programs record a wrong size
            yield book[sheet or ""] if results else _chosen(book.worksheets, sheet, path)
        except (KeyError, IndexError, TypeError, ParseError) as error:
            raise damaged(path, error) from None


def _chosen(pages: list[Any], sheet: str | None, path: Path) -> Any:
    pages = [p for p in pages if any(value is not None for row in p.values for value in row)]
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
    if len(found) > 1:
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
