"""A copy of a file with its gaps filled."""

import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from convac.cli.jobs.class_mixture import generator_of
from convac.cli.jobs.fitted import Fitted, input_for
from convac.cli.jobs.made_up import black_and_white, decimals_of, rounded, seeds
from convac.cli.jobs.tracking import tracked
from convac.data.files.array_output import check_array_output, write_arrays
from convac.data.files.arrays import Array
from convac.data.files.model_inputs import Batch, Input, Request, sample_shape
from convac.data.files.opening import PICTURE_ENDINGS, listed
from convac.data.files.table_output import as_text, write_table
from convac.data.files.tables.table import Table
from convac.data.files.tables.tidy import Column, is_text

_LOSSLESS = {".png", ".tif", ".tiff"}

_log = logging.getLogger(__name__)


def impute_file(
    model: Fitted, request: Request, output: Path | None, method: str, seed: int, uncertainty: bool
) -> None:
    """Write a file with its gaps filled. Every other cell stays as it was typed."""
    filler = generator_of(model, "impute")
    with tracked(input_for(model, request, whole=True), "Imputing", output is None) as opened:
        _write_filled(filler, opened, output, method, seed, uncertainty)


def _write_filled(
    model: Fitted, opened: Input, output: Path | None, method: str, seed: int, uncertainty: bool
) -> None:
    filled = (
        (batch, model.impute(batch.X, method=method, random_state=state))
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
    check_array_output(output, sample_shape(model.schema_), count)
    # Bytes cannot hold a gap, so one folder may give batches of bytes and batches of floats.
    arrays = (values.astype(np.float32) if opened.names else values for _, values in filled)
    scale = (0, 255) if opened.names else black_and_white(model.schema_)
    write_arrays(output, arrays, count, scale, opened.names, opened.array)


def _completed_rows(
    model: Fitted,
    opened: Input,
    table: Table,
    filled: Iterator[tuple[Batch, pd.DataFrame | Array]],
    uncertainty: bool,
) -> Iterator[pa.Table]:
    def as_frame(X: pd.DataFrame | Array) -> pd.DataFrame:
        flat = X if isinstance(X, pd.DataFrame) else X.reshape(len(X), -1)
        return pd.DataFrame(flat, columns=list(opened.columns))

    decimals, comma = decimals_of(model.schema_), table.tidier.spelling.decimal == ","
    done, left = 0, Counter[str]()
    for batch, values in filled:
        assert batch.chunk is not None
        names, columns = list(table.header or table.names), list(batch.chunk.columns)
        complete = as_frame(values)
        still = complete.isna().to_numpy().T
        closed = as_frame(batch.X).isna().to_numpy().T & ~still
        done += closed.sum()
        left.update(dict(zip(opened.columns, still.sum(axis=1).tolist(), strict=True)))
        for (name, found), known in zip(opened.columns.items(), closed, strict=True):
            if found is None:
                names.append(name)
                columns.append(pa.nulls(len(known), pa.large_string()))
            if known.any():
                place = -1 if found is None else table.places[found]
                fills = rounded(complete[name][known], decimals.get(name))
                columns[place] = _with_fills(columns[place], known, fills, comma)
        for column, doubt in as_frame(model.uncertainty(batch.X)).items() if uncertainty else ():
            names.append(f"uncertainty({column})")
            sizes = pa.array(doubt.to_numpy(np.float32), from_pandas=True)
            columns.append(pc.replace_substring(as_text(sizes), ".", ",") if comma else sizes)
        yield pa.table(columns, names=names)
    _log.info(f"Gaps filled: {done:,}.")
    if left.total():
        _log.info(
            f"Gaps left in {listed(list(+left))}, whose values are not modelled: {left.total():,}."
        )


def _with_fills(typed: Column, places: Array, fills: Column, comma: bool) -> Column:
    """Put `fills` into a column, spelled as its other cells are."""
    is_fraction = pa.types.is_floating(fills.type)
    if pa.types.is_null(typed.type):
        typed = typed.cast(pa.large_string())
    if is_text(typed):
        fills = as_text(fills)
        fills = pc.replace_substring(fills, ".", ",") if comma and is_fraction else fills
    elif is_fraction and pa.types.is_integer(typed.type):
        fills = pc.round(fills)
    elif is_text(fills) and pa.types.is_temporal(typed.type):
        fills = pa.array(pd.to_datetime(fills.to_pandas()))
    return pc.replace_with_mask(typed, pa.array(places), fills.cast(typed.type))
