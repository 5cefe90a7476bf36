"""The studio's process: the home, every run's page, and the two routes that only the studio has."""

import functools
import logging
import re
import signal
from collections.abc import Callable
from pathlib import Path

import streamlit as st
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import BaseRoute, Route

from rlhp.app.launch import Listener, PageOptions
from rlhp.app.server.places import Access, Place
from rlhp.app.server.routes import BOOT, NO_STORE, run_of
from rlhp.app.serving import serve
from rlhp.app.studio import downloads, manage_view
from rlhp.app.studio.compare_view import show_compare
from rlhp.app.studio.home_view import show_home
from rlhp.app.studio.new_run_view import sample_path, show_new_run
from rlhp.app.studio.widgets import go
from rlhp.app.studio.workspace import Workspace
from rlhp.app.views.run_page import View, show_run
from rlhp.app.views.viewer import mount
from rlhp.errors import InputError
from rlhp.storage.folder import RunFolder

log = logging.getLogger(__name__)


def serve_studio(
    root: Path, options: PageOptions, *, film: Callable[[RunFolder], None], show_link: Callable[[str], None]
) -> None:
    """Raises KeyboardInterrupt at a signal, once the trainers that it started have saved."""
    _require_folder(root)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # uvicorn passes it on, once it has shut down
    with Workspace(root, film) as workspace, Listener(workspace.home.folder, options) as listener:

        def when_up() -> None:
            show_link(listener.links["owner"])
            listener.open_browser()

        listener.remember_port()
        show = functools.partial(_show, workspace, shared=options.shared)
        serve(listener.socket, options, workspace.find, show, when_up=when_up, more_routes=_routes(workspace))


def _require_folder(root: Path) -> None:
    if root.is_file():
        raise InputError(f"{root} is a file. Give the folder that your runs are below.")
    if RunFolder(root).exists:
        raise InputError(f"{root} is one run. Give the folder that it is in: {root.parent}")
    if not root.exists():
        log.warning("%s did not exist, so it is made, and has no runs yet.", root)


def _routes(workspace: Workspace) -> list[BaseRoute]:
    def file_for_manager(request: Request, path: Callable[[], Path], **options: str) -> Response:
        if not request.scope["access"].manages:
            raise HTTPException(403, "Only the studio's owner can have that.")
        if not path().is_file():
            raise HTTPException(404, "It has not been made yet.")
        return FileResponse(path(), headers=NO_STORE, **options)  # type: ignore[arg-type]

    def sample(request: Request) -> Response:
        key = re.sub(r"[^0-9a-f]", "", request.path_params["key"])[:64]
        return file_for_manager(request, lambda: sample_path(workspace, key))

    def export(request: Request) -> Response:
        folder = run_of(request).folder
        archive = functools.partial(downloads.archive_of, workspace, workspace.name_of(folder))
        return file_for_manager(request, archive, filename=f"{folder.path.name}.zip")

    return [Route("/studio/samples/{key}.mp4", sample), Route("/studio/export.zip", export)]


def _show(workspace: Workspace, place: Place, access: Access, *, shared: bool) -> None:
    if place.is_home:
        _show_own_views(workspace, place)
    elif access.manages:
        views: dict[str, View] = {
            "Manage": functools.partial(manage_view.show_manage, workspace),
            "All runs": lambda _: go("/", replace=True),
        }
        resume, start = (functools.partial(one, workspace) for one in (manage_view.show_resume, manage_view.start))
        show_run(place, access, shared=shared, managing=views, resume=resume, start=start)
    else:
        show_run(place, access, shared=shared)


def _show_own_views(workspace: Workspace, home: Place) -> None:
    st.set_page_config(page_title="rlhp studio")
    mount(
        "connection",
        {"run": home.identity, "boot": BOOT, "resume": "Run rlhp studio again to go on."},
        key="connection",
    )
    new = st.Page(lambda: show_new_run(workspace), title="New run", url_path="new")
    runs = st.Page(lambda: show_home(workspace, new), title="Runs", url_path="all", default=True)
    compare = st.Page(lambda: show_compare(workspace), title="Compare", url_path="compare")
    st.navigation([runs, new, compare], position="top").run()
