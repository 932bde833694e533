"""The density model for tables and images."""

from typing import Any, final

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from convac.data.schema import Samples
from convac.data.schema_numbers import Floats
from convac.estimators.generative import DensityEstimator
from convac.estimators.levels import log_within_level
from convac.model.queries import MAX_SAMPLED_VALUES, log_probability
from convac.structure.checks import integer

_CHUNK_VALUES = 2**20


@final
class ConvACDensity(DensityMixin, DensityEstimator):  # type: ignore[misc]
    """Learns a distribution with exact marginals and conditionals, to score, sample and impute.

    `X` is a DataFrame, or an array of shape (n, d), (n, h, w) or (n, h, w, channels). NaN is a gap.
    Each option that is None is chosen from the data.

    Args:
        geometry: "auto" is "chow-liu" up to 4,096 columns or pixels. Or "learned", a preset's name
            such as "square", or a `Geometry` over the columns or pixels.
        features, widths, growth, skips, block_size, skip_merge: As in `Architecture`.
        members: How many networks are averaged.
        steps, batch_size: The length of the run.
        learning_rate: The most that one batch moves EM's counts, as a share.
        pseudocount: The imagined samples added to each distribution.
        missing: The largest share of a training sample's values that is hidden at random.
        types: "number", "category", "date" or "ignore" for some columns, by name or position.
        bins: About how many levels a column of numbers, or a pixel, is cut into.
        method: What fills a gap: the "mean" or "median" of a number and the likeliest category,
            the "most-probable" values of a row together, or a "sample".
        time_budget: About the most seconds to train. The result then depends on the machine.
        checkpoint: A file that a long fit keeps its state in, and resumes from.
        device: Where to train and query, such as "cuda".
        verbose: Whether to show a progress bar in a terminal or notebook.
        random_state: The same seed gives the same model.

    >>> import pandas as pd
    >>> X = pd.DataFrame({"legs": [2, 4] * 50, "coat": ["feathers", "fur"] * 50})
    >>> density = ConvACDensity(random_state=0).fit(X)
    >>> rows = pd.DataFrame({"legs": [2, 2, 2], "coat": ["feathers", "fur", None]})
    >>> np.exp(density.score_samples(rows)).round(1).tolist()
    [0.5, 0.0, 0.5]
    """

    def score_samples(self, X: Any, given: Any = None) -> Floats:
        """Return each sample's log-likelihood in nats, with its gaps integrated out.

        Categories and whole numbers have probabilities; other numbers have densities, in their own
        units. `given` conditions on some of the values: a list of a table's columns, or a boolean
        mask in the shape of one sample.
        """
        samples = self._input(X)
        codes = self.grid_.codes(samples)
        mask = None if given is None else self.grid_.mask(samples, given)
        scores = log_probability(self.models_, codes, mask).cpu().numpy()
        for column, cells, values in self.grid_.numbers(samples):
            scored = slice(None) if mask is None else ~mask[cells]
            step = 1 + _CHUNK_VALUES // values.shape[1]
            for rows in (slice(at, at + step) for at in range(0, len(values), step)):
                scores[rows] += log_within_level(column, values[rows, scored]).sum(1)
        return scores

    def score(self, X: Any, y: object = None) -> float:
        """Return the mean log-likelihood. `y` is ignored."""
        return float(np.mean(self.score_samples(X)))

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Samples:
        """Draw new samples, of the kind and in the column types that were fitted.

        To fix some values and draw the rest, use `draws`.
        """
        check_is_fitted(self)
        cells = len(self.grid_.levels) * self.grid_.channels
        count = integer("n_samples", n_samples, least=0, most=MAX_SAMPLED_VALUES // cells)
        blank = np.broadcast_to(np.float32(np.nan), (count, cells))
        return self.grid_.samples(self._draw(blank, self._random(random_state), blank=True))
