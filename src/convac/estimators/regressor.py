"""The regressor for tables with gaps."""

from dataclasses import dataclass
from typing import Any, Self, final

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.validation import column_or_1d

from convac.aliases import Floats
from convac.data.encodings.encoding import as_samples
from convac.estimators.base import checked_weights
from convac.estimators.explaining import Explaining
from convac.estimators.regression import fit_regressor
from convac.estimators.target import Target


@final
@dataclass(eq=False, repr=False, kw_only=True)
class ConvACRegressor(RegressorMixin, Explaining):  # type: ignore[misc]
    """Predicts the whole distribution of a number, and integrates out whatever is missing.

    `X` is a table, as for `ConvACClassifier`. Each option that is None is chosen from the data.

    Args:
        components: How many Gaussians make each mixture.
        members: How many mixtures make the ensemble.
        steps, batch_size, learning_rate: Adam's settings.
        missing: The largest share of a training row's cells that is hidden at random.
        types, bins, time_budget, checkpoint, verbose, random_state: As for `ConvACClassifier`.
        device: Accepted as elsewhere. A regressor's members are shallow, and run on the CPU.

    >>> X = pd.DataFrame({"legs": [2, 4, 6, 8] * 25, "wings": [True, False] * 50})
    >>> regressor = ConvACRegressor(random_state=0).fit(X, 10 * X["legs"])
    >>> regressor.predict([{"legs": 6}, {"wings": False}]).round(-1).tolist()
    [60.0, 60.0]
    """

    components: int | None = None

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from rows and their targets."""
        count = len(samples := as_samples(X, least=1))
        task = self._task(
            samples, _targets(y, count), checked_weights(sample_weight, count), 1, as_images=False
        )
        self.joint_, self.history_ = fit_regressor(
            task, self._given(), self.time_budget, self.checkpoint
        )
        is_named = isinstance(y, pd.Series) and isinstance(y.name, str)
        self.race_, self.source_ = {}, {"target": [y.name]} if is_named else {}  # type: ignore[union-attr]
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return each row's mean; with `return_std`, also its standard deviation."""
        found = self._joint.predict(
            self.schema_.read(X), lambda each, _: np.stack(each.moments(), 1)
        )
        return (found[:, 0], found[:, 1]) if return_std else found[:, 0]

    def predict_quantiles(self, X: Any, quantiles: ArrayLike) -> Floats:
        """Return (rows, quantiles) values. `[0.05, 0.95]` gives the ends of a 90% interval."""
        shares = np.atleast_1d(np.asarray(quantiles, np.float64))
        if shares.ndim != 1 or not ((shares >= 0) & (shares <= 1)).all():
            raise ValueError(
                f"quantiles are shares from 0 to 1, such as [0.05, 0.95]: {quantiles!r:.80}"
            )
        found = self._joint.predict(self.schema_.read(X), lambda each, _: each.quantiles(shares))
        return found.round() if self._target.column.unit else found

    def log_density(self, X: Any, y: ArrayLike) -> Floats:
        """Return log p(y | the cells that are present) for each row, in the units of `y`.

        If the training targets were whole numbers, it is the log of a probability.
        """
        readings = self.schema_.read(X)
        targets = _targets(y, len(readings.inputs))
        log_density = self._target.log_density
        return self._joint.predict(readings, lambda each, rows: log_density(each, targets[rows]))

    @property
    def _target(self) -> Target:
        assert self._joint.target
        return self._joint.target


def _targets(y: ArrayLike | None, count: int) -> Floats:
    if y is None:
        raise ValueError("ConvACRegressor requires y to be passed, but the target y is None")
    cells = pd.Series(
        column_or_1d(y.to_numpy() if isinstance(y, pd.Series) else np.asarray(y), warn=True)
    )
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
