"""A copy of a file with its gaps filled."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from convac.cli.jobs.cells import with_fills
from convac.cli.jobs.inputs import input_for
from convac.cli.jobs.seeds import seeds
from convac.cli.jobs.tracking import tracked
from convac.data.atomic import replacing
from convac.data.columns.column import Cells, Column
from convac.data.encodings.encoding import Samples
from convac.data.encodings.table import TableEncoding
from convac.data.files.array_output import black_and_white, check_array_output, write_arrays
from convac.data.files.model_inputs import Batch, OpenedSamples, Request
from convac.data.files.opening import PICTURE_ENDINGS, ending, kind_of
from convac.data.files.table_output import as_strings, write_table
from convac.data.files.tables.table import Chunk, TableFile
from convac.data.names import category_key, listed
from convac.estimators.answers.filling import Filling

_TEXT_KINDS = ("text", "arff", "jsonl")
_LOSSLESS = {".png", ".tif", ".tiff"}

_logger = logging.getLogger(__name__)


def impute_file(
    model: Filling,
    request: Request,
    output: Path | None,
    method: str,
    seed: int,
    uncertainty: bool,
) -> None:
    """Write a file with its gaps filled. Every other cell stays as it was typed."""
    with tracked(
        input_for(model, request, every_column=True), "Imputing", output is None
    ) as opened:
        filled = (
            (batch, model.impute(batch.X, method, state))
            for batch, state in zip(opened.batches, seeds(seed), strict=False)
        )
        if table := opened.table:
            _write_rows(model, opened, table, filled, output, uncertainty)
            return
        if uncertainty:
            raise ValueError("--uncertainty adds columns to a table. For arrays, use Python.")
        if opened.names and output and output.suffix.lower() in PICTURE_ENDINGS - _LOSSLESS:
            raise ValueError(f"Writing '{output}' would change the observed pixels. Write .png.")
        count = opened.count or 0
        check_array_output(output, model.schema_.sample_shape, count)
        # Bytes cannot hold a gap, so one folder may give batches of bytes and batches of floats.
        arrays = (np.asarray(values, np.float32 if opened.names else None) for _, values in filled)
        scale = (0, 255) if opened.names else black_and_white(model.schema_)
        write_arrays(output, arrays, count, scale, opened.names, opened.array, opened.unscaled)


def _write_rows(
    model: Filling,
    opened: OpenedSamples,
    table: TableFile,
    filled: Iterator[tuple[Batch, Samples]],
    output: Path | None,
    uncertainty: bool,
) -> None:
    """Edit a copy of the file if `output` has its format; otherwise write only its table."""
    kind, suffix = kind_of(table.path), ending(output) if output else ""
    is_alike = suffix and suffix == (
        f".{kind}" if kind in ("xlsx", "parquet") else ending(table.path)
    )
    edits = bool(output and is_alike and (kind in _TEXT_KINDS or output.suffix.lower() == suffix))
    # Some outputs need one type for a column, and in these formats only all its cells tell which.
    is_typed_by_column = suffix == ".parquet" or (edits and kind != "xlsx")
    table.at_once = is_typed_by_column and kind in ("xlsx", "statistics")
    added = [name for name, found in opened.columns.items() if found is None]
    added += [f"uncertainty({name})" for name in opened.columns if uncertainty]
    chunks = _completed(model, opened, table, filled, uncertainty, edits)
    if output and edits:
        first = next(chunks)
        new = pa.table(first.columns[len(table.names) :], added).schema
        with replacing(output) as scratch:
            table.edit(scratch, new, itertools.chain([first], chunks))
        return
    rows = (pa.table(chunk.columns, [*(table.header or table.names), *added]) for chunk in chunks)
    separator = table.separator if table.separator in (";", "|") else ","
    write_table(output, rows, table.header is not None, str(separator), typed=kind != "text")


def _completed(
    model: Filling,
    opened: OpenedSamples,
    table: TableFile,
    filled: Iterator[tuple[Batch, Samples]],
    uncertainty: bool,
    keeps_codes: bool,
) -> Iterator[Chunk]:
    """Yield the file's rows with their fills, then any columns that it lacks or is to gain.

    Unless it `keeps_codes`, a column that the model knows by its value labels is given as those.
    """

    def as_frame(X: Samples) -> pd.DataFrame:
        if not isinstance(X, pd.DataFrame):
            X = pd.DataFrame(np.reshape(X, (len(X), -1)), columns=[*opened.columns])
        return X.rename(columns=str).reindex(columns=[*opened.columns])

    fitted = model.schema_.columns if isinstance(model.schema_, TableEncoding) else ()
    known, decimal = {column.name: column for column in fitted}, table.parser.decimal or "."
    done, left = 0, Counter[str]()
    for batch, values in filled:
        assert batch.chunk is not None
        columns, changed = list(batch.chunk.columns), {}
        before, after = as_frame(batch.X), as_frame(values)
        for name, found in opened.columns.items():
            at, column = table.places[found] if found else len(columns), known.get(name)
            if found is None:
                columns.append(pa.nulls(len(after), pa.large_string() if table.separator else None))
            gaps, remaining = _gaps(before[name], column), _gaps(after[name], column)
            places, left[name] = gaps & ~remaining, left[name] + remaining.sum()
            cells = after[name][places]
            if found in table.value_labels and isinstance(cells.dtype, pd.CategoricalDtype):
                if keeps_codes:
                    cells = _as_codes(cells, table.value_labels[found], name)
                else:
                    columns[at] = as_strings(table.values(batch.chunk, found, False))
            if places.any():
                columns[at] = with_fills(columns[at], places, cells, column, decimal)
                changed[at], done = places, done + places.sum()
            if found is None:
                changed[at] = np.ones(len(after), bool)
        for _, spread in as_frame(model.uncertainty(batch.X)).items() if uncertainty else ():
            sizes = pa.array(spread.to_numpy(np.float32), from_pandas=True)
            if table.separator and decimal == ",":
                sizes = pc.replace_substring(as_strings(sizes), ".", ",")
            changed[len(columns)] = np.ones(len(after), bool)
            columns.append(sizes)
        yield Chunk(columns, batch.chunk.rows, changed)
    _logger.info(f"Gaps filled: {done:,}.")
    if left.total():
        _logger.info(
            f"Gaps left in {listed([*+left])}, whose values are not modelled: {left.total():,}."
        )


def _gaps(cells: Cells, column: Column | None) -> Any:
    return column.gaps(cells) if column else cells.isna().to_numpy()


def _as_codes(cells: Cells, labels: dict[Any, str], name: str) -> Cells:
    """Return the code of each value label. A number without a label is its own."""
    codes = {category_key(label): code for code, label in labels.items()}
    codes |= {label: code for code, label in labels.items()}
    found = cells.astype("str").map(
        lambda cell: codes.get(cell, codes.get(category_key(cell), cell))
    )
    if all(isinstance(code, str) for code in labels):
        return found
    try:
        return pd.to_numeric(found)
    except ValueError as error:
        raise ValueError(f"Column {name!r} has no code for a fill: {error}. Write .csv.") from None
