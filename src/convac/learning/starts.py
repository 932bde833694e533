"""Start a network's features and first weights from the data, so that few steps are needed."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from convac.model.convac import ConvAC
from convac.model.features.categorical import Categorical
from convac.model.features.gaussian import Gaussian
from convac.model.weights import spread_over_taps

_CLUSTERED_VALUES = 2**17
_ROUNDS = 8
"""Of k-means, which only has to spread the Gaussians over the patches."""
_SCALE = 0.7
"""Their first standard deviation, in the pixels' own: wide enough that neighbours overlap."""
_OWN, _OWN_IN_A_DENSITY = 0.3, 0.9
"""The share of each channel that comes from its one sample."""
_DIAGONAL = 0.95
"""The share of a density's first convolution that passes each feature on by itself."""


@torch.no_grad()
def start_gaussians(features: Gaussian, patches: Tensor, generator: torch.Generator) -> None:
    """Put the Gaussians at the k-means of (n, N, D) standardised patches."""
    size, count = patches.shape[2], features.layout.features
    points = patches.reshape(-1, size)
    most = max(_CLUSTERED_VALUES // size, 20 * count)
    points = points[torch.randperm(len(points), generator=generator)[:most]]
    # Gaps take the mean of their patch; each distinct patch counts once, so blanks do not crowd.
    points = torch.where(points.isnan(), points.nanmean(1, True).nan_to_num(), points).unique(dim=0)
    chosen = torch.randperm(max(len(points), count), generator=generator)[:count] % len(points)
    centres = points[chosen]
    for _ in range(_ROUNDS):
        nearest = torch.cdist(points, centres).argmin(1)
        sizes = torch.bincount(nearest, minlength=count)[:, None]
        centres = centres.index_add(0, nearest, points) / (sizes + 1)
    features.mean.copy_(centres.T + 0.01 * features.mean)
    features.log_scale.fill_(_SCALE).log_()


@torch.no_grad()
def start_tables(features: Categorical, codes: Tensor, ordered: Sequence[int]) -> None:
    """Make each feature of a column favour a few of its levels, in proportion to their counts.

    The first `ordered[leaf]` levels of a leaf are bins in order; features cover them in
    overlapping bumps, so that neighbouring bins start alike.
    """
    leaves, _, most, count = features.logits.shape
    index = codes.nan_to_num(most).long() + (most + 1) * torch.arange(leaves)
    counts = torch.bincount(index.ravel(), minlength=leaves * (most + 1)).view(leaves, -1)[:, :-1]
    level, feature = torch.arange(most)[:, None], torch.arange(count)
    period = features.levels.clamp(max=count)[:, None, None]
    favoured = (level % period == feature % period).float()
    bins = torch.tensor(ordered)[:, None, None]
    place = level * (count - 1) / (bins - 1).clamp(min=1)
    bumps = torch.where(level < bins, (-(place - feature).square()).exp(), 1 / count)
    closeness = torch.where(bins > count, bumps, favoured)
    logits = ((closeness + 0.02) * (counts[..., None] + 1)).log()
    features.logits.mul_(0.1).add_(logits[:, None])


@torch.no_grad()
def start_mixture(model: ConvAC, x: Tensor, labels: Tensor, generator: torch.Generator) -> None:
    """Make channel k a naive Bayes model of class k modulo their number, leaning to one sample.

    Higher levels start near the identity, so the network starts as a mixture of such models.
    """
    if model.architecture.sharing != "none":
        # One matrix serves all places. Channels that tell features apart only faintly would stall,
        # and so would a draw in which most of them favour the same one of two features.
        if model.plan.features == 2 and not model.plan.has_full_cores:
            start_two_features(model)
        else:
            model.plan.blocks[0].of(model.weight.data).mul_(3)
        return
    classes = model.architecture.outputs
    shares = model.leaves(x).exact().slog()[1].softmax(1).float()  # (N, M, n)
    members = functional.one_hot(labels, classes).float()
    means = (shares @ members + shares.mean(2, keepdim=True)) / (members.sum(0) + 1)
    channels = torch.arange(max(model.architecture.widths)) % classes
    samples = torch.multinomial(members.T[channels] + 1e-9, 1, generator=generator)[:, 0]
    rows = (
        (1 - _OWN) * means[..., channels] + _OWN * shares[..., samples]
    ).mT + 0.01 / shares.shape[1]
    for link in model.plan.leaf_links:
        block, index = link.first_weights
        chosen = rows[torch.tensor(link.rows), : block.rows]
        block.of(model.weight.data)[torch.tensor(index)] = chosen.log()


def start_two_features(model: ConvAC) -> None:
    """Make the first shared convolution's channels range evenly from one feature to the other."""
    step = next(model.plan.steps)
    leaning = torch.linspace(-2, 2, step.weights.block.rows)
    weights = spread_over_taps(torch.stack([leaning, -leaning], 1).exp(), step)
    step.weights.block.of(model.weight.data).copy_(weights.log())


@torch.no_grad()
def start_from_samples(model: ConvAC, x: Tensor, blur: Tensor) -> None:
    """Start a density as a mixture whose k-th component leans to the k-th sample."""
    features = model.representation
    assert isinstance(features, Categorical)
    _, _, most, count = features.logits.shape
    indicators = model.patches.cut(x).permute(1, 2, 0)[:, :, None] == torch.arange(most)[:, None]
    own = blur[:, None] @ indicators.float()
    usual = own.mean(3, keepdim=True) + 0.1 / features.levels[:, None, None, None]
    features.logits.mul_(0.1).add_(usual.float().lerp(own[..., :count], _OWN_IN_A_DENSITY).log())
    for link in model.plan.leaf_links:
        block = link.first_weights.block
        diagonal = torch.arange(block.rows)[:, None] % count == torch.arange(count)
        block.of(model.weight.data).exp_().lerp_(diagonal.float(), _DIAGONAL).log_()
