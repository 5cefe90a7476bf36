"""The one check that every request passes before Streamlit or a route sees it."""

import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rlhp.storage.folder import RunFolder
from rlhp.storage.tokens import role_of

COOKIE_SECONDS = 90 * 24 * 3600
HEADERS = {
    # Whatever a name or a task holds, the page can fetch nothing from elsewhere.
    "Content-Security-Policy": "default-src 'self' blob: data: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
NO_TOKEN = "This page needs its whole link, with the token. Copy it from the terminal, or ask the run's owner."


def token_cookie(run_id: str) -> str:
    """Browsers share cookies between ports, so each run has its own."""
    return f"rlhp-{run_id}"


def own_names(host: str | None, allowed: Iterable[str]) -> set[str]:
    names = {"localhost", "127.0.0.1", "::1"} | {
        urlsplit(f"//{name.split('//')[-1]}").hostname or "" for name in allowed
    }
    return names | ({host.lower(), socket.gethostname().lower()} if host else set())


class Gate:
    def __init__(self, app: ASGIApp, *, folder: RunFolder, run_id: str, names: set[str]) -> None:
        self._app, self._folder, self._cookie, self._names = app, folder, token_cookie(run_id), names

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        in_link = request.query_params.get("token")
        token = in_link if role_of(self._folder, in_link) else request.cookies.get(self._cookie)
        role = role_of(self._folder, token)
        if refusal := self._foreign(request) or (None if role else NO_TOKEN):
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close", "code": 1008})
            return await PlainTextResponse(refusal, 403, HEADERS)(scope, receive, send)
        scope["role"] = role

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                if token == in_link:
                    secure = "; Secure" * (request.headers.get("x-forwarded-proto") == "https")
                    cookie = f"{self._cookie}={token}; Path=/; Max-Age={COOKIE_SECONDS}; HttpOnly; SameSite=Lax"
                    headers.append("Set-Cookie", cookie + secure)
                    headers["Cache-Control"] = "no-store"
            await send(message)

        async def receive_while_valid() -> Message:
            """A WebSocket outlives its handshake, and must not outlive its token."""
            message = await receive()
            if message["type"] == "websocket.receive" and not role_of(self._folder, token):
                await send({"type": "websocket.close", "code": 1008})
                return {"type": "websocket.disconnect", "code": 1008}
            return message

        await self._app(scope, receive_while_valid, send_marked)

    def _foreign(self, request: HTTPConnection) -> str | None:
        """Why the request comes from, or is meant for, another site; None if it does not."""
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        try:
            name, source = urlsplit(f"//{host}").hostname, urlsplit(origin or "").netloc.lower()
        except ValueError:
            return "The Host or Origin header is malformed."
        reached_at = (request.scope.get("server") or [None])[0]
        if not name or name not in self._names | {reached_at}:
            return "This server does not answer to that host name. Its owner can add it with --allow-host."
        return "Requests from other sites are refused." if origin is not None and source != host else None
