"""New values from a fitted distribution: fills for gaps, and whole samples."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from convac.aliases import Floats, Inputs, Mask
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings, Samples
from convac.engine.cpu.threads import torch_on_one_thread
from convac.estimators.conditional import Conditional
from convac.estimators.fill_trends import extrapolated, trusted
from convac.estimators.joint import Joint
from convac.estimators.shallow.members import GaussianMember, Shallow
from convac.estimators.special import softmax
from convac.estimators.trends import Trend
from convac.model.completion import most_probable
from convac.model.queries import MAX_SAMPLED_VALUES, sample
from convac.model.sampler import choose
from convac.structure.checks import integer, one_of
from convac.structure.regions import Indices

METHODS = ("mean", "median", "most-probable", "sample")
_CHUNK_VALUES, _CHUNKS_IN_A_DRAW = 2**20, 16


@torch_on_one_thread()
def impute(joint: Joint, X: Any, method: str, random: np.random.Generator) -> Samples:
    """Return a copy of `X` with its gaps filled by one of the `METHODS`."""
    one_of("method", method, METHODS)
    readings = _read(joint, X)
    if method == "mean":
        shares, with_far, without_far = _with_and_without_far(joint, readings, _means)
        is_number = joint.fill_ranges and [isinstance(each, Numbers) for each in joint.columns]
        shares = np.where(is_number or False, shares, shares.round())
        return joint.encoding.fill(X, with_far + (1 - shares) * (without_far - with_far))
    shares, far = trusted(joint, readings)
    is_drawn = method == "sample"
    least = random.random(len(shares)) if is_drawn and (shares < 1).any() else 0.5
    readings = readings.without(far & (shares < least)[:, None])
    if method == "median":
        return joint.encoding.fill(X, _estimates(joint, readings, method))
    source = _perturbed(joint, random) if is_drawn else joint

    def completed(_: Joint, rows: Readings) -> Floats:
        if is_drawn:
            levels, numbers = _draw(source, rows, random)
            values = _values(joint, _fillable(joint, rows, levels, random), random)
            return _within_limits(joint, _with_numbers(values, numbers))
        return _values(joint, _fillable(joint, rows, _likeliest(joint, rows.inputs), None), None)

    def moved(trend: Trend, values: Floats) -> Floats:
        # A trend's error is the model's, so one copy's rows all share it.
        return _possible(trend.column, trend.moved(values, random.normal() if is_drawn else None))

    return joint.encoding.fill(X, extrapolated(joint, readings, completed, moved, is_drawn))


def uncertainty(joint: Joint, X: Any) -> Samples:
    """Return each gap's standard deviation, or the chance that its category is wrong."""
    readings = _read(joint, X)
    shares, figures, others = _with_and_without_far(joint, readings, _uncertainties)
    if (rows := shares[:, 0] < 1).any():
        shares, *means = _with_and_without_far(joint, readings.take(rows), _means)
        both = np.hypot(figures[rows] * np.sqrt(shares), others[rows] * np.sqrt(1 - shares))
        both = np.hypot(both, (means[0] - means[1]) * np.sqrt(shares * (1 - shares)))
        likelier = np.where(shares > 0.5, figures[rows], others[rows])
        figures[rows] = np.where([isinstance(c, Numbers) for c in joint.columns], both, likelier)
    return joint.encoding.laid_out(X, figures, unmodelled=math.nan)


@torch_on_one_thread()
def new_rows(joint: Joint, count: int, random: np.random.Generator) -> tuple[Readings, Indices]:
    """Draw new samples, and their class numbers. A value that is not stored is NaN."""
    size = len(joint.columns) and math.prod(joint.encoding.shape)
    count = integer("n_samples", count, least=0, most=MAX_SAMPLED_VALUES // size)
    labels = random.choice(len(joint.log_prior), count, p=np.exp(joint.log_prior))
    if joint.shallow.clusters:
        levels, numbers = joint.shallow.clusters[0].draw(joint.columns, count, random)
        return Readings(levels, _with_numbers(_values(joint, levels, None), numbers)), labels
    blank = np.full((count, size), np.nan, np.float32)
    values = blank.astype(float) if joint.shallow.gaussians else np.empty((count, 0))
    return _drawn_within_range(joint, Readings(blank, values), random, labels), labels


def completed_rows(joint: Joint, rows: Readings, random: np.random.Generator) -> Readings:
    """Return a table's rows, with their gaps drawn as the cells of samples are."""
    levels, values = rows.inputs.copy(), rows.values.copy()
    if (own := np.isnan(levels).any(1)).any():
        levels[own], drawn = _drawn_within_range(joint, rows.take(own), random)
        values[own] = _with_numbers(drawn, values[own])
    return Readings(levels, values)


def _drawn_within_range(
    joint: Joint, rows: Readings, random: np.random.Generator, labels: Indices | None = None
) -> Readings:
    """Numbers keep to the training range, as `events` counts them."""
    levels, numbers = _draw(dataclasses.replace(joint, fill_ranges=None), rows, random, labels)
    return Readings(levels, _with_numbers(_values(joint, levels, random), numbers))


def _likeliest(joint: Joint, x: Inputs) -> Inputs:
    """Return each row's best completion, of the deep networks' and any latent trees'."""
    best = most_probable(joint.models, x, prior=np.exp(joint.log_prior)).cpu().numpy()
    for trees in joint.shallow.trees:
        other = trees.completed(torch.from_numpy(x), None).numpy()
        before, after = (joint.log_over_levels(each).logsumexp(1).numpy() for each in (best, other))
        best[after > before] = other[after > before]
    return best


def _with_and_without_far(
    joint: Joint, readings: Readings, answer: Callable[[Joint, Readings], Floats]
) -> tuple[Floats, Floats, Floats]:
    """Return the (rows, 1) chances that far values are real, and the answers if so and if not."""
    shares, far = trusted(joint, readings)
    with_far = without_far = answer(joint, readings)
    if (rows := shares < 1).any():
        without_far = with_far.copy()
        without_far[rows] = answer(joint, readings.take(rows).without(far[rows]))
    return shares[:, None], with_far, without_far


def _estimates(joint: Joint, readings: Readings, method: str) -> Floats:
    def estimate(found: Conditional) -> Floats:
        is_coarse = joint.shallow.pictures and method == "median"  # there may be millions of gaps
        return (found.on_levels() if is_coarse else found).estimate(method)

    answer = partial(Joint.summaries, summarise=estimate, only_means=method == "mean")
    return extrapolated(joint, readings, answer, Trend.moved)


_means = partial(_estimates, method="mean")


def _uncertainties(joint: Joint, readings: Readings) -> Floats:
    answer = partial(Joint.summaries, summarise=Conditional.uncertainty)
    return extrapolated(joint, readings, answer, lambda trend, _: trend.deviation())


def _within_limits(joint: Joint, values: Floats) -> Floats:
    return values.clip(*joint.fill_ranges.limits.T) if joint.fill_ranges else values


def _possible(column: Numbers, values: Floats) -> Floats:
    """Within its range, a column of a few values has no others."""
    if column.lows != column.highs:
        return values
    nearest = np.array(column.lows)[np.searchsorted(column.cuts, values, "right")]
    return np.where(values == values.clip(*column.bounds), nearest, values)


def _with_numbers(values: Floats, numbers: Floats | None) -> Floats:
    return values if numbers is None else np.where(np.isnan(numbers), values, numbers)


def _read(joint: Joint, X: Any) -> Readings:
    inputs, values = joint.fill_encoding.read(X)
    return Readings(
        inputs.reshape(-1, len(joint.columns) and math.prod(joint.encoding.shape)), values
    )


def _generator(random: np.random.Generator, device: Any = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(int(random.integers(2**63)))


def _perturbed(joint: Joint, random: np.random.Generator) -> Joint:
    """Return the model with parameters that its training rows support about as well.

    Each completed copy has its own, so that the copies differ by what is not known of the model:
    one of the deep networks, and mixtures of Gaussians that are drawn from about their posterior.
    """
    shallow, generator = joint.shallow, _generator(random)
    gaussians = tuple(
        GaussianMember(each.view, each.mixture.perturbed(float(shallow.rows), generator))
        if weight
        else each
        for each, weight in zip(shallow.gaussians, shallow.draw_weights[1:], strict=True)
    )
    models = joint.alternatives[random.integers(len(joint.alternatives))]
    return dataclasses.replace(
        joint,
        models=models,
        shallow=dataclasses.replace(shallow, gaussians=gaussians, weights=shallow.draw_weights),
    )


def _draw(
    joint: Joint, readings: Readings, random: np.random.Generator, labels: Indices | None = None
) -> tuple[Inputs, Floats | None]:
    """Draw each row's gaps from one member; with `labels`, whole new rows of those classes.

    Return the levels; and the numbers that Gaussians drew, if any did, which override those.
    """
    x, count, weights = readings.inputs, len(joint.alternatives), joint.shallow.weights.numpy()
    levels, numbers, kinds = x.copy(), None, np.zeros(len(x), int)
    if weights[1:].any():
        chances = softmax(joint.log_members(readings), 1) if labels is None else weights
        kinds = (chances / random.exponential(size=(len(x), len(weights)))).argmax(1)
        numbers, generator = np.full(x.shape, np.nan), _generator(random)
        for kind, member in enumerate(joint.shallow.gaussians, 1):
            own, step = np.flatnonzero(kinds == kind), _CHUNKS_IN_A_DRAW * member.mixture.chunk
            for rows in (own[at : at + step] for at in range(0, len(own), step)):
                drawn = _from_gaussians(joint, member, readings.take(rows), generator)
                levels[rows], numbers[rows] = drawn
    for picture in joint.shallow.pictures:
        numbers, generator, step = (
            np.full(x.shape, np.nan),
            _generator(random),
            picture.mixture.chunk,
        )
        for rows in (np.arange(at, min(at + step, len(x))) for at in range(0, len(x), step)):
            if len(own := rows[picture.draws_better(x[rows], joint.encoding.shape)]):
                levels[own], numbers[own], kinds[own] = 0, picture.draw(x[own], generator), 1
    if joint.shallow.trees:
        rows = np.flatnonzero((kinds == 0) & np.isnan(x).any(1))
        levels[rows], is_drawn = from_trees(joint, x[rows], _generator(random))
        kinds[rows[is_drawn]] = len(weights)
    generator = _generator(random, joint.models[0].weight.device)
    sources = random.integers(count, size=len(x)) + count * (0 if labels is None else labels)
    sources[(kinds > 0) | ~np.isnan(x).any(1)] = -1
    for source in np.unique(sources[sources >= 0]).tolist():
        rows, (label, member_number) = np.flatnonzero(sources == source), divmod(source, count)
        given, prior = (x[rows], np.exp(joint.log_prior)) if labels is None else (len(rows), label)
        found = sample(joint.alternatives[member_number], given, prior=prior, generator=generator)
        levels[rows] = found.flatten(1).cpu().numpy()
    return levels, numbers


def from_trees(joint: Joint, x: Inputs, generator: torch.Generator) -> tuple[Inputs, Mask]:
    """Complete the rows that fall to the latent trees and not the deep networks. Say which."""
    levels, chances = torch.tensor(x), joint.shallow.tree_weights.repeat(len(x), 1)
    if (is_given := np.asarray(~np.isnan(x).all(1))).any():
        chances[torch.from_numpy(is_given)] = joint.log_over_levels(x[is_given]).softmax(1)
    members = choose(chances, generator)
    for member, trees in enumerate(joint.shallow.trees, 1):
        levels[members == member] = trees.completed(levels[members == member], generator)
    return levels.numpy(), (members > 0).numpy()


def _from_gaussians(
    joint: Joint, member: GaussianMember, readings: Readings, generator: torch.Generator
) -> Readings:
    """Complete some rows. Only the columns that the member sees as numbers get values."""
    view, components = (
        member.view,
        choose(joint.log_components(member, readings).softmax(1), generator),
    )
    z, codes = member.mixture.draw(*view.inputs(readings), components, generator)
    levels, numbers = readings.inputs.copy(), np.full(readings.inputs.shape, np.nan)
    levels[:, view.binned.numpy()] = codes.numpy()
    for leaf, drawn in zip(view.smooth.tolist(), view.scale.inverse(z).numpy().T, strict=True):
        column = joint.columns[leaf]
        assert isinstance(column, Numbers)
        numbers[:, leaf] = drawn.clip(*joint.limits(leaf) or column.bounds)
        levels[:, leaf] = np.searchsorted(column.cuts, numbers[:, leaf], "right")
    return Readings(levels, numbers)


def _fillable(
    joint: Joint, readings: Readings, levels: Inputs, random: np.random.Generator | None
) -> Inputs:
    """Choose again, given the rest of its row, each gap that came out as no real value."""
    again = levels.copy()
    for column, cells in joint.encoding.parts:
        usable = np.append(column.fillable, False)[levels[:, cells].astype(int)]
        again[:, cells][np.isnan(readings.inputs[:, cells]) & ~usable] = np.nan

    def chosen(found: Conditional) -> Floats:
        clocks = 1 if random is None else random.exponential(size=found.chances.shape)
        return np.asarray((found.chances * found.column.fillable / clocks).argmax(1))

    deep = dataclasses.replace(joint, shallow=Shallow())
    redrawn = np.nan_to_num(deep.summaries(readings._replace(inputs=again), chosen))
    return np.where(np.isnan(again), redrawn, again)


def _values(joint: Joint, levels: Inputs, random: np.random.Generator | None) -> Floats:
    """Return a value in each level, and NaN for "absent"."""
    values, step = np.empty(levels.shape), 1 + _CHUNK_VALUES // levels.shape[1]
    for rows in (slice(at, at + step) for at in range(0, len(levels), step)):
        for column, cells in joint.encoding.parts:
            own = levels[rows, cells].astype(int)
            found = column.values_in(own.clip(max=column.levels - 1), random)
            values[rows, cells] = np.where(own < column.levels, found, np.nan)
    return values
