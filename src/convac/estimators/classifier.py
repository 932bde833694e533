"""The classifier for tables and images with gaps."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, final

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from convac.data.encodings.encoding import as_samples
from convac.estimators.answers.classifying import Classifying
from convac.estimators.base import checked_weights
from convac.estimators.bayes import BayesRule
from convac.estimators.classification import Classification
from convac.estimators.deep import DeepEstimator
from convac.estimators.defaults import for_classifier
from convac.estimators.settings import Settings
from convac.estimators.task import Task


@final
@dataclass(eq=False, repr=False, kw_only=True)
class ConvACClassifier(ClassifierMixin, Classifying, DeepEstimator):  # type: ignore[misc]
    """A scikit-learn classifier for tables and images in which any value may be missing.

    It learns how each class is distributed, and averages over all that a missing value could be
    instead of guessing it. NaN is a gap, and whole columns may be left out when predicting.

    `X` is a DataFrame, a dict or a list of dicts, or an array of shape (n, d), (n, h, w) or (n, h,
    w, channels). It needs no scaling or encoding. Each option that is None is chosen from the data,
    so start with the defaults.

    Args:
        geometry: "auto" compares a few candidates on held-out samples. Or "learned", "chow-liu", a
            preset's name such as "square" or "square+mirror", or a `Geometry` over the columns
            or patches.
        preset: "quick", "default" or "accurate": how large a model, and how long a fit.
        features, widths, sharing, growth, skips, block_size, skip_pool, skip_merge, cores: As in
            `Architecture`. Skips pooled by average or max make a network that takes no gaps.
        weights: "normalized", or "signed" for a tensor network as physicists train them. A signed
            classifier takes gaps and gives probabilities, but cannot impute or sample.
        patch: The side of the square of pixels that makes one patch.
        members: How many deep networks are averaged.
        shallow_members: Whether simpler models are averaged in too: for a table, mixtures of
            Gaussians and a forest; for images, clusters that tell the class from a few pixels. By
            default a table gets them, and images do with the preset "accurate", unless an option
            describes the architecture.
        steps, batch_size, learning_rate, weight_decay: Adam's settings.
        generative: How much training also rewards modelling the inputs: the weight of log p(x | y)
            beside the cross-entropy.
        missing: The largest share of a training sample's values that is hidden at random.
        shift: Train on images moved by up to so many pixels, and average over those shifts.
        flip: Likewise for left-right mirror images.
        types: "number", "category", "date" or "ignore" for some columns, by name or position.
        bins: About how many ranges a column of numbers is cut into.
        informative_gaps: Whether a gap may count as evidence, in a column whose gaps depended on
            the class in training.
        class_weight: "balanced", or a weight for each class.
        time_budget: About the most seconds to spend. The result then depends on the machine.
        checkpoint: A file that a long fit keeps its state in, and resumes from.
        device: Where to train and predict, such as "cuda".
        verbose: Whether to show a progress bar in a terminal or notebook.
        random_state: The same seed gives the same model.

    >>> X = pd.DataFrame({"legs": [2, 4, 2, 4] * 5, "coat": ["feathers", "fur"] * 10})
    >>> classifier = ConvACClassifier(random_state=0).fit(X, ["hen", "dog"] * 10)
    >>> classifier.predict([{"legs": 2}, {"coat": "fur", "legs": None}]).tolist()
    ['hen', 'dog']
    """

    preset: str = "default"
    sharing: str | None = None
    skip_pool: str = "product"
    weights: str = "normalized"
    patch: int | None = None
    weight_decay: float | None = None
    generative: float | None = None
    shift: int | None = None
    flip: bool = False
    informative_gaps: bool = True
    class_weight: str | Mapping[Any, float] | None = None

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from samples, which may have gaps, and their labels. Return self."""
        samples = as_samples(X, least=1)
        classes, labels = _labels(y, len(samples))
        weights = checked_weights(sample_weight, len(samples))
        if self.class_weight is not None:
            used = weights > 0
            present, by_class = np.unique(labels[used]), np.zeros(len(classes))
            by_class[present] = compute_class_weight(
                self.class_weight,
                classes=classes[present],
                y=classes[labels[used]],
                sample_weight=weights[used],
            )
            weights = checked_weights(weights * by_class[labels], len(samples))
        self._fit(samples, weights, labels, classes)
        if isinstance(y, pd.Series) and isinstance(y.name, str):
            self.source_ = {"target": [y.name]}
        return self

    @property
    def network_(self) -> BayesRule:
        """The deep members as one PyTorch module, from `schema_.encode(X)` to log-probabilities."""
        assert self._joint.network
        return self._joint.network

    def _objective(self, task: Task) -> type[Classification]:
        return Classification

    def _candidates(self, task: Task, given: dict[str, Any]) -> list[Settings]:
        return for_classifier(task, given, self.preset)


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
