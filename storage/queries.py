"""The queue of pairs that wait for an answer."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from sqlite_utils import Database

from rlhp.storage.clips import add_clip, delete_if_unused
from rlhp.storage.database import insert, scalar, transaction
from rlhp.types import Clip


@dataclass(frozen=True)
class Query:
    id: int
    left_clip: int
    right_clip: int

    @property
    def clips(self) -> tuple[int, int]:
        return self.left_clip, self.right_clip


def add_query(db: Database, left: Clip | int, right: Clip | int, *, round_number: int | None, wanted: int = 1) -> Query:
    """Queue two clips, each either new or the id of a stored one."""
    with transaction(db):
        left_id, right_id = (
            clip if isinstance(clip, int) else add_clip(db, clip, round_number=round_number) for clip in (left, right)
        )
        db.table("stock").delete_where("clip IN (?, ?)", [left_id, right_id])
        query_id = insert(db, "queries", left_clip=left_id, right_clip=right_id, round=round_number, wanted=wanted)
    return Query(query_id, left_id, right_id)


def stock(db: Database, *, since_round: int = 0) -> list[int]:
    """Clips that were filmed live and are in no pair yet, oldest first."""
    sql = "SELECT clip FROM stock JOIN clips ON id = clip WHERE round >= ? ORDER BY clip"
    return [clip for (clip,) in db.execute(sql, [since_round]).fetchall()]


def drop_from_stock(db: Database, clip_id: int) -> None:
    with transaction(db):
        db.table("stock").delete_where("clip = ?", [clip_id])
        delete_if_unused(db, clip_id)


def add_to_stock(db: Database, clip_id: int) -> None:
    insert(db, "stock", clip=clip_id)


def get_query(db: Database, query_id: int) -> Query | None:
    found = db.execute("SELECT id, left_clip, right_clip FROM queries WHERE id = ?", [query_id]).fetchall()
    return Query(*found[0]) if found else None


def between(db: Database, first: int, second: int) -> Query | None:
    """The oldest query on these two clips, in either order."""
    sql = "SELECT min(id) FROM queries WHERE (left_clip, right_clip) IN (VALUES (?1, ?2), (?2, ?1))"
    return get_query(db, scalar(db, sql, [first, second]) or 0)


def pending(db: Database) -> list[Query]:
    """The queries that nobody has answered, oldest first."""
    sql = "SELECT id, left_clip, right_clip FROM queries WHERE answers < wanted AND answers = 0 ORDER BY id"
    return [Query(*row) for row in db.execute(sql).fetchall()]


def standing(db: Database) -> list[Query]:
    """Those that have been answered, or are waiting to be."""
    return [
        Query(*row)
        for row in db.execute("SELECT id, left_clip, right_clip FROM queries WHERE answers OR wanted").fetchall()
    ]


def withdraw(db: Database, query_id: int) -> None:
    """Stop asking a query. An answer that is already on its way is still stored."""
    db.execute("UPDATE queries SET wanted = 0 WHERE id = ?", [query_id])


def withdraw_unanswered(db: Database) -> None:
    with transaction(db):
        db.execute("UPDATE queries SET wanted = 0 WHERE answers < wanted AND answers = 0")
        db.table("stock").delete_where()


def withdraw_unheld(db: Database) -> None:
    """The unanswered ones that nobody has in hand."""
    with transaction(db):
        held = """SELECT query_id FROM leases WHERE expires_at > ?1
                  UNION SELECT query_id FROM holds WHERE expires_at > ?1 AND query_id"""
        db.execute(f"UPDATE queries SET wanted = 0 WHERE wanted AND answers = 0 AND id NOT IN ({held})", [time.time()])


def was_asked(db: Database, first: str, second: str) -> bool:
    """Whether clips with these digests have been answered as a pair, or are waiting to be."""
    sql = """SELECT 1 FROM clips one JOIN queries ON left_clip = one.id JOIN clips other ON right_clip = other.id
             WHERE one.digest = ? AND other.digest = ? AND (answers OR wanted)"""
    return bool(scalar(db, sql, [first, second]) or scalar(db, sql, [second, first]))


def asked(db: Database) -> int:
    return int(scalar(db, "SELECT coalesce(max(id), 0) FROM queries"))


def store_predictions(
    db: Database, column: Literal["forecast", "held_out"], p_left: Iterable[tuple[int, float]]
) -> None:
    with transaction(db):
        db.conn.executemany(f"UPDATE queries SET {column} = ?2 WHERE id = ?1", p_left)
