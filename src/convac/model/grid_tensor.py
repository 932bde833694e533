"""The grid tensor: a network's output on every way to fill its patches from a few templates."""

import copy

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from convac.model.convac import ConvAC
from convac.theory.tensors import require_output

MAX_GRID_ENTRIES = 2**22
"""Each entry is one evaluation of the network in float64."""
_VALUES_AT_ONCE = 2**20
"""The most channels of one level, over the inputs of one evaluation."""


@torch.no_grad()
def grid_tensor(
    model: ConvAC, templates: ArrayLike | None = None, output: int = 0
) -> NDArray[np.float64]:
    """List a small model's value h for every way to fill its patches from a few templates.

    Entry (d_1, ..., d_N) is h, in float64, when patch i holds template d_i. This works for any
    network, including rectifiers, which have no coefficient tensor. Arranged as a matrix, the
    result has a rank of at most the separation rank.

    Args:
        model: Any network with few patches.
        templates: T values that a patch may take, as (T,) or (T, D). By default, a discrete pixel's
            categories.
        output: Which of the network's outputs.

    >>> from convac import Architecture, Geometry
    >>> network = Architecture(Geometry.square((2, 2)), activation="relu", pool="max")
    >>> grid_tensor(ConvAC(network), templates=[-1, 0, 1]).shape
    (3, 3, 3, 3)
    """
    if not isinstance(model, ConvAC):
        raise TypeError(f"expected a ConvAC, not {model!r:.60}")
    if model.patches.groups:
        raise ValueError("a grid tensor needs a grid of patches, not groups of positions")
    require_output(model.architecture, output)
    values, patches = _templates(model, templates), model.patches.count
    count = len(values)
    if count ** min(patches, 64) > MAX_GRID_ENTRIES:
        raise ValueError(
            f"{count} templates on {patches:,} patches make {count}^{patches} entries, past the "
            f"limit of {MAX_GRID_ENTRIES:,}: use a smaller network or fewer templates"
        )
    exact = copy.deepcopy(model).cpu().double()
    channels = max(model.patches.size, model.plan.features, *model.architecture.virtual_widths)
    products = (cores.size for level in model.plan.levels for cores in level.cores)
    values_each = max([patches * channels, *products])
    powers = count ** torch.arange(patches).flip(0)
    entries = []
    for numbers in torch.arange(count**patches).split(1 + _VALUES_AT_ONCE // values_each):
        x = exact.patches.paste(values[numbers[:, None] // powers % count])
        if not model.plan.multiplies:
            entries.append(exact(x)[:, output])
            continue
        sign, logs = (part[:, output] for part in exact.slog(x))
        if logs.max() > np.log(np.finfo(float).max):
            raise ValueError("some entries are too large for float64: rescale the weights")
        entries.append(sign * logs.exp())
    return torch.cat(entries).numpy().reshape((count,) * patches)


def _templates(model: ConvAC, templates: ArrayLike | None) -> torch.Tensor:
    """Return the templates as (T, D)."""
    size, representation = model.patches.size, model.representation
    if templates is None:
        if size > 1 or not representation.is_discrete:
            raise ValueError("give templates: the values that each patch takes, such as [-1, 0, 1]")
        templates = np.arange(representation.layout.levels_by_leaf().max())
    values = np.array(templates, dtype=np.float64)
    if not values.ndim or len(values) < 2 or values[0].size != size:
        raise ValueError(
            f"expected two or more templates, as shape (T, {size}), not {values.shape}"
        )
    return torch.from_numpy(values.reshape(-1, size))
