"""A row of results for each sample in a file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from convac.cli.jobs.fitted import Fitted, input_for, is_classifier, require
from convac.cli.jobs.tracking import tracked
from convac.data.files.model_inputs import Batch, Input, Request
from convac.data.files.table_output import write_table
from convac.data.files.tables.tidy import Column


def predict_file(model: Fitted, request: Request, output: Path | None) -> None:
    """Write, in order, each sample's class and probabilities, or its log-likelihood."""
    with tracked(input_for(model, request), "Predicting", printing=output is None) as opened:
        write_table(output, _predictions(model, opened, request))


def _predictions(model: Fitted, opened: Input, request: Request) -> Iterator[pa.Table]:
    table, start = opened.table, 0
    carried = [table.find(name) for name in request.carried] if table else []
    for batch in opened.batches:
        columns: list[tuple[str, Column]] = []
        if opened.names:
            columns.append(("file", pa.array(opened.names[start : start + len(batch.X)])))
        if table and batch.chunk:
            columns += [(name, batch.chunk.columns[table.places[name]]) for name in carried]
        names, values = zip(*columns, *_results(model, batch), strict=True)
        yield pa.table(list(values), names=names)
        start += len(batch.X)


def _results(model: Fitted, batch: Batch) -> list[tuple[str, Column]]:
    if not is_classifier(model):
        require(model, "score_samples", "score samples")
        return [("log_likelihood", pa.array(model.score_samples(batch.X)))]
    chances = model.predict_proba(batch.X)
    chosen = pa.array(model.classes_.tolist()).take(chances.argmax(axis=1))
    # Single precision is all that the network has; more digits would be noise.
    by_class = zip(model.classes_, np.ascontiguousarray(chances.T, np.float32), strict=True)
    return [("prediction", chosen), *((f"p({name})", pa.array(each)) for name, each in by_class)]
