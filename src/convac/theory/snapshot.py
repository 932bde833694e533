"""A model as the theory sees it: NumPy arrays, with no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from convac.structure.architecture import Architecture
from convac.structure.plan import Plan


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot:
    """A copy of a model's weights, in float64."""

    architecture: Architecture
    plan: Plan
    """The architecture's plan, with the leaf dimensions of the model's representation."""
    weights: NDArray[np.float64]
    """The weights themselves (never their logarithms), laid out as `plan.blocks` says."""
    shared_features: bool
    """Whether all leaves use the same representation functions."""
    gram: Callable[[], NDArray[np.float64]]
    """Computes the features' inner products, as (N, M, M); a ValueError if they have none.

    A leaf's may be scaled by a common factor, to keep them within float64.
    """
    repeats_features: bool = False
    """Whether feature m of a leaf of dimension d is always its feature m mod d, as in one-hot."""
    knows_dimensions: bool = True
    """False for a user's module whose features may span less than `plan.leaf_dimensions`."""
    knows_relations: bool = True
    """False for a user's module whose features depend on each other, maybe not generically."""
    has_indicators: bool = False
    """Whether each feature is 1 on one pattern of its patch, and 0 on the others."""
    biases: NDArray[np.float64] | None = None
    """A rectifier network's."""

    def __repr__(self) -> str:
        return f"Snapshot({self.architecture!r})"


@runtime_checkable
class HasSnapshot(Protocol):
    """A `ConvAC`, or a fitted estimator."""

    def snapshot(self) -> Snapshot: ...
