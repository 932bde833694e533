"""_Tensors that PyTorch's transforms have wrapped, which compiled kernels cannot read."""

import functools
from collections.abc import Callable
from typing import Any, final

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _functorch
from torch.autograd import forward_ad

_Tensors = tuple[Tensor, ...]


def is_transformed(tensor: Tensor) -> bool:
    """Whether a tensor may be more than its memory: it has a tangent, or a mapped axis."""
    return (
        _are_functorch_transforms_active()
        or _functorch.is_legacy_batchedtensor(tensor)
        or (forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None)
    )


def needs_exact_gradients(incoming: Tensor) -> bool:
    """Whether a backward pass is itself differentiated or mapped, which no kernel supports."""
    return torch.is_grad_enabled() or is_transformed(incoming)


def is_mapped(tensor: Tensor) -> bool:
    """Whether `torch.vmap` maps over a tensor, so that no code may branch on its values."""
    while _functorch.is_functorch_wrapped_tensor(tensor):
        if _functorch.is_batchedtensor(tensor):
            return True
        tensor = _functorch.get_unwrapped(tensor)
    return False


def may_hold(condition: Tensor) -> bool:
    """Whether any of a condition holds; or True under `torch.vmap`, where no code may ask."""
    return is_mapped(condition) or bool(condition.any())


def slice_by_slice(function: Callable[..., _Tensors], *tensors: Tensor) -> _Tensors:
    """Return `function(*tensors)`. Under `torch.vmap` it loops, and so may branch on values."""
    apply: Callable[..., _Tensors] = _Looped.apply
    return apply(function, *tensors)


@final
class _Looped(torch.autograd.Function):
    """A function of floating-point tensors. Its derivatives are looped too, to any order."""

    @staticmethod
    def forward(function: Callable[..., _Tensors], *tensors: Tensor) -> _Tensors:
        return function(*tensors)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: _Tensors) -> None:
        context.function, *tensors = inputs
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)

    @staticmethod
    def vmap(
        info: Any, axes: tuple[int | None, ...], function: Callable[..., _Tensors], *tensors: Tensor
    ) -> tuple[_Tensors, int]:
        slices = [
            [tensor] * info.batch_size if axis is None else tensor.unbind(axis)
            for tensor, axis in zip(tensors, axes[1:], strict=True)
        ]
        results = [slice_by_slice(function, *each) for each in zip(*slices, strict=True)]
        return tuple(map(torch.stack, zip(*results, strict=True))), 0

    @staticmethod
    def backward(context: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        tensors = context.saved_tensors
        pull = functools.partial(_pull_back, context.function, len(tensors))
        return None, *slice_by_slice(pull, *tensors, *incoming)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Tensor) -> _Tensors:
        push = functools.partial(_push_forward, context.function, len(tangents))
        return slice_by_slice(push, *context.saved_tensors, *tangents)


def _pull_back(function: Callable[..., _Tensors], count: int, *tensors: Tensor) -> _Tensors:
    """Return the gradients, from `count` inputs followed by the results' gradients."""
    gradients: _Tensors = torch.func.vjp(function, *tensors[:count])[1](tensors[count:])
    return gradients


def _push_forward(function: Callable[..., _Tensors], count: int, *tensors: Tensor) -> _Tensors:
    """Return the results' tangents, from `count` inputs followed by their tangents.

    Forward mode cannot nest, so this transposes the linear map of the backward pass.
    """
    results, pull, *_ = torch.func.vjp(function, *tensors[:count])
    (tangents,) = torch.func.vjp(pull, tuple(map(torch.zeros_like, results)))[1](tensors[count:])
    return tuple(tangents)
