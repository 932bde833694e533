"""Hiding values on purpose, to see how a model copes."""

import numpy as np
import pandas as pd

from convac.data.files.arrays import Array
from convac.structure.checks import one_of

PATTERNS = ("random", "rectangle")


def mask(
    X: pd.DataFrame | Array, share: float, rng: np.random.Generator, pattern: str = "random"
) -> pd.DataFrame | Array:
    """Return `X` with a `share` of its cells or pixels missing. A pixel loses all its colours.

    "random" hides each by itself; "rectangle" hides one rectangle of that area in each image.
    Random numbers are drawn row by row, so hiding a table in chunks hides the same values.

    >>> int(np.isnan(mask(np.ones((1, 4, 4)), 0.25, np.random.default_rng(0), "rectangle")).sum())
    4
    """
    one_of("pattern", pattern, PATTERNS)
    if not 0 <= share <= 1:
        raise ValueError(f"the share to hide must lie between 0 and 1, not {share}")
    if pattern == "rectangle" and X.ndim < 3:
        raise ValueError("rectangles can be hidden only in images: use the pattern 'random'")
    if not share:
        return X
    if pattern == "rectangle":
        hidden = _rectangles(len(X), X.shape[1], X.shape[2], share, rng)
    else:
        hidden = rng.random(X.shape[:3], np.float32) < share
    if isinstance(X, pd.DataFrame):
        return X.mask(hidden)
    return np.where(hidden[..., None] if X.ndim == 4 else hidden, np.float32("nan"), X)


def _rectangles(
    count: int, height: int, width: int, share: float, rng: np.random.Generator
) -> Array:
    stretch, top, left = rng.random((count, 3)).T[..., None]
    # Up to twice as tall, or as wide, as the image's own shape, as far as that fits.
    tall = np.clip(np.sqrt(share) * 2 ** (stretch - 0.5), share, 1)
    rows = np.maximum(1, np.round(tall * height))
    columns = np.minimum(width, np.round(share * height * width / rows))

    def span(size: int, length: Array, place: Array) -> Array:
        offset = np.arange(size) - np.floor(place * (size - length + 1))
        return np.asarray((offset >= 0) & (offset < length))

    return np.asarray(span(height, rows, top)[:, :, None] & span(width, columns, left)[:, None, :])
