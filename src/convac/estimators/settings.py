"""The classifier's sizes and training settings, and how they are chosen from the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from convac.data.schema_images import ImageSchema
from convac.data.schema_table import TableSchema
from convac.structure.geometry import Geometry

PRESETS = ("quick", "default", "accurate")


@final
@dataclass(frozen=True)
class Settings:
    """Everything that decides a fit. `ConvACClassifier` describes the fields that users set."""

    geometry: str | Geometry
    features: int
    first_width: int
    last_width: int
    """Unless `widths` is given, it doubles at each level from the first up to the last."""
    members: int
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    generative: float
    missing: float
    whole: float
    """The share of training samples in which nothing is hidden."""
    widths: int | Sequence[int] | None = None
    growth: int = 0
    skips: Any = ()
    sharing: str = "none"
    weights: str = "normalized"
    patch: int = 1
    shift: int = 0
    flip: bool = False
    pace: float = 1.0
    eps: float = 1e-8
    betas: Any = (0.9, 0.99)
    own: float = 0.3
    scale: float = 0.7
    share: bool = True
    learn: bool = True
    start: tuple[float, float] = (0, 0)

    def widths_for(self, geometry: Geometry) -> int | Sequence[int]:
        if self.widths is not None:
            return self.widths
        return [
            min(self.first_width << min(level, 10), self.last_width)
            for level in range(geometry.depth)
        ]


def bins_for(rows: int) -> int:
    """How many levels a column of numbers gets."""
    return int(np.clip(math.sqrt(rows) / 2, 8, 64))


def table_settings(schema: TableSchema, rows: int, classes: int, preset: str) -> Settings:
    width = max(32, 4 * math.ceil(classes / 2))
    return Settings(
        geometry="learned",
        features=int(np.clip(max(schema.levels), 2, 8 if rows < 3000 else 16)),
        first_width=width,
        last_width=width,
        members=4,
        steps=int(np.clip(rows / 8, 400, 1500)),
        batch_size=128,
        learning_rate=0.05,
        weight_decay=0.0,
        generative=0.1,
        missing=0.9,
        whole=0.1,
    )


def image_settings(schema: ImageSchema, rows: int, classes: int, preset: str) -> Settings:
    return Settings(
        geometry="square",
        features=16,
        first_width=32,
        last_width=128,
        members=1,
        steps=3000,
        batch_size=128,
        learning_rate=0.05,
        weight_decay=0.0,
        generative=0.003,
        missing=0.95,
        whole=0.1,
        patch=2 if max(schema.image) >= 16 else 1,
    )
