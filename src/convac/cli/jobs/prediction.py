"""What a model predicts for each sample in a file."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from convac.cli.jobs.inputs import input_for
from convac.cli.jobs.loading import kind_name
from convac.cli.jobs.results import Results, result_columns, write_results
from convac.data.encodings.encoding import Samples
from convac.data.files.model_inputs import Request
from convac.estimators.answers.describing import Describing
from convac.estimators.answers.fitted import Fitted
from convac.estimators.answers.forecasting import Forecasting
from convac.estimators.evaluation.regressors import COVERAGE


def predict_file(
    model: Fitted, request: Request, output: Path | None, coverage: float | None = None
) -> None:
    """Write each sample's `prediction_columns`. `coverage` is that of a regressor's interval."""
    if coverage is not None and not model.joint_.target:
        raise ValueError(f"--interval is for a regressor, and this is a {kind_name(model)}.")
    opened = input_for(model, request, every_column=isinstance(model, Describing))
    share = COVERAGE if coverage is None else coverage
    write_results(
        opened, request, output, "Predicting", lambda each: prediction_columns(model, each.X, share)
    )


def prediction_columns(model: Fitted, X: Samples, coverage: float = COVERAGE) -> Results:
    """Return classes and probabilities; means, deviations and intervals; or log-likelihoods."""
    if isinstance(model, Forecasting):
        found = model._with_interval(X, coverage)
        names = "prediction", "std", "lower", "upper"
        return list(zip(names, map(pa.array, found), strict=True))
    joint = model.joint_
    if (classes := joint.classes) is None:
        return [("log_likelihood", pa.array(joint.log_likelihood(X)))]
    chances = np.exp(joint.classify(X))
    chosen = pa.array(classes.tolist()).take(chances.argmax(axis=1))
    return [("prediction", chosen), *result_columns("p", classes.tolist(), chances)]
