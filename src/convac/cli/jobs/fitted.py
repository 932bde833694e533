"""A saved estimator, and a file opened for it."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from convac.data.files.arrays import Array
from convac.data.files.labels import Labels
from convac.data.files.model_inputs import Input, Request, open_input
from convac.data.files.training_files import Source
from convac.storage.model_file import load

Fitted = Any
"""A fitted classifier, density model or imputer."""


def load_fitted(path: Path, device: str | None = None) -> Fitted:
    """Load an estimator. A bare network knows no columns, scales or classes, and is refused."""
    model: Fitted = load(path)
    if not hasattr(model, "schema_"):
        raise ValueError(
            f"'{path}' holds a bare ConvAC network, which says nothing of how to read data.\n"
            "Call it from Python, or make a model with `convac fit`."
        )
    return model if device is None else model.to(device)


def is_classifier(model: Fitted) -> bool:
    """Whether a model predicts classes."""
    return hasattr(model, "classes_")


def require(model: Fitted, method: str, job: str) -> None:
    """Refuse a model that lacks a method, which every density model has."""
    if not hasattr(model, method):
        raise ValueError(
            f"This {type(model).__name__} cannot {job}. Fit a density model: `convac fit DATA "
            "-o MODEL`, without --target or --labels (for class folders, with --density)."
        )


def source_of(model: Fitted) -> Source:
    """Return what a model remembers of its training file; nothing, if it had none."""
    return Source.from_dict(getattr(model, "source_", None) or {})


def input_for(
    model: Fitted, request: Request, labelled: bool = False, whole: bool = False
) -> Input:
    """Open a file for a model; `open_input` describes the arguments."""
    return open_input(request, model.schema_, source_of(model), labelled, whole)


def read_for(model: Fitted, request: Request) -> tuple[pd.DataFrame | Array, Labels | None]:
    """Read all of a file for a model: its samples, and for a classifier any labels."""
    batches = list(input_for(model, request, labelled=is_classifier(model)).batches)
    parts: list[Any] = [batch.X for batch in batches]
    labels = [batch.labels for batch in batches if batch.labels is not None]
    is_table = isinstance(parts[0], pd.DataFrame)
    X = pd.concat(parts, ignore_index=True) if is_table else np.concatenate(parts)
    return X, np.concatenate(labels) if labels else None
