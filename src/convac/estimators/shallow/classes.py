"""Choose a classifier's shallow members on held-out rows."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from convac.data.encodings.encoding import Readings
from convac.estimators.shallow.members import GaussianMember, Shallow, View, forest_scores, softened
from convac.estimators.shallow.scale import linear_knots, normal_knots
from convac.estimators.shallow.search import Search, best_ridge
from convac.learning.mixtures import MixtureCounts, Shrinkage, clustered_counts, expected_counts
from convac.structure.regions import Indices

_ROWS_PER_COMPONENT = (math.inf, 120, 30)
_MOST_COMPONENTS, _MOST_ENTRIES = 256, 2**18
_KEPT = 3
"""Blending more of the candidates gained nothing."""
_WHILE_FITTING, _ROUNDS = Shrinkage(0.5, 0.05), 2
_SHARPNESSES = torch.tensor([0.15, 0.3, 0.55, 1.0, 1.7], dtype=torch.float64)
_WORSE = 1.05
"""After components have raised the loss by this factor, more of them are not tried."""


class _Candidate(NamedTuple):
    loss: float
    view: View
    sizes: list[int]
    components: list[int]
    shrinkage: Shrinkage
    counts: list[MixtureCounts]
    """Fitted without each fold."""


def shallow_classifiers(
    search: Search, folds: Sequence[Indices], held_out: Sequence[Readings]
) -> tuple[Shallow, Tensor]:
    """Return a few mixtures of Gaussians and a forest, and their held-out scores.

    Those are (rows, members, classes), each row's from a fit that left it out.

    Args:
        search: The table.
        folds: The rows to validate on.
        held_out: For each fold, its rows as they are, and then again with some cells hidden.
    """
    task, everything = search.task, search.rows_outside(np.zeros(0, int))
    scores, gaussians, forests = [], [], []
    candidates = sorted(_candidates(search, folds), key=lambda each: each.loss)[:_KEPT]
    refitted: dict[int, MixtureCounts] = {}
    for _, view, sizes, components, shrinkage, counts in candidates:
        levels = search.levels(view)
        if id(counts) not in refitted:
            refitted[id(counts)] = _fitted(search, view, sizes, components, everything)
        gaussians.append(GaussianMember(view, refitted[id(counts)].mixture(shrinkage, levels)))
        members = (GaussianMember(view, each.mixture(shrinkage, levels)) for each in counts)
        scores.append(
            torch.cat([each.class_scores(x) for each, x in zip(members, held_out, strict=True)])
        )
    if search.affords_a_forest():
        *others, forest = (
            search.forest(rows, np.eye(task.classes)[task.labels[rows]], classifies=True)
            for rows in [*map(search.rows_outside, folds), everything]
        )
        own = [
            forest_scores(each, x, task.log_prior) for each, x in zip(others, held_out, strict=True)
        ]
        scores.append(torch.cat(own))
        forests.append(forest)
    rows, kinds = sum(len(each.inputs) for each in held_out), 1 + len(gaussians)
    stacked = torch.stack(scores, 1) if scores else torch.zeros(rows, 0, task.classes).double()
    weights = torch.eye(kinds, dtype=torch.float64)
    shallow = Shallow(
        tuple(gaussians), tuple(forests), weights[0], weights[:2].mean(0)[None], weights[0]
    )
    return shallow, stacked


def _candidates(search: Search, folds: Sequence[Indices]) -> Iterator[_Candidate]:
    """Try both scales of the numbers, if there are any and every class has rows to learn from."""
    task = search.task
    by_class = np.bincount(task.labels[search.rows_outside(folds[0])], minlength=task.classes)
    for knots_of in (
        (normal_knots, linear_knots) if task.has_measurements and by_class.all() else ()
    ):
        knots = {at: knots_of(each, search.counts(at)) for at, each in search.numbers.items()}
        yield from _of_each_size(search, folds, *search.view(knots), by_class)


def _of_each_size(
    search: Search, folds: Sequence[Indices], view: View, sizes: list[int], by_class: Indices
) -> Iterator[_Candidate]:
    """Try more and more components, with a shared covariance and with one for each."""
    most = min(_MOST_COMPONENTS, search.most_components(view, sizes, _MOST_ENTRIES)) // len(
        by_class
    )
    individuals, levels = by_class * search.share_of_individuals(view), search.levels(view)
    inputs = [view.inputs(search.readings.take(fold)) for fold in folds]
    training = [search.rows_outside(fold) for fold in folds]

    def loss(counts: list[MixtureCounts], pooling: float, ridge: float) -> float:
        mixtures = [each.mixture(Shrinkage(pooling, ridge), levels) for each in counts]
        scores = [softened(each.scores(*x)) for each, x in zip(mixtures, inputs, strict=True)]
        return _loss(search, folds, scores)

    tried, least, ridge = [], math.inf, float(_WHILE_FITTING.ridge)
    for rows in _ROWS_PER_COMPONENT:
        components = np.clip(np.round(individuals / rows), 1, max(most, 1)).astype(int).tolist()
        if components in tried or search.is_late():
            continue
        tried.append(components)
        counts = [_fitted(search, view, sizes, components, each) for each in training]
        best = math.inf
        for pooling in (math.inf, _WHILE_FITTING.pooling)[: 1 + (most > 0)]:
            found, ridge = best_ridge(partial(loss, counts, pooling), ridge)
            best = min(best, found)
            yield _Candidate(found, view, sizes, components, Shrinkage(pooling, ridge), counts)
        if best > _WORSE * least:
            break
        least = min(least, best)


def _fitted(
    search: Search, view: View, sizes: list[int], components: list[int], rows: Indices
) -> MixtureCounts:
    inputs, levels = search.inputs(view, rows), search.levels(view)
    counts = clustered_counts(inputs, sizes, levels, components, search.task.seed)
    for _ in range(_ROUNDS if max(components) > 1 or inputs.z.isnan().any() else 0):
        counts = expected_counts(inputs, counts.mixture(_WHILE_FITTING, levels))
    return counts


def _loss(search: Search, folds: Sequence[Indices], scores: list[Tensor]) -> float:
    """Return the cross-entropy of the folds' scores, at about their best sharpness."""
    task, rows = search.task, np.concatenate(folds)
    logits = torch.cat(scores) * _SHARPNESSES[:, None, None] + torch.from_numpy(task.log_prior)
    own = logits.log_softmax(2).numpy()[:, np.arange(len(rows)), task.labels[rows]]
    return float(np.nan_to_num(-np.average(own, 1, task.weights[rows]), nan=math.inf).min())
