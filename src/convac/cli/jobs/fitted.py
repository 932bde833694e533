"""A saved estimator, and a file opened for it."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from convac.data.encodings.encoding import Samples
from convac.data.files.labels import Labels
from convac.data.files.model_inputs import Input, Request, open_input
from convac.data.files.training_files import Source
from convac.data.names import listed
from convac.estimators.base import Estimator
from convac.storage.model_file import load


def load_fitted(path: Path, device: str | None = None) -> Estimator:
    """Load an estimator. A bare network knows no columns, scales or classes, and is refused."""
    if not isinstance(model := load(path), Estimator):
        raise ValueError(
            f"'{path}' holds a bare ConvAC network, which says nothing of how to read data.\n"
            "Call it from Python, or make a model with `convac fit`."
        )
    return model if device is None else model.to(device)


def input_for(model: Estimator, request: Request, every_column: bool = False) -> Input:
    """Open a file for a model, without labels; `open_input` describes the arguments."""
    return open_input(request, model.schema_, Source.of(model.source_), False, every_column)


def labelled_input_for(model: Estimator, request: Request) -> Input:
    """Open a file on which to measure a model: with labels if, and only if, it is a classifier."""
    source, classifies = Source.of(model.source_), model.joint_.classes is not None
    if not classifies and (request.labels or request.target):
        raise ValueError("This is a density model, which uses no labels. Leave them out.")
    opened = open_input(request, model.schema_, source, classifies, not classifies)
    if classifies and not opened.labelled:
        usual = f" in {listed(source.target, most=2)}" if source.target and opened.table else ""
        raise ValueError(
            f"'{request.path}' has no labels{usual}. Give them with --target or --labels."
        )
    return opened


def read_for(model: Estimator, request: Request) -> tuple[Samples, Labels | None]:
    """Read all of a file for a model: its samples, and for a classifier their labels."""
    batches = list(labelled_input_for(model, request).batches)
    parts: list[Any] = [batch.X for batch in batches]
    labels = [batch.labels for batch in batches if batch.labels is not None]
    is_table = isinstance(parts[0], pd.DataFrame)
    X = pd.concat(parts, ignore_index=True) if is_table else np.concatenate(parts)
    return X, np.concatenate(labels) if labels else None


def seeds(seed: int) -> Iterator[int]:
    """Yield a seed for each batch. A small file's result is what Python gives for `seed`."""
    rng = np.random.default_rng(seed)
    return itertools.chain([seed], iter(lambda: int(rng.integers(2**32)), None))
