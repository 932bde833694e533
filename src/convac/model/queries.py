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
from convac.model.descent import Descent
from convac.model.emissions import Continuous, Discrete, choose
from convac.model.mixture import Mixture, Models, Prior, require_possible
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
    first = mixture.emissions[0]
    table = (
        mean.new_empty(*mean.shape, first.table.shape[2]) if isinstance(first, Discrete) else None
    )
    origin, powers = _moments(mixture)
    for rows in mixture.chunks(len(patches)):
        values, missing = patches[rows], patches[rows].isnan()
        if table is None:
            shares = torch.cat(mixture.responsibilities(values), 2).double()
            sums = torch.einsum("bnm,ndmk->kbnd", shares, powers)
        else:
            weights = mixture.marginals(values).double()
            table[rows] = weights.where(missing[..., None], values[..., None] == powers[:, 1])
            sums = (weights @ powers).movedim(3, 0)
        offset, square = sums[1:] / sums[0]
        mean[rows] = (origin + offset).where(missing, values)
        std[rows] = (square - offset.square()).clamp(min=0).sqrt() * missing
    shape = x.shape[1:]
    probabilities = None if table is None else mixture.restore(table, shape)
    return Posterior(mixture.restore(mean, shape), mixture.restore(std, shape), probabilities)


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
        parameters, descent = mixture.parameters[number], None
        (own,) = (source // mixture.outputs == number).nonzero(as_tuple=True)
        for rows in (own[chunk] for chunk in mixture.chunks(len(own))):
            values, outputs = patches[rows], source[rows] % mixture.outputs
            leaves = network.representation(values)
            features = network.engine.draw(parameters, leaves, outputs, generator)
            if features is None:
                descent = descent or Descent(network.plan, parameters, generator)
                evidence = select_samples(leaves, slice(1 if from_nothing else None)).exact()
                features = descent.features(evidence, outputs)
            drawn = mixture.emissions[number].draw(features, generator)
            patches[rows] = drawn.to(values.dtype).where(values.isnan(), values)
    return mixture.restore(patches, x.shape[1:])


def _moments(mixture: Mixture) -> tuple[Tensor | float, Tensor]:
    """Return an origin, and the moments 0 to 2 about it of each category or of each feature.

    The moments are (V, 3), or (N, D, the features of all networks, 3).
    """
    if isinstance(first := mixture.emissions[0], Discrete):
        categories = torch.arange(first.table.shape[2], device=mixture.device).double()
        return 0.0, torch.linalg.vander(categories, N=3)
    emissions = [emission for emission in mixture.emissions if isinstance(emission, Continuous)]
    centre = torch.cat([emission.centre for emission in emissions], 2)
    variance = torch.cat([emission.variance for emission in emissions], 2)
    origin = centre.median(2).values
    offset = centre - origin[..., None]
    return origin, torch.stack([torch.ones_like(offset), offset, offset.square() + variance], 3)
