"""How well a model does on a file as values go missing."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from convac.aliases import Floats
from convac.cli.jobs.inputs import labelled_input_for
from convac.cli.jobs.tracking import tracked
from convac.data.encodings.encoding import Samples
from convac.data.files.labels import UNKNOWN
from convac.data.files.model_inputs import Request
from convac.estimators.answers.fitted import Fitted
from convac.estimators.answers.forecasting import Forecasting
from convac.estimators.evaluation import classifiers, regressors

_SQUARED_ERROR = "squared_error"

_logger = logging.getLogger(__name__)


def evaluate_file(
    model: Fitted, request: Request, shares: Sequence[float], pattern: str, seed: int
) -> dict[str, Any]:
    """Hide each share of the values in turn, and return each measure's mean by share.

    A classifier's measures are "accuracy" and "log_loss"; a regressor's "rmse", "log_loss" and
    "coverage"; a density model's "log_likelihood". Rows without a label are left out. A label that
    a classifier has never seen counts as a mistake, and has no log-loss.
    """
    # All shares draw the same numbers, so that one's result does not depend on the others.
    joint, generators = model.joint_, {share: np.random.default_rng(seed) for share in shares}
    sums: dict[str, dict[float, Floats]] = defaultdict(lambda: defaultdict(lambda: np.zeros(2)))
    tally, labels = Counter[str](), None
    with tracked(labelled_input_for(model, request), "Evaluating") as opened:
        for batch in opened.batches:
            X, labels = batch.X, batch.labels
            truth: Any = None
            if joint.target:
                X, truth = regressors.with_targets(X, labels)
                tally.update(unlabelled=len(batch.X) - len(X))
            elif labels is not None:
                X, truth = classifiers.labelled(joint, X, labels)
                tally.update(unlabelled=len(labels) - len(X), unknown=(truth == UNKNOWN).sum())
            tally["rows"] += len(X)
            for share, rng in generators.items() if len(X) else ():
                for name, values in _measures(model, X, truth, share, pattern, rng).items():
                    sums[name][share] += np.nansum(values), (values == values).sum()
    if tally["unknown"] == tally["rows"]:
        raise classifiers.no_known_label(joint, labels)
    if tally["unlabelled"]:
        _logger.info(f"Rows without a label, left out: {tally['unlabelled']:,}.")
    if tally["unknown"]:
        _logger.info(
            f"Rows whose label the model has never seen, counted as mistakes: {tally['unknown']:,}."
        )
    means = {
        name: {str(share): float(total / count) for share, (total, count) in by_share.items()}
        for name, by_share in sums.items()
    }
    if squares := means.pop(_SQUARED_ERROR, None):
        means = {"rmse": {share: math.sqrt(mean) for share, mean in squares.items()}} | means
    return means | {name: int(count) for name, count in sorted(tally.items())}


def _measures(
    model: Fitted, X: Samples, truth: Any, share: float, pattern: str, rng: np.random.Generator
) -> dict[str, Floats]:
    """Return each measure of each sample, with a share of the values hidden."""
    joint = model.joint_
    if isinstance(model, Forecasting):
        found = regressors.measured(model, X, truth, share, pattern, rng)
        return {
            _SQUARED_ERROR: found.squared_errors,
            "log_loss": found.log_loss,
            "coverage": found.covered[:, 0].astype(float),
        }
    if truth is None:
        hidden = classifiers.hidden_in(joint, X, share, rng, pattern)
        return {"log_likelihood": joint.log_likelihood(X, hidden)}
    answers = classifiers.classified(joint, X, truth, share, pattern, rng)
    return {"accuracy": answers.correct.astype(float), "log_loss": answers.log_loss}
