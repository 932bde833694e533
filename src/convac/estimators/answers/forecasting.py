"""What a fitted regressor answers."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from convac.aliases import Floats
from convac.estimators.answers.explaining import Explaining
from convac.estimators.target import Target


class Forecasting(Explaining):
    """Gives the mean, the quantiles and the density of a target."""

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return each row's mean; with `return_std`, also its standard deviation."""
        found = self._joint.predict(
            self.schema_.read(X), lambda each, _: np.stack(each.moments(), 1)
        )
        return (found[:, 0], found[:, 1]) if return_std else found[:, 0]

    def predict_quantiles(self, X: Any, quantiles: ArrayLike) -> Floats:
        """Return the values below which each target lies with the given probabilities.

        The result is (rows, quantiles). `[0.05, 0.95]` gives the ends of a 90% interval.
        """
        shares = np.atleast_1d(np.asarray(quantiles, np.float64))
        if shares.ndim != 1 or not ((shares >= 0) & (shares <= 1)).all():
            raise ValueError(
                f"quantiles are shares from 0 to 1, such as [0.05, 0.95]: {quantiles!r:.80}"
            )
        found = self._joint.predict(self.schema_.read(X), lambda each, _: each.quantiles(shares))
        return self._rounded(found)

    def _with_interval(self, X: Any, coverage: float) -> list[Floats]:
        """Return the means, the deviations and a central interval's ends, from one pass."""
        shares = 0.5 + np.array([-coverage, coverage]) / 2
        found = self._joint.predict(
            self.schema_.read(X), lambda each, _: np.c_[*each.moments(), each.quantiles(shares)]
        )
        return [*found.T[:2], *self._rounded(found.T[2:])]

    def _rounded(self, quantiles: Floats) -> Floats:
        return quantiles.round() if self._target.column.unit else quantiles

    def log_density(self, X: Any, y: ArrayLike) -> Floats:
        """Return log p(y | the cells that are present) for each row, in the units of `y`.

        If the training targets were whole numbers, it is the log of a probability.
        """
        readings = self.schema_.read(X)
        targets = checked_targets(y, len(readings.inputs))
        log_density = self._target.log_density
        return self._joint.predict(readings, lambda each, rows: log_density(each, targets[rows]))

    @property
    def _target(self) -> Target:
        assert self._joint.target
        return self._joint.target


def checked_targets(y: ArrayLike | None, count: int) -> Floats:
    """Return a finite number for each sample, or say what is wrong with them."""
    if y is None:
        raise ValueError("ConvACRegressor requires y to be passed, but the target y is None")
    given = y.to_numpy() if isinstance(y, pd.Series) else np.asarray(y)
    if given.ndim != 1 or given.dtype.kind != "f":
        from sklearn.utils.validation import column_or_1d  # for its messages

        given = column_or_1d(given, warn=True)
    cells = pd.Series(given)
    if len(cells) != count:
        raise ValueError(f"there are {count:,} samples but {len(cells):,} targets")
    if cells.hasnans:
        raise ValueError(
            f"{cells.isna().sum():,} of the targets are missing (NaN). Leave those samples out"
        )
    targets = (
        np.array(pd.to_numeric(cells, errors="coerce"), np.float64)
        if cells.dtype.kind not in "mM"
        else np.full(count, np.nan)
    )
    if (wrong := ~np.isfinite(targets)).any():
        raise ValueError(
            f"each target must be a finite number, and not infinity or {cells[wrong].iloc[0]!r:.60}"
        )
    return targets
