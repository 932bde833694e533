"""The server: the page's files, and a route for each question of its views."""

import contextlib
import mimetypes
import os
import secrets
import socket
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import final

import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from convac.explore.answering import Answer
from convac.explore.guard import Guard
from convac.explore.questions import View
from convac.explore.workers import Workers

LOOPBACK = "127.0.0.1"
MAX_REQUEST_BYTES = 2**22
"""Room for the mask of an image of four million pixels."""
_SWITCH_INTERVAL = 0.0005
"""A request takes the GIL dozens of times. Beside a busy thread, it waits so many seconds each."""


@final
class Server:
    """Serves some views at `address`, on loopback only. It listens as soon as it is made."""

    def __init__(self, views: Sequence[View], port: int = 0) -> None:
        try:
            self._socket = socket.create_server((LOOPBACK, port))
        except OSError as error:
            reason = os.strerror(error.errno or 0)
            raise OSError(f"cannot listen on port {port}: {reason}. Try another") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # parts are small
        host, token = f"{LOOPBACK}:{self._socket.getsockname()[1]}", secrets.token_urlsafe(24)
        self.address = f"http://{host}/{token}/"
        config = uvicorn.Config(
            Guard(_application(views, token), host, token),
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="critical",  # it would report each answer that Ctrl+C cuts short
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Answer until Ctrl+C or `stop`."""
        self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True

    def run_as_program(self) -> None:
        """Answer likewise, with the settings of a process that does nothing else."""
        sys.setswitchinterval(_SWITCH_INTERVAL)
        os.environ["PYTHONSAFEPATH"] = "1"  # so that workers import nothing from the user's folder
        warnings.simplefilter("ignore", UserWarning)  # the page marks such cells itself
        with contextlib.suppress(KeyboardInterrupt):
            self.run()


def _application(views: Sequence[View], token: str) -> Starlette:
    questions = {name: each for view in views for name, each in view.questions.items()}
    workers = Workers()

    async def describe(_: Request) -> Response:
        return JSONResponse({view.name: view.description for view in views})

    async def ask(request: Request) -> Response:
        if (question := questions.get(request.path_params["name"])) is None:
            return PlainTextResponse("There is no such question.", 404)
        try:
            asked = await request.json()
        except (ValueError, RecursionError, ClientDisconnect):
            asked = None
        if not isinstance(asked, dict):
            return PlainTextResponse("A request is an object in JSON.", 400)
        return Answer(question(asked), workers)

    mimetypes.add_type("text/javascript", ".js")  # the registry of Windows may say otherwise
    routes = [
        Route("/views", describe),
        Route("/ask/{name}", ask, methods=["POST"], max_body_size=MAX_REQUEST_BYTES),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True)),
    ]
    return Starlette(routes=[Mount(f"/{token}", routes=routes)])
