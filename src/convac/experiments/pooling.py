"""The pooling-geometry experiment: square against mirror on the blobs, and the ranks behind it."""

import logging
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from convac.data.blobs import TASKS
from convac.experiments.pooling_grid import grid, run_cases
from convac.experiments.pooling_ranks import PARTITIONS, blend_gain, task_ranks
from convac.experiments.pooling_runs import GEOMETRIES, NETWORKS, STEPS
from convac.experiments.saving import save_figure, save_table
from convac.report.style import GREY, canvas, series

_FULL = grid((2, 4, 8, 16), "authors", STEPS), 30_000, (8, 16, 32, 64)
_QUICK = grid((8, 16), "quick", 500), 12_000, (8, 16, 32)
_OVERLAPS = "square, kernel 3"
_STYLES = {name: series(number) for number, name in enumerate([*GEOMETRIES, _OVERLAPS])}
_LINES = {"test": "-", "train": ":"}
_logger = logging.getLogger(__name__)


def run(out: Path, quick: bool) -> None:
    """Print the tables, and write them and a plot into the folder `out`. Finished runs are kept."""
    cases, images, sides = _QUICK if quick else _FULL
    out.mkdir(parents=True, exist_ok=True)
    runs = run_cases(cases, images, out / "pooling-runs.csv")
    ranks = task_ranks(sorted(set(runs["width"])))
    gains = pd.DataFrame([blend_gain(side) for side in sides])

    settings = "quick settings, not the authors'" if quick else "the authors' settings"
    title = f"{cases[0].steps:,} steps with {settings}"
    print(f"Accuracy on the blobs, %: test (train). {title}.\n{accuracy_table(runs)}\n")
    print(
        f"Separation rank of the ConvAC across the cut that each task needs\n{rank_table(ranks)}\n"
    )
    print(f"What blending square and mirror gains, by certified ranks\n{gain_table(gains)}")
    stem = "pooling-quick" if quick else "pooling"
    for name, table in ("ranks", ranks), ("blend", gains):
        save_table(table, out / f"{stem}-{name}.csv")
    save_figure(plot(runs, ranks, title), out / f"{stem}.png")
    _logger.info("Wrote %s.png and the tables, as CSV files, in %s", stem, out)


def accuracy_table(runs: pd.DataFrame) -> str:
    """Return a row for each network and width, and a column for each task and geometry."""
    cells = runs["test"].map("{:.1f}".format) + runs["train"].map(" ({:.1f})".format)
    return _crossed(runs.assign(cell=cells), ["network", "width"], "task", "cell")


def rank_table(ranks: pd.DataFrame) -> str:
    """Return a row for each width, and a column for each partition and geometry."""
    cuts = ranks["task"] + ": " + ranks["partition"]
    return _crossed(ranks.assign(cut=cuts), ["width"], "cut", "rank")


def _named(table: pd.DataFrame) -> pd.DataFrame:
    """Name the networks with overlaps as a geometry of their own."""
    return table.assign(geometry=table["geometry"].where(table["kernel"] == 1, _OVERLAPS))


def _crossed(table: pd.DataFrame, rows: list[str], columns: str, values: str) -> str:
    crossed = _named(table).pivot(index=rows, columns=[columns, "geometry"], values=values)
    crossed = crossed.sort_index(axis=1, ascending=[True, False])
    text = crossed.rename_axis(columns=["", ""]).reset_index().to_string(index=False)
    return "\n".join(line.rstrip() for line in text.splitlines())


def gain_table(gains: pd.DataFrame) -> str:
    """Return a column for each size of image."""
    lines = {
        "convolutions, over one tree's": "{cost:.2f}",
        "hybrids that choose a preset for each level": "{hybrids}",
        "  their partitions matched by the blend": "{matched_by_blend}",
        "  by square and mirror side by side": "{matched_by_square_and_mirror}",
        "patchworks, which choose for each region": "2^{log2_patchworks}",
        "  the highest rank that any network has": "2^{log2_full_rank}",
        "  sampled ones on which the blend has it": "{full_rank_in_blend} of {sampled}",
        "  the best hybrid above, in the median": "2^{log2_median_rank_in_best_hybrid:.0f}",
    }
    columns = {
        f"{gain['side']} x {gain['side']}": [line.format_map(gain) for line in lines.values()]
        for gain in gains.to_dict("records")
    }
    return pd.DataFrame(columns, index=list(lines)).to_string()


def plot(runs: pd.DataFrame, ranks: pd.DataFrame, title: str) -> Figure:
    """Draw accuracy against width for each task and network, and beside it the ConvAC's rank."""
    runs, ranks = _named(runs), _named(ranks)
    figure = Figure(figsize=(13, 6.2), layout="constrained")
    panels = figure.subplots(len(TASKS), len(NETWORKS) + 1, sharex=True)
    for task, (*row, beside) in zip(TASKS, panels, strict=True):
        for network, axes in zip(NETWORKS, row, strict=True):
            _draw_accuracy(axes, runs[(runs["task"] == task) & (runs["network"] == network)])
            axes.set_title(f"{task.capitalize()}: {network}")
        row[0].set_ylabel("Accuracy, %")
        _draw_ranks(beside, ranks[ranks["task"] == task])
        beside.set_title(f"ConvAC's rank: {PARTITIONS[task]}")
    widths = sorted(set(runs["width"]))
    for axes in panels.flat:
        axes.set_xscale("log", base=2)
        axes.set_xticks(widths, map(str, widths))
        canvas(axes).grid(axis="y", alpha=0.3)
    keys = [Line2D([], [], label=geometry, **style) for geometry, style in _STYLES.items()]
    keys += [Line2D([], [], color=GREY, ls=line, label=part) for part, line in _LINES.items()]
    figure.legend(handles=keys, loc="outside upper right", ncols=5, frameon=False)
    figure.suptitle(title, x=0.01, ha="left")
    figure.supxlabel("Width (channels at each level)", fontsize="medium")
    return figure


def _draw_accuracy(axes: Axes, runs: pd.DataFrame) -> None:
    for geometry, style in _STYLES.items():
        shown = runs[runs["geometry"] == geometry]
        axes.plot(shown["width"], shown["test"], ls=_LINES["test"], **style)
        axes.plot(shown["width"], shown["train"], ls=_LINES["train"], color=style["color"])
    axes.set_ylim(47, 100)


def _draw_ranks(axes: Axes, ranks: pd.DataFrame) -> None:
    for geometry, style in _STYLES.items():
        shown = ranks[ranks["geometry"] == geometry]
        widths, lower, upper = shown["width"], shown["log10_lower"], shown["log10_upper"]
        axes.plot(widths, lower, **style)
        axes.fill_between(widths, lower, upper, color=style["color"], alpha=0.2, linewidth=0)
        for width, height, rank in zip(widths, lower, shown["rank"], strict=True):
            if height < 3:  # too low to read off this axis
                axes.annotate(
                    rank, (width, height), (0, 7), textcoords="offset points", ha="center"
                )
    axes.yaxis.set_major_formatter("$10^{{{x:.0f}}}$")
