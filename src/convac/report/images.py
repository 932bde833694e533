"""Figures of images: those that a density model draws, and those that it completes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from numpy.typing import ArrayLike, NDArray

from convac.report.style import SKY, WIDTH, canvas
from convac.report.subjects import Subject
from convac.structure.checks import integer

_MOST_IMAGES = 1024
_ACROSS = 8


def samples(model: Subject, count: int = 24, *, seed: int = 0, ax: Axes | None = None) -> Axes:
    """Draw new images from a `ConvACDensity` or a `ConvACImputer`."""
    shape, count = _schema(model).shape, integer("count", count, most=_MOST_IMAGES)
    across = min(count, max(_ACROSS, math.isqrt(count)))
    drawn = model.sample(count, seed).reshape(count, *shape).astype(float)
    ax = tiles(model, [drawn[at : at + across] for at in range(0, count, across)], ax)
    ax.set_title("Samples")
    return ax


def completions(
    model: Subject,
    X: ArrayLike,
    originals: ArrayLike | None = None,
    *,
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draw up to eight images with their gaps in blue, their mean completion, and a random one."""
    schema = _schema(model)
    given = schema.accept(X)[:_ACROSS]
    if not np.isnan(given).any():
        raise ValueError("these images have nothing to complete: mark missing pixels with NaN")
    rows = {} if originals is None else {"Original": schema.accept(originals)[: len(given)]}
    rows |= {
        "Given": given,
        "Mean": model.impute(given, "mean"),
        "A draw": model.impute(given, "sample", seed),
    }
    ax = tiles(model, list(rows.values()), ax)
    ax.set_yticks(np.arange(len(rows)) + 0.5, list(rows), fontsize="small")
    ax.set_title("Completions")
    return ax


def _schema(model: Subject) -> Any:
    if not getattr(getattr(model, "schema_", None), "pixel", None):
        raise ValueError(f"this figure needs a density model fitted to images, not {model!r:.50}")
    return model.schema_


def tile_extent(left: int, top: int) -> tuple[float, float, float, float]:
    """Return where `imshow` draws a tile, with a margin around it."""
    return left + 0.03, left + 0.97, top + 0.97, top + 0.03


def tiles(model: Subject, rows: Sequence[NDArray[Any]], ax: Axes | None, across: int = 0) -> Axes:
    """Draw rows of (h, w, channels) images: in colour if they have three channels, else in grey.

    `across` leaves room for more tiles in a row than there are images.
    """
    schema, across = model.schema_, across or len(rows[0])
    tall = schema.shape[0] / schema.shape[1]
    ax = canvas(ax, min(WIDTH * 0.9 / across * tall, 1.5) * len(rows) + 0.4)
    for top, row in enumerate(rows):
        for left, image in enumerate(row):
            shade = ((image - schema.low) / (schema.high - schema.low or 1)).clip(0, 1)
            shade = shade if schema.shape[2] == 3 else shade.mean(axis=2, keepdims=True)
            colours = np.where(np.isnan(shade).any(axis=2, keepdims=True), to_rgb(SKY), shade)
            ax.imshow(colours, extent=tile_extent(left, top), interpolation="nearest", aspect=tall)
    ax.set(xlim=(0, across), ylim=(len(rows), 0), xticks=[], yticks=[])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax
