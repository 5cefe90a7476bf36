"""Looking back over labels, and changing one's mind."""

from dataclasses import dataclass

from sqlite_utils import Database

from rlhp.storage import labels
from rlhp.storage.database import rows, scalar, transaction
from rlhp.types import Choice


@dataclass(frozen=True)
class Entry:
    id: int
    query_id: int
    labeler: str
    choice: Choice
    created_at: float
    left_clip: int
    right_clip: int
    disputed: bool  # someone else chose otherwise
    doubt: float  # how sure the model is of the other clip, from the other labels alone


_FILTER = """FROM labels JOIN queries ON queries.id = query_id WHERE retracted_at IS NULL
             AND (:labeler IS NULL OR labeler = :labeler) AND (:choice IS NULL OR choice = :choice)"""

# The answers to a disputed pair stand side by side.
DOUBTFUL_FIRST = """CASE WHEN disputed THEN 0.5 + abs(coalesce(held_out, 0.5) - 0.5) ELSE doubt END DESC,
                    query_id DESC"""


def count(db: Database, *, labeler: str | None, choice: Choice | None) -> int:
    return int(scalar(db, f"SELECT count(*) {_FILTER}", {"labeler": labeler, "choice": choice}))


def entries(
    db: Database, *, labeler: str | None, choice: Choice | None, suspect_first: bool, offset: int, limit: int
) -> list[Entry]:
    """Live labels, newest first; or first those that people dispute or the model doubts."""
    order = DOUBTFUL_FIRST if suspect_first else "labels.id DESC"
    sql = f"""
        SELECT labels.id, query_id, labeler, choice, created_at, left_clip, right_clip,
               answers > 1 AND choice != 'skip' AND EXISTS (
                   SELECT 1 FROM labels other WHERE other.query_id = labels.query_id
                   AND other.retracted_at IS NULL AND other.choice NOT IN ('skip', labels.choice)) AS disputed,
               coalesce(CASE choice WHEN 'left' THEN 1 - held_out WHEN 'right' THEN held_out
                                    WHEN 'tie' THEN abs(held_out - 0.5) END, 0) AS doubt
        {_FILTER} ORDER BY {order} LIMIT :limit OFFSET :offset"""
    return [
        Entry(**row) for row in rows(db, sql, {"labeler": labeler, "choice": choice, "limit": limit, "offset": offset})
    ]


def revise(db: Database, label_id: int, choice: Choice | None, *, by: str, owner: bool) -> bool:
    """Retract a label and, given a choice, put that in its place under the name `by`.

    False if the label is gone already, or is someone else's and `by` is not the owner.
    """
    with transaction(db):
        label = labels.get_label(db, label_id)
        if label is None or label["retracted_at"] is not None or not (owner or label["labeler"] == by):
            return False
        labels.retract(db, label_id)
        if choice is not None:
            if (own := labels.live_label(db, label["query_id"], by)) is not None:
                labels.retract(db, own)
            labels.add_label(db, label["query_id"], by, choice)
    return True
