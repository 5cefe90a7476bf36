"""The videos that the owner has opened to mark, and what marks did to the reward along them."""

import json
import time
from dataclasses import dataclass

from sqlite_utils import Database

from rlhp.storage import clips
from rlhp.storage.database import transaction
from rlhp.storage.videos import Videos

KEPT = 12  # of the opened videos that have no mark


@dataclass(frozen=True)
class Curves:
    """Each step's reward."""

    before: list[float] | None  # as it was before the clip's first mark. None if there was no reward then
    after: list[float]
    marks: list[int]  # those of the clip's that `after` was fitted to


def keep(db: Database, videos: Videos, clip_id: int) -> bool:
    """Hold on to a clip, which the trainer might otherwise drop while it is being watched. False if it is gone."""
    unmarked = "SELECT clip FROM opened WHERE clip NOT IN (SELECT clip FROM marks) ORDER BY at DESC LIMIT -1 OFFSET ?"
    with transaction(db):
        if not clips.exists(db, clip_id):
            return False
        db.table("opened").insert({"clip": clip_id, "at": time.time()}, replace=True)
        for (old,) in db.execute(unmarked, [KEPT]).fetchall():
            db.table("opened").delete_where("clip = ?", [old])
            videos.drop_clip(db, old)
    return True


def opened(db: Database) -> list[int]:
    """Those, and any that has a mark. Newest first."""
    sql = "SELECT clip FROM opened UNION SELECT clip FROM marks ORDER BY clip DESC"
    return [clip for (clip,) in db.execute(sql).fetchall()]


def curves(db: Database, clip_id: int) -> Curves | None:
    found = db.execute("SELECT before, after, marks FROM curves WHERE clip = ?", [clip_id]).fetchall()
    return Curves(*map(json.loads, found[0])) if found else None


def store_curves(db: Database, clip_id: int, found: Curves) -> None:
    with transaction(db):
        row = {key: json.dumps(value) for key, value in vars(found).items()}
        db.table("curves").insert({"clip": clip_id, **row}, replace=True)
