"""A lower bound for large networks: make the output a product of small, independent pieces.

Let every convolution above some layer pass on the first channel of its centre tap, and nothing
else. The output is then the product of the first channels of that layer, its *factors*. Those of
one side only scale rows or columns. Now hold some patches at one template, so that the others fall
into pieces, no two of which meet in a factor that depends on both sides. What is left of the matrix
is the Kronecker product of the pieces' matrices, so their ranks multiply. Keeping to the taps along
one axis makes the pieces smaller, and so more.

None of this sets one use of a shared matrix apart from another. A piece's rank says that some minor
is not zero, as a polynomial in the weights, so almost all weights give every piece its rank at
once. That is why the bound holds for every sharing, and why like pieces are measured once.
"""

import dataclasses
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from convac.structure.plan import Plan
from convac.structure.steps import EMPTY
from convac.theory.algebras import ModularAlgebra
from convac.theory.network import Network
from convac.theory.ranks.grid import MOST_SIZE
from convac.theory.ranks.overlaps.circuit import Circuit, Sides, members
from convac.theory.ranks.overlaps.values import Grid, Piece

_TAP_COST = 60
"""The cost of writing out one input of a gate, in the unit of budgets."""
_PATCH_COST, _GATE_COST = 15, 240
"""That of sorting one patch of a factor into its piece, and of naming one gate of a piece."""
_ENTRY_COST = 400
"""A piece's grid has the budget over this many entries, which leaves room for a few of them."""


class Factorisation(NamedTuple):
    """Independent pieces, whose ranks multiply to a lower bound."""

    circuit: Circuit
    factors: list[int]
    pieces: list[Piece]


class _Taps(NamedTuple):
    """The taps that are kept besides the centre's: in the first convolutions, along some axes."""

    axes: tuple[int, ...]
    convolutions: int
    reach: int
    """How far from the centre."""


def pieces_bound(
    network: Network, sides: Sides, lower: int, budget: float, random: np.random.Generator
) -> int:
    """Return the best product of pieces' ranks within the budget, or `lower` if that is higher."""
    size = 1 << max(1, min(math.isqrt(int(budget / _ENTRY_COST)), MOST_SIZE).bit_length() - 1)
    # Small pieces cost less. Large ones are sampled, and fill their grids more surely.
    limits = dict.fromkeys([max(2, math.isqrt(size)), size, size**2])

    def best_case(pieces: list[Piece]) -> int:
        """Return the product if every piece has full rank."""
        return math.prod(min(size, *sides.counts(piece.free)) for piece in pieces)

    found = factorisations(network, sides, list(limits), lower, budget / 2)
    ranks: dict[object, int] = {}
    for circuit, _, pieces in sorted(found, key=lambda each: -best_case(each.pieces)):
        product, rest = 1, best_case(pieces)
        for piece in pieces:
            if product * rest <= lower or budget < 0:
                break
            grid = Grid(network, circuit, sides, piece)
            rows, columns = (min(size, count) for count in grid.shape)
            budget -= _GATE_COST * len(grid.gates)
            if (form := grid.form) not in ranks and (cost := grid.cost(rows, columns)) <= budget:
                budget -= cost
                ranks[form] = max(1, grid.rank(rows, columns, ModularAlgebra(random)))
            product, rest = product * ranks.get(form, 1), rest // min(rows, columns)
        lower = max(lower, product)
    return lower


def factorisations(
    network: Network, sides: Sides, limits: Sequence[int], lower: int, budget: float
) -> Iterator[Factorisation]:
    """Yield those that might pass `lower`, from the first layer up, until the budget is spent.

    Each of the `limits` is tried as the most rows and columns of a piece. The first layer is
    always tried along each axis, which takes time linear in the number of patches.
    """
    inputs = sum(len(step.weights.index) * (3 + step.taps) for step in network.plan.steps)
    for taps in _choices(network):
        count = taps.convolutions
        if (budget := budget - _TAP_COST * inputs) < 0 and (count > 1 or len(taps.axes) > 1):
            return
        circuit = Circuit(_with_taps(network, taps))
        for layer in circuit.layers[count - 1 : count + 1]:
            factors = [at for at in layer if sides.is_mixed(circuit.gates[at].patches)]
            if min(sides.counts(circuit.patches_of(factors))) > lower:
                reach = sum(circuit.gates[at].patches.bit_count() for at in factors)
                budget -= _PATCH_COST * reach * len(limits)
                for limit in limits:
                    yield Factorisation(
                        circuit, factors, list(_pieces(circuit, sides, factors, limit))
                    )
            if budget < 0:
                break


def _choices(network: Network) -> Iterator[_Taps]:
    """Yield the taps to keep, from the fewest convolutions up."""
    architecture = network.architecture
    axes = tuple(axis for axis, side in enumerate(architecture.geometry.shape) if side > 1)
    if architecture.kernel > 3:  # nearer taps make smaller pieces, and so more
        yield from (_Taps(kept, 1, reach=1) for kept in zip(axes))
    ends = range(architecture.block_size, architecture.convolutions + 1, architecture.block_size)
    for count in dict.fromkeys([1, *ends]):
        for kept in dict.fromkeys([*zip(axes), axes]):
            yield _Taps(kept, count, architecture.kernel)


def _with_taps(network: Network, taps: _Taps) -> Plan:
    """Return the plan in which all other taps have weight zero."""
    geometry, numbers = network.architecture.geometry, itertools.count()
    levels, regions = [], np.arange(network.plan.leaves)
    for level in network.plan.levels:
        link, steps = level.first_link, []
        positions = regions[link.rows] - geometry.regions.level_start[link.source]
        coordinates = np.array(np.unravel_index(positions, geometry.grids[link.source]))
        for step in link.steps:
            reach = np.zeros((len(coordinates), 1, 1), int)
            reach[list(taps.axes)] = taps.reach * (next(numbers) < taps.convolutions)
            if step.neighbours is not None:
                offsets = coordinates[:, step.neighbours] - coordinates[..., None]
                is_kept = (np.abs(offsets) <= reach).all(axis=0)
                step = step._replace(neighbours=np.where(is_kept, step.neighbours, EMPTY))
            steps.append(step)
        levels.append(level._replace(links=(link._replace(steps=tuple(steps)),)))
        regions = level.regions
    return dataclasses.replace(network.plan, levels=tuple(levels))


def _pieces(circuit: Circuit, sides: Sides, factors: list[int], size: int) -> Iterator[Piece]:
    """Grow pieces of at most `size` rows and columns, one by one, from the patches still unused."""
    unused = sides.patches[0] | sides.patches[1]
    patches = {at: list(members(circuit.gates[at].patches & unused)) for at in factors}
    readers = defaultdict(list)
    for factor, those in patches.items():
        for patch in those:
            readers[patch].append(factor)
    for seed in factors:
        if not sides.is_mixed(circuit.gates[seed].patches & unused):
            continue
        free, counts, reached, waiting = 0, [1, 1], {seed}, deque([seed])
        while waiting:
            # The patches that most factors read are those nearest to the other side.
            for patch in sorted(patches[waiting.popleft()], key=lambda at: -len(readers[at])):
                side, dimension = sides.patches[1] >> patch & 1, sides.dimensions[patch]
                if (unused & ~free) >> patch & 1 and counts[side] * dimension <= size:
                    free |= 1 << patch
                    counts[side] *= dimension
                    waiting += [factor for factor in readers[patch] if factor not in reached]
                    reached.update(readers[patch])
        if sides.is_mixed(free):
            unused &= ~circuit.patches_of(reached)
            yield Piece(tuple(sorted(reached)), free)
