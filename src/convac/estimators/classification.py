"""The objective of a classifier: cross-entropy and a little likelihood, then calibration."""

import copy
import math
from functools import cached_property
from typing import Any, final

import numpy as np
import torch
from torch import Tensor, nn

from convac.aliases import Floats
from convac.data.masking import hide
from convac.estimators.bayes import BayesRule
from convac.estimators.fit import Objective, first_folds
from convac.estimators.settings import Settings
from convac.estimators.shallow.classes import shallow_classifiers
from convac.estimators.shallow.pictures import picture_classifiers
from convac.estimators.shallow.search import Search
from convac.estimators.task import Task
from convac.learning.augmentation import Augmentation
from convac.learning.blends import start_blend
from convac.learning.calibration import Calibration, calibrate
from convac.learning.distillation import DistillationLoss, StudentAndTeacher
from convac.learning.losses import HybridLoss
from convac.learning.recipe import Recipe
from convac.learning.rules import Adam, Rule
from convac.learning.starts import start_gaussians, start_mixture, start_tables
from convac.model.convac import ConvAC
from convac.model.features.categorical import Categorical
from convac.model.features.gaussian import Gaussian
from convac.structure.regions import Indices

_START_VALUES, _BLEND_VALUES = 2**22, 2**25
"""About the most features that a start computes, and the most values that a blend's trees see."""
_GAUSSIAN_RATE = 0.1
"""The learning-rate multiplier of means and scales, which need smaller steps than logits do."""
_RATE_OF_FEATURES = 0.02
"""The features' own learning rate beside signed weights, whose steps are far smaller."""
_LEAST_SCALE = 0.1
"""In standard deviations of the pixels. On a plain background, likelihood alone would shrink a
Gaussian without end."""
_WORTH_ITS_SIZE = 0.99
"""The shallow member of pictures is large, so it stays only if the loss falls below this share."""


@final
class Classification(Objective):
    checks, least_folds, most_held_out, compared_rows, geometry_rows = 8, 6, 2000, 900, 5000
    network: BayesRule
    calibration: Calibration | None = None
    others = torch.zeros(0)
    """The shallow members' (rows, members, classes) scores of the first held-out rows."""
    teacher: BayesRule | None = None
    """Larger members, one for each of these to imitate."""

    def __init__(self, task: Task, settings: Settings, *folds_and_models: Any) -> None:
        super().__init__(task, settings, *folds_and_models)
        prior, gaps = torch.from_numpy(task.log_prior), copy.deepcopy(task.gaps)
        self.network = BayesRule(self.models, prior, gaps, settings.shift, settings.flip).to(
            task.device
        )
        self.gaussians = [each for each in self.network.modules() if isinstance(each, Gaussian)]

    def start(self, model: ConvAC, rows: Indices, seed: int, generator: torch.Generator) -> None:
        task, settings, features = self.task, self.settings, model.representation
        few = rows[
            : max(_START_VALUES // (model.plan.leaves * settings.features * settings.patch**2), 8)
        ]
        x = torch.from_numpy(task.inputs(few, settings.patch))
        if isinstance(features, Categorical):
            start_tables(features, x, task.ordered)
        elif isinstance(features, Gaussian):
            start_gaussians(features, model.patches.cut(x), generator)
        if model.is_signed_product:  # its own start is the one that trains
            return
        start_mixture(model, x, torch.from_numpy(task.labels[few]), generator)
        if model.architecture.geometry.parts and model.architecture.is_multilinear:
            rows = rows[: max(_BLEND_VALUES // task.x[0].size, 8)]
            start_blend(
                model,
                task.inputs(rows, settings.patch),
                task.labels[rows],
                Recipe(math.ceil(settings.steps / 2), settings.batch_size, settings.learning_rate),
                augment=Augmentation(settings.missing, settings.complete),
                seed=seed,
                show_progress=task.show_progress,
            )

    def rule(self, recipe: Recipe) -> Rule:
        loss = HybridLoss(generative=self.settings.generative, log_prior=self.network.log_prior)
        slow: list[Tensor] = [each for part in self.gaussians for each in part.parameters()]
        multipliers = dict.fromkeys(slow, _GAUSSIAN_RATE)
        if self.settings.weights == "signed":
            features = nn.ModuleList(model.representation for model in self.models).parameters()
            faster = _RATE_OF_FEATURES / max(recipe.highest_rate, 1e-9)
            multipliers = {each: faster * multipliers.get(each, 1) for each in features}
        if self.teacher:
            both = StudentAndTeacher(_Members(self.network), _Members(self.teacher))
            return Adam(both, DistillationLoss(loss), recipe, multipliers)
        return Adam(_Members(self.network), loss, recipe, multipliers)

    def before_step(self, done: float) -> None:
        for gaussian in self.gaussians:
            gaussian.log_scale.data.clamp_(min=math.log(_LEAST_SCALE))

    def validate(self) -> tuple[float, float]:
        return self._calibration(self._scores(all_views=False))[1:3]

    def finish(self) -> float:
        self.calibration = self._calibration(self._scores(all_views=True))
        self.network.calibration.copy_(torch.from_numpy(self.calibration.coefficients[0]))
        return self.calibration.loss

    def shallow_loss(self, time_budget: float | None) -> float:
        task, folds = self.task, first_folds(self.folds, self.compared_rows)
        inputs = [x.cpu().numpy() for x in self._held_out[: len(folds)]]
        if task.x.ndim > 2:
            flip = self.settings.flip
            self.shallow, self.others = picture_classifiers(task, folds, inputs, flip, time_budget)
        else:
            search = Search(task, time_budget)
            held_out = [
                search.readings.take(np.tile(fold, 2)).without(np.isnan(x))
                for fold, x in zip(folds, inputs, strict=True)
            ]
            self.shallow, self.others = shallow_classifiers(search, folds, held_out)
        return self._calibration(self.others).loss if self.others.numel() else math.inf

    def add_shallow(self, first: "Classification", time_budget: float | None) -> None:
        if not first.others.numel():
            return
        own = self._scores(all_views=True)[: len(first.others)]
        blend = self._calibration(torch.cat([own, first.others], 1))
        if self.task.x.ndim > 2 and blend.loss > _WORTH_ITS_SIZE * self._calibration(own).loss:
            return
        self.shallow, self.calibration = first.shallow, blend
        self.network.blend = torch.from_numpy(blend.coefficients).to(self.task.device)

    def held_out_gains(self) -> Floats:
        if not self.calibration or self.task.classes == 1:
            return np.zeros(0)
        rows = self._rows[: len(self.calibration.losses)]
        gains = (
            -self.task.log_prior[self.task.labels[rows]] - self.calibration.losses
        ) * self.task.weights[rows]
        return np.asarray(gains[np.unique(rows, return_index=True)[1]])

    @cached_property
    def _rows(self) -> Indices:
        return np.concatenate([np.tile(fold, 2) for fold in self.folds])

    @cached_property
    def _held_out(self) -> list[Tensor]:
        """Each member's fold, once as it is and once with a random share of each sample hidden."""
        random, inputs = np.random.default_rng(self.task.seed), []
        for x in (self.task.x[fold] for fold in self.folds):
            shares = random.random(len(x)) * (self.settings.skip_pool == "product")
            inputs.append(torch.from_numpy(np.concatenate([x, hide(x, shares, random)])))
        return [x.to(self.task.device) for x in inputs]

    @torch.no_grad()
    def _scores(self, all_views: bool) -> Tensor:
        """Return (held-out rows, 1, classes) scores, each by the member that left the row out."""
        pairs = zip(self._held_out, self.owners, strict=True)
        return torch.cat([self.network.scores(x, owner, all_views) for x, owner in pairs]).cpu()

    def _calibration(self, scores: Tensor) -> Calibration:
        task, rows = self.task, self._rows[: len(scores)]
        seen = torch.cat([self.network.seen(x) for x in self._held_out])[: len(scores)]
        log_seen = self.network.log_share(seen, task.x[0].size).cpu().numpy()
        return calibrate(
            scores.numpy(), log_seen, task.log_prior, task.labels[rows], task.weights[rows]
        )


@final
class _Members(nn.Module):
    """The network as training sees it: each member's own scores, of samples as they come."""

    def __init__(self, network: BayesRule) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        return self.network.scores(x, all_views=False)
