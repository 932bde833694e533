"""What the members that read levels say of each cell: the deep networks, and any latent trees."""

from functools import reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from convac.aliases import Floats, Inputs
from convac.estimators.shallow.members import Shallow
from convac.model.mixture import Mixture

_LEAST_SHARE = 1e-6
"""A specialist that is less likely than this to have made a row has no say in its gaps."""


def gap_chances(
    networks: list[Mixture], are_specialists: bool, shallow: Shallow, x: Inputs
) -> NDArray[Any]:
    """Return the (rows, values, levels) chances of the gaps, as a weighted mean of the members'."""
    marginals = _specialists_marginals if are_specialists else _mean_marginals
    parts = torch.from_numpy(x).split(min(each.chunk for each in networks))
    chances: NDArray[Any] = np.concatenate([marginals(networks, part) for part in parts])
    if shallow.trees:
        chances *= float(shallow.tree_weights[0])
    for trees, weight in zip(shallow.trees, shallow.tree_weights[1:], strict=True):
        chances += (weight * trees.conditionals(torch.from_numpy(x), of_present=False)[0]).numpy()
    return chances


def leave_one_out(deep: Mixture, shallow: Shallow, x: Inputs) -> tuple[Floats, Floats]:
    """Return each cell's exact distribution given the rest of its row, and log p(that rest).

    They are (rows, values, levels) and (rows, leaves), under the mixture of all these members.
    """
    chances, rest = (each.cpu() for each in deep.leave_one_out(deep.patches.cut(deep.read(x))))
    if shallow.trees:
        found = [each.conditionals(torch.from_numpy(x), of_present=True) for each in shallow.trees]
        pairs = zip((chances[:, :, 0], rest), *found, strict=True)
        tables, logs = (torch.stack(each, 2) for each in pairs)
        logs += shallow.tree_weights.log()
        chances, rest = logs.softmax(2)[:, :, None] @ tables, logs.logsumexp(2)
    return chances.flatten(1, 2).numpy(), rest.numpy()


def _mean_marginals(networks: list[Mixture], x: Tensor) -> NDArray[Any]:
    """Return the (rows, values, levels) chances of the gaps, averaged over the networks."""
    found = (each.marginals(each.patches.cut(each.read(x))) for each in networks)
    return reduce(Tensor.add_, found).div_(len(networks)).flatten(1, 2).cpu().numpy()


def _specialists_marginals(networks: list[Mixture], x: Tensor) -> NDArray[Any]:
    """Return the same for their mixture. Most rows have one network that matters, or two."""
    patches = networks[0].patches.cut(networks[0].read(x))
    shares = torch.stack([each.log_probability(patches) for each in networks]).softmax(0)
    shares = functional.normalize(shares * (shares > _LEAST_SHARE), 1, 0)
    found = networks[0].zero_marginals(len(x))
    for network, share in zip(networks, shares, strict=True):
        if len(rows := share.nonzero()[:, 0]):
            own = network.marginals(patches[rows]).mul_(share[rows, None, None, None])
            found.index_add_(0, rows, own)
    return found.flatten(1, 2).cpu().numpy()
