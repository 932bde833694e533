"""A regressor's answers, and how they compare with the truth while some values are hidden."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from convac.aliases import Floats, Mask
from convac.data.encodings.encoding import Samples
from convac.data.masking import mask
from convac.data.repeated_warnings import already_warned
from convac.estimators.answers.forecasting import Forecasting

COVERAGE = 0.9
"""Of an interval, unless another is asked for: few enough misses to trust, enough to count."""


class Forecasts(NamedTuple):
    """Each row's target and what a regressor said of it. The ends are (rows, coverages)."""

    truth: Floats
    mean: Floats
    log_loss: Floats
    lower: Floats
    upper: Floats

    @property
    def squared_errors(self) -> Floats:
        return np.square(self.mean - self.truth)

    @property
    def rmse(self) -> float:
        return float(np.sqrt(self.squared_errors.mean()))

    @property
    def relative_error(self) -> float:
        """The RMSE as a share of that of the best constant."""
        return self.rmse / float(self.truth.std() or 1)

    @property
    def covered(self) -> Mask:
        return (self.lower <= self.truth[:, None]) & (self.truth[:, None] <= self.upper)


def intervals(regressor: Forecasting, X: Samples, coverages: Sequence[float]) -> list[Floats]:
    """Return the lower and the upper ends of some central intervals, each as (rows, coverages)."""
    half = np.array(coverages) / 2
    return np.split(regressor.predict_quantiles(X, np.r_[0.5 - half, 0.5 + half]), 2, axis=1)


def with_targets(X: Samples, y: Any) -> tuple[Samples, Floats]:
    """Return the rows that have a target, and those targets."""
    if y is None:
        raise ValueError("a regressor is measured against targets, and the data has none")
    try:
        truth: Any = pd.Series(np.ravel(y)).to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"a regressor's targets are numbers: {error}") from None
    if len(truth) != len(X):
        raise ValueError(f"there are {len(X):,} samples but {len(truth):,} targets")
    return X[~np.isnan(truth)], truth[~np.isnan(truth)]


def checked_rows(regressor: Forecasting, X: Any, y: Any) -> tuple[Samples, Floats]:
    """Return what `with_targets` does, for a whole data set; refuse one without any target."""
    samples, truth = with_targets(regressor.schema_.accept(X), y)
    if not len(truth):
        raise ValueError("the data has no samples with a target")
    return samples, truth


def measured(
    regressor: Forecasting,
    X: Samples,
    truth: Floats,
    share: float = 0,
    pattern: str = "random",
    seed: Any = 0,
    coverages: Sequence[float] = (COVERAGE,),
) -> Forecasts:
    """Predict rows with a share of their values hidden. To a regressor, those are as any gap."""
    X = mask(X, share, np.random.default_rng(seed), pattern)
    mean = regressor.predict(X)
    with already_warned():
        losses = -regressor.log_density(X, truth)
        return Forecasts(truth, mean, losses, *intervals(regressor, X, coverages))
