"""What all estimators share: their options, their fitted state, and the reading of samples."""

from abc import ABC
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from convac.aliases import Floats
from convac.data.atomic import StrPath, check_output
from convac.data.encodings.encoding import Samples
from convac.data.encodings.infer import infer_encoding
from convac.data.encodings.table import MAX_BINS, TableEncoding
from convac.estimators.answers.fitted import Fitted, checked_device
from convac.estimators.defaults import default_bins, default_pixel_bins
from convac.estimators.informative_gaps import Gaps, informative_gaps
from convac.estimators.joint import Joint
from convac.estimators.task import Task
from convac.learning.distributed import agreed
from convac.learning.history import History
from convac.learning.recipe import in_range
from convac.model.convac import ConvAC
from convac.structure.checks import integer
from convac.structure.geometry import Geometry
from convac.structure.regions import Indices
from convac.theory.snapshot import Snapshot


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(BaseEstimator, Fitted, ABC):  # type: ignore[misc]
    """A scikit-learn estimator around a fitted `Joint`, with the options that all of them take.

    Attributes:
        joint_: The fitted distribution, which all the methods ask.
        history_: The losses during training.
        race_: The held-out loss of each candidate geometry, if there was a choice.
        source_: What is known of the training file, such as the name of the target.
    """

    informative_gaps = False
    members: int | None = None
    steps: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    missing: float | None = None
    types: Mapping[Any, str] | None = None
    bins: int | None = None
    time_budget: float | None = None
    checkpoint: StrPath | None = None
    device: str = "cpu"
    verbose: bool = True
    random_state: Any = None

    joint_: Joint = field(init=False)
    history_: History = field(init=False)
    race_: dict[str, float] = field(init=False)
    source_: dict[str, Any] = field(init=False)

    @property
    def models_(self) -> list[ConvAC]:
        """The deep members: the trained `ConvAC`s whose answers are averaged."""
        return self._joint.models or [
            each.mixture.as_convac() for each in self._joint.shallow.gaussians
        ]

    @property
    def model_(self) -> ConvAC:
        """The first deep network, which is the one that ranks and entanglement describe."""
        return self.models_[0]

    @property
    def geometry_(self) -> Geometry:
        """The geometry of `model_`."""
        return self.model_.architecture.geometry

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        """The names of the columns in training, if they had names."""
        if not isinstance(table := self.schema_, TableEncoding) or not table.labels:
            raise AttributeError("the training samples had no column names")
        return np.array(table.names, dtype=object)

    def snapshot(self) -> Snapshot:
        """Return a NumPy copy of `model_`, which `separation_rank` and the other analyses read."""
        return self.model_.snapshot()

    def to(self, device: str) -> Self:
        """Move to another device, and return self."""
        checked_device(device)
        if self.__sklearn_is_fitted__():
            super().to(device)
        self.device = device
        return self

    def _task(
        self,
        X: Samples,
        targets: Floats,
        weights: Floats,
        classes: int,
        is_density: bool = False,
        **options: Any,
    ) -> Task:
        """Encode the samples. `options` are those of `infer_encoding`."""
        if self.checkpoint is not None:
            check_output(self.checkpoint)
        if self.time_budget is not None:
            in_range("time_budget", self.time_budget)
        if not weights.all():
            X, targets, weights = X[weights > 0], targets[weights > 0], weights[weights > 0]
        given = None if self.bins is None else integer("bins", self.bins, 2, MAX_BINS)
        bins = given or default_bins(len(X), max(X.shape[1], 1), not is_density)
        pixel_bins = (given or default_pixel_bins(X.size)) if is_density else None
        encoding = infer_encoding(X, bins, self.types, pixel_bins=pixel_bins, **options)
        (x, values), gaps = encoding.read(X), None
        if isinstance(encoding, TableEncoding):
            labels = targets.astype(int) if classes > 1 else np.zeros(len(x), int)
            informative = informative_gaps(np.isnan(x), labels) & self.informative_gaps
            useful = informative | (np.array(encoding.levels) > 1)
            if not options.get("in_order") and not useful.all():
                useful[0] |= not useful.any()
                encoding, informative = encoding.narrowed(useful), informative[useful]
                x, values = x.compress(useful, 1), values.compress(useful, 1)
            order = _canonical_order(values, targets, weights)
            x, values, targets, weights = x[order], values[order], targets[order], weights[order]
            if informative.any():
                gaps = Gaps.of(np.isnan(x), informative, encoding.levels)
                x = gaps.marked(torch.from_numpy(x)).numpy()
        # A fit can resume only with the seed that it began with.
        resumes = self.random_state is None and self.checkpoint is not None
        state = check_random_state(0 if resumes else self.random_state)
        seed, device = agreed(int(state.randint(2**31 - 1))), checked_device(self.device)
        return Task(
            encoding, x, values, targets, weights, classes, gaps, seed, device, self.verbose
        )

    def _given(self) -> dict[str, Any]:
        """Return the options that the user has not left open."""
        options = self.get_params(deep=False).items()
        return {name: each for name, each in options if each is not None and str(each) != "auto"}

    @property
    def _joint(self) -> Joint:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self.joint_

    def _state(self, seed: Any) -> np.random.RandomState:
        return check_random_state(seed)  # type: ignore[no-any-return]

    def __sklearn_is_fitted__(self) -> bool:
        return "joint_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags


def checked_weights(sample_weight: ArrayLike | None, count: int) -> Floats:
    """Return a weight for each sample, or say what is wrong with them."""
    weights = np.array(np.asarray(1 if sample_weight is None else sample_weight), dtype=np.float64)
    if weights.shape not in ((), (count,)):
        raise ValueError(f"sample_weight needs shape ({count},), not {weights.shape}")
    if not (np.isfinite(weights).all() and (weights >= 0).all()):
        raise ValueError("each sample weight must be finite, and not negative")
    if not weights.any():
        raise ValueError("the sample weights are all zero: there is nothing to learn from")
    return weights * np.ones(count)


def _canonical_order(values: Floats, targets: Floats, weights: Floats) -> Indices:
    """Order rows by a hash of what they hold, so that a fit does not depend on their order."""
    hashes = np.zeros(len(values), np.uint64)
    for column in values.T:  # a polynomial in an odd constant, modulo 2^64
        bits = np.nan_to_num(column + 0.0, nan=np.inf).view(np.uint64)
        hashes = (hashes + (bits ^ bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return np.lexsort((weights, targets, hashes))
