"""The imputer for tables and images."""

from typing import Any, final

from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from convac.data.schema import Samples
from convac.estimators.generative import DensityEstimator


@final
class ConvACImputer(OneToOneFeatureMixin, TransformerMixin, DensityEstimator):  # type: ignore[misc]
    """Fills gaps from their exact posterior under a learned density.

    It takes the options of `ConvACDensity`. `uncertainty` says how sure each value is, and `draws`
    gives several completions.

    >>> import pandas as pd
    >>> X = pd.DataFrame({"legs": [2, 4] * 50 + [None], "coat": ["feathers", "fur"] * 50 + ["fur"]})
    >>> ConvACImputer(random_state=0).fit_transform(X).iloc[-1].tolist()
    [np.float64(4.0), 'fur']
    """

    def transform(self, X: Any) -> Samples:
        """Return a copy of `X` with its gaps filled. Observed cells and column types are kept."""
        return self.impute(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
