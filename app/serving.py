"""Streamlit and our routes, behind the auth middleware, under uvicorn."""

import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Callable, Sequence

import streamlit as st
import uvicorn
from starlette.middleware import Middleware
from starlette.routing import BaseRoute
from streamlit.web.bootstrap import load_config_options

from rlhp.app.launch import LOOPBACK, PageOptions, Site
from rlhp.app.server.auth import BASE_HEADER, NO_RUN, NO_TOKEN, PREFIX_HEADER, AuthMiddleware, access_to
from rlhp.app.server.hosts import Hosts
from rlhp.app.server.places import Access, FindPlace, Place
from rlhp.app.server.routes import ROUTES, WEB
from rlhp.app.server.study_app import STUDY_APP
from rlhp.app.views.run_page import show_run
from rlhp.app.views.viewer import literal
from rlhp.errors import RlhpError
from rlhp.storage.environment import run_id
from rlhp.subprocesses import Ready

ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32"><rect x="1" y="7" width="14" height="18" rx="3" '
    'fill="#2b62d9"/><rect x="17" y="7" width="14" height="18" rx="3" fill="#9db7ee"/></svg>'
)
STREAMLIT = {
    "browser.gatherUsageStats": False,
    "server.address": LOOPBACK,
    "server.baseUrlPath": "",
    "server.headless": True,
    "server.fileWatcherType": "none",
    "server.enableStaticServing": False,
    # Our middleware checks origins. Streamlit's check would look up this machine's public address.
    "server.enableCORS": False,
    "server.enableXsrfProtection": False,
    "client.toolbarMode": "minimal",
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "global.developmentMode": False,
    "runner.postScriptGC": False,
    "theme.light.primaryColor": "#2b62d9",
    "theme.dark.primaryColor": "#4c80f0",
}
log = logging.getLogger(__name__)


def serve_run(site: Site, ready: Ready) -> None:
    # Holding one connection open keeps SQLite from folding up its log after every request.
    with site.folder.connect() as db:
        place = Place(site.folder, run_id(db))
        serve(
            socket.socket(fileno=site.descriptor),
            site.options,
            lambda _: place,
            lambda place, access: show_run(place, access, shared=site.options.shared),
            when_up=lambda: ready(None),
        )


def serve(
    listener: socket.socket,
    options: PageOptions,
    find_place: FindPlace,
    show: Callable[[Place, Access], None],
    *,
    when_up: Callable[[], None],
    more_routes: Sequence[BaseRoute] = (),
) -> None:
    """Until a signal comes."""
    load_config_options(STREAMLIT)

    def script() -> None:
        _script(find_place, show)

    @contextlib.asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        when_up()
        yield

    hosts = Hosts(options.host, options.allowed_hosts)
    guard = Middleware(AuthMiddleware, find_place=find_place, hosts=hosts, study_app=STUDY_APP)
    app = st.App(script, lifespan=lifespan, routes=[*ROUTES, *more_routes], middleware=[guard])
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, timeout_graceful_shutdown=1, timeout_keep_alive=30
    )
    uvicorn.Server(config).run(sockets=[listener])


def _script(find_place: FindPlace, show: Callable[[Place, Access], None]) -> None:
    place = find_place(st.context.headers[BASE_HEADER])
    access = access_to(place, st.context.headers[PREFIX_HEADER], st.context.cookies) if place else None
    st.set_page_config(page_title=None if access else "rlhp", page_icon=ICON, layout="wide")  # `show` names it
    st.html(WEB / "page.css")
    if place is None or access is None:
        st.error(NO_TOKEN if place else NO_RUN)
        return
    try:
        show(place, access)
    except Exception as error:
        log.exception("A view failed.")
        st.error("This view could not be shown. No label was lost. Reload the page to try again.")
        if isinstance(error, RlhpError) and access.role == "owner":
            literal(str(error))
