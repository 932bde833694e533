"""Fit a `GaussianMixture` by k-means and batch EM, from rows with gaps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, final

import torch
from torch import Tensor
from torch.nn import functional

from convac.engine.covariance import Normals
from convac.model.gaussian_mixture import GaussianMixture

_LLOYD_ROUNDS, _SEEDS = 6, 8
"""The rounds of k-means, and how many rows are looked at for each of its first centres."""
_CATEGORY_DISTANCE = 2.0
"""To k-means, two categories lie this many times the square root of 2 standard deviations apart."""
_MOST_CLUSTERED_LEVELS = 16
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


class Shrinkage(NamedTuple):
    """How the covariances are regularised."""

    pooling: float
    """The imagined rows of the pooled covariance in each component's, per column; or infinity."""
    ridge: float | Tensor
    """What is added to the variances: one number, or (D,)."""


@final
@dataclass(frozen=True)
class MixtureCounts:
    """EM's expected counts: (M,) masses, each patch's means and scatter, and (C, V, M) tables."""

    mass: Tensor
    means: list[Tensor]
    scatters: list[Tensor]
    tables: Tensor
    owners: Tensor

    def mixture(self, shrinkage: Shrinkage, levels: Tensor) -> GaussianMixture:
        """The M-step. `levels` is each table's number of categories."""
        sizes, patches = [len(mean) for mean in self.means], []
        ridges = (self.mass.new_zeros(sum(sizes)) + shrinkage.ridge).split(sizes)
        for mean, scatter, ridge in zip(self.means, self.scatters, ridges, strict=True):
            covariance = scatter.sum(2, keepdim=True) / self.mass.sum()
            if (imagined := shrinkage.pooling * (len(mean) + 4)) < math.inf:
                covariance = (scatter + imagined * covariance) / (self.mass + imagined)
            patches.append(Normals(mean[None], (covariance + ridge.diag()[..., None])[None]))
        exists = torch.arange(self.tables.shape[1], device=levels.device) < levels[:, None]
        pooled = (self.tables.sum(2) + 1) * exists
        tables = (
            self.tables
            + (_TABLE_ROWS * levels[:, None] * pooled / pooled.sum(1, keepdim=True))[..., None]
        )
        mass = self.mass + 0.5
        totals = mass.new_zeros(len(mass)).index_add(0, self.owners, mass)[self.owners]
        tables = (tables / tables.sum(1, keepdim=True)).log()
        return GaussianMixture(tuple(patches), tables, (mass / totals).log(), self.owners)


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
    for label, count in enumerate(components):
        own = rows.take(rows.labels == label)
        centres, nearest = _k_means(own._replace(z=own.z * emphasis), count, generator)
        patches = tuple(
            Normals(mean[None], torch.eye(len(mean)).to(mean)[None, ..., None])
            for mean in (centres / emphasis).T.split(list(sizes))
        )
        parts.append(
            _counts(own, patches, functional.one_hot(nearest, count).double(), most, label)
        )
    return _joined(parts)


def expected_counts(rows: MixtureRows, mixture: GaussianMixture) -> MixtureCounts:
    """The E-step. A row meets only the components of its own class."""
    parts = []
    for label in range(int(mixture.owners[-1]) + 1):
        own, part = rows.take(rows.labels == label), mixture.of_class(label)
        shares = part.log_joint(own.z, own.codes).softmax(1)
        parts.append(_counts(own, part.patches, shares, mixture.tables.shape[1], label))
    return _joined(parts)


def _counts(
    rows: MixtureRows, patches: Sequence[Normals], shares: Tensor, levels: int, label: int
) -> MixtureCounts:
    shares, sizes = shares * rows.weights[:, None], [patch.mean.shape[1] for patch in patches]
    mass, means, scatters = shares.sum(0), [], []
    for patch, values in zip(patches, rows.z.split(sizes, 1), strict=True):
        first, second = (each[0] for each in patch.sums(values[:, None], shares[:, None]))
        move = first / mass.clamp(min=1e-12)
        # The pull toward the centre also keeps a lone row from being stored as a mean.
        means.append((patch.mean[0] + move) * (1 - _MEAN_ROWS / (mass.square() + 2 * _MEAN_ROWS)))
        scatters.append(second - first[:, None] * move)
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


def _k_means(rows: MixtureRows, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return (count, D) centres and each row's nearest. Gaps count for nothing in a distance."""
    levels = torch.arange(_MOST_CLUSTERED_LEVELS if count > 1 else 0, device=rows.z.device)
    marks = (rows.codes[..., None] == levels).flatten(1)
    known = (rows.codes == rows.codes).repeat_interleave(len(levels), 1)
    used = marks.any(0)
    points = torch.cat([rows.z.nan_to_num(), _CATEGORY_DISTANCE * marks[:, used]], 1).float()
    present = torch.cat([rows.z == rows.z, known[:, used]], 1).float()
    centres = (points.sum(0) / present.sum(0).clamp(min=1)).repeat(count, 1)
    nearest = torch.zeros_like(rows.labels)
    if count > 1:
        chosen = torch.randperm(len(points), generator=generator)[: _SEEDS * count]
        if marks.any():  # the first seeds differ in their categories, as far as they can
            seeds = points[chosen, rows.z.shape[1] :]
            repeats = (torch.cdist(seeds, seeds) == 0).tril(-1).sum(1) + count * ~known[chosen].all(
                1
            )
            chosen = chosen[repeats.argsort(stable=True)]
        chosen = chosen[:count]
        centres = points[chosen].where(present[chosen] > 0, centres)
    for _ in range(_LLOYD_ROUNDS if count > 1 else 0):
        nearest = torch.addmm(present @ centres.square().T, points, centres.T, alpha=-2).argmin(1)
        totals = (centres * 1e-3).index_add_(0, nearest, points)
        centres = totals / torch.full_like(centres, 1e-3).index_add_(0, nearest, present)
    return centres[:, : rows.z.shape[1]].double(), nearest
