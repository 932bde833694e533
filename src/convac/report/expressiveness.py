"""Figures of what an architecture can model: separation ranks, their cuts, and the dense gain."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

from convac.aliases import Mask
from convac.report import style
from convac.report.panels import Panels
from convac.report.style import GREEN, GREY, PINK, RED, SIDES, SKY, counted, label
from convac.report.subjects import Subject, architecture_of, by_name
from convac.structure import partition as partitions_
from convac.structure.architecture import Architecture
from convac.structure.geometry import Geometry
from convac.structure.partition import Part, Parts
from convac.theory.analysis import Analysis, analyze
from convac.theory.dense import gain as gains_
from convac.theory.dense.gain import Gain
from convac.theory.ranks.rank import Cut, Rank
from convac.theory.ranks.separation import generic_rank
from convac.theory.scope import require_diagonal
from convac.theory.text import readable

_UNCUT = "#88888830"
_MOST_GROWTH = 4
_MOST_WRITTEN, _MOST_FACTORS = 16, 3
_CORNER = 8
"""The patches along a side of the corner that stands for a fine mask."""
_CHARACTER = 0.085
"""The inches that a character of an axis takes; one of a rank's label takes 0.8 of that."""


def partition(
    subject: Subject, part: Part, *, rank: Rank | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a partition beside the cut that limits its rank: widen those regions to raise it.

    `rank` saves computing `separation_rank(subject, part)` again.
    """
    network = architecture_of(subject)
    shown = network.geometry
    mask = partitions_.partition(shown, part)
    rank = rank or generic_rank(_network(subject), mask)
    if rank.templates:  # no cut limits a rectifier network, or one with overlaps
        panels = Panels(ax, shown.shape, 1, 1, margin=0.55)
        panels.show(0, "The partition", to_rgba_array(SIDES(mask.ravel().astype(int))))
        what = f"Separation rank on {rank.templates:,} templates per patch"
        what = "Largest separation rank of any weights" if rank.is_largest else what
        panels.ax.set_title(f"{what}:\n{interval(rank)}")
        return panels.ax
    by_level, cut = defaultdict(list), rank.cut
    for region, level, channels in zip(cut.regions, cut.levels, cut.channels, strict=True):
        by_level[level].append((region, channels))
    levels = sorted(by_level, key=lambda level: -len(by_level[level]))
    tints = dict(zip(levels, (GREEN, RED, PINK, SKY), strict=False))

    colours = np.tile(to_rgba(_UNCUT), (mask.size, 1))
    regions = np.full(mask.size, -1)
    for level in sorted(levels, reverse=True):  # a cut region may hold smaller ones
        for region, _ in by_level[level]:
            patches = shown.regions.patches(region)
            colours[patches], regions[patches] = to_rgba(tints.get(level, GREY)), region
    keys: dict[str, Any] = {"Side I": Patch(color=SIDES(1)), "Side J": Patch(color=SIDES(0))}
    if has_border := not _is_fine(mask) and mask.any() and not mask.all():
        keys["Their border"] = Line2D([], [], color="black", linewidth=1.2)
    has_rest = bool((regions < 0).any())
    # Blanks keep the cut's keys in the second column.
    blanks = min(len(levels), len(tints) + 1) + has_rest - len(keys)
    keys |= {" " * (1 + blank): Patch(visible=False) for blank in range(blanks)}
    for level, tint in tints.items():
        keys[_cut_at(level, cut, network)] = Patch(color=tint)
    if len(levels) > len(tints):
        keys["Other levels"] = Patch(color=GREY)
    if has_rest:
        keys["Not in the cut"] = Patch(facecolor=_UNCUT)

    panels = Panels(ax, shown.shape, 2, 2, margin=0.55 + 0.1 * len(keys))
    panels.show(0, "The partition", to_rgba_array(SIDES(mask.ravel().astype(int))))
    panels.show(1, "The cut that limits the rank", colours)
    panels.outline(1, regions)
    if has_border:
        panels.outline(1, mask.ravel().astype(np.int64), "black")
    if len(rank.cut.regions) <= _MOST_WRITTEN:
        for region, channels in zip(rank.cut.regions, rank.cut.channels, strict=True):
            if (patches := np.flatnonzero(regions == region)).size:
                panels.write(1, patches, f"{channels:,}")
    style.legend_below(panels.ax, keys, 2, 0.4)
    panels.ax.set_title(f"Separation rank {interval(rank)}{_as_product(rank)}")
    return panels.ax


def _cut_at(level: int, cut: Cut, network: Architecture) -> str:
    """Say how many regions of a level are cut, and which size of the architecture limits them."""
    here = [at for at, each in enumerate(cut.levels) if each == level]
    most, width = max((cut.channels[at], cut.width_numbers[at]) for at in here)
    count = counted(len(here), "patch", "patches")
    if level:
        count = f"{counted(len(here), 'region')} of level {level}"
    if width < 0:
        return f"{count}: {counted(most, 'feature')}"
    is_width = most == network.widths[width]  # skips add channels
    return f"{count}: " + (f"widths[{width}] = {most:,}" if is_width else counted(most, "channel"))


def _as_product(rank: Rank) -> str:
    """Write an exact rank as the product of its cut's channels, where it is one."""
    channels, counts = rank.cut.channels, Counter(rank.cut.channels)
    is_product = rank.exact and len(channels) > 1 and math.prod(channels) == rank.upper
    if not is_product or len(counts) > _MOST_FACTORS:
        return ""
    powers = (f"{each}" + f"^{{{count}}}" * (count > 1) for each, count in sorted(counts.items()))
    return " = ${}$".format(r" \times ".join(powers))


def _is_fine(mask: Mask) -> bool:
    """Whether a large mask changes so often that a small picture of it would mislead."""
    changes = max(np.diff(mask, axis=axis).sum() for axis in range(mask.ndim))
    return bool(max(mask.shape) > _CORNER and 3 * changes > mask.size)


def ranks(
    subjects: Subject | Iterable[Subject] | Mapping[str, Subject],
    partitions: Parts | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw the separation ranks of networks across partitions. A thick line joins unequal bounds.

    Args:
        subjects: Geometries, architectures, models or results of `analyze`: one, a list, or a dict
            by name.
        partitions: As for `analyze`.
        ax: The axes to draw on.
    """
    found = {
        name: each if isinstance(each, Analysis) else analyze(_network(each), partitions)
        for name, each in by_name(subjects).items()
    }
    if refusal := next((each.refusal for each in found.values() if each.refusal), None):
        raise ValueError(refusal)
    masks = {name: mask for each in found.values() for name, mask in each.masks.items()}
    return draw_ranks({name: each.ranks for name, each in found.items()}, masks, ax)


def draw_ranks(
    table: Mapping[str, Mapping[str, Rank]], masks: Mapping[str, Mask], ax: Axes | None
) -> Axes:
    """Draw ranks given by network, then by partition. Partitions with a mask get its picture."""
    parts = list(dict.fromkeys(part for row in table.values() for part in row))
    if not parts:
        raise ValueError("there are no ranks to draw: give a partition, of two patches or more")
    pitch = max(0.17 * (len(table) + 0.8), 0.42)
    ax = style.canvas(ax, len(parts) * pitch + 0.9 + 0.1 * len(table) * (len(table) > 1))
    keys = {}
    for number, (name, row) in enumerate(table.items()):
        line = style.series(number)
        best = " (best weights)" * any(rank.is_largest for rank in row.values())
        keys[label(name, 34) + best] = Line2D([], [], **line)
        for part, rank in row.items():
            y = parts.index(part) + (number - (len(table) - 1) / 2) / (len(table) + 0.8)
            lower, upper = math.log10(rank.lower), math.log10(rank.upper)
            ax.plot([0, lower], [y, y], markevery=[1], markersize=5, linewidth=1, **line)
            ax.hlines(y, lower, upper, line["color"], linewidth=4, alpha=0.45)
            ax.annotate(
                interval(rank), (upper, y), (6, 0), va="center", size=8, textcoords="offset points"
            )

    size = min(24, 0.8 * 72 * style.inches(ax)[1] / len(parts))
    pictures = {
        at: masks[part] for at, part in enumerate(parts) if np.ndim(masks.get(part, ())) == 2
    }
    names = [label(part, 22) for part in parts]
    margin = _CHARACTER * max(map(len, names)) + (size + 10) / 72 * bool(pictures) + 0.1
    for at in [at for at, mask in pictures.items() if _is_fine(mask)]:
        pictures[at], names[at] = pictures[at][:_CORNER, :_CORNER], f"{names[at]}\n(corner)"
    found = [rank for row in table.values() for rank in row.values()]
    _rank_axis(ax, found, style.inches(ax)[0] - margin)
    ax.set_ylim(len(parts) - 0.5, -0.5)
    ax.set_yticks(range(len(parts)), names)
    ax.tick_params(axis="y", length=0, pad=size + 10 if pictures else 4)
    for at, mask in pictures.items():
        picture = OffsetImage(
            SIDES(mask.astype(int)), zoom=size / max(mask.shape), interpolation="nearest"
        )
        place: dict[str, Any] = {"xycoords": ax.get_yaxis_transform(), "boxcoords": "offset points"}
        ax.add_artist(AnnotationBbox(picture, (0, at), (-size / 2 - 6, 0), frameon=False, **place))
    if len(table) > 1:
        style.legend_below(ax, keys, 3 if max(map(len, keys)) < 16 else 2)
    return ax


def _rank_axis(ax: Axes, found: list[Rank], width: float) -> None:
    """Scale an axis of `width` inches by the logarithm of a rank's digits, with room for labels."""
    end = math.asinh(1.5)
    for rank in found:
        room = 1 - (0.8 * _CHARACTER * len(interval(rank)) + 0.15) / width
        end = max(end, math.asinh(math.log10(rank.upper)) / max(room, 0.25))
    ax.set_xscale("function", functions=(np.arcsinh, np.sinh))
    are_largest = all(rank.is_largest for rank in found)
    what = "Largest rank of any weights" if are_largest else "Separation rank"
    ax.set(xlim=(0, math.sinh(end)), xlabel=f"{what}, doubly logarithmic")
    ticks, free = {}, -math.inf
    digits = (0, 1, 3, 10, 30) if end < math.asinh(100) else (0, *(10**power for power in range(8)))
    for tick in digits:
        text = f"1e{tick}" if tick > 3 else f"{10**tick:,}"
        place, half = width * math.asinh(tick) / end, _CHARACTER * len(text) / 2
        if free <= place - half and place + half <= width:
            ticks[tick], free = text, place + half + 2 * _CHARACTER
    ax.set_xticks(list(ticks), list(ticks.values()))


def dense_gain(
    subjects: Subject | Iterable[Subject] | Mapping[str, Subject], *, ax: Axes | None = None
) -> Axes:
    """Draw the gain of skips against the weights that they add, beside what widening gives.

    `subjects` are networks that differ only in their skips, or results of `dense_gain`. A network
    without skips is tried at growth 1 to 4.
    """
    named = by_name(subjects)
    first = architecture_of(next(iter(named.values())))
    require_diagonal(first, "the dense gain")
    if len(named) == 1 and not first.connections:
        growths = range(1, min(first.convolutions, _MOST_GROWTH) + 1)
        named = {f"growth {growth}": first.replace(growth=growth) for growth in growths}
    elif len(named) == 1 and not isinstance(subjects, Mapping):
        named = {"these skips": next(iter(named.values()))}
    plain = gains_.widened(first, 1)
    if any(gains_.widened(architecture_of(each), 1) != plain for each in named.values()):
        raise ValueError("these networks differ in more than their skips: draw each by itself")

    def added(network: Architecture) -> int:
        return network.plan.weight_count - plain.plan.weight_count

    ax = style.canvas(ax, 3.6)
    keys, highest = {}, Fraction(1)
    for number, (name, each) in enumerate(named.items()):
        gain = each if isinstance(each, Gain) else gains_.dense_gain(_network(each))
        x, line = added(gain.architecture), style.series(number)
        (keys[label(name)],) = ax.plot(x, float(gain.lower), linestyle="", zorder=3, **line)
        ax.vlines(x, float(gain.lower), float(gain.weak[1]), line["color"], linewidth=5, alpha=0.45)
        highest = max(highest, gain.weak[1])
    first_width = plain.widths[0]
    widths = np.geomspace(first_width + 1, math.ceil(highest * first_width) + 1, 24).round()
    wider = [gains_.widened(plain, Fraction(int(each), first_width)) for each in np.unique(widths)]
    curve = [(added(each), each.widths[0] / first_width) for each in wider]
    (keys["widening instead"],) = ax.plot(*zip(*curve, strict=True), ".--", color=GREY)
    ax.set(xlabel="Weights added", ylabel="Gain: the widening that matches")
    ax.set_title("Above the line, skips save weights")
    if min(x for line in keys.values() for x in np.ravel(line.get_xdata())) > 0:
        ax.set_xscale("log")
        ax.xaxis.set_minor_formatter("")
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    style.legend_below(ax, keys, 3)
    return ax


def interval(rank: Rank) -> str:
    """Write a rank, or its two bounds."""
    return " to ".join(dict.fromkeys(map(readable, (rank.lower, rank.upper))))


def _network(subject: Subject) -> Subject:
    return Architecture(subject) if isinstance(subject, Geometry) else subject
