"""The names that the server answers to, and the paths that proxies serve it under."""

import re
import socket
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

from starlette.requests import HTTPConnection

PLAIN_PATH = re.compile(r"(/[\w.@%~+-]+)+")


class Hosts:
    """`host` is the address that the page is shared on. `allowed` are further names, each perhaps with a scheme, a
    port and a path, or starting with `*.`."""

    def __init__(self, host: str | None, allowed: Iterable[str]) -> None:
        self._proxies = [urlsplit(f"//{name.split('//')[-1]}") for name in allowed]
        self._names = {"localhost", "127.0.0.1", "::1", *(proxy.hostname for proxy in self._proxies)}
        self._names |= {host.lower(), socket.gethostname().lower()} if host else set()
        self._endings = tuple(name[1:] for name in self._names if name and name.startswith("*."))
        self._roots = [root for proxy in self._proxies if (root := proxy.path.rstrip("/"))]

    def without_root(self, path: str) -> str:
        """Some proxies take their own path off a request, and others leave it on."""
        return next(
            (path[len(root) :] for root in map(unquote, self._roots) if f"{path}/".startswith(f"{root}/")), path
        )

    def roots(self, request: HTTPConnection) -> set[str]:
        """Each path that the browser may be seeing the server under."""
        forwarded = request.headers.get("x-forwarded-prefix", "").rstrip("/")
        return {"", *self._roots, forwarded if PLAIN_PATH.fullmatch(forwarded) else ""}

    def foreign(self, request: HTTPConnection) -> str | None:
        """Why the request comes from, or is meant for, another site; None if it does not."""
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        try:
            name, source = urlsplit(f"//{host}").hostname, urlsplit((origin or "").lower())
        except ValueError:
            return "The Host or Origin header is malformed."
        reached_at = (request.scope.get("server") or [None])[0]
        if not name or not (name in self._names | {reached_at} or name.endswith(self._endings)):
            return "This server does not answer to that host name. Its owner can add it with --allow-host."
        # A proxy may put its upstream's address in Host. A name that was allowed with no port stands for any.
        proxied = any(one.netloc.lower() in (source.netloc, source.hostname) for one in self._proxies if one.netloc)
        # Other people's sites match a wildcard too, so only the one that the request was sent to will do.
        sent_to = request.headers.get("x-forwarded-host", "").lower()
        proxied |= source.netloc == sent_to and (source.hostname or "").endswith(self._endings)
        return None if origin is None or source.netloc == host or proxied else "Requests from other sites are refused."
