"""Choose a density's mixtures of Gaussians, and every member's weights, on held-out rows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from convac.aliases import Floats
from convac.data.columns.numbers import Numbers
from convac.estimators.conditional import Conditional
from convac.estimators.joint import Joint
from convac.estimators.shallow.density_candidates import (
    CLEAR_GAIN,
    MOST_MEMBERS,
    Checks,
    TriedMixture,
    candidates,
)
from convac.estimators.shallow.members import Shallow
from convac.estimators.shallow.search import Search
from convac.estimators.shallow.weighing import LEAST_WEIGHT, mixing_weights, stacking_weights
from convac.model.convac import ConvAC
from convac.structure.regions import Indices

_NORMAL_SCORES, _DEEP = 0.05, 0.02
"""In nats for each cell, what draws must gain from normal scores or from deep networks, which bend
or blur straight lines."""
_STRATIFIED = 0.02
"""Likewise, what they must gain from anything but a Gaussian for each combination of categories."""
_HIDDEN_SHARE, _HIDDEN_ROWS, _MOST_REPEATS = 0.2, 600, 8
"""What is hidden to compare fills; a smaller fold is hidden several times over."""
_WORST_ROW, _ESCAPE = 20, 1e-6
"""A row counts at most so many nats against a member: the deep networks, with this share, take over
the draws for rows that it cannot explain. They also make that share of all other draws."""


def shallow_densities(
    search: Search, folds: Sequence[Indices], models: Sequence[ConvAC], trees: Shallow
) -> Shallow:
    """Return the mixtures that help the deep `models`, each of which left out one fold.

    Any latent `trees` count with those, and left out all the folds.
    """
    task, held = search.task, np.concatenate(folds)
    repeats = min(math.ceil(_HIDDEN_ROWS / len(held)), _MOST_REPEATS)
    truth = search.readings.take(np.concatenate([np.tile(fold, repeats) for fold in folds]))
    chances = np.random.default_rng(task.seed).random(truth.values.shape)
    checks = Checks(held, truth, (chances < _HIDDEN_SHARE) & ~np.isnan(truth.values))
    if not (found := list(candidates(search, checks))):
        return Shallow()

    members = tuple(each.member for each in found)
    logs, errors = _held_out_answers(
        search, folds, models, replace(trees, gaussians=members), checks
    )
    logs[:, 1:][:, [not each.is_density for each in found]] = -np.inf
    weights = mixing_weights(logs, task.weights[held])
    fills = stacking_weights(errors, 1 + len(members))
    draws = _draw_weights(logs, task.weights[held], found, len(search.columns))

    worth = np.max([weights, fills.mean(0), draws], 0)[1:]
    kept = [at for at in np.argsort(-worth)[:MOST_MEMBERS] if worth[at] > LEAST_WEIGHT]
    everything, places = search.rows_outside(), [0, *(at + 1 for at in kept)]

    def of_the_kept(shares: Floats) -> torch.Tensor:
        return torch.from_numpy(shares[..., places] / shares[..., places].sum(-1, keepdims=True))

    pairs_present = np.mean(~np.isnan(task.values)) ** 2  # a relation needs two cells
    return Shallow(
        gaussians=tuple(found[at].refitted(search, everything) for at in kept),
        weights=of_the_kept(weights),
        fill_weights=of_the_kept(fills + 1e-9),
        draw_weights=of_the_kept(draws),
        rows=torch.tensor(len(everything) * pairs_present),
    )


def _held_out_answers(
    search: Search,
    folds: Sequence[Indices],
    models: Sequence[ConvAC],
    shallow: Shallow,
    checks: Checks,
) -> tuple[Floats, list[list[Floats]]]:
    """Return the (rows, kinds) log-likelihoods, and for each column the errors of its fills."""
    shallow = replace(shallow, weights=torch.ones(1 + len(shallow.gaussians), dtype=torch.float64))
    repeats, logs, end = len(checks.hidden) // len(checks.rows), [], 0
    errors: list[list[Floats]] = [[] for _ in search.columns]
    for model, fold in zip(models, folds, strict=False):
        start, end = end, end + repeats * len(fold)
        truth, hidden = checks.truth.take(slice(start, end)), checks.hidden[start:end]
        joint = Joint(search.task.encoding, [model], shallow=shallow)
        logs.append(joint.log_members(search.readings.take(fold)))
        for cells, rows, parts in joint.member_conditionals(truth.without(hidden), hidden):
            true_values = truth.values[rows, cells][hidden[rows, cells]]
            errors[cells.start].append(_errors(parts, true_values))
    return np.concatenate(logs), errors


def _draw_weights(
    logs: Floats, weights: Floats, found: Sequence[TriedMixture], columns: int
) -> Floats:
    """Give the draws to the likeliest member, with handicaps that favour plain ones."""
    handicaps = [_DEEP] + [
        -_STRATIFIED
        if each.is_stratified
        else _NORMAL_SCORES * (not each.member.view.scale.is_linear)
        + CLEAR_GAIN / 2 * (len(each.member.mixture.owners) > 1)
        for each in found
    ]
    bounded = logs.clip(min=logs.max(1, keepdims=True) - _WORST_ROW)
    by_cell = np.where(np.isfinite(logs).any(0), np.average(bounded, 0, weights) / columns, -np.inf)
    shares = np.zeros(len(handicaps))
    shares[np.argmax(by_cell - handicaps)] = 1
    shares[0] += _ESCAPE
    return shares


def _errors(parts: list[Conditional], truth: Floats) -> Floats:
    """Return each member's errors, as (members, cells): of its mean, or of its chances."""
    if isinstance(column := parts[0].column, Numbers):
        usable = column.fillable[column.score(truth)[0].astype(int)]
        return np.stack([each.estimate("mean") - truth for each in parts])[:, usable]
    marks = truth[:, None] == np.arange(column.levels)
    return np.stack([(each.chances - marks).ravel() for each in parts])
