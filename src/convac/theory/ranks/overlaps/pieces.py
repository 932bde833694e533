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
from collections.abc import Iterator

import numpy as np

from convac.structure.plan import Plan, Step
from convac.structure.steps import EMPTY
from convac.theory.algebras import ModularAlgebra
from convac.theory.network import Network
from convac.theory.ranks.overlaps.circuit import Circuit, Sides, members
from convac.theory.ranks.overlaps.values import Grid, Piece

_SIZES = (16, 256, 1024, 4096)
"""The most rows and columns of a piece. Small ones leave out more patches, and cost less."""
_TAP_COST = 60
"""The cost of writing out one input of a gate, or of sorting one patch of a factor."""


def pieces_bound(
    network: Network, sides: Sides, lower: int, budget: float, random: np.random.Generator
) -> int:
    """Return the best product of pieces' ranks within the budget, or `lower` if that is higher."""
    plan, designs = network.plan, []
    taps = sum(len(step.weights.index) * (3 + _taps(step)) for step in plan.steps)
    spare = budget / 2
    for axes, count in _choices(network):
        if (spare := spare - _TAP_COST * taps) < 0:
            break
        circuit = Circuit(_with_taps(network, axes, count))
        for layer in circuit.layers[count - 1 : count + 1]:
            factors = [at for at in layer if sides.is_mixed(circuit.gates[at].patches)]
            if min(sides.counts(circuit.patches_of(factors))) <= lower:
                continue
            for size in (size for size in _SIZES if 64 * size**2 <= budget):
                spare -= (
                    _TAP_COST * sum(circuit.gates[at].patches.bit_count() for at in factors) / 4
                )
                pieces = list(_pieces(circuit, sides, factors, size))
                most = math.prod(min(sides.counts(piece.free)) for piece in pieces)
                designs.append((most, circuit, pieces))

    spare = max(spare, 0) + budget / 2
    ranks: dict[object, int] = {}
    for most, circuit, pieces in sorted(designs, key=lambda design: -design[0]):
        product = 1
        for piece in pieces:
            if product * most <= lower or spare < 0:
                break
            grid = Grid(network, circuit, sides, piece)
            spare -= 4 * _TAP_COST * len(grid.gates)
            if (form := grid.form) not in ranks and (cost := grid.cost(*grid.shape)) <= spare:
                spare -= cost
                ranks[form] = max(1, grid.rank(*grid.shape, ModularAlgebra(random)))
            product, most = product * ranks.get(form, 1), most // min(grid.shape)
        lower = max(lower, product)
    return lower


def _taps(step: Step) -> int:
    return 1 if step.neighbours is None else step.neighbours.shape[1]


def _choices(network: Network) -> Iterator[tuple[tuple[int, ...], int]]:
    """Yield the axes along which to keep taps, and in how many of the first convolutions."""
    architecture = network.architecture
    axes = tuple(axis for axis, side in enumerate(architecture.geometry.shape) if side > 1)
    ends = range(architecture.block_size, architecture.convolutions + 1, architecture.block_size)
    for count in dict.fromkeys([1, *ends]):
        yield from ((kept, count) for kept in dict.fromkeys([*zip(axes), axes]))


def _with_taps(network: Network, axes: tuple[int, ...], count: int) -> Plan:
    """Keep the taps along some axes in the first `count` convolutions, and all the centre taps."""
    geometry, numbers = network.architecture.geometry, itertools.count()
    levels, regions = [], np.arange(network.plan.leaves)
    for level in network.plan.levels:
        link, steps = level.first_link, []
        positions = regions[link.rows] - geometry.regions.level_start[link.source]
        coordinates = np.array(np.unravel_index(positions, geometry.grids[link.source]))
        for step in link.steps:
            free = axes if next(numbers) < count else ()
            if step.neighbours is not None:
                fixed = np.delete(coordinates, free, axis=0)
                is_kept = (fixed[:, step.neighbours] == fixed[..., None]).all(axis=0)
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
