"""What a family of features provides: N leaves, each turning a patch of D values into M features.

`patches` is (batch, N, D), with NaN for a missing value.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from convac.engine.counts import Counts
from convac.engine.leaves import USE_NAN, Leaves, refuse
from convac.engine.scaled import Scaled
from convac.structure.checks import MAX_WEIGHTS, MAX_WIDTH, integer, is_several
from convac.structure.regions import Indices


class FeatureLayout(NamedTuple):
    """What a family must fit: N, D and M, whether leaves share features, and their categories."""

    leaves: int
    size: int
    features: int
    shared: bool
    levels: int | Sequence[int | None] | None = None

    def shape(self, *per_value: int) -> tuple[int, ...]:
        """Return the shape of a parameter: (N, D, *per_value, M), with 1 for N if shared."""
        shape = (1 if self.shared else self.leaves, self.size, *per_value, self.features)
        integer("the size of the representation", math.prod(shape), most=MAX_WEIGHTS)
        return shape

    def levels_by_leaf(self) -> Indices:
        """Return each leaf's number of categories, or 0 where its values are real numbers."""
        given = np.asarray(self.levels).ravel().tolist()
        if is_several(self.levels) and len(given) != self.leaves:
            raise ValueError(f"levels needs one number, or {self.leaves}, not {len(given)}")
        counts = [0 if n is None else integer("levels", n, most=MAX_WIDTH) for n in given]
        return np.full(self.leaves, counts)


class Representation(nn.Module, ABC):
    """A family of features. Built-in ones are made as `Family(layout, generator)`."""

    levels_by_patch: Indices
    """The number of categories of each of the (N,) patches' values, or 0 for real numbers."""
    is_discrete = False
    """Whether every value is a category."""
    has_indicators = False
    """Whether each feature is 1 on one pattern of its patch, and 0 on the others."""
    repeats_features = False
    """Whether feature m of a leaf of dimension d is always its feature m mod d."""

    def __init__(self, layout: FeatureLayout) -> None:
        super().__init__()
        self.layout = layout
        self.levels_by_patch = levels = layout.levels_by_leaf()
        if self.is_discrete and not levels.all():
            raise ValueError("a categorical representation needs levels=, the number of categories")
        if levels.any() and not self.is_discrete:
            raise ValueError("levels= needs representation='categorical' or 'one-hot'")
        self.is_shared = layout.shared and bool(levels.min() == levels.max())

    @abstractmethod
    def forward(self, patches: Tensor) -> Leaves:
        """Describe the patches' features for the engine, integrating over any NaN."""

    @abstractmethod
    def gram(self) -> Scaled:
        """Return the features' inner products, as (N, M, M) or (1, M, M).

        They are products over a patch's values, so those of a large patch are beyond float64.
        """

    def dimensions(self) -> Indices:
        """Return how many of each leaf's features are linearly independent, generically."""
        patterns = self.layout.levels_by_leaf() ** float(min(self.layout.size, 32))
        return np.minimum(np.where(patterns, patterns, np.inf), self.layout.features).astype(int)

    def knows_dimensions(self) -> bool:
        """Whether `dimensions` is certain, rather than the most that it can be."""
        return True

    def knows_relations(self) -> bool:
        """Whether features that depend on each other do so generically, or by repeating."""
        return True

    def has_like_leaves(self) -> bool:
        """Whether the features of all leaves have the same linear relations."""
        return self.is_shared


class Density(Representation):
    """A family whose features are probability densities.

    One that EM can train overrides four methods: `start_counts` once, then for each batch `watch`
    and `counts` (the E-step) and `maximise` (the M-step). Their defaults suit no parameters.
    """

    owners: Tensor | slice = slice(None)
    """The leaf that reads each of the patches. Only a mixed model's leaves may read several."""
    takes_blur = False
    """Whether `maximise` can spread a level's counts over its neighbours."""
    is_fused = False
    """Whether the kernels compute these features themselves, and so answer for their gaps too."""
    is_smooth = True
    """Whether `most_probable` may climb the features as if they were Gaussians."""

    @torch.no_grad()
    def log_features(self, patches: Tensor) -> Tensor:
        """Return the features' logarithms, as (batch, N, M)."""
        logs: Tensor = self(patches).logs()
        return logs

    @abstractmethod
    def draw(self, patches: Tensor, features: Tensor, generator: torch.Generator | None) -> Tensor:
        """Draw (batch, N, D) values for the gaps, from the (batch, N) features of the leaves."""

    @abstractmethod
    def moments(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Return each feature's mean and variance for a gap, given the rest of its patch.

        Both are (batch, N, D, M) in float64, with a batch of 1 if the rest makes no difference.
        """

    @abstractmethod
    def density(self, points: Tensor) -> Tensor:
        """Return each feature's density of each value alone: (V, N, D) to (V, N, D, M) in float64.

        It is 0 at infinity. Where the values are categories, point v must be category v.
        """

    def start_counts(self) -> list[Tensor]:
        """Begin EM: return counts, as shares of one sample, from which the parameters follow."""
        if list(self.parameters()):
            raise ValueError(
                "EM needs 'gaussian', 'covariance', 'categorical' or 'one-hot' features, "
                f"not {type(self).__name__.lower()!r}; `train` takes any"
            )
        return []

    def watch(self, patches: Tensor) -> tuple[Leaves, list[Tensor]]:
        """Return the leaves that the E-step scores, and the tensors whose gradients it needs."""
        return self(patches), []

    def counts(self, patches: Tensor, gradients: Iterator[Tensor]) -> list[Tensor]:
        """Return a batch's counts, taking one of the `gradients` for each tensor watched."""
        return []

    def maximise(self, counts: Iterator[Counts], smoothing: float, blur: Tensor | None) -> None:
        """Step one of the `counts` for each that `start_counts` gave, and set the parameters."""

    def _by_leaf(self, parameter: Tensor) -> Tensor:
        """Return a parameter as (1, N, ...) in float64, even if the leaves share it."""
        return parameter.double().expand(1, self.layout.leaves, *parameter.shape[1:])

    def _chosen(self, parameter: Tensor, features: Tensor) -> Tensor:
        """Return (batch, N, ...) of an (N or 1, ..., M) parameter, at (batch, N) features."""
        leaves = torch.arange(len(parameter), device=features.device)
        return parameter.movedim(-1, 1)[leaves, features].double()


def observed(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Return the values, with 0 for NaN, and the mask of NaN, both as (batch, N, D, 1)."""
    refuse(patches, patches.isinf(), USE_NAN)
    missing = patches.isnan()
    return torch.where(missing, 0.0, patches)[..., None], missing[..., None]


def pairs(parameter: Tensor) -> tuple[Tensor, Tensor]:
    """Return a parameter as (N, D, M, 1) and as (N, D, 1, M), in float64."""
    return parameter.double()[..., None], parameter.double()[..., None, :]
