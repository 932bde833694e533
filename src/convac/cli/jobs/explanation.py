"""Each cell's share of its row's prediction, and what to measure next, for a file."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from convac.aliases import Floats
from convac.cli.jobs.inputs import input_for, place_of, shown_names
from convac.cli.jobs.prediction import prediction_columns
from convac.cli.jobs.results import Results, in_pieces, result_columns, write_results
from convac.cli.jobs.tracking import tracked
from convac.data.encodings.encoding import Samples
from convac.data.encodings.table import TableEncoding
from convac.data.files.array_output import write_arrays
from convac.data.files.model_inputs import Batch, OpenedSamples, Request
from convac.data.files.table_output import check_table_output
from convac.data.repeated_warnings import already_warned
from convac.estimators.answers.explaining import Explaining

_SAMPLES_AT_ONCE = 256
"""Each is predicted hundreds of times. So few keep memory small and the progress bar moving."""


def explain_file(
    model: Explaining,
    request: Request,
    output: Path | None,
    costs: Mapping[str, float],
    every_gap: bool,
) -> None:
    """Write each sample's prediction, its shares and, for a table, the gap most worth filling.

    With `every_gap`, each column's information is written too. To an array go the shares alone.
    """
    encoding, opened = model.schema_, in_pieces(input_for(model, request), _SAMPLES_AT_ONCE)
    table = encoding if isinstance(encoding, TableEncoding) else None
    is_array = output is not None and output.suffix.lower() in (".npy", ".npz")
    if (costs or every_gap) and (is_array or not table):
        raise ValueError(
            "--cost and --every-gap need a model of a table, and a table as the output."
        )
    # Only a distribution says what a measurement might show.
    advises = table is not None and all(each.is_density for each in model.joint_.models)
    if (costs or every_gap) and not advises:
        raise ValueError(
            "--cost and --every-gap need a model that is a distribution, and this is not."
        )
    if output and is_array:
        _write_shares(model, opened, output)
        return
    check_table_output(output)
    shown = shown_names(model, opened)
    places = sorted(table.leaves) if table else range(len(shown))
    names = [shown[at] for at in places]
    prices = {table.names[place_of(model, opened, n)]: costs[n] for n in costs} if table else {}

    def as_columns(figures: Samples) -> Floats:
        if isinstance(figures, pd.DataFrame):
            return np.asarray(figures.rename(columns=str)[names], np.float64)
        return figures.reshape(len(figures), -1)[:, places]

    def results(batch: Batch) -> Results:
        found = prediction_columns(model, batch.X)
        with already_warned():
            found += result_columns("share", names, as_columns(model.explain(batch.X)))
            if advises:
                gains = as_columns(model.next_measurement(batch.X, prices))
                found += _best_gaps(names, gains)
                found += result_columns("information", names, gains) if every_gap else []
        return found

    write_results(opened, request, output, "Explaining", results)


def _best_gaps(names: list[str], gains: Floats) -> Results:
    """Name each row's most informative gap; nothing if none would tell anything."""
    best = gains.max(axis=1).astype(np.float32)
    chosen = pa.array(names).take(pa.array(gains.argmax(axis=1), mask=best <= 0))
    return [("measure_next", chosen), ("information", pa.array(best, mask=best <= 0))]


def _write_shares(model: Explaining, opened: OpenedSamples, output: Path) -> None:
    if opened.table or opened.count is None:
        raise ValueError(f"The shares of a table are a table. Write .csv, not '{output}'.")
    with tracked(opened, "Explaining") as counted:
        shares = (np.asarray(model.explain(batch.X), np.float32) for batch in counted.batches)
        write_arrays(output, shares, opened.count)
