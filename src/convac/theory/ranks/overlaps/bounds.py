"""The separation rank of a network with overlaps, from all the methods of this package."""

import bisect

import numpy as np

from convac.aliases import Mask
from convac.theory.algebras import PRIME, ModularAlgebra
from convac.theory.network import Network, network_of
from convac.theory.ranks.grid import ACCEPTED_ERROR_CHANCE, MOST_SIZE, MOST_TRIALS, Measured
from convac.theory.ranks.overlaps.ceilings import monomial_bound, span_bound
from convac.theory.ranks.overlaps.circuit import Circuit, Sides, circuit_of
from convac.theory.ranks.overlaps.pieces import pieces_bound
from convac.theory.ranks.overlaps.values import Grid, Piece
from convac.theory.ranks.own import MOST_OWN_SIZE, own_algebra
from convac.theory.ranks.rank import Rank
from convac.theory.snapshot import Snapshot

_PIECE_WIDTH = 8
"""More channels than this make a piece dear to measure, and seldom raise so small a rank."""
_OWN_BUDGETS = 4
"""Overlaps put more regions on both sides, so a model's own grid may cost this many times more."""
_SPARE_LINES = 4
"""Random templates can be alike, so a sample takes this many times the lines that it needs."""


def without_overlaps(network: Network) -> Network:
    """Return the decomposable network inside this one: all weights but the centre taps' are zero.

    Averaged skips go too. Their decomposable rank counts the constant as one more feature, and on
    M templates it is none.
    """
    inner = network.architecture.replace(kernel=1)
    if inner.skip_pool == "average":
        inner = inner.replace(growth=0, skips=())
    return network.with_architecture(inner)


def overlapping_upper(network: Network, mask: Mask) -> tuple[int, str]:
    """Return the upper bound, and its method."""
    return _upper(circuit_of(network.plan), Sides(mask, network.plan.leaf_dimensions))


def overlapping_rank(network: Network, mask: Mask, inner: int, budget: float, seed: int) -> Rank:
    """Bound the rank on templates. `inner` is a lower bound for the network `without_overlaps`."""
    circuit, sides = circuit_of(network.plan), Sides(mask, network.plan.leaf_dimensions)
    (upper, limit), templates = _upper(circuit, sides), max(sides.dimensions)
    if not network.knows_features:
        return Rank(1, upper, "unknown features", limit, templates=templates)
    lower, method, known = inner, "centre taps", _measurable(network)
    if lower == upper or not budget or circuit is None or known is None:
        return Rank(lower, upper, method, limit, templates=templates)

    random, error_chance = np.random.default_rng(seed), None
    grid = _whole(known, circuit if known is network else Circuit(known.plan), sides)
    is_small = min(grid.shape) <= MOST_SIZE and grid.cost(*grid.shape) <= budget
    found = 1 if is_small else pieces_bound(_narrowed(known), sides, lower, budget, random)
    if found > lower:
        lower, method = found, "pieces"
    if lower < upper:
        found, chance = _measure(grid, (lower, upper), budget, random)
        error_chance = chance if known is network and lower <= found < upper else None
        if found > lower or error_chance is not None:
            lower, method = found, "grid"
    return Rank(lower, upper, method, limit, error_chance, templates=templates)


def own_overlapping_rank(model: Snapshot, mask: Mask, upper: int, budget: float, seed: int) -> int:
    """Bound the rank of a model's first output from below; 0 unless its features are one-hot."""
    if not model.has_indicators or not np.isfinite(model.weights).all():
        return 0
    network = network_of(model)
    if (circuit := circuit_of(network.plan)) is None:
        return 0
    grid = _whole(network, circuit, Sides(mask, network.plan.leaf_dimensions))
    shape = _sample(grid, min(upper, MOST_OWN_SIZE), _OWN_BUDGETS * budget)
    return grid.rank(*shape, own_algebra(model, seed)) if min(shape) else 0


def _narrowed(network: Network) -> Network:
    """Zero some channels. Widths that equal M stay so, for features that are added to them."""
    architecture = network.architecture
    most = max(_PIECE_WIDTH, architecture.features)
    return network.with_architecture(
        architecture.replace(widths=np.minimum(architecture.widths, most))
    )


def _upper(circuit: Circuit | None, sides: Sides) -> tuple[int, str]:
    """Return the least of the ceilings, and its name."""
    bounds = [(sides.full_rank, "templates")]
    if circuit and bounds[0][0] > 1:
        bounds += [(span_bound(circuit, sides), "spans")]
        bounds += [(monomial_bound(circuit, sides), "monomials")]
    return min(bounds, key=lambda bound: bound[0])


def _measurable(network: Network) -> Network | None:
    """Return as much of the network as has the same ranks with generic features as with its own.

    A first convolution hides which basis the features are, unless they skip it or it cannot read
    them all alike. The values of indicators are known.
    """
    architecture = network.architecture
    if not network.is_model or network.has_indicators:
        return network
    if not network.reads_templates:
        return None
    skips = [skip for skip in architecture.connections if skip[0] >= 0]
    if len(skips) == len(architecture.connections):
        return network
    return network.with_architecture(architecture.replace(growth=0, skips=skips))


def _whole(network: Network, circuit: Circuit, sides: Sides) -> Grid:
    """Return the matrix of the output itself, with every patch free."""
    output = Piece((len(circuit.gates) - 1,), sides.patches[0] | sides.patches[1])
    return Grid(network, circuit, sides, output)


def _sample(grid: Grid, rank: int, budget: float) -> tuple[int, int]:
    """Return the rows and columns with which to show a rank, or as many as the budget allows."""

    def shape(size: int) -> tuple[int, int]:
        return min(size, grid.shape[0]), min(size, grid.shape[1])

    sizes = range(1, min(_SPARE_LINES * rank, MOST_SIZE) + 1)
    return shape(bisect.bisect(sizes, budget, key=lambda size: grid.cost(*shape(size))))


def _measure(
    grid: Grid, bounds: tuple[int, int], budget: float, random: np.random.Generator
) -> Measured:
    """Measure the whole matrix, or else a sample. A sample's rank is only ever a lower bound."""
    lower, upper = bounds
    if grid.cost(*grid.shape) > budget:
        shape = _sample(grid, upper, budget)
        return Measured(
            grid.rank(*shape, ModularAlgebra(random)) if min(shape) > lower else 0, None
        )
    found, error_chance = 0, 1.0
    for _ in range(MOST_TRIALS):
        found = max(found, grid.rank(*grid.shape, ModularAlgebra(random)))
        # Were the rank higher, each draw would be a root of a minor of order found + 1.
        error_chance *= (found + 1) * grid.degree / PRIME
        if found == upper or error_chance <= ACCEPTED_ERROR_CHANCE:
            return Measured(found, error_chance)
    return Measured(found, None)
