"""Marks: a stretch of a video that the run's owner has called good or bad. Like a label, none is changed or deleted."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from sqlite_utils import Database

from rlhp.errors import InputError
from rlhp.storage import clips, team
from rlhp.storage.database import insert, transaction
from rlhp.storage.history import SAME_MOMENT, Decision


@dataclass(frozen=True)
class Mark:
    clip: int
    start: int  # its first step
    stop: int  # the step after its last
    good: bool
    labeler: str
    created_at: float = field(default_factory=time.time)
    decisions: tuple[Decision, ...] = ()  # oldest first
    id: int = 0

    @property
    def retracted(self) -> bool:
        return bool(self.decisions) and not self.decisions[-1].keeps

    @property
    def next_moment(self) -> float:
        """The time for a decision made now. It follows the last one, whatever the clock says."""
        return max(time.time(), max([self.created_at, *(one.at for one in self.decisions)]) + 2 * SAME_MOMENT)

    @property
    def verdict(self) -> str:
        return "good" if self.good else "bad"

    def mostly_covers(self, other: "Mark") -> bool:
        return 2 * (min(self.stop, other.stop) - max(self.start, other.start)) > other.stop - other.start


def stretch_problem(start: int, stop: int, steps: int) -> str | None:
    if not 0 <= start < stop <= steps:
        return f"steps {start:,} to {stop:,} are no stretch of a clip that has {steps:,}"
    if stop - start == steps:
        return "a mark is compared with what is around it, so it cannot cover the whole video"
    return None


def add_mark(db: Database, mark: Mark, *, receipt: str | None = None) -> int:
    with transaction(db):
        if problem := stretch_problem(mark.start, mark.stop, clips.outline(db, mark.clip)[0]):
            raise InputError(f"Not marked: {problem}.")
        team.note_name(db, mark.labeler)
        given = {key: getattr(mark, key) for key in ("clip", "start", "stop", "good", "labeler", "created_at")}
        return insert(db, "marks", receipt=receipt, **given)


def mark_over(db: Database, mark: Mark, receipt: str) -> None:
    """Add it, and at the same moment retract those that it mostly covers. Sent again, it is stored once."""
    with transaction(db):
        if _read(db, "receipt = ?", [receipt]):
            return
        covered = [one for one in on_clip(db, mark.clip) if not one.retracted and mark.mostly_covers(one)]
        now = max(one.next_moment for one in (mark, *covered))
        add_mark(db, replace(mark, created_at=now), receipt=receipt)
        for one in covered:
            _add_decision(db, one.id, Decision(False, mark.labeler, now))


def undo(db: Database, receipt: str, *, by: str) -> bool:
    """Retract a mark, and restore those that it replaced. False if there is no such mark."""
    with transaction(db):
        for mark in (found := _read(db, "receipt = ?", [receipt])):
            decide(db, mark.id, keeps=False, by=by)
            for one in on_clip(db, mark.clip):
                if one.retracted and one.decisions[-1].at == mark.created_at:
                    decide(db, one.id, keeps=True, by=by)
        return bool(found)


def restore(db: Database, mark: Mark, *, by: str) -> None:
    """In place of any on much the same stretch. One that lies within it, as an exception to it, stays."""
    with transaction(db):
        for one in on_clip(db, mark.clip):
            if mark.mostly_covers(one) and one.mostly_covers(mark):
                decide(db, one.id, keeps=one.id == mark.id, by=by)


def undoable(db: Database, clip_id: int) -> list[str]:
    """The receipts of a clip's marks that were made in the page and still stand, oldest first."""
    receipts = dict(db.execute("SELECT id, receipt FROM marks WHERE clip = ?", [clip_id]).fetchall())
    return [receipts[mark.id] for mark in on_clip(db, clip_id) if receipts[mark.id] and not mark.retracted]


def decide(db: Database, mark_id: int, *, keeps: bool, by: str) -> None:
    """Retract a mark, or restore it."""
    with transaction(db):
        for mark in _read(db, "id = ?", [mark_id]):
            if mark.retracted == keeps:
                _add_decision(db, mark.id, Decision(keeps, by, mark.next_moment))


def _add_decision(db: Database, mark_id: int, decision: Decision) -> None:
    insert(db, "mark_decisions", mark_id=mark_id, keeps=decision.keeps, by=decision.by, at=decision.at)


def _read(db: Database, condition: str, parameters: Iterable[object] = ()) -> list[Mark]:
    sql = f"SELECT id, clip, start, stop, good, labeler, created_at FROM marks WHERE {condition} ORDER BY id"
    found, made = db.execute(sql, list(parameters)).fetchall(), defaultdict(list)
    for mark_id, keeps, by, at in db.execute(
        "SELECT mark_id, keeps, by, at FROM mark_decisions ORDER BY at"
    ).fetchall():
        made[mark_id].append(Decision(bool(keeps), by, at))
    return [
        Mark(clip, start, stop, bool(good), name, at, tuple(made[mark_id]), mark_id)
        for mark_id, clip, start, stop, good, name, at in found
    ]


def every(db: Database) -> list[Mark]:
    """Oldest first, with those that are retracted."""
    return _read(db, "1")


def on_clip(db: Database, clip_id: int) -> list[Mark]:
    return _read(db, "clip = ?", [clip_id])


def training_set(db: Database) -> list[Mark]:
    return _read(db, "id IN training_marks")


def training_ids(db: Database) -> list[int]:
    return [mark_id for (mark_id,) in db.execute("SELECT id FROM training_marks ORDER BY id").fetchall()]


def merge(db: Database, theirs: Mark, digest: str) -> bool:
    """Take in a mark from elsewhere, with its decisions, on the clip that has this digest. Doing so twice adds nothing.

    Returns whether that changed what stands.
    """
    same = """clip IN (SELECT id FROM clips WHERE digest = ?) AND (start, stop, good, labeler) = (?, ?, ?, ?)
              AND abs(created_at - ?) < ?"""
    key = digest, theirs.start, theirs.stop, theirs.good, theirs.labeler, theirs.created_at, SAME_MOMENT
    with transaction(db):
        ours = next(iter(_read(db, same, key)), None)
        mark_id = ours.id if ours else add_mark(db, replace(theirs, clip=clips.with_digest(db, digest) or 0))
        for decision in theirs.decisions:
            if not ours or all(abs(one.at - decision.at) >= SAME_MOMENT for one in ours.decisions):
                _add_decision(db, mark_id, decision)
        return _read(db, "id = ?", [mark_id])[0].retracted != (ours is None or ours.retracted)
