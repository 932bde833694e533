"""Hiding values on purpose, to see how a model copes."""

import numpy as np
import pandas as pd

from convac.aliases import Floats, Mask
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
