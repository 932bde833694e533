"""Features that oscillate: wavelets, and sines and cosines. Parameters are (N, D, M)."""

import math
from typing import final

import numpy as np
import torch
from torch import Tensor, nn

from convac.engine.leaves import Features, Leaves, refuse
from convac.engine.scaled import Scaled
from convac.model.features.family import FeatureLayout, Representation, observed, pairs


@final
class Wavelet(Representation):
    """Morlet wavelets: over a patch's values, the product of exp(-t^2 / 2) cos(frequency t).

    Here t = (x - centre) / scale. Marginals and inner products are integrals over the real line.
    """

    def __init__(self, layout: FeatureLayout, generator: torch.Generator | None = None) -> None:
        super().__init__(layout)
        self.centre = nn.Parameter(torch.randn(layout.shape(), generator=generator))
        self.log_scale = nn.Parameter(torch.zeros(layout.shape()))
        self.frequency = nn.Parameter(torch.rand(layout.shape(), generator=generator))

    def forward(self, patches: Tensor) -> Leaves:
        values, missing = observed(patches.double())
        offset = (values - self.centre) * (-self.log_scale.double()).exp()
        area = self.log_scale + (math.log(2 * math.pi) - self.frequency.double().square()) / 2
        envelope = torch.where(missing, area, -offset.square() / 2).sum(2).exp()
        features = envelope * torch.where(missing, 1.0, (self.frequency * offset).cos()).prod(2)
        vanishes = features.abs().amax(2, keepdim=True) < torch.finfo(torch.float64).tiny
        remedy = "every wavelet underflows there; standardise the inputs, or use smaller patches"
        refuse(patches, vanishes & ~patches.isnan(), remedy)
        return Features(features)

    def gram(self) -> Scaled:
        gap = torch.sub(*pairs(self.centre))
        first, second = ((-log_scale).exp() for log_scale in pairs(self.log_scale))
        precision = first.square() + second.square()
        first_pitch, second_pitch = pairs(self.frequency)
        # Two envelopes multiply to one; two cosines, to those of their sum and their difference.
        total = torch.zeros_like(gap)
        for pitch in second_pitch, -second_pitch:
            phase = gap * first * second * (pitch * first - first_pitch * second) / precision
            beat = first_pitch * first + pitch * second
            total = total + (-beat.square() / (2 * precision)).exp() * phase.cos()
        overlap = (-(gap * first * second).square() / (2 * precision)).exp()
        return Scaled.of(total * overlap * (math.pi / (2 * precision)).sqrt()).prod(1)


@final
class SineCosine(Representation):
    """The map of tensor networks, x -> (cos(pi x / 2), sin(pi x / 2)) on [0, 1]; no parameters.

    With d features to a value, the s-th is sqrt(C(d - 1, s)) cos^(d - 1 - s) sin^s. A patch of D
    values takes their tensor product, so M is d^D.
    """

    sines: Tensor

    def __init__(self, layout: FeatureLayout, generator: torch.Generator | None = None) -> None:
        super().__init__(layout._replace(shared=True))
        base = round(layout.features ** (1 / layout.size))
        if base < 2 or base**layout.size != layout.features:
            raise ValueError(
                f"sine-cosine needs features = d^{layout.size} for a patch of {layout.size}, with "
                f"d at least 2 (such as features=2**{layout.size}), not {layout.features}"
            )
        self.degree = base - 1
        digits = np.unravel_index(np.arange(layout.features), (base,) * layout.size)
        self.register_buffer("sines", torch.from_numpy(np.stack(digits))[None], persistent=False)

    def forward(self, patches: Tensor) -> Leaves:
        refuse(patches, (patches < 0) | (patches > 1), "scale inputs to [0, 1] for sine-cosine")
        values, missing = observed(patches)
        # The cosine as a sine, so that it is exactly 0 at x = 1.
        sine, cosine = ((math.pi / 2 * side).sin() for side in (values, 1 - values))
        powers = sine**self.sines * cosine ** (self.degree - self.sines)
        areas = _trigonometric_area(self.sines.double(), self.degree).to(powers.dtype)
        return Features(torch.where(missing, areas, powers).prod(2) * self._norms().to(areas.dtype))

    def gram(self) -> Scaled:
        areas = _trigonometric_area(torch.add(*pairs(self.sines)), 2 * self.degree).prod(1)
        return Scaled.of(areas * self._norms()[:, :, None] * self._norms()[:, None])

    def _norms(self) -> Tensor:
        sines = self.sines.double()
        below: Tensor = (sines + 1).lgamma() + (self.degree - sines + 1).lgamma()
        return ((below - math.lgamma(self.degree + 1)) * -0.5).sum(1).exp()


def _trigonometric_area(sines: Tensor, degree: int) -> Tensor:
    """Return the integral of sin^sines cos^(degree - sines) of pi x / 2, over [0, 1]."""
    above = ((sines + 1) / 2).lgamma() + ((degree - sines + 1) / 2).lgamma()
    return (above - math.lgamma(degree / 2 + 1)).exp() / math.pi
