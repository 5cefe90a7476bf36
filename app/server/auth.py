"""The auth middleware: the one check that every request passes before Streamlit or a route sees it.

A browser sends a cookie to every port of its host. So a link leads on to an address with a secret prefix, and the
cookies are for that path alone: no other server is ever asked for it.
"""

import hashlib
import re
import secrets
import socket
from collections.abc import Iterable, Mapping
from urllib.parse import quote, urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rlhp.app.server.places import Access, FindPlace, Place

PREFIX = re.compile(r"/~[0-9a-f]{12}(?=/|$)")
TOKEN_SECONDS, BROWSER_SECONDS = 90 * 24 * 3600, 400 * 24 * 3600  # browsers keep no cookie for longer
HEADERS = {
    # Whatever a name or a task holds, the page can fetch nothing from elsewhere.
    "Content-Security-Policy": "default-src 'self' blob: data: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# They tell the Streamlit script, which sees no scope, the address that its WebSocket came by.
PREFIX_HEADER, BASE_HEADER = "rlhp-prefix", "rlhp-base"
NO_TOKEN = "This page needs its whole link, with the token. Copy it from the terminal, or ask the run's owner."
ANOTHER_RUN = "This address now serves another run."
NO_RUN = "There is no run at this address. It may have been moved or deleted, or be damaged."
# For an address that was typed with no token. Unlike a cookie, what connection.js has stored stays with this port.
COME_BACK = """<!doctype html><meta name="viewport" content="width=device-width"><p>{}</p><script>
if (localStorage.rlhpPrefix) location.replace(localStorage.rlhpPrefix + location.pathname + location.search);
</script>"""


def _cookie_names(prefix: str) -> tuple[str, str]:
    """Of the token and of the browser's own secret. Another server cannot guess them, to set its own."""
    return f"rlhp-token-{prefix[2:]}", f"rlhp-browser-{prefix[2:]}"


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def access_to(place: Place, prefix: str, cookies: Mapping[str, str], in_link: str = "") -> Access | None:
    token, secret = (cookies.get(name, "") for name in _cookie_names(prefix))
    access = place.access(in_link) or place.access(token)
    return access and access._replace(browser=secret and digest_of(secret))


def _opening(request: HTTPConnection, prefix: str, own_prefix: str, path: str) -> Response:
    """Lead a link on to its prefix. Only there are the cookies sent, so only there can a missing one be made."""
    query = [item for item in request.query_params.multi_items() if item[0] != "token" or prefix != own_prefix]
    address = f"{own_prefix}{quote(path)}?{urlencode(query)}".removesuffix("?")
    response = RedirectResponse(address, headers=HEADERS | {"Cache-Control": "no-store"})
    if prefix == own_prefix:
        token, browser = _cookie_names(prefix)
        secure = request.headers.get("x-forwarded-proto") == "https"
        for name, value, seconds in (
            (token, request.query_params["token"], TOKEN_SECONDS),
            (browser, request.cookies.get(browser) or secrets.token_hex(16), BROWSER_SECONDS),
        ):
            response.set_cookie(name, value, seconds, path=prefix, secure=secure, httponly=True)
    return response


class AuthMiddleware:
    """`host` is the address that the page is shared on, and `allowed` holds further names, such as a proxy's.

    What comes after it sees the address without its prefix and base, and finds `place` and `access` in the scope.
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
        prefix = found[0] if (found := PREFIX.match(scope["path"])) else ""
        path = scope["path"].removeprefix(prefix)
        if (place := self._find_place(path)) is None or not place.folder.path.is_dir():
            return await refuse(NO_RUN, 410)
        meant_for = request.headers.get("rlhp-run") or request.query_params.get("run")  # a beacon has no headers
        if meant_for not in (None, place.identity):
            return await refuse(ANOTHER_RUN, 409)
        in_link, is_visit = request.query_params.get("token", ""), "text/html" in request.headers.get("accept", "")
        path = path.removeprefix(place.base)
        if (access := access_to(place, prefix, request.cookies, in_link)) is None:
            if is_visit and not prefix and scope["type"] == "http":
                return await HTMLResponse(COME_BACK.format(NO_TOKEN), 403, HEADERS)(scope, receive, send)
            return await refuse(NO_TOKEN, 403)
        if scope["type"] == "http" and is_visit and place.access(in_link):
            opening = _opening(request, prefix, place.prefix_for(access), place.base + (path or "/"))
            return await opening(scope, receive, send)
        if scope["type"] == "http" and not path:  # Streamlit's own addresses are relative
            return await RedirectResponse(f"{prefix}{place.base}/?{request.url.query}")(scope, receive, send)
        scope.update(place=place, access=access, path=path, raw_path=quote(path).encode())
        MutableHeaders(scope=scope).update({PREFIX_HEADER: prefix, BASE_HEADER: f"{place.base}/"})

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        def is_valid() -> bool:
            return place.folder.path.is_dir() and access_to(place, prefix, request.cookies, in_link) == access

        async def receive_while_valid() -> Message:
            """A WebSocket outlives its handshake, and must not outlive its token."""
            message = await receive()
            if message["type"] == "websocket.receive" and not is_valid():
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
