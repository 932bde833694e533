"""Bounds on the largest rank that any weights give, with explicit weights for the lower one."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from convac.aliases import Mask
from convac.structure.architecture import Architecture
from convac.theory.network import Network, network_of
from convac.theory.ranks.rank import Rank
from convac.theory.ranks.rectifiers import chains
from convac.theory.ranks.rectifiers.codes import compared_codes
from convac.theory.ranks.rectifiers.level_tests import level_tests
from convac.theory.ranks.rectifiers.measured import own_rectifier_rank
from convac.theory.ranks.rectifiers.pairs import compared_neighbours
from convac.theory.ranks.rectifiers.search import measured_weights, searched
from convac.theory.ranks.rectifiers.states import most_rank
from convac.theory.ranks.rectifiers.trees import PatchSides, WindowTree, trees_of
from convac.theory.ranks.rectifiers.wiring import Term, Wiring
from convac.theory.ranks.rectifiers.witness import Construction, Witness
from convac.theory.scope import require_polynomial
from convac.theory.snapshot import Snapshot


def has_largest_rank(architecture: Architecture) -> bool:
    """Whether `largest_rank` covers a network: a rectifier network, or one that only averages."""
    skips_average = architecture.skip_pool == "average" or not architecture.connections
    return architecture.has_bias or (architecture.pool == "average" and skips_average)


def require_ranks(architecture: Architecture) -> None:
    """Refuse a network that has neither a rank for almost all weights nor bounds on its largest."""
    try:
        if not has_largest_rank(architecture):
            require_polynomial(architecture, "the separation rank")
    except ValueError as refusal:
        rectifier = (
            "A rectifier network (activation='relu', pool='max' or 'average') has bounds too"
        )
        raise ValueError(f"{refusal}. {rectifier}") from None


def largest_rank(network: Network, mask: Mask, budget: float, seed: int) -> Rank:
    """Bound the largest rank that any weights reach, on M templates per patch.

    A model's patch has as many templates as it has independent features. The budget is for a
    search, which helps only where ranks are small.
    """
    architecture, dimensions = network.architecture, network.plan.leaf_dimensions.tolist()
    upper, limit = most_rank(network, mask)
    templates = min((count for count in dimensions if count > 1), default=1)
    is_known = network.knows_features and network.reads_templates
    sides = [
        int(not on_i) if count > 1 and is_known else None
        for count, on_i in zip(dimensions, mask.ravel().tolist(), strict=True)
    ]
    trees = list(trees_of(architecture, sides))
    best, chosen = _pooled_digits(trees[0], sides, templates), trees[0]
    unrounded = best.rank
    if architecture.has_bias and is_known and best.rank < upper:
        for tree in trees:
            found = _best(best, _constructions(tree, sides, templates), upper)
            best, chosen = (best, chosen) if found is best else (found, tree)
        if _takes_one_hot_weights(network):
            best = searched(network.plan, mask, (best.rank, upper), budget, seed) or best
        unlimited = (
            compared_codes(t, sides, templates, math.inf) for t in trees if not t.is_shared
        )
        unrounded = _best(best, itertools.chain.from_iterable(unlimited), upper).rank
    witness = Witness(chosen, best, max(dimensions))
    method = best.method if is_known else "unknown features"
    return Rank(
        best.rank,
        upper,
        method,
        limit,
        witness=witness,
        unrounded=unrounded,
        templates=max(dimensions),
    )


def with_own_rank(rank: Rank, model: Snapshot, mask: Mask, budget: float, seed: int) -> Rank:
    """Add a model's own rank to the bounds on its largest, which cannot be lower than that."""
    own = own_rectifier_rank(model, mask, rank.upper, budget, seed)
    rank = dataclasses.replace(rank, own=own, unrounded=max(own, rank.unrounded or 0))
    if own <= rank.lower or model.biases is None or not _takes_one_hot_weights(network_of(model)):
        return rank
    if any((each != each.astype(np.float32)).any() for each in (model.weights, model.biases)):
        return rank
    found = measured_weights(own, "own weights", model.weights, model.biases)
    tree = next(trees_of(model.architecture, [None] * model.plan.leaves))
    witness = Witness(tree, found, model.plan.features)
    return dataclasses.replace(rank, lower=own, lower_method=found.method, witness=witness)


def _takes_one_hot_weights(network: Network) -> bool:
    """Whether any weights for M one-hot features can be matched with the network's own features.

    A first convolution can make those from M independent ones, but a skip goes round it.
    """
    if network.plan.leaf_dimensions.min() < network.plan.features:
        return False
    skips_features = any(source < 0 for source, _ in network.architecture.connections)
    return not network.is_model or network.has_indicators or not skips_features


def _best(best: Construction, others: Iterator[Construction], upper: int) -> Construction:
    """Return the first of the highest rank, and stop as soon as none can be higher."""
    while best.rank < upper and (other := next(others, None)):
        best = other if other.rank > best.rank else best
    return best


def _constructions(tree: WindowTree, sides: PatchSides, templates: int) -> Iterator[Construction]:
    if tree.architecture.is_recurrent:
        yield from chains.forbidden_pairs(tree, sides)
        return
    if not tree.is_shared:
        yield from compared_codes(tree, sides, templates, tree.precision)
    yield from level_tests(tree, sides, templates)
    yield from compared_neighbours(tree, sides, templates)


def _pooled_digits(tree: WindowTree, sides: PatchSides, templates: int) -> Construction:
    """Return what every network can do, at any width and with no bias."""
    write = partial(chains.pooled_digits if tree.architecture.is_recurrent else _pool, templates)
    rank = (2 if tree.averages else templates) if {0, 1} <= set(sides) else 1
    what = "a weighted sum" if tree.averages else "the largest"
    reason = f"h is {what} of the templates' numbers, counted from 1, which has rank {rank}."
    return Construction(rank, "pooled digits", reason, write)


def _pool(templates: int, wiring: Wiring) -> None:
    for region in wiring.tree.parent:
        weights = [1] if wiring.tree.level[region] else range(1, templates + 1)
        wiring.convolve(region, 0, [Term(region, *each) for each in enumerate(weights)])
    wiring.output({0: 1})
