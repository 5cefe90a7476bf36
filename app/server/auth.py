"""The auth middleware: the one check that every request passes before Streamlit or a route sees it.

A browser sends a cookie to every port of its host. So a link leads on to an address with a secret prefix, and the
cookies are for that path alone: no other server is ever asked for it.
"""

import hashlib
import re
import secrets
from collections.abc import Iterable, Mapping
from urllib.parse import quote, urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rlhp.app.server.hosts import Hosts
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
const prefix = localStorage.rlhpPrefix, root = prefix?.slice(0, prefix.lastIndexOf("/~"));
if (prefix && location.pathname.startsWith(root))
  location.replace(prefix + location.pathname.slice(root.length) + location.search);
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


def _relative(request: HTTPConnection, address: str) -> str:
    """From the request's address to one on this server, whatever path a proxy has put before both."""
    received = request.scope["path"]
    if not received:  # the proxy's own path, with no slash at its end
        return f"./{request.scope['raw_path'].decode().rpartition('/')[2]}{address}"
    return "./" + "../" * (received.count("/") - 1) + address[1:]


def _opening(request: HTTPConnection, prefix: str, own_prefix: str, path: str, roots: Iterable[str]) -> Response:
    """Lead a link on to its prefix. Only there are the cookies sent, so only there can a missing one be made."""
    query = [item for item in request.query_params.multi_items() if item[0] != "token" or prefix != own_prefix]
    address = f"{own_prefix}{quote(path)}?{urlencode(query)}".removesuffix("?")
    response = RedirectResponse(_relative(request, address), headers=HEADERS | {"Cache-Control": "no-store"})
    if prefix == own_prefix:
        token, browser = _cookie_names(prefix)
        secure = request.headers.get("x-forwarded-proto") == "https"
        for name, value, seconds in (
            (token, request.query_params["token"], TOKEN_SECONDS),
            (browser, request.cookies.get(browser) or secrets.token_hex(16), BROWSER_SECONDS),
        ):
            for root in roots:
                response.set_cookie(name, value, seconds, path=root + prefix, secure=secure, httponly=True)
    return response


class AuthMiddleware:
    """What comes after it sees the address without its prefix and base, and finds `place` and `access` in the scope.

    A request under /study/ goes to `study_app` and nowhere else. That checks its own token.
    """

    def __init__(self, app: ASGIApp, *, find_place: FindPlace, hosts: Hosts, study_app: ASGIApp) -> None:
        self._app, self._find_place, self._hosts, self._study_app = app, find_place, hosts, study_app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def refuse(reason: str, status: int) -> None:
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close", "code": 1008})
            await PlainTextResponse(reason, status, HEADERS)(scope, receive, send)

        scope["path"] = self._hosts.without_root(scope["path"])
        request = HTTPConnection(scope)
        if foreign := self._hosts.foreign(request):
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
        if path.startswith("/study/") and not prefix and scope["type"] == "http":
            return await self._study_app({**scope, "place": place, "path": path}, receive, send)
        if (access := access_to(place, prefix, request.cookies, in_link)) is None:
            if is_visit and not prefix and scope["type"] == "http":
                return await HTMLResponse(COME_BACK.format(NO_TOKEN), 403, HEADERS)(scope, receive, send)
            return await refuse(NO_TOKEN, 403)
        if scope["type"] == "http" and is_visit and place.access(in_link):
            opening = _opening(
                request, prefix, place.prefix_for(access), place.base + (path or "/"), self._hosts.roots(request)
            )
            return await opening(scope, receive, send)
        if scope["type"] == "http" and not path:  # Streamlit's own addresses are relative
            onward = _relative(request, f"{prefix}{place.base}/?{request.url.query}")
            return await RedirectResponse(onward)(scope, receive, send)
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
