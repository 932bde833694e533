"""Learned distributions over categories."""

import math
from collections.abc import Iterator
from typing import final

import torch
from torch import Tensor, nn

from convac.engine.cpu.weight_cache import WeightCache, can_hash
from convac.engine.leaves import Leaves, Tables
from convac.model.features.discrete import Discrete
from convac.model.features.family import FeatureLayout


@final
class Categorical(Discrete):
    """`logits` is (N, D, V, M), and so are EM's counts: how often a feature made a category."""

    takes_blur = True

    def __init__(self, layout: FeatureLayout, generator: torch.Generator | None = None) -> None:
        super().__init__(layout)
        least, most = map(int, self.levels.aminmax())
        self.tables: WeightCache[Tensor] = WeightCache()
        self.is_ragged = least < most
        self.logits = nn.Parameter(torch.randn(layout.shape(most), generator=generator))

    def log_probability(self, dtype: torch.dtype | None = None) -> Tensor:
        def normalised() -> Tensor:
            logits = self.logits.to(dtype)
            if self.is_ragged:
                logits = logits.where(self._exists(), -math.inf)
            return logits.log_softmax(2)

        is_traced = torch.is_grad_enabled() or torch.compiler.is_compiling()
        if dtype or is_traced or not can_hash(self.logits):
            return normalised()
        return self.tables(self.logits, None, normalised)

    def forward(self, patches: Tensor) -> Tables:
        return Tables(patches, self.log_probability(), self.levels)

    def start_counts(self) -> list[Tensor]:
        if self.is_ragged and self.layout.shared:
            raise ValueError("EM needs share_representation=False where leaves' levels differ")
        return [self.log_probability().exp() / self.layout.features]

    def watch(self, patches: Tensor) -> tuple[Leaves, list[Tensor]]:
        leaves = self(patches)
        return leaves, [leaves.log_probability]

    def counts(self, patches: Tensor, gradients: Iterator[Tensor]) -> list[Tensor]:
        return [next(gradients)]

    def maximise(self, counts: Iterator[Tensor], smoothing: float, blur: Tensor | None) -> None:
        table = next(counts) if blur is None else blur[:, None] @ next(counts)
        exists = self._exists()[: len(table)].to(table.dtype)
        pooled = table.sum(3, keepdim=True) + smoothing * (exists / exists.sum(2, keepdim=True))
        prior = smoothing * pooled / pooled.sum(2, keepdim=True) + (1 - exists)
        torch.log(table + prior, out=self.logits)

    def _exists(self) -> Tensor:
        """Return which categories each leaf has, as (N, 1, V, 1)."""
        categories = torch.arange(self.logits.shape[2], device=self.logits.device)
        return categories[:, None] < self.levels[:, None, None, None]
