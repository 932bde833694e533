"""A stand-in for a GPU: tensors that hold real numbers, on a device that is not the CPU.

As on a GPU they have no `.numpy()`, and they meet a CPU tensor only if that is a scalar, an index
or one side of a copy. They borrow the name of torch's "meta" device.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
aten = torch.ops.aten
_INDEXING = aten.index.Tensor, aten.index_put_.default, aten.index_put.default


class Remote(torch.Tensor):
    @staticmethod
    def __new__(cls, values):
        remote = torch.Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            strides=values.stride(),
            storage_offset=values.storage_offset(),
            dtype=values.dtype,
            device=DEVICE,
        )
        remote.held = values
        return remote

    @classmethod
    def __torch_dispatch__(cls, operator, types, args, kwargs=None):
        return _dispatch(operator, args, kwargs or {})

    def tolist(self):
        return self.held.tolist()

    def __format__(self, specification):
        return format(self.held, specification)


class RemoteGenerator(torch.Generator):
    device = DEVICE

    def __new__(cls, device="cpu"):
        return super().__new__(cls) if torch.device(device) == DEVICE else torch._C.Generator()

    def __init__(self, device):
        pass


def _dispatch(operator, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    remote = any(isinstance(each, Remote) for each in tensors)
    if operator in _INDEXING and isinstance(args[0], Remote):
        tensors = args[2:3]
    if remote and operator != aten.copy_.default:
        assert all(isinstance(t, Remote) or not t.ndim for t in tensors), (
            f"{operator} mixes devices"
        )
    if kwargs.get("device") is not None:
        remote, kwargs = kwargs["device"] == DEVICE, kwargs | {"device": torch.device("cpu")}
    inner_args, inner_kwargs = tree_map_only(Remote, lambda each: each.held, (args, kwargs))
    result = operator(*inner_args, **inner_kwargs)
    if operator._schema.is_mutable:
        return None if result is None else kwargs.get("out", args[0])
    return tree_map_only(torch.Tensor, Remote, result) if remote else result


class _Dispatching(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _dispatch(operator, args, kwargs or {})


class _Constructing(TorchFunctionMode):
    """Torch builds a meta tensor from data without dispatching, so build it on the CPU first."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor:
            kwargs = {"dtype": args[0].dtype, "device": args[0].device} | kwargs
            function, args = torch.tensor, args[1:]
        if function in (torch.tensor, torch.as_tensor) and not isinstance(args[0], Remote):
            return function(*args, **kwargs | {"device": "cpu"}).to(kwargs.get("device") or "cpu")
        return function(*args, **kwargs)


@contextmanager
def second_device():
    """Yield the name of the device."""
    with _Constructing(), _Dispatching(), mock.patch("torch.Generator", RemoteGenerator):
        yield DEVICE.type
