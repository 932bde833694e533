"""The purity of any partition of a network of full cores, from four copies of it.

As in `purity`, the pass carries T[a, b, c, d] = tr(A_a A_b^T A_c A_d^T) up the tree. In canonical
form a child that lies on one side needs no T: it joins the copies in pairs, (a, b) and (c, d) on I,
or (b, c) and (d, a) on J. That costs r^5 M along a chain, and two mixed children cost r^8.
"""

import math
from collections.abc import Sequence

import numpy as np

from convac.aliases import Array
from convac.theory.correlation.canonical import CanonicalTree
from convac.theory.correlation.purity import check_cost
from convac.theory.network import MIXED, SIDES

_ACROSS = (0, 3, 2, 1)
"""Reorders T's axes so that the pairs of side J take the place of those of side I."""


def renyi2(tree: CanonicalTree, sides: list[int]) -> float:
    """Return -log of the purity. `sides` says of each region whether it is on I, on J or mixed."""
    mixed = _mixed_regions(tree, sides)
    _check_size(tree, mixed, sides)
    waiting: dict[int, Array] = {}
    entropy = 0.0
    for region in mixed:
        below = [waiting.pop(child) for child in tree.children[region] if sides[child] == MIXED]
        copies = _copies(_by_side(tree, region, sides), below)
        largest = float(np.abs(copies).max())
        waiting[region] = copies / largest
        entropy -= math.log(largest)
    return max(0.0, entropy)


def _mixed_regions(tree: CanonicalTree, sides: list[int]) -> list[int]:
    """List the mixed regions, children first, in an order that leaves few tensors waiting."""
    size: dict[int, int] = {}
    for region, children in tree.children.items():
        size[region] = 1 + sum(size[child] for child in children)
    order, pending = [], [tree.root]
    while pending:
        order.append(pending.pop())
        below = (child for child in tree.children[order[-1]] if sides[child] == MIXED)
        pending += sorted(below, key=size.__getitem__, reverse=True)
    return order[::-1]


def _by_side(tree: CanonicalTree, region: int, sides: list[int]) -> Array:
    """Return a core as (bond, its children on I, those on J, *each mixed child)."""
    core, children = tree.core[region], tree.children[region]
    on_i, on_j, mixed = (
        [axis for axis, child in enumerate(children, 1) if sides[child] == side]
        for side in (*SIDES, MIXED)
    )
    sizes = (math.prod(core.shape[axis] for axis in axes) for axes in (on_i, on_j))
    shape = len(core), *sizes, *(core.shape[axis] for axis in mixed)
    return core.transpose(0, *on_i, *on_j, *mixed).reshape(shape)


def _copies(core: Array, below: Sequence[Array]) -> Array:
    """Return a region's T, from its core as `_by_side` arranges it, and its mixed children's."""
    bond, on_i, on_j, *sizes = core.shape
    if on_i < on_j:  # the larger side is the one that is summed away at once
        turned = [copies.transpose(_ACROSS) for copies in below]
        return _copies(core.swapaxes(1, 2), turned).transpose(_ACROSS)
    if on_j == 1 and len(below) == 1:
        return _along_chain(core[:, :, 0], below[0])
    if on_i == 1 and len(below) == 2:
        return _of_pair(core[:, 0, 0], *below)
    # Half of the ring, copies a and b: a pair of axes for the bond, side J and each mixed child.
    half = np.tensordot(core, core, (1, 1))
    count = half.ndim // 2
    half = half.transpose([axis + copy * count for axis in range(count) for copy in (0, 1)])
    shape = [size**2 for size in (bond, on_j, *sizes)]
    other = half.swapaxes(2, 3).reshape(shape)  # J joins b to c, and d to a
    half = half.reshape(shape)
    for copies, size in zip(below, sizes, strict=True):
        half = np.tensordot(half, copies.reshape(size**2, -1), (2, 0))
    return np.asarray(half.reshape(bond**2, -1) @ other.reshape(bond**2, -1).T).reshape([bond] * 4)


def _along_chain(core: Array, copies: Array) -> Array:
    """Pass T through a (bond, side I, mixed child) core."""
    bond, on_i, size = core.shape
    for _ in range(2):  # each turn maps the first pair of indices, and makes it the last
        once = copies.reshape(size, -1).T @ core.reshape(-1, size).T
        once = once.reshape(size, -1, on_i)
        copies = np.tensordot(once, core, ((0, 2), (2, 1)))
    return copies.reshape([bond] * 4)


def _of_pair(core: Array, first: Array, second: Array) -> Array:
    """Join the T of two mixed children, for one a at a time, which takes r^5 of memory."""
    bond, left, right = core.shape
    copies, flat = np.empty([bond] * 4), core.reshape(bond, -1)
    for a in range(bond):  # T[b, a, d, c] = T[a, b, c, d], so b goes up to a
        part = np.tensordot(core[: a + 1], np.tensordot(core[a], first, (0, 0)), (1, 1))
        part = np.tensordot(part, second, ((2, 1), (0, 1)))  # b, then c and d of each child
        part = part.transpose(0, 1, 3, 2, 4).reshape(a + 1, left * right, left * right)
        copies[a, : a + 1] = flat @ part @ flat.T
        copies[:a, a] = copies[a, :a].mT
    return copies


def _check_size(tree: CanonicalTree, mixed: list[int], sides: list[int]) -> None:
    operations = entries = widest = 0
    for region in mixed:
        bond, on_i, on_j, *sizes = _by_side(tree, region, sides).shape
        fewer, more = sorted((on_i, on_j))
        widest = max(widest, bond, *sizes)
        if fewer == 1 and len(sizes) == 1:
            half = more * max(bond, *sizes) ** 4
            operations += 8 * half * max(bond, *sizes)
        elif more == 1 and len(sizes) == 2:
            half = bond * math.prod(sizes) ** 2
            operations += bond * half * (sizes[1] ** 2 + bond + sizes[0])
        else:
            half = (bond * fewer * math.prod(sizes)) ** 2
            operations += 2 * half * (more + bond**2 + sum(size**2 for size in sizes))
        entries = max(entries, half)
    check_cost(widest, 8 * (4 * entries + (2 + math.log2(len(mixed))) * widest**4), operations)
