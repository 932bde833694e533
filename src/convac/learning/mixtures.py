"""Fit a `GaussianMixture` by k-means and batch EM, from rows with gaps."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, final

import torch
from torch import Tensor
from torch.nn import functional

from convac.engine.covariance import Normals
from convac.model.gaussian_mixture import GaussianMixture, split_by_patch

_LLOYD_ROUNDS, _SEEDS = 6, 8
"""The rounds of k-means, and how many rows are looked at for each of its first centres."""
_CATEGORY_DISTANCE = 2.0
"""To k-means, two categories lie this many times the square root of 2 standard deviations apart."""
_MOST_CLUSTERED_LEVELS = 16
_LEAST_SHARE = 1e-6
"""A row with less than this share in a component is left out of its counts, to save time."""
_TABLE_ROWS, _MEAN_ROWS = 0.5, 0.1
"""The imagined rows of the whole table in a component's categories, for each; and in its mean."""


class MixtureRows(NamedTuple):
    """A mixture's inputs, with each row's class number and a weight that averages one."""

    z: Tensor
    codes: Tensor
    labels: Tensor
    weights: Tensor

    def take(self, rows: Tensor | slice) -> "MixtureRows":
        return MixtureRows(*(each[rows] for each in self))

    def of_class(self, label: int) -> "MixtureRows":
        rows = (self.labels == label).nonzero()[:, 0]
        if len(rows) == len(self.labels):
            return self
        return MixtureRows(*(each.index_select(0, rows) for each in self))


class Shrinkage(NamedTuple):
    """How the covariances are regularised."""

    pooling: float
    """The imagined rows of the pooled covariance in each component's, per column; or infinity."""
    ridge: float | Tensor
    """What is added to the variances: one number, or (D,)."""


@final
@dataclass(frozen=True)
class MixtureCounts:
    """EM's expected counts: (M,) masses and (C, V, M) tables, and for each stack of patches its
    (N, D, M) means and (N, D, D, M) scatter.
    """

    mass: Tensor
    means: list[Tensor]
    scatters: list[Tensor]
    tables: Tensor
    owners: Tensor

    def mixture(self, shrinkage: Shrinkage, levels: Tensor) -> GaussianMixture:
        """The M-step. `levels` is each table's number of categories."""
        sizes, patches = [math.prod(mean.shape[:2]) for mean in self.means], list[Normals]()
        ridges = (self.mass.new_zeros(sum(sizes)) + shrinkage.ridge).split(sizes)
        for mean, scatter, ridge in zip(self.means, self.scatters, ridges, strict=True):
            covariance = scatter.sum(3, keepdim=True) / self.mass.sum()
            if (imagined := shrinkage.pooling * (mean.shape[1] + 4)) < math.inf:
                covariance = (scatter + imagined * covariance).div_(self.mass + imagined)
            covariance.diagonal(0, 1, 2).add_(ridge.view(len(mean), 1, -1))
            patches += map(Normals, mean.split(1), covariance.split(1))
        return GaussianMixture(
            tuple(patches), self._log_tables(levels), self._log_weights, self.owners
        )

    def _log_tables(self, levels: Tensor) -> Tensor:
        if not len(levels):
            return self.tables
        exists = torch.arange(self.tables.shape[1], device=levels.device) < levels[:, None]
        pooled = (self.tables.sum(2) + 1) * exists
        imagined = _TABLE_ROWS * levels[:, None] * pooled / pooled.sum(1, keepdim=True)
        tables = self.tables + imagined[..., None]
        return (tables / tables.sum(1, keepdim=True)).log()

    @cached_property
    def _log_weights(self) -> Tensor:
        mass = self.mass + 0.5
        return (mass / torch.zeros_like(mass).index_add(0, self.owners, mass)[self.owners]).log()


def clustered_counts(
    rows: MixtureRows,
    sizes: Sequence[int],
    levels: Tensor,
    components: Sequence[int],
    seed: int,
    emphasis: Tensor | float = 1.0,
) -> MixtureCounts:
    """Split each class into its number of `components` by k-means, and count each cluster.

    `emphasis` stretches each number for the split.
    """
    generator, parts = torch.Generator().manual_seed(seed), []
    most = int(levels.max()) if len(levels) else 1
    shapes = [(len([*run]), size) for size, run in itertools.groupby(sizes)]
    identities = [torch.eye(size).to(rows.z).expand(n, -1, -1)[..., None] for n, size in shapes]
    for label, count in enumerate(components):
        own = rows.of_class(label)
        centres, nearest = k_means(own._replace(z=own.z * emphasis), count, generator)
        means = (centres / emphasis).T.split([*map(math.prod, shapes)])
        stacks = [
            Normals(mean.reshape(*unit.shape[:2], count), unit)
            for mean, unit in zip(means, identities, strict=True)
        ]
        parts.append(_counts(own, stacks, functional.one_hot(nearest, count).double(), most, label))
    return _joined(parts)


def expected_counts(rows: MixtureRows, mixture: GaussianMixture) -> MixtureCounts:
    """The E-step. A row meets only the components of its own class."""
    parts = []
    for label in range(int(mixture.owners[-1]) + 1):
        own, part = rows.of_class(label), mixture.of_class(label)
        shares = own.z.new_ones(len(own.z), 1)
        if len(part.owners) > 1:
            shares = part.log_joint(own.z, own.codes).softmax(1)
            torch.threshold_(shares, _LEAST_SHARE, 0)
        parts.append(_counts(own, part.stacks, shares, mixture.tables.shape[1], label))
    return _joined(parts)


def _counts(
    rows: MixtureRows, stacks: Sequence[Normals], shares: Tensor, levels: int, label: int
) -> MixtureCounts:
    shares = shares * rows.weights[:, None]
    mass, means, scatters = shares.sum(0), [], []
    for stack, values in split_by_patch(stacks, rows.z):
        first, second = stack.sums(values, shares[:, None].expand(-1, len(stack.mean), -1))
        move = first / mass.clamp(min=1e-12)
        # The pull toward the centre also keeps a lone row from being stored as a mean.
        means.append((stack.mean + move) * (1 - _MEAN_ROWS / (mass.square() + 2 * _MEAN_ROWS)))
        scatters.append(second.addcmul_(first[:, :, None], move[:, None], value=-1))
    tables = shares.new_zeros(rows.codes.shape[1], levels + 1, len(mass))
    for table, codes in zip(tables, rows.codes.nan_to_num(levels).long().T, strict=True):
        table.index_add_(0, codes, shares)
    return MixtureCounts(
        mass, means, scatters, tables[:, :levels], torch.full_like(mass, label).long()
    )


def _joined(parts: list[MixtureCounts]) -> MixtureCounts:
    means, scatters = (
        [torch.cat(each, -1) for each in zip(*lists, strict=True)]
        for lists in ([part.means for part in parts], [part.scatters for part in parts])
    )
    mass, tables, owners = (
        torch.cat([getattr(part, name) for part in parts], -1)
        for name in ("mass", "tables", "owners")
    )
    return MixtureCounts(mass, means, scatters, tables, owners)


def k_means(rows: MixtureRows, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return (count, D) centres and each row's nearest. Gaps count for nothing in a distance."""
    if count == 1:
        return rows.z.nanmean(0, keepdim=True).nan_to_num(), torch.zeros_like(rows.labels)
    points, present = rows.z.float(), rows.z == rows.z
    if rows.codes.shape[1]:
        levels = torch.arange(_MOST_CLUSTERED_LEVELS, device=rows.z.device)
        marks = (rows.codes[..., None] == levels).flatten(1)
        known, used = (rows.codes == rows.codes).repeat_interleave(len(levels), 1), marks.any(0)
        points = torch.cat([points, _CATEGORY_DISTANCE * marks[:, used]], 1)
        present = torch.cat([present, known[:, used]], 1)
    points, present = points.nan_to_num(), present.float()
    chosen = torch.randperm(len(points), generator=generator)[: _SEEDS * count]
    if points.shape[1] > rows.z.shape[1]:  # the first seeds differ in their categories, if they can
        seeds = points[chosen, rows.z.shape[1] :]
        repeats = (torch.cdist(seeds, seeds) == 0).tril(-1).sum(1)
        chosen = chosen[(repeats + count * rows.codes[chosen].isnan().any(1)).argsort(stable=True)]
    mean = points.sum(0) / present.sum(0).clamp(min=1)
    centres = points[chosen[:count]].where(present[chosen[:count]] > 0, mean)
    both = torch.cat([points, present], 1)
    for _ in range(_LLOYD_ROUNDS):
        distances = both @ torch.cat([-2 * centres, centres.square()], 1).T
        nearest = distances.min(1).indices  # several times faster than argmin
        totals = torch.cat([centres, torch.ones_like(centres)], 1).mul_(1e-3)
        centres = torch.div(*totals.index_add_(0, nearest, both).chunk(2, 1))
    return centres[:, : rows.z.shape[1]].double(), nearest
