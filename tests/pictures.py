"""Colour pictures of a known distribution, which no tree over pixels could hold."""

import numpy as np

QUICK = {"members": 1, "steps": 10, "random_state": 0}
NOISE = 6
PATTERNS = np.random.default_rng(0).normal(0, 16, (3, 6, 6, 3))


def patterned(count=400, seed=0):
    """Return noisy sums of three patterns, and whether the first two have the same sign."""
    random = np.random.default_rng(seed)
    amounts = random.uniform(-1.7, 1.7, (count, 3))
    x = random.normal(128 + np.tensordot(amounts, PATTERNS, 1), NOISE)
    return x.round().clip(0, 255).astype(np.uint8), (amounts[:, :2].prod(1) > 0).astype(int)
