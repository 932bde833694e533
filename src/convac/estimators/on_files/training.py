"""Fit an estimator to what was read from files, and save it."""

import dataclasses
import logging
import time
from pathlib import Path
from typing import Any

import convac
from convac.data.readers.opening import listed
from convac.data.readers.training_files import Samples
from convac.estimators.on_files.fitted import Fitted
from convac.learning import distributed

_log = logging.getLogger(__name__)


def fit_and_save(samples: Samples, options: dict[str, Any], output: Path) -> None:
    """Fit a classifier, or without labels a density model. `options` are its parameters."""
    model: Fitted = convac.ConvACDensity() if samples.y is None else convac.ConvACClassifier()
    kind = "density model" if samples.y is None else "classifier"
    known = model.get_params()
    if unknown := [name for name in options if name not in known]:
        raise ValueError(f"A {kind} has no option {listed(unknown)}. It has: {', '.join(known)}.")
    model.set_params(**options)
    if samples.categorical:
        model.types = dict.fromkeys(samples.categorical, "category") | dict(model.types or {})
    count, *shape = samples.X.shape
    what = "rows of {} columns" if len(shape) == 1 else "images of {}"
    with distributed.joined(model.device) as model.device:
        _log.info(f"Fitting a {kind} to {count:,} {what.format(' x '.join(map(str, shape)))}.")
        start = time.perf_counter()
        model.fit(samples.X, samples.y)
        model.source_ = dataclasses.asdict(samples.source)
        if distributed.is_leader():
            convac.save(model, output)
            _log.info(f"Saved '{output}' after {time.perf_counter() - start:.0f} s.")
