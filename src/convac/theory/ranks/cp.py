"""The CP rank: the fewest products of one function per patch that sum to the network.

It is also the least width of a shallow network that computes the same function.
"""

import bisect
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convac.structure.architecture import Architecture
from convac.structure.plan import Addition, Link
from convac.theory.network import Model, Network, network_of
from convac.theory.ranks.budgets import budget_of
from convac.theory.ranks.candidates import candidate_partitions
from convac.theory.ranks.dimension import MOST_DIMENSIONS, family_dimension
from convac.theory.ranks.formats import Products, maximal_rank, typical_rank
from convac.theory.ranks.lowering import lowered
from convac.theory.ranks.rank import Rank
from convac.theory.ranks.separation import generic_rank, upper_bound
from convac.theory.ranks.subtrees import find_subtrees
from convac.theory.scope import require_products


def cp_rank(subject: Architecture | Model, *, effort: float = 1.0, seed: int = 0) -> Rank:
    """Bound the width that a shallow network needs to compute what this one does.

    That width is the CP rank of the coefficient tensor: the fewest outer products that sum to it.
    The bounds are proved for almost all weights, and for one output. `effort` and `seed` are as for
    `separation_rank`.

    The lower bound is the highest separation rank found, or a count of dimensions. The upper one
    counts the terms of an explicit decomposition, or is known for all tensors of this shape. Over
    the real numbers, random weights can give either of two ranks, so the bounds cannot always meet.

    >>> cp_rank(Architecture.from_decay(2, 2, features=4))
    Rank(4, exact)
    >>> from convac import Geometry
    >>> cp_rank(Architecture(Geometry.shallow(3), features=2, widths=4))
    Rank(2 to 3)
    """
    network, budget = network_of(subject), budget_of(effort)
    require_products(network.architecture, "the CP rank")
    diagonal = lowered(network)
    shape = network.plan.leaf_dimensions.tolist()
    upper, limit = _decomposition_size(diagonal), "decomposition"
    if (most := maximal_rank(shape)) < upper:
        upper, limit = most, "maximal rank"
    lower = 1 if network.architecture.is_recurrent else _dimension_count(diagonal)
    method = "dimension count"
    masks = candidate_partitions(network.architecture.geometry)
    ceilings = [upper_bound(subject, mask) for mask in masks]
    for ceiling, mask in sorted(zip(ceilings, masks, strict=True), key=lambda pair: -pair[0]):
        if lower >= min(ceiling, upper):
            break
        found = generic_rank(subject, mask, effort=effort, seed=seed).lower
        lower, method = (found, "separation rank") if found > lower else (lower, method)
    parameters = 1 + sum(shape) - len(shape)  # of one term
    may_count = min(lower * parameters, math.prod(shape[:MOST_DIMENSIONS])) <= MOST_DIMENSIONS
    if lower < upper and budget and network.knows_features and may_count:
        dimension = family_dimension(network, budget, np.random.default_rng(seed))
        found = -(-dimension // parameters)
        if dimension == math.prod(shape):  # its tensors are as good as generic
            found = max(found, _generic_rank(shape, upper))
            if (most := typical_rank(shape)) < upper:
                upper, limit = most, "typical rank"
        lower, method = (found, "Jacobian") if found > lower else (lower, method)
    return Rank(lower, upper, method, limit, own=0 if network.is_model else None)


def _dimension_count(network: Network) -> int:
    """Bound the rank of the shallow network that an unshared one contains.

    Each further generic term enlarges the set of sums until that fills the whole space.
    """
    architecture, plan = network.architecture, network.plan
    if architecture.sharing != "none" or not network.knows_features:
        return 1
    dimensions = Counter(plan.leaf_dimensions.tolist())
    terms = min(architecture.widths)
    if architecture.convolutions == 1 and set(dimensions) == {plan.features}:
        terms += plan.features * bool(architecture.connections)  # generic, in another basis
    return _generic_rank(plan.leaf_dimensions.tolist(), terms)


def _generic_rank(shape: list[int], most: int) -> int:
    """Bound from below the rank of almost all tensors of a shape; stop at `most`."""
    if sum(size > 1 for size in shape) > 2 * most.bit_length() + 8:  # the count is far above it
        return most
    products = Products(tuple(shape))
    return bisect.bisect(range(most), False, key=lambda terms: not products.too_few(terms))


class _Group(NamedTuple):
    channels: int
    each: int
    """The terms that any one channel needs."""
    span: int
    """The terms whose combinations give all of its channels."""


class _Terms(NamedTuple):
    """Upper bounds for one region, in products of one function per patch."""

    groups: list[_Group]
    each: int
    """For any one combination of all its channels."""
    span: int
    """For all of its channels together."""


def _decomposition_size(network: Network) -> int:
    subtrees = find_subtrees(network, network.plan.leaf_dimensions > 0)
    terms: list[_Terms] = []
    for node in subtrees.nodes:
        if not node.level:
            features = _Group(network.plan.features, 1, node.dimension)
            terms.append(_Terms([features], 1, node.dimension))
            continue
        splits = [
            _pooled([(_convolved(terms[c], subtrees.link(node, c)), count) for c, count in window])
            for window in node.splits
        ]
        terms.append(_added(_blended(splits), subtrees.level(node).addition))
    return terms[-1].each


def _convolved(terms: _Terms, link: Link) -> _Terms:
    for step in link.steps:
        each = sum(terms.groups[group].span for group in step.reads)
        terms = _mixed(terms, step.reads, step.keeps, step.weights.block.rows, each)
        terms = _added(terms, step.addition)
    return terms


def _added(terms: _Terms, addition: Addition | None) -> _Terms:
    if addition is None:
        return terms
    each = sum(terms.groups[group].each for group in addition.groups)
    return _mixed(terms, addition.groups, addition.keeps, addition.weights.block.rows, each)


def _mixed(
    terms: _Terms, reads: Sequence[int], keeps: Sequence[int], channels: int, each: int
) -> _Terms:
    """Put combinations of the groups that are read in front of those that are kept."""
    each = min(each, terms.each)
    made = _Group(channels, each, min(terms.span, sum(terms.groups[g].span for g in reads)))
    span = min(terms.span, sum(terms.groups[group].span for group in {*reads, *keeps}))
    return _tightened([made, *(terms.groups[group] for group in keeps)], terms.each, span)


def _pooled(window: list[tuple[_Terms, int]]) -> _Terms:
    groups = [
        _Group(
            group.channels,
            math.prod(child.groups[position].each ** count for child, count in window),
            math.prod(child.groups[position].span ** count for child, count in window),
        )
        for position, group in enumerate(window[0][0].groups)
    ]
    span: int = math.prod(child.span**count for child, count in window)
    # Write out the terms of all children but one, which takes one combination for each.
    return _tightened(groups, min(span // child.span * child.each for child, _ in window), span)


def _blended(splits: list[_Terms]) -> _Terms:
    groups = [
        _Group(alike[0].channels, sum(g.each for g in alike), sum(g.span for g in alike))
        for alike in zip(*(split.groups for split in splits), strict=True)
    ]
    return _Terms(groups, sum(split.each for split in splits), sum(split.span for split in splits))


def _tightened(groups: list[_Group], each: int, span: int) -> _Terms:
    groups = [
        _Group(g.channels, min(g.each, each), min(g.span, span, g.channels * min(g.each, each)))
        for g in groups
    ]
    span = min(span, sum(group.span for group in groups))
    return _Terms(groups, min(each, span), span)
