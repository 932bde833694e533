"""Tables from files: CSV, TSV, ARFF, xlsx and Parquet, whole or a chunk at a time."""

import functools
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, final

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from convac.data.atomic import StrPath
from convac.data.columns.number_text import GAPS, ArrowColumn, Spelling
from convac.data.files.opening import TABLE_KINDS, Reading, kind_of, open_bytes
from convac.data.files.tables.arff import Arff
from convac.data.files.tables.delimited import Delimited
from convac.data.files.tables.layout import Clues, Layout, find_layout, positional_name
from convac.data.files.tables.records import Record, records
from convac.data.files.tables.tidy import ESCAPED_FORMULA, Tidier, is_text
from convac.data.names import find_columns, listed

_CHUNK_CELLS = 2**19
_SAMPLE_CELLS = 2**16


def read_table(path: StrPath, *, categorical: Iterable[str] = (), **options: Any) -> pd.DataFrame:
    """Read a CSV, TSV, ARFF, xlsx or Parquet file, gzipped or not, as the commands do.

    The separator, the header, titles above it and the spelling of numbers are found from the file.
    Gaps become NaN. Columns without a name are called column_1, column_2 and so on.

    Args:
        path: The file.
        categorical: Columns that hold categories, even if they look like numbers.
        **options: `separator`, `header`, `skip_rows`, `encoding`, `decimal` and `sheet` settle
            what the file leaves open; `gap` and `not_gap` list marks that do or do not mean a gap.
    """
    categorical = list(categorical)
    table = open_table(Path(path), Reading(**options), Clues(mentioned=categorical))
    return table.read(table.names, [table.find(name) for name in categorical])


@final
@dataclass(frozen=True)
class Chunk:
    """Some rows of a table as they were typed, and their numbers in the file."""

    columns: list[ArrowColumn]
    rows: npt.NDArray[np.int64]


@final
@dataclass
class Table:
    """An open table. Its rows can be read once."""

    path: Path
    header: list[str] | None
    """The names as they were typed."""
    names: list[str]
    chunks: Iterator[Chunk]
    tidier: Tidier
    separator: str = ","
    categorical: Collection[str] = ()
    """The columns that the file itself declares to be categories."""
    with_units: list[str] = field(default_factory=list)

    def find(self, name: str) -> str:
        """Return the column that a user means by a name, a number from 1, or "last"."""
        if found := self.match(name):
            return found
        place = -1 if name == "last" else int(name) if name.removeprefix("-").isdecimal() else 0
        if 0 < abs(place) <= len(self.names):
            return self.names[place - (place > 0)]
        raise ValueError(
            f"'{self.path}' has no column {name!r}. Give a number from 1 to {len(self.names)}, "
            f"or one of {listed(self.names)}."
        )

    def match(self, name: str) -> str | None:
        """Return the column with this name, letter case and spacing apart, if there is one."""
        (place,) = find_columns([name], self.names)
        return self.names[place] if place >= 0 else None

    @functools.cached_property
    def places(self) -> dict[str, int]:
        """The position of each column."""
        return {name: place for place, name in enumerate(self.names)}

    def values(self, chunk: Chunk, name: str, numbers: bool | None) -> ArrowColumn:
        """Return one tidy column: as `numbers` or not, or (None) as whichever all of it is."""
        column = chunk.columns[self.places[name]]
        if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
            raise ValueError(
                f"Column {name!r} of '{self.path}' holds {column.type}, not one number or word "
                "a row. Leave it out with --ignore."
            )
        if not is_text(column):
            inexact = pa.types.is_decimal(column.type) or pa.types.is_null(column.type)
            return column.cast(pa.float64()) if inexact else column

        def place(text: ArrowColumn, cell: str) -> str:
            row = chunk.rows[pc.index(text, cell).as_py()]
            return f"row {row:,}, column {name!r} of '{self.path}'"

        text = self.tidier.text(column)
        if numbers is None:
            return self.tidier.inferred(text, place)
        return self.tidier.numbers(text, place) if numbers else text

    def read(
        self, names: Sequence[str], categorical: Collection[str] = (), keep_units: bool = False
    ) -> pd.DataFrame:
        """Read the named columns to the end, leaving out any with neither a name nor a value.

        With `keep_units`, numbers such as "41%" stay text, and are listed in `with_units`.
        """
        for name, count in Counter(names).items():
            if count > 1:
                raise ValueError(f"'{self.path}' has {count} columns {name!r}. Rename all but one.")
        chunks = list(self.chunks)
        pieces = zip(*(chunk.columns for chunk in chunks), strict=True)
        whole = Chunk(
            [pa.chunked_array(piece) for piece in pieces],
            np.concatenate([chunk.rows for chunk in chunks]),
        )
        columns = {}
        for name in names:
            declared = name in categorical or name in self.categorical
            column = self.values(whole, name, numbers=False if declared else None)
            typed = whole.columns[self.places[name]]
            if keep_units and is_text(typed) and not is_text(column) and _has_units(typed):
                column = self.tidier.text(typed)
                self.with_units.append(name)
            if column.null_count < len(column) or name != positional_name(self.places[name]):
                columns[name] = column.dictionary_encode() if declared else column
        return frame_of(columns)


def _has_units(text: ArrowColumn) -> bool:
    return bool(pc.any(pc.match_substring_regex(text[:1000], "[$€£¥%]")).as_py())


def frame_of(columns: dict[str, ArrowColumn]) -> pd.DataFrame:
    """Hand Arrow columns over to pandas."""
    frame: pd.DataFrame = pa.table(columns).to_pandas(date_as_object=False, use_threads=False)
    return frame


def open_table(path: Path, reading: Reading, clues: Clues | None = None) -> Table:
    """Find a table's layout from its first rows."""
    kind = kind_of(path)
    if kind not in TABLE_KINDS:
        raise ValueError(f"'{path}' holds images or arrays, not a table.")
    usual = {"", "?"} if kind == "arff" else GAPS
    gaps = sorted({*usual, *reading.gap}.difference(reading.not_gap))
    tidier = Tidier(gaps, Spelling(reading.decimal or "."))
    if kind == "parquet":
        return _open_parquet(path, tidier)
    if kind == "arff":
        arff = Arff.open(path, reading.encoding)
        layout = Layout(arff.start, arff.names, len(arff.names), len(arff.names))
        found = records(arff.rows(), replace(layout, header=None), path, blank_is_gap=False)
        chunks = _chunks(found, layout.width)
        return Table(path, arff.names, _names(layout), chunks, tidier, ",", arff.nominal)
    if kind == "xlsx":
        from convac.data.files.tables.workbook import sheet_rows

        rows, separator = sheet_rows(path, reading.sheet), ","
    else:
        text = Delimited.open(path, reading)
        rows, separator = text.rows(), text.separator
    sample = _sample(rows, reading.skip_rows or 0)
    layout = find_layout(sample, reading, clues or Clues(), path, ragged=kind == "xlsx")
    if reading.decimal is None:
        columns = itertools.zip_longest(*sample[layout.start :], fillvalue="")
        distinct = ({cell.strip() for cell in set(column)} for column in columns)
        tidier = Tidier(gaps, Spelling.of(distinct, separator))
    found = records(itertools.chain(sample, rows), layout, path, blank_is_gap=layout.width == 1)
    chunks = _chunks(found, layout.width)
    return Table(path, layout.header, _names(layout), chunks, tidier, separator)


def approximate_rows(path: Path) -> int:
    """Count a table's rows without parsing it, well enough for a progress bar."""
    kind = kind_of(path)
    if kind == "parquet":
        from convac.data.files.tables.parquet import Parquet

        return Parquet.open(path).count
    with open_bytes(path) as stream:
        mark = b"\n"
        if kind == "xlsx":
            book, mark = zipfile.ZipFile(stream), b"</row>"
            sheets = (part for part in book.infolist() if "worksheets/" in part.filename)
            stream = book.open(max(sheets, key=lambda part: part.file_size))
        return sum(block.count(mark) for block in iter(lambda: stream.read(2**20), b""))


def _names(layout: Layout) -> list[str]:
    header = [re.sub(ESCAPED_FORMULA, r"\1", name.strip()) for name in layout.header or ()]
    return [name or positional_name(at) for at, name in enumerate(header or [""] * layout.width)]


def _sample(rows: Iterator[list[str]], skipped: int) -> list[list[str]]:
    sample = list(itertools.islice(rows, skipped + 20))
    widest = max(map(len, sample), default=1) or 1
    return sample + list(itertools.islice(rows, min(1000, _SAMPLE_CELLS // widest)))


def _rows_per_chunk(width: int) -> int:
    # Each column of a chunk has a fixed cost, so a wide table takes more cells at a time.
    return max(_CHUNK_CELLS // max(width, 16), min(2048, 8 * _CHUNK_CELLS // width))


def _chunks(found: Iterator[Record], width: int) -> Iterator[Chunk]:
    while True:
        numbers: list[int] = []
        cells: list[str] = []
        for number, row in itertools.islice(found, _rows_per_chunk(width)):
            numbers.append(number)
            cells += row
        if not (count := len(numbers)):
            return
        by_column = np.arange(count * width, dtype=np.int32).reshape(count, width).T.ravel()
        flat = pa.array(cells, pa.large_string()).take(by_column)
        yield Chunk([flat.slice(at * count, count) for at in range(width)], np.array(numbers))


def _open_parquet(path: Path, tidier: Tidier) -> Table:
    from convac.data.files.tables.parquet import Parquet

    file = Parquet.open(path)
    layout = Layout(0, file.names, len(file.names), len(file.names))

    def chunks() -> Iterator[Chunk]:
        start = 1
        for columns in file.batches(_rows_per_chunk(layout.width)):
            yield Chunk(columns, np.arange(start, start + len(columns[0])))
            start += len(columns[0])

    return Table(path, file.names, _names(layout), chunks(), tidier, ",", file.categorical)
