"""The objective of a density: the likelihood of the samples, raised by minibatch EM."""

from dataclasses import replace
from functools import cached_property
from typing import Self, final

import numpy as np
import torch
from torch import Tensor

from convac.estimators.fit import Objective, first_folds
from convac.estimators.settings import Settings
from convac.estimators.shallow.densities import shallow_densities
from convac.estimators.shallow.latent_trees import TreePilot, work_for
from convac.estimators.shallow.members import Shallow
from convac.estimators.shallow.search import Search
from convac.estimators.task import Task
from convac.learning.em import EM
from convac.learning.recipe import Recipe, in_range
from convac.learning.rules import Rule
from convac.learning.starts import start_from_samples
from convac.model.convac import ConvAC
from convac.structure.regions import Indices

_HELD_OUT_PART = 5
"""The shallow members are compared on one row in so many."""
_PILOT_WIDTH, _PILOT_STEPS = 24, 200
"""Enough to show whether deep networks can add to latent trees."""
_BANDWIDTH = 0.3
"""The blur over a number's levels, in quantiles. As for a kernel estimate, more rows need less."""


class Likelihood(Objective):
    """What the densities of tables and of pictures share."""

    checks, least_folds, most_held_out, compared_rows, geometry_rows = 5, 10, 1000, 1000, 10_000

    @cached_property
    def blur(self) -> Tensor | None:
        """(leaves or 1, levels, levels) matrices that spread each count over its neighbours."""
        return None

    def rule(self, recipe: Recipe) -> Rule:
        in_range("pseudocount", self.settings.pseudocount, least=1e-9)
        if recipe.highest_rate > 1:
            raise ValueError(f"learning_rate is a share, at most 1, not {recipe.rate!r}")
        smoothing = self.settings.pseudocount * self.settings.groups / len(self.task.x)
        return EM(self.models, smoothing, self.blur, self.settings.specialists)

    @classmethod
    def _compared(cls, task: Task, folds: list[Indices]) -> list[Indices]:
        return first_folds(folds, min(len(task.x) // _HELD_OUT_PART, cls.compared_rows))

    def validate(self) -> tuple[float, None]:
        pairs = zip(self.models, self.folds, strict=True)
        scores = torch.cat([model(self.task.x[fold])[:, 0].cpu() for model, fold in pairs])
        return -float(
            np.average(scores, weights=self.task.weights[np.concatenate(self.folds)])
        ), None


@final
class TableLikelihood(Likelihood):
    tree_pilot: TreePilot | None = None
    """What this objective was measured against, if it is a pilot itself."""

    @cached_property
    def blur(self) -> Tensor | None:
        if self.settings.representation == "one-hot":
            return None
        x, most = self.task.x.reshape(len(self.task.x), -1), max(self.task.levels)
        some, matrices = x[:: 1 + len(x) // self.geometry_rows], []
        for column, cells in self.task.encoding.parts:
            counts = np.bincount(
                np.nan_to_num(some[:, cells], nan=most).astype(int).ravel(), None, most
            )
            matrices.append(column.blur(counts[:most], _BANDWIDTH * len(x) ** -(1 / 3)))
        return torch.from_numpy(np.stack(matrices)).float()

    def start(self, model: ConvAC, rows: Indices, seed: int, generator: torch.Generator) -> None:
        if self.blur is not None:
            chosen = np.resize(rows, 4 * self.settings.features)
            start_from_samples(model, torch.from_numpy(self.task.x[chosen]), self.blur)

    @classmethod
    def pilot(cls, task: Task, usual: Settings, folds: list[Indices]) -> Self:
        """Return one narrow member, which leaves out all the compared folds."""
        width, steps = min(usual.first_width, _PILOT_WIDTH), min(usual.steps, _PILOT_STEPS)
        brief = replace(usual, members=1, steps=steps, first_width=width, last_width=width)
        return cls(task, brief, [np.concatenate(cls._compared(task, folds))])

    def earned_share(self, loss: float, rival: float) -> float:
        self.tree_pilot = self._tree_pilot(Search(self.task, None))
        return work_for(float(self.tree_pilot.weighed(self.folds, self.models).tree_weights[0]))

    def add_shallow(self, first: "TableLikelihood", time_budget: float | None) -> None:
        folds = self._compared(self.task, self.folds)
        search = Search(self.task, time_budget)
        pilot = first.tree_pilot or (self._tree_pilot(search) if self.settings.tree_steps else None)
        trees = pilot.weighed(folds, self.models) if pilot else Shallow()
        self.shallow = shallow_densities(search, folds, self.models, trees)
        if pilot and trees.trees:
            self.shallow = pilot.added_to(self.shallow, float(trees.tree_weights[1]))

    def _tree_pilot(self, search: Search) -> TreePilot:
        held = np.concatenate(self._compared(self.task, self.folds))
        return TreePilot(search, self.settings.tree_steps, held, self.models)
