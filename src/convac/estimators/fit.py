"""The one fit: choose among candidate settings, build the members, and train them side by side."""

import logging
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import nn

from convac.aliases import Floats
from convac.data.atomic import StrPath
from convac.estimators.bayes import BayesRule
from convac.estimators.settings import Settings
from convac.estimators.shallow.members import Shallow
from convac.estimators.task import Task
from convac.learning.augmentation import Augmentation
from convac.learning.distributed import agreed
from convac.learning.history import History
from convac.learning.recipe import Recipe
from convac.learning.rules import Rule
from convac.learning.signed import signed_rate
from convac.learning.training import train
from convac.model.convac import ConvAC
from convac.structure.checks import integer
from convac.structure.regions import Indices

MOST_TRAINED_WEIGHTS = 2**27
"""Of all members together. Training holds about seven copies, so this is some 4 GB."""
_SHALLOW_SHARE, _SELECTION_SHARE, _TRAINING_SHARE = 0.25, 0.1, 0.75
"""The parts of a time budget. The rest is left for the starts and the calibration."""
_SHALLOW_SHARE_OF_PICTURES = 0.1
_LEAD = 0.97
"""A challenger wins only below this share of the usual candidate's loss: short runs are noisy."""
_PILOT_STEPS, _PILOT_BATCH, _PILOT_RATE = 0.1, 2, 3
"""A pilot run's multiples of the usual steps, batch and learning rate. A table's step is mostly
overhead, so a larger batch costs little."""
_NEAR_PRIOR = 0.95
"""Shallow members above this share of the prior's loss may have missed what a long run finds."""
_ENOUGH_TO_TELL, _ERRORS = 20, 1.5
"""The members were chosen on the same rows, so chance alone gives about one standard error."""
_logger = logging.getLogger(__name__)


class Objective(ABC):
    """What differs from one estimator's fit to another's: the start, the rule and the validation.

    Making one builds and starts the members, each from the rows outside its own fold. Or it
    takes `models` that are trained already.
    """

    checks: ClassVar[int]
    """How often the folds are asked whether the members have improved."""
    least_folds: ClassVar[int]
    most_held_out: ClassVar[int]
    """The most rows in one fold."""
    compared_rows: ClassVar[int]
    """Enough held-out rows to choose and weigh the shallow members."""
    geometry_rows: ClassVar[int]
    """The most rows that a member's geometry is learned from."""
    shares_features: ClassVar[bool] = False
    """Whether all leaves have the same features, even if they are tables over levels."""
    network: BayesRule | None = None
    """For a classifier, the members with all that turns their scores into probabilities."""

    def __init__(
        self,
        task: Task,
        settings: Settings,
        folds: list[Indices] | None = None,
        models: Sequence[ConvAC] = (),
    ) -> None:
        self.task, self.settings, self.shallow = task, settings, Shallow()
        self.folds = folds or self.folds_for(task, settings)
        self.weights = self.row_weights(models)
        self.owners = [at * settings.members // len(self.folds) for at in range(len(self.folds))]
        """The member that leaves out each fold. A pilot's may leave out two."""
        for fold, owner in zip(self.folds, self.owners, strict=True):
            self.weights[fold, owner] = 0
        self.models = list(models)
        for member in range(len(models), settings.members):
            seed = task.seed + member
            rows = np.random.default_rng(seed).permutation(np.flatnonzero(self.weights[:, member]))
            geometry = task.geometry(settings, member, rows[: self.geometry_rows])
            architecture = settings.architecture(geometry, task.classes)
            generator = torch.Generator()
            levels = task.levels or None
            is_shared = self.shares_features or levels is None
            tables = (is_shared or len(task.levels)) * max(levels or [0]) * settings.features
            size = settings.members * (architecture.plan.weight_count + tables)
            integer(
                "the number of weights in all members (see widths)", size, most=MOST_TRAINED_WEIGHTS
            )
            model = ConvAC(
                architecture,
                settings.representation,
                settings.weights,
                patch=settings.patch,
                channels=math.prod(task.x.shape[3:]),
                levels=levels,
                share_representation=is_shared,
                generator=generator.manual_seed(seed),
            ).float()
            self.start(model, rows, seed, generator)
            self.models.append(model.to(task.device))

    @classmethod
    def folds_for(cls, task: Task, settings: Settings) -> list[Indices]:
        least = cls.least_folds if settings.members > 1 else 10  # a lone member can spare less
        return task.folds(settings.members, least, cls.most_held_out)

    @classmethod
    def pilot(cls, task: Task, usual: Settings, folds: list[Indices]) -> Self:
        """Return a short run on one geometry, with a member for every two of the compared folds."""
        folds = first_folds(folds, cls.compared_rows)
        steps = math.ceil(_PILOT_STEPS * usual.steps)
        rate = usual.learning_rate and _PILOT_RATE * usual.learning_rate
        rows = np.setdiff1d(np.arange(len(task.x)), folds[0])
        geometry = task.geometry(usual, 0, rows[:: math.ceil(len(rows) / cls.geometry_rows)])
        return cls(
            task,
            replace(
                usual,
                geometry=geometry,
                members=math.ceil(len(folds) / 2),
                steps=steps,
                batch_size=_PILOT_BATCH * usual.batch_size,
                learning_rate=rate,
            ),
            folds,
        )

    def earned_share(self, loss: float, rival: float) -> float:
        """Return the share of the usual members that a trained pilot earns; with none, it stands.

        `loss` is its own on the folds, and `rival` is the `shallow_loss`.
        """
        entropy = -np.exp(self.task.log_prior) @ self.task.log_prior
        return float(loss < rival or rival > _NEAR_PRIOR * entropy)

    def row_weights(self, trained: Sequence[ConvAC]) -> Floats:
        """Return how much each row counts for each member, folds aside, as (rows, members)."""
        return np.repeat(self.task.weights[:, None], self.settings.members, axis=1)

    @abstractmethod
    def start(self, model: ConvAC, rows: Indices, seed: int, generator: torch.Generator) -> None:
        """Set a new member's parameters from some of its rows, which come in a random order."""

    @abstractmethod
    def rule(self, recipe: Recipe) -> Rule:
        """Return what updates the members at each step."""

    @abstractmethod
    def validate(self) -> tuple[float, float | None]:
        """Return the loss, and any accuracy, of the members on their own folds."""

    @property
    def learning_rate(self) -> float:
        given = self.settings.learning_rate
        return signed_rate(self.models[0].architecture) if given is None else given

    def before_step(self, done: float) -> None:  # noqa: B027
        """Keep the parameters within their bounds, if they have any."""

    def shallow_loss(self, time_budget: float | None) -> float:
        """Fit any shallow members that need no trained ones, and return their loss on the folds."""
        return math.inf

    @abstractmethod
    def add_shallow(self, first: Self, time_budget: float | None) -> None:
        """Set `shallow`, after training. `first` is the objective that gave `shallow_loss`."""

    def held_out_gains(self) -> Floats:
        """Return by how many nats the target of each held-out row is better known than a priori."""
        return np.zeros(0)

    def finish(self) -> float:
        """Fit whatever is left to the folds, and return the loss on them."""
        return math.nan


class Fit(NamedTuple):
    models: list[ConvAC]
    network: BayesRule | None
    shallow: Shallow
    history: History
    losses: dict[str, float]
    """The held-out loss of each candidate, if there was a choice."""
    specialists: bool


def fit(
    task: Task,
    objective: type[Objective],
    candidates: Sequence[Settings],
    time_budget: float | None,
    checkpoint: StrPath | None,
) -> Fit:
    """Train the best of the candidates. The first is the usual choice."""
    usual = candidates[0]
    share = _SHALLOW_SHARE if task.x.ndim == 2 else _SHALLOW_SHARE_OF_PICTURES
    budget = time_budget and time_budget * (1 - share * usual.shallow_members)
    rest = time_budget and time_budget * share
    folds = objective.folds_for(task, usual)
    adds_shallow = usual.shallow_members and all(map(len, folds))
    # A budget or a checkpoint is for one run, and a pilot may lead to a second.
    has_pilot = adds_shallow and usual.has_pilot and not (time_budget or checkpoint)
    first = chosen = objective.pilot(task, usual, folds) if has_pilot else objective(task, usual)
    rival = first.shallow_loss(rest) if adds_shallow else math.inf
    losses = dict[str, float]()
    if has_pilot:
        history, loss = train_members(first, 1, None)
        earned = agreed(first.earned_share(loss, rival))
        candidates = [
            replace(each, members=math.ceil(earned * each.members)) for each in candidates if earned
        ]
    if candidates:
        settings, losses = _select(
            task, objective, candidates, budget and budget * _SELECTION_SHARE
        )
        chosen = first if settings is first.settings else objective(task, settings)
        history, _ = train_members(
            chosen, chosen.checks, budget and budget * _TRAINING_SHARE, checkpoint
        )
    if adds_shallow:
        chosen.add_shallow(first, rest)
    warn_if_nothing_learned(chosen.held_out_gains())
    return Fit(chosen.models, chosen.network, chosen.shallow, history, losses, usual.specialists)


def warn_if_nothing_learned(gains: Floats) -> None:
    """Say so unless the held-out rows' mean gain over the prior is more than chance gives."""
    if len(gains) >= _ENOUGH_TO_TELL and gains.mean() <= _ERRORS * gains.std() / math.sqrt(
        len(gains)
    ):
        warnings.warn(
            f"On {len(gains):,} held-out rows the model predicts no better than the target's own "
            "distribution: it has learned nothing beyond the prior.",
            stacklevel=5,
        )


def first_folds(folds: list[Indices], rows: int) -> list[Indices]:
    """Return the fewest folds that hold so many rows, or all."""
    return folds[: 1 + np.searchsorted(np.cumsum([*map(len, folds)]), rows)]


def _select(
    task: Task,
    objective: type[Objective],
    candidates: Sequence[Settings],
    time_budget: float | None,
) -> tuple[Settings, dict[str, float]]:
    """Return the best candidate after a short, narrow run of each, and their held-out losses."""
    usual = candidates[0]
    if len(candidates) == 1 or len(objective.folds_for(task, usual)[:2][-1]) < 10:
        return usual, {}
    members, steps = min(usual.members, 2), min(math.ceil(usual.steps / 6), 200)
    losses = []
    for each in candidates:
        narrow = each.first_width if each.skip_merge == "add" else min(each.first_width, 32)
        brief = replace(each, members=members, steps=steps, first_width=narrow, last_width=narrow)
        trial = objective(task, replace(brief, shift=0, flip=False))
        losses.append(train_members(trial, 1, time_budget and time_budget / len(candidates))[1])
    winner = candidates[agreed(int(np.argmin([_LEAD * losses[0], *losses[1:]])))]
    results = {each.label: loss for each, loss in zip(candidates, losses, strict=True)}
    shown = "; ".join(f"{label} {loss:.3f}" for label, loss in results.items())
    _logger.info("Geometry: %s. Held-out losses after a short run: %s.", winner.label, shown)
    return winner, results


def train_members(
    objective: Objective, checks: int, time_budget: float | None, checkpoint: StrPath | None = None
) -> tuple[History, float]:
    """Train the members, keep the state that their folds liked best, and return the final loss."""
    task, settings, has_folds = objective.task, objective.settings, all(map(len, objective.folds))
    recipe = Recipe(
        settings.steps,
        settings.batch_size * settings.groups,
        objective.learning_rate,
        weight_decay=settings.weight_decay,
        checks=checks,
        patience=4,
        time_budget=time_budget,
    )
    changes = "missing", "complete", "shift", "flip", "mostly_missing", "occluded", "shifted"
    history = train(
        nn.ModuleList(objective.models),
        task.x,
        task.labels,
        recipe,
        rule=objective.rule(recipe),
        sample_weight=objective.weights,
        augment=Augmentation(*(getattr(settings, name) for name in changes)),
        validate=objective.validate if has_folds and checks > 1 else None,
        before_step=objective.before_step,
        seed=task.seed,
        checkpoint=checkpoint,
        show_progress=task.show_progress,
    )
    return history, objective.finish() if has_folds else math.inf
