"""The routes beside Streamlit's own. Answers go through these: a rerun is too slow, and can drop one."""

import re
import secrets
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from sqlite_utils import Database
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from rlhp.app.server.auth import digest_of
from rlhp.app.server.labeling_api import Named, SyncRequest, sync_tab
from rlhp.app.server.marking_api import MarksRequest, sync_marks
from rlhp.app.server.places import Access, Place
from rlhp.app.server.ranking_api import RankingRequest, sync_ranking
from rlhp.errors import InputError, RlhpError
from rlhp.recordings import score_files
from rlhp.recordings.standing import is_current
from rlhp.storage import clips, identity, ranking
from rlhp.storage.folder import VideoId
from rlhp.storage.videos import Videos
from rlhp.video.probe import is_damaged

WEB = Path(__file__).parent.parent / "web"
PATIENCE_SECONDS = 3.0  # with a busy database; the tab then says so, and tries again
REFIT_SECONDS = 20.0
LONGEST_BODY = 500_000
BOOT = secrets.token_hex(4)  # tells this server from the next, which will not know the buttons that it has drawn
NO_STORE = {"Cache-Control": "no-store"}
Body = TypeVar("Body", bound=Named)


def run_of(request: Request) -> Place:
    if (place := request.scope["place"]).is_home:
        raise HTTPException(404)
    return place


def _is_owner(request: Request) -> bool:
    return bool(request.scope["access"].role == "owner")


def _alive(request: Request) -> Response:
    if (place := request.scope["place"]).manager:
        place.manager.note_open(place.folder)
    return PlainTextResponse(BOOT, headers=NO_STORE)


def _syncing(
    model: type[Body], sync: Callable[[Place, Database, Body, Access], dict[str, Any]], *, owners_only: bool = False
) -> Callable[[Request], Awaitable[Response]]:
    def answer(place: Place, body: Body, access: Access) -> Response:
        owner = access.role == "owner"
        if place.manager:
            place.manager.note_open(place.folder)
        try:
            with place.folder.connect(patience=PATIENCE_SECONDS) as db:
                try:  # a script has no cookies, so its tab's random id is its secret
                    browser = access.browser or digest_of(body.tab)
                    body.name = identity.claim(db, body.name, browser=browser, owner=owner)
                except InputError as error:
                    return PlainTextResponse(str(error), 401)
                return JSONResponse(sync(place, db, body, access))
        except (RlhpError, OSError) as error:
            return PlainTextResponse(str(error) if owner else "The run's database is busy or unavailable.", 503)

    async def endpoint(request: Request) -> Response:
        if owners_only and not _is_owner(request):
            return PlainTextResponse("Only the run's owner can do that.", 403)
        if int(request.headers.get("content-length", LONGEST_BODY)) >= LONGEST_BODY:
            return PlainTextResponse("The request is too long.", 413)
        try:
            body = model.model_validate_json(await request.body())
        except (ValidationError, ClientDisconnect):
            return PlainTextResponse("The request is malformed.", 400)
        return await run_in_threadpool(answer, run_of(request), body, request.scope["access"])

    return endpoint


def _video_id(request: Request) -> VideoId:
    """Only the owner is shown whole episodes, with what the model thinks of them."""
    if "key" not in request.path_params:
        return int(min(request.path_params["id"], 2**53))
    if not _is_owner(request) or not re.fullmatch(r"[0-9a-f]{1,64}", key := request.path_params["key"]):
        raise HTTPException(403, "Only the run's owner sees its ranking.")
    return f"e{key}"


def _video(request: Request) -> Response:
    videos = Videos(folder := run_of(request).folder)
    if videos.is_filmed(wanted := _video_id(request)):
        return FileResponse(folder.video(wanted), headers=NO_STORE)
    with folder.connect() as db:
        if isinstance(wanted, str):
            why = None if ranking.has_video(db, wanted[1:]) else "This episode has no video."
        else:
            why = None if clips.can_be_filmed(db, wanted) else "No video: this clip cannot be replayed."
    if failure := videos.failure(wanted):
        why = f"No video: {failure.rstrip('.') if _is_owner(request) else 'filming it failed'}."
    if why is None:
        videos.request(wanted)
    return PlainTextResponse(
        why or ("Cutting the video…" if isinstance(wanted, str) else "Being filmed…"), 404, NO_STORE
    )


def _drop_list(request: Request) -> Response:
    if not _is_owner(request):
        raise HTTPException(403, "Only the run's owner sees its ranking.")
    with (folder := run_of(request).folder).connect() as db:
        deadline = time.monotonic() + REFIT_SECONDS
        while not is_current(db, folder.read_config()):  # as just after a verdict
            if time.monotonic() > deadline:
                raise HTTPException(409, "The ranking is being worked out again. Try again in a moment.")
            time.sleep(0.2)
        text = score_files.drop_list(ranking.worst_first(db))
    saved_as = {"Content-Disposition": f"attachment; filename={score_files.DROP_LIST}"}
    return PlainTextResponse(text.encode(errors="surrogateescape"), headers=NO_STORE | saved_as)


def _unplayable(request: Request) -> Response:
    return remove_if_damaged(run_of(request).folder.video(_video_id(request)))


def remove_if_damaged(path: Path) -> Response:
    """A browser could not play a video. If ffmpeg cannot either, it is removed, and so filmed again."""
    if damaged := is_damaged(path):
        path.unlink(missing_ok=True)
    return JSONResponse({"damaged": damaged})


ROUTES: list[BaseRoute] = [
    Route("/studio/alive", _alive),
    Route("/studio/sync", _syncing(SyncRequest, sync_tab), methods=["POST"]),
    Route("/studio/marks", _syncing(MarksRequest, sync_marks, owners_only=True), methods=["POST"]),
    Route("/studio/ranking", _syncing(RankingRequest, sync_ranking, owners_only=True), methods=["POST"]),
    Route("/studio/drop.txt", _drop_list),
    Route("/studio/clips/{id:int}.mp4", _video),
    Route("/studio/clips/{id:int}.mp4/unplayable", _unplayable, methods=["POST"]),
    Route("/studio/episodes/{key}.mp4", _video),
    Route("/studio/episodes/{key}.mp4/unplayable", _unplayable, methods=["POST"]),
    Mount("/studio/web", StaticFiles(directory=WEB)),
]
