"""A lower bound for chains that share their weights: a shift register that forbids one pattern.

Let h be 1 unless two patches at a distance s both hold template 1. That tests every pair at one
offset, so the argument of `pairs` applies, with T = 2.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from convac.theory.ranks.rectifiers.pairs import unlinked_pairs
from convac.theory.ranks.rectifiers.trees import PatchSides, WindowTree
from convac.theory.ranks.rectifiers.wiring import Wiring
from convac.theory.ranks.rectifiers.witness import Construction

_OTHER_CHANNELS = 3
"""Besides the s patches before it: the newest patch, a new alarm, and an earlier alarm."""
_LONGEST = 64
"""Each distance takes a pass over the chain."""


def forbidden_pairs(tree: WindowTree, sides: PatchSides) -> Iterator[Construction]:
    """Yield a construction for each distance that the width has room for."""
    patches = [child for window in tree.windows.values() for child in window if child < len(sides)]
    # No convolution follows the last pooling, so nothing tests the last patch.
    order = [sides[patch] for patch in patches[:-1]]
    if tree.averages:  # no mean follows the first patch's emission, so it has another scale
        order[0] = None
    for distance in range(1, min(tree.width(tree.root) - _OTHER_CHANNELS, _LONGEST) + 1):
        ends = unlinked_pairs([(at - distance, at) for at in range(distance, len(order))], order)
        reason = (
            f"h is 1 unless two patches {distance} apart both hold template 1. On {len(ends):,} "
            "such pairs across the partition, that is a Kronecker product of matrices of rank 2."
        )
        yield Construction(2 ** len(ends), "shift register", reason, partial(_write, distance))


def pooled_digits(templates: int, wiring: Wiring) -> None:
    """Make h the maximum or the sum of the patches' digits, counted from 1."""
    emission, transition, _ = _matrices(wiring)
    emission[0, :templates] = wiring.tree.gain(wiring.tree.root) * np.arange(1, templates + 1)
    transition[0, 0] = wiring.tree.gain(wiring.tree.root)
    wiring.output({0: 1})


def _write(distance: int, wiring: Wiring) -> None:
    """Write channel 0 from each patch, and the others from the state: pooling joins them."""
    emission, transition, biases = _matrices(wiring)
    gain, new, earlier = wiring.tree.gain(wiring.tree.root), distance + 1, distance + 2
    emission[0, 1] = gain
    transition[np.arange(1, new), np.arange(distance)] = gain
    # A new alarm sounds only if none has, so the two add up to 0 or 1.
    transition[new, [0, distance, new, earlier]], biases[new] = (gain, gain, -gain, -gain), -gain
    transition[earlier, [new, earlier]] = gain
    wiring.output({new: -1, earlier: -1}, 1)


def _matrices(wiring: Wiring) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the emission, the transition and the transition's biases."""
    emission, transition, _ = wiring.plan.blocks
    biases = wiring.biases[transition.bias_offset :]
    return emission.of(wiring.weights)[0], transition.of(wiring.weights)[0], biases
