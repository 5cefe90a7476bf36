"""Undo: take back the last thing that a person did to a label, in the page, in Review or through a gatherer."""

from dataclasses import dataclass
from typing import Literal

from sqlite_utils import Database

from rlhp.storage import history, labels
from rlhp.storage.database import transaction

Outcome = Literal["reopened", "reverted", "nothing", "overruled", "not the last"]


@dataclass(frozen=True)
class Undone:
    outcome: Outcome  # "reopened": the query has lost that answer. "reverted": an earlier label is live again
    query: int | None = None

    @property
    def refused(self) -> bool:
        return self.outcome not in ("reopened", "reverted")

    @property
    def message(self) -> str:
        return {
            "reopened": "Your last answer is taken back. Here is that pair again.",
            "reverted": f"Your change to pair {self.query} in Review is taken back.",
            "nothing": "There is nothing to undo.",
            "overruled": f"Not taken back: someone else has had the last word on pair {self.query}.",
            "not the last": "Not taken back: you have answered or changed a label elsewhere since.",
        }[self.outcome]


def undoable(db: Database, name: str, count: int) -> list[str]:
    """The receipts of a person's newest actions, oldest first."""
    sql = "SELECT receipt FROM actions WHERE by = ? AND undo IS NULL ORDER BY id DESC LIMIT ?"
    return [receipt for (receipt,) in db.execute(sql, [name, count]).fetchall()][::-1]


def undo(db: Database, name: str, *, owner: bool, receipt: str | None = None) -> Undone:
    """`receipt` names the action that the person takes to be their last. Sent again, it changes nothing more.

    An action that is no longer theirs to take back is passed over, so that the next undo goes further back.
    """
    with transaction(db):
        last = next(iter(undoable(db, name, 1)), None)
        sql = "SELECT id, was_live, made_live, undo FROM actions WHERE receipt = ? AND by = ?"
        if not (found := db.execute(sql, [receipt or last, name]).fetchall()):
            return Undone("nothing")
        [(action, was_live, made_live, state)] = found
        query, subject = labels.place_of(db, made_live or was_live)
        if state is None:
            if receipt not in (None, last):
                return Undone("not the last", query)
            before = history.read(db, query, subject)
            standing = history.live(before)
            allowed = (standing and standing.id) == made_live and history.may_change(before, by=name, owner=owner)
            if allowed and was_live:
                labels.restore(db, was_live, by=name)
            elif allowed:
                labels.retract(db, made_live, by=name)
            state = "done" if allowed else "refused"
            db.execute("UPDATE actions SET undo = ? WHERE id = ?", [state, action])
    return Undone("overruled" if state == "refused" else "reverted" if was_live else "reopened", query)
