"""All that a participant's link reaches: one page, its files, its own clips, and one route for its answers.

It is an app of its own, with no cookies and no Streamlit. Its addresses are relative, so any proxy's prefix will do.
"""

import html
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable
from pathlib import Path

from limits import parse
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from rlhp.app.server.places import Place
from rlhp.app.server.routes import NO_STORE, PATIENCE_SECONDS, WEB, remove_if_damaged, run_of
from rlhp.app.server.study_api import Preview, Visit, sync_participant
from rlhp.config.derived import is_study
from rlhp.errors import InputError, RlhpError
from rlhp.storage.tokens import preview_token, same_secret, signature, study_token
from rlhp.studies.design import Design

FILES = (
    "participant.js",
    "key-frames.js",
    "player.js",
    "synced-player.js",
    "clip.css",
    "player.css",
    "participant.css",
)
HEADERS = {
    "Content-Security-Policy": "default-src 'self' blob: data:; base-uri 'none'; form-action 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
LONGEST_BODY, LONGEST_PREVIEW = 10_000, 500_000
# One address may be a whole class, or a proxy.
PER_ADDRESS, PER_ID, NEWCOMERS = parse("3000/10 seconds"), parse("60/10 seconds"), parse("300/minute")
NO_STUDY = "This link does not lead to a study. It may be incomplete, or have been replaced. Please ask the researcher."
TOO_MANY = "Too many requests have come from you or your network. Wait a moment, and this page goes on by itself."
_limiter = FixedWindowRateLimiter(MemoryStorage())
_turns: dict[Path, threading.Lock] = defaultdict(threading.Lock)  # SQLite's own waiting is by sleeps, and unfair
Handler = Callable[[Request, Place, str], Awaitable[Response]]


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


def _guarded(handler: Handler) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        token, place = request.path_params.get("token") or request.query_params.get("token", ""), run_of(request)
        response: Response
        if not _limiter.hit(PER_ADDRESS, _address(request)):
            response = PlainTextResponse(TOO_MANY, 429)
        elif not any(same_secret(token, own(place.folder)) for own in (study_token, preview_token)):
            response = PlainTextResponse(NO_STUDY, 403)
        else:
            try:
                response = await handler(request, place, token)
            except (RlhpError, OSError):
                response = PlainTextResponse("The study is busy just now. This page tries again by itself.", 503)
        response.headers.update(HEADERS | NO_STORE)
        return response

    return endpoint


async def _page(_: Request, place: Place, token: str) -> Response:
    if not is_study(config := place.folder.read_config()):
        return PlainTextResponse(NO_STUDY, 403)
    values = {
        "TOKEN": token,
        "PREVIEW": "yes" * (token != study_token(place.folder)),
        "PARAMETER": config.study.id_parameter or "",
    }
    return HTMLResponse(
        (WEB / "participant.html").read_text().format_map({k: html.escape(v) for k, v in values.items()})
    )


async def _file(request: Request, *_: object) -> Response:
    if (name := request.path_params["name"]) not in FILES:
        raise HTTPException(404)
    return FileResponse(WEB / name)


async def _sync(request: Request, place: Place, token: str) -> Response:
    model, longest = (Visit, LONGEST_BODY) if token == study_token(place.folder) else (Preview, LONGEST_PREVIEW)
    if int(request.headers.get("content-length", longest)) >= longest:
        return PlainTextResponse("That is too long to send.", 413)
    try:
        visit = model.model_validate_json(await request.body())
    except (ValidationError, ClientDisconnect):
        return PlainTextResponse("The request is malformed. Please open your link again.", 400)
    is_newcomer = any(one.do == "agree" for one in visit.actions)
    if not _limiter.hit(PER_ID, token, visit.id) or (is_newcomer and not _limiter.hit(NEWCOMERS, _address(request))):
        return PlainTextResponse(TOO_MANY, 429)
    return await run_in_threadpool(_answer, place, visit, token)


def _answer(place: Place, visit: Visit, token: str) -> Response:
    def clip_url(clip: int) -> str:
        return f"{token}/clips/{clip}/{signature(place.folder, 'clip', str(clip))}.mp4"

    if not is_study(config := place.folder.read_config()):
        return PlainTextResponse(NO_STUDY, 403)
    if place.manager:
        place.manager.note_open(place.folder)
    with _turns[place.folder.path], place.folder.connect(patience=PATIENCE_SECONDS) as db:
        try:
            return JSONResponse(sync_participant(Design(place.folder, db, config), visit, clip_url))
        except InputError as error:
            return PlainTextResponse(str(error), 403)


def _clip(request: Request, place: Place) -> Path:
    """Only by an address that a participant was given."""
    clip = request.path_params["clip"]
    if not same_secret(request.path_params["key"], signature(place.folder, "clip", str(clip))):
        raise HTTPException(403)
    return place.folder.video(clip)


async def _video(request: Request, place: Place, _: str) -> Response:
    return FileResponse(path) if (path := _clip(request, place)).exists() else PlainTextResponse("Being filmed…", 404)


async def _unplayable(request: Request, place: Place, _: str) -> Response:
    if not _limiter.hit(PER_ID, "unplayable"):
        return PlainTextResponse(TOO_MANY, 429)
    return await run_in_threadpool(remove_if_damaged, _clip(request, place))


STUDY_APP = Starlette(
    routes=[
        Route("/study/", _guarded(_page)),
        Route("/study/{token}/sync", _guarded(_sync), methods=["POST"]),
        Route("/study/{token}/web/{name}", _guarded(_file)),
        Route("/study/{token}/clips/{clip:int}/{key}.mp4", _guarded(_video)),
        Route("/study/{token}/clips/{clip:int}/{key}.mp4/unplayable", _guarded(_unplayable), methods=["POST"]),
    ]
)
STUDY_APP.router.redirect_slashes = False  # it would lose a proxy's prefix
