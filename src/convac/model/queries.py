"""Exact probabilistic queries on density networks: marginals, conditionals, posteriors, samples.

Inputs are flat or in the image's shape, with NaN for a missing value. Every query works through
its batch in pieces, so its memory is bounded by that of its inputs and its result.
"""

import math
from numbers import Integral
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from convac.engine.leaves import select_samples
from convac.model.mixture import Mixture, Models, Prior, average, require_possible
from convac.model.sampler import Sampler, choose
from convac.structure.checks import integer

MAX_SAMPLED_VALUES = 2**29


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

    `given` is a boolean mask of the values to condition on, in the shape of one input or of all.
    The result is then log p(the other observed values | those).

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
    """Return the distribution of every missing value, each given all the observed ones."""
    mixture = Mixture(model, prior)
    x = mixture.read(x)
    patches = mixture.patches.cut(x)
    mean, std = torch.empty(2, *patches.shape, dtype=torch.float64, device=x.device)
    table = mean.new_empty(*mean.shape, mixture.most_levels)
    codes = torch.arange(mixture.most_levels, device=x.device).double()
    for rows in mixture.chunks(len(patches)):
        values, missing = patches[rows], patches[rows].isnan()
        shares = mixture.responsibilities(values)
        if mixture.most_levels:
            weights = average(shares, mixture.tables).double()
            observed = (values[..., None] == codes) & (codes < mixture.levels[..., None])
            table[rows] = weights.where(missing[..., None], observed)
        if mixture.has_reals:
            centre, variance = mixture.moments(values)
            origin = centre.median(3).values  # sums about it lose few digits
            offset = centre - origin[..., None]
            powers = torch.stack([torch.ones_like(offset), offset, offset.square() + variance], 4)
            sums = torch.einsum("bnm,bndmk->kbnd", torch.cat(shares, 2).double(), powers)
        else:
            origin, sums = codes[0], (weights @ torch.linalg.vander(codes, N=3)).movedim(3, 0)
        offset, square = sums[1:] / sums[0]
        mean[rows] = (origin + offset).where(missing, values)
        std[rows] = (square - offset.square()).clamp(min=0).sqrt() * missing
    mean, std, table = (mixture.patches.paste(each, x.shape[1:]) for each in (mean, std, table))
    return Posterior(mean, std, table if mixture.most_levels else None)


@torch.inference_mode(False)
@torch.no_grad()
def sample(
    model: Models,
    x: int | Tensor | ArrayLike,
    *,
    prior: Prior = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Draw `x` new inputs if it is a number; else, draw the missing values of `x` given the rest.

    >>> from convac import Architecture, ConvAC, Geometry
    >>> model = ConvAC(Architecture(Geometry.square((2, 3))), channels=3)
    >>> sample(model, 5).shape
    torch.Size([5, 2, 3, 3])
    """
    mixture = Mixture(model, prior)
    from_nothing = isinstance(x, Integral)
    if from_nothing:
        shape = mixture.patches.shape
        count = integer("the number of samples", x, 0, MAX_SAMPLED_VALUES // math.prod(shape))
        x = mixture.models[0].weight.new_full((count, *shape), math.nan)
    x = mixture.read(x)
    patches = mixture.patches.cut(x).clone()
    joint = [
        mixture.log_joint(part)
        for part in patches[: 1 if from_nothing else None].split(mixture.chunk)
    ]
    log_joint = torch.cat(joint).expand(len(x), -1)
    require_possible(log_joint.amax(1))
    source = choose(log_joint.softmax(1), generator)
    for number, network in enumerate(mixture.models):
        parameters, sampler = mixture.parameters[number], None
        (own,) = (source // mixture.outputs == number).nonzero(as_tuple=True)
        for rows in (own[chunk] for chunk in mixture.chunks(len(own))):
            values, outputs = patches[rows], source[rows] % mixture.outputs
            leaves = network.representation(values)
            features = network.engine.draw(parameters, leaves, outputs, generator)
            if features is None:
                sampler = sampler or Sampler(network.plan, parameters, generator)
                evidence = select_samples(leaves, slice(1 if from_nothing else None)).exact()
                features = sampler.features(evidence, outputs)
            drawn = mixture.families[number].draw(values, features, generator)
            patches[rows] = drawn.to(values.dtype).where(values.isnan(), values)
    return mixture.patches.paste(patches, x.shape[1:])
