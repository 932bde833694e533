"""Train a classifier's network: race the candidates, train the winner, and calibrate it."""

import copy
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, final

import numpy as np
import torch
from torch import Tensor, nn

from convac.data.atomic import StrPath
from convac.estimators.members import Indices, Task, build_member
from convac.estimators.posterior import Posterior
from convac.estimators.settings import Settings
from convac.learning.augmentation import Augmentation
from convac.learning.calibration import Calibration, calibrate
from convac.learning.distributed import agreed
from convac.learning.hiding import hide
from convac.learning.history import History
from convac.learning.losses import HybridLoss
from convac.learning.recipe import Recipe
from convac.learning.rules import Adam
from convac.learning.training import train
from convac.model.convac import ConvAC
from convac.model.features.gaussian import Gaussian

_GAUSSIAN_PACE = 0.1
"""Means and scales need a lower learning rate than logits do."""
_LEAST_SCALE = 0.1
_LEAD = 0.97
"""A challenger wins only below this share of the usual candidate's loss: short races are noisy."""
_logger = logging.getLogger(__name__)


class Fit(NamedTuple):
    models: list[ConvAC]
    network: Posterior
    history: History
    loss: float
    """The calibrated loss on held-out samples, or infinity if there were too few."""


def race(
    task: Task, options: Sequence[Settings], time_budget: float | None
) -> tuple[Settings, dict[str, float]]:
    """Return the best of the options after a short run of each, and their held-out losses."""
    members = min(options[0].members, 2)
    if len(options) == 1 or len(task.folds(members)[-1]) < 10:
        return options[0], {}
    steps = min(math.ceil(options[0].steps / 6), 200)
    budget = None if time_budget is None else time_budget / len(options)
    losses = []
    for option in options:
        narrow = option.first_width if option.skip_merge == "add" else min(option.first_width, 32)
        brief = replace(option, members=members, steps=steps, first_width=narrow, last_width=narrow)
        brief = replace(brief, shift=0, flip=False)
        losses.append(fit_network(task, brief, budget, checks=1).loss)
    winner = options[agreed(int(np.argmin([_LEAD * losses[0], *losses[1:]])))]
    results = {option.label: loss for option, loss in zip(options, losses, strict=True)}
    shown = "; ".join(f"{label} {loss:.3f}" for label, loss in results.items())
    _logger.info("Geometry: %s. Held-out losses in a short race: %s.", winner.label, shown)
    return winner, results


def fit_network(
    task: Task,
    settings: Settings,
    time_budget: float | None = None,
    checkpoint: StrPath | None = None,
    checks: int = 8,
) -> Fit:
    """Train all members side by side, each without its own fold.

    The folds together then decide when to stop, and calibrate the probabilities.
    """
    folds = task.folds(settings.members)
    weights = np.repeat(task.weights[:, None], settings.members, axis=1)
    for member, fold in enumerate(folds):
        weights[fold, member] = 0
    models = [
        build_member(task, settings, number, np.flatnonzero(column))
        for number, column in enumerate(weights.T)
    ]
    log_prior, gaps = torch.from_numpy(task.log_prior), copy.deepcopy(task.gaps)
    network = Posterior(models, log_prior, gaps, settings.shift, settings.flip).to(task.device)
    held_out = _HeldOut(task, folds, network, settings) if all(map(len, folds)) else None
    recipe = Recipe(
        steps=settings.steps,
        batch_size=settings.batch_size,
        rate=settings.learning_rate,
        weight_decay=settings.weight_decay,
        checks=checks,
        patience=4,
        time_budget=time_budget,
    )
    members = _Members(network)
    loss = HybridLoss(generative=settings.generative, log_prior=network.log_prior)
    slow: list[Tensor] = [each for part in members.gaussians for each in part.parameters()]
    history = train(
        members,
        task.x,
        task.labels,
        recipe,
        rule=Adam(members, loss, recipe, dict.fromkeys(slow, _GAUSSIAN_PACE)),
        sample_weight=weights,
        augment=Augmentation(
            settings.missing,
            settings.complete,
            settings.shift,
            settings.flip,
            settings.harsh,
            settings.shift_below,
        ),
        validate=(lambda: held_out.calibrate(all_views=False)[1:])
        if held_out and checks > 1
        else None,
        before_step=members.keep_gaussians_wide,
        seed=task.seed,
        checkpoint=checkpoint,
        show_progress=task.show_progress,
    )
    if not held_out:
        return Fit(models, network, history, math.inf)
    calibration = held_out.calibrate(all_views=True)
    network.calibration.copy_(torch.from_numpy(calibration.coefficients))
    return Fit(models, network, history, calibration.loss)


@final
class _Members(nn.Module):
    """The network as training sees it: each member's own scores, of samples as they come."""

    def __init__(self, network: Posterior) -> None:
        super().__init__()
        self.network = network
        self.gaussians = [each for each in network.modules() if isinstance(each, Gaussian)]

    def forward(self, x: Tensor) -> Tensor:
        return self.network.scores(self.network.read(x), all_views=False)

    def keep_gaussians_wide(self, done: float) -> None:
        """On a plain background, likelihood alone would shrink a Gaussian without end."""
        for gaussian in self.gaussians:
            gaussian.log_scale.data.clamp_(min=math.log(_LEAST_SCALE))


@final
class _HeldOut:
    """Each member's fold, once as it is and once with a random share of each sample hidden."""

    def __init__(
        self, task: Task, folds: list[Indices], network: Posterior, settings: Settings
    ) -> None:
        self.task, self.network = task, network
        self.rows = np.concatenate([np.tile(fold, 2) for fold in folds])
        random = np.random.default_rng(task.seed)
        self.inputs = []
        for fold in folds:
            shares = random.random(len(fold)) * (settings.skip_pool == "product")
            both = np.concatenate([task.x[fold], hide(task.x[fold], shares, random)])
            self.inputs.append(network.read(torch.from_numpy(both).to(task.device)))
        seen = torch.cat([network.seen(x) for x in self.inputs])
        self.log_seen = network.log_share(seen, task.x[0].size).cpu().numpy()

    @torch.no_grad()
    def calibrate(self, all_views: bool) -> Calibration:
        task, rows = self.task, self.rows
        found = [self.network.scores(x, at, all_views) for at, x in enumerate(self.inputs)]
        scores = torch.cat(found)[:, 0].cpu().numpy()
        return calibrate(
            scores, self.log_seen, task.log_prior, task.labels[rows], task.weights[rows]
        )
