"""A saved estimator, and a file opened for it."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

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
from convac.engine.postponing import postpone_kernels
from convac.estimators.answers.classifying import Classifying
from convac.estimators.answers.describing import Describing
from convac.estimators.answers.explaining import Explaining
from convac.estimators.answers.filling import Filling
from convac.estimators.answers.fitted import Fitted
from convac.estimators.answers.forecasting import Forecasting
from convac.storage.model_file import load, load_answers

_Kind = TypeVar("_Kind", bound=Fitted)


def kind_name(model: Fitted) -> str:
    if isinstance(model, Forecasting):
        return "regressor"
    return "classifier" if isinstance(model, Classifying) else "density model"


def load_fitted(path: Path, device: str | None = None, as_estimator: bool = False) -> Fitted:
    """Load a model. A bare network knows no columns, scales or classes, and is refused."""
    postpone_kernels(not as_estimator)
    if not isinstance(model := load(path) if as_estimator else load_answers(path), Fitted):
        raise ValueError(
            f"'{path}' holds a bare ConvAC network, which says nothing of how to read data.\n"
            "Call it from Python, or make a model with `convac fit`."
        )
    return model if device is None else model.to(device)


def load_density(path: Path, device: str | None, command: str) -> Describing:
    """Load a density model, and refuse any other kind in the name of a command."""
    needed = "a density model: fit one without --target"
    return _checked(load_fitted(path, device), Describing, path, command, needed)


def load_generative(path: Path, device: str | None, command: str) -> Filling:
    """Likewise a model that can make up values. A regressor is trained only on its target."""
    needed = "a model of all the columns: fit a density model, without --target"
    return _checked(load_fitted(path, device), Filling, path, command, needed)


def load_predictor(path: Path, device: str | None, command: str) -> Explaining:
    """Likewise a classifier or a regressor."""
    needed = "a classifier or a regressor: fit one with --target"
    return _checked(load_fitted(path, device), Explaining, path, command, needed)


def _checked(model: Fitted, kind: type[_Kind], path: Path, command: str, needed: str) -> _Kind:
    if not isinstance(model, kind):
        raise ValueError(
            f"'{path}' holds a {kind_name(model)}, and `convac {command}` needs {needed}."
        )
    return model


def input_for(model: Fitted, request: Request, every_column: bool = False) -> OpenedSamples:
    """Open a file for a model, without labels; `open_samples` describes the arguments."""
    return open_samples(request, model.schema_, Source.of(model.source_), False, every_column)


def labelled_input_for(model: Fitted, request: Request, needs_labels: bool = True) -> OpenedSamples:
    """Open a file on which to measure a model: with labels, unless it is a density model.

    A regressor's labels come as numbers, with NaN for a gap.
    """
    source, predicts = Source.of(model.source_), isinstance(model, Explaining)
    if not predicts and (request.labels or request.target):
        raise ValueError("This is a density model, which uses no labels. Leave them out.")
    opened = open_samples(request, model.schema_, source, predicts, not predicts)
    if predicts and needs_labels and not opened.labelled:
        usual = f" in {listed(source.target, most=2)}" if source.target and opened.table else ""
        raise ValueError(
            f"'{request.path}' has no labels{usual}. Give them with --target or --labels."
        )
    return _with_measurements(opened, request) if model.joint_.target else opened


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


def seeds(seed: int) -> Iterator[int]:
    """Yield a seed for each batch. A small file's result is what Python gives for `seed`."""
    rng = np.random.default_rng(seed)
    return itertools.chain([seed], iter(lambda: int(rng.integers(2**32)), None))
