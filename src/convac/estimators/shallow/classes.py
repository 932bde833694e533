"""Choose a classifier's shallow members on held-out rows."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple, final

import numpy as np
import torch
from torch import Tensor

from convac.data.encodings.encoding import Readings
from convac.estimators.shallow.members import (
    GaussianMember,
    MixtureView,
    Shallow,
    forest_scores,
    softened,
)
from convac.estimators.shallow.scale import linear_knots, normal_knots
from convac.estimators.shallow.search import RIDGES, Search, best_ridge
from convac.learning.forests import TREES
from convac.learning.mixtures import (
    MixtureCounts,
    MixtureRows,
    Shrinkage,
    clustered_counts,
    expected_counts,
)
from convac.model.forest import Forest
from convac.model.gaussian_mixture import GaussianMixture
from convac.structure.regions import Indices

_ROWS_PER_COMPONENT = (math.inf, 120, 30)
_MOST_COMPONENTS, _MOST_ENTRIES = 256, 2**18
_KEPT = 3
"""Blending more of the candidates gained nothing."""
_WHILE_FITTING = Shrinkage(0.25, 0.05)
_FINAL_ROUNDS = 2
"""Of EM on all rows, for a kept mixture. One Gaussian to a class needs only one."""
_GAPS_PER_ROUND, _MOST_ROUNDS = 0.15, 2
"""k-means alone serves to compare candidates, but each such share of gaps takes a round of EM."""
_HELD_OUT_TREES = 6
"""A forest that only earns its weight needs fewer trees than the one that is kept."""
_SHARPNESSES = torch.tensor([0.15, 0.3, 0.55, 1.0, 1.7], dtype=torch.float64)
_WORSE = 1.05
"""A loss that is higher by this factor is clearly worse."""


@final
@dataclass(frozen=True, eq=False)
class _Clustering:
    """The components of one size on one view, counted without each fold."""

    view: MixtureView
    levels: Tensor
    counts: list[MixtureCounts]
    held_out: list[tuple[Tensor, Tensor]]
    loss_of: Callable[[list[Tensor]], float]
    losses: dict[Shrinkage, float] = field(default_factory=dict)

    def loss(self, pooling: float, ridge: float) -> float:
        if (shrinkage := Shrinkage(pooling, ridge)) not in self.losses:
            pairs = zip(self.mixtures(shrinkage), self.held_out, strict=True)
            self.losses[shrinkage] = self.loss_of([each.scores(*x) for each, x in pairs])
        return self.losses[shrinkage]

    def mixtures(self, shrinkage: Shrinkage) -> list[GaussianMixture]:
        return [each.mixture(shrinkage, self.levels) for each in self.counts]


class _Candidate(NamedTuple):
    loss: float
    clustering: _Clustering
    shrinkage: Shrinkage

    def with_best_ridge(self) -> "_Candidate":
        pooling, ridge = self.shrinkage
        loss, ridge = best_ridge(partial(self.clustering.loss, pooling), float(ridge))
        return _Candidate(loss, self.clustering, Shrinkage(pooling, ridge))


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
    task, everything = search.task, search.rows_outside()
    scores, gaussians, forests = [], [], []
    candidates = _best_and_unlike(_candidates(search, folds))
    candidates[:1] = [each.with_best_ridge() for each in candidates[:1]]

    @cache
    def refitted(clustering: _Clustering) -> MixtureCounts:
        counts, inputs = clustering.counts[0], search.inputs(clustering.view, everything)
        rounds = _FINAL_ROUNDS if len(counts.mass) > task.classes else 1
        return _improved(counts, inputs, clustering.levels, rounds)

    for _, clustering, shrinkage in candidates:
        view, levels = clustering.view, clustering.levels
        gaussians.append(GaussianMember(view, refitted(clustering).mixture(shrinkage, levels)))
        members = (GaussianMember(view, each) for each in clustering.mixtures(shrinkage))
        scores.append(
            torch.cat([each.class_scores(x) for each, x in zip(members, held_out, strict=True)])
        )
    if search.affords_a_forest():

        def forest(rows: Indices, trees: int) -> Forest:
            marks = task.labels[rows, None] == np.arange(task.classes)
            return search.forest(rows, marks.astype(float), classifies=True, trees=trees)

        others = (forest(search.rows_outside(fold), _HELD_OUT_TREES) for fold in folds)
        pairs = zip(others, held_out, strict=True)
        scores.append(torch.cat([forest_scores(each, x, task.log_prior) for each, x in pairs]))
        forests.append(forest(everything, TREES))
    rows, kinds = sum(len(each.inputs) for each in held_out), 1 + len(gaussians)
    stacked = torch.stack(scores, 1) if scores else torch.zeros(rows, 0, task.classes).double()
    weights = torch.eye(kinds, dtype=torch.float64)
    shallow = Shallow(
        tuple(gaussians), tuple(forests), weights[0], weights[:2].mean(0)[None], weights[0]
    )
    return shallow, stacked


def _best_and_unlike(candidates: Iterable[_Candidate]) -> list[_Candidate]:
    """Return the few to keep. Two of one clustering err alike, so a second one comes last."""
    ranked = sorted(candidates, key=lambda each: each.loss)
    best = {each.clustering: each for each in reversed(ranked)}
    return sorted(ranked, key=lambda each: each is not best[each.clustering])[:_KEPT]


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
    search: Search, folds: Sequence[Indices], view: MixtureView, sizes: list[int], by_class: Indices
) -> Iterator[_Candidate]:
    """Try more and more components, with a shared covariance and with one for each."""
    most = min(_MOST_COMPONENTS, search.most_components(view, sizes, _MOST_ENTRIES)) // len(
        by_class
    )
    individuals, levels = (
        by_class * search.share_of_individuals(view.smooth.tolist()),
        search.levels(view),
    )
    held_out = [view.inputs(search.readings.take(fold)) for fold in folds]
    training = [search.inputs(view, search.rows_outside(fold)) for fold in folds]
    tried, least, ridge = list[list[int]](), math.inf, float(_WHILE_FITTING.ridge)
    for rows in _ROWS_PER_COMPONENT:
        components = np.clip(np.round(individuals / rows), 1, max(most, 1)).astype(int).tolist()
        if components in tried or search.is_late():
            continue
        counts = [_fitted(each, sizes, levels, components, search.task.seed) for each in training]
        clustering = _Clustering(view, levels, counts, held_out, partial(_loss, search, folds))
        if not tried:  # the ridge suits the columns, more than it does the components
            ridge = best_ridge(partial(clustering.loss, math.inf), ridge)[1]
        elif len(tried) == 1:  # but they may show thin directions, which one Gaussian blurred
            ridge = _smaller_ridge(partial(clustering.loss, _WHILE_FITTING.pooling), ridge)
        tried.append(components)
        found = [
            _Candidate(clustering.loss(pooling, ridge), clustering, Shrinkage(pooling, ridge))
            for pooling in (math.inf, _WHILE_FITTING.pooling)[: 1 + (most > 0)]
        ]
        yield from found
        if (best := min(each.loss for each in found)) > _WORSE * least:
            break
        least = min(least, best)


def _smaller_ridge(loss: Callable[[float], float], ridge: float) -> float:
    """Lower the ridge for as long as that clearly lowers the loss."""
    for smaller in RIDGES[: RIDGES.index(ridge)][::-1]:
        if not _WORSE * loss(smaller) < loss(ridge):
            break
        ridge = smaller
    return ridge


def _fitted(
    inputs: MixtureRows, sizes: list[int], levels: Tensor, components: list[int], seed: int
) -> MixtureCounts:
    counts = clustered_counts(inputs, sizes, levels, components, seed)
    gaps = float(inputs.z.isnan().count_nonzero()) / inputs.z.numel()
    return _improved(counts, inputs, levels, min(round(gaps / _GAPS_PER_ROUND), _MOST_ROUNDS))


def _improved(
    counts: MixtureCounts, inputs: MixtureRows, levels: Tensor, rounds: int
) -> MixtureCounts:
    for _ in range(rounds):
        counts = expected_counts(inputs, counts.mixture(_WHILE_FITTING, levels))
    return counts


def _loss(search: Search, folds: Sequence[Indices], scores: list[Tensor]) -> float:
    """Return the cross-entropy of the folds' scores, at about their best sharpness."""
    task, rows = search.task, np.concatenate(folds)
    by_class = softened(torch.cat(scores)).T.contiguous()  # sums over few classes are slow
    logits = by_class * _SHARPNESSES[:, None, None] + torch.from_numpy(task.log_prior)[:, None]
    own = logits.log_softmax(1).numpy()[:, task.labels[rows], np.arange(len(rows))]
    losses = -own @ task.weights[rows] / task.weights[rows].sum()
    return float(losses[losses == losses].min(initial=math.inf))
