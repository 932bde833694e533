"""Check one tensor from an untrusted file: its type, its shape and its range."""

import torch
from torch import Tensor

LARGEST = 1e30
"""No fit gives a mean, a covariance or a log-probability this large. Sums of them stay finite."""
ROUNDING = 1e-4
"""What float32 may leave of a sum of shares, or of a matrix's symmetry."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(f"it is inconsistent: {fault}")


def check_tensor(
    name: str,
    tensor: Tensor | None,
    shape: tuple[int | None, ...],
    dtype: torch.dtype = torch.float64,
    most: float = LARGEST,
    least: float | None = None,
) -> None:
    """Check a type, a shape in which None is any size but 0, and a range: by default ±`most`."""
    if tensor is None:
        raise ValueError(f"it is inconsistent: it lacks {name}")
    sizes = zip(tensor.shape, shape, strict=False)
    fits = all(size > 0 if wanted is None else size == wanted for size, wanted in sizes)
    require(
        fits and tensor.ndim == len(shape) and tensor.dtype == dtype,
        f"{name} cannot be {tensor.dtype} of shape {tuple(tensor.shape)}",
    )
    is_within = (tensor >= (-most if least is None else least)) & (tensor <= most)
    require(is_within.all(), f"a value in {name} is out of range")
