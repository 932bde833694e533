"""Compile the kernels once, and run them on torch's own threads.

A second pool would fight torch's spinning threads for the cores between small steps. So the entry
point is a C callback, which torch's OpenMP runtime calls on each of its threads.
"""

import ctypes
import functools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, final

import numba
import numpy as np
from numba.core import event
from numpy.typing import NDArray
from torch import Tensor

from convac.engine.cpu.compile_cache import cached_callback
from convac.engine.cpu.interpreter import work
from convac.engine.cpu.records import JOB
from convac.engine.cpu.threads import run_on_team
from convac.engine.cpu.vectors import RecordPointer
from convac.structure.regions import Indices


class _Record(ctypes.Structure):
    __slots__ = ()
    _fields_ = tuple((name, ctypes.c_int64) for name in JOB.names or ())


class _Announcer(event.Listener):
    announced = False

    def on_start(self, _: Any) -> None:
        if not self.announced:
            self.announced = True
            logging.getLogger(__name__).warning(
                "Compiling convac's kernels (once, about a minute)."
            )

    def on_end(self, _: Any) -> None:
        pass


@functools.cache
def _entry_point() -> Any:
    def enter(job: Any) -> None:
        work(job)

    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    with event.install_listener("numba:compile", _Announcer()):
        return cached_callback(enter, numba.void(RecordPointer.of(JOB)), sources)


def _address(array: NDArray[Any]) -> int:
    """This is quicker than `array.ctypes.data`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]


@final
class Job:
    """The record that the kernels read (see `records.JOB`). It keeps its buffers alive."""

    def __init__(self, **fields: int | Tensor | NDArray[Any]) -> None:
        self.record = _Record()
        self.fields: dict[str, Any] = {}
        self.set(**fields)

    def set(self, **fields: int | Tensor | NDArray[Any]) -> None:
        """Set sizes, and addresses from contiguous tensors and arrays."""
        self.fields.update(fields)
        record = self.record
        for name, value in fields.items():
            if not isinstance(value, int):
                value = _address(value) if isinstance(value, np.ndarray) else value.data_ptr()
            setattr(record, name, value)

    def copy(self) -> "Job":
        other = Job.__new__(Job)
        other.record, other.fields = _Record.from_buffer_copy(self.record), self.fields.copy()
        return other

    def run(self, task: int, ranges: Indices) -> None:
        """Run a task whose shares cover the given (shares, 4) ranges, and wait for it."""
        self.run_all([(task, ranges)])

    def run_all(self, tasks: Sequence[tuple[int, Indices]]) -> None:
        """Run tasks with as many shares each, one after another."""
        record, shares = self.record, len(tasks[0][1])

        def announce() -> Iterator[int]:
            for task, ranges in tasks:
                record.next_share, record.shares, record.task = 0, shares, task
                record.ranges = _address(ranges)
                yield ctypes.addressof(record)

        run_on_team(_entry_point().address, announce(), shares)
