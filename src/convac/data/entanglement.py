"""The entanglement of a labelled data set, after Alexander, De La Vega, Razin and Cohen (2023).

The data's tensor is the mean over samples of the label, 1 or -1, times the outer product of the
values' embeddings. Its singular values across a partition follow from the sides' Gram matrices.
"""

import itertools
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from convac.aliases import Floats
from convac.data.encodings.encoding import as_samples
from convac.data.names import listed, named_columns
from convac.structure.checks import integer
from convac.structure.partition import Part, partition
from convac.structure.regions import Indices
from convac.theory.correlation.grams import gram_spectrum
from convac.theory.correlation.information import entropy

MAX_SAMPLES, MAX_CLASSES = 2**13, 100
_GROUP = 4
"""The values whose embeddings are multiplied out, so that one matrix product serves them all."""
_BLOCK = 128
"""The rows of a Gram matrix that are made together, and stay in the cache."""
_CANCELLED = 1e-9
"""A squared norm below this share of its terms' sizes leaves too few digits for a spectrum."""


def data_entanglement(
    X: Any,
    y: Any,
    part: Part | Sequence[str],
    *,
    theta: float = 0.085,
    scale: bool = True,
    samples: int = 2000,
    seed: int = 0,
) -> float:
    """Measure how strongly a labelled data set ties two sides of its input together, in nats.

    A low value means that a network of low rank across this partition can fit the labels. It is the
    entanglement entropy of Alexander et al. (arXiv 2303.11249). With more than two classes, it is
    the mean over all pairs of them.

    Args:
        X: A table of numbers, or (n, h, w) or (n, h, w, channels) images, without gaps.
        y: Each sample's class.
        part: Side I of the columns or pixels, in any form that `partition` takes, or by name.
        theta: A value x is embedded as (cos(pi theta x), sin(pi theta x)). The default is that of
            the paper's code, and 0.5 gives the features of "sine-cosine" networks.
        scale: Whether to bring each column, or all pixels together, to the range 0 to 1 first.
        samples: From a larger data set, this many samples are chosen at random.
        seed: Chooses them.

    >>> X, agree = [[0, 0, 0], [1, 1, 0], [0, 0, 1], [1, 1, 1]], [1, 0, 1, 0]
    >>> round(data_entanglement(X, agree, [0]), 4), round(data_entanglement(X, agree, [2]), 4)
    (0.6931, 0.0)
    """
    samples = integer("samples", samples, least=2, most=MAX_SAMPLES)
    if not isinstance(theta, Real) or not 0 < float(theta) < math.inf:
        raise ValueError(f"theta must be a positive number, not {theta!r}")
    X = as_samples(X, least=1)
    named = named_columns(part, X.columns) if isinstance(X, pd.DataFrame) else None
    numbers, labels = _numbers(X), _labels(y, len(X))
    side = partition(numbers.shape[1:3], part if named is None else named)
    rows = np.random.default_rng(integer("seed", seed, least=0)).permutation(len(X))[:samples]
    classes = [np.flatnonzero(labels[rows] == each) for each in np.unique(labels[rows])]
    if len(classes) < 2:
        hint = f" among the {samples:,} samples chosen; raise samples=" * bool(labels.any())
        raise ValueError(f"the entanglement of data needs two classes, and y has one{hint}")

    values = numbers[rows].astype(np.float64)
    if scale:
        axis = 0 if numbers.ndim == 2 else None
        low, high = (np.asarray(each, float) for each in (numbers.min(axis), numbers.max(axis)))
        values = (values - low) / np.where(high > low, high - low, 1)
    angles = [math.pi * theta * values[:, own].reshape(len(rows), -1) for own in (side, ~side)]
    first, second = map(_gram, angles)
    pairs = itertools.combinations(classes, 2)
    return float(np.mean([_between(first, second, *pair) for pair in pairs]))


def _numbers(X: Any) -> Any:
    """Return the samples as an array of finite numbers, without a copy if they are one."""
    if isinstance(X, pd.DataFrame):
        if others := [name for name, dtype in X.dtypes.items() if dtype.kind not in "biuf"]:
            raise ValueError(f"only numbers can be embedded: encode or drop {listed(others)}")
        X = X.to_numpy(float, na_value=np.nan)
    if X.dtype.kind not in "biuf" or X.ndim > 4:
        raise ValueError(
            "expected numbers of shape (n, d), (n, h, w) or (n, h, w, c), "
            f"not {X.dtype} of shape {X.shape}"
        )
    if X.dtype.kind == "f" and not (usable := np.isfinite(X).reshape(len(X), -1).all(1)).all():
        raise ValueError(
            f"{(~usable).sum():,} of the samples hold a gap or infinity, the first at position "
            f"{usable.argmin()}. Drop them, or fill the gaps with ConvACImputer"
        )
    return X


def _labels(y: Any, count: int) -> Indices:
    if (given := np.asarray(y)).shape not in ((count,), (count, 1)):
        raise ValueError(f"y needs a class for each of {count:,} samples, not shape {given.shape}")
    labels, classes = pd.factorize(given.ravel())
    if (labels < 0).any():
        raise ValueError(f"sample {labels.argmin()} has no class: drop those without one")
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes, past the limit of {MAX_CLASSES}. "
            "Cut a target of numbers in two, as with y > np.median(y)"
        )
    return np.asarray(labels, np.int64)


def _gram(angles: Floats) -> Floats:
    """Return the inner products of the samples' outer products of embeddings.

    Those have length 1, so whatever underflows is negligible beside the diagonal.
    """
    count, angles = len(angles), angles[:, np.ptp(angles, axis=0) > 0]
    gram = np.ones((count, count))
    for at in range(0, angles.shape[1], _GROUP):
        embedded = np.ones((count, 1))
        for angle in angles[:, at : at + _GROUP, None].swapaxes(0, 1):
            embedded = np.hstack([embedded * np.cos(angle), embedded * np.sin(angle)])
        for start in range(0, count, _BLOCK):  # only as far as the diagonal
            end = start + _BLOCK
            gram[start:end, :end] *= embedded[start:end] @ embedded[:end].T
    return np.tril(gram) + np.tril(gram, -1).T


def _between(first: Floats, second: Floats, positive: Indices, negative: Indices) -> float:
    """Return the entanglement of two classes, given the Gram matrices of all samples' sides."""
    rows = np.concatenate([positive, negative])
    signs = np.repeat([1.0, -1.0], [len(positive), len(negative)])
    first, second = first[np.ix_(rows, rows)], second[np.ix_(rows, rows)] * np.outer(signs, signs)
    if (terms := first * second).sum() <= _CANCELLED * np.abs(terms).sum():
        raise ValueError(
            "two classes cancel, so the data's tensor is zero to within rounding error. "
            "If their samples do differ, raise theta"
        )
    return entropy(gram_spectrum(first, second))
