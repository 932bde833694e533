"""Keep other users of the machine, and other sites in the browser, away from the page."""

import secrets
from dataclasses import dataclass
from typing import final

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # with no policy allowed, no string can become markup
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@final
@dataclass(frozen=True)
class Guard:
    """Lets through only requests for this `host` whose path starts with the `token`.

    A cookie would not do: browsers send those to every port of a host.
    """

    app: ASGIApp
    host: str
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = PlainTextResponse("Open the whole address that `convac explore` printed.", 403)
        await (self.app if self._admits(scope) else refusal)(scope, receive, send_with_headers)

    def _admits(self, scope: Scope) -> bool:
        headers, origin = Headers(scope=scope), f"http://{self.host}"
        given = scope["path"].removeprefix("/").partition("/")[0]
        return (
            headers.getlist("host") == [self.host]
            and headers.get("origin", origin) == origin
            and secrets.compare_digest(given.encode(), self.token.encode())
        )
