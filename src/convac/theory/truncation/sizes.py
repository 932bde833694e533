"""Share out weights among the layers by their spectra."""

from collections.abc import Sequence

import numpy as np

from convac.aliases import Array
from convac.structure.regions import Indices


def removal_order(gains: Sequence[Array], prices: Array) -> Indices:
    """Return the layers that lose one channel after another, cheapest in error per weight first.

    Args:
        gains: For each layer, the squared error that each of its channels saves. The first stays.
        prices: For each layer, the weights that one channel costs.

    >>> removal_order([np.array([9, 4, 1]), np.array([9, 3])], np.array([1, 2])).tolist()
    [0, 1, 0]
    """
    pairs = zip(gains, prices, strict=True)
    losses = [np.maximum.accumulate(own[:0:-1] / price) for own, price in pairs]
    layers = np.repeat(np.arange(len(losses)), [*map(len, losses)])
    return layers[np.argsort(np.concatenate(losses), kind="stable")]
