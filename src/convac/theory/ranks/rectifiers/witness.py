"""Explicit weights that reach a rank."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, final

import numpy as np
from numpy.typing import NDArray

from convac.structure.checks import MAX_WEIGHTS, integer
from convac.structure.regions import Indices
from convac.theory.ranks.rectifiers.trees import WindowTree
from convac.theory.ranks.rectifiers.wiring import Wiring
from convac.theory.text import readable


class Construction(NamedTuple):
    """A rank that some weights reach, why they do, and how to write them."""

    rank: int
    method: str
    reason: str
    write: Callable[[Wiring], None]


def largest_of_two(rank: int, method: str, write: Callable[[Wiring], None]) -> Construction:
    """Describe weights that give h = B - max(u, v), for a u that I sets and a v that J sets.

    Let both take the same `rank` values, all below B, and sort them. Row u less the next row is
    not zero in column u, and is zero after it. With the last row, that is a triangle: full rank.
    """
    reason = (
        "h is a constant less max(u, v), where I sets u and J sets v, each to any of "
        f"{readable(rank)} values. The differences of its rows form a triangle."
    )
    return Construction(rank, method, reason, write)


@final
class Witness:
    """Weights, for one-hot features, that give every output a rank of at least `Rank.lower`.

    They are written when first asked for.

    >>> import convac
    >>> network = convac.Architecture(convac.Geometry.sequence(4), activation="relu", pool="max")
    >>> witness = convac.separation_rank(network, "left-right").witness
    >>> model = convac.ConvAC(witness.architecture, "one-hot")
    >>> model.set_weights(witness.weights, witness.biases)
    >>> int(np.linalg.matrix_rank(convac.grid_tensor(model, witness.templates).reshape(4, 4)))
    4

    Attributes:
        architecture: The network.
        reason: Why the weights have that rank, in a sentence or two.
        templates: The values that each patch takes, as `grid_tensor` wants them.
    """

    def __init__(self, tree: WindowTree, construction: Construction, templates: int) -> None:
        self.architecture, self.reason = tree.architecture, construction.reason
        self.templates: Indices = np.arange(templates)
        self._tree, self._write = tree, construction.write

    @property
    def weights(self) -> NDArray[np.float32]:
        """The weights, laid out as `plan.blocks` says."""
        return self._wiring.weights

    @property
    def biases(self) -> NDArray[np.float32] | None:
        """The biases; None for a network that has none."""
        return self._wiring.biases if self.architecture.has_bias else None

    @cached_property
    def _wiring(self) -> Wiring:
        integer("the number of weights", self.architecture.plan.weight_count, most=MAX_WEIGHTS)
        wiring = Wiring(self._tree)
        self._write(wiring)
        return wiring

    def __repr__(self) -> str:
        return f"Witness({self.reason})"
