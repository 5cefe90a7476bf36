"""The labeling API: take a tab's answers, and hand it the pairs to show next."""

import hashlib
from dataclasses import asdict
from typing import Annotated, Any

from pydantic import BaseModel, Field
from sqlite_utils import Database

from rlhp.app.server.notices import notice
from rlhp.app.server.places import Access, Place
from rlhp.runs.progress import Progress
from rlhp.storage import clips, labels, leases, queries, rounds, team, undo
from rlhp.storage.database import transaction
from rlhp.storage.folder import RunFolder
from rlhp.storage.queries import Query
from rlhp.storage.videos import Videos
from rlhp.types import OTHER_SIDE, Choice
from rlhp.wording.progress import advice, for_player

PAIRS_HELD = 2  # one on screen, one preloaded
UNDO_DEPTH = 50
RowId = Annotated[int, Field(ge=1, lt=2**53)]
Key = Annotated[str, Field(min_length=1, max_length=64)]


class AnswerAction(BaseModel):
    receipt: Key
    query: RowId
    pair: Key  # as `pair_key` gave it
    choice: Choice
    seconds: float | None = Field(None, ge=0, allow_inf_nan=False)


class UndoAction(BaseModel):
    receipt: Key
    undo: Key  # the action's receipt


class Named(BaseModel):
    tab: Key
    name: str


class SyncRequest(Named):
    """What a tab sends, again and again, until it has seen the result of each action."""

    actions: list[AnswerAction | UndoAction] = Field([], max_length=1000)
    holding: list[RowId] = Field([], max_length=10)
    away: bool = False


def sync_tab(place: Place, db: Database, sync: SyncRequest, access: Access) -> dict[str, Any]:
    """Apply the actions, each at most once however often it is sent, and describe what the tab should show."""
    folder = place.folder
    config = folder.read_config()  # before the lock, which others may be waiting for
    if sync.actions:
        with transaction(db):  # one lock, so that nobody else is handed a pair between its undo and its lease
            results = {action.receipt: _apply(db, sync.name, action, access) for action in sync.actions}
            reopened = [result["reopened"] for result in results.values() if "reopened" in result]
            held = _lease(folder, db, sync, reopened[::-1] + sync.holding, config.labels)
    else:
        results, held = {}, _lease(folder, db, sync, sync.holding, config.labels)
    progress = place.progress(db, config)
    instead = None if held else notice(folder, db, config, progress, name=sync.name, tab=sync.tab, access=access)
    stages = [
        {"id": stage.showcase, "url": clip_url(stage.showcase), "steps": stage.steps, "labels": stage.labels}
        for stage in Videos(folder).stages(db)
    ]
    return {
        "results": results,
        "pairs": [_showing(db, query, sync.name) for query in held],
        "undoable": undo.undoable(db, sync.name, UNDO_DEPTH),
        "progress": for_player(progress, advice=_advice(progress) if access.role == "owner" else ""),
        "notice": instead and asdict(instead),
        "agent": stages[-1] if stages else None,
        "has_trained": rounds.last_round(db) is not None,
        "first_agent": stages[0] if len(stages) > 1 else None,
    }


def _advice(progress: Progress) -> str:
    is_clear = progress.verdict is not None and progress.verdict.winner is not None
    return advice(progress) or "The result is clear, so you may stop. It is in Result." * is_clear


def pair_key(db: Database, shown: tuple[int, int]) -> str:
    """Copies of a run may give one number to different pairs. This tells them apart, and says which clip was where."""
    return "".join(digest[:12] for digest in clips.digests_of(db, *shown))


def _showing(db: Database, query: Query, name: str) -> dict[str, Any]:
    """A query's sides were drawn by lot. For a second opinion they are drawn again, or side bias would agree."""
    lot = hashlib.sha256(f"{query.id} {pair_key(db, query.clips)} {name}".encode()).digest()[0] % 2
    shown = (
        (query.right_clip, query.left_clip) if lot and labels.others_have_answered(db, query.id, name) else query.clips
    )
    return {"id": query.id, "key": pair_key(db, shown), "clips": pair_view(db, shown)}


def _apply(db: Database, name: str, action: AnswerAction | UndoAction, access: Access) -> dict[str, Any]:
    if isinstance(action, UndoAction):
        undone = undo.undo(db, name, owner=access.role == "owner", receipt=action.undo)
        if undone.outcome == "reopened":
            return {"reopened": undone.query}
        return {"refused" if undone.refused else "said": undone.message}
    query = queries.get_query(db, action.query)
    keys = [pair_key(db, query.clips), pair_key(db, (query.right_clip, query.left_clip))] if query else []
    if action.pair not in keys:
        return {"refused": "That pair is not in this copy of the run. The answer waits for its own.", "waits": True}
    swapped = action.pair != keys[0]
    choice = OTHER_SIDE[action.choice] if swapped else action.choice
    stored = labels.add_label(
        db, action.query, name, choice, seconds=action.seconds, receipt=action.receipt, swapped=swapped
    )
    if stored is None:
        return {"refused": "You had already answered that pair in another tab. The first answer stands."}
    return {}


def _lease(folder: RunFolder, db: Database, sync: SyncRequest, keep: list[int], budget: int) -> list[Query]:
    videos = Videos(folder)
    unspent = budget - labels.totals(db)[0]
    # A pair that is already in hand stays there, whatever other tabs hold.
    room = min(max(unspent - leases.held_elsewhere(db, sync.tab), len(keep)), unspent, PAIRS_HELD)
    return leases.hold(
        db,
        sync.name,
        sync.tab,
        keep=keep,
        count=0 if sync.away or team.is_excluded(db, sync.name) else max(room, 0),
        is_ready=lambda query: all(map(videos.is_filmed, query.clips)),
    )


def clip_url(clip_id: int) -> str:
    return f"/studio/clips/{clip_id}.mp4"


def pair_view(db: Database, clip_ids: tuple[int, ...]) -> list[dict[str, Any]]:
    """All that a labeler may know about clips: nothing of the model's opinion or the true reward."""
    return [
        {"id": clip, "url": clip_url(clip), "ends": clips.outline(db, clip)[1]}
        | ({"task": excerpt.task} if (excerpt := clips.load_excerpt(db, clip)) and excerpt.task else {})
        for clip in clip_ids
    ]
