"""A sheet of an Excel workbook, whose cells keep the types in which they are stored."""

import itertools
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, final
from xml.etree.ElementTree import ParseError

import numpy as np
import openpyxl
import pyarrow as pa
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils import range_boundaries

from convac.data.columns.number_text import ArrowColumn, Spelling, holds_numbers, is_gap_word
from convac.data.files.opening import Clues, ReadingOptions, damaged, open_bytes
from convac.data.files.tables.cell_parser import CellParser, is_text
from convac.data.files.tables.layout import find_layout
from convac.data.files.tables.records import records, without_footer
from convac.data.files.tables.table import Chunk, TableFile, names_of
from convac.data.files.tables.xlsx_editing import SheetEditor
from convac.data.names import fold, listed

_MERGED = re.compile(rb"""mergeCell ref=["']([A-Z]{1,3}[0-9]{1,7}:[A-Z]{1,3}[0-9]{1,7})["']""")

_logger = logging.getLogger(__name__)


@final
class _Stored(str):
    """A number, a date or a truth value: text to the search for the table, with its `value`."""

    value: Any


def open_table(path: Path, reading: ReadingOptions, clues: Clues) -> TableFile:
    """Choose the sheet, and find its header from the first rows."""
    styles: dict[int, Counter[int]] = defaultdict(Counter)
    with _opened(path) as book:
        page = _chosen(book.worksheets, reading.sheet, clues.sheet, path)

    def rows() -> Iterator[list[str]]:
        return without_footer(_rows(path, page.title, styles), reading.skip_footer or 0)

    layout = find_layout(rest := rows(), reading, clues, path, ragged=True)
    unread = [itertools.chain(layout.sample, rest)]
    columns = list(itertools.zip_longest(*layout.sample[layout.start :], fillvalue=""))
    texts = ({cell.strip() for cell in each if type(cell) is str} for each in columns)
    decimal = reading.decimal or Spelling.of(texts, "").after(clues.decimal, True).decimal
    # NA is text, unless it stands among stored values; a model knows it from its own file.
    if not (clues.columns or any("NA" in each and _Stored in map(type, each) for each in columns)):
        reading = replace(reading, not_gap=[*reading.not_gap, *{"NA"}.difference(reading.gap)])
    parser = CellParser(replace(reading, sheet=page.title), Spelling(decimal))
    names = names_of(layout.header or [""] * layout.width)

    def split(size: int) -> Iterator[Chunk]:
        every = enumerate(unread.pop() if unread else rows(), 1)
        below = itertools.islice(every, layout.start, None)
        found = records(below, layout, path, reading.skip_footer is None)
        while batch := list(itertools.islice(found, size)):
            numbers, cells = zip(*batch, strict=True)
            columns = [_column(each, parser) for each in zip(*cells, strict=True)]
            yield Chunk(columns, np.array(numbers))

    return TableFile(
        path, layout.header, names, split, SheetEditor(path, page, layout, styles), parser
    )


def _column(cells: Sequence[Any], parser: CellParser) -> ArrowColumn:
    """Return cells in their one type, or else as text. Text among numbers may spell more."""
    kinds = {type(cell.value) for cell in cells if type(cell) is _Stored}
    shown = pa.array([cell or None for cell in cells], pa.large_string() if any(cells) else None)
    if not kinds or (len(kinds) > 1 and kinds != {int, float}):
        return shown
    marks = [cell if type(cell) is str and not is_gap_word(cell) else None for cell in cells]
    text = parser.without_gaps(pa.array(marks, pa.large_string()))
    if text.null_count < len(text):
        if kinds <= {int, float} and holds_numbers(parser.without_gaps(shown)):
            with suppress(ValueError):  # reported later, if the column is used
                text = Spelling(parser.decimal).read(text, ValueError)
        if is_text(text):
            return shown
    values = [getattr(c, "value", number) for c, number in zip(cells, text.tolist(), strict=True)]
    return pa.array(values, pa.float64() if kinds == {int} and None in values else None)


def _rows(path: Path, sheet: str, styles: dict[int, Counter[int]]) -> Iterator[list[str]]:
    """Yield each row's cells, up to the last that holds something. An untouched row has none.

    `styles` counts, by column, those of the cells that are no text.
    """
    with _opened(path) as book:
        merged, spanning = _merged_downward(book[sheet]), dict[int, tuple[int, str]]()
        for number, row in enumerate(_calculated(book[sheet], path), 1):
            texts = {place: text for place, cell in enumerate(row) if (text := _text(cell))}
            for at in (at for at in texts if type(texts[at]) is _Stored):
                styles[at][row[at]._style_id] += 1
            # A merged cell holds its value once, and means it for each row that it spans.
            if texts:
                texts |= {at: text for at, (last, text) in spanning.items() if number <= last}
            spanning |= {at: (end, texts[at]) for at, end in merged.get(number, ()) if at in texts}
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
                results = results or stack.enter_context(_opened(path, True))[page.title].rows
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
def _opened(path: Path, results: bool = False) -> Iterator[Any]:
    with open_bytes(path) as stream:
        try:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=results)
            for page in book.worksheets:
                page.reset_dimensions()  # some programs record a wrong size
            yield book
        except (KeyError, IndexError, TypeError, ParseError) as error:
            raise damaged(path, error) from None


def _chosen(pages: list[Any], sheet: str | None, usual: str | None, path: Path) -> Any:
    pages = [p for p in pages if any(value is not None for row in p.values for value in row)]
    titles = listed([page.title for page in pages])
    if sheet is None:
        visible = [page for page in pages if page.sheet_state == "visible"]
        found = sorted(visible, key=lambda page: (page.title != usual, _is_cover(page)))
    else:
        found = [page for page in pages if fold(page.title) == fold(sheet)]
    if not found and sheet is not None:
        raise ValueError(f"'{path}' has no sheet {sheet!r} with data. It has {titles or 'none'}.")
    if not found:
        raise ValueError(f"'{path}' is empty.")
    if len(found) > 1:
        _logger.info(f"Reading {found[0].title!r} of the sheets {titles}; --sheet chooses another.")
    return found[0]


def _is_cover(page: Any) -> bool:
    """Whether a sheet starts with notes only: no two rows have two values each."""
    top = itertools.islice(page.values, 100)
    return sum(len(row) - row.count(None) > 1 for row in top) < 2


def _text(cell: Any) -> str:
    if (value := cell.value) is None or isinstance(value, str):
        return value or ""
    if type(value) is int and (
        re.fullmatch("00+", shown := cell.number_format) or abs(value) >= 1e15
    ):
        return f"{value:0{len(shown)}d}"  # a code, shown and meant as 00123
    text = _Stored(str(value).removesuffix(" 00:00:00"))
    text.value = value
    return text
