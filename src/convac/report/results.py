"""Figures of how a model does: training curves, accuracy as values go missing, calibration."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from convac.report.regression import COVERAGES, forecasts_of, interval_reliability
from convac.report.style import GREY, canvas, in_percent, label, legend_below, series
from convac.report.subjects import Subject, joint_of

if TYPE_CHECKING:
    from convac.estimators.evaluation.classifiers import Predictions

Curve = dict[float, float]
"""A measure at each share of the values that is hidden."""
SHARES = (0.0, 0.1, 0.25, 0.5, 0.75, 0.9)


def training(model: Subject, *, ax: Axes | None = None) -> Axes:
    """Draw the loss of a fitted estimator, or a `History`, on training and held-out samples."""
    history: Any = getattr(model, "history_", model)
    if not getattr(history, "step", None):
        raise ValueError(f"training curves need a fitted estimator or a History, not {model!r:.50}")
    ax = canvas(ax, 3.0)
    losses = {"training": history.loss, "held out": history.validation_loss}
    for number, (name, loss) in enumerate(losses.items()):
        if loss:
            ax.plot(history.step[: len(loss)], loss, label=name, markersize=4, **series(number))
    ax.set(xlabel="Step", ylabel="Loss", title="Training", xlim=(0, None))
    if history.validation_loss:
        best = int(np.argmin(history.validation_loss))
        accuracy = "".join(
            f" ({each:.1%} right)" for each in history.validation_accuracy[best:][:1]
        )
        ax.axvline(history.step[best], color=GREY, linestyle=":", label=f"best held out{accuracy}")
    ax.legend(frameon=False, fontsize="small")
    return ax


def missing(
    models: Subject | Mapping[str, Subject],
    X: Any = None,
    y: Any = None,
    *,
    shares: Sequence[float] = SHARES,
    pattern: str = "random",
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draw accuracy against the share of the values that is hidden.

    For regressors it is the RMSE, as a share of the one that a constant would have.

    Args:
        models: A fitted classifier or regressor, or a dict of them by name. In the dict,
            `{share: accuracy}` may stand for a model that was measured elsewhere.
        X, y: Samples that the models were not trained on, and their labels.
        shares: The shares to hide.
        pattern: "random" hides each value by itself; "rectangle", one block of each image.
        seed: Chooses what is hidden.
        ax: The axes to draw on.
    """

    def measured(model: Subject) -> Mapping[Any, float]:
        if isinstance(model, Mapping):
            return model
        if regresses:
            return {s: forecasts_of(model, X, y, s, pattern, seed).relative_error for s in shares}
        return {share: _answers(model, X, y, share, pattern, seed).accuracy for share in shares}

    named = models if isinstance(models, Mapping) else {"": models}
    regresses = any(map(_is_regressor, named.values()))
    curves = {name: measured(model) for name, model in named.items()}
    return by_share(curves, "Relative error" if regresses else "Accuracy", ax)


def by_share(curves: Mapping[str, Mapping[Any, float]], measure: str, ax: Axes | None) -> Axes:
    """Draw measures that are shares against the share of the values that is hidden."""
    ax = canvas(ax, 3.2)
    keys = {}
    for number, (name, curve) in enumerate(curves.items()):
        points = np.array(sorted((float(share), value) for share, value in curve.items()))
        (keys[label(name, 36)],) = ax.plot(*points.T, markersize=5, clip_on=False, **series(number))
    ax.set(xlabel="Values missing", ylabel=measure, xlim=(0, 1))
    ax.set_ylim(0, max(1, *(value for curve in curves.values() for value in curve.values())))
    in_percent(ax)
    if any(keys):
        legend_below(ax, keys, 3 if max(map(len, keys)) < 16 else 2)
    return ax


def calibration(model: Subject, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Draw how often a classifier is right against how sure it says it is, with 95% intervals.

    For a regressor, how often its intervals hold the truth against how often they should.
    """
    if _is_regressor(model):
        return interval_reliability({"": forecasts_of(model, X, y, coverages=COVERAGES)}, ax)
    return reliability({"": _answers(model, X, y)}, ax)


def reliability(answers: Mapping[str, "Predictions"], ax: Axes | None) -> Axes:
    """Draw a calibration curve for each set of answers. A dot's area shows how many it holds."""
    from convac.estimators.evaluation.classifiers import wilson

    ax = canvas(ax, 3.2)
    keys, least = {}, 0.5
    for number, (name, each) in enumerate(answers.items()):
        count, said, right, _ = each.bins()
        x, line, sizes = said / count, series(number), 10 + 110 * count / count.sum()
        ax.vlines(x, *wilson(right, count), line["color"], alpha=0.5)
        ax.scatter(x, right / count, sizes, clip_on=False, zorder=3, **line)
        (keys[name],) = ax.plot([], [], linestyle="", **line)
        least = min(least, x.min())
    (keys["calibrated"],) = ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    ax.set(xlabel="How sure it says it is", ylabel="How often it is right")
    ax.set(xlim=(max(0, least - 0.05), 1), ylim=(0, 1))
    in_percent(ax)
    legend_below(ax, {name: line for name, line in keys.items() if name}, 3)
    return ax


def _is_regressor(model: Subject) -> bool:
    return bool((joint := joint_of(model)) and joint.target)


def _answers(model: Subject, X: Any, y: Any, *hiding: Any) -> "Predictions":
    from convac.estimators.evaluation.classifiers import checked_samples, classified

    if not ((joint := joint_of(model)) and joint.network) or X is None:
        raise ValueError(f"this figure needs a fitted classifier with X and y, not {model!r:.50}")
    return classified(joint, *checked_samples(joint, X, y), *hiding)
