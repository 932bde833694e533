"""Measure a fitted estimator on data: its mistakes, its calibration, and how it fills gaps."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convac.data.labels import UNKNOWN, UNLABELLED, class_numbers
from convac.data.masking import mask
from convac.data.reading import listed
from convac.data.schema import Samples
from convac.data.schema_categories import Categories
from convac.data.schema_images import ImageSchema
from convac.data.schema_numbers import Floats, Numbers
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
    labels = pd.Series(np.ravel(np.asarray(y, dtype=object))).to_numpy(object, na_value=None)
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

    def bins(self) -> tuple[Floats, Floats, Floats, Floats]:
        """For each tenth of confidence that is used, return four sums over its answers.

        They are of 1, the confidence, being right, and the variance of that if calibrated.
        """
        tenth = np.minimum(self.confidence * _BINS, _BINS - 1).astype(int)
        terms = None, self.confidence, self.correct, self.confidence * (1 - self.confidence)
        count, said, right, variance = (np.bincount(tenth, term, _BINS) * 1.0 for term in terms)
        return count[count > 0], said[count > 0], right[count > 0], variance[count > 0]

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


def filling_errors(
    model: Subject, X: Samples, shares: Sequence[float], seed: int
) -> dict[str, Curve]:
    """Hide values and fill them. Return the error as a share of a constant fill's, by kind of cell.

    The constant is the mean in `X` of each column or pixel, or its commonest category. The error
    is root mean square, in standard deviations for a table's numbers, or the share that is wrong.
    """
    curves: dict[str, Curve] = {}
    for share in shares:
        hidden = mask(X, share, np.random.default_rng(seed))
        sums: dict[str, Floats] = {}
        for kind, truth, seen, filled in _cells(model, X, hidden, model.impute(hidden, "mean")):
            asked = np.isnan(seen) & ~np.isnan(truth)
            if not asked.any():
                continue
            if kind == "categories":
                usual = np.bincount(truth[~np.isnan(truth)].astype(int)).argmax()
                errors = filled != truth, truth != usual
            else:
                mean = np.nansum(truth, axis=0) / np.maximum((truth == truth).sum(axis=0), 1)
                unit = np.nanvar(truth) or 1
                errors = (filled - truth) ** 2 / unit, (mean - truth) ** 2 / unit
            sums[kind] = sums.get(kind, 0) + np.array([each[asked].sum() for each in errors])
        for kind, (own, constant) in sums.items():
            if constant:
                ratio = float(own / constant)
                curves.setdefault(kind, {})[share] = ratio if kind == "categories" else ratio**0.5
    return curves


def filling_calibration(
    model: Subject, X: Samples, share: float, seed: int
) -> dict[str, tuple[float, float]]:
    """Return, by kind of cell, how often a fill should be wrong and how often it is.

    A number is wrong if it is off by over two of its stated standard deviations, which for a
    normal distribution happens 4.6% of the time.
    """
    hidden = mask(X, share, np.random.default_rng(seed))
    cells = _cells(model, X, hidden, model.impute(hidden, "mean"))
    doubts = model.uncertainty(hidden)
    if isinstance(X, pd.DataFrame):
        by_leaf = model.schema_.select(doubts).to_numpy().T
        doubts = by_leaf[[_kind(column) is not None for column in model.schema_.used]]
    else:
        doubts = [doubts]
    sums: dict[str, Floats] = {}
    for (kind, truth, seen, filled), doubt in zip(cells, doubts, strict=True):
        asked = np.isnan(seen) & ~np.isnan(truth)
        if kind == "categories":
            stated, wrong = doubt[asked].sum(), filled != truth
        else:
            stated, wrong = math.erfc(2**0.5) * asked.sum(), abs(filled - truth) > 2 * doubt
        sums[kind] = sums.get(kind, 0) + np.array([stated, wrong[asked].sum(), asked.sum()])
    return {kind: (said / n, found / n) for kind, (said, found, n) in sums.items() if n}


def _kind(column: object) -> str | None:
    return {Numbers: "numbers", Categories: "categories"}.get(type(column))


def _cells(model: Subject, *versions: Samples) -> Iterator[tuple[Any, ...]]:
    """Yield each modelled column's kind, then its values as floats in each version of the data."""
    if isinstance(model.schema_, ImageSchema):
        yield "pixels", *(np.asarray(each, dtype=float) for each in versions)
        return
    tables = [model.schema_.select(each) for each in versions]
    for at, column in enumerate(model.schema_.used):
        if kind := _kind(column):
            read = column.values if kind == "numbers" else column.encode
            values = [read(table.iloc[:, at]) for table in tables]
            # A category that training never saw has a negative code, and cannot be filled in.
            yield kind, *(np.where((kind == "numbers") | (v >= 0), v, np.nan) for v in values)
