"""Data-parallel training: several processes draw the same batch, and each measures its share.

Outside `joined`, or with one process, every function here does nothing. So a program that uses
torch.distributed for something else can still fit a different model in each process.
"""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

Result = TypeVar("Result")
_logger = logging.getLogger(__name__)
_rank, _count = 0, 1


@contextmanager
def joined(device: str | torch.device | None = None) -> Iterator[Any]:
    """Train together with the other processes that torchrun started, if there are any.

    Yields this process's device: "cuda" becomes the GPU of its local rank. Only the first process
    logs and warns. A process group that is already set up is used, and left, as it is.

    >>> with joined("cpu") as device:
    ...     device, is_leader()
    ('cpu', True)
    """
    global _rank, _count
    started = distributed.is_available() and distributed.is_initialized()
    if not started and int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield device
        return
    on_gpu = str(device).startswith("cuda")
    if on_gpu:
        device = _own_gpu(torch.device(str(device)))
    with ExitStack() as stack:
        if not started:
            with _contact():
                distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo")
            stack.callback(distributed.destroy_process_group)
        before = _rank, _count
        _rank, _count = distributed.get_rank(), distributed.get_world_size()
        try:
            if not is_leader():
                _quieten(stack)
            _logger.info("Training in %d processes.", _count)
            yield device
        finally:
            _rank, _count = before


def is_leader() -> bool:
    """Whether this is the one process that writes files and shows progress."""
    return _rank == 0


def agreed(value: Result) -> Result:
    """Return the leader's value: for a clock reading, a fresh seed, or whatever else may differ."""
    if _count == 1:
        return value
    box = [value]
    with _contact():
        distributed.broadcast_object_list(box, src=0)
    return box[0]


def from_leader(compute: Callable[[], Result]) -> Result:
    """Call `compute` in the leader alone, and return its result or raise its refusal in all."""
    outcome: Any = None
    if is_leader():
        try:
            outcome = compute()
        except (ValueError, OSError) as error:
            outcome = error
    result: Result | Exception = agreed(outcome)
    if isinstance(result, Exception):
        raise result
    return result


def start_alike(tensors: Sequence[Tensor], describe: Callable[[], str]) -> None:
    """Check that all processes describe the same run, then give each the leader's tensors."""
    if _count == 1:
        return
    descriptions: list[str | None] = [None] * _count
    with _contact():
        distributed.all_gather_object(descriptions, f"{describe()} {[t.shape for t in tensors]}")
    if others := [rank for rank, each in enumerate(descriptions) if each != descriptions[0]]:
        raise ValueError(
            f"process {others[0]} has other data, settings or another seed than process 0. "
            "Give every process the whole data set and the same options"
        )
    for tensor in tensors:
        copy = tensor.detach().contiguous()
        with _contact():
            distributed.broadcast(copy, src=0)
        tensor.detach().copy_(copy)


def share(batch: int) -> slice:
    """Return the samples of a batch that this process measures."""
    if batch < _count:
        raise ValueError(
            f"{_count} processes cannot share batches of {batch}. Use fewer, or a larger batch"
        )
    return slice(batch * _rank // _count, batch * (_rank + 1) // _count)


def batch_means(means: Sequence[Tensor], batch: int) -> list[Tensor]:
    """Turn means over this process's `share` into means over the whole batch."""
    if _count == 1:
        return list(means)
    own = share(batch)
    totals = list(means)
    for dtype in dict.fromkeys(mean.dtype for mean in means):  # one message for each type
        places = [at for at, mean in enumerate(means) if mean.dtype == dtype]
        flat = torch.cat([means[at].flatten() for at in places])
        flat.mul_((own.stop - own.start) / batch)
        with _contact():
            distributed.all_reduce(flat)
        for at, part in zip(places, flat.split([means[at].numel() for at in places]), strict=True):
            totals[at] = part.view(means[at].shape)
    return totals


def _own_gpu(device: torch.device) -> str:
    number = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if number >= torch.cuda.device_count():
        raise ValueError(
            f"this process needs GPU {number}, and PyTorch sees {torch.cuda.device_count()}. "
            "Start one process for each GPU, or train on the CPU"
        )
    torch.cuda.set_device(number)
    return f"cuda:{number}"


def _quieten(stack: ExitStack) -> None:
    logger = logging.getLogger("convac")
    stack.callback(logger.setLevel, logger.level)
    logger.setLevel(logging.ERROR)
    stack.enter_context(warnings.catch_warnings(action="ignore"))


@contextmanager
def _contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ConnectionError(
            f"process {_rank} lost contact with another, which has probably died: {error!s:.200}\n"
            "Run the same command again: a fit with a checkpoint resumes from it"
        ) from error
