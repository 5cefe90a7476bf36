"""The labeling API: take a tab's answers, and hand it the pairs to show next."""

import unicodedata
from dataclasses import asdict, replace
from typing import Annotated, Any

from pydantic import BaseModel, Field
from sqlite_utils import Database

from rlhp.app.notices import notice
from rlhp.app.places import Access, Place
from rlhp.storage import clips, comparison, history, labels, leases, queries, team
from rlhp.storage.database import transaction
from rlhp.storage.folder import RunFolder
from rlhp.storage.queries import Query
from rlhp.storage.videos import Videos
from rlhp.types import Choice

PAIRS_HELD = 2  # one on screen, one preloaded
UNDO_DEPTH = 50
LONGEST_NAME = 100
SOLE_OWNER = "owner"  # the name of someone who labels alone
RowId = Annotated[int, Field(ge=1, lt=2**53)]
Key = Annotated[str, Field(min_length=1, max_length=64)]


class AnswerAction(BaseModel):
    receipt: Key
    query: RowId
    pair: Key | None = None  # as `pair_key` gave it
    choice: Choice
    seconds: float | None = Field(None, ge=0, allow_inf_nan=False)


class UndoAction(BaseModel):
    receipt: Key
    undo: Key  # the answer's receipt


class Named(BaseModel):
    name: str


class SyncRequest(Named):
    """What a tab sends, again and again, until it has seen the result of each action."""

    tab: Key
    actions: list[AnswerAction | UndoAction] = Field([], max_length=1000)
    holding: list[RowId] = Field([], max_length=10)
    away: bool = False


def clean_name(name: str) -> str:
    printable = "".join(char if unicodedata.category(char) not in ("Cc", "Cs") else " " for char in name)
    return " ".join(unicodedata.normalize("NFC", printable).split())


def name_problem(db: Database, name: str, *, owner: bool) -> str | None:
    if not name:
        return "Please give a name."
    if len(name) > LONGEST_NAME:
        return f"A name can have {LONGEST_NAME} characters at most."
    if not owner and (name.casefold() == SOLE_OWNER or team.is_owners_name(db, name)):
        return "The run's owner uses that name. Please choose another."
    return None


def sync_tab(place: Place, db: Database, sync: SyncRequest, access: Access) -> dict[str, Any]:
    """Apply the actions, each at most once however often it is sent, and describe what the tab should show."""
    folder = place.folder
    config = folder.read_config()  # before the lock, which others may be waiting for
    if sync.actions:
        with transaction(db):  # one lock, so that nobody else is handed a pair between its undo and its lease
            results = {action.receipt: _apply(db, sync.name, action) for action in sync.actions}
            reopened = [result["reopened"] for result in results.values() if "reopened" in result]
            held = _lease(folder, db, sync, reopened[::-1] + sync.holding, config.labels)
    else:
        results, held = {}, _lease(folder, db, sync, sync.holding, config.labels)
    progress = place.progress(db, config)
    if access.role != "owner":
        progress = replace(progress, advice="")  # it names the owner's folders
    elif (contest := comparison.stored(db)) and not progress.advice and comparison.result(db, contest).winner:
        progress = replace(progress, advice="The result is clear, so you may stop. It is in Result.")
    instead = None if held else notice(folder, db, config, progress, name=sync.name, tab=sync.tab, access=access)
    stages = [
        {"id": stage.showcase, "url": clip_url(stage.showcase), "steps": stage.steps, "labels": stage.labels}
        for stage in Videos(folder).stages(db)
    ]
    return {
        "results": results,
        "pairs": [{"id": query.id, "key": pair_key(db, query), "clips": pair_view(db, query.clips)} for query in held],
        "undoable": labels.recent_receipts(db, sync.name, UNDO_DEPTH),
        "progress": asdict(progress),
        "notice": instead and asdict(instead),
        "agent": stages[-1] if stages else None,
        "first_agent": stages[0] if len(stages) > 1 else None,
    }


def pair_key(db: Database, query: Query) -> str:
    """Copies of a run share its id, and may give one number to different pairs. This tells them apart."""
    return "".join(digest[:12] for digest in clips.digests_of(db, *query.clips))


def _apply(db: Database, name: str, action: AnswerAction | UndoAction) -> dict[str, Any]:
    if isinstance(action, UndoAction):
        label = labels.get_label(db, labels.label_with_receipt(db, action.undo) or 0)
        if label is None or label["labeler"] != name:
            return {"refused": "There was nothing to undo."}
        labels.retract(db, label["id"])
        if history.live(history.read(db, label["query_id"], name)):
            return {"refused": "That answer has been changed in Review since, so it was not taken back."}
        return {"reopened": label["query_id"]}
    query = queries.get_query(db, action.query)
    if query is None or action.pair not in (None, pair_key(db, query)):
        return {"refused": "That pair is not in this copy of the run. The answer waits for its own.", "waits": True}
    if labels.add_label(db, action.query, name, action.choice, seconds=action.seconds, receipt=action.receipt) is None:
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
