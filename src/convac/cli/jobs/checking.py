"""The odd rows of a file, and their odd cells."""

import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from convac.cli.jobs.cells import new_cells, with_fills
from convac.cli.jobs.inputs import input_for, shown_names
from convac.cli.jobs.results import as_table, identified
from convac.cli.jobs.tracking import tracked
from convac.data.encodings.table import TableEncoding
from convac.data.files.model_inputs import Batch, OpenedSamples, Request
from convac.data.files.table_output import as_strings, write_table
from convac.data.repeated_warnings import already_warned
from convac.estimators.anomalies import ODD
from convac.estimators.answers.describing import Describing

ODD_ROW = 4.0
"""The anomaly score from which a row is listed: four standard deviations, as for a cell."""
_TEXT = pa.large_string()
_CELLS = pa.schema(
    {"at": pa.int64(), "column": _TEXT, "value": _TEXT, "expected": _TEXT, "surprise": pa.float32()}
)
"""An odd cell. "at" is its row's position in the batch."""

_logger = logging.getLogger(__name__)


def check_file(
    model: Describing,
    request: Request,
    output: Path | None,
    least_surprise: float | None,
    least_score: float | None,
) -> None:
    """Write a line for each odd cell, and one for each odd row that has none, in the file's order.

    Images are only scored. A threshold that is None is the usual one.
    """
    if least_surprise is not None and not isinstance(model.schema_, TableEncoding):
        raise ValueError("--surprise is for the cells of a table. Images are only scored.")
    surprise = ODD if least_surprise is None else least_surprise
    score, tally = ODD_ROW if least_score is None else least_score, Counter[str]()

    def listings(opened: OpenedSamples) -> Iterator[pa.Table]:
        for batch, ids in identified(opened, request):
            scores, cells = model.anomaly_score(batch.X), _odd_cells(model, opened, batch, surprise)
            rest = np.setdiff1d(np.flatnonzero(scores >= score), cells["at"].to_numpy())
            lines = pa.concat_tables([cells, pa.table({"at": rest})], promote_options="default")
            lines = lines.sort_by([("at", "ascending"), ("surprise", "descending")])
            numbers = (
                batch.chunk.rows if batch.chunk else tally["rows"] + 1 + np.arange(len(scores))
            )
            scored = ("anomaly_score", pa.array(scores.astype(np.float32)))
            rows = as_table([("row", pa.array(numbers)), *ids, scored]).take(lines["at"])
            for name in _CELLS.names[1:] if isinstance(model.schema_, TableEncoding) else ():
                rows = rows.append_column(name, lines[name])
            tally.update(rows=len(scores), odd=int((scores >= ODD_ROW).sum()), cells=len(cells))
            yield rows

    opened = input_for(model, request, every_column=True)
    with tracked(opened, "Checking", printing=output is None) as opened:
        write_table(output, listings(opened), typed=not (opened.table and opened.table.separator))
    found = f"Rows with an anomaly score of {ODD_ROW:g} or more: {tally['odd']:,}"
    cells = f" Odd cells: {tally['cells']:,}." * isinstance(model.schema_, TableEncoding)
    _logger.info(f"{found} of {tally['rows']:,}.{cells}")


def _odd_cells(model: Describing, opened: OpenedSamples, batch: Batch, least: float) -> pa.Table:
    """List a batch's odd cells. Those of a text file come as typed, and are expected likewise."""
    parts = [_CELLS.empty_table()]
    if not isinstance(encoding := model.schema_, TableEncoding):
        return parts[0]
    with already_warned():
        listing = model.odd_cells(batch.X, least).sort_values("row")
    names, table = shown_names(model, opened), opened.table
    for label, odd in listing.groupby("column", sort=False):
        place = encoding.position(label) if isinstance(batch.X, pd.DataFrame) else int(str(label))
        name, rows = names[place], odd["row"].to_numpy()
        value, expected = (pd.Series(odd[each].tolist()) for each in ("value", "expected"))
        if table and table.separator and batch.chunk:
            typed = batch.chunk.columns[table.places[str(opened.columns[name])]]
            is_odd, decimal = np.isin(np.arange(len(typed)), rows), table.parser.decimal or "."
            mended = with_fills(typed, is_odd, expected, encoding.columns[place], decimal)
            both = typed.take(rows), mended.take(rows)
        else:
            both = new_cells(value), new_cells(expected)
        columns = [rows, [name] * len(rows), *map(as_strings, both), odd["surprise"].to_numpy("f4")]
        parts.append(pa.table(columns, schema=_CELLS))
    return pa.concat_tables(parts)
