"""Differentiable products of float32 matrices on the CPU, by the fastest library at hand."""

from collections.abc import Callable
from typing import Any, final

import torch
from torch import Tensor


def times(a: Tensor, b: Tensor) -> Tensor:
    """Return a @ b.T. On AMD's processors oneDNN is three times as fast as torch's usual way."""
    linear = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
    return linear(a.detach(), b.detach(), None, "none", [], "") if linear else a @ b.T


@final
class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor) -> Tensor:
        context.save_for_backward(a, b)
        return times(a, b)

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor | None, Tensor]:
        a, b = context.saved_tensors
        return times(slopes, b.T) if context.needs_input_grad[0] else None, times(slopes.T, a.T)


product: Callable[[Tensor, Tensor], Tensor] = _Product.apply
"""`times`, with gradients."""
