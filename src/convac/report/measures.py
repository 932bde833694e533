"""Measure a fitted estimator on data: its mistakes, and its calibration."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convac.data.files.labels import UNKNOWN, UNLABELLED, class_numbers
from convac.data.files.opening import listed
from convac.data.masking import mask
from convac.data.schema import Samples
from convac.data.schema_images import ImageSchema
from convac.data.schema_numbers import Floats
from convac.report.subjects import Subject

Curve = dict[float, float]
"""A measure at each share of the values that is hidden."""
_BINS = 10


def samples_for(model: Subject, X: Any) -> Samples:
    """Check samples, and return them as a DataFrame or as (n, h, w, channels) images."""
    if not hasattr(model, "fit"):
        raise ValueError(
            f"data needs a fitted estimator, such as ConvACClassifier, not {model!r:.50}"
        )
    samples: Samples = model._input(X)
    if not len(samples):
        raise ValueError("the data has no samples")
    if isinstance(model.schema_, ImageSchema):
        return model.schema_.pixels(samples)
    return pd.DataFrame(samples, copy=False)


def labelled(model: Subject, X: Any, y: Any) -> tuple[Samples, NDArray[np.int64]]:
    """Return the samples that have a label, and each one's class number, or `UNKNOWN`."""
    samples = samples_for(model, X)
    if y is None:
        raise ValueError("a classifier is measured against labels, and the data has none")
    labels = np.array(y, dtype=object).ravel()
    labels[pd.isna(labels)] = None
    if len(labels) != len(samples):
        raise ValueError(f"there are {len(samples):,} samples but {len(labels):,} labels")
    truth = class_numbers(labels, model.classes_)
    if (truth < 0).all():
        raise ValueError(
            f"the labels, such as {listed(list(dict.fromkeys(labels)), most=3)}, are none of the "
            f"model's classes: {listed(model.classes_.tolist())}"
        )
    return samples[truth != UNLABELLED], truth[truth != UNLABELLED]


def chosen_rows(count: int, most: int, seed: int) -> NDArray[np.bool_]:
    """Return a mask of at most so many rows, chosen at random."""
    return np.asarray(np.random.default_rng(seed).permutation(count) < most)


@contextmanager
def repeating() -> Iterator[None]:
    """Silence warnings about data, such as unseen categories, that an earlier pass has given."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        yield


class Predictions(NamedTuple):
    """A classifier's answers, and the probability that it gave each."""

    truth: NDArray[np.int64]
    predicted: NDArray[np.int64]
    confidence: Floats

    @property
    def correct(self) -> NDArray[np.bool_]:
        return np.asarray(self.predicted == self.truth)

    @property
    def accuracy(self) -> float:
        return float(self.correct.mean())

    @property
    def unknown(self) -> int:
        """How many labels are none of the model's classes. They count as mistakes."""
        return int((self.truth == UNKNOWN).sum())

    def bins(self) -> Floats:
        """For each tenth of confidence that is used, return a column of four sums over its answers.

        They are of 1, the confidence, being right, and the variance of that if calibrated.
        """
        tenth = np.minimum(self.confidence * _BINS, _BINS - 1).astype(int)
        terms = None, self.confidence, self.correct, self.confidence * (1 - self.confidence)
        sums = np.array([np.bincount(tenth, term, _BINS) for term in terms], dtype=np.float64)
        return sums[:, sums[0] > 0]

    def calibration_error(self) -> tuple[float, float]:
        """Return the expected calibration error, and what chance gives a calibrated model."""
        count, said, right, variance = self.bins()
        by_chance = np.sqrt(2 / math.pi * variance.clip(0)).sum()
        return float(abs(said - right).sum() / count.sum()), float(by_chance / count.sum())


def predictions(
    model: Subject,
    X: Samples,
    truth: NDArray[np.int64],
    share: float = 0,
    pattern: str = "random",
    seed: int = 0,
) -> Predictions:
    """Classify samples with a share of their values hidden, as `convac evaluate` hides them."""
    with repeating() if share else nullcontext():
        chances = model.predict_proba(mask(X, share, np.random.default_rng(seed), pattern))
    return Predictions(truth, chances.argmax(axis=1), chances.max(axis=1))


def wilson(successes: Any, trials: Any) -> tuple[Any, Any]:
    """Return Wilson's 95% interval for a share.

    >>> [round(float(end), 3) for end in wilson(9, 10)]
    [0.596, 0.982]
    """
    z = 1.96
    middle = (successes + z * z / 2) / (trials + z * z)
    half = z * np.sqrt(successes * (trials - successes) / trials + z * z / 4) / (trials + z * z)
    return middle - half, middle + half
