"""The mutual information of a density, across one partition or around every region."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from convac.aliases import Floats, Mask
from convac.data.encodings.table import TableEncoding
from convac.data.names import named_columns
from convac.engine.cpu.threads import torch_on_one_thread
from convac.estimators.sources import InformationSource, Networks, joint_in, source_of
from convac.model.mixture import Prior
from convac.model.region_information import RegionInformation, partners
from convac.structure.checks import integer
from convac.structure.partition import Part, partition
from convac.theory.correlation.information import (
    InformationEstimator,
    MutualInformation,
    RegionMutualInformation,
    information_of_table,
)

_MOST_STATES, _EXACT_WORK = 2**20, 2**32
"""Enumeration is cheap up to so many inputs and multiply-adds: a few seconds."""
_USUAL_WORK, _USUAL_SAMPLES = 2**32, (2**11, 2**15)
"""By default there are as many samples as these multiply-adds can score, within this range."""
_LEAST_SAMPLES = 100
"""With fewer, the standard error is itself too uncertain."""
_MOST_WORK = 2**42
"""Of measuring regions one by one: some minutes."""
_CHUNK_VALUES = 2**21

Pointwise = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From samples to the (partitions, samples) informations that a `InformationEstimator` counts."""


@torch.inference_mode(False)
@torch.no_grad()
@torch_on_one_thread()
def mutual_information(
    model: Any,
    part: Part | Sequence[str],
    *,
    prior: Prior = None,
    samples: int | None = None,
    seed: int = 0,
) -> MutualInformation:
    """Measure how much one side of a density's input tells about the other, in nats.

    The result's `value` is 0 if the sides are independent. It is exact if the possible inputs are
    few enough to list. Otherwise it is estimated from the model's own samples, and `error` is its
    standard error.

    Args:
        model: A `ConvAC` that is a density, a list of those, a fitted density, or a classifier,
            whose p(x) is that of its deep networks.
        part: Side I, in any form that `partition` takes; for a table, also names of columns.
        prior: With several outputs or classes: the number of one, or a weight for each.
        samples: How many to draw. By default 2,048 to 32,768, or none where it can be exact.
        seed: Chooses the samples.

    >>> from convac import Architecture, ConvAC, Geometry
    >>> twins = ConvAC(Architecture(Geometry.sequence(2), 2, 2), "one-hot")
    >>> twins.set_weights([1, 0, 0, 1, 1, 0, 0, 1, 1, 1])
    >>> mutual_information(twins, [0])
    MutualInformation(value=0.6931, error=0)
    """
    source, samples, seed = source_of(model, prior), *_checked(samples, seed)
    side = partition(source.geometry, _by_leaves(model, part)).ravel()
    if side.all() or not side.any():
        return MutualInformation(0.0, 0.0, 0)
    if samples is None and _can_list(source):
        return MutualInformation(float(_exact(source, [side])[0]), 0.0, 0)
    samples = samples or _usual_samples(source.cost)
    (value,), (error,) = _estimates(source, _by_marginals(source, [side]), 1, samples, seed)
    return MutualInformation(float(value), float(error), samples)


@torch.inference_mode(False)
@torch.no_grad()
@torch_on_one_thread()
def region_mutual_information(
    model: Any, *, prior: Prior = None, samples: int | None = None, seed: int = 0
) -> RegionMutualInformation:
    """Measure the `mutual_information` of every region with the rest of the input.

    The result's `value` and `error` have an entry for each region, the patches first. A tree takes
    one pass up and one down. A blend, or an estimator whose members differ in their geometry, takes
    three passes for each region of its first network.
    """
    source, samples, seed = source_of(model, prior), *_checked(samples, seed)
    regions = source.geometry.regions
    if regions.leaves == 1:
        nothing = np.zeros(len(regions))
        return RegionMutualInformation(nothing, nothing, 0, source.geometry)
    count = len(regions) - 1  # the root has no rest

    def sides() -> list[Mask]:
        return [np.isin(np.arange(regions.leaves), regions.patches(each)) for each in range(count)]

    if samples is None and _can_list(source):
        value, error, samples = _exact(source, sides()), np.zeros(count), 0
    elif isinstance(source, Networks) and source.has_one_tree:
        samples = samples or _usual_samples(source.cost)
        value, error = _estimates(source, _by_regions(source), count, samples, seed)
    else:
        samples = samples or _usual_samples(count * source.cost)
        if 3 * count * samples * source.cost > _MOST_WORK:
            raise ValueError(
                f"this model is not one tree, so its {count:,} regions would be measured one by "
                "one, for too long. Pass one tree, such as an estimator's model_; or fewer "
                "samples=; or ask mutual_information about the regions that matter"
            )
        value, error = _estimates(source, _by_marginals(source, sides()), count, samples, seed)
    return RegionMutualInformation(
        np.append(value, 0.0), np.append(error, 0.0), samples, source.geometry
    )


def _checked(samples: int | None, seed: int) -> tuple[int | None, int]:
    """Check both options, and round the samples up to whole pairs."""
    if samples is not None:
        samples = integer("samples", samples, least=_LEAST_SAMPLES)
        samples += samples % 2
    return samples, integer("seed", seed, least=0, most=2**63)


def _by_leaves(model: Any, part: Any) -> Any:
    """Turn names of columns into numbers of leaves. A column that is no leaf tells nothing."""
    table = joint.encoding if (joint := joint_in(model)) else None
    if not isinstance(table, TableEncoding) or (named := named_columns(part, table.names)) is None:
        return part
    return [table.leaf_of[at] for at in named if at in table.leaf_of]


def _usual_samples(cost: int) -> int:
    least, most = _USUAL_SAMPLES
    return max(least, min(_USUAL_WORK // cost // 2 * 2, most))


def _can_list(source: InformationSource) -> bool:
    return source.states <= min(_MOST_STATES, _EXACT_WORK / source.cost)


def _exact(source: InformationSource, sides: list[Mask]) -> Floats:
    assert isinstance(source, Networks)
    table, leaves = source.table()
    axes = (np.flatnonzero(side[leaves.cpu().numpy()]) for side in sides)
    return np.array([information_of_table(table, tuple(each.tolist())) for each in axes])


def _estimates(
    source: InformationSource, pointwise: Pointwise, partitions: int, samples: int, seed: int
) -> tuple[Floats, Floats]:
    generator, estimator = (
        torch.Generator(source.device).manual_seed(seed),
        InformationEstimator(partitions),
    )
    step = 2 * max(1, _CHUNK_VALUES // max(len(source.owners), partitions) // 2)
    for done in range(0, samples, step):
        own, swapped = pointwise(source.draw(min(step, samples - done), generator))
        estimator.add(own.cpu().numpy(), swapped.cpu().numpy())
    return estimator.estimates()


def _by_marginals(source: InformationSource, sides: list[Mask]) -> Pointwise:
    def pointwise(rows: Tensor) -> tuple[Tensor, Tensor]:
        whole, others, own, swapped = source.log_probability(rows), partners(rows, 0), [], []
        for side in sides:
            on_i = torch.from_numpy(side).to(rows.device)[source.owners]
            first = source.log_probability(rows.where(on_i, torch.nan))
            second = source.log_probability(rows.where(~on_i, torch.nan))
            crossed = source.log_probability(rows.where(on_i, others))
            own.append(whole - first - second)
            swapped.append(crossed - first - partners(second, 0))
        return torch.stack(own), torch.stack(swapped)

    return pointwise


def _by_regions(source: Networks) -> Pointwise:
    regions = RegionInformation(source.mixture)

    def pointwise(rows: Tensor) -> tuple[Tensor, Tensor]:
        own, swapped = regions.pointwise(source.patches(rows))
        return own[:-1], swapped[:-1]

    return pointwise
