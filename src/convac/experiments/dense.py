"""The dense-connectivity paper: a verdict on each statement, and the experiment that it lacks."""

import itertools
import logging
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from convac.data.blobs import TASKS, make_blobs
from convac.experiments.pooling_runs import accuracy, authors_architecture, train_and_test
from convac.experiments.saving import save_figure, save_table
from convac.learning.recipe import Recipe
from convac.learning.training import train
from convac.model.convac import ConvAC
from convac.progress import progress
from convac.report.style import canvas, series
from convac.structure.architecture import Architecture
from convac.theory.dense.verdicts import verdicts

_GROWTHS = (0, 1, 2)
_SEEDS = 3
_logger = logging.getLogger(__name__)


def run(out: Path, quick: bool) -> None:
    """Print the verdicts and the accuracies, and write them and a plot into the folder `out`."""
    out.mkdir(parents=True, exist_ok=True)
    found = pd.DataFrame(verdicts())
    for statement, agrees, evidence in found.itertuples(index=False):
        line = f"{statement:30}{'agrees' if agrees else 'DIFFERS':9}{evidence}"
        print(textwrap.fill(line, 100, subsequent_indent=" " * 39))
    save_table(found, out / "dense-verdicts.csv")

    if quick:
        runs = compare([(4, "normalized"), (8, "normalized")], steps=100, images=3000)
    else:
        sizes = [(4, "normalized"), (8, "normalized"), (16, "normalized"), (8, "positive")]
        runs = compare(sizes, steps=3000, images=30_000)
    print(f"\nTest accuracy on the blobs, %: mean (least to most) over {_SEEDS} seeds")
    if quick:
        print("These runs stop long before they converge; compare networks without --quick.")
    print(summary(runs).to_string(index=False))
    save_table(runs, out / "dense-runs.csv")
    save_figure(plot(runs), out / "dense.png")
    _logger.info("Wrote dense-verdicts.csv, dense-runs.csv and dense.png in %s", out)


def matched(standard: Architecture, growth: int) -> Architecture:
    """Return a dense network with near-equal widths and at most the standard one's parameters.

    >>> dense = matched(authors_architecture("ConvAC", "square", 16), growth=1)
    >>> dense.widths, dense.parameter_count
    ((12, 12, 12, 12, 11), 1078)
    """
    best = standard.replace(growth=growth, widths=1)
    for level in itertools.cycle(range(len(best.widths))):
        wider = best.replace(widths=[w + (at == level) for at, w in enumerate(best.widths)])
        if wider.parameter_count > standard.parameter_count:
            break
        best = wider
    return best


def compare(sizes: list[tuple[int, str]], steps: int, images: int) -> pd.DataFrame:
    """Train each growth rate at each (standard width, kind of weights), on both blob tasks."""
    parts = train_and_test(make_blobs(images))
    tasks = {task: [part.task(task) for part in parts] for task in TASKS}
    recipe = Recipe(steps, rate=0.03, betas=(0.9, 0.9), eps=1e-16)
    cases = list(itertools.product(tasks, sizes, _GROWTHS, range(_SEEDS)))
    runs = []
    with progress("Dense against standard", len(cases)) as show:
        for task, (width, weights), growth, seed in cases:
            standard = authors_architecture("ConvAC", "square", width)
            network = matched(standard, growth)
            model = ConvAC(
                network, "one-hot", weights, generator=torch.Generator().manual_seed(seed)
            )
            training, test = tasks[task]
            train(model, *training, recipe, seed=seed, show_progress=False)
            runs.append(
                {
                    "weights": weights,
                    "budget": standard.parameter_count,
                    "growth": growth,
                    "widths": ",".join(map(str, network.widths)),
                    "parameters": network.parameter_count,
                    "task": task,
                    "seed": seed,
                    "accuracy": 100 * accuracy(model, *test),
                }
            )
            show(len(runs))
    return pd.DataFrame(runs)


def summary(runs: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each network, with its accuracy on each task."""
    network = ["weights", "budget", "growth", "widths", "parameters"]
    seeds = runs.groupby([*network, "task"])["accuracy"]
    described = seeds.apply(lambda each: f"{each.mean():.1f} ({each.min():.1f}-{each.max():.1f})")
    return described.unstack().rename_axis(columns=None).reset_index().drop(columns="budget")


def plot(runs: pd.DataFrame) -> Figure:
    """Draw accuracy against parameters for normalised weights: a dot per seed, and their mean."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    runs = runs[runs["weights"] == "normalized"]
    for axes, task in zip(map(canvas, figure.subplots(1, len(TASKS))), TASKS, strict=True):
        for growth in _GROWTHS:
            shown = runs[(runs["task"] == task) & (runs["growth"] == growth)]
            label, style = f"growth {growth}" if growth else "standard", series(growth)
            axes.plot(shown.groupby("parameters")["accuracy"].mean(), label=label, **style)
            axes.plot(shown["parameters"], shown["accuracy"], ls="", ms=3, alpha=0.5, **style)
        budgets = np.unique(runs["budget"])
        axes.set(title=task.capitalize(), xlabel="Parameters", ylabel="Test accuracy, %")
        axes.set_xscale("log")
        axes.set_xticks(budgets, map(str, budgets))
        axes.minorticks_off()
    axes.legend(frameon=False)
    return figure
