"""Fit an estimator to what was read from files, and save it."""

import dataclasses
import glob
import logging
import time
from pathlib import Path
from typing import Any

import pandas as pd

from convac.cli.jobs.loading import kind_name
from convac.data.encodings.table import TableEncoding
from convac.data.files.training_files import TrainingData
from convac.data.names import listed
from convac.estimators.base import Estimator
from convac.estimators.classifier import ConvACClassifier
from convac.estimators.density import ConvACDensity
from convac.estimators.regressor import ConvACRegressor
from convac.learning import distributed
from convac.learning.checkpoint import fingerprint
from convac.storage.model_file import save
from convac.version import __version__

_DIGITS = 8
"""Of the digest in a checkpoint's name."""

_logger = logging.getLogger(__name__)


def fit_and_save(samples: TrainingData, options: dict[str, Any], output: Path) -> None:
    """Fit the estimator that the labels call for. `options` are its parameters.

    Unless they name a checkpoint, a long fit keeps one beside `output`.
    """
    model = _estimator_for(samples)
    kind, known = kind_name(model), model.get_params()
    if unknown := [name for name in options if name not in known]:
        raise ValueError(f"A {kind} has no option {listed(unknown)}. It has: {', '.join(known)}.")
    model.set_params(**options)
    model.types = samples.types | dict(model.types or {}) or None
    started = f"Fitting a {kind} to {_described(samples)}."
    if model.checkpoint is None and (output.is_file() or not output.exists()):
        model.checkpoint = f"{output}.{_digest(samples, options)}.checkpoint"
    with distributed.joined(model.device) as model.device:
        _logger.info(started)
        start = time.perf_counter()
        try:
            model.fit(samples.X, samples.y, samples.weights)
        except (KeyboardInterrupt, SystemExit):
            if model.checkpoint and Path(model.checkpoint).exists():
                _logger.info(f"Stopped. The same command resumes from '{model.checkpoint}'.")
            raise
        _refuse_model_of_nothing(model)
        model.source_ = dataclasses.asdict(samples.source)
        if distributed.is_leader():
            save(model, output)
            _logger.info(f"Saved '{output}' after {time.perf_counter() - start:.0f} s.")
            digest = "[0-9a-f]" * _DIGITS
            for abandoned in output.parent.glob(f"{glob.escape(output.name)}.{digest}.checkpoint"):
                abandoned.unlink(missing_ok=True)


def _estimator_for(samples: TrainingData) -> Estimator:
    if samples.y is None:
        return ConvACDensity()
    return ConvACRegressor() if samples.y.dtype.kind == "f" else ConvACClassifier()


def _refuse_model_of_nothing(model: Estimator) -> None:
    encoding, network = model.schema_, model.joint_.network
    if (
        isinstance(encoding, TableEncoding)
        and max(encoding.levels) < 2
        and not (network and network.gaps)
    ):
        raise ValueError(
            f"There is nothing to learn from {listed(encoding.names, 4)}: each is constant, empty "
            "or hardly repeats itself.\nIf the file was misread, give --separator; if a column "
            "holds categories, give it to --categorical."
        )


def _described(samples: TrainingData) -> str:
    count, *shape = samples.X.shape
    what = "rows of {} columns" if len(shape) == 1 else "images of {}"
    size = f"{count:,} {what.format(' x '.join(map(str, shape)))}"
    if samples.y is None:
        return size
    classes = sorted(pd.unique(samples.y).tolist())
    if len(classes) == 1:
        raise ValueError(
            f"All samples have the label {listed(classes)}, so there is nothing to tell apart. "
            "Choose other labels, or the folder that holds a folder per class."
        )
    if samples.y.dtype.kind == "f":
        return (
            f"{size}, with {len(classes):,} different targets from {classes[0]:g} to "
            f"{classes[-1]:g}. If those are classes, give --task classification"
        )
    may_be_measured = samples.y.dtype.kind == "i" and len(classes) > 2 and len(shape) == 1
    other = ". If those are measurements, give --task regression" * may_be_measured
    return f"{size}, in {len(classes):,} classes: {listed(classes, most=4)}{other}"


def _digest(samples: TrainingData, options: dict[str, Any]) -> str:
    """Name a fit, so that one with other data or options does not meet its checkpoint."""
    X = samples.X
    values = pd.util.hash_pandas_object(X).to_numpy() if isinstance(X, pd.DataFrame) else X
    labels = None if samples.y is None else pd.util.hash_array(samples.y)
    parts = values, labels, samples.weights, samples.source, samples.types, options, __version__
    return fingerprint(*parts)[:_DIGITS]
