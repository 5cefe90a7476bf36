"""The owner's word on a recorded episode: keep it, or drop it. Like a label, none is changed or deleted."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from sqlite_utils import Database

from rlhp.storage.database import insert, scalar, transaction
from rlhp.storage.history import SAME_MOMENT

Decided: TypeAlias = Literal["keep", "drop", "undecided"]


@dataclass(frozen=True)
class Verdict:
    episode: str  # its key
    choice: Decided
    labeler: str
    created_at: float


def give(db: Database, episode: str, choice: Decided, *, by: str, receipt: str | None = None) -> None:
    """It follows the last one, whatever the clock says. Sent again, it is stored once."""
    with transaction(db):
        if not scalar(db, "SELECT 1 FROM verdicts WHERE receipt = ?", [receipt]):
            last = scalar(db, "SELECT coalesce(max(created_at), 0) FROM verdicts WHERE episode = ?", [episode])
            verdict = Verdict(episode, choice, by, max(time.time(), last + 2 * SAME_MOMENT))
            insert(db, "verdicts", receipt=receipt, **vars(verdict))


def every(db: Database) -> list[Verdict]:
    """Oldest first."""
    sql = "SELECT episode, choice, labeler, created_at FROM verdicts ORDER BY created_at, choice"
    return [Verdict(*row) for row in db.execute(sql).fetchall()]


def standing(db: Database) -> dict[str, Decided]:
    """Keep or drop, by episode."""
    latest = {one.episode: one.choice for one in every(db)}
    return {episode: choice for episode, choice in latest.items() if choice != "undecided"}


def merge(db: Database, theirs: Iterable[Verdict]) -> int:
    """Take in those from elsewhere. Doing so twice adds nothing. Returns how many were new."""
    with transaction(db):
        ours = set(every(db))
        new = [one for one in dict.fromkeys(theirs) if one not in ours]
        for one in new:
            insert(db, "verdicts", **vars(one))
        return len(new)
