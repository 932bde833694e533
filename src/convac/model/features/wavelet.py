"""Morlet wavelets. Parameters are (N, D, M)."""

import math
from typing import final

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
