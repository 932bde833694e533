"""Choose the size and the training of a density of pictures. Rules come from validation rows.

For the same work, more specialists beat both wider ones and longer runs, as long as shifts keep
each supplied with pictures.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from convac.aliases import Inputs
from convac.data.encodings.image import some_of
from convac.estimators.defaults import between
from convac.estimators.settings import MOST_MEMBERS
from convac.estimators.task import Task
from convac.structure.checks import integer


class _Effort(NamedTuple):
    weights: float
    """About the most weights of all members together."""
    members: int
    steps: int
    """The most steps. A fit with all the weights takes half as many."""


_EFFORT = {
    "quick": _Effort(7e6, 4, 200),
    "default": _Effort(2e7, 16, 280),
    "accurate": _Effort(4e7, 32, 480),
}
_WEIGHTS_A_SECOND = 3e5
"""Under a time budget: a member's tree and start take time before any training does."""
_WIDTH, _FEATURES, _BATCH = 32, 32, 128
_WIDE_FROM = 200
"""Fewer pictures get networks of half the width."""
_LEAST_GROUP, _LEAST_UNSHIFTED_GROUP = 150, 2000
"""With fewer pictures each, members do better if all learn from all."""
_MOST_ALTERNATIVES = 8
_SHIFTS = ((400, 3, 0.95), (2500, 2, 0.9), (math.inf, 1, 0.7))
"""Up to so many pictures for each member: how far they are shifted, and what share of them."""
_MOST_FIXED = 0.15
"""Pictures are not shifted if position explains more than this of how neighbours differ."""
_SIDE_PER_SHIFT = 4


def for_pictures(
    task: Task, given: Mapping[str, Any], preset: str, time_budget: float | None
) -> dict[str, Any]:
    """Return a "width", and the fields of `Settings` that follow from the pictures."""
    effort, leaves = _EFFORT[preset], len(task.levels)
    rows = task.weights.sum() ** 2 / np.square(task.weights).sum()  # what they are worth
    affordable = math.sqrt(effort.weights / (2 * leaves))
    width = between(affordable // 8 * 8, 8, _WIDTH if rows >= _WIDE_FROM else _WIDTH // 2)
    widths = np.ravel(given.get("widths", width)).tolist()
    widest = max((integer("widths", each) for each in widths), default=width)
    size = leaves * widest * (widest + width)

    most_shift = min(task.x.shape[1:3]) // _SIDE_PER_SHIFT if _bear_shifts(task.x) else 0
    least_group = _LEAST_GROUP if most_shift else _LEAST_UNSHIFTED_GROUP
    groups = int(min(math.sqrt(rows) / 7, rows / least_group))
    wanted = groups if groups > 1 else _MOST_ALTERNATIVES
    weights = min(effort.weights, _WEIGHTS_A_SECOND * (time_budget or math.inf))
    usual = between(min(wanted, weights / size), 1, effort.members)
    members = integer("members", given.get("members", usual), most=MOST_MEMBERS)
    specialists = 1 < members <= rows / least_group
    each = rows / members if specialists else rows
    _, shift, shifted = next(row for row in _SHIFTS if each <= row[0])
    steps = min(effort.steps / 2 * effort.weights / (members * size), 10 * math.sqrt(rows))
    is_plain = not (most_shift or specialists)  # then hiding values regularises, as in a table
    return {
        "width": width,
        "features": between(task.levels[0] ** task.x.shape[3] // 2, 4, min(width, _FEATURES)),
        "members": members,
        "specialists": specialists,
        "steps": between(steps, effort.steps // 2, effort.steps),
        "batch_size": min(_BATCH, 64 * math.ceil(len(task.x) / 64)),
        "learning_rate": 1.0 if is_plain else 0.6,
        "missing": 0.3 * is_plain,
        "shift": min(shift, most_shift),
        "shifted": shifted,
    }


def _bear_shifts(x: Inputs) -> bool:
    """Whether a picture that has moved by a pixel still looks like one of the others."""
    for axis in 1, 2:
        steps = np.diff(some_of(x), axis=axis)
        counts, steps = (steps == steps).sum(0), np.nan_to_num(steps)
        fixed = np.square(steps.sum(0)) / counts.clip(min=1)
        # An edge that keeps its place but changes its sign shows only in the steps' sizes.
        sizes = np.abs(steps).sum(0) / counts.clip(min=1)
        edges = np.square(np.diff(sizes, axis=axis - 1)).sum() * counts.max(initial=0) / 2
        if max(fixed.sum(), edges) >= _MOST_FIXED * np.square(steps).sum():
            return False
    return True
