"""Mutual information: exactly from a table of probabilities, or estimated from pairs of samples.

With p the density and q the product of its two sides' marginals, the *pointwise* information of an
input is log p - log q, and the mutual information is its mean under p.
"""

import math
from dataclasses import dataclass
from typing import final

import numpy as np

from convac.aliases import Array
from convac.structure.drawn import Drawn
from convac.structure.geometry import Geometry

_IMPOSSIBLE = -100.0
"""Stands for a pointwise information of minus infinity, where p is zero and q is not."""


@final
@dataclass(frozen=True, repr=False)
class MutualInformation:
    """What the values on side I tell of those on side J, in nats."""

    value: float
    error: float
    """The standard error; 0 if the value is exact."""
    samples: int
    """How many were drawn; 0 if the value is exact."""

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        return f"MutualInformation(value={self.value:.4g}, error={self.error:.2g})"


@final
@dataclass(frozen=True, eq=False, repr=False)
class RegionMutualInformation(Drawn):
    """Each region against the rest, in nats. The arrays are indexed by the geometry's regions."""

    value: Array
    error: Array
    samples: int
    geometry: Geometry

    def __repr__(self) -> str:
        count, highest = len(self.value), self.value.max()
        return f"RegionMutualInformation({count:,} regions, value up to {highest:.4g})"


def information_of_table(table: Array, axes: tuple[int, ...]) -> float:
    """Return the mutual information between some axes of a table of probabilities and the others.

    >>> round(information_of_table(np.eye(2) / 2, (0,)), 4)
    0.6931
    """
    others = tuple(axis for axis in range(table.ndim) if axis not in axes)
    rows = math.prod(table.shape[axis] for axis in axes)
    matrix = table.transpose(*axes, *others).reshape(rows, -1) / table.sum()
    return max(0.0, entropy(matrix.sum(0)) + entropy(matrix.sum(1)) - entropy(matrix))


def entropy(probabilities: Array) -> float:
    """Return the Shannon entropy, in nats."""
    positive = probabilities[probabilities > 0]
    return max(0.0, -float(positive @ np.log(positive)))


@final
class InformationEstimator:
    """Estimates the mutual information across several partitions, from pairs of samples.

    Swapping side J within a pair gives two samples of q. So there are two unbiased estimates:

    - the mean pointwise information, which is best where one side nearly decides the other;
    - the integral of p log(p / q) - p + q, sampled from p and q alike. No term of it is negative or
      heavy-tailed, and its error shrinks in proportion to a weak dependence.

    The result is the weighted mean of the two that has the least variance.
    """

    def __init__(self, partitions: int) -> None:
        self.moments = np.zeros((partitions, 3, 3))
        """The sums of products of 1, the first estimate, and what the second adds to it."""

    def add(self, own: Array, swapped: Array) -> None:
        """Count the (partitions, samples) pointwise informations. Samples 2i and 2i + 1 pair up."""
        plain, balanced = (
            each.reshape(len(own), -1, 2).mean(2) for each in (own, _term(own) + _term(swapped))
        )
        terms = np.stack([np.ones_like(plain), plain, balanced - plain], 1)
        self.moments += terms @ terms.mT

    def estimates(self) -> tuple[Array, Array]:
        """Return each partition's value and standard error."""
        pairs = self.moments[0, 0, 0]
        means = self.moments[:, 0, 1:] / pairs
        covariance = self.moments[:, 1:, 1:] / pairs - means[:, :, None] * means[:, None]
        (plain, shared), (_, added) = covariance.transpose(1, 2, 0)
        weight = (-shared / added.clip(min=np.finfo(float).eps)).clip(0, 1)
        variance = (plain + 2 * weight * shared + weight**2 * added).clip(min=0) / (pairs - 1)
        # An event of chance 1 / n may well be absent from n samples, and so from their variance.
        # If both sides witness it, it carries log(n) / n nats.
        unseen = math.log(2 * pairs) / (2 * pairs)
        return (means[:, 0] + weight * means[:, 1]).clip(min=0), np.sqrt(variance + unseen**2)


def _term(pointwise: Array) -> Array:
    """Return (p log(p / q) - p + q) / (p + q)."""
    bounded = pointwise.clip(min=_IMPOSSIBLE)
    excess = np.tanh(bounded / 2)  # (p - q) / (p + q)
    return np.asarray(bounded * (1 + excess) / 2 - excess)
