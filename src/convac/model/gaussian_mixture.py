"""The shallow network over a table's row, with Gaussians with covariance on groups of columns.

It is the CP decomposition, whose convolution is the identity: component k is the product of every
leaf's feature k. So it is evaluated as a plain sum of logarithms; `as_convac` gives the module.
"""

import dataclasses
import itertools
import math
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

    @property
    def chunk(self) -> int:
        """How many rows a query may work on at once, in bounded memory."""
        return 1 + _CHUNK_ELEMENTS // (len(self.owners) * (sum(self.sizes) + len(self.tables)))

    def log_joint(self, z: Tensor, codes: Tensor) -> Tensor:
        """Return log p(row, component | the component's class), as (batch, M)."""
        logs = self.log_weights
        for patch, values in zip(self.patches, z.split(self.sizes, 1), strict=True):
            logs = logs + patch.logs(values[:, None])[:, 0]
        if len(self.tables):
            count, levels, _ = self.tables.shape
            first = (levels + 1) * torch.arange(count, device=z.device)
            index = first + codes.nan_to_num(levels).long()
            logs = logs + functional.embedding_bag(index, self._rows, mode="sum")
        return logs

    def scores(self, z: Tensor, codes: Tensor) -> Tensor:
        """Return log p(row | class), as (batch, classes)."""
        logs, owners = self.log_joint(z, codes), self.owners.expand(len(z), -1)
        empty = logs.new_zeros(len(z), self._classes)
        top = (empty - math.inf).scatter_reduce(1, owners, logs.detach(), "amax")
        return empty.scatter_add(1, owners, (logs - top.gather(1, owners)).exp()).log() + top

    def moments(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return each gap's mean and variance in each component, as (batch, D, M)."""
        parts = zip(self.patches, z.split(self.sizes, 1), strict=True)
        means, variances = zip(*(patch.moments(x[:, None]) for patch, x in parts), strict=True)
        return torch.cat(means, 2)[:, 0], torch.cat(variances, 2)[:, 0]

    def draw(
        self, z: Tensor, codes: Tensor, components: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Draw each row's gaps from one of the components."""
        parts = zip(self.patches, z.split(self.sizes, 1), strict=True)
        drawn = [patch.draw(x[:, None], components[:, None], generator)[:, 0] for patch, x in parts]
        chances = self.tables.exp()[..., components].permute(2, 0, 1)
        clocks = torch.empty_like(chances).exponential_(generator=generator)
        return torch.cat(drawn, 1), codes.where(codes == codes, (chances / clocks).argmax(2))

    def of_class(self, label: int) -> "GaussianMixture":
        """Return the components of one class."""
        own = slice(int((self.owners < label).sum()), int((self.owners <= label).sum()))
        patches = tuple(patch.select(0, own) for patch in self.patches)
        return GaussianMixture(
            patches, self.tables[..., own], self.log_weights[own], self.owners[own]
        )

    def as_convac(self) -> ConvAC:
        """Return the same density as a module, whose flat input is `z` and then `codes`."""
        count, (columns, _, _) = len(self.owners), self.tables.shape
        edges = list(itertools.accumulate([0, *self.sizes, *[1] * columns]))
        levels = self.tables[..., 0].isfinite().sum(1).tolist()
        leaves, sharing = len(edges) - 1, "full" if len(edges) > 2 else "none"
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
                family.set(
                    Normals(torch.cat([each.mean for each in patches]), torch.cat(covariances))
                )
            else:
                family.logits.data.copy_(self.tables[:, None].clamp(min=-1e30))
        return model

    def perturbed(self, rows: float, generator: torch.Generator) -> "GaussianMixture":
        """Draw the parameters from about their posterior, had they been fitted to so many rows."""

        def noise(like: Tensor) -> Tensor:
            return torch.empty_like(like).normal_(generator=generator)

        mass, patches = rows * self.log_weights.softmax(0) + 1, []
        for patch in self.patches:
            factor = torch.linalg.cholesky(patch.covariance[0].permute(2, 0, 1))
            size, own = factor.shape[1], mass if len(factor) > 1 else mass.sum(0, keepdim=True)
            moves = (factor @ noise(patch.mean[0].T[..., None]))[..., 0].T / mass.sqrt()
            # Bartlett's factor of a Wishart matrix, with its diagonal taken as log-normal.
            steps = noise(factor) / (own[:, None, None] + size).sqrt()
            factor = factor @ (
                steps.tril(-1) + (steps.diagonal(0, 1, 2) / 2**0.5).exp().diag_embed()
            )
            patches.append(Normals(patch.mean + moves, (factor @ factor.mT).permute(1, 2, 0)[None]))
        tables = self.tables + noise(self.tables) / (mass * self.tables.exp() + 1).sqrt()
        log_weights = self.log_weights + noise(mass) / mass.sqrt()
        return dataclasses.replace(
            self, patches=tuple(patches), tables=tables.log_softmax(1), log_weights=log_weights
        )

    @cached_property
    def _classes(self) -> int:
        return int(self.owners.max()) + 1

    @cached_property
    def _rows(self) -> Tensor:
        """The tables as rows, each followed by a row of zeros for a gap."""
        return functional.pad(self.tables, (0, 0, 0, 1)).flatten(0, 1)
