"""Train mixtures of Gaussians on p(target | the rest), where the target is their last number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

import numpy as np
import torch
from torch import Tensor, nn

from convac.aliases import Inputs
from convac.engine.covariance import Normals
from convac.model.gaussian_mixture import GaussianMixture

_PATTERNS = 16
"""A batch has so many patterns of hidden cells, and needs a Cholesky factor for each."""
_TABLE_RATE = 2.0
"""Logits afford larger steps than means and covariances do."""


@final
class MixtureSteps(nn.Module):
    """Several mixtures of one shape, as steps away from where they start.

    The steps are measured in each component's own starting spread. So one learning rate suits a
    relation that holds to six digits and one that hardly holds, and decay leads back to the start.
    """

    mean: Tensor
    factor: Tensor
    tables: Tensor
    log_weights: Tensor

    def __init__(self, mixtures: Sequence[GaussianMixture], generative: float) -> None:
        super().__init__()
        self.generative = generative
        patches = [mixture.patches[0] for mixture in mixtures]
        starts = {
            "mean": torch.cat([each.mean for each in patches]).mT[..., None],
            "factor": torch.linalg.cholesky(
                torch.cat([each.covariance for each in patches]).movedim(3, 1)
            ),
            "tables": torch.stack([mixture.tables for mixture in mixtures]),
            "log_weights": torch.stack([mixture.log_weights for mixture in mixtures]),
        }
        for name, start in starts.items():
            self.register_buffer(name, start.contiguous())
        self.steps = nn.ParameterList(
            torch.zeros_like(each).contiguous() for each in starts.values()
        )

    def forward(self, x: Tensor) -> Tensor:
        """Return (batch, mixtures) log p(target | rest) + generative * log p(rest).

        `x` is (batch, D + C): the numbers, the target last among them, and then the categories.
        """
        normals, tables, log_weights = self._parameters_now()
        count, size, _ = normals.mean.shape
        z, codes = x[:, :size].double().repeat(2, 1), x[:, size:]
        z[len(x) :, -1] = math.nan
        logs = (
            normals.logs(z[:, None].expand(-1, count, -1)).view(2, len(x), count, -1) + log_weights
        )
        if codes.shape[1]:
            marks = codes[..., None] == torch.arange(tables.shape[2])
            logs = logs + torch.einsum("bcv,ecvm->bem", marks.double(), tables.clamp(min=-1e3))
        joint, rest = logs.logsumexp(3)
        return torch.sub(joint, rest, alpha=1 - self.generative)

    @torch.no_grad()
    def mixtures(self) -> list[GaussianMixture]:
        normals, tables, log_weights = self._parameters_now()
        owners = torch.zeros(log_weights.shape[1], dtype=torch.int64)
        return [
            GaussianMixture((normals.select(at, slice(None)),), tables[at], log_weights[at], owners)
            for at in range(len(log_weights))
        ]

    def _parameters_now(self) -> tuple[Normals, Tensor, Tensor]:
        mean, factor, tables, log_weights = self.steps
        slopes = factor.tril(-1) / math.sqrt(factor.shape[-1])
        factor = self.factor @ (slopes + factor.diagonal(0, 2, 3).exp().diag_embed())
        normals = Normals(
            (self.mean + self.factor @ mean)[..., 0].mT, (factor @ factor.mT).movedim(1, 3)
        )
        tables = (self.tables + _TABLE_RATE * tables).log_softmax(2)
        return normals, tables, (self.log_weights + _TABLE_RATE * log_weights).log_softmax(1)


@final
@dataclass(frozen=True)
class SharedHiding:
    """Hides cells as `Augmentation` does, but in a few patterns that many rows of a batch share."""

    missing: float
    complete: float
    columns: tuple[int, ...]
    """The table's column behind each input, or -1 for the target, which is never hidden."""

    def __call__(self, x: Inputs, random: np.random.Generator) -> Inputs:
        places = (np.arange(_PATTERNS) + random.random()) / _PATTERNS
        shares = self.missing * (places - self.complete).clip(min=0) / (1 - self.complete)
        hidden = random.random((_PATTERNS, max(self.columns) + 2)) < shares[:, None]
        hidden[:, -1] = False
        return np.where(
            hidden[:, self.columns][np.arange(len(x)) % _PATTERNS], np.float32("nan"), x
        )
