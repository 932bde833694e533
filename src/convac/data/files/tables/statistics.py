"""The files of Stata, SPSS and SAS, with their codes for gaps and their value labels."""

import inspect
from collections.abc import Iterator
from datetime import date, time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat

from convac.data.columns.number_text import ArrowColumn
from convac.data.files.opening import Clues, ReadingOptions, ending, open_bytes
from convac.data.files.tables.cell_parser import CellParser
from convac.data.files.tables.editing import with_changes
from convac.data.files.tables.table import ALL_ROWS, Chunk, TableFile

_ERRORS = pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError, UnicodeError
_KEPT = {"file_label", "column_labels", "table_name", "missing_ranges", "missing_user_values"}
_KEPT |= {"variable_value_labels", "variable_measure", "variable_display_width"}


def open_table(path: Path, reading: ReadingOptions, clues: Clues) -> TableFile:
    """Read the description. SAS keeps value labels in a catalog beside the file."""
    package = {".zsav": "sav", ".xpt": "xport"}.get(ending(path), ending(path)[1:])
    reader, writer = (getattr(pyreadstat, f"{verb}_{package}") for verb in ("read", "write"))
    encoding = None if reading.encoding == "utf-8" else reading.encoding  # else as it declares

    def read(file: Path = path, reader: Any = reader, **options: Any) -> Any:
        try:
            with open_bytes(file) as stream:
                return reader(stream, output_format="dict", encoding=encoding, **options)
        except _ERRORS as error:
            raise ValueError(f"Cannot read '{file}': {error}. Is --encoding needed?") from None

    _, about = read(metadataonly=True)
    names, labels = about.column_names, about.variable_value_labels
    catalogs = path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")
    if package == "sas7bdat" and (catalog := next(filter(Path.exists, catalogs), None)):
        sets = read(catalog, pyreadstat.read_sas7bcat)[1].value_labels
        labels = {name: sets.get(each) for name, each in about.variable_to_label.items()}

    def split(size: int) -> Iterator[Chunk]:
        start, count = 0, size
        while count == size:
            cells, _ = read(row_offset=start, row_limit=0 if size == ALL_ROWS else size)
            columns = [_column(cells[name], about.readstat_variable_types[name]) for name in names]
            if count := len(columns[0]):
                yield Chunk(columns, np.arange(count) + start + 1)
            start += count

    def edit(output: Path, added: pa.Schema, chunks: Iterator[Chunk]) -> None:
        codes: dict[str, Any] = {} if package == "xport" else {"user_missing": True}
        cells, found = read(disable_datetime_conversion=True, **codes)
        count = len(cells[names[0]])
        # The packages allow no brackets in a name.
        cells |= {name.replace("(", "_").replace(")", ""): [None] * count for name in added.names}
        columns = list(cells.values())
        for row, changes in with_changes(enumerate(range(count), 1), chunks):
            for place, cell in changes.items():
                columns[place][row] = _stored(cell, package)
        frame = pd.DataFrame({name: _uniform(each) for name, each in cells.items()})
        for name, named in found.variable_value_labels.items() if package == "dta" else ():
            letters = [code for code in named if isinstance(code, str)]  # in the data or not
            found.missing_user_values[name] = [*found.missing_user_values.get(name, ()), *letters]
        options = {name: getattr(found, name) for name in _KEPT}
        options |= {"column_labels": found.column_names_to_labels, "note": found.notes}
        options |= {
            "variable_format": found.original_variable_types,
            "compress": "z" in ending(path),
        }
        accepted = inspect.signature(writer).parameters
        try:
            writer(frame, output, **{k: v for k, v in options.items() if v and k in accepted})
        except _ERRORS as error:
            raise ValueError(f"Cannot write {ending(path)}: {error}. Write .parquet.") from None

    count = about.number_rows
    return TableFile(
        path, names, names, split, edit, CellParser(reading), count, value_labels=labels
    )


def _column(cells: list[Any], kind: str) -> ArrowColumn:
    column = pa.array([None if cell == "" else cell for cell in cells])
    return column.cast(pa.float32()) if (kind, column.type) == ("float", pa.float64()) else column


def _uniform(cells: list[Any]) -> "pd.Series[Any]":
    """Give all numbers one type, or pyreadstat writes them as text. Letters are codes of gaps."""
    if float in (kinds := set(map(type, cells))):
        cells = [float(cell) if type(cell) is int else cell for cell in cells]
    return pd.Series(cells, dtype=float if kinds == {type(None)} else object)


def _stored(cell: Any, package: str) -> Any:
    """Return a date or a time as the number that a package stores for it."""
    if not isinstance(cell, date | time):
        return cell
    epoch = pd.Timestamp("1582-10-14" if package == "sav" else "1960-01-01")
    since = pd.Timedelta(str(cell)) if isinstance(cell, time) else pd.Timestamp(cell) - epoch
    if type(cell) is date and package != "sav":
        return since.days
    return since.total_seconds() * (1000 if package == "dta" else 1)
