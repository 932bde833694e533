"""The feature maps of tensor networks: powers of two functions on [0, 1], with no parameters."""

import functools
import math
from abc import abstractmethod
from typing import final

import torch
from torch import Tensor

from convac.engine.leaves import Features, Leaves, refuse
from convac.engine.scaled import Scaled, kronecker
from convac.engine.transforms import is_transformed
from convac.model.features.family import FeatureLayout, Representation

RANGE_SLACK = 1e-5
"""How far outside [0, 1] an input may lie. Scaling and resizing in float32 leave less."""


class Powers(Representation):
    """With d features to a value, the s-th is a constant times g(1 - x)^(d - 1 - s) g(x)^s.

    A patch of D values takes their tensor product, so M is d^D.
    """

    def __init__(self, layout: FeatureLayout, generator: torch.Generator | None = None) -> None:
        super().__init__(layout._replace(shared=True))
        base = round(layout.features ** (1 / layout.size))
        if base < 2 or base**layout.size != layout.features:
            raise ValueError(
                f"these features need features = d^{layout.size} for a patch of {layout.size}, "
                f"with d at least 2 (such as features=2**{layout.size}), not {layout.features}"
            )
        self.degree = degree = base - 1
        self.constants = [self._constant(math.comb(degree, s)) for s in range(base)]
        self.areas = [c * self._area(degree - s, s) for s, c in enumerate(self.constants)]

    @abstractmethod
    def _rising(self, x: Tensor) -> Tensor:
        """Return g(x)."""

    @abstractmethod
    def _constant(self, binomial: int) -> float:
        """Return the constant of feature s, given C(d - 1, s)."""

    @abstractmethod
    def _area(self, falling: int, rising: int) -> float:
        """Return the integral of g(1 - x)^falling g(x)^rising over [0, 1]."""

    def forward(self, patches: Tensor) -> Leaves:
        is_usual = not torch.compiler.is_compiling() and _all_within(patches)
        values = patches
        if not is_usual:
            outside = (patches - 0.5).abs() > 0.5 + RANGE_SLACK
            refuse(patches, outside, "scale inputs to [0, 1] for these features")
            values = patches.nan_to_num(0)
        falling, rising = self._rising(1 - values), self._rising(values)
        features = [falling, rising]
        if self.degree > 1:
            powers = enumerate(self.constants)
            features = [c * falling ** (self.degree - s) * rising**s for s, c in powers]
        if not is_usual:
            features = list(
                map(torch.where, [patches.isnan()] * len(features), self.areas, features)
            )
        return Features(kronecker(torch.stack(features, 3).unbind(2)))

    def gram(self) -> Scaled:
        powers = list(enumerate(self.constants))
        products = [
            [a * b * self._area(2 * self.degree - s - t, s + t) for t, b in powers]
            for s, a in powers
        ]
        of_value = torch.tensor(products, dtype=torch.float64)
        return Scaled.of(functools.reduce(torch.kron, [of_value] * self.layout.size)[None])


@final
class SineCosine(Powers):
    """x -> (cos(pi x / 2), sin(pi x / 2)), or powers of them. The squares sum to one."""

    def _rising(self, x: Tensor) -> Tensor:
        return (math.pi / 2 * x).sin()  # so the cosine is exactly 0 at x = 1

    def _constant(self, binomial: int) -> float:
        return math.sqrt(binomial)

    def _area(self, falling: int, rising: int) -> float:
        return _beta((falling + 1) / 2, (rising + 1) / 2) / math.pi


@final
class Linear(Powers):
    """x -> (1 - x, x), or the Bernstein polynomials of a higher degree. They sum to one."""

    def _rising(self, x: Tensor) -> Tensor:
        return x

    def _constant(self, binomial: int) -> float:
        return binomial

    def _area(self, falling: int, rising: int) -> float:
        return _beta(falling + 1, rising + 1)


def _all_within(patches: Tensor) -> bool:
    """Whether all values are present and in range, by one quick pass."""
    if not patches.numel() or is_transformed(patches):
        return False
    low, high = torch.aminmax(patches.detach())
    return bool(low >= 0 and high <= 1)


def _beta(a: float, b: float) -> float:
    return math.exp(math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b))
