"""Fit the mixtures of Gaussians that a density may add to its deep networks."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, final

import numpy as np
import torch
from torch.nn import functional

from convac.aliases import Mask
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings
from convac.engine.covariance import Normals
from convac.engine.cpu.doubles import DOUBLES
from convac.estimators.shallow.members import GaussianMember, MixtureView
from convac.estimators.shallow.scale import Knots, linear_knots, normal_knots
from convac.estimators.shallow.search import Search, best_ridge
from convac.learning.mixtures import (
    MixtureCounts,
    MixtureRows,
    Shrinkage,
    clustered_counts,
    expected_counts,
)
from convac.model.gaussian_mixture import GaussianMixture
from convac.structure.regions import Indices

_COMPONENTS, _LEAST_ROWS = (1, 2, 4, 8, 24, 64), 15
"""The sizes to try, while each component has so many rows and the last size helped."""
_WORK = 6e9
"""About the most vector multiply-adds of the whole search, which take some five seconds."""
_MOST_ENTRIES = 2**18
"""Of one mixture's covariances."""
_SHARP_AND_BLURRED = Shrinkage(0.25, 1e-3), Shrinkage(0.25, 1.0)
"""One notices a broken relation, and the other only a row that is far from all others."""
_POOLINGS = (0.15, 1.0, math.inf)
_STAGES, _ROUNDS = 6, 3
"""EM runs in stages of some rounds. After each, the held-out rows choose the regularisation."""
_LEAST_GAIN = 3e-3
"""In nats for each cell, by which a stage must lower the loss for another to follow."""
CLEAR_GAIN = 0.005
"""In nats for each cell. Regularising weakens relations, so more of it must gain this much."""
_FINE = 4
"""Integers are smooth enough for a density if their standard deviation is so many units."""
_LEAST_DEVIATION = 0.8
"""In units. A narrower Gaussian's densities at the integers would not sum to one."""
_MOST_STRATA, _STRAY = 32, 1e-9
"""The most combinations of categories to give a component each, and its chance of another one."""
MOST_MEMBERS = 6


class TriedMixture(NamedTuple):
    member: GaussianMember
    shrinkage: Shrinkage
    is_density: bool
    rounds: int
    """How many more rounds of EM it can afford, on all rows."""
    is_stratified: bool = False
    """Whether each component keeps to one combination of the categories."""

    def refitted(self, search: Search, rows: Indices) -> GaussianMember:
        view, mixture = self.member.view, self.member.mixture
        inputs, levels = search.inputs(view, rows), search.levels(view)
        for _ in range(self.rounds):
            mixture = expected_counts(inputs, mixture).mixture(self.shrinkage, levels)
            if self.is_stratified:
                mixture = replace(mixture, tables=self.member.mixture.tables)
        return GaussianMember(view, mixture)


class Checks(NamedTuple):
    """Held-out rows; and the same rows, some times over, with which of their cells to hide."""

    rows: Indices
    truth: Readings
    hidden: Mask


def candidates(search: Search, checks: Checks) -> Iterator[TriedMixture]:
    """Yield mixtures of more and more components on each view, while that helps and time allows."""
    views = list(_views(search)) if search.task.has_measurements else []
    rows, allowance = search.rows_outside(checks.rows), 0.0
    for view, sizes, is_density in views:
        trial = _Trial.of(search, view, is_density, rows, checks)
        inputs, levels = trial.inputs, trial.levels
        gaps = float(inputs.z.isnan().any(1).double().mean())
        work = len(rows) * sum(size**2 * (2 + gaps * size / 4) for size in sizes)
        most = _most_components(search, view, sizes, len(rows))
        allowance += _WORK / len(views)
        least, shrinkage, filled = math.inf, Shrinkage(1.0, 3e-3), inputs
        for count in _COMPONENTS:
            stage = _ROUNDS * work * math.ceil(count / DOUBLES)
            if (count > 1 and (count > most or allowance < 2 * stage)) or search.is_late():
                break
            counts = clustered_counts(filled, sizes, levels, [count], search.task.seed)
            stages = int(np.clip(allowance / stage, 2, _STAGES * (1 + 3 * (count == 1))))
            (loss, shrinkage, mixture), used = trial.converged(counts, shrinkage, stages)
            allowance -= used * stage * (count > 1 or gaps > 0)
            if math.isfinite(loss):
                rounds = int(np.clip(_WORK / MOST_MEMBERS / stage, 2, 4 * _ROUNDS))
                floored = shrinkage._replace(ridge=shrinkage.ridge + trial.floor)
                yield TriedMixture(GaussianMember(view, mixture), floored, is_density, rounds)
                strata = math.prod(levels.tolist())
                if (
                    count == 1
                    and is_density
                    and view.scale.is_linear
                    and 1 < strata <= min(most, _MOST_STRATA)
                ):
                    yield _stratified(search, GaussianMember(view, mixture), floored, rounds, rows)
            if count == 1 and gaps:  # the clusters start from rows that are already well filled
                means = mixture.moments(inputs.z)[0][..., 0]
                filled = inputs._replace(z=means.where(inputs.z.isnan(), inputs.z))
            if loss > least and count > 2:
                break
            least = min(least, loss)


def _stratified(
    search: Search, single: GaussianMember, shrinkage: Shrinkage, rounds: int, rows: Indices
) -> TriedMixture:
    """Give each combination of the categories a Gaussian of its own.

    A free mixture is likelier, but blurs what a category adds to a regression.
    """
    view, levels = single.view, search.levels(single.view).tolist()
    strata = torch.tensor([*itertools.product(*map(range, levels))]).T
    marks = functional.one_hot(strata, max(levels)).mT.double()
    tables = marks.clamp(min=_STRAY).log().log_softmax(1)
    patches = tuple(
        Normals(each.mean.repeat(1, 1, strata.shape[1]), each.covariance)
        for each in single.mixture.patches
    )
    start = GaussianMixture(
        patches, tables, torch.zeros_like(tables[0, 0]).log_softmax(0), strata[0] * 0
    )
    tried = TriedMixture(
        GaussianMember(view, start), shrinkage._replace(pooling=_POOLINGS[1]), True, rounds, True
    )
    return tried._replace(member=tried.refitted(search, rows))


def linear_mixtures(search: Search) -> tuple[GaussianMember, ...]:
    """Return a sharp and a blurred mixture on the numbers' own scales, if there are numbers.

    A fitted density has heavy tails, which forgive an odd row. These have none.
    """
    rows, knots = search.rows_outside(), {}
    for at, column in search.numbers.items():
        if column.levels > 1 and column.fillable.all():
            shares = search.counts(at)[None] + 1e-9
            mean, deviation = column.estimate(shares, "mean")[0], column.uncertainty(shares)[0]
            if mean + deviation > mean:
                knots[at] = np.array([mean, mean + deviation]), np.array([0.0, 1.0])
    if not knots:
        return ()
    view, sizes = search.view(knots)
    count = min(_COMPONENTS[-1], math.ceil(_most_components(search, view, sizes, len(rows))))
    levels = search.levels(view)
    counts = clustered_counts(search.inputs(view, rows), sizes, levels, [count], search.task.seed)
    return tuple(GaussianMember(view, counts.mixture(each, levels)) for each in _SHARP_AND_BLURRED)


def _most_components(search: Search, view: MixtureView, sizes: list[int], rows: int) -> float:
    individuals = rows * search.share_of_individuals(view.smooth.tolist())
    return min(individuals / _LEAST_ROWS, search.most_components(view, sizes, _MOST_ENTRIES))


def _views(search: Search) -> Iterator[tuple[MixtureView, list[int], bool]]:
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
        bent = {at: _between_integers(columns[at], normal[at]) for at in smooth if at not in exact}
        yield *search.view({at: bent.get(at, linear[at]) for at in smooth}), True
    if len(smooth) < len(columns):
        yield *search.view(linear), False
    if len(smooth) < len(columns) or exact:
        yield *search.view(normal), False


def _between_integers(column: Numbers, knots: Knots) -> Knots:
    """Bend the scale of integers only halfway between two, so that their chances sum to one."""
    if not (unit := column.unit):
        return knots
    points, first = np.unique((np.floor(knots[0] / unit) + 0.5) * unit, return_index=True)
    return points, knots[1][first]


@final
@dataclass(frozen=True)
class _Trial:
    """EM on one view, judged on held-out rows."""

    inputs: MixtureRows
    levels: torch.Tensor
    floor: torch.Tensor
    """What each variance gets beside the ridge."""
    loss: Callable[[GaussianMixture], float]
    """For each cell, in nats: the negative log-likelihood, or half the log of the squared error."""

    @classmethod
    def of(
        cls, search: Search, view: MixtureView, is_density: bool, rows: Indices, checks: Checks
    ) -> "_Trial":
        held, truth = search.inputs(view, checks.rows), view.inputs(checks.truth)[0]
        z, codes = view.inputs(checks.truth.without(checks.hidden))

        def log_loss(mixture: GaussianMixture) -> float:
            logs = mixture.log_joint(held.z, held.codes).logsumexp(1)
            return -float(logs @ held.weights) / len(logs) / len(search.columns)

        def log_error(mixture: GaussianMixture) -> float:
            means = mixture.moments(z)[0] @ mixture.log_joint(z, codes).softmax(1)[..., None]
            squares = (means[..., 0] - truth).square().where(z.isnan(), math.nan)
            return float(squares.nanmean(0).sqrt().nanmean().log().nan_to_num())

        units = torch.tensor([search.numbers[at].unit for at in view.smooth.tolist()])
        steepest = (view.scale.images.diff() / view.scale.knots.diff()).amax(1)
        floor = (_LEAST_DEVIATION * units * steepest).square() * is_density
        loss = log_loss if is_density else log_error
        return cls(search.inputs(view, rows), search.levels(view), floor, loss)

    def converged(
        self, counts: MixtureCounts, shrinkage: Shrinkage, stages: int
    ) -> tuple[tuple[float, Shrinkage, GaussianMixture], int]:
        """Run EM until the held-out loss stops falling. Return the best fit, and the stages run."""
        is_single = len(counts.mass) == 1

        def regularised(pooling: float, ridge: float) -> GaussianMixture:
            return counts.mixture(Shrinkage(pooling, ridge + self.floor), self.levels)

        def loss(pooling: float, ridge: float) -> float:
            return self.loss(regularised(pooling, ridge))

        pooling, ridge = shrinkage.pooling, float(shrinkage.ridge)
        best = math.inf, shrinkage, regularised(pooling, ridge)
        for stage in range(stages):
            for _ in range(0 if is_single and not self.inputs.z.isnan().any() else _ROUNDS):
                counts = expected_counts(self.inputs, regularised(pooling, ridge))
            if not is_single and stage < 2:
                losses = [loss(each, ridge) + at * CLEAR_GAIN for at, each in enumerate(_POOLINGS)]
                pooling = _POOLINGS[np.argmin(losses)]
            found, ridge = best_ridge(partial(loss, pooling), ridge, CLEAR_GAIN)
            gain = best[0] - found
            if gain > 0:
                best = found, Shrinkage(pooling, ridge), regularised(pooling, ridge)
            if not gain > _LEAST_GAIN:
                break
        return best, stage + 1
