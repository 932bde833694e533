"""Choose the joint mixtures of columns and target that a regressor's training starts from."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from convac.aliases import Floats
from convac.data.columns.numbers import Numbers
from convac.estimators.shallow.members import GaussianMember, MixtureView
from convac.estimators.shallow.scale import Knots, Scale, linear_knots, normal_knots, root_knots
from convac.estimators.shallow.search import Search, best_ridge
from convac.estimators.target import Target, log_seen
from convac.learning.mixtures import (
    MixtureCounts,
    MixtureRows,
    Shrinkage,
    clustered_counts,
    expected_counts,
)
from convac.model.gaussian_mixture import GaussianMixture
from convac.structure.regions import Indices

_MOST_COLUMNS, _MOST_TABLES = 96, 32
"""Of a wider table, the Gaussians see the columns that are most correlated with the target."""
_CORRELATED_ROWS = 1500
_COMPONENTS, _LEAST_ROWS = (1, 4, 8, 16, 32, 64, 128), 12
"""The sizes to try, while each component has so many rows."""
_MOST_ENTRIES = 2**14
"""Of one member's covariances, which sets the time of a step."""
_ROUNDS, _FIRST_RIDGE, _POOLING = 4, 0.03, 0.25
"""EM's rounds, each with a quarter of the last one's ridge: training does the rest."""
_TARGET_RIDGE = 1e-4
"""The ridge is for the columns. The target's own variance needs almost none."""
_CATEGORY_ROWS = 10
"""The imagined rows of the whole table in the target's mean for each category."""
_OUTLIER = 8.0
"""In a choice of start, a row's loss counts at most so many nats above the median."""
_EMPHASIS = 2
"""The target may count so many times as much as all the columns together."""
_LOSS = operator.itemgetter(0)


class Start(NamedTuple):
    """A kind of joint mixture: how it sees the columns and the target, and its size."""

    view: MixtureView
    scale: Scale
    components: int
    emphasis: float = 1.0
    """How much more than a column the target counts, when rows are first split among components."""

    def inputs(self, search: Search, rows: Indices) -> MixtureRows:
        found, targets = search.inputs(self.view, rows), torch.from_numpy(search.task.targets[rows])
        return found._replace(z=torch.cat([found.z, self.scale(targets)[:, None]], 1))

    def counts(self, search: Search, rows: Indices, member: int) -> MixtureCounts:
        inputs, levels = self.inputs(search, rows), search.levels(self.view)
        sizes, components = [inputs.z.shape[1]], [min(self.components, len(rows))]
        emphasis = torch.tensor([*[1.0] * len(self.view.smooth), self.emphasis])
        counts = clustered_counts(
            inputs, sizes, levels, components, search.task.seed + member, emphasis
        )
        for round_ in range(_ROUNDS if self.components > 1 or inputs.z.isnan().any() else 0):
            counts = expected_counts(inputs, self.mixture(search, counts, _FIRST_RIDGE / 4**round_))
        return counts

    def mixture(self, search: Search, counts: MixtureCounts, ridge: float) -> GaussianMixture:
        ridges = torch.tensor(
            [*[ridge] * len(self.view.smooth), min(ridge, _TARGET_RIDGE)], dtype=torch.float64
        )
        return counts.mixture(Shrinkage(_POOLING, ridges), search.levels(self.view))


def best_start(
    search: Search, column: Numbers, held: Indices, components: int | None
) -> tuple[Start, float]:
    """Return the start that predicts the `held` rows best, and its ridge."""
    return min(_starts(search, column, held, components), key=_LOSS)[1:]


def _starts(
    search: Search, column: Numbers, held: Indices, components: int | None
) -> Iterator[tuple[float, Start, float]]:
    """Yield held-out losses: on each scale of the target, then of the columns; then by size."""
    rows, y = search.rows_outside(held), search.task.targets
    held = held if len(held) else rows
    readings, weights = search.readings.take(held), search.task.weights[held]

    def tried(start: Start, ridge: float) -> tuple[float, Start, float]:
        counts, target = start.counts(search, rows, 0), Target(column, start.scale)

        def loss(ridge: float) -> float:
            terms = target.of_gaussians(
                [GaussianMember(start.view, start.mixture(search, counts, ridge))], readings
            )
            losses = -target.combined([terms], log_seen(readings)).log_density(y[held])
            return float(np.average(np.fmin(losses, np.median(losses) + _OUTLIER), weights=weights))

        least, ridge = best_ridge(loss, ridge)
        return np.nan_to_num(least, nan=math.inf), start, ridge

    in_levels = np.bincount(column.score(y)[0].astype(int), minlength=column.levels).astype(float)
    scales = [
        Scale.of([knots(column, in_levels)]).column(0)
        for knots in (linear_knots, normal_knots, root_knots)
    ]
    views = [
        _view(search, knots, scales[1](torch.from_numpy(y)).numpy())
        for knots in (linear_knots, normal_knots)
    ]
    individuals = len(rows) * search.share_of_individuals(views[0].smooth.tolist())
    most = min(individuals / _LEAST_ROWS, _MOST_ENTRIES / (len(views[0].smooth) + 1) ** 2)
    sizes = [components] if components else [each for each in _COMPONENTS if each <= max(most, 1)]
    middle = sizes[len(sizes) // 2]
    best = min((tried(Start(views[0], scale, middle), 3e-3) for scale in scales), key=_LOSS)
    yield (best := min(best, tried(best[1]._replace(view=views[1]), 3e-3), key=_LOSS))
    along_target = best[1]._replace(emphasis=_EMPHASIS * math.sqrt(len(views[0].smooth)))
    yield (best := min(best, tried(along_target, best[2]), key=_LOSS))
    for size in sizes:
        if size != middle and not search.is_late():
            yield tried(best[1]._replace(components=size), best[2])


def _view(search: Search, knots_of: Callable[[Numbers, Floats], Knots], z: Floats) -> MixtureView:
    """See numbers on a scale, and a category both by its level and by its mean of the target."""
    knots, z = {}, z - z.mean()
    for at, column in enumerate(search.columns):
        if isinstance(column, Numbers):
            knots[at] = knots_of(column, search.counts(at))
            continue
        codes = search.readings.values[:, at]
        levels, own = codes[codes >= 0].astype(int), z[codes >= 0]
        sums, counts = (np.bincount(levels, each, column.levels + 1) for each in (own, None))
        means = sums / (counts + _CATEGORY_ROWS)
        knots[at] = np.arange(len(means), dtype=float), means / (means[levels].std() or 1)
    some = search.order[:_CORRELATED_ROWS]
    seen = (
        Scale.of([*knots.values()])(torch.from_numpy(search.readings.values[some]))
        .nan_to_num()
        .numpy()
    )
    chosen = np.sort(np.argsort(-np.abs(z[some] @ seen), kind="stable")[:_MOST_COLUMNS])
    binned = [at for at in chosen.tolist() if at not in search.numbers][:_MOST_TABLES]
    scale = Scale.of([knots[at] for at in chosen.tolist()])
    return MixtureView(torch.from_numpy(chosen), scale, torch.tensor(binned, dtype=torch.int64))
