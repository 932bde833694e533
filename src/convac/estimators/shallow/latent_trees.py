"""Fit a density's mixtures of latent trees: a pilot run, and a long one if the pilot helps."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import final

import numpy as np
import torch

from convac.estimators.shallow.members import Shallow
from convac.estimators.shallow.search import Search
from convac.estimators.shallow.weighing import mixing_weights
from convac.learning.distributed import agreed
from convac.learning.latent_trees import Decoder
from convac.learning.tree_structure import WeightedRows, exclusive_groups
from convac.model.convac import ConvAC
from convac.model.queries import log_probability, sample
from convac.structure.regions import Indices

_PILOT_SHARE, _MOST_PILOT_STEPS = 0.4, 500
"""The pilot's share of the steps, and of the time."""
_UNCONNECTED = 0.3
"""The share of a member's first run that comes before it has edges."""
_ROWS_BY_STEP, _USEFUL_STEPS = 3, (1000, 6000)
"""Past a step for so many rows, within these limits, another member gains more than more steps."""
_POINTS_BY_STEP, _FEWEST_POINTS, _MOST_POINTS = 4, 512, 16_384
"""A longer run can use more components."""
_FEWER_WITH_GAPS = 4
"""A row with gaps pays for every component. A table of such rows gets so many times fewer."""
_COPIES = 8
"""The draws of a row with gaps. The trees would learn a single one by heart."""
_MOST_VALUES = 2**24
"""Of the rows to learn from."""
_LEAST_WEIGHT, _FULL_WEIGHT = 0.05, 0.5
"""With less of the held-out rows than the first, a kind of member is worth no more work; with the
second, all of its usual work."""


def work_for(weight: float) -> float:
    """Return the share of its usual work that a kind of member earns with this mixing weight."""
    return agreed(0.0 if weight < _LEAST_WEIGHT else min(weight / _FULL_WEIGHT, 1.0))


@final
class TreePilot:
    """A short run that leaves out the `held` rows. `steps` counts it, and all that may follow."""

    def __init__(self, search: Search, steps: int, held: Indices, deep: Sequence[ConvAC]) -> None:
        self.search, task = search, search.task
        order = search.order[: _MOST_VALUES // len(task.levels)]
        x, weights = torch.from_numpy(task.x[order]), torch.from_numpy(task.weights[order])
        self.rows, self.has_gaps = (
            WeightedRows(x, (weights / weights.mean()).float()),
            x.isnan().any(1),
        )
        rows = self.rows.take(torch.from_numpy(~np.isin(order, held)))
        self.groups = exclusive_groups(torch.tensor(task.levels), rows)
        if (has_gaps := rows.x.isnan().any(1)).any():
            generator = torch.Generator(task.device).manual_seed(task.seed)
            rows.x[has_gaps] = sample(deep, rows.x[has_gaps], generator=generator).to(x)
        self.steps, self.first_steps = steps, min(_PILOT_SHARE * steps, _MOST_PILOT_STEPS)
        self.decoder = self._started(rows, 0, self.first_steps, _PILOT_SHARE)
        self.trees = self.decoder.model(2 * _FEWEST_POINTS)

    def weighed(self, folds: Sequence[Indices], deep: Sequence[ConvAC]) -> Shallow:
        """Return the pilot with its weight beside networks that each left out one of the folds."""
        task, held = self.search.task, np.concatenate(folds)
        pairs = zip(deep, folds, strict=False)
        rival = torch.cat([log_probability(model, task.x[fold]).cpu() for model, fold in pairs])
        logs = torch.stack([rival, self.trees.log_probability(torch.from_numpy(task.x[held]))], 1)
        weights = torch.from_numpy(mixing_weights(logs.numpy(), task.weights[held]))
        if not work_for(float(weights[1])):
            return Shallow()
        return Shallow(trees=(self.trees,), tree_weights=weights)

    def added_to(self, others: Shallow, weight: float) -> Shallow:
        """Train on with all rows, and more members if they pay. Together they get the `weight`."""
        total = max(work_for(weight) * self.steps, 2 * self.first_steps)
        useful = np.clip(len(self.rows.x) / _ROWS_BY_STEP, *_USEFUL_STEPS)
        count = max(round(total / useful), 1)
        steps, trees = total / count, []
        wanted = _POINTS_BY_STEP * steps / _FEWER_WITH_GAPS ** float(self.has_gaps.double().mean())
        points = 2 ** round(math.log2(np.clip(wanted, _FEWEST_POINTS, _MOST_POINTS)))
        for member in range(count):
            if member and self.search.is_late():
                break
            rows = self._completed(member)
            if member:
                self.decoder = self._started(rows, member, steps, 1 / (count - member))
            else:
                self._train(self.decoder, rows, steps - self.first_steps, 1 / count)
            trees.append(self.decoder.model(points))
        weights = torch.from_numpy(np.r_[1 - weight, [weight / len(trees)] * len(trees)])
        return replace(others, trees=tuple(trees), tree_weights=weights)

    def _started(self, rows: WeightedRows, member: int, steps: float, share: float) -> Decoder:
        decoder = Decoder(self.groups, rows, self.search.task.seed + member)
        before = _UNCONNECTED * min(steps, _MOST_PILOT_STEPS)
        self._train(decoder, rows, before, share * before / steps)
        decoder.connect(rows)
        self._train(decoder, rows, steps - before, share)
        return decoder

    def _train(self, decoder: Decoder, rows: WeightedRows, steps: float, share: float) -> None:
        """Run so many steps, within a `share` of the time that is left."""
        left = max(self.search.deadline - time.monotonic(), 0)
        budget = agreed(share * left if math.isfinite(left) else None)
        decoder.fit(rows, max(round(steps), 1), budget, self.search.task.show_progress)

    def _completed(self, member: int) -> WeightedRows:
        """Return all rows, with gaps drawn from the latest trees. Summing them out is too slow."""
        if not self.has_gaps.any():
            return self.rows
        complete, holed = self.rows.take(~self.has_gaps), self.rows.take(self.has_gaps)
        copies = min(_MOST_VALUES // holed.x.numel(), _COPIES)
        generator = torch.Generator().manual_seed(self.search.task.seed + member)
        drawn = self.decoder.model(_FEWEST_POINTS).completed(holed.x, generator, copies)
        weights = holed.weights.repeat_interleave(copies) / copies
        return WeightedRows(torch.cat([complete.x, drawn]), torch.cat([complete.weights, weights]))
