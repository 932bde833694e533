"""Size, start and train the networks of a density estimator."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np
import torch
from torch import Tensor

from convac.data.schema_numbers import Floats, Numbers
from convac.estimators.grids import Codes, Grid, ImageGrid
from convac.estimators.levels import blur_matrix
from convac.learning.em import train_em
from convac.learning.geometry import learn_geometry
from convac.learning.history import History
from convac.learning.recipe import Recipe
from convac.model.convac import ConvAC
from convac.model.features.categorical import Categorical
from convac.structure.architecture import Architecture
from convac.structure.checks import integer
from convac.structure.geometry import Geometry

LEARNED = {"learned": "balanced", "chow-liu": "chow-liu"}
_MOST_LEARNED = 4096
_MOST_HELD_OUT = 1000
_GEOMETRY_ROWS = 10_000
_MOST_ONE_HOT = 4
_WORK = 3e11
"""About the most multiply-adds of forward passes that width and members may bring a fit to."""
_MOST_WEIGHTS = 2**23
_OWN = 0.9
"""The share of a starting feature that comes from its own sample."""
_DIAGONAL = 0.95


@final
@dataclass(frozen=True)
class Sizes:
    """What a fit needs to know; `ConvACDensity` describes the fields."""

    geometry: str | Geometry
    features: int | None
    widths: int | Sequence[int]
    growth: int
    skips: Sequence[tuple[int, int]]
    block_size: int
    skip_merge: str
    members: int
    steps: int
    batch_size: int
    learning_rate: float
    pseudocount: float
    missing: float


def bins_for(rows: int) -> int:
    return int(np.clip(math.sqrt(rows), 16, 48))


def sizes_for(grid: Grid, rows: int, given: dict[str, Any]) -> Sizes:
    """Choose the sizes that are not `given`: as wide as the rows can train, within a set effort."""
    leaves = len(grid.levels)
    batch = min(256, 64 * math.ceil(rows / 64))
    steps = int(np.clip(min(10 * rows / batch, 3.5 * math.sqrt(rows)), 150, 2000))
    affordable = math.sqrt(min(_MOST_WEIGHTS, _WORK / (steps * batch)) / leaves)
    width = 8 * max(1, round(min(np.clip(math.sqrt(rows) / 2.5, 16, 64), affordable) / 8))
    # Beside its convolution, a leaf's table costs about as much as this many more channels.
    table = 8 if max(grid.levels) <= _MOST_ONE_HOT else 128
    members = int(np.clip(_WORK // (steps * batch * leaves * width * (width + table)), 1, 8))
    fixed = "square" if isinstance(grid, ImageGrid) else "sequence"
    learned = "learned" if given["growth"] or given["skips"] else "chow-liu"  # skips need layers
    chosen = Sizes(
        geometry=learned if leaves <= _MOST_LEARNED else fixed,
        features=None,
        widths=width,
        growth=0,
        skips=(),
        block_size=1,
        skip_merge="concat",
        members=members,
        steps=steps,
        batch_size=batch,
        learning_rate=1.0,
        pseudocount=0.1,
        missing=0.3,
    )
    names = {field.name for field in dataclasses.fields(Sizes)}
    return dataclasses.replace(
        chosen, **{k: v for k, v in given.items() if k in names and v is not None and v != "auto"}
    )


def fit_members(
    grid: Grid,
    codes: Codes,
    weights: Floats,
    sizes: Sizes,
    seed: int,
    device: torch.device,
    time_budget: float | None,
    **options: Any,
) -> tuple[list[ConvAC], History]:
    """Train an ensemble side by side. Each member leaves out its own fold, which validates it."""
    recipe = Recipe(
        sizes.steps,
        integer("batch_size", sizes.batch_size, most=2**16),
        sizes.learning_rate,
        missing=sizes.missing,
        checks=5,
        time_budget=time_budget,
    )
    members, random = integer("members", sizes.members, most=1024), np.random.default_rng(seed)
    order = random.permutation(len(codes))
    parts = max(members, 10, len(codes) // _MOST_HELD_OUT)
    held_out = order if len(codes) >= 2 * parts else order[:0]
    folds = [held_out[member::parts] for member in range(members)]
    shares = np.repeat(weights[:, None], members, axis=1)
    blur = _blur(grid, codes[order[:_GEOMETRY_ROWS]], len(codes))
    models = []
    for column, fold in zip(shares.T, folds, strict=True):
        column[fold] = 0
        rows = random.permutation(np.flatnonzero(column))[:_GEOMETRY_ROWS]
        models.append(_member(grid, codes[rows], sizes, blur, random).to(device))

    def validate() -> tuple[float, None]:
        scores = [m(codes[fold])[:, 0].cpu() for m, fold in zip(models, folds, strict=True)]
        return -float(np.average(torch.cat(scores), weights=weights[np.concatenate(folds)])), None

    history = train_em(
        models,
        codes,
        recipe=recipe,
        pseudocount=sizes.pseudocount,
        blur=blur if isinstance(models[0].representation, Categorical) else None,
        sample_weight=shares,
        validate=validate if len(folds[0]) else None,
        seed=seed,
        **options,
    )
    return models, history


def _blur(grid: Grid, codes: Codes, rows: int) -> Tensor:
    """Return a blur for each column. As for a kernel estimate, more rows need less of it."""
    bandwidth = 0.3 * rows ** -(1 / 3)
    matrices = []
    for column, cells in grid.columns:
        present = codes[:, cells][~np.isnan(codes[:, cells])].astype(np.intp)
        counts = np.bincount(present, minlength=max(grid.levels))
        matrices.append(blur_matrix(column, counts, bandwidth))
    return torch.from_numpy(np.stack(matrices)).float()


def _member(
    grid: Grid, codes: Codes, sizes: Sizes, blur: Tensor, random: np.random.Generator
) -> ConvAC:
    seed = int(random.integers(2**31))
    generator, most = torch.Generator().manual_seed(seed), max(grid.levels)
    # With few levels, a leaf's convolution is all the table that it needs.
    one_hot = sizes.features is None and grid.channels == 1 and most <= _MOST_ONE_HOT
    one_hot &= most > 1 and sizes.skip_merge != "add"
    plain = Architecture(_geometry(grid, codes, sizes.geometry, seed), widths=sizes.widths)
    features = most if one_hot else plain.widths[0]
    architecture = plain.replace(
        features=features if sizes.features is None else sizes.features,
        growth=sizes.growth,
        skips=sizes.skips,
        block_size=sizes.block_size,
        skip_merge=sizes.skip_merge,
    )
    model = ConvAC(
        architecture,
        "one-hot" if one_hot else "categorical",
        channels=grid.channels,
        levels=grid.levels,
        generator=generator,
    )
    if isinstance(model.representation, Categorical):
        _start_from_samples(model, model.representation, codes, blur)
    return model


def _geometry(grid: Grid, codes: Codes, choice: str | Geometry, seed: int) -> Geometry:
    if isinstance(choice, Geometry):
        if choice.patch_count != len(grid.levels):
            raise ValueError(
                f"{choice!r} has {choice.patch_count} patches, but the data has "
                f"{len(grid.levels)} columns or pixels"
            )
        return choice
    if choice == "random":
        return Geometry.random(grid.shape, seed=seed)
    if choice not in LEARNED:
        return Geometry.named(choice, grid.shape)
    if isinstance(grid, ImageGrid):
        images = codes.reshape(len(codes), *grid.shape, grid.channels)
        return learn_geometry(images, method=LEARNED[choice], seed=seed)
    unordered = [not isinstance(column, Numbers) for column, _ in grid.columns]
    return learn_geometry(codes, method=LEARNED[choice], categorical=unordered, seed=seed)


@torch.no_grad()
def _start_from_samples(model: ConvAC, features: Categorical, codes: Codes, blur: Tensor) -> None:
    """Start as a mixture whose k-th component leans to the k-th sample, all the way up the tree."""
    _, _, most, count = features.logits.shape
    chosen = model.patches.cut(torch.from_numpy(codes[np.arange(4 * count) % len(codes)]))
    indicators = chosen.permute(1, 2, 0)[:, :, None] == torch.arange(most)[:, None]
    own = blur[:, None] @ indicators.float()
    usual = own.mean(3, keepdim=True) + 0.1 / features.levels[:, None, None, None]
    features.logits.mul_(0.1).add_((_OWN * own[..., :count] + (1 - _OWN) * usual).log())
    for link in (link for level in model.plan.levels for link in level.links if link.source == 0):
        block = link.steps[0].weights.block
        diagonal = torch.arange(block.rows)[:, None] % count == torch.arange(count)
        block.of(model.weight.data).exp_().lerp_(diagonal.float(), _DIAGONAL).log_()
