"""The shallow members of a fitted model, and how they read a table. They run on the CPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, final

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from convac.aliases import Floats, Mask
from convac.data.columns.column import Column
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings
from convac.estimators.conditional import LEAST_DEVIATION, Conditional, GaussianTerms
from convac.estimators.shallow.clusters import Clusters
from convac.estimators.shallow.picture_member import PictureMember
from convac.estimators.shallow.scale import Scale
from convac.model.forest import Forest
from convac.model.gaussian_mixture import GaussianMixture
from convac.model.latent_trees import LatentTrees
from convac.model.sampler import choose

SOFT_LIMIT = 4.0
"""Beyond about so many nats, a class's distance from the best counts only by its logarithm: real
data has heavier tails than a Gaussian."""
LEAST_CHANCE, LEAST_LOG_PRIOR = 1e-30, -60
"""They keep the score of a class without any weight finite."""


@final
@dataclass(frozen=True, eq=False)
class MixtureView:
    """Which leaves a mixture sees as numbers, and on what scale; and which by their levels."""

    smooth: Tensor
    scale: Scale
    binned: Tensor

    @cached_property
    def smooth_places(self) -> dict[int, int]:
        return {leaf: at for at, leaf in enumerate(self.smooth.tolist())}

    @cached_property
    def binned_places(self) -> dict[int, int]:
        return {leaf: at for at, leaf in enumerate(self.binned.tolist())}

    def inputs(self, readings: Readings) -> tuple[Tensor, Tensor]:
        """Return the mixture's `z` and `codes`."""
        levels, values = map(torch.from_numpy, readings)
        codes = levels.index_select(1, self.binned)
        return self.scale(values.index_select(1, self.smooth)), codes.where(codes >= 0, math.nan)

    def log_factors(self, columns: Sequence[Column], values: Floats) -> Floats:
        """Return the (rows, leaves) logs that turn the mixture's density into one over levels.

        So it compares with a deep network's: both then lack each value's density within its level.
        """
        logs, own = np.zeros(values.shape), torch.from_numpy(values)[:, self.smooth]
        slopes = self.scale.slopes(own).log().where(own == own, 0).numpy()
        for leaf, slope in zip(self.smooth.tolist(), slopes.T, strict=True):
            column = columns[leaf]
            assert isinstance(column, Numbers)
            unit = math.log(column.unit or 1) * ~np.isnan(values[:, leaf])
            logs[:, leaf] = slope + unit - column.score(values[:, leaf])[1]
        return logs


@final
@dataclass(frozen=True, eq=False)
class GaussianMember:
    view: MixtureView
    mixture: GaussianMixture
    """A regressor's has one number more than its view, the last: the target."""

    def inputs(self, readings: Readings) -> tuple[Tensor, Tensor]:
        z, codes = self.view.inputs(readings)
        target = sum(self.mixture.sizes) - z.shape[1]
        return functional.pad(z, (0, target), value=math.nan) if target else z, codes

    def class_scores(self, readings: Readings) -> Tensor:
        """Return log p(row | class) less that of the best class, softened, as (rows, classes)."""
        return softened(self.mixture.scores(*self.view.inputs(readings)))

    def log_components(self, readings: Readings, log_prior: Floats) -> Tensor:
        """Return log p(row, component) on the mixture's own scale, as (rows, components)."""
        logs = self.mixture.log_joint(*self.inputs(readings))
        return logs + torch.from_numpy(log_prior)[self.mixture.owners]

    def posterior(self, readings: Readings, log_prior: Floats) -> "MixturePosterior":
        logs = self.log_components(readings, log_prior)
        moments = self.mixture.moments(self.inputs(readings)[0])
        return MixturePosterior(self, logs.softmax(1), *moments, logs.logsumexp(1).numpy())

    def draw(self, readings: Readings, shares: Tensor, generator: torch.Generator) -> Readings:
        """Draw the gaps from a component that is chosen by (rows, components) shares.

        What the member sees as a number gets a value, with no bounds, and the rest a level.
        """
        view, components = self.view, choose(shares, generator)
        z, codes = self.mixture.draw(*view.inputs(readings), components, generator)
        levels, numbers = readings.inputs.copy(), np.full(readings.inputs.shape, np.nan)
        levels[:, view.binned.numpy()] = codes.numpy()
        numbers[:, view.smooth.numpy()] = view.scale.inverse(z).numpy()
        return Readings(levels, numbers)


class MixturePosterior(NamedTuple):
    """What a mixture of M Gaussians over D numbers infers from the cells that some rows have."""

    member: GaussianMember
    shares: Tensor
    """(rows, M) the chance of each component."""
    means: Tensor
    variances: Tensor
    """Both (rows, D, M), of each number in each component."""
    log_evidence: Floats
    """(rows,) log p(row), on the mixture's own scale."""

    def conditional(self, column: Column, leaf: int, rows: Mask) -> Conditional:
        """Return one column's distribution in the marked rows."""
        view, own = self.member.view, torch.from_numpy(rows)
        if (at := view.binned_places.get(leaf)) is not None:
            table = self.member.mixture.tables[at, : column.levels].exp()
            return Conditional(column, (self.shares[own] @ table.T).numpy())
        if (at := view.smooth_places.get(leaf)) is None:  # a regressor passes over idle columns
            return Conditional(column, np.full((rows.sum(), column.levels), 1 / column.levels))
        deviations = self.variances[own, at].sqrt() + LEAST_DEVIATION
        terms = GaussianTerms(
            self.shares[own], self.means[own, at], deviations, view.scale.column(at)
        )
        return Conditional(column, np.zeros((rows.sum(), column.levels)), [terms])


def softened(scores: Tensor) -> Tensor:
    return -SOFT_LIMIT * ((scores.amax(1, keepdim=True) - scores) / SOFT_LIMIT).log1p()


def forest_scores(forest: Forest, readings: Readings, log_prior: Floats) -> Tensor:
    """Return the (rows, classes) log-likelihoods, but for a constant, that a forest implies."""
    values = readings.values if readings.values.shape[1] else readings.inputs  # pictures have none
    chances = forest(torch.from_numpy(values).flatten(1).double()).mean(1)
    return softened(
        chances.clamp(min=LEAST_CHANCE).log()
        - torch.from_numpy(log_prior.clip(min=LEAST_LOG_PRIOR))
    )


@final
@dataclass(frozen=True, eq=False)
class Shallow:
    """A model's shallow members. In the weights, the deep networks come first, as one.

    Any latent trees count with them there, since both give probabilities to levels.
    """

    gaussians: tuple[GaussianMember, ...] = ()
    forests: tuple[Forest, ...] = ()
    weights: Tensor = field(default_factory=lambda: torch.ones(1, dtype=torch.float64))
    """(1 + gaussians,) the shares of the density. One that is no density of the table has 0."""
    fill_weights: Tensor = field(default_factory=lambda: torch.ones(1, 1, dtype=torch.float64))
    """(leaves or 1, 1 + gaussians) the shares in what fills each column's gaps."""
    draw_weights: Tensor = field(default_factory=lambda: torch.ones(1, dtype=torch.float64))
    """(1 + gaussians,) the shares in draws of gaps: almost all goes to the best for them."""
    rows: Tensor = field(default_factory=lambda: torch.ones(()))
    """About how many complete rows the training table was worth."""
    pictures: tuple[PictureMember, ...] = ()
    """A density of pictures has at most one, with weights of its own."""
    clusters: tuple[Clusters, ...] = ()
    """A table's density has at most one set of them, and then draws all new samples from it."""
    trees: tuple[LatentTrees, ...] = ()
    tree_weights: Tensor = field(default_factory=lambda: torch.ones(1, dtype=torch.float64))
    """(1 + trees,) how the deep networks and the latent trees divide the first of each weight."""

    def class_scores(self, readings: Readings, log_prior: Floats) -> list[Tensor]:
        inputs = {view: view.inputs(readings) for view in {each.view for each in self.gaussians}}
        scores = [softened(each.mixture.scores(*inputs[each.view])) for each in self.gaussians]
        return scores + [forest_scores(each, readings, log_prior) for each in self.forests]
