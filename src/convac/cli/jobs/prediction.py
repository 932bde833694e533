"""A row of results for each sample in a file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from convac.cli.jobs.fitted import input_for
from convac.cli.jobs.tracking import tracked
from convac.data.columns.number_text import ArrowColumn
from convac.data.files.model_inputs import Batch, Input, Request
from convac.data.files.table_output import write_table
from convac.estimators.base import Estimator


def predict_file(model: Estimator, request: Request, output: Path | None) -> None:
    """Write, in order, each sample's class and probabilities, or its log-likelihood."""
    opened = input_for(model, request, every_column=model.joint_.classes is None)
    with tracked(opened, "Predicting", printing=output is None) as opened:
        write_table(output, _predictions(model, opened, request))


def _predictions(model: Estimator, opened: Input, request: Request) -> Iterator[pa.Table]:
    table, start = opened.table, 0
    carried = [table.find(name) for name in request.carried] if table else []
    for batch in opened.batches:
        columns: list[tuple[str, ArrowColumn]] = []
        if opened.names:
            columns.append(("file", pa.array(opened.names[start : start + len(batch.X)])))
        if table and batch.chunk:
            columns += [(name, batch.chunk.columns[table.places[name]]) for name in carried]
        names, values = zip(*columns, *_results(model, batch), strict=True)
        yield pa.table(list(values), names=names)
        start += len(batch.X)


def _results(model: Estimator, batch: Batch) -> list[tuple[str, ArrowColumn]]:
    if (classes := model.joint_.classes) is None:
        return [("log_likelihood", pa.array(model.joint_.log_likelihood(batch.X)))]
    chances = np.exp(model.joint_.classify(batch.X))
    chosen = pa.array(classes.tolist()).take(chances.argmax(axis=1))
    # Single precision is all that the network has; more digits would be noise.
    by_class = zip(classes, np.ascontiguousarray(chances.T, np.float32), strict=True)
    return [("prediction", chosen), *((f"p({name})", pa.array(each)) for name, each in by_class)]
