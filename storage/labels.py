"""Labels: given, retracted, counted and read for training. None is ever deleted."""

import time
from dataclasses import dataclass
from typing import Any

from sqlite_utils import Database

from rlhp.storage.database import insert, rows, scalar, transaction
from rlhp.types import Choice


@dataclass(frozen=True)
class Preference:
    label_id: int
    query_id: int
    left_clip: int
    right_clip: int
    p_left: float


def add_label(
    db: Database,
    query_id: int,
    labeler: str,
    choice: Choice,
    *,
    seconds: float | None = None,
    receipt: str | None = None,
) -> int | None:
    """Store an answer and return its id, or None if this labeler has already answered the query.

    An answer sent again with the same `receipt` is stored once, even if it was retracted since.
    """
    with transaction(db):
        if (known := label_with_receipt(db, receipt)) is not None:
            return known
        if live_label(db, query_id, labeler) is not None:
            return None
        db.execute("INSERT OR IGNORE INTO labelers (name) VALUES (?)", [labeler])
        db.execute("DELETE FROM leases WHERE query_id = ? AND labeler = ?", [query_id, labeler])
        return insert(
            db,
            "labels",
            query_id=query_id,
            labeler=labeler,
            choice=choice,
            created_at=time.time(),
            seconds=seconds,
            receipt=receipt,
        )


def label_with_receipt(db: Database, receipt: str | None) -> int | None:
    return scalar(db, "SELECT id FROM labels WHERE receipt = ?", [receipt])


def live_label(db: Database, query_id: int, labeler: str) -> int | None:
    sql = "SELECT id FROM labels WHERE query_id = ? AND labeler = ? AND retracted_at IS NULL"
    return scalar(db, sql, [query_id, labeler])


def latest_label(db: Database, labeler: str) -> int | None:
    sql = "SELECT id FROM labels WHERE labeler = ? AND retracted_at IS NULL ORDER BY id DESC LIMIT 1"
    return scalar(db, sql, [labeler])


def recent_receipts(db: Database, labeler: str, count: int) -> list[str]:
    """Those of a labeler's newest live labels from the page, oldest first."""
    sql = """SELECT receipt FROM labels WHERE labeler = ? AND retracted_at IS NULL AND receipt IS NOT NULL
             ORDER BY id DESC LIMIT ?"""
    return [receipt for (receipt,) in db.execute(sql, [labeler, count]).fetchall()][::-1]


def get_label(db: Database, label_id: int) -> dict[str, Any] | None:
    found = rows(db, "SELECT * FROM labels WHERE id = ?", [label_id])
    return found[0] if found else None


def retract(db: Database, label_id: int) -> None:
    """The label stays, marked, and its query is open again."""
    sql = "UPDATE labels SET retracted_at = ? WHERE id = ? AND retracted_at IS NULL"
    db.execute(sql, [time.time(), label_id])


def totals(db: Database) -> tuple[int, int]:
    """Live labels that are not skips, and live skips."""
    return db.execute("SELECT labels, skips FROM totals").fetchall()[0]


def preferences(db: Database) -> list[dict[str, Any]]:
    return rows(db, "SELECT * FROM preferences ORDER BY label_id")


def training_set(db: Database) -> list[Preference]:
    """The preferences of everyone who is not left out."""
    sql = """SELECT label_id, query_id, left_clip, right_clip, p_left FROM preferences
             WHERE labeler NOT IN (SELECT name FROM labelers WHERE excluded) ORDER BY label_id"""
    return [Preference(*row) for row in db.execute(sql).fetchall()]


def unscored(db: Database) -> set[int]:
    """Answered queries that no model has been fitted on."""
    sql = "SELECT id FROM queries WHERE answers > 0 AND held_out IS NULL"
    return {query_id for (query_id,) in db.execute(sql).fetchall()}


def forecast_hits(db: Database) -> list[float]:
    """For each decisive label, oldest first: 1 if the model foresaw it, 0 if not, 0.5 if it had no view."""
    sql = """SELECT CASE WHEN forecast = 0.5 THEN 0.5 ELSE (forecast > 0.5) = (p_left = 1) END
             FROM preferences JOIN queries ON queries.id = query_id
             WHERE forecast IS NOT NULL AND p_left != 0.5
             AND labeler NOT IN (SELECT name FROM labelers WHERE excluded) ORDER BY label_id"""
    return [float(hit) for (hit,) in db.execute(sql).fetchall()]
