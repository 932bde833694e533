"""Tensors that PyTorch's transforms have wrapped, which compiled kernels cannot read."""

from torch import Tensor
from torch._C import _are_functorch_transforms_active, _functorch
from torch.autograd import forward_ad


def is_transformed(tensor: Tensor) -> bool:
    """Whether a tensor may be more than its memory: it has a tangent, or a mapped axis."""
    return (
        _are_functorch_transforms_active()
        or _functorch.is_legacy_batchedtensor(tensor)
        or forward_ad.unpack_dual(tensor).tangent is not None
    )
