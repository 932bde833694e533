"""The encoded training samples of one fit."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import final

import numpy as np
import torch

from convac.aliases import Floats, Inputs
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Encoding
from convac.estimators.informative_gaps import Gaps
from convac.estimators.settings import LEARNED, Settings
from convac.learning.geometry import learn_geometry
from convac.learning.picture_groups import picture_groups
from convac.structure.geometry import Geometry
from convac.structure.regions import Indices

_LEAST_TO_HOLD_OUT = 5
"""A class of fewer rows than this needs them all to learn from."""


@final
@dataclass(frozen=True)
class Task:
    """What to learn, and where. A density or a regressor is the case of one class."""

    encoding: Encoding
    x: Inputs
    values: Floats
    """As in `Readings`."""
    targets: Floats
    """Each sample's class number, or the number to predict; zeros for a density."""
    weights: Floats
    classes: int
    gaps: Gaps | None
    seed: int
    device: torch.device
    show_progress: bool
    learned: dict[tuple[str, int, int], Geometry] = field(default_factory=dict)
    """Geometries by name, patch and member, so that a fit reuses those of the model selection."""
    grouped: dict[int, Indices] = field(default_factory=dict)
    """What `groups` has found, by their number."""

    @cached_property
    def labels(self) -> Indices:
        return (
            self.targets.astype(np.int64) if self.classes > 1 else np.zeros(len(self.x), np.int64)
        )

    @cached_property
    def log_prior(self) -> Floats:
        shares = np.bincount(self.labels, self.weights, self.classes) / self.weights.sum()
        return np.asarray(np.log(shares.clip(min=np.finfo(float).tiny)))

    @cached_property
    def levels(self) -> list[int]:
        """Each leaf's levels, "absent" among them."""
        absent = (self.gaps.absent >= 0).numpy() if self.gaps else 0
        return list((np.array(self.encoding.levels, int) + absent).tolist())

    @cached_property
    def ordered(self) -> list[int]:
        """For each of the encoding's parts, how many of its levels are bins in order."""
        return [each.levels * isinstance(each, Numbers) for each, _ in self.encoding.parts]

    @property
    def has_measurements(self) -> bool:
        """Whether some column of numbers has more than two values, so that a Gaussian can help."""
        return max(self.ordered, default=0) > 2

    def folds(self, members: int, least: int, most_rows: int) -> list[Indices]:
        """Return the rows that each member leaves out, of at least so many stratified folds."""
        order = np.random.default_rng(self.seed).permutation(len(self.labels))
        order = order[np.argsort(self.labels[order], kind="stable")]
        order = order[np.bincount(self.labels)[self.labels[order]] >= _LEAST_TO_HOLD_OUT]
        count = max(members, least, math.ceil(len(order) / most_rows))
        return [order[member::count] for member in range(members)]

    def groups(self, count: int) -> Indices:
        """Return each picture's group, of so many that weigh the same."""
        if count not in self.grouped:
            random = np.random.default_rng(self.seed)
            self.grouped[count] = picture_groups(
                self.x, self.levels[0], self.weights, count, random
            )
        return self.grouped[count]

    def inputs(self, rows: Indices, patch: int) -> Inputs:
        """Return some samples as a model takes them: images are padded to whole patches."""
        if patch == 1:
            return self.x[rows]
        margins = (0, 0), *((0, -side % patch) for side in self.x.shape[1:3]), (0, 0)
        return np.pad(self.x[rows], margins, constant_values=np.nan)

    def geometry(self, settings: Settings, member: int, rows: Indices) -> Geometry:
        """Return a member's geometry. One that is learned is learned from these rows."""
        choice, seed = settings.geometry, self.seed + member
        grid = tuple(math.ceil(side / settings.patch) for side in self.encoding.shape[:2])
        if isinstance(choice, Geometry):
            is_flat = len(grid) == 1 or (len(choice.shape) == 1 and choice.is_tree)
            if choice.shape != grid and not (is_flat and choice.patch_count == math.prod(grid)):
                has = f"{grid[0]} columns" if len(grid) == 1 else f"{grid[0]} x {grid[1]} patches"
                raise ValueError(f"the data has {has}, which does not fit {choice!r}")
            is_shaped = len(grid) == 1 or choice.shape == grid
            return choice if is_shaped else Geometry(choice.name, grid, choice.regions)
        window = 2 if settings.cores == "full" else 4  # a full core is exponential in its window
        if choice == "random":
            return Geometry.random(grid, window, seed)
        if choice not in LEARNED:
            return Geometry.named(choice, grid)
        if (key := (choice, settings.patch, member)) not in self.learned:
            self.learned[key] = learn_geometry(
                self.inputs(rows, settings.patch),
                self.labels[rows] if self.classes > 1 else None,
                method=LEARNED[choice],
                window=window,
                patch=settings.patch,
                categorical=len(grid) == 1 and [not bins for bins in self.ordered],
                seed=seed,
            )
        learned = self.learned[key]
        return learned.in_pairs() if settings.cores == "full" else learned
