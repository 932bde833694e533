"""A classifier's answers, and how they compare with the labels while some values are hidden."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from convac.aliases import Floats, Mask
from convac.data.encodings.encoding import Samples
from convac.data.files.labels import UNKNOWN, UNLABELLED, class_numbers
from convac.data.masking import hidden_cells
from convac.data.names import listed
from convac.estimators.joint import Joint
from convac.structure.regions import Indices

_BINS = 10
"""The bands of confidence over which calibration is measured, as is usual."""


class Predictions(NamedTuple):
    """A classifier's answers, and the probability that it gave each."""

    truth: Indices
    predicted: Indices
    confidence: Floats
    log_loss: Floats
    """NaN where the label is none of the model's classes."""

    @property
    def correct(self) -> Mask:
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


def labelled(joint: Joint, X: Samples, y: Any) -> tuple[Samples, Indices]:
    """Return the samples that have a label, and each one's class number, or `UNKNOWN`."""
    if y is None:
        raise ValueError("a classifier is measured against labels, and the data has none")
    labels = np.array(y, dtype=object).ravel()
    if len(labels) != len(X):
        raise ValueError(f"there are {len(X):,} samples but {len(labels):,} labels")
    truth = class_numbers(labels, np.asarray(joint.classes).tolist())
    return X[truth != UNLABELLED], truth[truth != UNLABELLED]


def checked_samples(joint: Joint, X: Any, y: Any) -> tuple[Samples, Indices]:
    """Return what `labelled` does, for a whole data set; refuse one with no known label."""
    samples, truth = labelled(joint, joint.encoding.accept(X), y)
    if (truth == UNKNOWN).all():
        raise no_known_label(joint, y)
    return samples, truth


def no_known_label(joint: Joint, labels: Any) -> ValueError:
    """Return the error for labels of which none is a class."""
    if not (found := pd.Series(np.ravel(labels)).dropna().unique().tolist()):
        return ValueError("The data has no samples with a label.")
    return ValueError(
        f"The labels, such as {listed(found, most=3)}, are none of the model's classes: "
        f"{listed(np.asarray(joint.classes).tolist())}."
    )


def hidden_in(joint: Joint, X: Samples, share: float, seed: Any, pattern: str) -> Mask | None:
    """Choose the cells to hide. They are integrated out, and never taken for recorded gaps."""
    shape = len(X), *joint.encoding.cell_shape
    hidden = hidden_cells(shape, share, np.random.default_rng(seed), pattern)
    return hidden if share else None


def classified(
    joint: Joint,
    X: Samples,
    truth: Indices,
    share: float = 0,
    pattern: str = "random",
    seed: Any = 0,
) -> Predictions:
    """Classify samples with a share of their values hidden."""
    logs = joint.classify(X, hidden_in(joint, X, share, seed, pattern))
    losses = np.where(truth == UNKNOWN, np.nan, -logs[np.arange(len(X)), truth.clip(min=0)])
    return Predictions(truth, logs.argmax(1), np.exp(logs.max(1)), losses)


def wilson(successes: Any, trials: Any) -> tuple[Any, Any]:
    """Return Wilson's 95% interval for a share.

    >>> [round(float(end), 3) for end in wilson(9, 10)]
    [0.596, 0.982]
    """
    z = 1.96
    middle = (successes + z * z / 2) / (trials + z * z)
    half = z * np.sqrt(successes * (trials - successes) / trials + z * z / 4) / (trials + z * z)
    return middle - half, middle + half
