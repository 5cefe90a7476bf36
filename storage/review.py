"""Looking back over labels: correcting, retracting and restoring them."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Literal, TypeAlias

from sqlite_utils import Database

from rlhp.storage import history, labels
from rlhp.storage.database import rows, transaction
from rlhp.storage.history import Label
from rlhp.storage.team import WITHDRAWN
from rlhp.types import Choice

Kind: TypeAlias = Literal["changed", "retracted"]


@dataclass(frozen=True)
class Entry:
    """One labeler's history on one query."""

    id: int  # of its live label, or else of the one that was live last
    query_id: int
    subject: str
    live: bool
    excluded: bool  # whoever gave that label is left out
    left_clip: int
    right_clip: int
    disputed: bool  # someone else chose otherwise
    doubt: float  # how sure the model is of the other clip, from the other labels alone
    history: list[Label]

    @property
    def label(self) -> Label:
        return next(one for one in self.history if one.id == self.id)


@dataclass(frozen=True)
class Filter:
    labeler: str | None = None
    choice: Choice | None = None
    kind: Kind | None = None
    query: int | None = None


_SIBLING = """SELECT 1 FROM labels other WHERE other.query_id = labels.query_id AND other.id != labels.id
              AND coalesce(other.corrects, other.labeler) = coalesce(labels.corrects, labels.labeler)"""
_FILTER = f"""FROM labels JOIN queries ON queries.id = query_id JOIN labelers ON name = labeler
    WHERE (retracted_at IS NULL OR NOT EXISTS ({_SIBLING} AND (
        other.retracted_at IS NULL OR (other.retracted_at, other.id) > (labels.retracted_at, labels.id))))
    AND (:labeler IS NULL OR coalesce(corrects, labeler) = :labeler) AND (:choice IS NULL OR choice = :choice)
    AND (:query IS NULL OR query_id = :query) AND coalesce(corrects, labeler) NOT IN ({WITHDRAWN})
    AND (:kind IS NOT 'retracted' OR retracted_at IS NOT NULL)
    AND (:kind IS NOT 'changed' OR EXISTS ({_SIBLING}) OR labels.id IN (SELECT label_id FROM decisions WHERE keeps))"""

# The answers to a disputed pair stand side by side.
DOUBTFUL_FIRST = """CASE WHEN disputed THEN 0.5 + abs(coalesce(held_out, 0.5) - 0.5) ELSE doubt END DESC,
                    query_id DESC, subject"""


@dataclass(frozen=True)
class Counts:
    """Each entry is in one of these."""

    labels: int  # those that train, as everywhere else
    skips: int
    left_out: int
    retracted: int


def count(db: Database, chosen: Filter) -> Counts:
    sql = f"""SELECT CASE WHEN retracted_at IS NOT NULL THEN 'retracted' WHEN excluded THEN 'left_out'
                          WHEN choice = 'skip' THEN 'skips' ELSE 'labels' END, count(*) {_FILTER} GROUP BY 1"""
    found = dict(db.execute(sql, vars(chosen)).fetchall())
    return Counts(*(found.get(one.name, 0) for one in fields(Counts)))


def entries(db: Database, chosen: Filter, *, suspect_first: bool, offset: int, limit: int) -> list[Entry]:
    """Newest first; or first those that people dispute or the model doubts."""
    order = DOUBTFUL_FIRST if suspect_first else "labels.id DESC"
    sql = f"""
        SELECT labels.id, query_id, coalesce(corrects, labeler) AS subject, retracted_at IS NULL AS live, excluded,
               left_clip, right_clip,
               answers > 1 AND retracted_at IS NULL AND choice != 'skip' AND EXISTS (
                   SELECT 1 FROM labels other WHERE other.query_id = labels.query_id
                   AND other.labeler NOT IN ({WITHDRAWN})
                   AND other.retracted_at IS NULL AND other.choice NOT IN ('skip', labels.choice)) AS disputed,
               coalesce(CASE choice WHEN 'left' THEN 1 - held_out WHEN 'right' THEN held_out
                                    WHEN 'tie' THEN abs(held_out - 0.5) END, 0) AS doubt
        {_FILTER} ORDER BY {order} LIMIT :limit OFFSET :offset"""
    found = rows(db, sql, vars(chosen) | {"limit": limit, "offset": offset})
    return [Entry(**row, history=history.read(db, row["query_id"], row["subject"])) for row in found]


def again(db: Database, shown: Iterable[Entry]) -> list[Entry]:
    """The same histories in the same order, as they are now."""
    chosen = (Filter(one.subject, query=one.query_id) for one in shown)
    return [entry for one in chosen for entry in entries(db, one, suspect_first=False, offset=0, limit=1)]


def revise(db: Database, label_id: int, choice: Choice | None, *, by: str, owner: bool) -> bool:
    """Put `choice` in a live label's place, or with None retract it. False if it is not live, or not theirs to change.

    On someone else's label this is a correction, and their answer stays on record as theirs.
    """
    with transaction(db):
        query_id, subject = labels.place_of(db, label_id)
        before = history.read(db, query_id, subject)
        standing, own = history.live(before), history.own_answer(before)
        if standing is None or standing.id != label_id or not history.may_change(before, by=by, owner=owner):
            return False
        if choice is None:
            labels.retract(db, label_id, by=by)
        elif own and own.choice == choice:
            labels.restore(db, own.id, by=by)
        else:
            corrects = None if by == subject else subject
            history.add(db, query_id, Label(by, choice, history.next_moment(before), corrects=corrects))
        _note_action(db, by, query_id, subject, before)
    return True


def retract_corrections(db: Database, subject: str) -> None:
    """Someone has withdrawn, and what others have put in their answers' place goes too."""
    sql = "SELECT id FROM labels WHERE corrects = ? AND retracted_at IS NULL"
    for (label_id,) in db.execute(sql, [subject]).fetchall():
        labels.retract(db, label_id, by=subject)


def restore(db: Database, label_id: int, *, by: str, owner: bool) -> bool:
    """False if it is not theirs to change."""
    with transaction(db):
        place = labels.place_of(db, label_id)
        if allowed := history.may_change(before := history.read(db, *place), by=by, owner=owner):
            labels.restore(db, label_id, by=by)
            _note_action(db, by, *place, before)
    return allowed


def _note_action(db: Database, by: str, query_id: int, subject: str, before: list[Label]) -> None:
    was_live, made_live = (
        one.id if one else None for one in (history.live(before), history.settle(db, query_id, subject))
    )
    labels.note_action(db, by, was_live=was_live, made_live=made_live)
