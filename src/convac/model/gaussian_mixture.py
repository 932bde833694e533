"""The shallow network over a table's row, with Gaussians with covariance on groups of columns.

It is the CP decomposition, whose convolution is the identity: component k is the product of every
leaf's feature k. So it is evaluated as a plain sum of logarithms; `as_convac` gives the module.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import final

import torch
from torch import Tensor
from torch.nn import functional

from convac.engine.covariance import Normals
from convac.model.convac import ConvAC
from convac.model.features.covariance import Covariance
from convac.model.features.mixed import Mixed
from convac.structure.architecture import Architecture
from convac.structure.geometry import Geometry

_CHUNK_ELEMENTS = 2**21
"""About the most numbers in one of a query's tensors, which bounds its memory."""
_NEGLIGIBLE = -100.0
"""The logarithm of a term that no sum notices. Far lower, the exponential takes a slow path."""
_LEAST_LOGIT = -1e30
"""Stands for the logarithm of zero in a module's parameters, which are finite."""


@final
@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """p(z, codes | class): M components, each of one class. All tensors are float64, or integers.

    Inputs are (batch, D) numbers `z`, which the patches take in order, and (batch, C) `codes` of
    categories. NaN is a gap in both.
    """

    patches: tuple[Normals, ...]
    tables: Tensor
    """(C, V, M) log-probabilities of the categories."""
    log_weights: Tensor
    """(M,) the log-probability of each component given its class."""
    owners: Tensor
    """(M,) the class of each component, in order."""

    @cached_property
    def sizes(self) -> list[int]:
        return [patch.mean.shape[1] for patch in self.patches]

    @cached_property
    def stacks(self) -> list[Normals]:
        """The patches, with neighbours of one shape joined, so that many take few calls."""
        runs = itertools.groupby(self.patches, lambda patch: patch.covariance.shape)
        return [_stacked([*run]) for _, run in runs]

    @property
    def chunk(self) -> int:
        """How many rows a query may work on at once, in bounded memory."""
        return 1 + _CHUNK_ELEMENTS // (len(self.owners) * (sum(self.sizes) + len(self.tables)))

    def log_joint(self, z: Tensor, codes: Tensor) -> Tensor:
        """Return log p(row, component | the component's class), as (batch, M)."""
        logs = [stack.logs(values).sum(1) for stack, values in split_by_patch(self.stacks, z)]
        return sum(logs, self._log_with_codes(codes))

    def regression(self, z: Tensor, codes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return `log_joint`, and the (batch, M) `moments` of the last number, which is a gap."""
        *others, (last, values) = split_by_patch(self.stacks, z)
        logs, means, variances = last.regression(values)
        rest = [stack.logs(values).sum(1) for stack, values in others]
        return sum(rest, logs.sum(1) + self._log_with_codes(codes)), means[:, -1], variances[:, -1]

    def scores(self, z: Tensor, codes: Tensor) -> Tensor:
        """Return log p(row | class), as (batch, classes)."""
        logs, owners = self.log_joint(z, codes), self.owners.expand(len(z), -1)
        if len(self.owners) == self._classes:
            return logs
        empty = logs.new_zeros(len(z), self._classes)
        top = (empty - math.inf).scatter_reduce(1, owners, logs.detach(), "amax")
        terms = (logs - top.gather(1, owners)).clamp(min=_NEGLIGIBLE).exp()
        return (terms @ functional.one_hot(self.owners).to(terms)).log() + top

    def moments(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return each gap's mean and variance in each component, as (batch, D, M)."""
        found = zip(*(stack.moments(x) for stack, x in split_by_patch(self.stacks, z)), strict=True)
        means, variances = (torch.cat([each.flatten(1, 2) for each in part], 1) for part in found)
        return means, variances

    def draw(
        self, z: Tensor, codes: Tensor, components: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Draw each row's gaps from one of the components."""
        pairs = split_by_patch(self.patches, z)
        drawn = [patch.draw(x, components[:, None], generator)[:, 0] for patch, x in pairs]
        chances = self.tables.exp()[..., components].permute(2, 0, 1)
        # The largest chance over an exponential variable is a draw: the Gumbel-max trick.
        noise = torch.empty_like(chances).exponential_(generator=generator)
        return torch.cat(drawn, 1), codes.where(codes == codes, (chances / noise).argmax(2))

    def of_class(self, label: int) -> "GaussianMixture":
        """Return the components of one class."""
        own = slice(int((self.owners < label).sum()), int((self.owners <= label).sum()))
        patches = tuple(patch.select(0, own) for patch in self.patches)
        return GaussianMixture(
            patches, self.tables[..., own], self.log_weights[own], self.owners[own]
        )

    def as_convac(self) -> ConvAC:
        """Return the same density as a module, whose flat input is `z` and then `codes`."""
        count, columns = len(self.owners), len(self.tables)
        edges = list(itertools.accumulate([0, *self.sizes, *[1] * columns]))
        levels = self.tables[..., 0].isfinite().sum(1).tolist()
        leaves = len(self.patches) + columns
        sharing = "full" if leaves > 1 else "none"  # either way, one matrix for the convolution
        model = ConvAC(
            Architecture(Geometry.shallow(leaves), count, count, self._classes, sharing=sharing),
            ["covariance"] * len(self.patches) + ["categorical"] * columns,
            patch=[list(range(*pair)) for pair in itertools.pairwise(edges)],
            levels=[None] * len(self.patches) + levels,
            share_representation=False,
            generator=torch.Generator(),
        )
        output = self.log_weights.exp() * (self.owners == torch.arange(self._classes)[:, None])
        model.set_weights(torch.cat([torch.eye(count).flatten(), output.flatten()]))
        features = model.representation
        assert isinstance(features, Mixed)
        for family, own in zip(features.families, features.leaves, strict=True):
            if isinstance(family, Covariance):
                patches = [self.patches[leaf] for leaf in own]
                covariances = [each.covariance.expand(-1, -1, -1, count) for each in patches]
                means = torch.cat([each.mean for each in patches])
                family.set(Normals(means, torch.cat(covariances)))
            else:
                family.logits.data.copy_(self.tables[:, None].clamp(min=_LEAST_LOGIT))
        return model

    def perturbed(self, rows: float, generator: torch.Generator) -> "GaussianMixture":
        """Draw the parameters from about their posterior, had they been fitted to so many rows."""
        mass = rows * self.log_weights.softmax(0) + 1
        patches = tuple(_perturbed(patch, mass, generator) for patch in self.patches)
        # The logarithm of a count of n is uncertain by about 1 / sqrt(n).
        counts = mass * self.tables.exp() + 1
        tables = self.tables + _noise(self.tables, generator) / counts.sqrt()
        log_weights = self.log_weights + _noise(mass, generator) / mass.sqrt()
        return dataclasses.replace(
            self, patches=patches, tables=tables.log_softmax(1), log_weights=log_weights
        )

    def _log_with_codes(self, codes: Tensor) -> Tensor:
        """Return log p(codes, component | the component's class), as (batch or 1, M)."""
        count, levels, _ = self.tables.shape
        if not count:
            return self.log_weights[None]
        first_rows = (levels + 1) * torch.arange(count, device=codes.device)
        index = first_rows + codes.nan_to_num(levels).long()
        return self.log_weights + functional.embedding_bag(index, self._rows, mode="sum")

    @cached_property
    def _classes(self) -> int:
        return int(self.owners.max()) + 1

    @cached_property
    def _rows(self) -> Tensor:
        """The tables as rows, each followed by a row of zeros for a gap."""
        return functional.pad(self.tables, (0, 0, 0, 1)).flatten(0, 1)


def split_by_patch(stacks: Sequence[Normals], z: Tensor) -> list[tuple[Normals, Tensor]]:
    """Pair each stack of N patches with its (batch, N, size) part of the numbers."""
    shapes = [stack.mean.shape[:2] for stack in stacks]
    parts = zip(stacks, z.split([*map(math.prod, shapes)], 1), shapes, strict=True)
    return [(stack, torch.unflatten(part, 1, shape)) for stack, part, shape in parts]


def _stacked(patches: list[Normals]) -> Normals:
    if len(patches) == 1:
        return patches[0]
    means, covariances = zip(*((each.mean, each.covariance) for each in patches), strict=True)
    return Normals(torch.cat(means), torch.cat(covariances))


def _perturbed(patch: Normals, mass: Tensor, generator: torch.Generator) -> Normals:
    """Draw a patch's means and covariances, had each component been fitted to `mass` rows."""
    factor = torch.linalg.cholesky(patch.covariance[0].permute(2, 0, 1))
    moves = (factor @ _noise(patch.mean[0].T[..., None], generator))[..., 0].T / mass.sqrt()
    count, size, _ = factor.shape
    freedom = size + (mass if count > 1 else mass.sum(0, keepdim=True))
    # Bartlett's factor of a Wishart matrix, with its diagonal taken as log-normal.
    steps = _noise(factor, generator) / freedom[:, None, None].sqrt()
    diagonal = (steps.diagonal(0, 1, 2) / math.sqrt(2)).exp()
    factor = factor @ (steps.tril(-1) + diagonal.diag_embed())
    return Normals(patch.mean + moves, (factor @ factor.mT).permute(1, 2, 0)[None])


def _noise(like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.empty_like(like).normal_(generator=generator)
