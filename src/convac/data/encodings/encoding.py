"""An encoding turns a user's samples into a model's inputs, and the model's values back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convac.aliases import Floats, Inputs, Mask
from convac.data.columns.column import Column

Samples = pd.DataFrame | NDArray[Any]
"""A table, or an array whose first axis counts the samples."""


class Readings(NamedTuple):
    """Samples as the members of a model read them."""

    inputs: Inputs
    """What the deep networks read: levels, or standardised pixels."""
    values: Floats
    """A table's (samples, leaves) values, with NaN where they are unusable. Images have none."""

    def take(self, rows: Any) -> "Readings":
        return Readings(self.inputs[rows], self.values[rows])

    def without(self, hidden: Mask, not_known: float = np.nan) -> "Readings":
        """Hide some inputs, by a mask that broadcasts to them."""
        values = np.where(hidden, np.nan, self.values) if self.values.size else self.values
        return Readings(np.where(hidden, np.float32(not_known), self.inputs), values)


class Encoding(ABC):
    """The encoding of a table or of images.

    `X` is anything that `as_samples` takes. `hidden` masks cells that a query leaves out, as
    (samples, *cell_shape). Values, as `Column` defines them, are (samples, leaves * channels).
    """

    sample_shape: tuple[int, ...]
    """The shape that one training sample had."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of one input: (leaves,), or (height, width, channels)."""

    @property
    @abstractmethod
    def cell_shape(self) -> tuple[int, ...]:
        """The shape of what can be hidden one by one: (columns,), or (height, width)."""

    @property
    @abstractmethod
    def parts(self) -> Sequence[tuple[Column, slice]]:
        """Each column with its place in a flat input; none if the inputs are not levels."""

    @property
    @abstractmethod
    def levels(self) -> list[int]:
        """How many levels each leaf has."""

    @abstractmethod
    def accept(self, X: Any) -> Samples:
        """Check the samples, and return them as a table or as (n, height, width, channels)."""

    @abstractmethod
    def read(self, X: Any, hidden: Mask | None = None, not_known: float = np.nan) -> Readings:
        """Read samples. An input is NaN for a gap, and `not_known` for any other unusable cell."""

    def encode(self, X: Any) -> Inputs:
        """Return the samples as the deep networks take them."""
        return self.read(X).inputs

    @abstractmethod
    def score(self, X: Any, hidden: Mask | None) -> tuple[Readings, Floats]:
        """Read samples for a density: a number far from all in training takes the nearest level.

        Also return each sample's log p(values | levels), which completes its log-likelihood.
        """

    @abstractmethod
    def cells(self, X: Any) -> tuple[Readings, Floats]:
        """Read samples as `score` does, and return every value, even one that is not known."""

    @abstractmethod
    def given(self, X: Any, given: Any) -> Mask:
        """Return a mask of one sample's cells, from the user's way to name them."""

    @abstractmethod
    def decode(self, values: Floats) -> Samples:
        """Return values as new samples, of the kind that was fitted."""

    @abstractmethod
    def fill(self, X: Any, values: Floats) -> Samples:
        """Return a copy of `X` with the values in its gaps."""

    @abstractmethod
    def laid_out(self, X: Any, figures: Floats, unmodelled: float = 0.0) -> Samples:
        """Return a figure for each input, such as its surprise, in the shape and type of `X`.

        NaN becomes 0, and a gap in a column that is not modelled gets `unmodelled`.
        """


def records_of(X: Any) -> list[Mapping[Any, Any]] | None:
    """Return the rows, if `X` is one mapping from columns to cells, or a list of those."""
    if isinstance(X, pd.Series) and X.index.inferred_type == "string":
        X = X.to_dict()
    if _is_mapping(X) and not any(map(pd.api.types.is_list_like, X.values())):
        return [X]
    is_list = isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X)
    return list(X) if is_list else None


def _is_mapping(X: Any) -> bool:
    return isinstance(X, Mapping) and not hasattr(X, "toarray")  # one sparse format is a dict


def as_samples(X: Any, least: int = 0) -> Samples:
    """Return a DataFrame or an array, or refuse what is neither a table nor images."""
    if isinstance(X, pd.DataFrame):
        return X
    if (records := records_of(X)) or _is_mapping(X):
        return pd.DataFrame(records or X)
    if hasattr(X, "to_pandas"):
        return pd.DataFrame(X.to_pandas())
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float if X.dtype.kind in "biuf" else object), np.nan)
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.array(X, dtype=object)  # keeps numbers and NaN among the text as they are
    if type(X) is np.ndarray and X.ndim > 1 and X.size and X.dtype.kind in "biuf":
        return X
    from sklearn.utils import check_array  # slow to import, and what a file holds needs no check

    options = {"dtype": None, "ensure_all_finite": False, "allow_nd": True}
    return np.asarray(check_array(X, ensure_min_samples=least, input_name="X", **options))
