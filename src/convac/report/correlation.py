"""Figures of the correlation that a trained model has learned."""

import dataclasses
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import MaxNLocator

from convac.aliases import Array
from convac.report.panels import Panels
from convac.report.style import BLUE, canvas, colour_bar
from convac.report.subjects import Subject, architecture_of, column_names, is_density, joint_of
from convac.report.trees import Names, dendrogram, regions_at, shown_levels, suits_dendrogram
from convac.structure.geometry import Geometry
from convac.theory.correlation.entanglement import (
    Entanglement,
    RegionEntanglement,
    region_entanglement,
)
from convac.theory.correlation.information import RegionMutualInformation

_SMALLEST = 1e-12
"""Squared singular values below this are mostly rounding error."""
NEGLIGIBLE, _LEAST_TOP = 1e-5, 0.01
"""In nats: no colour scale tells smaller values from zero, or ends below the second."""
_ERRORS = 10
"""A scale of estimates spans at least so many standard errors, so that chance stays dark."""


def entanglement(
    model: Subject, *, output: int | None = None, names: Names = None, ax: Axes | None = None
) -> Axes:
    """Draw how strongly one output of a model, by default the first, ties each region to the rest.

    A density gets `mutual_information` instead, since its entanglement describes only its highest
    peak. `model` may also be a result of `region_entanglement`. `names` are those of its columns.
    """
    if isinstance(model, RegionMutualInformation) or is_density(model):
        return mutual_information(model, output=output, names=names, ax=ax)
    is_found = isinstance(model, RegionEntanglement)
    found = model if is_found else region_entanglement(model, output or 0)
    names = column_names(model) if names is None else names
    values = found.renyi2.clip(min=NEGLIGIBLE / 2)  # a logarithmic scale has no colour for zero
    ax = _by_region(found.geometry, values, _scale(values), "R\u00e9nyi-2 entropy, nats", names, ax)
    ax.set_title("Entanglement of each region with the rest")
    return ax


def mutual_information(
    model: Subject,
    *,
    output: int | None = None,
    names: Names = None,
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draw how much each region of a density tells of all the rest, on a linear scale from zero.

    `model` may also be a result of `region_mutual_information`. Of an ensemble, the first network
    is drawn. `output` chooses one output or class, where the default is their mixture.
    """
    is_found = isinstance(model, RegionMutualInformation)
    found = model if is_found else information_by_region(model, output, seed)
    _require_tree(found.geometry)
    names = column_names(model) if names is None else names
    scale = Normalize(0, max(found.value.max(), _ERRORS * found.error.max(), _LEAST_TOP))
    ax = _by_region(found.geometry, found.value, scale, "Mutual information, nats", names, ax)
    ax.set_title("What each region tells of the rest")
    return ax


def information_by_region(model: Subject, output: int | None, seed: int) -> RegionMutualInformation:
    """Measure the regions of a network, or of an estimator's first."""
    from convac.estimators.information import region_mutual_information  # these load torch
    from convac.estimators.shallow.members import Shallow

    _require_tree(architecture_of(model).geometry)
    if joint := joint_of(model):
        model = dataclasses.replace(joint, models=joint.models[:1], shallow=Shallow())
    return region_mutual_information(model, prior=output, seed=seed)


def _require_tree(geometry: Geometry) -> None:
    if not geometry.is_tree:
        raise ValueError(f"a map of regions needs a tree, and {geometry!r} is a blend")


def _by_region(
    shown: Geometry, values: Array, norm: Normalize, measure: str, names: Names, ax: Axes | None
) -> Axes:
    """Colour each region of a tree: on its branch, or on the grid level by level."""
    scale: dict[str, Any] = {"cmap": "viridis", "norm": norm}
    if suits_dendrogram(shown, names):
        ax = dendrogram(shown, names, ax, 0.9, array=values[:-1], linewidths=4, **scale)
    else:
        levels = shown_levels(shown.depth - 1, first=0)
        panels = Panels(ax, shown.shape, len(levels), 2 if len(levels) == 4 else 3, margin=0.3)
        for number, level in enumerate(levels):
            regions = regions_at(shown.regions, level)
            title = f"Level {level}" if level else "Level 0: patches"
            panels.show(number, title, values[regions], **scale)
            if level:
                panels.outline(number, regions)
        ax = panels.ax
    colour_bar(ax, ScalarMappable(**scale), measure)
    return ax


def _scale(values: Array) -> Normalize:
    """Return a logarithmic scale if a linear one would leave most regions equally dark."""
    top = values.max()
    if top < _LEAST_TOP or np.median(values) > top / 20:
        return Normalize(0, max(top, _LEAST_TOP))
    return LogNorm(NEGLIGIBLE, top, clip=True)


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
