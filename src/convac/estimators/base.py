"""What the three estimators share: the door for inputs, the fitted state, and the device."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from convac.data.schema import Samples, Schema, infer_schema
from convac.data.schema_table import TableSchema
from convac.learning.distributed import agreed
from convac.learning.history import History
from convac.model.convac import ConvAC
from convac.theory.snapshot import Snapshot

State = tuple[dict[str, Any], dict[str, Tensor]]
_CHUNK_VALUES = 2**22


def checked_device(name: str | torch.device) -> torch.device:
    """Return a device, or say why it cannot be used."""
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).splitlines()[0][:100]
        raise ValueError(f"cannot use device {name!r} ({reason}). Try 'cpu'") from None


class Estimator(BaseEstimator, ABC):  # type: ignore[misc]
    """A scikit-learn estimator around one or more ConvACs.

    Attributes:
        schema_: The types and scales of the inputs.
        models_: The trained `ConvAC`s; several make an ensemble.
        history_: The losses during training.
    """

    device: str
    random_state: Any
    schema_: Schema
    models_: list[ConvAC]
    history_: History

    @property
    def model_(self) -> ConvAC:
        """The trained `ConvAC`, or the first of an ensemble."""
        check_is_fitted(self)
        return self.models_[0]

    def snapshot(self) -> Snapshot:
        """Return a NumPy copy of `model_`, which `separation_rank` and the other analyses read."""
        return self.model_.snapshot()

    def to(self, device: str) -> Self:
        """Move to another device, and return self."""
        target = checked_device(device)
        for value in [*getattr(self, "models_", ()), *vars(self).values()]:
            if isinstance(value, nn.Module):
                value.to(target)
        self.device = device
        return self

    @abstractmethod
    def _state(self) -> State:
        """Return the rest of what was fitted, for the model file: JSON facts, and tensors."""

    @abstractmethod
    def _restore(self, facts: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        """Take back what `_state` gave; raise if it does not fit `schema_` and `models_`."""

    def _samples(self, X: Any, least: int = 1) -> Samples:
        """Return a DataFrame or an array, or refuse what is neither a table nor images."""
        if isinstance(X, pd.DataFrame):
            return X
        if hasattr(X, "to_pandas"):
            return pd.DataFrame(X.to_pandas())
        if isinstance(X, np.ma.MaskedArray):
            X = np.ma.filled(X.astype(float if X.dtype.kind in "biuf" else object), np.nan)
        if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
            X = np.array(X, dtype=object)  # keeps numbers and NaN among the text as they are
        samples: NDArray[Any] = check_array(
            X,
            dtype=None,
            ensure_all_finite=False,
            allow_nd=True,
            ensure_min_samples=least,
            estimator=self,
        )
        return samples

    def _fit_schema(
        self,
        X: Any,
        bins: int = 32,
        types: Mapping[Any, str] | None = None,
        in_order: bool = False,
    ) -> NDArray[np.float32]:
        """Forget any earlier fit, infer the schema, and return the encoded samples."""
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        samples = self._samples(X)
        self._set_schema(infer_schema(samples, bins, types, in_order))
        return self.schema_.encode(samples)

    def _set_schema(self, schema: Schema) -> None:
        self.schema_ = schema
        if not isinstance(schema, TableSchema):
            self.n_features_in_ = int(np.prod(schema.shape))
            return
        self.n_features_in_ = len(schema.columns)
        if schema.named:
            self.feature_names_in_ = np.array([each.name for each in schema.columns], dtype=object)

    def _input(self, X: Any) -> Samples:
        """Check that the estimator is fitted, and that rows without names are of its width."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        samples = self._samples(X, least=0)
        by_name = isinstance(samples, pd.DataFrame) and hasattr(self, "feature_names_in_")
        is_table = isinstance(self.schema_, TableSchema) and samples.ndim == 2
        if is_table and not by_name and samples.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {samples.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return samples

    def _encode(self, X: Any) -> NDArray[np.float32]:
        samples = self._input(X)
        return self.schema_.encode(samples)

    def _chunks(self, codes: NDArray[np.float32]) -> Iterator[Tensor]:
        """Yield encoded samples on the models' device, in pieces of bounded size."""
        rows = max(1, _CHUNK_VALUES // int(np.prod(codes.shape[1:])))
        for at in range(0, max(len(codes), 1), rows):
            yield torch.from_numpy(codes[at : at + rows]).to(self.models_[0].weight.device)

    def _seed(self) -> int:
        # A fit can resume only with the seed that it began with.
        resumes = self.random_state is None and getattr(self, "checkpoint", None) is not None
        source = check_random_state(0 if resumes else self.random_state)
        return agreed(int(source.randint(2**31 - 1)))

    def _device(self) -> torch.device:
        return checked_device(self.device)

    @staticmethod
    def _sample_weight(sample_weight: ArrayLike | None, count: int) -> NDArray[np.float64]:
        if sample_weight is None:
            return np.ones(count)
        weights = np.array(np.asarray(sample_weight), dtype=np.float64)
        if weights.shape not in ((), (count,)):
            raise ValueError(f"sample_weight needs shape ({count},), not {weights.shape}")
        if not (np.isfinite(weights).all() and (weights >= 0).all()):
            raise ValueError("each sample weight must be finite, and not negative")
        if not weights.any():
            raise ValueError("the sample weights are all zero: there is nothing to learn from")
        return weights * np.ones(count)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "models_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags
