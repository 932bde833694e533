"""Truncate a saved estimator on the samples of a file, and save the result."""

import logging
from pathlib import Path
from typing import Any

from convac.cli.jobs.inputs import read_for
from convac.cli.jobs.loading import load_fitted
from convac.data.files.model_inputs import Request
from convac.estimators.base import Estimator
from convac.estimators.truncation import refuse_regressor, truncate
from convac.model.truncation.networks import weight_count
from convac.storage.model_file import save

_logger = logging.getLogger(__name__)


def truncate_file(
    path: Path,
    request: Request,
    output: Path,
    options: dict[str, Any],
    seed: int,
    device: str | None,
) -> None:
    """`options` are those of `truncate`."""
    model = load_fitted(path, device, as_estimator=True)
    assert isinstance(model, Estimator)
    refuse_regressor(model)
    model.random_state = seed
    X, y = read_for(model, request, needs_labels=False)
    small, bound = truncate(model, X, y, **options)
    save(small, output)
    before, after = (sum(map(weight_count, each.models_)) for each in (model, small))
    if small.joint_.network:
        change = f"class probabilities moved by {bound:.3g} on average (total variation)"
    else:
        change = f"log-likelihood moved by {bound:.3g} nats on average"
    _logger.info(f"The deep networks went from {before:,} weights to {after:,}.")
    _logger.info(f"On these samples, the {change}.")
    _logger.info(f"Saved '{output}'.")
