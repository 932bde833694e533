"""What the estimators share: the steps of `fit`, the fitted state, and filling gaps."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from convac.aliases import Floats, Inputs
from convac.data.atomic import StrPath, check_output
from convac.data.encodings.encoding import Encoding, Samples
from convac.data.encodings.infer import infer_encoding
from convac.data.encodings.table import TableEncoding
from convac.estimators.defaults import default_bins
from convac.estimators.fit import Objective, fit
from convac.estimators.gaps import Gaps, informative_gaps
from convac.estimators.filling import impute, new_values, uncertainty
from convac.estimators.joint import Joint
from convac.estimators.settings import LEARNED, Settings
from convac.estimators.task import Task
from convac.learning.distributed import agreed
from convac.learning.history import History
from convac.learning.recipe import in_range
from convac.model.convac import ConvAC
from convac.structure.checks import integer
from convac.structure.geometry import Geometry
from convac.structure.regions import Indices
from convac.theory.snapshot import Snapshot


@dataclass(eq=False, repr=False)
class Estimator(BaseEstimator, ABC):  # type: ignore[misc]
    """A scikit-learn estimator around a fitted `Joint`, with the options that all of them take.

    Attributes:
        joint_: The fitted distribution, which all the methods ask.
        history_: The losses during training.
        race_: The held-out loss of each candidate geometry, if there was a choice.
        source_: What is known of the training file, such as the name of the target.
    """

    objective: ClassVar[type[Objective]]
    method = "mean"
    informative_gaps = False
    geometry: str | Geometry = "auto"
    _: KW_ONLY
    features: int | None = None
    widths: int | Sequence[int] | None = None
    growth: int = 0
    skips: Sequence[tuple[int, int]] = ()
    block_size: int = 1
    skip_merge: str = "concat"
    members: int | None = None
    shallow_members: bool | None = None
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
    def schema_(self) -> Encoding:
        """The encoding: the kind of each column, or the shape and scale of the images."""
        return self._joint.encoding

    @property
    def models_(self) -> list[ConvAC]:
        """The trained `ConvAC`s; several make an ensemble."""
        return self._joint.models

    @property
    def model_(self) -> ConvAC:
        """The first of `models_`."""
        return self.models_[0]

    @property
    def geometry_(self) -> Geometry:
        """The geometry of `model_`."""
        return self.model_.architecture.geometry

    @property
    def n_features_in_(self) -> int:
        return int(np.prod(self.schema_.sample_shape))

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        if not isinstance(table := self.schema_, TableEncoding) or not table.labels:
            raise AttributeError("the training samples had no column names")
        return np.array(table.names, dtype=object)

    def snapshot(self) -> Snapshot:
        """Return a NumPy copy of `model_`, which `separation_rank` and the other analyses read."""
        return self.model_.snapshot()

    def to(self, device: str) -> Self:
        """Move to another device, and return self."""
        target = _checked_device(device)
        if self.__sklearn_is_fitted__():
            (self.joint_.network or torch.nn.ModuleList(self.models_)).to(target)
        self.device = device
        return self

    def impute(self, X: Any, method: str | None = None, random_state: Any = None) -> Samples:
        """Return a copy of `X` with its gaps filled. Observed cells and column types are kept.

        `method` is "mean", "median", "most-probable" or "sample". It and `random_state` are the
        estimator's own by default. A column that the model reads and `X` lacks is added.
        """
        return impute(self._joint, 
            X, self.method if method is None else method, self._random(random_state)
        )

    def draws(self, X: Any, count: int = 5, random_state: Any = None) -> list[Samples]:
        """Return `count` copies of `X`, each row's gaps drawn together: multiple imputation."""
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
        return self.schema_.decode(new_values(self._joint, n_samples, self._random(random_state))[0])

    @abstractmethod
    def _candidates(self, task: Task, given: dict[str, Any]) -> list[Settings]:
        """Return the settings worth comparing, with the options that the user has `given`."""

    def _fit(
        self, X: Samples, weights: Floats, labels: Indices, classes: NDArray[Any] | None
    ) -> Self:
        """Fit a classifier, or without `classes` a density."""
        if self.checkpoint is not None:
            check_output(self.checkpoint)
        if self.time_budget is not None:
            in_range("time_budget", self.time_budget)
        if not weights.all():
            X, labels, weights = X[weights > 0], labels[weights > 0], weights[weights > 0]
        names, options = (
            {each.name for each in fields(Settings)},
            self.get_params(False),
        )
        given = {
            k: v for k, v in options.items() if k in names and v is not None and str(v) != "auto"
        }
        task = self._task(X, weights, labels, classes, given)
        found = fit(
            task, self.objective, self._candidates(task, given), self.time_budget, self.checkpoint
        )
        self.joint_ = Joint(task.encoding, found.models, found.network, classes, found.shallow)
        self.history_, self.race_, self.source_ = found.history, found.losses, {}
        return self

    def _task(
        self,
        X: Samples,
        weights: Floats,
        labels: Indices,
        classes: NDArray[Any] | None,
        given: dict[str, Any],
    ) -> Task:
        bins = default_bins(len(X), max(X.shape[1], 1), classes is not None)
        in_order = self.geometry not in ("auto", "random", "shallow", *LEARNED)
        encoding = infer_encoding(
            X,
            bins if self.bins is None else integer("bins", self.bins, least=2, most=4096),
            self.types,
            in_order=in_order,
            as_images=given.get("patch", 1) != 1 or any(map(given.get, ("shift", "flip"))),
            bin_pixels=classes is None,
        )
        (x, values), gaps = encoding.read(X), None
        if isinstance(encoding, TableEncoding):
            informative = informative_gaps(np.isnan(x), labels) & self.informative_gaps
            useful = informative | (np.array(encoding.levels) > 1)
            if not in_order and not useful.all():
                useful[0] |= not useful.any()
                encoding, informative = encoding.narrowed(useful), informative[useful]
                x, values = x.compress(useful, 1), values.compress(useful, 1)
            order = _canonical_order(values, labels, weights)
            x, values, labels, weights = (each[order] for each in (x, values, labels, weights))
            if informative.any():
                gaps = Gaps.of(np.isnan(x), informative, encoding.levels)
                x = gaps.marked(torch.from_numpy(x)).numpy()
        # A fit can resume only with the seed that it began with.
        resumes = self.random_state is None and self.checkpoint is not None
        seed = agreed(
            int(check_random_state(0 if resumes else self.random_state).randint(2**31 - 1))
        )
        count, device = 1 if classes is None else len(classes), _checked_device(self.device)
        return Task(encoding, x, values, labels, weights, count, gaps, seed, device, self.verbose)

    @property
    def _joint(self) -> Joint:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self.joint_

    def _random(self, random_state: Any) -> np.random.Generator:
        state = check_random_state(self.random_state if random_state is None else random_state)
        return np.random.default_rng(state.randint(2**31 - 1))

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


def _canonical_order(values: Floats, labels: Indices, weights: Floats) -> Indices:
    """Order rows by a hash of what they hold, so that a fit does not depend on their order."""
    hashes = np.zeros(len(values), np.uint64)
    for column in values.T:  # a polynomial in an odd constant, modulo 2^64
        bits = np.nan_to_num(column + 0.0, nan=np.inf).view(np.uint64)
        hashes = (hashes + (bits ^ bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return np.lexsort((weights, labels, hashes))


def _checked_device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).splitlines()[0][:100]
        raise ValueError(f"cannot use device {name!r} ({reason}). Try 'cpu'") from None
