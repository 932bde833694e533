"""A table in a file of any format, read whole or a chunk at a time."""

import functools
import importlib
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, final

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from convac.aliases import Mask
from convac.data.atomic import StrPath
from convac.data.columns.number_text import ArrowColumn
from convac.data.files.opening import TABLE_KINDS, Clues, ReadingOptions, kind_of
from convac.data.files.tables.cell_parser import CellParser, computable, refuse_ambiguous_na
from convac.data.names import find_columns, listed

ALL_ROWS = sys.maxsize
_CHUNK_CELLS = 2**19


def read_table(path: StrPath, *, categorical: Iterable[str] = (), **options: Any) -> pd.DataFrame:
    """Read separated text, xlsx, Parquet, JSON Lines, ARFF, Stata, SPSS or SAS, as the commands do.

    A file that states its types keeps them; in text they are found from the cells. Gaps become
    NaN. Columns without a name are called column_1, column_2 and so on.

    Args:
        path: The file, gzipped or not.
        categorical: Columns that hold categories, even if they look like numbers.
        **options: `separator`, `header`, `skip_rows`, `skip_footer`, `encoding`, `decimal` and
            `sheet` settle what the file leaves open; `gap` and `not_gap` list marks of a gap.
    """
    categorical = list(categorical)
    table = open_table(Path(path), ReadingOptions(**options), Clues(mentioned=categorical))
    return table.read(table.names, [table.find(name) for name in categorical])


@final
@dataclass(frozen=True)
class Chunk:
    """Some rows of a table as the file has them, and their numbers in it."""

    columns: list[ArrowColumn]
    rows: npt.NDArray[np.int64]
    changed: dict[int, Mask] = field(default_factory=dict)
    """By a column's position, the cells that differ from the file's."""


@final
@dataclass
class TableFile:
    """An open table."""

    path: Path
    header: list[str] | None
    """The names as they were typed."""
    names: list[str]
    split: Callable[[int], Iterator[Chunk]]
    """Reads the rows, so many at a time."""
    edit: Callable[[Path, pa.Schema, Iterator[Chunk]], None]
    """Writes a copy of the file, given the columns to add and all chunks with their changes."""
    parser: CellParser
    count: int | None = None
    separator: str | None = None
    """None for a file that states its types."""
    value_labels: dict[str, dict[Any, str]] = field(default_factory=dict)
    weights: list[float] = field(default_factory=list)
    """Of the rows read so far, in a format that has them."""
    spelled: list[str] = field(default_factory=list)
    """The columns of numbers that `read` has left as text."""
    at_once: bool = False
    """Whether `chunks` gives all rows as one."""

    @property
    def chunks(self) -> Iterator[Chunk]:
        yield from self.split(ALL_ROWS if self.at_once else _rows_per_chunk(len(self.names)))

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
        """Return one column, its text read as `numbers` or not, or (None) as all of it suggests."""
        where = f"column {name!r} of '{self.path}'"
        column = computable(chunk.columns[self.places[name]], where)
        if not numbers and (labels := self.value_labels.get(name)):
            codes = pc.unique(column := self.parser.without_gaps(column)).drop_null().sort()
            if numbers is False or all(code in labels for code in codes.to_pylist()):
                texts = zip(codes.to_pylist(), codes.cast(pa.string()).to_pylist(), strict=True)
                named = pa.array([labels.get(*each) for each in texts], pa.large_string())
                return named.dictionary_encode().take(pc.index_in(column, codes))
        return self.parser.values(column, numbers, chunk.rows, where)

    def read(
        self, names: Sequence[str], categorical: Collection[str] = (), keep_spelling: bool = False
    ) -> pd.DataFrame:
        """Read the named columns to the end, leaving out any with neither a name nor a value.

        With `keep_spelling`, text such as "41%" stays text, and its column is listed in `spelled`.
        """
        for name, count in Counter(names).items():
            if count > 1:
                raise ValueError(f"'{self.path}' has {count} columns {name!r}. Rename all but one.")
        (whole,), columns = self.split(ALL_ROWS), {}
        for name in names:
            stored = whole.columns[self.places[name]]
            column = self.values(whole, name, False if name in categorical else None)
            if name in categorical:
                column = column.dictionary_encode()
            elif keep_spelling and self.parser.is_spelled(stored, column):
                column = self.values(whole, name, False)
                self.spelled.append(name)
            if column.null_count < len(column) or name != positional_name(self.places[name]):
                columns[name] = column
        if self.separator and self.parser.na_is_unsettled:
            stored = {name: whole.columns[self.places[name]] for name in columns}
            refuse_ambiguous_na(stored, columns, self.path)
        return frame_of(columns)


def open_table(path: Path, reading: ReadingOptions, clues: Clues | None = None) -> TableFile:
    """Find a table's columns from the start of its file."""
    if (kind := kind_of(path)) not in TABLE_KINDS:
        raise ValueError(f"'{path}' holds images or arrays, not a table.")
    module = importlib.import_module(f"{__package__}.{kind}")
    table: TableFile = module.open_table(path, reading, clues or Clues())
    if table.count == 0 or not table.names:
        raise ValueError(f"'{path}' has no rows of data.")
    return table


def positional_name(position: int) -> str:
    """Name a column that has no name. `position` counts from 0, the name from 1."""
    return f"column_{position + 1}"


def names_of(header: Iterable[str]) -> list[str]:
    """Return the names by which a header's columns are known."""
    return [name.strip() or positional_name(place) for place, name in enumerate(header)]


def frame_of(columns: dict[str, ArrowColumn]) -> pd.DataFrame:
    """Hand Arrow columns over to pandas. Integers and truth values with gaps stay what they are."""
    table = pa.table(columns)
    frame: pd.DataFrame = table.to_pandas(date_as_object=False, use_threads=False)
    for name, column in columns.items():
        if column.null_count and (pa.types.is_integer(column.type) or column.type == pa.bool_()):
            frame[name] = column.to_pandas(types_mapper=pd.ArrowDtype).convert_dtypes()
    return frame


def rechunked(pieces: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Cut and join tables so that all but the last have `size` rows."""
    held: list[pa.Table] = []
    for piece in pieces:
        held.append(piece)
        while sum(map(len, held)) >= size:
            joined = pa.concat_tables(held)
            yield joined[:size]
            held = [joined[size:]] if len(joined) > size else []  # Arrow miscasts an empty slice
    if any(map(len, held)):
        yield pa.concat_tables(held)


def numbered(pieces: Iterable[pa.Table], size: int) -> Iterator[Chunk]:
    """Return chunks whose rows count from 1."""
    for at, table in enumerate(rechunked(pieces, size)):
        yield Chunk(table.columns, np.arange(len(table)) + at * size + 1)


def _rows_per_chunk(width: int) -> int:
    # Each column of a chunk has a fixed cost, so a wide table takes more cells at a time.
    return max(_CHUNK_CELLS // max(width, 16), min(2048, 8 * _CHUNK_CELLS // width))
