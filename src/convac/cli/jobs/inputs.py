"""A file, opened for a fitted model."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from convac.data.columns.number_text import Spelling
from convac.data.encodings.encoding import Samples
from convac.data.encodings.table import TableEncoding
from convac.data.files.labels import Labels
from convac.data.files.measurements import measurements_in
from convac.data.files.model_inputs import Batch, OpenedSamples, Request, open_samples
from convac.data.files.tables.table import positional_name
from convac.data.files.training_files import Source, is_another
from convac.data.names import find_columns, listed
from convac.estimators.answers.explaining import Explaining
from convac.estimators.answers.fitted import Fitted


def input_for(model: Fitted, request: Request, every_column: bool = False) -> OpenedSamples:
    """Open a file for a model, without labels; `open_samples` describes the arguments."""
    return open_samples(request, model.schema_, Source.of(model.source_), every_column=every_column)


def labelled_input_for(model: Fitted, request: Request, needs_labels: bool = True) -> OpenedSamples:
    """Open a file on which to measure a model: with labels, unless it is a density model.

    A regressor's labels come as numbers, with NaN for a gap.
    """
    source, predicts = Source.of(model.source_), isinstance(model, Explaining)
    if not predicts and (request.labels or request.target):
        raise ValueError("This is a density model, which uses no labels. Leave them out.")
    opened = open_samples(
        request, model.schema_, source, labelled=predicts, every_column=not predicts
    )
    if predicts and needs_labels and not opened.labelled:
        usual = f" in {listed(source.target, most=2)}" if source.target and opened.table else ""
        raise ValueError(
            f"'{request.path}' has no labels{usual}. Give them with --target or --labels."
        )
    has_targets = model.joint_.target and opened.labelled
    return _with_measurements(opened, request) if has_targets else opened


def _with_measurements(opened: OpenedSamples, request: Request) -> OpenedSamples:
    own = None if is_another(request.labels, request.path) else opened.table
    spelling = (own and own.parser.spelling) or Spelling(request.reading.decimal)

    def measured(batch: Batch) -> Batch:
        assert batch.labels is not None
        numbers = measurements_in(batch.labels, spelling, f"'{request.labels or request.path}'")
        return dataclasses.replace(batch, labels=numbers)

    return dataclasses.replace(opened, batches=map(measured, opened.batches))


def shown_names(model: Fitted, opened: OpenedSamples) -> list[str]:
    """Name each of a sample's values: as in training, or else as the file does, or by position."""
    if isinstance(encoding := model.schema_, TableEncoding) and encoding.labels:
        return encoding.names
    return [*opened.columns] or [*map(positional_name, range(model.n_features_in_))]


def place_of(model: Fitted, opened: OpenedSamples, name: str) -> int:
    """Return where the column that a user means stands among the `shown_names`."""
    names = shown_names(model, opened)
    (place,) = find_columns([name], names)
    if place < 0:
        raise ValueError(f"{name!r:.60} is not a column. The model has {listed(names)}.")
    return place


def read_for(
    model: Fitted, request: Request, needs_labels: bool = True, most: int | None = None
) -> tuple[Samples, Labels | None]:
    """Read a file for a model: its samples, and their labels unless it is a density.

    Reading stops with the batch that brings the samples to `most`.
    """
    batches, count = [], 0
    for batch in labelled_input_for(model, request, needs_labels).batches:
        batches.append(batch)
        if most is not None and (count := count + len(batch.X)) >= most:
            break
    parts: list[Any] = [batch.X for batch in batches]
    labels = [batch.labels for batch in batches if batch.labels is not None]
    is_table = isinstance(parts[0], pd.DataFrame)
    X = pd.concat(parts, ignore_index=True) if is_table else np.concatenate(parts)
    return X, np.concatenate(labels) if labels else None
