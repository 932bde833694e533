"""Indicators of a patch's categories."""

from typing import final

import numpy as np
import torch
from torch import Tensor

from convac.engine.leaves import Indicators, Leaves
from convac.model.features.discrete import Discrete
from convac.model.features.family import FeatureLayout


@final
class OneHot(Discrete):
    """Feature m is 1 where the patch, read as digits in base V, equals m; no parameters.

    A leaf with fewer patterns than features repeats them, so that each feature is a density.
    """

    has_indicators = True
    repeats_features = True
    pattern: Tensor

    def __init__(self, layout: FeatureLayout, generator: torch.Generator | None = None) -> None:
        if layout.levels is None:
            most = int(layout.features ** (1 / layout.size) + 1e-9)
            layout = layout._replace(levels=max(2, most))
        levels = layout.levels_by_leaf()
        super().__init__(layout._replace(shared=bool(levels.min() == levels.max())))
        if int(levels.max()) ** min(layout.size, 64) > layout.features:
            raise ValueError(
                f"one-hot needs a feature for each of the {levels.max()}^{layout.size} patterns of "
                f"a patch, not features={layout.features}; or use representation='categorical'"
            )
        base = levels[: self.layout.shape()[0], None, None]
        digits = np.arange(layout.features) // base ** np.arange(layout.size)[::-1, None] % base
        self.register_buffer("pattern", torch.from_numpy(digits).float(), persistent=False)

    def log_probability(self, dtype: torch.dtype | None = None) -> Tensor:
        codes = torch.arange(int(self.levels.max()), device=self.levels.device)[:, None]
        return (self.pattern[:, :, None] == codes).to(dtype or self.pattern.dtype).log()

    def forward(self, patches: Tensor) -> Leaves:
        return Indicators(patches, self.pattern, self.levels)
