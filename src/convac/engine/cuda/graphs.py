"""Replay a function's launches as a CUDA graph, which spares small batches the cost of each."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import final

import torch
from torch import Tensor

Results = Sequence[Tensor | None]
Replayable = Callable[..., Results]
_KEPT = 8


@final
class Graphs:
    """The graphs of the calls seen most recently. Several threads may call it at once.

    Arguments are copied in and results out, so a replay never changes an earlier call's tensors.
    """

    def __init__(self) -> None:
        self.graphs: dict[Hashable, _Graph | None] = {}
        self.lock = threading.Lock()

    def __call__(self, key: Hashable, function: Replayable, *tensors: Tensor) -> Results:
        """Return `function(*tensors)`. `key` must name whatever else the function depends on."""
        key = key, *((each.shape, each.dtype, each.device) for each in tensors)
        with self.lock:
            # The first call compiles the kernels, which a capture cannot, and may be the only one.
            graph = (
                self.graphs.pop(key) or _Graph(function, tensors) if key in self.graphs else None
            )
            self.graphs[key] = graph
            if len(self.graphs) > _KEPT:
                del self.graphs[next(iter(self.graphs))]
            return function(*tensors) if graph is None else graph.replay(tensors)


@final
class _Graph:
    def __init__(self, function: Replayable, tensors: Sequence[Tensor]) -> None:
        self.graph = torch.cuda.CUDAGraph()
        self.finished = torch.cuda.Event()
        with torch.inference_mode(False), torch.no_grad():  # later calls may be in either mode
            self.arguments = [each.clone() for each in tensors]
            function(*self.arguments)  # Triton compiles again if the copies' alignment differs
            stream = torch.cuda.Stream()
            with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
                self.results = function(*self.arguments)

    def replay(self, tensors: Sequence[Tensor]) -> Results:
        self.finished.wait()  # the last replay may have been on another stream
        for argument, tensor in zip(self.arguments, tensors, strict=True):
            argument.copy_(tensor)
        self.graph.replay()
        results = [None if each is None else each.clone() for each in self.results]
        self.finished.record()
        return results
