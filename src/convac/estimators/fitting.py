"""Train a classifier's network: hold samples out, start from the data, train and calibrate."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, final

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from convac.data.atomic import StrPath
from convac.data.schema import Schema
from convac.data.schema_numbers import Numbers
from convac.data.schema_table import TableSchema
from convac.estimators.gaps import Gaps
from convac.estimators.posterior import Evidence, Posterior
from convac.estimators.settings import Settings
from convac.learning.augmentation import Augmentation
from convac.learning.calibration import Calibration, calibrate
from convac.learning.geometry import learn_geometry
from convac.learning.hiding import Values, hide
from convac.learning.history import History
from convac.learning.recipe import Recipe
from convac.learning.rules import Adam
from convac.learning.starts import start_gaussians, start_mixture, start_tables
from convac.learning.training import train
from convac.model.convac import ConvAC
from convac.model.representations import Categorical, Gaussian
from convac.structure.architecture import Architecture
from convac.structure.geometry import Geometry

Indices = NDArray[np.int64]
LEARNED = {"learned": "balanced", "chow-liu": "chow-liu"}
_MOST_HELD_OUT = 2000
_START_VALUES = 2**22
_LEAST_SCALE = 0.1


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

    @cached_property
    def log_prior(self) -> NDArray[np.float64]:
        totals = np.bincount(self.labels, self.weights, self.classes) / self.weights.sum()
        return np.log(totals.clip(min=np.finfo(float).tiny))

    def folds(self, members: int) -> list[Indices]:
        """Return the rows that each member leaves out: stratified, and never a class's last few."""
        order = np.random.default_rng(self.seed).permutation(len(self.labels))
        order = order[np.argsort(self.labels[order], kind="stable")]
        order = order[np.bincount(self.labels)[self.labels[order]] >= 5]
        count = max(members, 10 if members == 1 else 6, math.ceil(len(order) / _MOST_HELD_OUT))
        return [order[member::count] for member in range(members)]


class Fit(NamedTuple):
    network: Posterior
    history: History
    loss: float
    """The calibrated loss on held-out samples, or infinity if there were too few."""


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
        _member(task, settings, number, np.flatnonzero(column))
        for number, column in enumerate(weights.T)
    ]
    network = Posterior(
        models, torch.from_numpy(task.log_prior), task.gaps, settings.shift, settings.flip
    ).to(task.device)
    network.calibration.data = torch.tensor(settings.start).float()
    network.calibration.requires_grad_(settings.learn)
    held_out = _HeldOut(task, folds, network) if all(map(len, folds)) else None
    recipe = Recipe(
        steps=settings.steps,
        batch_size=settings.batch_size,
        rate=settings.learning_rate,
        weight_decay=settings.weight_decay,
        checks=checks, betas=settings.betas, eps=settings.eps,
        patience=4,
        time_budget=time_budget,
    )
    objective = _Objective(network, settings.generative)
    history = train(
        objective,
        task.x,
        task.labels,
        recipe,
        rule=Adam(objective, objective.loss, recipe, {p: settings.pace for m in models for p in m.representation.parameters()}),
        sample_weight=weights,
        augment=Augmentation(settings.missing, settings.whole, settings.shift, settings.flip),
        validate=(lambda: held_out.calibrate(all_views=False)[1:]) if held_out else None,
        before_step=objective.keep_gaussians_wide,
        seed=task.seed,
        checkpoint=checkpoint,
        show_progress=task.show_progress,
    )
    history.learned = network.calibration.tolist()
    if not held_out:
        return Fit(network, history, math.inf)
    calibration = held_out.calibrate(all_views=True)
    network.calibration.data.copy_(torch.from_numpy(calibration.coefficients))
    return Fit(network, history, calibration.loss)


@final
class _Objective(nn.Module):
    """Each member's own hybrid loss: cross-entropy minus `generative` times log p(x | y)."""

    def __init__(self, network: Posterior, generative: float) -> None:
        super().__init__()
        self.network, self.generative = network, generative
        self.log_scales = [
            each.log_scale for each in network.modules() if isinstance(each, Gaussian)
        ]

    def forward(self, x: Tensor) -> Evidence:
        return self.network.evidence(x, all_views=False)

    def loss(self, evidence: Evidence, labels: Tensor, weights: Tensor) -> Tensor:
        gains = (
            self.network.logits(evidence).log_softmax(2).add(evidence.scores, alpha=self.generative)
        )
        own = gains.gather(2, labels[:, None, None].expand(*weights.shape, 1))
        return -(own[..., 0] * weights).mean()

    def keep_gaussians_wide(self, done: float) -> None:
        """On a plain background, likelihood alone would shrink a Gaussian without end."""
        for log_scale in self.log_scales:
            log_scale.data.clamp_(min=math.log(_LEAST_SCALE))


@final
class _HeldOut:
    """Each member's fold, once as it is and once with a random share of each sample hidden."""

    def __init__(self, task: Task, folds: list[Indices], network: Posterior) -> None:
        self.task, self.network = task, network
        self.rows = np.concatenate([np.tile(fold, 2) for fold in folds])
        random = np.random.default_rng(task.seed)
        self.inputs = []
        for fold in folds:
            hidden = hide(task.x[fold], random.random(len(fold)), random)
            self.inputs.append(
                torch.from_numpy(np.concatenate([task.x[fold], hidden])).to(task.device)
            )

    @torch.no_grad()
    def calibrate(self, all_views: bool) -> Calibration:
        found = [self.network.evidence(x, at, all_views) for at, x in enumerate(self.inputs)]
        scores, log_seen = (
            torch.cat(parts).double().cpu().numpy() for parts in zip(*found, strict=True)
        )
        task = self.task
        return calibrate(
            scores[:, 0], log_seen, task.log_prior, task.labels[self.rows], task.weights[self.rows]
        )


def _member(task: Task, settings: Settings, number: int, rows: Indices) -> ConvAC:
    """Build one model, started from the rows that it may learn from."""
    seed = task.seed + number
    generator = torch.Generator().manual_seed(seed)
    rows = np.random.default_rng(seed).permutation(rows)
    geometry = _geometry(task, settings, rows, seed)
    architecture = Architecture(
        geometry,
        settings.features,
        settings.widths_for(geometry),
        task.classes,
        settings.sharing,
        settings.growth,
        settings.skips,
    )
    rows = rows[: max(_START_VALUES // (task.x[0].size * settings.features), 8)]
    x, labels = torch.from_numpy(task.x[rows]), torch.from_numpy(task.labels[rows])
    if isinstance(task.schema, TableSchema):
        levels = np.array(task.schema.levels)
        if task.gaps:
            levels, x = levels + (task.gaps.absent >= 0).cpu().numpy(), task.gaps.cpu()(x)
        model = ConvAC(
            architecture,
            "categorical",
            settings.weights,
            levels=levels.tolist(),
            share_representation=False,
            generator=generator,
        )
        assert isinstance(model.representation, Categorical)
        ordered = [each.levels * isinstance(each, Numbers) for each in task.schema.used]
        start_tables(model.representation, x, ordered)
    else:
        model = ConvAC(
            architecture,
            "gaussian",
            settings.weights,
            patch=settings.patch,
            channels=task.schema.channels,
            share_representation=settings.share,
            generator=generator,
        )
        assert isinstance(model.representation, Gaussian)
        x = _on_canvas(x, model.patches.image)
        start_gaussians(model.representation, model.patches.cut(x), settings.scale, generator)
    if settings.own >= 0:
        start_mixture(model, x, labels, settings.own, generator)
    return model


def _on_canvas(images: Tensor, canvas: tuple[int, ...]) -> Tensor:
    margins = 0, 0, 0, canvas[1] - images.shape[2], 0, canvas[0] - images.shape[1]
    return nn.functional.pad(images, margins, value=math.nan)


def _geometry(task: Task, settings: Settings, rows: Indices, seed: int) -> Geometry:
    schema, choice = task.schema, settings.geometry
    if isinstance(schema, TableSchema):
        grid = schema.shape
    else:
        grid = tuple(math.ceil(side / settings.patch) for side in schema.image)
    if isinstance(choice, Geometry):
        return choice
    if choice == "random":
        return Geometry.random(grid, seed=seed)
    if choice not in LEARNED:
        return Geometry.named(choice, grid)
    rows = rows[:5000]
    x, labels = task.x[rows], task.labels[rows]
    if isinstance(schema, TableSchema):
        unordered = [not isinstance(column, Numbers) for column in schema.used]
        return learn_geometry(x, labels, method=LEARNED[choice], categorical=unordered, seed=seed)
    x = _on_canvas(torch.from_numpy(x), tuple(side * settings.patch for side in grid)).numpy()
    return learn_geometry(x, labels, method=LEARNED[choice], patch=settings.patch, seed=seed)
