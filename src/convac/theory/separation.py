"""The separation rank of an architecture, for any partition of its patches."""

import math

import numpy as np

from convac.structure.architecture import Architecture
from convac.structure.partition import Mask, Part, partition
from convac.theory.cuts import limiting_cut, min_cut
from convac.theory.flows import max_flow
from convac.theory.grid import grid_rank
from convac.theory.network import Model, Network, network_of, require_products
from convac.theory.probes import probed_flow
from convac.theory.rank import Rank
from convac.theory.saturation import is_saturated
from convac.theory.subtrees import find_subtrees

_BUDGET = 4e7


def separation_rank(
    subject: Architecture | Model, part: Part, *, effort: float = 1.0, seed: int = 0
) -> Rank:
    network, mask = _checked(subject, part, seed)
    if mask.all() or not mask.any():
        return Rank(1, 1, "empty side", "empty side")
    subtrees = find_subtrees(network, mask)
    upper, ceilings = min_cut(subtrees)
    cut = limiting_cut(subtrees, ceilings, network.architecture.geometry.regions)
    lower, method, doubt = max_flow(subtrees), "flow", None
    random = np.random.default_rng(seed)
    budget = effort * _BUDGET
    if (
        lower < upper
        and effort
        and _is_standard(network)
        and is_saturated(subtrees, ceilings, budget, random)
    ):
        lower, method = upper, "saturation"
    if lower < upper and effort:
        found, doubt = grid_rank(network, mask, subtrees, (lower, upper), effort * _BUDGET, random)
        lower, method = (found, "grid") if found > lower or doubt else (lower, method)
    if lower < upper and effort and doubt is None and network.architecture.is_multilinear:
        found = probed_flow(network, subtrees, ceilings, budget, random)
        lower, method = (found, "flow with measured subtrees") if found > lower else (lower, method)
    return Rank(lower, upper, method, "min-cut", doubt, cut)


def upper_bound(subject: Architecture | Model, part: Part) -> int:
    """Return `separation_rank(subject, part).upper`, without the work for the lower bound."""
    network, mask = _checked(subject, part, seed=0)
    return min_cut(find_subtrees(network, mask))[0]


def _checked(subject: Architecture | Model, part: Part, seed: int) -> tuple[Network, Mask]:
    network = network_of(subject)
    require_products(network.architecture, "the separation rank", average_skips=True)
    return network, partition(network.architecture, part, seed)


def _is_standard(network: Network) -> bool:
    architecture = network.architecture
    return (
        architecture.sharing == "none"
        and architecture.geometry.is_tree
        and not architecture.connections
    )
