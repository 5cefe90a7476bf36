"""Labels on their way between runs and files. A label is known by its content: clips, labeler and choice."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from sqlite_utils import Database

from rlhp.storage import clips, labels, queries
from rlhp.storage.database import insert, rows, scalar
from rlhp.types import Choice, Clip

SAME_MOMENT = 1e-3  # seconds; a file holds times to the microsecond


@dataclass(frozen=True)
class Given:
    left: Clip
    right: Clip
    labeler: str
    choice: Choice
    created_at: float | None = None
    seconds: float | None = None
    excluded: bool = False


@dataclass
class Tally:
    episodes: int = 0
    labels: int = 0
    known: int = 0  # were there already
    changed: int = 0  # took the place of the same labeler's older answer
    conflicting: int = 0  # differ from the same labeler's other answer, with no time to tell which is newer


def label_rows(db: Database) -> list[dict[str, Any]]:
    """Every live label, skips included."""
    sql = """SELECT labels.id AS label_id, query_id, left_clip, right_clip, choice,
                    CASE choice WHEN 'left' THEN 1.0 WHEN 'right' THEN 0.0 WHEN 'tie' THEN 0.5 END AS p_left,
                    labeler, created_at, seconds, excluded
             FROM labels JOIN queries ON queries.id = query_id JOIN labelers ON name = labeler
             WHERE retracted_at IS NULL ORDER BY labels.id"""
    return rows(db, sql)


def live_labels(db: Database) -> Iterator[Given]:
    for row in label_rows(db):
        rest = (row[key] for key in ("labeler", "choice", "created_at", "seconds", "excluded"))
        yield Given(clips.load_whole(db, row["left_clip"]), clips.load_whole(db, row["right_clip"]), *rest)


def add_labels(db: Database, given: Iterable[Given], tally: Tally) -> None:
    """Store those that the run does not have. One that it has retracted stays retracted."""
    newest_before = scalar(db, "SELECT coalesce(max(id), 0) FROM labels")
    met: Counter[tuple[str, ...]] = Counter()
    for one in given:
        digests = clips.digest(one.left), clips.digest(one.right)
        same_pair = rows(
            db,
            """SELECT queries.id AS query, labels.id, choice, created_at, retracted_at FROM clips first
               JOIN queries ON left_clip = first.id JOIN clips second ON right_clip = second.id
               LEFT JOIN labels ON query_id = queries.id AND labeler = ?3
               WHERE first.digest = ?1 AND second.digest = ?2 ORDER BY queries.id""",
            [*digests, one.labeler],
        )
        earlier = [row for row in same_pair if row["id"] and row["id"] <= newest_before]
        live = [row for row in earlier if row["retracted_at"] is None and row["choice"] != one.choice]
        # Changed back to an answer that was retracted here, it is new all the same.
        newer = live and one.created_at and one.created_at > max(row["created_at"] for row in earlier) + SAME_MOMENT
        met[key := (*digests, one.labeler, one.choice)] += 1
        if not newer and met[key] <= sum(row["choice"] == one.choice for row in earlier):
            tally.known += 1
            continue
        if newer:
            labels.retract(db, live[0]["id"])
            tally.changed += 1
        elif live and one.created_at:  # the run has a later answer
            tally.known += 1
            continue
        else:
            tally.conflicting += bool(live)
        free = (row["query"] for row in same_pair if labels.live_label(db, row["query"], one.labeler) is None)
        _insert(db, one, next(free, None) or _new_query(db, one, digests))
        tally.labels += 1


def _new_query(db: Database, one: Given, digests: tuple[str, str]) -> int:
    """It is wanted by nobody: there may be no way to film it."""
    left, right = (
        scalar(db, "SELECT id FROM clips WHERE digest = ?", [digest]) or clip
        for digest, clip in zip(digests, (one.left, one.right), strict=True)
    )
    return queries.add_query(db, left, right, round_number=None, wanted=0).id


def _insert(db: Database, one: Given, query: int) -> None:
    db.execute("INSERT OR IGNORE INTO labelers (name, excluded) VALUES (?, ?)", [one.labeler, one.excluded])
    when = one.created_at or time.time()
    insert(db, "labels", query_id=query, labeler=one.labeler, choice=one.choice, created_at=when, seconds=one.seconds)
