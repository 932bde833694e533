"""Choose a density's mixtures of Gaussians, and every member's weights, on held-out rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax

from convac.aliases import Floats, Mask
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings
from convac.engine.cpu.doubles import DOUBLES
from convac.estimators.conditional import Conditional
from convac.estimators.joint import Joint
from convac.estimators.shallow.members import GaussianMember, Shallow, View
from convac.estimators.shallow.scale import linear_knots, normal_knots
from convac.estimators.shallow.search import Search, best_ridge
from convac.learning.mixtures import (
    MixtureCounts,
    MixtureRows,
    Shrinkage,
    clustered_counts,
    expected_counts,
)
from convac.model.convac import ConvAC
from convac.model.gaussian_mixture import GaussianMixture
from convac.structure.regions import Indices

_COMPONENTS, _LEAST_ROWS = (1, 2, 4, 8, 24, 64), 15
"""The sizes to try, while each component has so many rows and the last size helped."""
_WORK = 6e9
"""About the most vector multiply-adds of the whole search, which take some five seconds."""
_MOST_ENTRIES = 2**18
"""Of one mixture's covariances."""
_BLUR = Shrinkage(0.25, 0.2)
_POOLINGS = (0.15, 1.0, math.inf)
_STAGES, _ROUNDS = 6, 3
"""EM runs in stages of some rounds. After each, the held-out rows choose the regularisation."""
_LEAST_GAIN = 3e-3
"""In nats for each cell, by which a stage must lower the loss for another to follow."""
_CLEAR_GAIN = 0.005
"""In nats for each cell. Regularising weakens relations, so more of it must gain this much."""
_NORMAL_SCORES, _DEEP = 0.05, 0.02
"""Likewise, what draws must gain from normal scores or deep networks, which bend or blur lines."""
_HIDDEN_SHARE, _HIDDEN_ROWS = 0.2, 600
"""What is hidden to compare fills; a smaller fold is hidden several times over."""
_FINE = 4
"""Integers are smooth enough for a density if their standard deviation is so many units."""
_LEAST_DEVIATION = 0.8
"""In units. A narrower Gaussian's densities at the integers would not sum to one."""
_WORST_ROW, _ESCAPE = 20, 1e-3
"""A row counts at most so many nats against a member: the deep networks, with this share, take over
the draws for rows that it cannot explain."""
_COLUMN_CELLS = 100
"""A column's own errors outweigh those of the whole table from so many hidden cells on."""
_LEAST_WEIGHT, _MOST_MEMBERS = 0.02, 6


class _Candidate(NamedTuple):
    member: GaussianMember
    shrinkage: Shrinkage
    is_density: bool
    rounds: int
    """How many more rounds of EM it can afford, on all rows."""


def shallow_densities(
    search: Search, folds: Sequence[Indices], models: Sequence[ConvAC]
) -> Shallow:
    """Return the mixtures that help the deep `models`, each of which left out one fold."""
    task, held = search.task, np.concatenate(folds)
    repeats = min(math.ceil(_HIDDEN_ROWS / len(held)), 8)
    random = np.random.default_rng(task.seed)
    rows = np.concatenate([np.tile(fold, repeats) for fold in folds])
    truth = search.readings.take(rows)
    hidden = (random.random(truth.values.shape) < _HIDDEN_SHARE) & ~np.isnan(truth.values)
    candidates = list(_candidates(search, held, truth, hidden))
    if not candidates:
        return Shallow()

    members = tuple(each.member for each in candidates)
    errors: list[list[Floats]] = [[] for _ in search.columns]
    likelihoods, start, kinds = [], 0, 1 + len(members)
    for model, fold in zip(models, folds, strict=False):
        own = slice(start, start := start + repeats * len(fold))
        joint = Joint(
            task.encoding, [model], shallow=Shallow(members, (), torch.ones(kinds).double())
        )
        likelihoods.append(joint.log_members(search.readings.take(fold)))
        for cells, at, parts in joint.member_conditionals(
            truth.take(own).without(hidden[own]), hidden[own]
        ):
            errors[cells.start].append(
                _errors(parts, truth.values[own][at, cells][hidden[own][at, cells]])
            )
    is_density = np.array([True, *(each.is_density for each in candidates)])
    logs = np.where(is_density, np.concatenate(likelihoods), -np.inf)
    weights, fills = _mixing_weights(logs, task.weights[held]), _stacking_weights(errors, kinds)

    worth = np.maximum(weights, fills.mean(0))[1:]
    handicaps = [
        _DEEP,
        *(_NORMAL_SCORES * (not each.view.scale.is_linear) for each in members),
    ]
    handicaps += (
        _CLEAR_GAIN / 2 * np.array([0, *(len(each.mixture.owners) > 1 for each in members)])
    )
    by_cell = np.average(
        logs.clip(min=logs.max(1, keepdims=True) - _WORST_ROW), 0, task.weights[held]
    ) / len(search.columns)
    drawer = np.eye(kinds)[np.argmax(np.where(is_density, by_cell - handicaps, -np.inf))]
    worth = np.maximum(worth, drawer[1:])
    kept = [at for at in np.argsort(-worth)[:_MOST_MEMBERS] if worth[at] > _LEAST_WEIGHT]
    everything = search.rows_outside(held[:0])
    members = tuple(_refitted(search, candidates[at], everything) for at in kept)
    pairs_present = np.mean(~np.isnan(task.values)) ** 2  # a relation needs two cells
    places = [0, *(at + 1 for at in kept)]
    drawer[0] += _ESCAPE

    def of_the_kept(shares: Floats) -> torch.Tensor:
        return torch.from_numpy(shares[..., places] / shares[..., places].sum(-1, keepdims=True))

    rows_worth = torch.tensor(len(everything) * pairs_present)
    return Shallow(
        members,
        (),
        of_the_kept(weights),
        of_the_kept(fills + 1e-9),
        of_the_kept(drawer),
        rows_worth,
    )


def blurred_mixtures(search: Search) -> tuple[GaussianMember, ...]:
    """Return a smooth mixture on the numbers' own scales, if there are numbers.

    A fitted density has heavy tails, and forgives a row that is far from all others. This does not.
    """
    rows, knots = search.rows_outside(np.zeros(0, int)), {}
    for at, column in search.numbers.items():
        if column.levels > 1 and column.fillable.all():
            shares = search.counts(at)[None] + 1e-9
            mean, deviation = column.estimate(shares, "mean")[0], column.uncertainty(shares)[0]
            if mean + deviation > mean:
                knots[at] = np.array([mean, mean + deviation]), np.array([0.0, 1.0])
    if not knots:
        return ()
    view, sizes = search.view(knots)
    individuals, levels = len(rows) * search.share_of_individuals(view), search.levels(view)
    count = min(
        _COMPONENTS[-1],
        math.ceil(individuals / _LEAST_ROWS),
        search.most_components(view, sizes, _MOST_ENTRIES),
    )
    counts = clustered_counts(search.inputs(view, rows), sizes, levels, [count], search.task.seed)
    return (GaussianMember(view, counts.mixture(_BLUR, levels)),)


def _views(search: Search) -> Iterator[tuple[View, list[int], bool]]:
    """Yield views on both scales, and whether a mixture on each is a density of the table.

    For that, a column with point masses must be seen by its levels. To fill gaps, it need not be.
    """
    columns = {
        at: each for at, each in search.numbers.items() if each.levels > 1 and not each.groups[-1]
    }
    columns = {at: each for at, each in columns.items() if each.fillable.all()}
    linear = {at: linear_knots(each, search.counts(at)) for at, each in columns.items()}
    normal = {at: normal_knots(each, search.counts(at)) for at, each in columns.items()}
    exact = [at for at, each in columns.items() if np.equal(each.lows, each.highs).any()]
    fine = [at for at, each in columns.items() if np.ptp(linear[at][0]) >= _FINE * each.unit]
    smooth = [at for at in fine if columns[at].unit or at not in exact]
    if smooth:
        yield *search.view({at: linear[at] for at in smooth}), True
    if set(smooth) - set(exact):
        yield *search.view({at: (linear if at in exact else normal)[at] for at in smooth}), True
    if len(smooth) < len(columns):
        yield *search.view(linear), False
    if len(smooth) < len(columns) or exact:
        yield *search.view(normal), False


def _candidates(
    search: Search, held: Indices, truth: Readings, hidden: Mask
) -> Iterator[_Candidate]:
    rows = search.rows_outside(held)
    views = list(_views(search))
    allowance = 0.0
    for view, sizes, is_density in views:
        inputs, levels, checked = (
            search.inputs(view, rows),
            search.levels(view),
            search.inputs(view, held),
        )
        z, asked = view.inputs(truth)[0], view.inputs(truth.without(hidden))
        units = torch.tensor(
            [getattr(search.columns[at], "unit", 0) for at in view.smooth.tolist()]
        )
        steepest = (view.scale.images.diff() / view.scale.knots.diff()).amax(1)
        floor = (_LEAST_DEVIATION * units * steepest).square() * is_density

        def loss(mixture: GaussianMixture) -> float:
            """For each cell, in nats: the negative log-likelihood, or half the log of the error."""
            if is_density:
                logs = mixture.log_joint(checked.z, checked.codes).logsumexp(1)
                return -float(logs @ checked.weights) / len(logs) / len(search.columns)
            means = mixture.moments(asked[0])[0] @ mixture.log_joint(*asked).softmax(1)[..., None]
            squares = (means[..., 0] - z).square().where(asked[0].isnan(), math.nan)
            return float(squares.nanmean(0).sqrt().nanmean().log().nan_to_num())

        gaps = float(inputs.z.isnan().any(1).double().mean())
        work = len(rows) * sum(size**2 * (2 + gaps * size / 4) for size in sizes)
        individuals = len(rows) * search.share_of_individuals(view)
        most = min(individuals / _LEAST_ROWS, search.most_components(view, sizes, _MOST_ENTRIES))
        allowance += _WORK / len(views)
        least, shrinkage, filled = math.inf, Shrinkage(1.0, 3e-3), inputs
        for count in _COMPONENTS:
            stage = _ROUNDS * work * math.ceil(count / DOUBLES)
            if (count > 1 and (count > most or allowance < 2 * stage)) or search.is_late():
                break
            counts = clustered_counts(filled, sizes, levels, [count], search.task.seed)
            stages = int(np.clip(allowance / stage, 2, _STAGES * (1 + 3 * (count == 1))))
            (found, shrinkage, mixture), used = _converged(
                inputs, counts, levels, floor, shrinkage, loss, stages
            )
            allowance -= used * stage * (count > 1 or gaps > 0)
            rounds = int(np.clip(_WORK / _MOST_MEMBERS / stage, 2, 4 * _ROUNDS))
            if math.isfinite(found):
                yield _Candidate(
                    GaussianMember(view, mixture),
                    shrinkage._replace(ridge=shrinkage.ridge + floor),
                    is_density,
                    rounds,
                )
            if count == 1 and gaps:  # the clusters start from rows that are already well filled
                filled = inputs._replace(
                    z=inputs.z.where(inputs.z == inputs.z, mixture.moments(inputs.z)[0][..., 0])
                )
            if found > least and count > 2:
                break
            least = min(least, found)


def _converged(
    inputs: MixtureRows,
    counts: MixtureCounts,
    levels: torch.Tensor,
    floor: torch.Tensor,
    shrinkage: Shrinkage,
    loss: Callable[[GaussianMixture], float],
    stages: int,
) -> tuple[tuple[float, Shrinkage, GaussianMixture], int]:
    """Run EM until the held-out loss stops falling. Return the best fit, and the stages run."""
    is_single = len(counts.mass) == 1

    def regularised(pooling: float, ridge: float) -> GaussianMixture:
        return counts.mixture(Shrinkage(pooling, ridge + floor), levels)

    pooling, ridge = shrinkage.pooling, float(shrinkage.ridge)
    best = math.inf, shrinkage, regularised(pooling, ridge)
    for stage in range(stages):
        for _ in range(0 if is_single and not inputs.z.isnan().any() else _ROUNDS):
            counts = expected_counts(inputs, regularised(pooling, ridge))
        if not is_single and stage < 2:
            losses = [
                loss(regularised(each, ridge)) + at * _CLEAR_GAIN
                for at, each in enumerate(_POOLINGS)
            ]
            pooling = _POOLINGS[np.argmin(losses)]
        found, ridge = best_ridge(lambda each: loss(regularised(pooling, each)), ridge, _CLEAR_GAIN)
        gain = best[0] - found
        if gain > 0:
            best = found, Shrinkage(pooling, ridge), regularised(pooling, ridge)
        if not gain > _LEAST_GAIN:
            break
    return best, stage + 1


def _refitted(search: Search, candidate: _Candidate, rows: Indices) -> GaussianMember:
    view, mixture = candidate.member.view, candidate.member.mixture
    inputs, levels = search.inputs(view, rows), search.levels(view)
    for _ in range(candidate.rounds):
        mixture = expected_counts(inputs, mixture).mixture(candidate.shrinkage, levels)
    return GaussianMember(view, mixture)


def _errors(parts: list[Conditional], truth: Floats) -> Floats:
    """Return each member's errors, as (members, cells): of its mean, or of its chances."""
    if isinstance(column := parts[0].column, Numbers):
        usable = column.fillable[column.score(truth)[0].astype(int)]
        return np.stack([each.estimate("mean") - truth for each in parts])[:, usable]
    marks = truth[:, None] == np.arange(column.levels)
    return np.stack([(each.chances - marks).ravel() for each in parts])


def _mixing_weights(logs: Floats, weights: Floats) -> Floats:
    """Maximise the likelihood of (rows, members) log-densities by EM. The first keeps a share."""
    shares, first = np.full(logs.shape[1], 1.0), np.eye(logs.shape[1])[0]
    for _ in range(200):
        shares = weights / weights.mean() @ softmax(logs + np.log(shares + 1e-300), 1) + 0.2 * first
    return np.asarray(shares / shares.sum())


def _stacking_weights(errors: list[list[Floats]], kinds: int) -> Floats:
    """Return (leaves, members) weights, not negative and of sum 1, with the least squared error."""
    products, counts = np.zeros((len(errors), kinds, kinds)), np.zeros((len(errors), 1, 1))
    for leaf, parts in enumerate(errors):
        if parts and (own := np.concatenate(parts, 1)).any():
            own /= np.abs(own).max()
            products[leaf], counts[leaf] = (
                own @ own.T / np.median(np.square(own).sum(1) + 1e-12),
                own.shape[1],
            )
    pooled = products.sum(0) / max((counts > 0).sum(), 1) + 1e-9 * np.eye(kinds)
    products = (counts * products + _COLUMN_CELLS * pooled) / (counts + _COLUMN_CELLS)
    logits = np.zeros((len(errors), kinds, 1))
    for _ in range(300):  # exponentiated gradient, whose early stop leans to equal weights
        weights = softmax(logits, 1)
        slopes = products @ weights
        logits -= (slopes / (weights * slopes).sum(1, keepdims=True)).clip(0, 3) * 0.5
    return np.asarray(softmax(logits[..., 0], 1))
