"""What a fitted density answers."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from convac.aliases import Floats
from convac.data.encodings.encoding import Samples
from convac.estimators import anomalies
from convac.estimators.answers.filling import Filling
from convac.estimators.events.distribution import column_distribution
from convac.estimators.events.probability import event_probability


class Describing(Filling):
    """Gives probabilities of events, and finds odd rows and cells."""

    def probability(
        self, event: Mapping[Any, Any], given: Mapping[Any, Any] | None = None
    ) -> float:
        """Return the exact probability that a row meets `event`, if it is known to meet `given`.

        Both are dicts from columns to a value, a set or list of values, or a `pandas.Interval`. For
        example, `probability({"died": True}, given={"age": pd.Interval(70, np.inf)})`.
        """
        return event_probability(self._joint, event, given or {})

    def distribution(self, X: Any, column: Any, edges: Any = None) -> pd.DataFrame:
        """Return what one column could be in each row, given the rest of that row.

        Each row of the result holds exact probabilities that sum to 1. It has a column for each
        category, or for each number if there are few. Otherwise it has one for each interval
        between the `edges`, which by default are those of the model's own bins.
        """
        return column_distribution(self._joint, X, column, edges)

    def anomaly_score(self, X: Any) -> Floats:
        """Return how odd each sample is, as (n,). Higher is odder.

        The unit is standard deviations among ordinary samples with the same gaps, so rows with
        different gaps can be compared.
        """
        return anomalies.anomaly_scores(self._joint, X)

    def surprise(self, X: Any) -> Samples:
        """Return how unlikely each cell is given the rest of its row, in the shape of `X`.

        The unit is nats. For a category it is minus the log-probability. A number that is z
        standard deviations from what was expected gets about z^2 / 2, whatever its unit. A gap gets
        0.
        """
        return self.schema_.laid_out(X, anomalies.surprises(self._joint, X)[0])

    def odd_cells(self, X: Any, least: float = anomalies.ODD) -> pd.DataFrame:
        """List the cells of a table whose `surprise` is `least` nats or more, the oddest first.

        The columns are "row" (its position), "column", "value", "expected" and "surprise".
        """
        return anomalies.odd_cells(self._joint, X, least)
