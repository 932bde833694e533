"""Hiding values on purpose, to teach a model to do without them or to see how it copes."""

import numpy as np
import pandas as pd

from convac.aliases import Floats, Inputs, Mask
from convac.data.encodings.encoding import Samples
from convac.structure.checks import one_of

PATTERNS = ("random", "rectangle")


def hidden_cells(
    shape: tuple[int, ...], share: float, rng: np.random.Generator, pattern: str = "random"
) -> Mask:
    """Return a mask of a `share` of the (n, columns) cells or (n, height, width) pixels.

    "random" hides each by itself; "rectangle" hides one rectangle of that area in each image.
    Random numbers are drawn row by row, so hiding a table in chunks hides the same values.

    >>> int(hidden_cells((1, 4, 4), 0.25, np.random.default_rng(0), "rectangle").sum())
    4
    """
    one_of("pattern", pattern, PATTERNS)
    if not 0 <= share <= 1:
        raise ValueError(f"the share to hide must lie between 0 and 1, not {share}")
    if pattern == "rectangle" and len(shape) < 3:
        raise ValueError("rectangles can be hidden only in images: use the pattern 'random'")
    if pattern == "rectangle" and share:
        return _rectangles(shape[0], shape[1], shape[2], share, rng)
    return rng.random(shape, np.float32) < share if share else np.zeros(shape, bool)


def mask(X: Samples, share: float, rng: np.random.Generator, pattern: str = "random") -> Samples:
    """Return `X` with gaps at its `hidden_cells`. A pixel loses all its colours."""
    hidden = hidden_cells(X.shape[:3], share, rng, pattern)
    if isinstance(X, pd.DataFrame):
        return X.mask(hidden)
    return np.where(hidden[..., None] if X.ndim == 4 else hidden, np.float32("nan"), X)


def hide(x: Inputs, shares: Floats, random: np.random.Generator) -> Inputs:
    """Return `x` with each value of sample `i` NaN with probability `shares[i]`, to 1/256.

    This is the fast way for training batches, whose samples each lose another share.
    The channels of (n, h, w, channels) images go missing together.
    """
    shape = x.shape[:3] + (1,) * (x.ndim - 3)
    count = int(np.prod(shape))
    noise = random.bit_generator.random_raw(-(-count // 8)).view(np.uint8)[:count].reshape(shape)
    limits = (256 * shares).clip(max=255).astype(np.uint8).reshape(-1, *[1] * (x.ndim - 1))
    kept = (noise >= limits).astype(np.float32)
    with np.errstate(invalid="ignore"):
        return x * (kept / kept)  # 0 / 0 is NaN: several times faster than a branch per value


def _rectangles(
    count: int, height: int, width: int, share: float, rng: np.random.Generator
) -> Mask:
    stretch, top, left = rng.random((count, 3)).T[..., None]
    # Up to twice as tall, or as wide, as the image's own shape, as far as that fits.
    tall = np.clip(np.sqrt(share) * 2 ** (stretch - 0.5), share, 1)
    rows = np.maximum(1, np.round(tall * height))
    columns = np.minimum(width, np.round(share * height * width / rows))

    def span(size: int, length: Floats, place: Floats) -> Mask:
        offset = np.arange(size) - np.floor(place * (size - length + 1))
        return np.asarray((offset >= 0) & (offset < length))

    return np.asarray(span(height, rows, top)[:, :, None] & span(width, columns, left)[:, None, :])
