"""A copy of a file with its gaps filled."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from convac.aliases import Mask
from convac.cli.jobs.fitted import input_for, seeds
from convac.cli.jobs.tracking import tracked
from convac.data.columns.column import Cells, Column
from convac.data.columns.number_text import ArrowColumn
from convac.data.encodings.encoding import Samples
from convac.data.encodings.table import TableEncoding
from convac.data.files.array_output import black_and_white, check_array_output, write_arrays
from convac.data.files.model_inputs import Batch, Input, Request
from convac.data.files.opening import PICTURE_ENDINGS
from convac.data.files.table_output import as_text, new_cells, write_table
from convac.data.files.tables.table import Table
from convac.data.files.tables.tidy import is_text
from convac.data.names import listed
from convac.estimators.base import Estimator

_LOSSLESS = {".png", ".tif", ".tiff"}

_log = logging.getLogger(__name__)


def impute_file(
    model: Estimator,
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
            rows = _completed_rows(model, opened, table, filled, uncertainty)
            separator = table.separator if table.separator in ";|" else ","
            write_table(output, rows, table.header is not None, separator)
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
        write_arrays(output, arrays, count, scale, opened.names, opened.array)


def _completed_rows(
    model: Estimator,
    opened: Input,
    table: Table,
    filled: Iterator[tuple[Batch, Samples]],
    uncertainty: bool,
) -> Iterator[pa.Table]:
    def as_frame(X: Samples) -> pd.DataFrame:
        is_frame = isinstance(X, pd.DataFrame)
        frame = (
            X if is_frame else pd.DataFrame(np.reshape(X, (len(X), -1)), columns=[*opened.columns])
        )
        return pd.DataFrame(frame).rename(columns=str).reindex(columns=[*opened.columns])

    fitted = model.schema_.columns if isinstance(model.schema_, TableEncoding) else ()
    known, decimal = (
        {column.name: column for column in fitted},
        table.tidier.spelling.decimal or ".",
    )
    done, left = 0, pd.Series(0, list(opened.columns))
    for batch, values in filled:
        assert batch.chunk is not None
        names, columns = list(table.header or table.names), list(batch.chunk.columns)
        complete = as_frame(values)
        closed = (as_frame(batch.X).isna() & complete.notna()).to_numpy().T
        done, left = done + closed.sum(), left + complete.isna().sum()
        for (name, found), places in zip(opened.columns.items(), closed, strict=True):
            if found is None:
                names.append(name)
                columns.append(pa.nulls(len(places), pa.large_string()))
            if places.any():
                at = -1 if found is None else table.places[found]
                columns[at] = _with_fills(
                    columns[at], places, complete[name][places], known.get(name), decimal
                )
        for label, spread in as_frame(model.uncertainty(batch.X)).items() if uncertainty else ():
            names.append(f"uncertainty({label})")
            sizes = pa.array(spread.to_numpy(np.float32), from_pandas=True)
            columns.append(
                pc.replace_substring(as_text(sizes), ".", ",") if decimal == "," else sizes
            )
        yield pa.table(columns, names=names)
    _log.info(f"Gaps filled: {done:,}.")
    if left.any():
        names = left.index[left > 0].tolist()
        _log.info(f"Gaps left in {listed(names)}, whose values are not modelled: {left.sum():,}.")


def _with_fills(
    typed: ArrowColumn, places: Mask, cells: Cells, column: Column | None, decimal: str
) -> ArrowColumn:
    """Put new cells into a file's column, spelled as its other cells are."""
    if pa.types.is_null(typed.type):
        typed = typed.cast(pa.large_string())
    if is_text(typed):
        like = pc.unique(typed[:1000]).to_pandas()
        fills = as_text(new_cells(cells, column, like, decimal))
    else:
        is_fraction = cells.dtype.kind == "f" and pa.types.is_integer(typed.type)
        fills = new_cells(cells.round() if is_fraction else cells)
    return pc.replace_with_mask(typed, pa.array(places), fills.cast(typed.type))
