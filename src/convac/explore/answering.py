"""Stream a question's parts as lines of JSON, and abandon them when the page moves on."""

import json
import logging
import os
from collections.abc import AsyncIterator
from typing import final

import anyio
import anyio.to_process
import anyio.to_thread
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from convac.explore.questions import InProcess, Json, Parts

TIME_LIMIT = 30
"""The seconds after which work in another process is given up."""
MAX_PROCESSES = 8
"""Two for each network that the page can show, so that none waits for another."""
_NICENESS = 10
_log = logging.getLogger(__name__)


@final
class Answer(StreamingResponse):
    """Sends each part as it is ready. A part that is "final", or an "error", is the last."""

    def __init__(self, parts: Parts, processes: anyio.CapacityLimiter) -> None:
        super().__init__(_lines(parts, processes), media_type="application/x-ndjson")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # On some servers the base class would notice that the page has gone only when next sending.
        async with anyio.create_task_group() as tasks:

            async def stream() -> None:
                await self.stream_response(send)
                tasks.cancel_scope.cancel()

            tasks.start_soon(stream)
            await self.listen_for_disconnect(receive)
            tasks.cancel_scope.cancel()


async def _lines(parts: Parts, processes: anyio.CapacityLimiter) -> AsyncIterator[str]:
    try:
        while part := await anyio.to_thread.run_sync(next, parts, None, abandon_on_cancel=True):
            found = await _from_process(part, processes) if isinstance(part, InProcess) else part
            yield _line(found)
            if found.get("final"):
                return
    except ValueError as error:
        yield _line({"error": str(error)})
    except Exception as error:
        _log.exception("A question failed: %r", error)
        yield _line({"error": f"convac failed to answer: {error!r:.200}"})


def _line(part: Json) -> str:
    return json.dumps(part, allow_nan=False, separators=(",", ":")) + "\n"


async def _from_process(part: InProcess, processes: anyio.CapacityLimiter) -> Json:
    await anyio.sleep(part.delay)
    with anyio.CancelScope(shield=True):  # a process that is cancelled as it starts would linger
        await anyio.to_process.run_sync(_lower_priority, limiter=processes)
    with anyio.move_on_after(TIME_LIMIT):
        return await anyio.to_process.run_sync(part.work, cancellable=True, limiter=processes)
    raise ValueError(f"stopped at the page's limit of {TIME_LIMIT} s. Python has no such limit")


def _lower_priority() -> None:
    """Leave the cores to the browser, and to the answers that follow a stroke."""
    if hasattr(os, "nice"):
        os.nice(max(_NICENESS - os.nice(0), 0))
