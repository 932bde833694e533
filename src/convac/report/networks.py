"""Figures of how a network is built: its geometry, and its convolutions with their skips."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from convac.report.panels import Panels
from convac.report.style import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    canvas,
    counted,
    inches,
    label,
    legend_below,
    sides,
)
from convac.report.subjects import Subject, architecture_of, column_names
from convac.report.trees import Names, dendrogram, regions_at, shown_levels, suits_dendrogram
from convac.structure.architecture import Architecture
from convac.structure.geometry import Geometry
from convac.structure.regions import Indices

_SHADES = LinearSegmentedColormap.from_list("windows", ["#e4eef6", "#a3c4dc"])
_FOLLOWED = "#b23c00"
_GOLDEN = (5**0.5 - 1) / 2
"""Multiples of it, less their integer parts, give consecutive regions unlike shades."""
_MOST_TREES = 4
_MOST_LAYERS = 14
_LAYER = 0.27
"""The inches that a convolution takes."""


def geometry(subject: Subject, *, names: Names = None, ax: Axes | None = None) -> Axes:
    """Draw a geometry's windows, level by level. One window is followed from patch to root.

    A short sequence, or columns with `names`, are drawn as a tree. A blend shows its first trees.
    """
    shown = architecture_of(subject).geometry
    names = column_names(subject) if names is None else names
    if suits_dendrogram(shown, names):
        ax = dendrogram(shown, names, ax, margin=0.9, colors=BLUE)
    else:
        ax = _windows(shown, ax)
    ax.set_title(f"Geometry: {label(shown.name)}, {sides(shown.shape)}")
    return ax


def _windows(shown: Geometry, ax: Axes | None) -> Axes:
    trees = shown.parts[:_MOST_TREES] or (shown,)
    views = [(tree, level) for tree in trees for level in shown_levels(tree.depth)]
    columns = min(trees[0].depth, 4 if shown.parts else 3) if len(views) != 4 else 2
    if shown.parts:  # a row to each tree
        views = [(tree, level) for tree in trees for level in range(1, 1 + columns)]
    panels = Panels(ax, shown.shape, len(views), columns, margin=0.75)
    patch = _followed_patch(trees[0])
    for number, (tree, level) in enumerate(views):
        regions, below = (regions_at(tree.regions, each) for each in (level, level - 1))
        colours, followed = _SHADES(regions * _GOLDEN % 1), regions == regions[patch]
        colours[followed] = to_rgba(ORANGE)
        colours[below == below[patch]] = to_rgba(_FOLLOWED)
        count = counted(len(np.unique(regions)), "region")
        title = f"{tree.name}, level {level}" if shown.parts else f"Level {level}: {count}"
        panels.show(number, title, colours)
        panels.outline(number, np.where(followed, below, regions))
    keys: dict[str, Any] = {
        "One region": _FOLLOWED,
        "is pooled with these": ORANGE,
        "Other windows": _SHADES(0.5),
    }
    legend_below(panels.ax, {key: Patch(color=colour) for key, colour in keys.items()}, 3, 0.4)
    return panels.ax


def _followed_patch(tree: Geometry) -> int:
    """Return a patch that is pooled at every level, and if possible off the lines of symmetry."""
    if tree.is_layered:
        return int(np.ravel_multi_index([side * 3 // 16 for side in tree.shape], tree.shape))
    regions = tree.regions
    region = len(regions) - 1
    while region >= regions.leaves:  # regions are numbered level by level
        region = max(regions.children(region))
    return region


def architecture(subject: Subject, *, ax: Axes | None = None) -> Axes:
    """Draw a bar for the channels of each convolution, and an arc for each skip.

    Convolutions bear the numbers that `skips` uses. With full cores, the bars are the bonds.
    """
    network = architecture_of(subject)
    names, made, carried = _layers(network)
    rows = np.arange(len(names)) - 1
    ax = canvas(ax, min(len(rows), _MOST_LAYERS) * _LAYER + 1.3)
    widest = max(made + carried)
    _bars(ax, rows, 0 * made, made, [GREY, *[BLUE] * network.convolutions, GREY])
    keys: dict[str, Patch | Line2D] = {"Made here": Patch(color=BLUE)}
    if network.connections:
        _bars(ax, rows, made, made + carried, [ORANGE])
        _arcs(ax, network, 0.45 * widest)
        keys["Skipping past"] = Patch(color=ORANGE)
        keys[f"Skip ({network.skip_merge})"] = Line2D([], [], color=RED)
        legend_below(ax, keys, 3, 0.4)
    every = math.ceil(len(rows) * 0.22 / inches(ax)[1])
    labelled = [*range(0, len(rows) - every, every), len(rows) - 1]
    ax.set_yticks(rows[labelled], [names[at] for at in labelled], fontsize="small")
    for at in labelled:
        channels = f"\u00a0{made[at]:,}" + f" + {carried[at]:,}" * bool(carried[at])
        ax.text(made[at] + carried[at], rows[at], channels, va="center", fontsize="small")
    ax.set_xlim(-0.48 * widest * bool(network.connections), 1.35 * widest)
    ax.set_ylim(rows[-1] + 0.6, -1.6)
    ax.set_xticks([])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set_title(f"Channels ({counted(network.parameter_count, 'weight')})")
    return ax


def _layers(network: Architecture) -> tuple[list[str], Indices, Indices]:
    """Return each layer's name, the channels that it makes, and those that pass it by."""
    made, carried = np.array(network.layer_channels).T
    if network.cores == "full":
        cores = (f"cores of level {level}" for level in range(1, network.geometry.depth))
        return ["features", "bond above a patch", *cores, "output, the root's core"], made, carried
    names = ["features", *(f"convolution {number}" for number in range(network.convolutions))]
    for level in range(1, network.geometry.depth + 1):
        names[level * network.block_size] += f", to level {level}"
    names.append(f"output, number {network.convolutions}")
    return names, made, carried


def _bars(ax: Axes, rows: Indices, left: Indices, right: Indices, colours: list[str]) -> None:
    """Draw one collection: `barh` makes an artist of each bar, which takes seconds for a chain."""
    x, y = np.stack([left, right, right, left], axis=1), rows[:, None] + [-0.35, -0.35, 0.35, 0.35]
    ax.add_collection(PolyCollection(list(np.stack([x, y], axis=2)), facecolors=colours))


def _arcs(ax: Axes, network: Architecture, reach: float) -> None:
    source, target = np.array(network.connections).T[..., None]
    angle = np.linspace(0, np.pi, 33)
    length = target - source
    x = -reach * (0.06 + 0.94 * np.sin(angle) * length / max(length.max(), 4))
    y = source + 0.15 + (length - 0.3) * (1 - np.cos(angle)) / 2
    ax.add_collection(LineCollection(list(np.stack([x, y], axis=2)), colors=RED, linewidths=1.2))
    ax.plot(x[:, -1], y[:, -1], ">", color=RED, markersize=5)
