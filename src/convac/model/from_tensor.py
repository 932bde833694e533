"""Turn a tensor that is written out into a model."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import ArrayLike

from convac.model.convac import ConvAC
from convac.structure.geometry import Geometry
from convac.theory.exchange.hierarchical_svd import hierarchical_svd


def from_tensor(
    array: torch.Tensor | ArrayLike,
    geometry: Geometry | str,
    widths: int | Iterable[int] | None = None,
    tolerance: float | None = None,
) -> ConvAC:
    """Turn an array into a model whose value at the input (d_1, ..., d_N) is that entry.

    The array is split into cores along a tree, by the hierarchical SVD. The model has full cores,
    signed float64 weights and one-hot features. With neither `widths` nor `tolerance` it is exact,
    and as narrow as an exact one can be.

    Args:
        array: Real numbers, with an axis for each patch. The axes' lengths may differ.
        geometry: A tree, or a preset's name. A chain gives a tensor train.
        widths: The most that the bonds may be: one number, or one per level.
        tolerance: The relative error allowed, in the Frobenius norm. `widths` come first.

    >>> from_tensor(np.add.outer(np.eye(3), np.arange(4)), "chain").architecture.widths
    (3, 2)
    """
    if isinstance(array, torch.Tensor):
        array = array.detach().cpu().to(torch.promote_types(array.dtype, torch.float64))
        array = array.numpy(force=True)
    tensor = np.asarray(array)
    if tensor.dtype.kind not in "biuf":
        found = "complex ones" if tensor.dtype.kind == "c" else f"those of type {tensor.dtype}"
        raise ValueError(f"a tensor's entries must be real numbers, not {found}")
    if not tensor.ndim or not tensor.size:
        raise ValueError(f"expected a tensor with modes, none empty, not shape {tensor.shape}")
    if not np.isfinite(tensor).all():
        raise ValueError("a tensor's entries must be finite")
    if not isinstance(geometry, Geometry):
        geometry = Geometry.named(geometry, tensor.ndim)
    if geometry.patch_count != tensor.ndim:
        raise ValueError(
            f"{geometry!r} has {geometry.patch_count:,} patches, and a tensor of shape "
            f"{tensor.shape} has {tensor.ndim} modes: it needs one for each patch"
        )
    tensor = tensor.astype(np.float64, copy=False)
    architecture, weights = hierarchical_svd(tensor, geometry, widths, tolerance)
    model = ConvAC(
        architecture, "one-hot", "signed", levels=list(tensor.shape), generator=torch.Generator()
    ).double()
    model.set_weights(weights)
    return model
