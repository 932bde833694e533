"""Build the models of a classifier, started from its training samples."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import final

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from convac.data.schema import Schema
from convac.data.schema_images import ImageSchema
from convac.data.schema_numbers import Numbers
from convac.data.schema_table import TableSchema
from convac.estimators.gaps import Gaps
from convac.estimators.settings import LEARNED, Settings
from convac.learning.augmentation import Augmentation
from convac.learning.blends import start_blend
from convac.learning.geometry import learn_geometry
from convac.learning.hiding import Values
from convac.learning.recipe import Recipe
from convac.learning.starts import start_gaussians, start_mixture, start_tables
from convac.model.convac import ConvAC
from convac.model.features.categorical import Categorical
from convac.model.features.gaussian import Gaussian
from convac.structure.architecture import Architecture
from convac.structure.geometry import Geometry

Indices = NDArray[np.int64]
_MOST_HELD_OUT = 2000
_GEOMETRY_ROWS = 5000
_START_VALUES = 2**22
_BLEND_VALUES = 2**25


@final
@dataclass(frozen=True)
class Task:
    """Encoded training samples, and where to train on them."""

    schema: Schema
    x: Values
    labels: Indices
    weights: NDArray[np.float64]
    classes: int
    gaps: Gaps | None
    seed: int
    device: torch.device
    show_progress: bool
    learned: dict[tuple[str, int, int], Geometry] = field(default_factory=dict)
    """Geometries by name, patch and member, so that the fit reuses those of the race."""

    @cached_property
    def log_prior(self) -> NDArray[np.float64]:
        shares = np.bincount(self.labels, self.weights, self.classes) / self.weights.sum()
        logs: NDArray[np.float64] = np.log(shares.clip(min=np.finfo(float).tiny))
        return logs

    def folds(self, members: int) -> list[Indices]:
        """Return the rows that each member leaves out: stratified, and none of a tiny class."""
        order = np.random.default_rng(self.seed).permutation(len(self.labels))
        order = order[np.argsort(self.labels[order], kind="stable")]
        order = order[np.bincount(self.labels)[self.labels[order]] >= 5]
        count = max(members, 10 if members == 1 else 6, math.ceil(len(order) / _MOST_HELD_OUT))
        return [order[member::count] for member in range(members)]


def build_member(task: Task, settings: Settings, number: int, rows: Indices) -> ConvAC:
    """Return one model of the ensemble, started from the `rows` that it may learn from."""
    seed = task.seed + number
    generator = torch.Generator().manual_seed(seed)
    rows = np.random.default_rng(seed).permutation(rows)
    geometry = _geometry(task, settings, number, rows[:_GEOMETRY_ROWS])
    architecture = settings.architecture(geometry, task.classes)
    few = rows[
        : max(_START_VALUES // (geometry.patch_count * settings.features * settings.patch**2), 8)
    ]
    x = _inputs(task, settings, few)
    if isinstance(task.schema, TableSchema):
        model = _table_model(architecture, task.schema, task.gaps, x, generator)
    else:
        model = _image_model(architecture, task.schema, settings.patch, x, generator)
    start_mixture(model, x, torch.from_numpy(task.labels[few]), generator)
    if geometry.parts and architecture.is_multilinear:
        rows = rows[: max(_BLEND_VALUES // task.x[0].size, 8)]
        start_blend(
            model,
            _inputs(task, settings, rows).numpy(),
            task.labels[rows],
            Recipe(math.ceil(settings.steps / 2), settings.batch_size, settings.learning_rate),
            augment=Augmentation(settings.missing, settings.complete),
            seed=seed,
            show_progress=task.show_progress,
        )
    return model


def _inputs(task: Task, settings: Settings, rows: Indices) -> Tensor:
    """Return samples as a model takes them: with telling gaps marked, or in whole patches."""
    x = torch.from_numpy(task.x[rows])
    if x.ndim == 2:
        return task.gaps.forward(x) if task.gaps else x
    margins = 0, 0, 0, -x.shape[2] % settings.patch, 0, -x.shape[1] % settings.patch
    return functional.pad(x, margins, value=math.nan)


def _table_model(
    architecture: Architecture,
    schema: TableSchema,
    gaps: Gaps | None,
    x: Tensor,
    generator: torch.Generator,
) -> ConvAC:
    levels = torch.tensor(schema.levels) + (gaps.absent >= 0 if gaps else 0)
    model = ConvAC(
        architecture,
        "categorical",
        levels=levels.tolist(),
        share_representation=False,
        generator=generator,
    )
    assert isinstance(model.representation, Categorical)
    start_tables(model.representation, x, [c.levels * isinstance(c, Numbers) for c in schema.used])
    return model


def _image_model(
    architecture: Architecture,
    schema: ImageSchema,
    patch: int,
    x: Tensor,
    generator: torch.Generator,
) -> ConvAC:
    is_bit = schema.binary and patch == schema.channels == 1 and architecture.features == 2
    model = ConvAC(
        architecture,
        "one-hot" if is_bit else "gaussian",
        patch=patch,
        channels=schema.channels,
        share_representation=True,
        generator=generator,
    )
    if isinstance(model.representation, Gaussian):
        start_gaussians(model.representation, model.patches.cut(x), generator)
    return model


def _geometry(task: Task, settings: Settings, number: int, rows: Indices) -> Geometry:
    schema, choice, seed = task.schema, settings.geometry, task.seed + number
    grid = tuple(math.ceil(side / settings.patch) for side in schema.shape[:2])
    if isinstance(choice, Geometry):
        is_flat = len(grid) == 1 or (len(choice.shape) == 1 and choice.is_tree)
        if choice.shape != grid and not (is_flat and choice.patch_count == math.prod(grid)):
            has = f"{grid[0]} columns" if len(grid) == 1 else f"{grid[0]} x {grid[1]} patches"
            raise ValueError(f"the data has {has}, which does not fit {choice!r}")
        if len(grid) == 2 and choice.shape != grid:
            return Geometry(choice.name, grid, choice.regions)
        return choice
    if choice == "random":
        return Geometry.random(grid, seed=seed)
    if choice not in LEARNED:
        return Geometry.named(choice, grid)
    key = choice, settings.patch, number
    if key not in task.learned:
        is_table = isinstance(schema, TableSchema)
        task.learned[key] = learn_geometry(
            task.x[rows] if is_table else _inputs(task, settings, rows).numpy(),
            task.labels[rows],
            method=LEARNED[choice],
            patch=settings.patch,
            categorical=isinstance(schema, TableSchema)
            and [not isinstance(column, Numbers) for column in schema.used],
            seed=seed,
        )
    return task.learned[key]
