"""Minibatch EM for density networks.

The expected counts of a batch are the gradient of its log-likelihood in the logs of the weights,
so the E-step is one backward pass of the engine. Each step moves running counts toward the
batch's, and normalises them (the stepwise EM of Cappe and Moulines).
"""

from collections.abc import Iterator, Sequence
from typing import Any, final

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from convac.engine.counts import Counts, WeightRows
from convac.engine.parameters import Parameters
from convac.learning.history import History
from convac.learning.recipe import Recipe, in_range
from convac.learning.training import train
from convac.model.convac import ConvAC
from convac.model.mixture import Models, require_density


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
    """Train a density in place by expectation-maximisation (EM), and return its history.

    EM counts how often each weight is used to explain the samples, and sets the weights to those
    shares. It maximises log p(x), or log p(x | y) if there are labels.

    Args:
        model: A density with Gaussian, covariance, categorical or one-hot features, or a mix. Or
            several, side by side; `sample_weight` may then have a column for each.
        x: The samples, with NaN for a missing value.
        y: The output that each sample belongs to.
        recipe: As for `train`. Its rate, at most 1, is the share of the counts that a batch
            replaces.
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
    if recipe.highest_rate > 1:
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
    """The update rule. All counts, `smoothing` among them, are shares of one sample.

    With `skips_rows`, a member reads only the rows of a batch that have a weight for it.
    """

    def __init__(
        self,
        models: Sequence[ConvAC],
        smoothing: float,
        blur: Tensor | None,
        skips_rows: bool = False,
    ) -> None:
        self.smoothing, self.skips_rows = smoothing, skips_rows
        self.members = [_Member(model, smoothing, blur) for model in models]
        self.state = [counts for member in self.members for counts in member.state]

    def measure(self, x: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The E-step. Averaging its results over processes gives those of their joint batch."""
        columns = weights.view(len(x), -1).expand(-1, len(self.members)).T
        pairs = zip(self.members, columns, strict=True)
        batches = ((each, self._batch(x, labels, column)) for each, column in pairs)
        losses, counts = zip(*(each.expect(*batch) for each, batch in batches), strict=True)
        return torch.stack(losses).mean(), [part for parts in counts for part in parts]

    def _batch(self, x: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return one member's part of a batch, weighted so that its mean is that of the whole."""
        if not self.skips_rows:
            return x, labels, weights
        rows = weights.nonzero()[:, 0] if weights.any() else labels.new_zeros(1)
        return x[rows], labels[rows], weights[rows] * (len(rows) / len(x))

    def update(self, measured: list[Tensor], rate: float) -> None:
        """The M-step."""
        counts = (Counts(*pair, rate) for pair in zip(self.state, measured, strict=True))
        for member in self.members:
            member.maximise(counts)

    def __repr__(self) -> str:
        return f"EM(smoothing={self.smoothing})"


@final
class _Member:
    """One network's running counts: those of its weights, then those of its features.

    A component that receives no data keeps its parameters while its old counts fade, and then
    becomes the average of its leaf's components, from where it can win samples again.
    """

    @torch.no_grad()
    def __init__(self, model: ConvAC, smoothing: float, blur: Tensor | None) -> None:
        self.model, self.smoothing = model, smoothing
        self.features = require_density(model)
        # The fused M-step reads a blur by columns, and would otherwise copy it at each step.
        self.blur = None if blur is None else blur.to(model.weight).mT.contiguous().mT
        if blur is not None and not self.features.takes_blur:
            raise ValueError(f"blur needs categorical features: {model.representation_name!r:.80}")
        self.rows = WeightRows(model.plan)
        weights = model.weights()
        model.weight.copy_(weights.log())
        for block in model.plan.blocks:
            block.of(weights).div_(block.rows)
        self.state = [weights.to(model.weight.dtype), *self.features.start_counts()]

    def expect(self, x: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, list[Tensor]]:
        patches = self.model.patches.cut(self.model.read(x))
        leaves, watched = self.features.watch(patches)
        scores = self.model.engine(Parameters(self.model.weight, "positive"), leaves)[1]
        likelihood = (scores.gather(1, labels[:, None])[:, 0] * weights).mean()
        counts, *gradients = torch.autograd.grad(likelihood, [self.model.weight, *watched])
        with torch.no_grad():
            return -likelihood.detach(), [counts, *self.features.counts(patches, iter(gradients))]

    def maximise(self, counts: Iterator[Counts]) -> None:
        self.rows.maximise(self.model.weight, next(counts), self.smoothing)
        self.features.maximise(counts, self.smoothing, self.blur)
