"""Hide values at random, so that a model learns to do without them."""

import numpy as np

from convac.aliases import Floats, Inputs


def hide(x: Inputs, shares: Floats, random: np.random.Generator) -> Inputs:
    """Return `x` with each value of sample `i` NaN with probability `shares[i]`, to 1/256.

    The channels of (n, h, w, channels) images go missing together.
    """
    shape = x.shape[:3] + (1,) * (x.ndim - 3)
    count = int(np.prod(shape))
    noise = random.bit_generator.random_raw(-(-count // 8)).view(np.uint8)[:count].reshape(shape)
    limits = (256 * shares).clip(max=255).astype(np.uint8).reshape(-1, *[1] * (x.ndim - 1))
    kept = (noise >= limits).astype(np.float32)
    with np.errstate(invalid="ignore"):
        return x * (kept / kept)  # 0 / 0 is NaN: several times faster than a branch per value
