"""The auth middleware: the one check that every request passes before Streamlit or a route sees it."""

import hashlib
import socket
from collections.abc import Iterable
from http.cookies import SimpleCookie
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rlhp.app.places import FindPlace

COOKIE_SECONDS = 90 * 24 * 3600
HEADERS = {
    # Whatever a name or a task holds, the page can fetch nothing from elsewhere.
    "Content-Security-Policy": "default-src 'self' blob: data: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
BASE_HEADER = "rlhp-base"  # tells the Streamlit script, which sees no scope, the place that its WebSocket is for
NO_TOKEN = "This page needs its whole link, with the token. Copy it from the terminal, or ask the run's owner."
ANOTHER_RUN = "This address now serves another run."
NO_RUN = "There is no run at this address. It may have been moved or deleted, or be damaged."


def _cookie_for(identity: str, token: str, *, secure: bool) -> str:
    """Browsers share cookies between ports. With one for each token, no link shuts out another, even a copy's."""
    name = f"rlhp-{identity}-{hashlib.sha256(token.encode()).hexdigest()[:8]}"
    cookie = SimpleCookie({name: token})[name]
    cookie.update({"path": "/", "max-age": str(COOKIE_SECONDS), "samesite": "Lax"})
    cookie["httponly"], cookie["secure"] = True, secure
    return cookie.OutputString()


class AuthMiddleware:
    """`host` is the address that the page is shared on, and `allowed` holds further names, such as a proxy's.

    What comes after it sees the address without its place's base, and finds `place` and `access` in the scope.
    """

    def __init__(self, app: ASGIApp, *, find_place: FindPlace, host: str | None, allowed: Iterable[str]) -> None:
        self._app, self._find_place = app, find_place
        self._proxies = [urlsplit(f"//{name.split('//')[-1].lower()}") for name in allowed]
        self._names = {"localhost", "127.0.0.1", "::1", *(proxy.hostname for proxy in self._proxies)}
        self._names |= {host.lower(), socket.gethostname().lower()} if host else set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def refuse(reason: str, status: int) -> None:
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close", "code": 1008})
            await PlainTextResponse(reason, status, HEADERS)(scope, receive, send)

        request = HTTPConnection(scope)
        if foreign := self._foreign(request):
            return await refuse(foreign, 403)
        if (place := self._find_place(scope["path"])) is None:
            return await refuse(NO_RUN, 410)
        meant_for = request.headers.get("rlhp-run") or request.query_params.get("run")  # a beacon has no headers
        if meant_for not in (None, place.identity):
            return await refuse(ANOTHER_RUN, 409)
        in_link = request.query_params.get("token")
        if (access := place.access(request.cookies, in_link)) is None:
            return await refuse(NO_TOKEN, 403)
        if scope["path"] == place.base and scope["type"] == "http":  # Streamlit's own addresses are relative
            return await RedirectResponse(f"{place.base}/?{request.url.query}")(scope, receive, send)
        path = scope["path"].removeprefix(place.base)
        scope.update(
            place=place, access=access, path=path, raw_path=scope["raw_path"].removeprefix(place.base.encode())
        )
        MutableHeaders(scope=scope)[BASE_HEADER] = f"{place.base}/"

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                if in_link and (opened := place.opened_by(in_link)):
                    secure = request.headers.get("x-forwarded-proto") == "https"
                    headers.append("Set-Cookie", _cookie_for(opened.identity, in_link, secure=secure))
                    headers["Cache-Control"] = "no-store"
            await send(message)

        async def receive_while_valid() -> Message:
            """A WebSocket outlives its handshake, and must not outlive its token."""
            message = await receive()
            if message["type"] == "websocket.receive" and place.access(request.cookies, in_link) != access:
                await send({"type": "websocket.close", "code": 1008})
                return {"type": "websocket.disconnect", "code": 1008}
            return message

        await self._app(scope, receive_while_valid, send_marked)

    def _foreign(self, request: HTTPConnection) -> str | None:
        """Why the request comes from, or is meant for, another site; None if it does not."""
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        try:
            name, source = urlsplit(f"//{host}").hostname, urlsplit((origin or "").lower())
        except ValueError:
            return "The Host or Origin header is malformed."
        reached_at = (request.scope.get("server") or [None])[0]
        if not name or name not in self._names | {reached_at}:
            return "This server does not answer to that host name. Its owner can add it with --allow-host."
        # A proxy may put its upstream's address in Host. A name that was allowed with no port stands for any.
        proxied = any(proxy.netloc in (source.netloc, source.hostname) for proxy in self._proxies if proxy.netloc)
        return None if origin is None or source.netloc == host or proxied else "Requests from other sites are refused."
