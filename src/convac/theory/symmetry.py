"""The reorderings of the input that weight sharing hides from a network."""

import itertools
from collections.abc import Iterator

import numpy as np

from convac.structure.plan import Plan
from convac.structure.regions import Indices
from convac.theory.network import Network


def invariances(network: Network) -> list[str]:
    """Say what the network cannot tell apart, whatever its weights.

    An architecture is taken with one representation for all patches, as `ConvAC` builds it.
    """
    architecture, plan = network.architecture, network.plan
    if architecture.sharing != "full" or (network.is_model and not network.shared_features):
        return []
    # A full core, and a chain's transition, treat each place in a window in its own way.
    if plan.leaves == 1 or plan.has_full_cores or architecture.is_recurrent:
        return []
    if not plan.is_decomposable:  # so do the taps of a wider kernel
        return []
    moves = [name for name, order in _moves(architecture.geometry.shape) if _is_blind(plan, order)]
    sentences = []
    if architecture.geometry.is_tree:
        sentences.append(
            "Full sharing makes the network blind to the order of like regions within a window; "
            "sharing by window does not."
        )
    if moves:
        listed = " or ".join(filter(None, [", ".join(moves[:-1]), moves[-1]]))
        sentences.append(f"The outputs do not change when the grid of patches is {listed}.")
    return sentences


def _moves(shape: tuple[int, ...]) -> Iterator[tuple[str, Indices]]:
    grid = np.arange(np.prod(shape)).reshape(shape)
    flips = ["flipped front to back", "flipped top to bottom", "flipped left to right"]
    for axis, name in enumerate(flips[-len(shape) :] if len(shape) > 1 else ["reversed"]):
        if shape[axis] > 1:
            yield name, np.flip(grid, axis).ravel()
    if len(shape) == 2 and shape[0] == shape[1]:
        yield "transposed", grid.T.ravel()


def _is_blind(plan: Plan, order: Indices) -> bool:
    """Whether a fully shared network computes the same expression of the reordered patches."""
    names: dict[object, int] = {}
    fresh = itertools.count(plan.leaves)

    def expression(below: list[int]) -> int:
        for number, level in enumerate(plan.levels):
            children = [below[row] for row in level.first_link.rows.tolist()]
            below = []
            for row, splits in enumerate(level.windows_by_region()):
                windows = tuple(frozenset(children[edge] for edge in split) for split in splits)
                # The weights that blend a region's splits are its own.
                key = number, windows, row if len(splits) > 1 else None
                below.append(names.setdefault(key, next(fresh)))
        return below[0]

    return expression(list(range(plan.leaves))) == expression(order.tolist())
