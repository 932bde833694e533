"""The Gram matrices at a network's bonds, by which truncation ranks channels.

`in_features` finds them in the features' inner product, and `on_samples` as means over samples.
Both walk up the network and record what each convolution reads. The gradient in that is what the
rest of the network multiplies it by.
"""

from typing import NamedTuple, final

import numpy as np
import torch
from torch import Tensor

from convac.aliases import Array
from convac.structure.plan import Weights


class BondGrams(NamedTuple):
    """Gram matrices of the channels that each matrix of a block reads, and of what they multiply.

    Both are (matrices, r, r). A change of the channels costs a squared relative error of about
    the trace of `outside` times the Gram matrix of the change.
    """

    inside: Array
    outside: Array


Place = tuple[int, int]
"""A block's number, and which child of its cores is meant: 0 unless they are full."""


class Reading(NamedTuple):
    """What a convolution reads of one child: `values`, scaled by the exponentials of `logs`."""

    weights: Weights
    child: int
    values: Tensor
    logs: Tensor


@final
class Totals(dict[Place, Array]):
    """Adds up (regions, ...) figures over each matrix's uses, as (figures, matrices, ...)."""

    def add(self, reading: Reading, *figures: Tensor) -> None:
        (block, index), stacked = reading.weights, torch.stack(figures)
        if (place := (block.number, reading.child)) not in self:
            self[place] = np.zeros((len(figures), block.matrices, *stacked.shape[2:]))
        torch.from_numpy(self[place]).index_add_(1, torch.tensor(index), stacked)
