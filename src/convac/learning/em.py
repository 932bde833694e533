"""Minibatch EM for density networks.

The expected counts of a batch are the gradient of its log-likelihood in the logs of the weights,
so the E-step is one backward pass of the engine. Each step moves running counts toward the
batch's, and normalises them (the stepwise EM of Cappe and Moulines).
"""

import math
from collections.abc import Sequence
from typing import Any, final

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from convac.engine.leaves import Gaussians, Leaves, Tables
from convac.engine.parameters import Parameters
from convac.learning.history import History
from convac.learning.recipe import Recipe, in_range
from convac.learning.training import train
from convac.model.convac import ConvAC
from convac.model.mixture import Models, require_density
from convac.model.representations import Categorical, Gaussian, OneHot

LEAST_SCALE = 1e-3
"""The narrowest Gaussian that EM makes. Without a limit, a repeated value has infinite density."""


def train_em(
    model: Models,
    x: ArrayLike,
    y: ArrayLike | None = None,
    recipe: Recipe | None = None,
    *,
    pseudocount: float = 0.1,
    blur: Tensor | None = None,
    **options: Any,
) -> History:
    """Maximise log p(x), or log p(x | y) if there are labels, in place.

    Args:
        model: A density with Gaussian, categorical or one-hot features. Or several, trained side
            by side; `sample_weight` may then have a column for each.
        x: The samples, with NaN for a missing value.
        y: The output that each sample belongs to.
        recipe: As for `train`. Its rate, at most 1, is how far each batch moves the counts.
        pseudocount: The imagined samples added to each distribution, which keep weights off zero.
        blur: For categorical features, (N, V, V) or (1, V, V) matrices that spread the count of
            each category (a column) over its neighbours.
        options: `sample_weight`, `validate`, `seed`, `checkpoint` and the rest, as for `train`.

    >>> from convac import Architecture, Geometry
    >>> seeded = torch.Generator().manual_seed(0)
    >>> model = ConvAC(Architecture(Geometry.sequence(2), widths=4), "one-hot", generator=seeded)
    >>> history = train_em(model, [[0, 0], [1, 1]] * 200, recipe=Recipe(steps=100, rate=0.5))
    >>> model([[0, 0], [0, 1]]).exp().round(decimals=1).tolist()
    [[0.5], [0.0]]
    """
    recipe = recipe or Recipe(batch_size=256, rate=0.3)
    if recipe.rate > 1:
        raise ValueError(f"the rate of EM is a share, at most 1, not {recipe.rate!r}")
    in_range("pseudocount", pseudocount, least=1e-9)
    models, x = list(model) if isinstance(model, Sequence) else [model], np.asarray(x)
    for each in models:
        require_density(each)
        outputs = each.architecture.outputs
        if outputs > 1 if y is None else np.asarray(y).max(initial=0) >= outputs:
            raise ValueError(f"this network needs labels, y, from 0 to {outputs - 1}")
    rule = EM(models, pseudocount / max(len(x), 1), blur)
    return train(nn.ModuleList(models), x, y, recipe, rule=rule, **options)


@final
class EM:
    """The update rule. All counts, `smoothing` among them, are shares of one sample."""

    def __init__(self, models: Sequence[ConvAC], smoothing: float, blur: Tensor | None) -> None:
        self.smoothing = smoothing
        self.members = [_Counts(model, smoothing, blur) for model in models]
        self.state = [counts for member in self.members for counts in member.state]

    def measure(self, x: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The E-step. Averaging its results over processes gives those of their joint batch."""
        columns = weights.view(len(x), -1).expand(-1, len(self.members)).T
        pairs = zip(self.members, columns, strict=True)
        losses, counts = zip(
            *(each.expect(x, labels, column) for each, column in pairs), strict=True
        )
        return torch.stack(losses).mean(), [part for parts in counts for part in parts]

    def update(self, measured: list[Tensor], rate: float) -> None:
        """The M-step."""
        for running, counts in zip(self.state, measured, strict=True):
            running.lerp_(counts, rate)
        for member in self.members:
            member.maximise()

    def __repr__(self) -> str:
        return f"EM(smoothing={self.smoothing})"


@final
class _Counts:
    """One network's running counts: those of its weights, then those of its features.

    A component that receives no data keeps its parameters while its old counts fade, and then
    becomes the average of its leaf's components, from where it can win samples again.
    """

    def __init__(self, model: ConvAC, smoothing: float, blur: Tensor | None) -> None:
        self.model, self.smoothing = model, smoothing
        self.features = _feature_counts(model, blur)
        shapes = torch.tensor([block.shape for block in model.plan.blocks])
        self.columns, rows = (
            shapes[:, axis].repeat_interleave(shapes[:, 0] * shapes[:, 1]).to(model.weight.device)
            for axis in (2, 1)
        )
        self.row = torch.repeat_interleave(self.columns.int())
        dtype = model.weight.dtype
        self.prior = (smoothing / self.columns).to(dtype)[self.row]
        weights = model.weights().detach()
        self.state = [(weights / rows[self.row]).to(dtype), *self.features.start()]
        with torch.no_grad():
            model.weight.copy_(weights.log())

    def expect(self, x: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, list[Tensor]]:
        leaves, watched, shift = self.features.watch(self.model.leaves(x))
        scores = self.model.engine(Parameters(self.model.weight, "positive"), leaves)[1]
        likelihood = ((scores.gather(1, labels[:, None])[:, 0] - shift) * weights).mean()
        counts, *flows = torch.autograd.grad(likelihood, [self.model.weight, *watched])
        return -likelihood.detach(), [counts, *self.features.counts(flows)]

    def maximise(self) -> None:
        smoothed = self.state[0] + self.prior
        totals = torch.segment_reduce(smoothed, "sum", lengths=self.columns, unsafe=True)
        torch.log(smoothed.div_(totals.index_select(0, self.row)), out=self.model.weight)
        self.features.maximise(self.state[1:], self.smoothing)


@final
class _NoCounts:
    """One-hot features have nothing to learn."""

    def start(self) -> list[Tensor]:
        return []

    def watch(self, leaves: Leaves) -> tuple[Leaves, list[Tensor], Tensor | float]:
        """Return leaves to run, the tensors whose gradients count, and what scores gain."""
        return leaves, [], 0.0

    def counts(self, flows: list[Tensor]) -> list[Tensor]:
        return []

    def maximise(self, counts: list[Tensor], smoothing: float) -> None:
        pass


@final
class _CategoryCounts:
    """How often each feature made each category, as (N, D, V, M)."""

    def __init__(self, features: Categorical, blur: Tensor | None) -> None:
        if features.is_ragged and features.layout.shared:
            raise ValueError("EM needs share_representation=False where leaves' levels differ")
        self.features = features
        self.blur = None if blur is None else blur.to(features.logits)[:, None]
        allowed = (features.log_probability()[..., :1] > -math.inf).to(features.logits.dtype)
        self.uniform = allowed / allowed.sum(2, keepdim=True)
        self.unused = 1 - allowed

    def start(self) -> list[Tensor]:
        return [self.features.log_probability().detach().exp() / self.features.layout.features]

    def watch(self, leaves: Leaves) -> tuple[Leaves, list[Tensor], Tensor | float]:
        assert isinstance(leaves, Tables)
        return leaves, [leaves.log_probability], 0.0

    def counts(self, flows: list[Tensor]) -> list[Tensor]:
        return flows

    def maximise(self, counts: list[Tensor], smoothing: float) -> None:
        table = counts[0] if self.blur is None else self.blur @ counts[0]
        pooled = table.sum(3, keepdim=True) + smoothing * self.uniform
        prior = smoothing * pooled / pooled.sum(2, keepdim=True) + self.unused
        torch.log(table + prior, out=self.features.logits)


@final
class _Moments:
    """Each Gaussian's mass, and its sums of x and of x^2, as (3, N, D, M) in float64."""

    def __init__(self, features: Gaussian) -> None:
        self.features = features

    def start(self) -> list[Tensor]:
        mean, log_scale = self.features.mean.double(), self.features.log_scale.double()
        moments = torch.stack([torch.ones_like(mean), mean, mean.square() + (2 * log_scale).exp()])
        return [moments.detach() / self.features.layout.features]

    def watch(self, leaves: Leaves) -> tuple[Leaves, list[Tensor], Tensor | float]:
        """Give each value a companion, 1 under a standard Gaussian, that is missing when it is.

        Being the same for all features, it changes no posterior, and the gradient in its mean is
        the mass that the kernels' other gradients leave out.
        """
        assert isinstance(leaves, Gaussians)
        values, mean, log_scale = leaves
        companions = values * 0 + 1
        watched = [torch.cat([each, torch.zeros_like(each)], 1) for each in (mean, log_scale)]
        shift = companions.nansum((1, 2)).double() * -(1 + math.log(2 * math.pi)) / 2
        return Gaussians(torch.cat([values, companions], 2), *watched), watched, shift

    def counts(self, flows: list[Tensor]) -> list[Tensor]:
        (by_mean, mass), (by_log_scale, _) = (flow.double().chunk(2, 1) for flow in flows)
        mean = self.features.mean.detach().double()
        variance = (2 * self.features.log_scale.detach().double()).exp()
        first, second = by_mean * variance, (by_log_scale + mass) * variance  # about the mean
        raw = first + mass * mean
        return [torch.stack([mass, raw, second + mean * (first + raw)])]

    def maximise(self, counts: list[Tensor], smoothing: float) -> None:
        pooled = counts[0].sum(3, keepdim=True)
        mass, first, second = counts[0] + smoothing * pooled / pooled[0]
        mean = first / mass
        variance = (second / mass - mean.square()).clamp(min=LEAST_SCALE**2)
        seen = pooled[0] > 1e-100
        for parameter, value in (
            (self.features.mean, mean),
            (self.features.log_scale, variance.log() / 2),
        ):
            parameter.copy_(value.where(seen, parameter))


def _feature_counts(model: ConvAC, blur: Tensor | None) -> _NoCounts | _CategoryCounts | _Moments:
    features = model.representation
    if isinstance(features, Categorical):
        return _CategoryCounts(features, blur)
    if blur is not None:
        raise ValueError(f"blur needs categorical features, not {model.representation_name!r}")
    if isinstance(features, Gaussian):
        return _Moments(features)
    if isinstance(features, OneHot):
        return _NoCounts()
    raise ValueError(
        "EM needs 'gaussian', 'categorical' or 'one-hot' features, "
        f"not {model.representation_name!r}; `train` takes any"
    )
