"""A density's features as distributions that can be drawn from and searched.

Parameters are float64 and (N, D, ..., M), or views of that shape where the leaves share them.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from convac.engine.scaled import Scaled
from convac.model.kernels import Laplace
from convac.model.representations import Categorical, Gaussian, OneHot, Representation


class Discrete(NamedTuple):
    """`table` is (N, D, V, M) probabilities; `levels` is (N,)."""

    table: Tensor
    levels: Tensor

    def draw(self, features: Tensor, generator: torch.Generator | None) -> Tensor:
        """Return (batch, N, D) values from the feature chosen for each leaf, (batch, N)."""
        return choose(_chosen(self.table, features), generator).double()


class Continuous(NamedTuple):
    """Gaussian or Laplace densities; `centre` and `scale` are (N, D, M)."""

    centre: Tensor
    scale: Tensor
    is_gaussian: bool

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * (1 if self.is_gaussian else 2)

    def draw(self, features: Tensor, generator: torch.Generator | None) -> Tensor:
        centre = _chosen(self.centre, features)
        if self.is_gaussian:
            noise = torch.empty_like(centre).normal_(generator=generator)
        else:
            pair = centre.new_empty(2, *centre.shape).exponential_(generator=generator)
            noise = pair[0] - pair[1]
        return centre + _chosen(self.scale, features) * noise

    def density(self, values: Tensor) -> Tensor:
        """Return each feature's density at (N, D, V) values, as (N, D, V, M)."""
        scale = self.scale[:, :, None]
        distance = (values[..., None] - self.centre[:, :, None]) / scale
        if self.is_gaussian:
            return (-distance.square() / 2).exp() / (scale * math.sqrt(2 * math.pi))
        return (-distance.abs()).exp() / (2 * scale)


Emission = Discrete | Continuous


@torch.no_grad()
def emission_of(representation: Representation) -> Emission:
    def by_leaf(parameter: Tensor) -> Tensor:
        return parameter.double().expand(representation.layout.leaves, *parameter.shape[1:])

    match representation:
        case Categorical(levels=levels):
            return Discrete(by_leaf(representation.log_probability(torch.float64).exp()), levels)
        case OneHot(pattern=pattern, levels=levels):
            categories = torch.arange(int(levels.max()), device=levels.device)
            return Discrete(by_leaf(pattern[:, :, None] == categories[:, None]), levels)
        case Gaussian(mean=centre) | Laplace(centre=centre):
            scale = representation.log_scale.double().exp()
            return Continuous(by_leaf(centre), by_leaf(scale), isinstance(representation, Gaussian))
    raise ValueError(f"values cannot be drawn from {type(representation).__name__} features")


def choose(weights: Tensor, generator: torch.Generator | None) -> Tensor:
    """Draw an index along the last axis, in proportion to its weight."""
    running = weights.cumsum(-1)
    point = running.new_empty(*running.shape[:-1], 1).uniform_(generator=generator)
    return torch.searchsorted(running, point * running[..., -1:], right=True).squeeze(-1)


def logs_of(value: Scaled) -> Tensor:
    """Return the logarithms of numbers that are not negative, more cheaply than `slog`."""
    return value.log_scale.masked_fill(value.unit == 0, -math.inf)


def _chosen(parameter: Tensor, features: Tensor) -> Tensor:
    leaves = torch.arange(len(parameter), device=features.device)
    return parameter.movedim(-1, 1)[leaves, features]
