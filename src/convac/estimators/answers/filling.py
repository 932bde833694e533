"""What a model of all the columns answers: fills for gaps, and new samples."""

from typing import Any

from convac.data.encodings.encoding import Samples
from convac.estimators.answers.fitted import Fitted
from convac.estimators.drawing import new_rows
from convac.estimators.filling import impute, uncertainty
from convac.structure.checks import integer


class Filling(Fitted):
    """Fills gaps and draws samples."""

    method = "mean"

    def impute(self, X: Any, method: str | None = None, random_state: Any = None) -> Samples:
        """Return a copy of `X` with its gaps filled. Observed cells and column types are kept.

        Args:
            X: The samples. A column that the model reads and `X` lacks is added.
            method: "mean" or "median" for that of a number, and the likeliest category;
                "most-probable" for the likeliest values of a row's gaps together; or "sample" for a
                random draw. By default the estimator's own.
            random_state: The seed of the draws. By default the estimator's own.
        """
        return impute(
            self._joint, X, self.method if method is None else method, self._random(random_state)
        )

    def draws(self, X: Any, count: int = 5, random_state: Any = None) -> list[Samples]:
        """Return `count` copies of `X`, each with its gaps filled by a new random draw.

        A row's gaps are drawn together, so they fit each other. Analysing every copy and comparing
        the results shows how much the gaps matter, which is called multiple imputation.
        """
        random = self._random(random_state)
        return [impute(self._joint, X, "sample", random) for _ in range(integer("count", count))]

    def uncertainty(self, X: Any) -> Samples:
        """Return how unsure each gap is, in the shape of `X`, with 0 for an observed cell.

        For a number that is its standard deviation (for a date, in seconds), and for a category
        the probability that the likeliest one is wrong.
        """
        return uncertainty(self._joint, X)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Any:
        """Draw new samples, of the kind and in the column types that were fitted.

        A value that the model does not store, such as a rare category, comes as a gap. To fix
        some values and draw the rest, use `draws`.
        """
        rows, _ = new_rows(self._joint, n_samples, self._random(random_state))
        return self.schema_.decode(rows.values)
