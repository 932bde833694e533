"""The fit of a regressor: start from joint mixtures, train them on p(y | x), and calibrate."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from convac.aliases import Floats
from convac.data.atomic import StrPath
from convac.data.columns.notation import NumberNotation
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings
from convac.data.encodings.table import TableEncoding
from convac.engine.cpu.threads import torch_on_one_thread
from convac.estimators.conditional import Conditional, GaussianTerms
from convac.estimators.fit import warn_if_nothing_learned
from convac.estimators.joint import Joint
from convac.estimators.limits import natural_limits
from convac.estimators.shallow.members import GaussianMember, Shallow
from convac.estimators.shallow.search import Search
from convac.estimators.shallow.targets import Start, best_start
from convac.estimators.target import Target, log_seen
from convac.estimators.task import Task
from convac.estimators.trends import Ranges
from convac.learning.conditional_training import MixtureSteps, SharedHiding
from convac.learning.history import History
from convac.learning.recipe import Recipe
from convac.learning.training import train
from convac.structure.checks import integer
from convac.structure.regions import Indices

_TARGET_BINS = 32
_PARTS, _HELD_ROWS, _MOST_HELD_ROWS, _MOST_FOLDS = 10, 600, 1500, 4
"""Folds of a tenth of the rows are held out, until they have enough rows to calibrate on."""
_TEAM = 3
"""So many members leave out the same fold, which shows how well an ensemble of them does."""
_ROUGH_ROUNDS, _ROUNDS = 3, 50
"""Of the calibration: to judge a stage of training, and at the end."""
_WORK = 1.2e10
"""About the most multiply-adds of training's forward passes, which take some five seconds."""
_STEPS = 25
"""Times the square root of the rows."""
_RATE, _DECAY = 0.03, 0.02
_MISSING, _COMPLETE = 0.9, 0.6
"""The most that is hidden of a training row, and the share of them that stay complete."""
_GENERATIVE = 0.02
"""The weight of the columns' own likelihood, which keeps mixtures fit to say what a gap holds."""


class _HeldOut(NamedTuple):
    """Each fold's rows twice: as they are, and with a random share of their cells hidden."""

    rows: Indices
    readings: list[Readings]

    @classmethod
    def of(cls, search: Search, folds: Sequence[Indices]) -> "_HeldOut":
        random, readings = np.random.default_rng(search.task.seed), []
        for fold in folds:
            both = search.readings.take(np.tile(fold, 2))
            shares = np.r_[np.zeros(len(fold)), random.random(len(fold))]
            readings.append(both.without(random.random(both.values.shape) < shares[:, None]))
        return cls(np.concatenate([np.tile(fold, 2) for fold in folds]), readings)

    def answers(self, target: Target, members: Sequence[GaussianMember]) -> GaussianTerms:
        """Return what each fold's own members say of it."""
        count = len(self.readings)
        return GaussianTerms.stacked(
            [target.of_gaussians(members[at::count], each) for at, each in enumerate(self.readings)]
        )

    def calibrated(
        self, task: Task, target: Target, kinds: list[GaussianTerms], rounds: int
    ) -> tuple[Target, float]:
        seen = torch.cat([*map(log_seen, self.readings)])
        return target.calibrated(
            kinds, seen, task.targets[self.rows], task.weights[self.rows], rounds
        )


@torch_on_one_thread()
def fit_regressor(
    task: Task, given: dict[str, Any], time_budget: float | None, checkpoint: StrPath | None
) -> tuple[Joint, History]:
    """Return the fitted distribution, and the training curve of its mixtures."""
    column, quarter = _column(task.targets), time_budget and time_budget / 4
    y = task.targets
    task = dataclasses.replace(task, targets=_spread_out(y, column.unit, task.seed))
    search, (members, folds) = Search(task, quarter), _members_and_folds(task, given)
    components = given.get("components")
    components = None if components is None else integer("components", components, most=1024)
    start, ridge = best_start(search, _column(task.targets), np.concatenate(folds), components)
    training = [search.rows_outside(folds[at % len(folds)]) for at in range(members)]
    counts = [start.counts(search, rows, at) for at, rows in enumerate(training)]
    steps = MixtureSteps([start.mixture(search, each, ridge) for each in counts], _GENERATIVE)
    target, held_out = Target(column, start.scale), _HeldOut.of(search, folds)

    def trained() -> tuple[GaussianMember, ...]:
        return tuple(GaussianMember(start.view, each) for each in steps.mixtures())

    def validate() -> tuple[float, None]:
        answers = held_out.answers(target, trained())
        return held_out.calibrated(task, target, [answers], _ROUGH_ROUNDS)[1], None

    weights = np.repeat(task.weights[:, None], members, 1)
    for at, fold in enumerate(folds):
        weights[fold, at :: len(folds)] = 0
    inputs = start.inputs(search, np.arange(len(weights)))
    columns = *start.view.smooth.tolist(), -1, *start.view.binned.tolist()
    history = train(
        steps,
        torch.cat([inputs.z, inputs.codes], 1).float().numpy(),
        recipe=_recipe(given, len(weights), members, start, quarter and 2 * quarter),
        loss=lambda scores, _, weights: -(scores * weights).mean(),
        sample_weight=weights,
        augment=SharedHiding(given.get("missing", _MISSING), _COMPLETE, columns),
        validate=validate if len(held_out.rows) else None,
        seed=task.seed,
        checkpoint=checkpoint,
        show_progress=task.show_progress,
    )
    shares = torch.tensor([0.0, *[1 / members] * members], dtype=torch.float64)
    shallow = Shallow(trained(), (), shares, shares[None], shares)
    means, (held, firsts) = np.zeros(0), np.unique(held_out.rows, return_index=True)
    if len(held):
        shallow, target, found = _finished(Search(task, quarter), folds, held_out, shallow, target)
        means = found.estimate("mean")[firsts]
    limits = natural_limits(y, bool(column.unit), y[held], means)
    assert isinstance(task.encoding, TableEncoding)
    encoding = dataclasses.replace(task.encoding, extrapolates=True)
    target = dataclasses.replace(target, limits=limits)
    return Joint(encoding, [], shallow=shallow, target=target), history


def _column(y: Floats) -> Numbers:
    """Describe the target. None of it is a code to pass over: all is to be predicted."""
    notation = NumberNotation().with_decimals_of(y, False)
    column = Numbers.of("target", "float64", notation, y, _TARGET_BINS)
    return dataclasses.replace(column, outlying=(False,) * column.levels)


def _spread_out(y: Floats, unit: float, seed: int) -> Floats:
    """Spread each whole number's rows evenly around it, or a Gaussian would shrink onto it."""
    by_value = pd.Series(np.random.default_rng(seed).random(len(y))).groupby(y)
    shares = (by_value.rank() - 0.5) / by_value.transform("size")
    return np.asarray(y + unit * (shares.to_numpy() - 0.5))


def _members_and_folds(task: Task, given: dict[str, Any]) -> tuple[int, list[Indices]]:
    """Return how many members there are, and the folds that they take turns to leave out."""
    count = min(math.ceil(_PARTS * _HELD_ROWS / len(task.targets)), _MOST_FOLDS)
    members = integer("members", given.get("members", max(_TEAM * count, _TEAM + 1)), most=64)
    folds = task.folds(min(count, members), _PARTS, _MOST_HELD_ROWS)
    return members, [each for each in folds if len(each)] or folds[:1]


def _recipe(
    given: dict[str, Any], rows: int, members: int, start: Start, time_budget: float | None
) -> Recipe:
    batch = given.get("batch_size", 128 if rows < 2000 else 256)
    work = batch * members * (8 + start.components) * (9 + len(start.view.smooth)) ** 2
    steps = given.get("steps", int(np.clip(min(_WORK / work, _STEPS * math.sqrt(rows)), 50, 2000)))
    rate = given.get("learning_rate", _RATE)
    return Recipe(
        steps, batch, rate, weight_decay=_DECAY, checks=8, patience=4, time_budget=time_budget
    )


def _finished(
    search: Search, folds: Sequence[Indices], held_out: _HeldOut, shallow: Shallow, target: Target
) -> tuple[Shallow, Target, Conditional]:
    """Add a forest, for thresholds that Gaussians blur, and calibrate both on the held-out rows."""
    task, kinds = search.task, [held_out.answers(target, shallow.gaussians)]
    if search.affords_a_forest():
        z = target.scale(torch.from_numpy(task.targets)).numpy()
        *others, forest = (
            search.forest(own, np.c_[z[own], z[own] ** 2], classifies=False)
            for own in map(search.rows_outside, [*folds, folds[0][:0]])
        )
        kinds.append(GaussianTerms.stacked([*map(target.of_forest, others, held_out.readings)]))
        shallow = dataclasses.replace(shallow, forests=(forest,))
    target = held_out.calibrated(task, target, kinds, _ROUNDS)[0]
    seen, y = torch.cat([*map(log_seen, held_out.readings)]), task.targets[held_out.rows]
    nothing = search.readings.take([0]).without(np.ones(1, bool))
    prior = target.given(shallow, nothing, Ranges.of(search.columns))
    prior = dataclasses.replace(prior, chances=prior.chances.repeat(len(y), 0))
    gains = (found := target.combined(kinds, seen)).log_density(y) - prior.log_density(y)
    warn_if_nothing_learned(gains[np.unique(held_out.rows, return_index=True)[1]])
    return shallow, target, found
