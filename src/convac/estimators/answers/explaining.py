"""The questions that a classifier and a regressor both answer."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from convac.data.encodings.encoding import Samples
from convac.data.encodings.table import TableEncoding
from convac.estimators.answers.fitted import Fitted
from convac.estimators.explaining import SUBSETS, expected_information, shapley_shares
from convac.structure.checks import integer

_MOST_SUBSETS = 2**20


class Explaining(Fitted):
    """Says why it predicts what it does, and what to measure next."""

    def explain(self, X: Any, subsets: int = SUBSETS) -> Samples:
        """Return how much each cell adds to its row's prediction, in the shape of `X`.

        These are Shapley values: how far revealing the cell moves the prediction, averaged over all
        orders of revealing the cells. A row's shares add up to the whole move from knowing nothing:
        in the log-odds of the predicted class, or in the predicted mean. Hidden cells are
        integrated out, so no background data is needed. An image's shares are those of its regions,
        spread over their pixels. A gap gets 0, unless its column's gaps tell the class.

        Shares are exact for up to ten columns, or if `subsets` covers every subset of the columns.
        Otherwise about `subsets` of them are sampled, and four times as many halve the error. The
        error is largest where many columns say the same thing.
        """
        joint = self._joint
        readings = joint.encoding.read(X, None, joint.not_known)
        shares = shapley_shares(joint, readings, integer("subsets", subsets, most=_MOST_SUBSETS))
        return joint.encoding.laid_out(X, shares)

    def next_measurement(self, X: Any, costs: Mapping[Any, float] | None = None) -> Samples:
        """Return how much filling each gap is expected to tell about the target, in nats.

        The result has the shape of `X`, with 0 for a cell that is present. Measure the highest
        next. `costs` maps columns to their prices, by which their figures are divided; other
        columns cost 1.

        The figure is the mutual information between the target and the gap. For that, a column of
        many numbers is cut at its quantiles, and a regressor's target into 12 equally likely
        ranges.
        """
        joint = self._joint
        if not isinstance(table := joint.encoding, TableEncoding):
            raise ValueError("next_measurement is for the columns of a table, and not for images")
        prices = np.ones(len(table.columns))
        for label, cost in ({} if costs is None else dict(costs)).items():
            if not (isinstance(cost, int | float | np.number) and cost > 0):
                raise ValueError(
                    f"the cost of {label!r:.60} must be a number above 0, not {cost!r:.60}"
                )
            prices[table.position(label)] = cost
        gains = expected_information(joint, table.read(X, None, joint.not_known))
        return table.laid_out(X, gains / prices[list(table.leaves)])
