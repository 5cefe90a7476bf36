"""Labels: given, retracted, restored, counted and read for training. None is ever changed or deleted."""

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sqlite_utils import Database

from rlhp.storage import history
from rlhp.storage.database import insert, rows, scalar, transaction
from rlhp.storage.history import Decision, Label
from rlhp.types import Choice


@dataclass(frozen=True)
class Preference:
    label_id: int
    query_id: int
    left_clip: int
    right_clip: int
    p_left: float
    labeler: str = ""

    @property
    def outcome(self) -> int:
        """The query and its answer as one number, which is the same whoever gave it, and whenever."""
        return 3 * self.query_id + round(2 * self.p_left)


def add_label(
    db: Database,
    query_id: int,
    labeler: str,
    choice: Choice,
    *,
    seconds: float | None = None,
    receipt: str | None = None,
    swapped: bool = False,
) -> int | None:
    """Store an answer and return its id, or None if this labeler has already answered the query.

    An answer sent again with the same `receipt` is stored once, even if it was retracted since.
    """
    with transaction(db):
        if (known := label_with_receipt(db, receipt)) is not None:
            return known
        before = history.read(db, query_id, labeler)
        if history.live(before):
            return None
        db.table("leases").delete_where("query_id = ? AND labeler = ?", [query_id, labeler])
        label = Label(labeler, choice, history.next_moment(before), seconds, swapped=swapped)
        label_id = history.add(db, query_id, label, receipt=receipt)
        history.settle(db, query_id, labeler)
        note_action(db, labeler, was_live=None, made_live=label_id, receipt=receipt)
        return label_id


def note_action(
    db: Database, by: str, *, was_live: int | None, made_live: int | None, receipt: str | None = None
) -> None:
    """So that its maker can undo it."""
    if was_live != made_live:
        insert(db, "actions", by=by, was_live=was_live, made_live=made_live, receipt=receipt or secrets.token_hex(12))


def label_with_receipt(db: Database, receipt: str | None) -> int | None:
    return scalar(db, "SELECT id FROM labels WHERE receipt = ?", [receipt])


def others_have_answered(db: Database, query_id: int, labeler: str) -> bool:
    sql = "SELECT 1 FROM labels WHERE query_id = ? AND coalesce(corrects, labeler) != ?"
    return bool(scalar(db, sql, [query_id, labeler]))


def place_of(db: Database, label_id: int) -> tuple[int, str]:
    """The query and the subject of the history that a label is in."""
    return db.execute("SELECT query_id, coalesce(corrects, labeler) FROM labels WHERE id = ?", [label_id]).fetchall()[0]


def retract(db: Database, label_id: int, *, by: str | None = None) -> None:
    """Retract a live label, with those whose place it took. Its query is open again. `by` is by default its labeler."""
    with transaction(db):
        place = place_of(db, label_id)
        before = history.read(db, *place)
        if (standing := history.live(before)) and standing.id == label_id:
            decision = Decision(False, by or standing.labeler, history.next_moment(before))
            for label in before:
                if not label.retracted:
                    history.decide(db, label.id, decision)
            history.settle(db, *place)


def restore(db: Database, label_id: int, *, by: str) -> None:
    """Make a label that was retracted or replaced the live one again."""
    with transaction(db):
        place = place_of(db, label_id)
        history.decide(db, label_id, Decision(True, by, history.next_moment(history.read(db, *place))))
        history.settle(db, *place)


def totals(db: Database) -> tuple[int, int]:
    """The number of labels that train, and of live skips by the same labelers."""
    return db.execute("SELECT labels, skips FROM totals").fetchall()[0]


def preferences(db: Database) -> list[dict[str, Any]]:
    return rows(db, "SELECT * FROM preferences ORDER BY label_id")


def training_set(db: Database) -> list[Preference]:
    sql = "SELECT label_id, query_id, left_clip, right_clip, p_left, labeler FROM training_labels ORDER BY label_id"
    return [Preference(*row) for row in db.execute(sql).fetchall()]


def digest(given: Iterable[Preference]) -> str:
    return hashlib.blake2b(str([one.label_id for one in given]).encode(), digest_size=8).hexdigest()


def unscored(db: Database) -> set[int]:
    """Answered queries that no model has been fitted on."""
    sql = "SELECT id FROM queries WHERE answers > 0 AND held_out IS NULL"
    return {query_id for (query_id,) in db.execute(sql).fetchall()}


def forecast_hits(db: Database) -> list[float]:
    """For each decisive label on which the model had a view beforehand, oldest first: 1 if it was right, or else 0."""
    sql = """SELECT (forecast > 0.5) = (p_left = 1) FROM training_labels JOIN queries ON queries.id = query_id
             WHERE forecast != 0.5 AND p_left != 0.5 ORDER BY label_id"""
    return [float(hit) for (hit,) in db.execute(sql).fetchall()]


def held_out_hits(db: Database) -> list[float]:
    """The same by the latest model, had each label been left out of its weights."""
    sql = """SELECT (held_out > 0.5) = (p_left = 1) FROM training_labels JOIN queries ON queries.id = query_id
             WHERE held_out != 0.5 AND p_left != 0.5"""
    return [float(hit) for (hit,) in db.execute(sql).fetchall()]


def has_endings(db: Database) -> bool:
    """Whether a clip of a label that trains ends its episode."""
    sql = "SELECT 1 FROM training_labels JOIN clips ON clips.id IN (left_clip, right_clip) WHERE terminated LIMIT 1"
    return bool(scalar(db, sql))


def decisive(db: Database) -> int:
    """Of the labels that train, those that are no tie."""
    return int(scalar(db, "SELECT count(*) FROM training_labels WHERE p_left != 0.5"))
