"""Decide whether samples are a table or images, and infer their encoding."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convac.data.encodings.encoding import Encoding, Samples
from convac.data.encodings.image import ImageEncoding, as_pixels, some_of
from convac.data.encodings.table import TableEncoding

_LEAST_SIDE = 16
"""From this size on, an array is a picture, whose edges may well be fainter than its middle."""
_NARROW = 3
"""A slice of a smaller array that spans this many times less than the whole has its own scale."""


def infer_encoding(
    X: Samples,
    bins: int = 32,
    types: Mapping[Any, str] | None = None,
    *,
    in_order: bool = False,
    as_images: bool | None = None,
    pixel_bins: int | None = None,
) -> Encoding:
    """Return the encoding of a table, or of (n, h, w) or (n, h, w, channels) images.

    Args:
        X: The training samples. An array whose axes have their own scales is a table of its cells.
        bins: About how many levels a column of numbers or dates is cut into.
        types: What some columns are, by name or position; see `infer_column`.
        in_order: Make the leaves follow the columns. By default they are sorted by name, so that a
            fit does not depend on the order of the columns.
        as_images: Whether an array of more than two axes holds images; None to go by its values.
        pixel_bins: The same for pixels. Without it they are standardised, and have no levels.

    >>> import pandas as pd
    >>> table = pd.DataFrame({"size": [1.5, 9.0, None], "colour": ["Red", "blue", " Red"]})
    >>> infer_encoding(table).encode(table).tolist()
    [[0.0, 0.0], [1.0, 1.0], [0.0, nan]]
    """
    if X.ndim > 4 or 0 in X.shape:
        raise ValueError(
            f"expected samples of shape (n, d), (n, h, w) or (n, h, w, c), not {X.shape}"
        )
    if X.ndim > 2 and as_images is None:
        as_images = not _has_own_scales(as_pixels(np.asarray(X)))
    if X.ndim == 2 or not as_images:
        return TableEncoding.of(X, bins, types or {}, in_order)
    if types:
        raise ValueError(f"types= is for the columns of a table, not for images: {types!r:.80}")
    return ImageEncoding.of(np.asarray(X), pixel_bins)


def _has_own_scales(X: NDArray[Any]) -> bool:
    """Whether the slices along some axis measure different things, as a weather log's do."""
    some = some_of(X)
    for axis in range(1, X.ndim) if X.dtype != np.uint8 else ():
        slices = np.sort(np.moveaxis(some, axis, 0).reshape(X.shape[axis], -1))  # NaN sorts last
        last = np.maximum((slices == slices).sum(1, keepdims=True) - 1, 0)
        ranks = last * np.arange(5) // 4
        low, lower, _, upper, high = np.take_along_axis(slices, ranks, 1).T.astype(np.float64)
        low, high = low[upper > lower], high[upper > lower]  # a blank margin tells nothing
        if not len(low) or (low.min() >= 0 and high.max() <= 1):
            continue
        is_narrow = _NARROW * (high - low).min() < high.max() - low.min()
        if low.max() > high.min() or (is_narrow and min(X.shape[1:3]) < _LEAST_SIDE):
            return True
    return False
