"""What a fitted classifier answers."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convac.aliases import Floats
from convac.data.encodings.encoding import Samples
from convac.estimators.answers.explaining import Explaining
from convac.estimators.answers.filling import Filling
from convac.estimators.drawing import new_rows


class Classifying(Explaining, Filling):
    """Gives classes and their probabilities."""

    @property
    def classes_(self) -> NDArray[Any]:
        """The class labels, in the order of `predict_proba`'s columns."""
        return np.asarray(self._joint.classes)

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithms of `predict_proba`."""
        return self._joint.classify(X)

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability given the values that are present, as (n, classes)."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable class of each sample."""
        best: NDArray[np.intp] = self.predict_log_proba(X).argmax(1)
        return self.classes_[best]

    def sample(
        self, n_samples: int = 1, random_state: Any = None, *, return_X_y: bool = False
    ) -> Samples | tuple[Samples, NDArray[Any]]:
        """Draw new rows of a table. Columns whose gaps tell the class get such gaps too.

        A table with named columns gets one more column, for the labels. With `return_X_y`, the rows
        and the labels are returned separately.
        """
        drawn, numbers = new_rows(self._joint, n_samples, self._random(random_state))
        rows = self.schema_.decode(drawn.values)
        if return_X_y:
            return rows, self.classes_[numbers]
        if isinstance(rows, pd.DataFrame):
            target, columns = self.source_.get("target", []), self.source_.get("columns", [])
            name = target[0] if len(target) == 1 else "label"
            while name in rows:
                name += "_"
            before = columns[: columns.index(name)] if name in columns else rows
            rows.insert(sum(each in rows for each in before), name, self.classes_[numbers])
        return rows
