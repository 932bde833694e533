"""The objective of a density of pictures, whose members may each have a group of their own."""

import math
from collections.abc import Sequence
from typing import final

import numpy as np
import torch

from convac.aliases import Floats
from convac.estimators.likelihood import Likelihood
from convac.estimators.settings import Settings
from convac.estimators.shallow.pictures import picture_densities
from convac.estimators.task import Task
from convac.learning.picture_groups import equal_groups
from convac.learning.picture_starts import start_on_pictures
from convac.model.convac import ConvAC
from convac.model.queries import log_probability
from convac.structure.regions import Indices

_START_PICTURES, _START_VALUES = 3000, 2**22
"""A member starts from at most so many pictures, and so many values."""


@final
class PictureLikelihood(Likelihood):
    """All pixels share their features. Those need no blur, which would smear favoured tones."""

    shares_features = True

    @classmethod
    def folds_for(cls, task: Task, settings: Settings) -> list[Indices]:
        """Specialists hold out pictures of their own groups, and together as many as one member."""
        if not settings.specialists:
            return super().folds_for(task, settings)
        held = task.folds(1, cls.least_folds, cls.most_held_out)[0]
        groups = task.groups(settings.members)[held]
        return [held[groups == member] for member in range(settings.members)]

    def row_weights(self, trained: Sequence[ConvAC]) -> Floats:
        weights, count = super().row_weights(trained), self.settings.members
        if not self.settings.specialists:
            return weights
        if trained:
            scores = np.stack([log_probability(each, self.task.x).cpu() for each in trained])
            groups = equal_groups(scores, self.task.weights)
        else:
            groups = self.task.groups(count)
        return np.where(groups[:, None] == np.arange(count), weights, 0)

    def start(self, model: ConvAC, rows: Indices, seed: int, generator: torch.Generator) -> None:
        if self.settings.representation == "one-hot":
            return  # neighbours of two or three tones form too few clusters: chance does better
        count = min(_START_PICTURES, math.ceil(_START_VALUES / self.task.x[0].size))
        start_on_pictures(model, torch.from_numpy(self.task.x[rows[:count]]), generator)

    def add_shallow(self, first: Likelihood, time_budget: float | None) -> None:
        folds = self._compared(self.task, self.folds)
        self.shallow = picture_densities(self.task, folds, self.models, time_budget)
