"""The classifier for tables and images with gaps."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self, final

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d
from torch import Tensor

from convac.data.atomic import StrPath, check_output
from convac.data.schema_table import TableSchema
from convac.estimators.base import Estimator, State
from convac.estimators.fitting import fit_network, race
from convac.estimators.gaps import Gaps, telling_gaps
from convac.estimators.members import Task
from convac.estimators.posterior import Posterior
from convac.estimators.settings import LEARNED, MOST_SHIFT, Settings, bins_for, candidates
from convac.learning.recipe import in_range
from convac.structure.checks import integer
from convac.structure.geometry import Geometry

_RACE_SHARE, _TRAINING_SHARE = 0.1, 0.75
"""The parts of a time budget. The rest is left for the starts and the calibration."""


@final
class ConvACClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Classifies tables and images, and integrates out whatever is missing.

    `X` is a DataFrame, or an array of shape (n, d), (n, h, w) or (n, h, w, channels). NaN is a gap.
    Each option that is None is chosen from the data.

    Args:
        geometry: "auto" races a few candidates on held-out samples. Or "learned", "chow-liu", a
            preset's name such as "square" or "square+mirror", or a `Geometry` over the columns
            or patches.
        preset: "quick", "default" or "accurate": how large a model, and how long a fit. "sparse"
            is "accurate" for samples that keep a tenth of their values or less.
        features, widths, sharing, growth, skips, block_size, skip_pool, skip_merge: As in
            `Architecture`. Skips pooled by average or max make a network that takes no gaps.
        patch: The side of the square of pixels that one leaf covers.
        members: How many models make the ensemble.
        steps, batch_size, learning_rate, weight_decay: Adam's settings.
        generative: The weight of log p(x | y) beside the cross-entropy.
        missing: The largest share of a training sample's values that is hidden at random.
        shift: Train on images moved by up to so many pixels, and average over those shifts.
        flip: Likewise for left-right mirror images.
        types: "number", "category", "date" or "ignore" for some columns, by name or position.
        bins: About how many levels a column of numbers is cut into.
        informative_gaps: Whether to use gaps that depend on the class in the training table.
        class_weight: "balanced", or a weight for each class.
        time_budget: About the most seconds to spend. The result then depends on the machine.
        checkpoint: A file that a long fit keeps its state in, and resumes from.
        device: Where to train and predict, such as "cuda".
        verbose: Whether to show a progress bar in a terminal or notebook.
        random_state: The same seed gives the same model.

    Attributes:
        classes_: The class labels, in the order of `predict_proba`'s columns.
        geometry_: The geometry of `model_`.
        race_: The held-out loss of each candidate, if there was a race.
        network_: The whole classifier, as a module from `schema_.encode(X)` to log-probabilities.

    >>> X = pd.DataFrame({"legs": [2, 4, 2, 4] * 5, "coat": ["feathers", "fur"] * 10})
    >>> classifier = ConvACClassifier(random_state=0).fit(X, ["hen", "dog"] * 10)
    >>> classifier.predict(pd.DataFrame({"coat": [None, "fur"], "legs": [2, None]})).tolist()
    ['hen', 'dog']
    """

    def __init__(
        self,
        geometry: str | Geometry = "auto",
        *,
        preset: str = "default",
        features: int | None = None,
        widths: int | Sequence[int] | None = None,
        growth: int = 0,
        skips: Sequence[tuple[int, int]] = (),
        sharing: str | None = None,
        block_size: int = 1,
        skip_pool: str = "product",
        skip_merge: str = "concat",
        patch: int | None = None,
        members: int | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        generative: float | None = None,
        missing: float | None = None,
        shift: int | None = None,
        flip: bool = False,
        types: Mapping[Any, str] | None = None,
        bins: int | None = None,
        informative_gaps: bool = True,
        class_weight: str | Mapping[Any, float] | None = None,
        time_budget: float | None = None,
        checkpoint: StrPath | None = None,
        device: str = "cpu",
        verbose: bool = True,
        random_state: Any = None,
    ) -> None:
        self.geometry = geometry
        self.preset = preset
        self.features = features
        self.widths = widths
        self.growth = growth
        self.skips = skips
        self.sharing = sharing
        self.block_size = block_size
        self.skip_pool = skip_pool
        self.skip_merge = skip_merge
        self.patch = patch
        self.members = members
        self.steps = steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.generative = generative
        self.missing = missing
        self.shift = shift
        self.flip = flip
        self.types = types
        self.bins = bins
        self.informative_gaps = informative_gaps
        self.class_weight = class_weight
        self.time_budget = time_budget
        self.checkpoint = checkpoint
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from samples and their labels."""
        if self.checkpoint is not None:
            check_output(self.checkpoint)
        if (budget := self.time_budget) is not None:
            in_range("time_budget", budget)
        task, classes = self._task(X, y, sample_weight)
        settings, results = race(task, self._candidates(task), budget and budget * _RACE_SHARE)
        fit = fit_network(task, settings, budget and budget * _TRAINING_SHARE, self.checkpoint)
        self.classes_, self.race_ = classes, results
        self.models_, self.network_, self.history_ = fit.models, fit.network, fit.history
        if isinstance(y, pd.Series) and isinstance(y.name, str):
            self.source_ = {"target": [y.name]}
        return self

    @property
    def geometry_(self) -> Geometry:
        return self.model_.architecture.geometry

    @torch.no_grad()
    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the logarithms of `predict_proba`."""
        chunks = self._chunks(self._encode(X))
        return np.concatenate([self.network_(chunk).cpu().numpy() for chunk in chunks])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return each class's probability given the values that are present, as (n, classes)."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable class of each sample."""
        best: NDArray[np.intp] = self.predict_log_proba(X).argmax(1)
        return self.classes_[best]

    def _task(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[Task, NDArray[Any]]:
        samples = self._samples(X)
        classes, labels = _labels(y, len(samples))
        weights = self._sample_weight(sample_weight, len(samples))
        if self.class_weight is not None:
            weights = self._sample_weight(
                weights * compute_sample_weight(self.class_weight, classes[labels]), len(samples)
            )
        if not weights.all():
            kept = weights > 0
            samples, labels, weights = samples[kept], labels[kept], weights[kept]
        in_order = self.geometry not in ("auto", "random", "shallow", *LEARNED)
        bins = bins_for(len(labels), max(samples.shape[1], 1)) if self.bins is None else self.bins
        x, gaps = self._fit_schema(samples, bins, self.types, in_order), None
        if isinstance(schema := self.schema_, TableSchema):
            telling = telling_gaps(np.isnan(x), labels) & self.informative_gaps
            useful = telling | (np.array(schema.levels) > 1)
            if not in_order and not useful.all():
                useful[0] |= not useful.any()
                schema, x, telling = schema.narrowed(useful), x.compress(useful, 1), telling[useful]
                self._set_schema(schema)
            gaps = Gaps.of(np.isnan(x), telling, schema.levels) if telling.any() else None
        task = Task(
            schema,
            x,
            labels,
            weights,
            len(classes),
            gaps,
            self._seed(),
            self._device(),
            self.verbose,
        )
        return task, classes

    def _candidates(self, task: Task) -> list[Settings]:
        names = {field.name for field in dataclasses.fields(Settings)}
        options = self.get_params(deep=False).items()
        given = {name: each for name, each in options if name in names and each is not None}
        if self.geometry == "auto":
            del given["geometry"]
        return candidates(task.schema, len(task.x), task.classes, self.preset, given)

    def _state(self) -> State:
        network = self.network_
        if not all(isinstance(each, str | int | float) for each in self.classes_.tolist()):
            raise ValueError(
                f"only text and numbers can be saved as classes, not {self.classes_!r:.80}"
            )
        facts = {
            "classes": self.classes_.tolist(),
            "class_type": "U" if self.classes_.dtype.kind == "U" else self.classes_.dtype.name,
            "shift": int(network.shift),
            "flip": bool(network.flip),
            "race": self.race_,
        }
        state = network.state_dict().items()
        return facts, {name: each for name, each in state if not name.startswith("models.")}

    def _restore(self, facts: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        if np.dtype(facts["class_type"]).itemsize > 8:
            raise ValueError(f"classes cannot be of type {facts['class_type']!r:.40}")
        self.classes_ = np.array(facts["classes"], dtype=facts["class_type"])
        self.race_ = {str(label): float(loss) for label, loss in facts["race"].items()}
        stored = {name[5:]: each for name, each in tensors.items() if name.startswith("gaps.")}
        gaps = Gaps(**stored) if stored else None
        shift = integer("shift", facts["shift"], least=0, most=MOST_SHIFT)
        self.network_ = Posterior(
            self.models_, tensors["log_prior"], gaps, shift, bool(facts["flip"])
        )
        self.network_.calibration.copy_(tensors["calibration"])
        self.network_.check(self.schema_, self.classes_.shape)


def _labels(y: ArrayLike | None, count: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Return the sorted classes, and each sample's number among them."""
    if y is None:
        raise ValueError("ConvACClassifier requires y to be passed, but the target y is None")
    if isinstance(y, list | tuple) and (unlabelled := pd.isna(np.array(y, dtype=object))).any():
        y = np.where(unlabelled, None, np.array(y, dtype=object))  # type: ignore[call-overload]
    if unlabelled_count := int(np.sum(pd.isna(np.asarray(y)))):
        raise ValueError(
            f"{unlabelled_count:,} of the labels are missing (NaN). Leave those samples out"
        )
    labels = column_or_1d(y.to_numpy() if isinstance(y, pd.Series) else y, warn=True)
    if len(labels) != count:
        raise ValueError(f"there are {count:,} samples but {len(labels):,} labels")
    index, found = pd.factorize(labels)
    check_classification_targets(np.repeat(found, 2))
    classes, number = np.unique(found, return_inverse=True)
    return classes, number[index].astype(np.int64)
