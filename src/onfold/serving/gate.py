"""What every request passes before it is parsed: the key, and the size of its body."""

import asyncio
import hmac
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_OPEN = {("GET", "/health"), ("GET", "/")}
_BODY_SECONDS = 30


def error_response(status: int, kind: str, message: str) -> JSONResponse:
    """In the form of Text Embeddings Inference."""
    headers = {"Retry-After": "1"} if status == 429 else None
    return JSONResponse({"error": message.encode(errors="replace").decode(), "error_type": kind}, status, headers)


class Gate:
    def __init__(
        self, app: ASGIApp, api_key: str | None, max_body: int, on_done: Callable[[Scope, int, float], None]
    ) -> None:
        self._app = app
        self._authorization = f"Bearer {api_key}".encode() if api_key else None
        self._max_body = max_body
        self._on_done = on_done

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        clock = asyncio.get_running_loop().time
        start = clock()

        async def send_counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._on_done(scope, message["status"], clock() - start)
            await send(message)

        body = await self._admit(scope, receive)
        if isinstance(body, Response):
            await body(scope, receive, send_counted)
            return
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, receive_again, send_counted)

    async def _admit(self, scope: Scope, receive: Receive) -> bytes | Response:
        headers = Headers(scope=scope)
        given = headers.get("authorization", "").encode("latin-1")
        needs_key = self._authorization and (scope["method"], scope["path"]) not in _OPEN
        if needs_key and not hmac.compare_digest(given, self._authorization or b""):
            return Response(status_code=401, headers={"WWW-Authenticate": "Bearer"})
        body, more = bytearray(), True
        declared = int(headers.get("content-length", 0))
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while more and max(declared, len(body)) <= self._max_body:
                    message = await receive()
                    body += message.get("body", b"")
                    more = message.get("more_body", False)
        except TimeoutError:
            return error_response(408, "validation", f"The body did not arrive within {_BODY_SECONDS} seconds.")
        if max(declared, len(body)) > self._max_body:
            return error_response(413, "validation", f"The body is over {self._max_body:,} bytes. Send less at once.")
        return bytes(body)
