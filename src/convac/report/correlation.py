"""Figures of the correlation that a trained model has learned."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import MaxNLocator

from convac.report.panels import Panels
from convac.report.style import BLUE, canvas, colour_bar
from convac.report.subjects import Subject, column_names
from convac.report.trees import Names, dendrogram, regions_at, shown_levels, suits_dendrogram
from convac.theory.algebras import Array
from convac.theory.correlation.entanglement import (
    Entanglement,
    RegionEntanglement,
    region_entanglement,
)

_SMALLEST = 1e-12
"""Entropies and squared singular values below this are mostly rounding error."""


def entanglement(
    model: Subject, *, output: int = 0, names: Names = None, ax: Axes | None = None
) -> Axes:
    """Draw how strongly one output of a model ties each region to all the rest.

    `model` may also be a result of `region_entanglement`. `names` are those of its columns.
    """
    found = model if isinstance(model, RegionEntanglement) else region_entanglement(model, output)
    shown, values = found.geometry, found.renyi2.clip(_SMALLEST / 2)
    names = column_names(model) if names is None else names
    scale: dict[str, Any] = {"cmap": "viridis", "norm": _scale(values)}
    if suits_dendrogram(shown, names):
        ax = dendrogram(shown, names, ax, 0.9, array=values[:-1], linewidths=4, **scale)
    else:
        levels = shown_levels(shown.depth - 1, first=0)
        panels = Panels(ax, shown.shape, len(levels), 2 if len(levels) == 4 else 3, margin=0.3)
        for number, level in enumerate(levels):
            regions = regions_at(shown.regions, level)
            panels.show(number, f"Level {level}" if level else "Patches", values[regions], **scale)
            if level:
                panels.outline(number, regions)
        ax = panels.ax
    colour_bar(ax, ScalarMappable(**scale), "R\u00e9nyi-2 entropy, nats")
    ax.set_title("Entanglement of each region with the rest")
    return ax


def _scale(values: Array) -> Normalize:
    """Return a logarithmic scale if a linear one would leave most regions equally dark."""
    top = values.max()
    if top < _SMALLEST or np.median(values) > top / 20:
        return Normalize(0, max(top, 1e-6))
    return LogNorm(top / 1e6, top, clip=True)


def spectrum(found: Entanglement, *, ax: Axes | None = None) -> Axes:
    """Draw the squared singular values in a result of `entanglement`."""
    if found.spectrum is None:
        raise ValueError(f"{found!r} has no spectrum: that needs a small model, or a region as I")
    ax = canvas(ax, 2.8)
    values = found.spectrum[found.spectrum > _SMALLEST]
    ax.semilogy(np.arange(len(values)) + 1, values, "o-", color=BLUE, markersize=4)
    ax.set(xlabel="Term", ylabel="Share of the function", xlim=(0.5, len(values) + 0.5))
    ax.set_title(f"Distance from separable: {found.distance:.3g}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax
