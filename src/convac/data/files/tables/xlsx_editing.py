"""A copy of a workbook with some cells changed.

The sheet's XML is edited as it streams by, and every other part is copied. Saving through openpyxl
would drop charts, shapes and the results of formulas, and would hold all cells in memory.
"""

import io
import logging
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, final
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile

import pyarrow as pa
from openpyxl.utils import column_index_from_string, get_column_letter
from openpyxl.utils.datetime import to_excel

from convac.data.files.opening import open_bytes
from convac.data.files.table_output import visible
from convac.data.files.tables.editing import Changes, with_changes
from convac.data.files.tables.layout import TableLayout
from convac.data.files.tables.table import Chunk

_ROW = re.compile(r"(<(\w+:|)row\b[^>]*(?<!/)>)(.*?)(</\2row>)|<(?:\w+:)?row\b[^>]*/>", re.S)
_CELL = re.compile(r"<(\w+:|)c\b[^>]*?(?:/>|>.*?</\1c>)", re.S)

_logger = logging.getLogger(__name__)


@final
@dataclass
class SheetEditor:
    """Writes the copy. `styles` counts those of each column's numbers or dates."""

    source: Path
    page: Any
    layout: TableLayout
    styles: dict[int, Counter[int]]
    formulas: int = 0

    def __call__(self, path: Path, added: pa.Schema, chunks: Iterator[Chunk]) -> None:
        with open_bytes(self.source) as stream, ZipFile(path, "w", ZIP_DEFLATED) as copy:
            for part in (book := ZipFile(stream)).infolist():
                name, is_large = part.filename, part.file_size > 2**29
                with book.open(part) as old, copy.open(name, "w", force_zip64=is_large) as new:
                    if name == self.page._worksheet_path:
                        new.writelines(xml.encode() for xml in self._sheet(old, added, chunks))
                    elif name == "xl/workbook.xml":  # formulas may depend on the new cells
                        stale = rb"(<(?:\w+:)?calcPr)\b(?![^>]*fullCalcOnLoad)"
                        new.write(re.sub(stale, rb'\1 fullCalcOnLoad="1"', old.read()))
                    else:
                        shutil.copyfileobj(old, new)
        if self.formulas:
            _logger.info(f"Of these, left alone as they are formulas: {self.formulas:,}.")

    def _sheet(self, old: IO[bytes], added: pa.Schema, chunks: Iterator[Chunk]) -> Iterator[str]:
        names = dict(enumerate(added.names, self.layout.width))
        first = [(self.layout.start, names)] if names and self.layout.header else []
        for (xml, number), changes in with_changes(_rows(old), chunks, *first):
            if names:  # the recorded size would hide the new columns
                xml = re.sub(r'<(\w+:)?dimension [^>]*/>| spans="[^"]*"', "", xml)
            yield self._edited(xml, number, changes) if changes else xml

    def _edited(self, xml: str, number: int, changes: Changes) -> str:
        row = _ROW.match(xml)
        assert row
        cells, place = {}, -1
        for cell in _CELL.finditer(row[3]):
            letters = _attribute(cell[0], "r").rstrip("0123456789")
            place = column_index_from_string(letters) - 1 if letters else place + 1
            cells[place] = cell[0]
        for place, value in changes.items():
            if re.search(f"<{row[2]}f\\b", old := cells.get(place, "")):
                self.formulas += 1
            elif value is not None:
                new = self._cell(value, int(_attribute(old, "s") or 0), self.styles[place])
                new = f'<c r="{get_column_letter(place + 1)}{number}" {new}</c>'
                cells[place] = re.sub("(</?)", rf"\g<1>{row[2]}", new)
        return row[1] + "".join(cells[place] for place in sorted(cells)) + row[4]

    def _cell(self, value: Any, style: int, styles: Counter[int]) -> str:
        """Spell a cell's style and value. One without a number format takes its column's."""
        book, is_number = self.page.parent, isinstance(value, int | float)
        usual = max(styles, key=styles.__getitem__, default=None)
        if isinstance(value, str) or (usual is None and not is_number):
            text = escape(visible(str(value)))
            return f's="{style}" t="inlineStr"><is><t xml:space="preserve">{text}</t></is>'
        if usual and book._cell_styles[usual].numFmtId and not book._cell_styles[style].numFmtId:
            style = usual
        if isinstance(value, bool):
            return f's="{style}" t="b"><v>{value:d}</v>'
        return f's="{style}"><v>{value if is_number else to_excel(value, book.epoch)}</v>'


def _attribute(xml: str, name: str) -> str:
    return found[1] if (found := re.match(rf"""<[^>]*\s{name}=["'](\w+)""", xml)) else ""


def _rows(sheet: IO[bytes]) -> Iterator[tuple[int, tuple[str, int]]]:
    """Yield all of a sheet's XML: each row with its number, and what lies between them with 0."""
    text, rest, number = io.TextIOWrapper(sheet, "utf-8", newline=""), "", 0
    while block := text.read(2**20):
        rest, end = rest + block, 0
        for row in _ROW.finditer(rest):
            number = int(_attribute(row[0], "r") or number + 1)
            yield from ((0, (rest[end : row.start()], 0)), (number, (row[0], number)))
            end = row.end()
        rest = rest[end:]
    yield 0, (rest, 0)
