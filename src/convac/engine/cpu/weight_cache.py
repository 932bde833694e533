"""Cache what inference derives from a parameter, such as normalised weights, until it changes."""

import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar, final

import numpy as np
import torch
from torch import Tensor

from convac.engine.cpu import records as r
from convac.engine.cpu.threads import thread_count
from convac.engine.postponing import are_postponed
from convac.engine.transforms import is_transformed
from convac.structure.regions import Indices

Derived = TypeVar("Derived")
_WORDS_PER_THREAD = 2**15
"""Fewer words are hashed in less time than it takes to wake another thread."""


def can_hash(tensor: Tensor) -> bool:
    """Whether a `WeightCache` can tell from the tensor's bits that it has not changed."""
    is_plain = tensor.is_cpu and tensor.dtype == torch.float32 and not is_transformed(tensor)
    return is_plain and not are_postponed()


@final
class WeightCache(Generic[Derived]):
    """Calls `compute` again only if the tensor or the key has changed.

    It hashes the contents, since torch's version counter misses writes through `.data` or NumPy.
    """

    def __init__(self) -> None:
        self.kept: tuple[object, Derived] | None = None

    def __call__(self, tensor: Tensor, key: object, compute: Callable[[], Derived]) -> Derived:
        from convac.engine.cpu.host import LANES
        from convac.engine.cpu.launch import Job

        shares = _hash_shares(tensor.numel(), thread_count())
        sums = np.empty((len(shares), LANES), dtype=np.uint32)
        Job(parameters=tensor.contiguous(), checksums=sums).run(r.CHECKSUM, shares)
        kept, key = self.kept, (key, sums.tobytes())
        if kept is None or kept[0] != key:
            kept = self.kept = key, compute()
        return kept[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return WeightCache, ()


@functools.lru_cache(maxsize=64)
def _hash_shares(words: int, threads: int) -> Indices:
    from convac.engine.cpu.host import LANES
    from convac.engine.cpu.schedule import even_bounds, ranges

    bounds = even_bounds(words, min(threads, 1 + words // _WORDS_PER_THREAD))
    bounds[:-1] -= bounds[:-1] % LANES  # aligned loads are quicker
    return ranges(bounds)
