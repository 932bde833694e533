"""Draw from a fitted distribution: whole new samples, or the gaps of some rows."""

import dataclasses
import math
from typing import Any

import numpy as np
import torch

from convac.aliases import Floats, Inputs, Mask
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings
from convac.engine.cpu.threads import torch_on_one_thread
from convac.estimators.joint import Joint
from convac.estimators.shallow.members import GaussianMember
from convac.estimators.shallow.picture_member import PictureMember
from convac.estimators.special import softmax
from convac.model.queries import MAX_SAMPLED_VALUES, sample
from convac.model.sampler import choose
from convac.structure.checks import integer
from convac.structure.regions import Indices

_CHUNK_VALUES = 2**20
_CHUNKS_IN_A_DRAW = 16
"""A draw works on one component of each row, so it takes more rows at once than a score does."""


@torch_on_one_thread()
def new_rows(joint: Joint, count: int, random: np.random.Generator) -> tuple[Readings, Indices]:
    """Draw new samples, and their class numbers. A value that is not stored is NaN."""
    size = len(joint.columns) and math.prod(joint.encoding.shape)
    count = integer("n_samples", count, least=0, most=MAX_SAMPLED_VALUES // size)
    labels = random.choice(len(joint.log_prior), count, p=np.exp(joint.log_prior))
    if joint.shallow.clusters:
        levels, numbers = joint.shallow.clusters[0].draw(joint.columns, count, random)
        return Readings(
            levels, with_numbers(values_in_levels(joint, levels, None), numbers)
        ), labels
    blank = np.full((count, size), np.nan, np.float32)
    values = blank.astype(float) if joint.shallow.gaussians else np.empty((count, 0))
    return _drawn_within_range(joint, Readings(blank, values), random, labels), labels


def completed_rows(joint: Joint, rows: Readings, random: np.random.Generator) -> Readings:
    """Return a table's rows, with their gaps drawn as the cells of samples are."""
    levels, values = rows.inputs.copy(), rows.values.copy()
    if (own := np.isnan(levels).any(1)).any():
        levels[own], drawn = _drawn_within_range(joint, rows.take(own), random)
        values[own] = with_numbers(drawn, values[own])
    return Readings(levels, values)


def _drawn_within_range(
    joint: Joint, rows: Readings, random: np.random.Generator, labels: Indices | None = None
) -> Readings:
    """Numbers keep to the training range, as `events` counts them."""
    levels, numbers = draw_gaps(dataclasses.replace(joint, fill_ranges=None), rows, random, labels)
    return Readings(levels, with_numbers(values_in_levels(joint, levels, random), numbers))


def perturbed(joint: Joint, random: np.random.Generator) -> Joint:
    """Return the model with parameters that its training rows support about as well.

    Each completed copy has its own, so that the copies differ by what is not known of the model:
    one of the deep networks, and mixtures of Gaussians that are drawn from about their posterior.
    """
    shallow, generator = joint.shallow, _generator(random)
    gaussians = tuple(
        GaussianMember(each.view, each.mixture.perturbed(float(shallow.rows), generator))
        if weight
        else each
        for each, weight in zip(shallow.gaussians, shallow.draw_weights[1:], strict=True)
    )
    models = joint.alternatives[random.integers(len(joint.alternatives))]
    return dataclasses.replace(
        joint,
        models=models,
        shallow=dataclasses.replace(shallow, gaussians=gaussians, weights=shallow.draw_weights),
    )


def draw_gaps(
    joint: Joint, readings: Readings, random: np.random.Generator, labels: Indices | None = None
) -> tuple[Inputs, Floats | None]:
    """Draw each row's gaps from one member; with `labels`, whole new rows of those classes.

    Return the levels; and the numbers that Gaussians drew, if any did, which override those.
    Each kind of member takes its share of the rows, and the deep networks those that are left.
    """
    x, shallow = readings.inputs, joint.shallow
    levels, numbers, is_left = x.copy(), None, np.asarray(np.isnan(x).any(1))
    if shallow.weights[1:].any():
        numbers, is_drawn = _from_gaussians(joint, readings, levels, random, labels is None)
        is_left &= ~is_drawn
    for member in shallow.pictures:
        numbers, is_drawn = _from_picture_member(member, x, joint.encoding.shape, random)
        levels[is_drawn], is_left[is_drawn] = 0, False
    if shallow.trees:
        rows = np.flatnonzero(is_left)
        levels[rows], is_drawn = from_trees(joint, x[rows], _generator(random))
        is_left[rows[is_drawn]] = False
    _from_networks(joint, levels, is_left, random, labels)
    return levels, numbers


def _from_gaussians(
    joint: Joint, readings: Readings, levels: Inputs, random: np.random.Generator, is_given: bool
) -> tuple[Floats, Mask]:
    """Complete `levels` in the rows that fall to a mixture. Return its numbers, and those rows."""
    weights = joint.shallow.weights.numpy()
    chances = softmax(joint.log_members(readings), 1) if is_given else weights
    kinds = (chances / random.exponential(size=(len(levels), len(weights)))).argmax(1)
    numbers, generator = np.full(levels.shape, np.nan), _generator(random)
    for kind, member in enumerate(joint.shallow.gaussians, 1):
        own, step = np.flatnonzero(kinds == kind), _CHUNKS_IN_A_DRAW * member.mixture.chunk
        for rows in (own[at : at + step] for at in range(0, len(own), step)):
            chunk = readings.take(rows)
            shares = member.log_components(chunk, joint.log_prior).softmax(1)
            drawn = member.draw(chunk, shares, generator)
            for leaf in member.view.smooth.tolist():
                column, values = joint.columns[leaf], drawn.values[:, leaf]
                assert isinstance(column, Numbers)
                values[:] = values.clip(*joint.limits(leaf) or column.bounds)
                drawn.inputs[:, leaf] = column.nearest_levels(values)
            levels[rows], numbers[rows] = drawn
    return numbers, kinds > 0


def _from_picture_member(
    member: PictureMember, x: Inputs, shape: tuple[int, ...], random: np.random.Generator
) -> tuple[Floats, Mask]:
    """Return pixels for the pictures that it draws better than the networks, and mark those."""
    pixels, is_drawn = np.full(x.shape, np.nan), np.zeros(len(x), bool)
    generator, step = _generator(random), member.mixture.chunk
    for rows in (np.arange(at, min(at + step, len(x))) for at in range(0, len(x), step)):
        if len(own := rows[member.draws_better(x[rows], shape)]):
            pixels[own], is_drawn[own] = member.draw(x[own], generator), True
    return pixels, is_drawn


def from_trees(joint: Joint, x: Inputs, generator: torch.Generator) -> tuple[Inputs, Mask]:
    """Complete the rows that fall to the latent trees and not the deep networks. Say which."""
    levels, chances = torch.tensor(x), joint.shallow.tree_weights.repeat(len(x), 1)
    if (is_given := np.asarray(~np.isnan(x).all(1))).any():
        chances[torch.from_numpy(is_given)] = joint.log_over_levels(x[is_given]).softmax(1)
    members = choose(chances, generator)
    for member, trees in enumerate(joint.shallow.trees, 1):
        levels[members == member] = trees.completed(levels[members == member], generator)
    return levels.numpy(), (members > 0).numpy()


def _from_networks(
    joint: Joint, levels: Inputs, wanted: Mask, random: np.random.Generator, labels: Indices | None
) -> None:
    """Complete the `wanted` rows of `levels` in place, each from one of the alternatives."""
    generator, count = _generator(random, joint.models[0].weight.device), len(joint.alternatives)
    sources = random.integers(count, size=len(levels)) + count * (0 if labels is None else labels)
    for source in np.unique(sources[wanted]).tolist():
        rows, (label, at) = np.flatnonzero(wanted & (sources == source)), divmod(source, count)
        given, prior = (
            (levels[rows], np.exp(joint.log_prior)) if labels is None else (len(rows), label)
        )
        found = sample(joint.alternatives[at], given, prior=prior, generator=generator)
        levels[rows] = found.flatten(1).cpu().numpy()


def values_in_levels(joint: Joint, levels: Inputs, random: np.random.Generator | None) -> Floats:
    """Return a value in each level, and NaN for "absent"."""
    values, step = np.empty(levels.shape), 1 + _CHUNK_VALUES // levels.shape[1]
    for rows in (slice(at, at + step) for at in range(0, len(levels), step)):
        for column, cells in joint.encoding.parts:
            own = levels[rows, cells].astype(int)
            found = column.values_in(own.clip(max=column.levels - 1), random)
            values[rows, cells] = np.where(own < column.levels, found, np.nan)
    return values


def with_numbers(values: Floats, numbers: Floats | None) -> Floats:
    """Return the values, with any `numbers` that are not NaN in their place."""
    return values if numbers is None else np.where(np.isnan(numbers), values, numbers)


def _generator(random: np.random.Generator, device: Any = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(int(random.integers(2**63)))
