"""The threads and processes that work out the slow parts of answers."""

import os
import signal
from typing import final

import anyio
import anyio.to_process
import anyio.to_thread

from convac.explore.questions import Json, Slow

TIME_LIMIT = 30
"""The seconds after which work in another process is given up."""
_MAX_PROCESSES = 8
"""Two for each network that the page can show, so that none waits for another."""
_MAX_THREADS = 2
"""One for the answer that is wanted, and one for an abandoned part that has yet to end."""
_NICENESS = 10


@final
class Workers:
    """Runs slow parts. One that is cancelled while it waits is never started."""

    def __init__(self) -> None:
        self._threads = anyio.CapacityLimiter(_MAX_THREADS)
        self._processes = anyio.CapacityLimiter(_MAX_PROCESSES)

    async def run(self, part: Slow) -> Json:
        await anyio.sleep(part.delay)
        if not part.in_process:
            return await anyio.to_thread.run_sync(part.work, limiter=self._threads)
        with anyio.CancelScope(shield=True):  # a process that is cancelled as it starts lingers
            await anyio.to_process.run_sync(_prepare_process, limiter=self._processes)
        with anyio.move_on_after(TIME_LIMIT):
            return await anyio.to_process.run_sync(
                part.work, cancellable=True, limiter=self._processes
            )
        raise ValueError(f"stopped at the page's limit of {TIME_LIMIT} s. Python has no such limit")


def _prepare_process() -> None:
    """Leave Ctrl+C to the server, and the cores to the browser and to quick answers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(max(_NICENESS - os.nice(0), 0))
