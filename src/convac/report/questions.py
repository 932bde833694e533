"""Figures of a model's answers about one sample: shares, gaps, distributions and surprises."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.dates
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize

from convac.aliases import Floats
from convac.data.repeated_warnings import already_warned
from convac.report.images import tile_extent, tiles
from convac.report.sections import quoted
from convac.report.style import BLUE, GREY, RED, canvas, colour_bar, label
from convac.report.subjects import Subject, column_names, joint_of
from convac.structure.checks import integer

_MOST_BARS, _MOST_ROWS, _MOST_COLUMNS = 12, 20, 16
"""As many as can be named at a readable size."""
_BAR = 0.26
"""In inches."""
_CURVE_STEPS = 120
_SHOWN = np.array([0.001, 0.999])
"""The quantiles between which a distribution is drawn, lest a thin tail squeeze the rest."""
_SIGNED = LinearSegmentedColormap.from_list("signed", [RED, "white", BLUE])
_RISING = LinearSegmentedColormap.from_list("rising", ["white", RED])


def explanation(model: Subject, X: Any, row: int = 0, *, ax: Axes | None = None) -> Axes:
    """Draw each cell's share of one prediction: bars for a table's row, or a map for an image."""
    sample = _one(model, X, row, "explain", "a fitted classifier or regressor")
    shares = model.explain(sample)
    with already_warned():
        (predicted,) = model.predict(sample)
    if is_number := bool(model.joint_.target):
        title = f"Why {predicted:.5g} and not {predicted - np.sum(np.asarray(shares)):.5g}"
    else:
        title = f"Why it says {quoted(label(predicted))}"
    measure = "Share of the " + ("prediction" if is_number else "log-odds")
    if column_names(model) is None:
        return _map(model, sample, shares, title, measure, ax, signed=True)
    names, values = _by_column(model, shares)
    cells = {model.schema_.names[at]: each.iloc[0] for at, each in model.schema_.select(sample)}
    texts = [f"{label(name, 20)} = {_cell(cells.get(name))}" for name in names]
    order = np.argsort(-np.abs(values), kind="stable")
    if len(order) > _MOST_BARS:
        order, rest = np.split(order, [_MOST_BARS - 1])
        order, values = np.append(order, len(texts)), np.append(values, values[rest].sum())
        texts.append(f"{len(rest):,} other columns")
    return _bars([texts[at] for at in order], values[order], title, measure, ax)


def next_measurement(
    model: Subject,
    X: Any,
    row: int = 0,
    *,
    costs: Mapping[Any, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw what measuring each of one row's gaps is expected to tell of the target."""
    sample = _one(model, X, row, "next_measurement", "a fitted classifier or regressor")
    names, gains = _by_column(model, model.next_measurement(sample, costs))
    if not (order := np.argsort(-gains, kind="stable")[: (gains > 0).sum()]).size:
        raise ValueError(f"row {row} has no gap that would tell anything of the target")
    best, measure = order[:_MOST_BARS], "Information, nats" + " per cost" * bool(costs)
    return _bars(
        [label(names[at]) for at in best], gains[best], "What to measure next", measure, ax
    )


def distribution(
    model: Subject, X: Any, column: Any = None, row: int = 0, *, ax: Axes | None = None
) -> Axes:
    """Draw a column's distribution given the rest of one row; for a regressor, the target's."""
    from convac.report.outcomes import outcome_names

    if (joint := joint_of(model)) and joint.target and column is None:
        readings = joint.encoding.read(_one(model, X, row, "predict", "a fitted regressor"))
        target = joint.target_given(readings)
        edges = _even_edges(joint.target.column, target.quantiles(_SHOWN)[0])
        name = next(iter(model.source_.get("target", [])), "Target")
        return _curve(edges, np.diff(target.below(edges[None]))[0], name, ax)
    sample = _one(model, X, row, "distribution", "a density model, or a regressor and no column")
    chances = model.distribution(sample, column).iloc[0]
    fitted = model.schema_.columns[model.schema_.position(column)]
    if fitted.kind == "number" and fitted.lows != fitted.highs:
        first, last = np.searchsorted(chances.cumsum(), _SHOWN)
        edges = _even_edges(fitted, (fitted.lows[first], fitted.highs[last]))
        within = model.distribution(sample, column, edges).to_numpy()[0]
        return _curve(edges, within[1:-1], fitted.name, ax)
    if fitted.kind == "date" and fitted.lows != fitted.highs:
        (low, high), half = fitted.bounds, fitted.unit / 2
        seconds = np.r_[low - half, fitted.boundaries, high + half]
        return _dated_curve(seconds, chances.to_numpy(), fitted.name, ax)
    names, values = outcome_names(chances.index), chances.to_numpy()
    shown = np.argsort(-values, kind="stable")[:_MOST_BARS]
    shown = shown if fitted.kind == "category" else np.sort(shown)
    texts = [label(names[at], 32) for at in shown]
    return _bars(texts, values[shown], label(fitted.name), "Probability", ax)


def surprise(model: Subject, X: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the surprise of the cells in the oddest rows, or of the pixels of the oddest image."""
    from convac.estimators.anomalies import ODD

    samples = _samples(model, X, "surprise", "a fitted density model")
    found = model.surprise(samples)
    figures, measure = np.asarray(found).reshape(len(samples), -1), "Surprise, nats"
    if column_names(model) is None:
        at = int(figures.sum(axis=1).argmax())
        return _map(model, samples[at : at + 1], figures[at], f"Image {at}", measure, ax, False)
    rows = np.argsort(-figures.max(axis=1), kind="stable")[:_MOST_ROWS]
    columns = np.sort(np.argsort(-figures[rows].max(axis=0), kind="stable")[:_MOST_COLUMNS])
    names = getattr(found, "columns", range(figures.shape[1]))
    ax = canvas(ax, _BAR * len(columns) + 1.5)
    shown, scale = figures[np.ix_(rows, columns)].T, Normalize(0, 2 * ODD)
    image = ax.imshow(shown, _RISING, scale, aspect="auto", interpolation="nearest")
    across, down = np.nonzero(shown.T >= ODD)
    ax.scatter(across, down, s=12, c="black", marker="x", linewidths=1)
    index = getattr(found, "index", range(len(figures)))
    ax.set_xticks(range(len(rows)), [label(index[at], 10) for at in rows], rotation=90, size=8)
    ax.set_yticks(range(len(columns)), [label(names[at], 18) for at in columns], size="small")
    ax.set(xlabel="Row; a cross marks an odd cell", title="The most surprising cells")
    colour_bar(ax, image, measure, extend="max")
    return ax


def _samples(model: Subject, X: Any, method: str, needed: str) -> Any:
    if not (joint_of(model) and hasattr(model, method)):
        raise ValueError(f"this figure needs {needed}, not {model!r:.50}")
    if not len(samples := model.schema_.accept(X)):
        raise ValueError("the data has no samples")
    return samples


def _one(model: Subject, X: Any, row: int, method: str, needed: str) -> Any:
    """Return the sample at a position, as data of one sample."""
    from convac.data.encodings.encoding import records_of

    samples = _samples(model, X, method, needed)
    at = integer("row", row, least=0, most=len(samples) - 1)
    # A key that a dict lacks is not known, which is not the same as a recorded gap.
    return (records_of(X) or getattr(samples, "iloc", samples))[at : at + 1]


def _by_column(model: Subject, figures: Any) -> tuple[list[str], Floats]:
    """Return the columns that the model reads, and one row's figure for each."""
    table = model.schema_
    found = {table.names[at]: each.iloc[0] for at, each in table.select(figures)}
    return table.needed, np.array([found[name] for name in table.needed])


def _cell(value: Any) -> str:
    import pandas as pd

    if pd.isna(value):
        return "?"
    return f"{value:.6g}" if isinstance(value, float | np.floating) else label(value, 12)


def _bars(names: Sequence[str], values: Floats, title: str, measure: str, ax: Axes | None) -> Axes:
    ax = canvas(ax, _BAR * len(names) + 1.1)
    ax.barh(range(len(names)), values, color=[RED if each < 0 else BLUE for each in values])
    ax.axvline(0, color=GREY, linewidth=1)
    ax.set_yticks(range(len(names)), names, size="small")
    ax.set(xlabel=measure, ylim=(len(names) - 0.4, -0.6))
    ax.set_title(title, loc="right")  # long names leave narrow axes, and it may reach over those
    ax.locator_params(axis="x", nbins=4)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    return ax


def _even_edges(column: Any, ends: Any) -> Floats:
    """Cut a range into equal steps, of which none splits an integer's probability."""
    low, high = ends
    if unit := column.unit:
        low, high = np.floor(low), np.ceil(high)
        step = unit * max(np.ceil((high - low) / unit / _CURVE_STEPS), 1)
        return np.asarray(np.arange(low - unit / 2, high + step, step))
    margin = (high - low or abs(low) or 1) / _CURVE_STEPS
    return np.asarray(np.linspace(low - margin, high + margin, _CURVE_STEPS + 1))


def _curve(edges: Floats, chances: Floats, name: str, ax: Axes | None) -> Axes:
    ax = canvas(ax, 2.8)
    widths = np.diff(edges)
    ax.stairs(chances / np.where(widths > 0, widths, np.inf), edges, fill=True, color=BLUE)
    ax.set(xlabel=label(name), ylabel="Density", title="Given the rest of the row")
    ax.locator_params(axis="x", nbins=5)
    return ax


def _dated_curve(seconds: Floats, chances: Floats, name: str, ax: Axes | None) -> Axes:
    dates: Any = matplotlib.dates  # which has no types
    ax = _curve(dates.date2num((seconds * 1e6).astype("datetime64[us]")), chances, name, ax)
    ax.xaxis.set_major_locator(ticks := dates.AutoDateLocator(minticks=2, maxticks=6))
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks))
    ax.set_ylabel("Probability per day")
    return ax


def _map(
    model: Subject,
    image: Any,
    figures: Any,
    title: str,
    measure: str,
    ax: Axes | None,
    signed: bool,
) -> Axes:
    """Draw an image, and beside it each pixel's figure, summed over its channels."""
    shape = model.schema_.shape
    values = np.reshape(figures, shape).sum(axis=2)
    ax, most = tiles(model, [np.reshape(image, (1, *shape))], ax, across=2), abs(values).max() or 1
    colours, scale = (_SIGNED, Normalize(-most, most)) if signed else (_RISING, Normalize(0, most))
    drawn = ax.imshow(values, colours, scale, aspect=ax.get_aspect(), extent=tile_extent(1, 0))
    ax.set(xlim=(0, 2), ylim=(1, 0), title=title)
    colour_bar(ax, drawn, measure)
    return ax
