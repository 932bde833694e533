"""A network drawn as a tensor-network diagram: a shape for each tensor, a line for each index."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from convac.report.style import BLUE, GREY, RED, SIDES, SKY, canvas, label, legend_below
from convac.report.subjects import Subject, architecture_of, column_names
from convac.report.trees import Names, check_names
from convac.structure.architecture import Architecture
from convac.structure.geometry import Geometry
from convac.structure.partition import Part, partition
from convac.theory.dense.equivalence import standard_architecture
from convac.theory.ranks.separation import generic_rank
from convac.theory.scope import require_products

Point = tuple[float, float]
_MOST_TIPS = 16
"""The patches, or closed branches, that fit side by side with their labels."""
_MATRIX, _OUTPUT = 0.45, 0.8
"""How far a matrix lies above the region that it convolves, and the output above the root."""
_ROW, _CHARACTER = 0.62, 0.07
"""The inches that a row of tensors takes, and a character of a name."""
_LINE = 70
"""The characters that fit across the figure. Names that need more are turned upright."""
_MARKS: dict[str, dict[str, Any]] = {
    "Matrix": {"marker": "s", "markersize": 8, "color": BLUE},
    "Product": {"marker": "o", "markersize": 6, "color": "black"},
    "Core": {"marker": "o", "markersize": 12, "color": BLUE},
    "Branch (its patches)": {"marker": "^", "markersize": 13, "color": SKY},
    "Side I": {"marker": "D", "markersize": 6, "color": SIDES(1), "markeredgecolor": "black"},
    "Side J": {"marker": "D", "markersize": 6, "color": SIDES(0), "markeredgecolor": "black"},
    "Cut": {
        "marker": "o",
        "markersize": 14,
        "markerfacecolor": "none",
        "markeredgecolor": RED,
        "markeredgewidth": 2,
    },
}


class _Layout(NamedTuple):
    """Where the drawn regions lie. A tip is a patch, or a region whose branch is left closed."""

    places: dict[int, Point]
    parents: dict[int, int]
    tips: list[int]


def tensor_network(
    subject: Subject, part: Part | None = None, *, names: Names = None, ax: Axes | None = None
) -> Axes:
    """Draw a network as a tensor-network diagram, from its patches up to its output.

    A shape is a tensor, and a line an index that two tensors share. The number beside a line is
    the index's size; along a row it is written again only where it changes. Of over 16 patches
    the top is drawn, with a triangle for each branch below it. Skips and blocks are folded into
    wider matrices, as `to_einsum` does. Blends, rectifiers and wide kernels are refused: they are
    not one tensor network.

    Args:
        subject: A geometry, an architecture, a `ConvAC` or a fitted estimator.
        part: A partition of at most 16 patches. Its sides get colours, and rings mark the indices
            whose sizes limit its separation rank.
        names: A name for each patch. An estimator's are those of its columns.
        ax: The axes to draw on.
    """
    given = architecture_of(subject)
    network, shown = _as_one_network(given), given.geometry
    names = column_names(subject) if names is None else names
    check_names(shown, names)
    if part is not None and shown.patch_count > _MOST_TIPS:
        raise ValueError(
            f"a diagram shows a partition of at most {_MOST_TIPS} patches, and {shown!r} has "
            f"{shown.patch_count:,}: use plot.partition"
        )
    layout = _laid_out(shown)
    marks, lines, sizes = _tensors(network, layout)
    if part is not None:
        marks |= _sides_and_cut(network, layout, part)

    top = max(y for line in lines for _, y in line)
    tips = [_tip_name(shown, tip, names) for tip in layout.tips]
    longest = max(map(len, tips))
    upright = longest * (len(tips) * (longest + 1) > _LINE)  # the characters of a turned name
    ax = canvas(ax, _ROW * top + 1.2 + _CHARACTER * upright)
    ax.add_collection(LineCollection(lines, colors=GREY, linewidths=1.2))
    keys = {}
    for kind, look in _MARKS.items():
        if marks.get(kind):
            ax.plot(*zip(*marks[kind], strict=True), linestyle="", label=kind, **look)
            keys[kind] = Line2D([], [], linestyle="", **look)
    _write_sizes(ax, sizes)
    ax.set_xticks(range(len(tips)), tips, rotation=90 * bool(upright), size=8)
    ax.set(xlim=(-0.9, len(tips) - 0.4), ylim=(-0.2, top + 0.1), yticks=[])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    legend_below(ax, keys, min(len(keys), 5), 1.6 + 0.45 * upright)
    notes = ["shared weights"] * (given.sharing != "none")
    notes += ["skips folded in"] * bool(given.connections)
    title = f"{label(shown.name).capitalize()}, with {given.cores} cores"
    ax.set_title(title + f"\n({', '.join(notes)})" * bool(notes))
    return ax


def _as_one_network(given: Architecture) -> Architecture:
    require_products(given, "a tensor-network diagram")
    if not given.geometry.is_tree:
        raise ValueError(
            f"{given.geometry!r} is a blend, which is a sum of tensor networks and not one: draw "
            "each of its `parts`, or use plot.geometry"
        )
    return standard_architecture(given) if given.connections or given.block_size > 1 else given


def _laid_out(shown: Geometry) -> _Layout:
    """Open the tree from the root, highest regions first, for as long as the tips fit."""
    regions = shown.regions
    children: dict[int, list[int]] = {}
    tips = [root := len(regions) - 1]
    while (highest := max(tips)) >= regions.leaves:  # regions are numbered level by level
        opened = {
            tip: regions.children(tip)
            for tip in tips
            if regions.level[tip] == regions.level[highest]
        }
        if shown.is_chain:  # the rest of the chain goes on the left
            opened = {tip: sorted(each, key=regions.leaves.__gt__) for tip, each in opened.items()}
        below = [each for tip in tips for each in opened.get(tip, [tip])]
        if len(below) > _MOST_TIPS:
            break
        tips, children = below, children | opened
    if not children:
        raise ValueError(
            f"the last window of {shown!r} pools {len(regions.children(root)):,} regions, and a "
            f"diagram has room for {_MOST_TIPS}: draw a smaller network, or use plot.geometry"
        )
    places: dict[int, Point] = {tip: (at, 0) for at, tip in enumerate(tips)}
    for region in sorted(children):
        x, y = np.array([places[child] for child in children[region]]).T
        places[region] = (x[-1], 1) if shown.is_chain else (x.mean(), y.max() + 1)
    parents = {child: region for region, each in children.items() for child in each}
    return _Layout(places, parents, tips)


def _tensors(
    network: Architecture, layout: _Layout
) -> tuple[dict[str, list[Point]], list[list[Point]], dict[Point, int]]:
    """Return the places of each kind of tensor, the lines, and the size of the index at a place."""
    regions, is_full = network.geometry.regions, network.cores == "full"
    marks: dict[str, list[Point]] = defaultdict(list)
    lines, sizes = [], {}
    for region, place in layout.places.items():
        is_patch, (x, y) = region < regions.leaves, place
        if is_patch:
            sizes[x, _MATRIX / 3] = network.features
        elif region in layout.tips:
            marks["Branch (its patches)"].append(place)
        else:
            marks["Core" if is_full else "Product"].append(place)
        if (parent := layout.parents.get(region)) is None:
            bend, end, size = (x, y + _MATRIX), (x, y + _OUTPUT + 0.2), network.outputs
        else:
            bend, end = _bend(layout, region), layout.places[parent]
            level = regions.level[region] if is_full else regions.level[parent] - 1
            size = network.bonds[level] if is_full else network.widths[level]
        lines.append([place, bend, end])
        if has_matrix := not is_full or (is_patch and size < network.features):
            marks["Matrix"].append(bend)
        if has_matrix or not is_patch:
            start = bend if has_matrix or bend[0] == x else place
            sizes[(start[0] + end[0]) / 2, (start[1] + end[1]) / 2] = size
    return marks, lines, sizes


def _bend(layout: _Layout, region: int) -> Point:
    """Return where a region's matrix lies: above it, or along a chain, halfway to the next."""
    (x, y), (next_x, next_y) = layout.places[region], layout.places[layout.parents[region]]
    return ((x + next_x) / 2, y) if y == next_y else (x, y + _MATRIX)


def _sides_and_cut(network: Architecture, layout: _Layout, part: Part) -> dict[str, list[Point]]:
    mask = partition(network.geometry, part).ravel()
    marks: dict[str, list[Point]] = defaultdict(list)
    for patch in layout.tips:
        marks["Side I" if mask[patch] else "Side J"].append(layout.places[patch])
    cut = generic_rank(network, mask, effort=0).cut
    # A product's lines are all one index, so its ring goes on the dot. A core's goes on its bond.
    for region, width in zip(cut.regions, cut.width_numbers, strict=True):
        on_bond = network.cores == "full" and width >= 0
        marks["Cut"].append(_bend(layout, region) if on_bond else layout.places[region])
    return marks


def _write_sizes(ax: Axes, sizes: dict[Point, int]) -> None:
    last: dict[float, int] = {}
    for (x, y), size in sorted(sizes.items()):
        if last.get(y) != size:
            offset = (0, 8) if y % 1 == 0 else (-7, 2)  # above a level line, beside any other
            align = "center" if y % 1 == 0 else "right"
            ax.annotate(
                f"{size:,}",
                (x, y),
                offset,
                textcoords="offset points",
                ha=align,
                va="center",
                size=8,
            )
        last[y] = size


def _tip_name(shown: Geometry, tip: int, names: Names) -> str:
    if tip >= shown.patch_count:
        return f"({len(shown.regions.patches(tip)):,})"
    return str(tip) if names is None else label(names[tip], 14)
