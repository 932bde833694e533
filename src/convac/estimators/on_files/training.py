"""Fit an estimator to what was read from files."""

import dataclasses
import logging
from typing import Any

import convac
from convac.data.training_files import Samples
from convac.estimators.on_files.fitted import Fitted

_log = logging.getLogger(__name__)


def fit_samples(samples: Samples, options: dict[str, Any]) -> Fitted:
    """Fit a classifier, or without labels a density model. `options` are its parameters."""
    model = convac.ConvACDensity() if samples.y is None else convac.ConvACClassifier()
    kind = "density model" if samples.y is None else "classifier"
    if samples.categorical:
        options = options | {"types": dict.fromkeys(samples.categorical, "category")}
    for name in options.keys() - model.get_params().keys():
        raise ValueError(f"A {kind} has no {name.replace('_', ' ')}. Leave that option out.")
    count, *shape = samples.X.shape
    what = "rows of {} columns" if len(shape) == 1 else "images of {}"
    _log.info(f"Fitting a {kind} to {count:,} {what.format(' x '.join(map(str, shape)))}.")
    model.set_params(**options).fit(samples.X, samples.y)
    model.source_ = dataclasses.asdict(samples.source)
    return model
