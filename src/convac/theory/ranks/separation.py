"""The separation rank of an architecture, for any partition of its patches."""

import dataclasses
import math

import numpy as np

from convac.aliases import Mask
from convac.structure.architecture import Architecture
from convac.structure.partition import Part, partition
from convac.theory.network import Model, Network, network_of, snapshot_of
from convac.theory.ranks.budgets import budget_of
from convac.theory.ranks.covering import covering_cost, least_cover
from convac.theory.ranks.cuts import limiting_cut, min_cut
from convac.theory.ranks.flows import max_flow
from convac.theory.ranks.grid import grid_rank
from convac.theory.ranks.lowering import lowered, original_cut
from convac.theory.ranks.overlaps import bounds as overlaps
from convac.theory.ranks.own import own_rank
from convac.theory.ranks.probes import probed_rank
from convac.theory.ranks.rank import Rank
from convac.theory.ranks.rectifiers.largest import (
    has_largest_rank,
    largest_rank,
    require_ranks,
    with_own_rank,
)
from convac.theory.ranks.rectifiers.states import most_rank
from convac.theory.ranks.recurrent import recurrent_rank
from convac.theory.ranks.saturation import is_saturated, is_saturated_by_counting
from convac.theory.ranks.splitting import splitting_cost, star_rank
from convac.theory.ranks.subtrees import find_subtrees
from convac.theory.ranks.tied import tied_cost, tied_rank
from convac.theory.snapshot import HasSnapshot, Snapshot

_SIDE_SHARE = 1 / 4
"""Of the budget, for a model's own rank, and for the network without its overlaps."""


def separation_rank(
    subject: Architecture | Model, part: Part, *, effort: float = 1.0, seed: int = 0
) -> Rank:
    """Bound how strongly a network can make two sides of its input interact.

    The separation rank is the fewest terms g(x_I) g'(x_J) that sum to one output h. At 1 the sides
    do not interact. The result's `lower` and `upper` are proved bounds on the rank that almost all
    weights give, `exact` says whether they meet, and `cut` what to widen.

    With a kernel wider than 1, the rank is that of h when each patch holds one of M fixed values,
    the templates. On other inputs it may be higher. A rectifier network is measured on templates
    too, but its rank depends on its weights. Its bounds are on the largest rank that any weights
    reach, and the result's `witness` holds weights that reach `lower`.

    Args:
        subject: An architecture, a `ConvAC` or a fitted estimator. Only a model's linearly
            independent features count. Its weights may give less than the bounds, so the result
            also has `own`, a lower bound from those weights.
        part: Side I, as patch numbers, a mask or a name such as "left-right": see `partition`.
        effort: How hard to try to close a gap between the bounds. At 1 that takes up to about a
            second for 1,024 patches; 0 keeps to the bounds that take linear time.
        seed: For the random tests, and the "random" partition.

    >>> from convac import Geometry
    >>> deep = Architecture(Geometry.square((32, 32)), features=2, widths=16)
    >>> separation_rank(deep, "checkerboard"), separation_rank(deep, "left-right")
    (Rank(1.34e154, exact), Rank(16, exact))
    """
    if not isinstance(subject, Snapshot | HasSnapshot):
        return generic_rank(subject, part, effort=effort, seed=seed)
    model = snapshot_of(subject)
    mask = partition(model.architecture, part, seed)
    rank = generic_rank(model, mask, effort=effort, seed=seed)
    budget = _SIDE_SHARE * budget_of(effort)
    if rank.is_largest:
        return with_own_rank(rank, model, mask, budget, seed)
    measure = own_rank if model.plan.is_decomposable else overlaps.own_overlapping_rank
    own = measure(model, mask, rank.upper, budget, seed) if budget else 0
    return dataclasses.replace(rank, own=own)


def generic_rank(
    subject: Architecture | Model, part: Part, *, effort: float = 1.0, seed: int = 0
) -> Rank:
    """Return `separation_rank`, with no regard to a model's own weights."""
    budget = budget_of(effort)
    network, mask = _checked(subject, part, seed)
    if has_largest_rank(network.architecture):
        return largest_rank(network, mask, budget, seed)
    if mask.all() or not mask.any():
        return Rank(1, 1, "empty side", "empty side")
    if network.plan.is_decomposable:
        return _decomposable_rank(network, mask, budget, seed)
    inner = _decomposable_rank(overlaps.without_overlaps(network), mask, _SIDE_SHARE * budget, seed)
    return overlaps.overlapping_rank(network, mask, inner.lower, budget, seed)


def _decomposable_rank(network: Network, mask: Mask, budget: float, seed: int) -> Rank:
    diagonal = lowered(network)
    architecture, subtrees = diagonal.architecture, find_subtrees(diagonal, mask)
    upper, ceilings = min_cut(subtrees)
    cut = limiting_cut(subtrees, upper, ceilings, architecture.geometry.regions)
    cut = original_cut(network.architecture, cut)
    if not network.knows_features:
        return Rank(1, upper, "unknown features", "min-cut", cut=cut)
    if network.architecture.is_recurrent:
        rank = recurrent_rank(network, mask, subtrees, upper, budget, seed)
        return dataclasses.replace(rank, cut=cut)
    lower, method = max_flow(subtrees), "flow"
    # A flow rounds down at every bond of a chain. With full cores, counting as a rule repairs that.
    if (
        lower < upper
        and network.plan.has_full_cores
        and is_saturated_by_counting(subtrees, ceilings, math.inf)
    ):
        lower, method = upper, "saturation"
    if lower == upper or not budget:
        return Rank(lower, upper, method, "min-cut", cut=cut)

    random = np.random.default_rng(seed)
    if is_standard(architecture) and (
        is_saturated(subtrees, ceilings, budget, random)
        if architecture.sharing == "none"
        else architecture.sharing == "window"
        and is_saturated_by_counting(subtrees, ceilings, budget)
    ):
        return Rank(upper, upper, "saturation", "min-cut", cut=cut)
    limit, shared = "min-cut", architecture.sharing != "none"
    # Without skips or identical siblings, the only covers are the cuts.
    may_cover = bool(network.architecture.connections) or architecture.sharing == "full"
    if may_cover and not network.plan.has_full_cores and covering_cost(subtrees) <= budget:
        found = least_cover(subtrees)
        upper, limit = (found, "cover") if found < upper else (upper, limit)
    may_tie = shared and tied_cost(subtrees) <= budget
    if may_tie and lower < upper and (found := tied_rank(subtrees)) > lower:
        lower, method = found, "tied stars"
    may_split = splitting_cost(subtrees) <= budget
    if may_split and lower < upper and (found := star_rank(subtrees, shared)) > lower:
        lower, method = found, "stars"
    if lower == upper:
        return Rank(lower, upper, method, limit, cut=cut)

    found, error_chance = grid_rank(network, mask, subtrees, (lower, upper), budget, random)
    if found > lower or error_chance is not None:
        lower, method = found, "grid"
    if may_split and lower < upper and error_chance is None and architecture.is_multilinear:
        found = probed_rank(diagonal, subtrees, ceilings, 2 * budget, random)
        if found > lower:
            lower, method = found, "measured stars"
    return Rank(lower, upper, method, limit, error_chance, cut)


def upper_bound(subject: Architecture | Model, part: Part) -> int:
    """Return the min-cut, which is `upper` at effort 0, without the work for the lower bound."""
    network, mask = _checked(subject, part, seed=0)
    if has_largest_rank(network.architecture):
        return most_rank(network, mask)[0]
    if not network.plan.is_decomposable:
        return overlaps.overlapping_upper(network, mask)[0]
    return min_cut(find_subtrees(lowered(network), mask))[0]


def lower_bound(architecture: Architecture, mask: Mask) -> int:
    """Return `separation_rank(architecture, mask, effort=0).lower`, if possible with no cut."""
    has_flow = architecture.kernel == 1 and not has_largest_rank(architecture)
    if architecture.cores == "full" or architecture.is_recurrent or not has_flow:
        return separation_rank(architecture, mask, effort=0).lower
    return max_flow(find_subtrees(network_of(architecture), mask))


def distance_limit(rank: int) -> float:
    """Return sqrt(1 - 1/sep): no function of this separation rank is further from separable.

    >>> distance_limit(1), round(distance_limit(4), 3)
    (0.0, 0.866)
    """
    return math.sqrt(1 - 1 / rank)


def is_standard(architecture: Architecture) -> bool:
    """Whether a network is a tree with no skips."""
    return architecture.geometry.is_tree and not architecture.connections


def _checked(subject: Architecture | Model, part: Part, seed: int) -> tuple[Network, Mask]:
    network = network_of(subject)
    require_ranks(network.architecture)
    return network, partition(network.architecture, part, seed)
