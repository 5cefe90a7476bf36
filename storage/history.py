"""One labeler's history on one query: their answers, others' corrections of them, and the decisions on each.

Nothing in a history is changed or deleted. Which of its labels is live follows from their times alone, so two
copies of a run that have exchanged their histories agree.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from sqlite_utils import Database

from rlhp.storage.database import insert
from rlhp.types import Choice

SAME_MOMENT = 1e-3  # seconds; a file holds times to the microsecond


@dataclass(frozen=True)
class Decision:
    keeps: bool  # a label restored or a labeler put back; else retracted, or left out
    by: str | None  # None: an import, or not recorded
    at: float


@dataclass(frozen=True)
class Label:
    labeler: str
    choice: Choice
    created_at: float
    seconds: float | None = None
    corrects: str | None = None  # the labeler whose answer it takes the place of
    decisions: tuple[Decision, ...] = ()  # oldest first
    id: int = field(default=0, compare=False)
    imported: bool = field(default=False, compare=False)
    swapped: bool = False  # its labeler saw the query's left clip on the right. `choice` is in the query's terms
    dated: bool = True  # False: a table gave no time, and `created_at` is when it was imported

    @property
    def subject(self) -> str:
        """Whose history it is in."""
        return self.corrects or self.labeler

    @property
    def retracted(self) -> bool:
        return bool(self.decisions) and not self.decisions[-1].keeps

    @property
    def touched_at(self) -> float:
        return self.decisions[-1].at if self.decisions else self.created_at


def live(history: Iterable[Label]) -> Label | None:
    """Of the labels that are not retracted, the one that was last given or restored."""
    return max((one for one in history if not one.retracted), key=lambda one: one.touched_at, default=None)


def own_answer(history: Iterable[Label]) -> Label | None:
    """What would be live had nobody else touched it. Agreement between labelers goes by this."""
    return live(
        replace(one, decisions=tuple(made for made in one.decisions if made.by in (one.labeler, None)))
        for one in history
        if one.corrects is None
    )


def may_change(history: Iterable[Label], *, by: str, owner: bool) -> bool:
    """The one rule: a labeler may change their own label, until someone else has had the last word on it."""
    latest = max(history, key=lambda one: one.touched_at)
    last_word = latest.decisions[-1].by if latest.decisions else latest.labeler
    return owner or (latest.subject == by and last_word in (by, None))


def next_moment(history: Sequence[Label]) -> float:
    """Now, unless another machine's clock or a table's time zone has put part of the history later than that."""
    return max([time.time(), *(max(one.created_at, one.touched_at) + 2 * SAME_MOMENT for one in history)])


def read(db: Database, query_id: int, subject: str) -> list[Label]:
    """In the order in which they were stored."""
    sql = """SELECT id, labeler, choice, created_at, seconds, corrects, imported, swapped, dated
             FROM labels INDEXED BY labels_by_query WHERE query_id = ? AND coalesce(corrects, labeler) = ?
             ORDER BY id"""
    return [
        Label(*row[:5], _decisions(db, label_id), label_id, *map(bool, row[5:]))  # type: ignore[call-arg]
        for label_id, *row in db.execute(sql, [query_id, subject]).fetchall()
    ]


def _decisions(db: Database, label_id: int) -> tuple[Decision, ...]:
    found = db.execute("SELECT keeps, by, at FROM decisions WHERE label_id = ? ORDER BY at", [label_id]).fetchall()
    return tuple(Decision(bool(keeps), by, at) for keeps, by, at in found)


def every(db: Database) -> list[tuple[int, str]]:
    """The query and the subject of each history, oldest first."""
    sql = "SELECT query_id, coalesce(corrects, labeler) FROM labels GROUP BY 1, 2 ORDER BY min(id)"
    return db.execute(sql).fetchall()


def add(db: Database, query_id: int, label: Label, *, receipt: str | None = None) -> int:
    """The label is not live until `settle` finds it so."""
    for name in {label.labeler, label.subject}:
        db.table("labelers").insert({"name": name}, ignore=True)
    given = {key: value for key, value in vars(label).items() if key not in ("id", "decisions")}
    return insert(db, "labels", query_id=query_id, receipt=receipt, retracted_at=label.created_at, own=False, **given)


def decide(db: Database, label_id: int, decision: Decision) -> None:
    insert(db, "decisions", label_id=label_id, keeps=decision.keeps, by=decision.by, at=decision.at)


def settle(db: Database, query_id: int, subject: str) -> Label | None:
    """Bring `retracted_at` and `own` into line with the history, and return its live label."""
    history = read(db, query_id, subject)
    standing, own = live(history), own_answer(history)
    sql = """UPDATE labels SET own = ?2, retracted_at = CASE WHEN NOT ?3 THEN coalesce(retracted_at, ?4) END
             WHERE id = ?1 AND (own != ?2 OR (retracted_at IS NULL) != ?3)"""
    now = next_moment(history)
    for one in sorted(history, key=lambda one: one is standing):  # the live one last, as there may never be two
        db.execute(sql, [one.id, own is not None and one.id == own.id, one is standing, now])
    return standing
