"""The regressor for tables with gaps."""

from dataclasses import dataclass
from typing import Any, Self, final

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from convac.data.encodings.encoding import as_samples
from convac.estimators.answers.forecasting import Forecasting, checked_targets
from convac.estimators.base import Estimator, checked_weights
from convac.estimators.regression import fit_regressor


@final
@dataclass(eq=False, repr=False, kw_only=True)
class ConvACRegressor(RegressorMixin, Forecasting, Estimator):  # type: ignore[misc]
    """A scikit-learn regressor that predicts a whole distribution, from rows with gaps.

    So it gives intervals as well as means, and a row that says less gets a wider one. `X` is a
    table, as for `ConvACClassifier`. Each option that is None is chosen from the data.

    Args:
        components: How many Gaussians make each mixture.
        members: How many mixtures are averaged.
        steps, batch_size, learning_rate: Adam's settings.
        missing: The largest share of a training row's cells that is hidden at random.
        types, bins, time_budget, checkpoint, verbose, random_state: As for `ConvACClassifier`.
        device: Accepted for likeness with the other estimators. A regressor always runs on the CPU.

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
            samples,
            checked_targets(y, count),
            checked_weights(sample_weight, count),
            1,
            as_images=False,
        )
        self.joint_, self.history_ = fit_regressor(
            task, self._given(), self.time_budget, self.checkpoint
        )
        is_named = isinstance(y, pd.Series) and isinstance(y.name, str)
        self.race_, self.source_ = {}, {"target": [y.name]} if is_named else {}  # type: ignore[union-attr]
        return self
