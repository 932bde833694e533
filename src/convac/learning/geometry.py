"""Learn a pooling geometry from data."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from convac.learning.dependence import affordable_rows, bin_count, pairwise_information, to_bins
from convac.learning.trees import balanced_windows, chow_liu_windows
from convac.structure.checks import integer, one_of
from convac.structure.geometry import Geometry

TREE_METHODS = ("balanced", "chow-liu")
MAX_LEARNED_PATCHES = 2**15
"""The dependence of every pair is held in memory: 4 GB at this limit."""


def learn_geometry(
    X: ArrayLike | pd.DataFrame,
    y: ArrayLike | None = None,
    *,
    method: str = "balanced",
    window: int = 4,
    patch: int = 1,
    categorical: bool | Sequence[bool] = False,
    seed: int = 0,
) -> Geometry:
    """Build a geometry from data, by pooling first the columns or pixels that depend most.

    Dependence is measured by the mutual information of each pair.

    Args:
        X: A table (a DataFrame of any column types, or (n, d)), or images ((n, h, w) or
            (n, h, w, channels)). NaN is a gap. Large data is measured on a sample of its rows.
        y: Class labels. With them, dependence within each class counts as well.
        method: "balanced" makes a layered tree of even windows, which allows skips and weight
            sharing. "chow-liu" follows the tree of the strongest pairs, and usually makes the
            better density model.
        window: The most regions in one window of a balanced tree.
        patch: For images, the side of a patch in pixels.
        categorical: Whether numbers are codes of unordered categories: for all columns, or each.
        seed: The seed of the row sample and of the search.

    >>> a, b = np.random.default_rng(0).normal(size=(2, 500))
    >>> geometry = learn_geometry(np.stack([a, b, a**2, -b], axis=1), window=2)
    >>> sorted(geometry.to_dict()["windows"][:2])
    [[0, 2], [1, 3]]
    """
    one_of("method", method, TREE_METHODS)
    window = integer("window", window, least=2)
    data = X if isinstance(X, pd.DataFrame) else np.asarray(X)
    shape = _grid(data.shape, integer("patch", patch))
    count = integer("the number of features", math.prod(shape), most=MAX_LEARNED_PATCHES)
    if np.shape(categorical) not in ((), (count,)):
        raise ValueError(
            f"categorical needs True, False, or one of them for each of {count} columns"
        )
    if y is not None and np.shape(y) != (len(data),):
        raise ValueError(f"y needs one label for each of {len(data)} rows, not {np.shape(y)}")

    random = np.random.default_rng(seed)
    rows = affordable_rows(len(data), count, random)
    table = data.iloc[rows] if isinstance(data, pd.DataFrame) else _as_table(data[rows], patch)
    columns = zip(table.items(), np.broadcast_to(categorical, count), strict=True)
    most = bin_count(len(rows), count)
    bins = np.stack([to_bins(column, most, unordered) for (_, column), unordered in columns], 1)
    strengths = pairwise_information(bins, None if y is None else pd.Series(np.asarray(y)[rows]))
    if method == "chow-liu":
        return Geometry.from_windows(chow_liu_windows(strengths), shape, name="chow-liu")
    return Geometry.from_windows(balanced_windows(strengths, window, random), shape, name="learned")


def _grid(shape: tuple[int, ...], patch: int) -> tuple[int, ...]:
    if not 2 <= len(shape) <= 4 or 0 in shape:
        raise ValueError(f"expected data of shape (n, d), (n, h, w) or (n, h, w, c), not {shape}")
    sides = shape[1:3]
    if any(side % patch for side in sides) or (patch > 1 and len(sides) == 1):
        raise ValueError(f"patch={patch} needs images whose sides it divides, not {shape}")
    return tuple(side // patch for side in sides)


def _as_table(data: NDArray[Any], patch: int) -> pd.DataFrame:
    """Return a column for each leaf: of an image, the mean of the values present in each patch."""
    if data.ndim > 2:
        count, height, width = data.shape[:3]
        cells = data.reshape(count, height // patch, patch, width // patch, -1)
        present = ~pd.isna(cells)
        with np.errstate(invalid="ignore"):
            data = np.where(present, cells, 0).sum((2, 4), np.float32) / present.sum((2, 4))
    return pd.DataFrame(data.reshape(len(data), -1), copy=False).infer_objects()
