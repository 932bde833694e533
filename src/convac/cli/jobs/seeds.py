"""Random seeds for a file that is worked through in batches."""

import itertools
from collections.abc import Iterator

import numpy as np


def seeds(seed: int) -> Iterator[int]:
    """Yield a seed for each batch. A small file's result is what Python gives for `seed`."""
    rng = np.random.default_rng(seed)
    return itertools.chain([seed], iter(lambda: int(rng.integers(2**32)), None))
