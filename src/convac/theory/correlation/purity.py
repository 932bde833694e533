"""The purity of any partition of a tree network, from four copies of it.

With A_a the matrix of a region's channel a, I against J, the pass carries
T[a, b, c, d] = tr(A_a A_b^T A_c A_d^T) up the tree. Channels are scaled to T[a, a, a, a] = 1, which
by Hoelder's inequality keeps every entry within 1.
"""

import math
from typing import NamedTuple

import numpy as np

from convac.aliases import Array
from convac.structure.plan import Plan
from convac.theory.correlation.grams import UnitTree
from convac.theory.network import MIXED, SIDES
from convac.theory.scaled import absorb

MAX_BYTES, MAX_OPERATIONS = 1.5e9, 5e12
"""What a laptop can spare, and a minute or two of one core."""
_HARMLESS_CANCELLATION = 1e8
"""A fourth power that cancellation shrinks by no more than this keeps half of float64's digits."""
_OTHER_SCALE = 0.7
"""No power of two, so that a pass at this scale makes other rounding errors."""
_TOLERANCE = 1e-6
"""How far the entropies of two such passes may differ, in nats."""


class _Copies(NamedTuple):
    """T, for channels divided by `2 ** exponents`."""

    tensor: Array
    exponents: Array


def check_size(plan: Plan, sides: list[int]) -> None:
    """Refuse a pass that would not fit in memory, or would take minutes."""
    mixed = [sum(sides[region] == MIXED for region in level.regions) for level in plan.levels]
    widths = plan.pooled_widths()[1:]
    widest = max(width for width, count in zip(widths, mixed, strict=True) if count)
    held = 3 + min(len(plan.levels), math.log2(sum(mixed)))
    pairs = zip(mixed, widths, [*widths[1:], 1], strict=True)
    operations = sum(8 * count * max(width, above) ** 5 for count, width, above in pairs)
    check_cost(widest, 8 * held * widest**4, operations)


def check_cost(widest: int, memory: float, operations: float) -> None:
    """Refuse so many bytes or operations, if they are past the limits."""
    if memory > MAX_BYTES or operations > MAX_OPERATIONS:
        raise ValueError(
            f"at {widest} channels this partition needs {memory / 1e9:.2g} GB and {operations:.0e} "
            f"operations; the limits are {MAX_BYTES / 1e9} GB and {MAX_OPERATIONS:.0e}. "
            "A region against the rest needs far less: see region_entanglement"
        )


def renyi2(tree: UnitTree, sides: list[int]) -> float:
    """Return -log of the purity. `sides` says of each region whether it is on I, on J or mixed."""
    entropy, cancellation = _contract(tree, sides, 1.0)
    # Fourth powers magnify cancellation. Where there is some, see whether it reached the result:
    # another scale changes nothing but the rounding errors.
    if cancellation > _HARMLESS_CANCELLATION and not (
        abs(entropy - _contract(tree, sides, _OTHER_SCALE)[0]) < _TOLERANCE
    ):
        raise ValueError(
            "the model's signed weights cancel so nearly that float64 cannot give the entanglement "
            "of this partition; a region against the rest is less sensitive"
        )
    return max(0.0, entropy)


def _contract(tree: UnitTree, sides: list[int], scale: float) -> tuple[float, float]:
    """Return the entropy, and the most that any channel's fourth power lost by cancellation."""
    cancellation = 1.0
    size: dict[int, int] = {}  # visiting the largest child first leaves few tensors waiting
    for region in sorted(tree.children):
        size[region] = 1 + sum(size[child] for child in tree.children[region])

    def mixed_children(region: int) -> list[int]:
        return sorted((c for c in tree.children[region] if sides[c] == MIXED), key=size.__getitem__)

    path = [(tree.root, mixed_children(tree.root))]
    products: dict[int, _Copies] = {}
    while True:
        region, waiting = path[-1]
        if waiting:
            child = waiting.pop()
            path.append((child, mixed_children(child)))
            continue
        path.pop()
        copies = products.pop(region, None)
        if copies is None or any(sides[child] != MIXED for child in tree.children[region]):
            copies = _times(copies, _one_sided(tree, region, sides))
        copies = copies._replace(exponents=copies.exponents - math.log2(scale))
        copies, lost = _transferred(copies, tree.transfer[region] * scale)
        cancellation = max(cancellation, lost)
        if not path:
            last = float(copies.tensor.item())
            logarithm = math.log(last) if last > 0 else math.nan
            return -logarithm - 4 * math.log(2) * float(copies.exponents[0]), cancellation
        products[path[-1][0]] = _times(products.get(path[-1][0]), copies)


def _one_sided(tree: UnitTree, region: int, sides: list[int]) -> _Copies:
    """Return the product of the children that lie on one side, which needs only Gram matrices."""
    width = len(tree.gram[region])
    on_i, on_j = (
        tree.product([child for child in tree.children[region] if sides[child] == side], width)
        for side in SIDES
    )
    tensor = np.multiply.outer(on_i, on_i)
    tensor *= on_j[:, None, None, :]
    tensor *= on_j[:, :, None]
    # A zero channel is absent from every transfer matrix, so its exponent does not matter.
    return _Copies(tensor, np.zeros(width))


def _times(first: _Copies | None, second: _Copies) -> _Copies:
    if first is None:
        return second
    return _Copies(
        np.multiply(first.tensor, second.tensor, out=first.tensor),
        first.exponents + second.exponents,
    )


def _transferred(copies: _Copies, transfer: Array) -> tuple[_Copies, float]:
    matrix, exponents = absorb(transfer, copies.exponents)
    rows, columns = matrix.shape
    tensor = copies.tensor
    for _ in range(4):  # each turn maps the first index and makes it the last
        tensor = tensor.reshape(columns, -1).T @ matrix.T
    fourth_powers = tensor.ravel()[:: rows**3 + rows**2 + rows + 1]
    uncancelled = np.where(exponents > -np.inf, np.abs(matrix).sum(axis=1), 1) ** 4
    norms = np.maximum(fourth_powers, np.finfo(float).eps * uncancelled) ** 0.25
    lost = np.max(uncancelled / norms**4, where=exponents > -np.inf, initial=1)
    pairs = np.outer(1 / norms, 1 / norms).ravel()
    square = tensor.reshape(rows**2, rows**2)
    square *= pairs
    square *= pairs[:, None]
    return _Copies(square.reshape([rows] * 4), exponents + np.log2(norms)), float(lost)
