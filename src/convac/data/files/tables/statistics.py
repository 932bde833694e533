"""The files of Stata, SPSS and SAS, with their codes for gaps and their value labels."""

import inspect
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat

from convac.data.files.opening import Clues, Reading, ending, open_bytes
from convac.data.files.tables.editing import with_changes
from convac.data.files.tables.table import WHOLE, Chunk, Table
from convac.data.files.tables.tidy import Tidier

_TYPES = {"string": pa.large_string(), "float": pa.float32()}
_DESCRIPTIONS = {  # what pyreadstat's writers call the things that its readers find
    **{name: name for name in ("file_label", "column_labels", "table_name", "missing_ranges")},
    **{name: name for name in ("missing_user_values", "variable_value_labels", "variable_measure")},
    "variable_display_width": "variable_display_width",
    "variable_format": "original_variable_types",
    "note": "notes",
}


def open_table(path: Path, reading: Reading, clues: Clues) -> Table:
    """Read the description. SAS keeps value labels in a catalog beside the file."""
    package = {".zsav": "sav", ".xpt": "xport"}.get(ending(path), ending(path)[1:])

    def read(**options: Any) -> Any:
        encoding = None if reading.encoding == "utf-8" else reading.encoding  # else as it declares
        with open_bytes(path) as stream:
            try:
                reader = getattr(pyreadstat, f"read_{package}")
                return reader(stream, output_format="dict", encoding=encoding, **options)
            except (
                pyreadstat.ReadstatError,
                pyreadstat.PyreadstatError,
                OverflowError,
                UnicodeError,
            ) as error:
                raise ValueError(
                    f"Cannot read '{path}': {error}. Is it whole, or is --encoding needed?"
                ) from None

    _, about = read(metadataonly=True)
    names, labels = about.column_names, about.variable_value_labels
    catalogs = path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")
    if package == "sas7bdat" and (catalog := next(filter(Path.exists, catalogs), None)):
        sets = pyreadstat.read_sas7bcat(catalog)[1].value_labels
        labels = {
            name: sets[each] for name, each in about.variable_to_label.items() if each in sets
        }

    def split(size: int) -> Iterator[Chunk]:
        for start in itertools.count(0, size):
            cells = {} if start == WHOLE else read(row_offset=start, row_limit=size % WHOLE)[0]
            if not (count := len(cells.get(names[0], ()))):
                return
            kinds = (_TYPES.get(about.readstat_variable_types[name]) for name in names)
            columns = ([None if cell == "" else cell for cell in cells[name]] for name in names)
            yield Chunk([*map(pa.array, columns, kinds)], np.arange(count) + start + 1)

    def edit(output: Path, added: pa.Schema, chunks: Iterator[Chunk]) -> None:
        cells, found = read() if package == "xport" else read(user_missing=True)
        count = len(cells[names[0]])
        # The packages allow no brackets in a name.
        new = [name.replace("(", "_").replace(")", "") for name in added.names]
        columns = [*cells.values(), *([None] * count for _ in new)]
        for row, changes in with_changes(enumerate(range(count), 1), chunks):
            for place, cell in changes.items():
                columns[place][row] = cell
        series = (pd.Series(c, dtype=float if c.count(None) == count else object) for c in columns)
        writer = getattr(pyreadstat, f"write_{package}")
        found.column_labels, accepted = (
            found.column_names_to_labels,
            inspect.signature(writer).parameters,
        )
        options = {
            key: getattr(found, name) for key, name in _DESCRIPTIONS.items() if key in accepted
        }
        options |= {"compress": ending(path) == ".zsav"}
        try:
            frame = pd.DataFrame(dict(zip([*names, *new], series, strict=True)))
            writer(frame, output, **{key: value for key, value in options.items() if value})
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            raise ValueError(
                f"Cannot write a {ending(path)} file: {error}. Write .parquet."
            ) from None

    return Table(
        path, names, names, split, edit, Tidier(reading), about.number_rows, value_labels=labels
    )
