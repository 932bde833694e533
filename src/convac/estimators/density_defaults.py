"""Choose the settings of a density that users leave open. Rules were chosen on validation rows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from convac.data.encodings.image import ImageEncoding
from convac.estimators.defaults import (
    MOST_LEARNED,
    adds_shallow,
    between,
    for_full_cores,
    has_full_cores,
)
from convac.estimators.picture_defaults import for_pictures
from convac.estimators.settings import Settings
from convac.estimators.task import Task
from convac.structure.checks import one_of

_EFFORT = {"quick": 0.25, "default": 1, "accurate": 8}
"""Each preset's multiple of the usual work."""
_MOST_ONE_HOT = 4
"""With so few levels, a leaf's convolution is all the table that it needs."""
_WORK, _WEIGHTS = 3e11, 2**23
"""About the most multiply-adds of the forward passes, and the most weights of a member."""
_WITH_TREES = {"quick": (0, 0, 0), "default": (1, 32, 250_000), "accurate": (2, 8, 0)}
"""The effort for a table that tries latent trees, which gain little from more; and the fewest
columns and cells that repay it."""
_TREE_WORK = 9e6
"""The usual steps of the trees, times the entries of their tables."""
_STEP_ENTRIES = 3000
"""The network that makes the trees' points costs as much as so many entries of their tables."""
_TREE_LEVELS, _FEWEST_TREE_ROWS, _MOST_TREE_LOADINGS = 6, 1000, 4096
"""The most levels of a typical column; the fewest rows to learn from; and a bound on the memory in
which all pairs of levels are counted."""


def for_density(
    task: Task, given: Mapping[str, Any], preset: str, time_budget: float | None = None
) -> list[Settings]:
    """Return the settings worth comparing, the usual choice first. All keep what the user gave."""
    one_of("preset", preset, tuple(_EFFORT))
    if isinstance(task.encoding, ImageEncoding):
        usual = _for_images(task, given, preset, time_budget)
    else:
        usual = _for_table(task, given, preset)
    return [replace(for_full_cores(usual, task) if has_full_cores(given) else usual, **given)]


def _for_table(task: Task, given: Mapping[str, Any], preset: str) -> Settings:
    if not (adds_shallow(given) and (steps := _tree_steps(task, preset))):
        return _within(_EFFORT[preset] * _WORK, task, given)
    usual = _within(_WITH_TREES[preset][0] * _WORK, task, given)
    has_pilot = not given.keys() & {"members", "steps", "widths"}
    return replace(usual, tree_steps=given.get("steps", steps), has_pilot=has_pilot)


def _tree_steps(task: Task, preset: str) -> int:
    """Latent trees suit many columns of few levels. Return their steps, or 0 for another table."""
    levels, (effort, fewest_columns, fewest_cells) = np.array(task.levels), _WITH_TREES[preset]
    entries = int(np.square(levels).sum())
    is_suited = (
        len(levels) >= fewest_columns
        and len(task.x) >= max(_FEWEST_TREE_ROWS, fewest_cells / len(levels))
        and entries <= _TREE_LEVELS**2 * len(levels)
        and (levels - 1).sum() <= _MOST_TREE_LOADINGS
    )
    return int(is_suited * effort * _TREE_WORK / (_STEP_ENTRIES + entries))


def _within(work: float, task: Task, given: Mapping[str, Any]) -> Settings:
    """Return networks as wide as the rows can train, and as many as the work allows."""
    rows, leaves = len(task.x), len(task.levels)
    batch = min(256, 64 * math.ceil(rows / 64))
    steps = between(min(10 * rows / batch, 3.5 * math.sqrt(rows)), 150, 2000)  # up to ten passes
    affordable = math.sqrt(min(_WEIGHTS, work / (steps * batch)) / leaves)
    width = 8 * max(1, round(min(np.clip(math.sqrt(rows) / 2.5, 16, 64), affordable) / 8))
    table = 8 if max(task.levels) <= _MOST_ONE_HOT else 128  # a leaf's table, in channels
    return _of_width(
        width,
        task,
        given,
        members=between(work // (steps * batch * leaves * width * (width + table)), 1, 8),
        steps=steps,
        batch_size=batch,
        learning_rate=1.0,
        missing=0.3,  # hiding values regularises, as dropout does
    )


def _of_width(width: int, task: Task, given: Mapping[str, Any], **training: Any) -> Settings:
    """Return the usual architecture, with the fields of `Settings` that say how to train it."""
    leaves, most = len(task.levels), max(task.levels)
    one_hot = "features" not in given and task.x[0].size == leaves and 1 < most <= _MOST_ONE_HOT
    one_hot &= given.get("skip_merge") != "add"
    learned = "learned" if given.get("growth") or given.get("skips") else "chow-liu"  # needs layers
    fixed = "square" if task.x.ndim > 2 else "sequence"
    return Settings(
        geometry=learned if leaves <= MOST_LEARNED else fixed,
        representation="one-hot" if one_hot else "categorical",
        features=most if one_hot else np.ravel(given.get("widths", width))[0],
        first_width=width,
        last_width=width,
        shallow_members=adds_shallow(given),
        **training,
    )


def _for_images(
    task: Task, given: Mapping[str, Any], preset: str, time_budget: float | None
) -> Settings:
    chosen = for_pictures(task, given, preset, time_budget)
    features = chosen.pop("features")
    usual = _of_width(chosen.pop("width"), task, given, **chosen)
    if usual.representation == "one-hot":
        return replace(usual, learning_rate=1.0)  # these start from chance
    return usual if given.get("skip_merge") == "add" else replace(usual, features=features)
