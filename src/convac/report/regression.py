"""Figures of a regressor: its predictions with their intervals, and how often those hold."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from convac.report.style import BLUE, GREY, RED, canvas, in_percent, legend_below, series
from convac.report.subjects import Subject, joint_of

if TYPE_CHECKING:
    from convac.estimators.evaluation.regressors import Forecasts

COVERAGES = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95)
"""The intervals of a calibration curve."""
_MOST_POINTS = 300
"""More intervals than this hide each other."""


def predictions(
    model: Subject, X: Any, y: Any, *, coverage: float = 0.9, ax: Axes | None = None
) -> Axes:
    """Draw a regressor's predictions against the truth, each with an interval of this coverage."""
    if not 0 < coverage < 1:
        raise ValueError(f"coverage is a share between 0 and 1, such as 0.9, not {coverage!r}")
    return against_truth(forecasts_of(model, X, y, coverages=[coverage]), coverage, ax)


def forecasts_of(model: Subject, X: Any, y: Any, *hiding: Any, **options: Any) -> "Forecasts":
    """Measure a regressor on a user's rows. Further arguments are `regressors.measured`'s."""
    from convac.estimators.evaluation.regressors import checked_rows, measured

    if not ((joint := joint_of(model)) and joint.target) or X is None:
        raise ValueError(f"this figure needs a fitted regressor with X and y, not {model!r:.50}")
    return measured(model, *checked_rows(model, X, y), *hiding, **options)


def against_truth(found: "Forecasts", coverage: float, ax: Axes | None) -> Axes:
    """Draw evenly spaced rows, each with its one interval."""
    ax, count, covered = canvas(ax, 4.4), len(found.truth), found.covered[:, 0]
    shown = np.linspace(0, count - 1, min(count, _MOST_POINTS)).astype(int)
    keys: dict[str, Any] = {}
    kinds = {
        f"in its {coverage:.0%} interval": (True, BLUE, "o", 12),
        "outside it": (False, RED, "X", 36),
    }
    for name, (holds, colour, marker, size) in kinds.items():
        rows = shown[covered[shown] == holds]
        truth, ends = found.truth[rows], (found.lower[rows, 0], found.upper[rows, 0])
        ax.vlines(truth, *ends, colour, alpha=0.3, linewidth=1)
        keys[name] = ax.scatter(truth, found.mean[rows], size, colour, marker=marker, linewidths=0)
    ax.axline((found.truth[0],) * 2, slope=1, color=GREY, linestyle="--", linewidth=1)
    ax.set(xlabel="True", ylabel="Predicted")
    ax.locator_params(axis="x", nbins=5)
    ax.set_title(f"RMSE {found.rmse:.4g}; intervals cover {covered.mean():.0%}")
    legend_below(ax, keys)
    return ax


def interval_reliability(answers: Mapping[str, "Forecasts"], ax: Axes | None) -> Axes:
    """Draw how often the intervals of the `COVERAGES` hold the truth."""
    from convac.estimators.evaluation.classifiers import wilson

    ax, keys = canvas(ax, 3.4), {}
    for number, (name, each) in enumerate(answers.items()):
        inside, line = each.covered.sum(axis=0), series(number)
        ax.vlines(COVERAGES, *wilson(inside, len(each.truth)), line["color"], alpha=0.5)
        shares = inside / len(each.truth)
        (keys[name],) = ax.plot(COVERAGES, shares, markersize=5, clip_on=False, **line)
    (keys["calibrated"],) = ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    ax.set(xlabel="How often an interval should hold", ylabel="How often it does")
    ax.set(xlim=(0, 1), ylim=(0, 1))
    in_percent(ax)
    legend_below(ax, {name: line for name, line in keys.items() if name}, 3)
    return ax
