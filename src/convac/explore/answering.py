"""Stream a question's parts as lines of JSON, and abandon them when the page moves on."""

import json
import logging
from collections.abc import AsyncIterator
from typing import final

import anyio
import anyio.to_thread
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from convac.explore.questions import Json, Parts, Slow
from convac.explore.workers import Workers

_log = logging.getLogger(__name__)


@final
class Answer(StreamingResponse):
    """Sends each part as it is ready. A part that is "final", or an "error", is the last."""

    def __init__(self, parts: Parts, workers: Workers) -> None:
        super().__init__(_lines(parts, workers), media_type="application/x-ndjson")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # On some servers the base class would notice that the page has gone only when next sending.
        async with anyio.create_task_group() as tasks:

            async def stream() -> None:
                await self.stream_response(send)
                tasks.cancel_scope.cancel()

            tasks.start_soon(stream)
            await self.listen_for_disconnect(receive)
            tasks.cancel_scope.cancel()


async def _lines(parts: Parts, workers: Workers) -> AsyncIterator[str]:
    try:
        while part := await anyio.to_thread.run_sync(next, parts, None, abandon_on_cancel=True):
            found = await workers.run(part) if isinstance(part, Slow) else part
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
