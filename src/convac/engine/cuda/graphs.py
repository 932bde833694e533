"""Replay a pass's launches as CUDA graphs, which spares small batches the cost of each."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar, final

import torch
from torch import Tensor

from convac.engine.cuda.passes import DevicePass, Gradients
from convac.engine.cuda.tiles import DeviceTables
from convac.engine.leaves import Leaves

_Result = TypeVar("_Result")
_KEPT = 8
"""How many shapes keep their graphs. Each holds on to the memory of a pass."""


@final
class Replays:
    """The graphs of the shapes seen most recently. Several threads may ask at once."""

    def __init__(self) -> None:
        self.by_key: dict[tuple[object, ...], Replay | None] = {}
        self.lock = threading.Lock()

    def find(
        self, tables: DeviceTables, vector: Tensor, leaves: Leaves, wanted: tuple[bool, ...]
    ) -> "Replay | None":
        """Return None for a batch that is the first of its shape, since it may be the only one."""
        key = tables, type(leaves), wanted, *((each.shape, each.dtype) for each in leaves)
        with self.lock:
            replay = None
            if key in self.by_key:
                replay = self.by_key.pop(key) or Replay(tables, vector, leaves, wanted)
            self.by_key[key] = replay
            if len(self.by_key) > _KEPT:
                del self.by_key[next(iter(self.by_key))]
            return replay


@final
class Replay:
    """One `DevicePass`, used again and again. Leaves are copied in, and results out.

    It holds the values of the latest batch alone. A `token` names each batch, so that the backward
    pass of an earlier one knows to score it again.
    """

    def __init__(
        self, tables: DeviceTables, vector: Tensor, leaves: Leaves, wanted: tuple[bool, ...]
    ) -> None:
        self.latest = object()
        with torch.inference_mode(False), torch.no_grad():  # later calls may be in either mode
            self.arrays = arrays = DevicePass(tables, vector, wanted)
            self.leaves = copies = type(leaves)(*(each.clone() for each in leaves))
            arrays.prepare(vector)
            self.scoring = _Graph(lambda: arrays.score(copies))
            if any(wanted):
                self.incoming = incoming = torch.zeros_like(self.scoring.replay()[1])
                self.sending = _Graph(lambda: arrays.send_back(incoming))
        self.turn = _Turn()

    def forward(self, token: object, vector: Tensor, leaves: Leaves) -> tuple[Tensor, ...]:
        """Return what `DevicePass.score` does."""
        with self.turn:
            return tuple(each.clone() for each in self._score(token, vector, leaves))

    def backward(
        self, token: object, vector: Tensor, leaves: Leaves, incoming: Tensor
    ) -> Gradients:
        """Return the gradients in the weight vector and in the leaves' tensors."""
        with self.turn:
            if token is not self.latest:
                self._score(token, vector, leaves)
            self.incoming.copy_(incoming)
            found = self.sending.replay()
            return [self.arrays.finish(), *(None if t is None else t.clone() for t in found)]

    def _score(self, token: object, vector: Tensor, leaves: Leaves) -> tuple[Tensor, ...]:
        self.latest = token
        self.arrays.prepare(vector)
        torch._foreach_copy_(list(self.leaves), list(leaves))
        return self.scoring.replay()


@final
class _Graph(Generic[_Result]):
    def __init__(self, function: Callable[[], _Result]) -> None:
        function()  # a capture cannot compile kernels
        self.graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
            self.result = function()

    def replay(self) -> _Result:
        self.graph.replay()
        return self.result


@final
class _Turn:
    """A lock among threads, and among streams: the last user may have been on another."""

    def __init__(self) -> None:
        self.lock, self.finished = threading.Lock(), torch.cuda.Event()
        self.finished.record()

    def __enter__(self) -> None:
        self.lock.acquire()
        self.finished.wait()

    def __exit__(self, *_: object) -> None:
        self.finished.record()
        self.lock.release()
