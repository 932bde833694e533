"""The imputer for tables and images."""

from typing import Any, final

import pandas as pd
from sklearn import get_config
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from convac.data.encodings.encoding import Samples
from convac.data.encodings.table import TableEncoding
from convac.estimators.density import DensityEstimator


@final
class ConvACImputer(OneToOneFeatureMixin, TransformerMixin, DensityEstimator):  # type: ignore[misc]
    """A scikit-learn transformer that fills gaps from the rest of their row or image.

    It learns the data's distribution as `ConvACDensity` does, and takes the same options.
    `uncertainty` says how sure each filled value is, and `draws` gives several plausible
    completions.

    >>> X = pd.DataFrame({"legs": [2, 4] * 50 + [None], "coat": ["feathers", "fur"] * 50 + ["fur"]})
    >>> ConvACImputer(random_state=0).fit_transform(X).iloc[-1].tolist()
    [np.float64(4.0), 'fur']
    """

    def transform(self, X: Any) -> Samples:
        """Return a copy of `X` with its gaps filled. Observed cells and column types are kept."""
        filled, chosen = self.impute(X), getattr(self, "_sklearn_output_config", {})
        output = chosen.get("transform") or get_config()["transform_output"]
        if output == "default" or not isinstance(table := self.schema_, TableEncoding):
            return filled
        # `set_output` will name the columns as in training, so they must stand as they did there.
        found = dict(table.select(filled))
        return (
            pd.DataFrame(found)
            .reindex(columns=range(len(table.columns)))
            .set_axis(table.names, axis=1)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
