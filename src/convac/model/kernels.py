"""Further families of features: exponential kernels, wavelets, sines and cosines, learned ones.

Parameters are (N, D, M), with 1 for N if the leaves share them.
"""

import math
from typing import final

import numpy as np
import torch
from torch import Tensor, nn

from convac.engine.leaves import Features, Leaves, LogFeatures, refuse
from convac.engine.scaled import Scaled
from convac.model.representations import Layout, Representation
from convac.structure.checks import MAX_WEIGHTS, integer

_HIDDEN_UNITS = 32


@final
class Exponential(Representation):
    """exp(rate . x). Marginals and inner products are integrals over [0, 1] in each value."""

    def __init__(self, layout: Layout, generator: torch.Generator | None = None) -> None:
        super().__init__(layout)
        self.rate = nn.Parameter(torch.randn(layout.shape(), generator=generator))

    def forward(self, patches: Tensor) -> Leaves:
        values, missing = _observed(patches)
        incomplete = missing.flatten(1).any(1)[:, None, None]
        remedy = "exponential features integrate missing values over [0, 1]; scale inputs to that"
        refuse(patches, incomplete & ((patches < 0) | (patches > 1)), remedy)
        return LogFeatures(torch.where(missing, _log_exprel(self.rate), self.rate * values).sum(2))

    def gram(self) -> Scaled:
        first, second = _pairs(self.rate)
        return Scaled.exp(_log_exprel(first + second).sum(1))


@final
class Laplace(Representation):
    """Densities on the real line in each value: exp(-|x - centre|_1 / scale), normalised."""

    is_density = True

    def __init__(self, layout: Layout, generator: torch.Generator | None = None) -> None:
        super().__init__(layout)
        self.centre = nn.Parameter(torch.randn(layout.shape(), generator=generator))
        self.log_scale = nn.Parameter(torch.zeros(layout.shape()))

    def forward(self, patches: Tensor) -> Leaves:
        values, missing = _observed(patches)
        distance = (values - self.centre).abs() * (-self.log_scale).exp()
        logs = -distance - self.log_scale - math.log(2)
        return LogFeatures(torch.where(missing, 0.0, logs).sum(2))

    def gram(self) -> Scaled:
        gap = torch.sub(*_pairs(self.centre)).abs()
        first, second = ((-log_scale).exp() for log_scale in _pairs(self.log_scale))
        outside = ((-first * gap).exp() + (-second * gap).exp()) / (first + second)
        between = gap * (_log_exprel((first - second) * gap) - first * gap).exp()
        return Scaled.of(first * second / 4 * (outside + between)).prod(1)


@final
class Radial(Representation):
    """exp(-|x - centre|_2). Marginals and inner products are integrals over all real values."""

    def __init__(self, layout: Layout, generator: torch.Generator | None = None) -> None:
        super().__init__(layout)
        self.centre = nn.Parameter(torch.randn(layout.shape(), generator=generator))

    def forward(self, patches: Tensor) -> Leaves:
        values, missing = _observed(patches)
        distance = torch.linalg.vector_norm(torch.where(missing, 0.0, values - self.centre), dim=2)
        if not missing.any():
            return LogFeatures(-distance)
        count = missing.sum(2).double()
        volume = math.log(2) + (count - 1) / 2 * math.log(2 * math.pi)
        return LogFeatures(volume + _log_matern((count + 1) / 2, distance.double()))

    def gram(self) -> Scaled:
        size = self.layout.size
        gap = torch.linalg.vector_norm(torch.sub(*_pairs(self.centre)), dim=1)
        order = gap.new_tensor(size / 2 + 1)
        sphere = math.log(2) + size / 2 * math.log(math.pi) - math.lgamma(size / 2)
        diagonal = sphere + math.lgamma(size) - size * math.log(2)
        return Scaled.exp(diagonal + _log_matern(order, gap) - _log_matern(order, 0 * order))


@final
class Wavelet(Representation):
    """Morlet wavelets: over a patch's values, the product of exp(-t^2 / 2) cos(frequency t).

    Here t = (x - centre) / scale. Marginals and inner products are integrals over the real line.
    """

    def __init__(self, layout: Layout, generator: torch.Generator | None = None) -> None:
        super().__init__(layout)
        self.centre = nn.Parameter(torch.randn(layout.shape(), generator=generator))
        self.log_scale = nn.Parameter(torch.zeros(layout.shape()))
        self.frequency = nn.Parameter(torch.rand(layout.shape(), generator=generator))

    def forward(self, patches: Tensor) -> Leaves:
        values, missing = _observed(patches.double())
        offset = (values - self.centre) * (-self.log_scale.double()).exp()
        area = self.log_scale + (math.log(2 * math.pi) - self.frequency.double().square()) / 2
        envelope = torch.where(missing, area, -offset.square() / 2).sum(2).exp()
        features = envelope * torch.where(missing, 1.0, (self.frequency * offset).cos()).prod(2)
        vanishes = features.abs().amax(2, keepdim=True) < torch.finfo(torch.float64).tiny
        remedy = "every wavelet underflows there; standardise the inputs, or use smaller patches"
        refuse(patches, vanishes & ~patches.isnan(), remedy)
        return Features(features)

    def gram(self) -> Scaled:
        gap = torch.sub(*_pairs(self.centre))
        first, second = ((-log_scale).exp() for log_scale in _pairs(self.log_scale))
        precision = first.square() + second.square()
        first_pitch, second_pitch = _pairs(self.frequency)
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

    def __init__(self, layout: Layout, generator: torch.Generator | None = None) -> None:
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
        values, missing = _observed(patches)
        # The cosine as a sine, so that it is exactly 0 at x = 1.
        sine, cosine = ((math.pi / 2 * side).sin() for side in (values, 1 - values))
        powers = sine**self.sines * cosine ** (self.degree - self.sines)
        areas = _trigonometric_area(self.sines.double(), self.degree).to(powers.dtype)
        return Features(torch.where(missing, areas, powers).prod(2) * self._norms().to(areas.dtype))

    def gram(self) -> Scaled:
        areas = _trigonometric_area(torch.add(*_pairs(self.sines)), 2 * self.degree).prod(1)
        return Scaled.of(areas * self._norms()[:, :, None] * self._norms()[:, None])

    def _norms(self) -> Tensor:
        sines = self.sines.double()
        below: Tensor = (sines + 1).lgamma() + (self.degree - sines + 1).lgamma()
        return ((below - math.lgamma(self.degree + 1)) * -0.5).sum(1).exp()


@final
class Learned(Representation):
    """Positive features from a perceptron with one hidden layer. They have no exact integrals."""

    def __init__(self, layout: Layout, generator: torch.Generator | None = None) -> None:
        super().__init__(layout)
        leaves, size, features = layout.shape()
        count = leaves * (size + features) * _HIDDEN_UNITS
        integer("the size of the representation", count, most=MAX_WEIGHTS)

        def drawn(rows: int, columns: int) -> nn.Parameter:
            return nn.Parameter(torch.randn(leaves, rows, columns, generator=generator) / rows**0.5)

        self.hidden, self.hidden_bias = drawn(size, _HIDDEN_UNITS), drawn(1, _HIDDEN_UNITS)
        self.output, self.output_bias = drawn(_HIDDEN_UNITS, features), drawn(1, features)

    def forward(self, patches: Tensor) -> Leaves:
        remedy = "learned features have no marginal, so inputs must be complete; try 'gaussian'"
        refuse(patches, ~patches.isfinite(), remedy)
        by_leaf = patches.to(self.hidden.dtype).transpose(0, 1)
        hidden = (by_leaf @ self.hidden + self.hidden_bias).tanh()
        return LogFeatures((hidden @ self.output + self.output_bias).transpose(0, 1))

    def gram(self) -> Scaled:
        raise ValueError(
            "this query needs the features' inner products, and learned features have none in "
            "closed form; use another representation, such as 'gaussian'"
        )


def _observed(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Return the values, with 0 for NaN, and the mask of NaN, both as (batch, N, D, 1)."""
    refuse(patches, patches.isinf(), "use NaN for a missing value")
    missing = patches.isnan()
    return torch.where(missing, 0.0, patches)[..., None], missing[..., None]


def _pairs(parameter: Tensor) -> tuple[Tensor, Tensor]:
    """Return a parameter as (N, D, M, 1) and as (N, D, 1, M), in float64."""
    return parameter.double()[..., None], parameter.double()[..., None, :]


def _log_exprel(rate: Tensor) -> Tensor:
    """Return the log of the integral of exp(rate x) over [0, 1]."""
    small = rate.abs() < 1e-2
    size = torch.where(small, 1.0, rate.abs())
    series = rate.square() / 24 - rate**4 / 2880
    return rate / 2 + torch.where(small, series, size / 2 + (-(-size).expm1() / size).log())


def _trigonometric_area(sines: Tensor, degree: int) -> Tensor:
    """Return the integral of sin^sines cos^(degree - sines) of pi x / 2, over [0, 1]."""
    above = ((sines + 1) / 2).lgamma() + ((degree - sines + 1) / 2).lgamma()
    return (above - math.lgamma(degree / 2 + 1)).exp() / math.pi


def _log_matern(order: Tensor, distance: Tensor) -> Tensor:
    """Return log(distance^order K_order(distance)), differentiable once in the distance."""
    from scipy.special import kve

    nu, at = order.cpu().numpy(), distance.detach().cpu().numpy()
    apart = np.where(at > 0, at, 1.0)
    # K overflows at high orders, so climb by ratios: K_(n+1) / K_n = K_(n-1) / K_n + 2 n / x.
    least = nu % 1
    bessel = kve(least, apart)
    logs, ratio = np.log(bessel) - apart, kve(least - 1, apart) / bessel
    for step in range(int(nu.max())):
        rise, climbs = ratio + 2 * (least + step) / apart, least + step < nu
        logs, ratio = logs + climbs * np.log(rise), np.where(climbs, 1 / rise, ratio)
    value, slope = distance.new_tensor(nu * np.log(apart) + logs), distance.new_tensor(-ratio)
    at_zero = order.lgamma() + (order - 1) * math.log(2)
    return torch.where(distance > 0, value + slope * (distance - distance.detach()), at_zero)
