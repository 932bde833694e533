"""Exact probabilistic queries on density networks: marginals, conditionals, posteriors, samples.

Inputs are flat or in the image's shape, with NaN for a missing value. Every query works through
its batch in pieces, so its memory is bounded by that of its inputs and its result.
"""

import math
from functools import partial
from numbers import Integral
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from convac.engine.postponing import postpone_kernels
from convac.model.mixture import Mixture, Models, Prior, require_possible
from convac.model.sampler import Sampler, choose
from convac.structure.checks import integer

MAX_SAMPLED_VALUES = 2**29
"""In one call: two gigabytes in float32."""


class Posterior(NamedTuple):
    """The distribution of each value, given the observed ones. An observed value is certain."""

    mean: Tensor
    std: Tensor
    probabilities: Tensor | None
    """For discrete inputs, the inputs' shape with a last axis over the categories."""


@torch.inference_mode(False)
@torch.no_grad()
def log_probability(
    model: Models,
    x: Tensor | ArrayLike,
    given: Tensor | ArrayLike | None = None,
    *,
    prior: Prior = None,
) -> Tensor:
    """Return log p(x) for each input, with missing values integrated out.

    Args:
        model: A `ConvAC` that is a density, or a list of those to average.
        x: Inputs, with NaN for a missing value.
        given: A boolean mask of values to condition on, in the shape of one input or of all. The
            result is then log p(the other observed values | those).
        prior: With several outputs: one output's number, or a weight for each. By default they
            count equally.

    >>> from convac import Architecture, ConvAC, Geometry
    >>> coins = ConvAC(Architecture(Geometry.sequence(3)), "one-hot")
    >>> second = log_probability(coins, [[1, 0, math.nan], [1, 1, math.nan]], [True, False, False])
    >>> round(second.exp().sum().item(), 4)
    1.0
    """
    mixture = Mixture(model, prior)
    x = mixture.read(x)
    joint = mixture.log_probability(mixture.patches.cut(x))
    if given is None:
        return joint
    mask = torch.as_tensor(given, device=x.device)
    if mask.dtype != torch.bool or mask.shape not in (x.shape, x.shape[1:]):
        raise ValueError(
            f"given needs a boolean mask of shape {tuple(x.shape[1:])} or {tuple(x.shape)}, "
            f"not {mask.dtype} of shape {tuple(mask.shape)}"
        )
    condition = mixture.log_probability(mixture.patches.cut(x.where(mask, math.nan)))
    require_possible(condition)
    return joint - condition


@torch.inference_mode(False)
@torch.no_grad()
def posterior(model: Models, x: Tensor | ArrayLike, *, prior: Prior = None) -> Posterior:
    """Return the distribution of every missing value, each given all the observed ones.

    The result has each value's `mean` and `std` in the shape of `x`, and for categories their
    `probabilities`, with one more axis.

    Args:
        model: A `ConvAC` that is a density, or a list of those to average.
        x: Inputs, with NaN for a missing value.
        prior: With several outputs: one output's number, or a weight for each. By default they
            count equally.
    """
    mixture = Mixture(model, prior)
    x = mixture.read(x)
    patches = mixture.patches.cut(x)
    mean, std = torch.empty(2, *patches.shape, dtype=torch.float64, device=x.device)
    table = mixture.zero_marginals(len(x))
    for rows in mixture.chunks(len(x), mixture.fused_chunk):
        values, missing = patches[rows], patches[rows].isnan()
        centre, variance = _moments(mixture, values, table[rows])
        mean[rows] = centre.where(missing, values)
        std[rows] = variance.where(missing, 0).clamp_(min=0).sqrt_()
        if mixture.most_levels:
            is_known = (~missing & (mixture.levels > 0))[..., None]
            table[rows].scatter_add_(
                3, values[..., None].where(is_known, 0).long(), is_known.double()
            )
    mean, std, table = (mixture.patches.paste(each, x.shape[1:]) for each in (mean, std, table))
    return Posterior(mean, std, table if mixture.most_levels else None)


def _moments(mixture: Mixture, patches: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gaps' means and variances, and add their probabilities to the `table`."""
    if found := mixture.fused_moments(patches):
        return found
    if mixture.add_fused_marginals(patches, table):
        return _of_categories(table)
    if len(patches) > mixture.chunk:
        parts = (_moments(mixture, patches[at], table[at]) for at in mixture.chunks(len(patches)))
        means, variances = zip(*parts, strict=True)
        return torch.cat(means), torch.cat(variances)
    shares = mixture.responsibilities(patches)
    if mixture.most_levels:
        mixture.add_marginals(patches, table, shares)
    if not mixture.has_reals:
        return _of_categories(table)
    centre, variance = mixture.moments(patches)
    origin = centre.median(3).values  # sums about it lose few digits
    offset = centre - origin[..., None]
    powers = torch.stack([torch.ones_like(offset), offset, offset.square() + variance], 4)
    return _about(origin, torch.einsum("bnm,bndmk->kbnd", torch.cat(shares, 2).double(), powers))


def _of_categories(table: Tensor) -> tuple[Tensor, Tensor]:
    codes = torch.arange(table.shape[3], device=table.device).double()
    return _about(codes[0], (table @ torch.linalg.vander(codes, N=3)).movedim(3, 0))


def _about(origin: Tensor, sums: Tensor) -> tuple[Tensor, Tensor]:
    """Return means and variances, from the sums of powers 0, 1 and 2 of offsets from an origin."""
    offset, square = sums[1:] / sums[0]
    return origin + offset, square - offset.square()


@torch.inference_mode(False)
@torch.no_grad()
def sample(
    model: Models,
    x: int | Tensor | ArrayLike,
    *,
    prior: Prior = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Draw new inputs from a density, or draw the missing values of some inputs.

    Args:
        model: A `ConvAC` that is a density, or a list of those to average.
        x: How many new inputs to draw; or inputs whose NaN are drawn, given their other values.
        prior: With several outputs: one output's number, or a weight for each. By default they
            count equally.
        generator: The source of randomness; torch's own by default.

    >>> from convac import Architecture, ConvAC, Geometry
    >>> model = ConvAC(Architecture(Geometry.square((2, 3))), channels=3)
    >>> sample(model, 5).shape
    torch.Size([5, 2, 3, 3])
    """
    mixture = Mixture(model, prior)
    if is_blank := isinstance(x, Integral):
        shape = mixture.patches.shape
        count = integer("the number of samples", x, 0, MAX_SAMPLED_VALUES // math.prod(shape))
        blank = mixture.models[0].weight.new_full((1, *shape), math.nan)
        patches = mixture.patches.cut(blank).expand(count, -1, -1)
    else:
        x = mixture.read(x)
        shape, patches = x.shape[1:], mixture.patches.cut(x)
    drawn = patches.new_empty(patches.shape)
    if len(mixture.models) == 1:
        for rows in mixture.chunks(len(patches), mixture.drawing_chunk):
            drawn[rows] = _completed(mixture, patches[rows], is_blank, generator)
    elif len(patches):
        parts = patches[: 1 if is_blank else None].split(mixture.drawing_chunk)
        log_joint = torch.cat([mixture.log_joint(part) for part in parts])
        source = _source(log_joint, len(patches), generator) // mixture.outputs
        for number, network in enumerate(mixture.models):
            alone, (own,) = Mixture(network, prior), (source == number).nonzero(as_tuple=True)
            for some in (own[chunk] for chunk in alone.chunks(len(own), alone.drawing_chunk)):
                drawn[some] = _completed(alone, patches[some], is_blank, generator)
    return mixture.patches.paste(drawn, shape)


def _source(log_joint: Tensor, count: int, generator: torch.Generator | None) -> Tensor:
    """Draw a column for each of `count` samples, from a row each or from one for all."""
    require_possible(log_joint.amax(1))
    if log_joint.shape[1] == 1:
        return torch.zeros(count, dtype=torch.long, device=log_joint.device)
    return choose(log_joint.softmax(1).expand(count, -1), generator)


def _completed(
    mixture: Mixture, patches: Tensor, is_blank: bool, generator: torch.Generator | None
) -> Tensor:
    """Draw the gaps from a mixture's one network. `is_blank` promises that there are only gaps."""
    postpone_kernels(False)  # the walk would make other draws from the same seed
    (network,), (family,), (parameters,) = mixture.models, mixture.families, mixture.parameters
    count, given = len(patches), patches[:1] if is_blank else patches
    (leaves,), drawn = mixture.leaves(given), None
    from_features = partial(family.draw, patches, generator=generator)
    blanks = count if is_blank else None
    if evidence := network.engine.evidence(parameters, leaves, draws=True, blanks=blanks):
        outputs = _source(evidence.scores + mixture.log_prior, count, generator)
        drawn = evidence.draw(outputs, generator, from_features)
    if drawn is None and count > mixture.chunk:
        parts = patches.split(mixture.chunk)
        return torch.cat([_completed(mixture, part, is_blank, generator) for part in parts])
    if drawn is None:
        outputs = _source(mixture.log_joint(given), count, generator)
        sampler = Sampler(network.plan, parameters, generator)
        drawn = from_features(sampler.features(leaves.exact(), outputs))
    drawn = drawn.to(patches.dtype)
    return drawn if is_blank else drawn.where(patches.isnan(), patches)
