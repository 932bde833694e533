"""A table of results for the samples in a file, written a batch at a time."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from convac.aliases import Floats
from convac.cli.jobs.tracking import tracked
from convac.data.columns.number_text import ArrowColumn
from convac.data.files.model_inputs import Batch, OpenedSamples, Request
from convac.data.files.table_output import write_table
from convac.data.files.tables.table import Chunk

Results = list[tuple[str, ArrowColumn]]
"""Named columns. A name may come twice, since users choose some of them."""


def write_results(
    opened: OpenedSamples,
    request: Request,
    output: Path | None,
    description: str,
    results: Callable[[Batch], Results],
) -> None:
    """Write a row for each sample, in order: what identifies it, and then its results."""
    with tracked(opened, description, printing=output is None) as opened:
        tables = (as_table(ids + results(batch)) for batch, ids in identified(opened, request))
        write_table(output, tables)


def identified(opened: OpenedSamples, request: Request) -> Iterator[tuple[Batch, Results]]:
    """Yield each batch with its pictures' files, or the columns to carry as they were typed."""
    table, start = opened.table, 0
    carried = [table.find(name) for name in request.carried] if table else []
    for batch in opened.batches:
        columns: Results = []
        if opened.names:
            columns.append(("file", pa.array(opened.names[start : start + len(batch.X)])))
        if table and batch.chunk:
            columns += [(name, batch.chunk.columns[table.places[name]]) for name in carried]
        yield batch, columns
        start += len(batch.X)


def in_pieces(opened: OpenedSamples, most: int) -> OpenedSamples:
    """Cut an input without labels into smaller batches, for a question that costs much a sample."""

    def pieces() -> Iterator[Batch]:
        for batch in opened.batches:
            for rows in (slice(at, at + most) for at in range(0, len(batch.X), most)):
                whole = batch.chunk
                chunk = whole and Chunk([each[rows] for each in whole.columns], whole.rows[rows])
                yield Batch(batch.X[rows], chunk=chunk)

    return dataclasses.replace(opened, batches=pieces())


def as_table(columns: Results) -> pa.Table:
    names, values = zip(*columns, strict=True)
    return pa.table(list(values), names=names)


def result_columns(measure: str, names: Sequence[object], figures: Floats) -> Results:
    """Return (rows, names) figures as columns called `measure(name)`."""
    # Single precision is all that the network has; more digits would be noise.
    columns = zip(names, np.ascontiguousarray(figures.T, np.float32), strict=True)
    return [(f"{measure}({name})", pa.array(each)) for name, each in columns]
