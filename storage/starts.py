"""Episodes of one agent from several starts, which the Reward view shows together."""

from sqlite_utils import Database

from rlhp.storage.database import insert, transaction
from rlhp.storage.videos import Videos

COUNT = 8


def filmed(db: Database) -> tuple[int | None, list[int]]:
    """The agent's round, and the clips."""
    found = db.execute("SELECT round, clip FROM starts JOIN clips ON id = clip ORDER BY clip").fetchall()
    return (found[0][0] if found else None), [clip for _, clip in found]


def add(db: Database, clip_id: int) -> None:
    insert(db, "starts", clip=clip_id)


def clear(db: Database, videos: Videos) -> None:
    with transaction(db):
        earlier = filmed(db)[1]
        db.table("starts").delete_where()
        for clip in earlier:
            videos.drop_clip(db, clip)
