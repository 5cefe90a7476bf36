"""Who labels, and how each of them does."""

import statistics
from collections import defaultdict
from dataclasses import dataclass

from sqlite_utils import Database

from rlhp.storage.database import rows, scalar


@dataclass(frozen=True)
class Labeler:
    name: str
    excluded: bool
    left: int
    right: int
    ties: int
    skips: int
    median_seconds: float | None

    @property
    def labels(self) -> int:
        return self.left + self.right + self.ties


def is_owners_name(db: Database, name: str) -> bool:
    return bool(scalar(db, "SELECT owner FROM labelers WHERE name = ?", [name]))


def note_owner(db: Database, name: str) -> None:
    """Reserve a new name for the owner's link. A name that a labeler already uses stays theirs."""
    if scalar(db, "SELECT 1 FROM labelers WHERE name = ?", [name]) is None:
        db.execute("INSERT OR IGNORE INTO labelers (name, owner) VALUES (?, 1)", [name])


def known_spelling(db: Database, name: str) -> str:
    """`ada` is the `Ada` who has labeled before."""
    known = [found for (found,) in db.execute("SELECT name FROM labelers ORDER BY rowid").fetchall()]
    return name if name in known else next((found for found in known if found.casefold() == name.casefold()), name)


def set_excluded(db: Database, name: str, excluded: bool) -> None:
    db.execute("UPDATE labelers SET excluded = ? WHERE name = ?", [excluded, name])


def names(db: Database) -> list[str]:
    sql = "SELECT name FROM labelers WHERE EXISTS (SELECT 1 FROM labels WHERE labeler = name) ORDER BY name"
    return [name for (name,) in db.execute(sql).fetchall()]


def labelers(db: Database) -> list[Labeler]:
    times = defaultdict(list)
    sql = "SELECT labeler, seconds FROM labels WHERE retracted_at IS NULL AND seconds IS NOT NULL"
    for name, seconds in db.execute(sql).fetchall():
        times[name].append(seconds)
    counts = rows(
        db,
        """SELECT name, excluded, sum(choice = 'left') AS left, sum(choice = 'right') AS right,
                  sum(choice = 'tie') AS ties, sum(choice = 'skip') AS skips
           FROM labelers JOIN labels ON labeler = name WHERE retracted_at IS NULL GROUP BY name ORDER BY name""",
    )
    return [
        Labeler(**row, median_seconds=statistics.median(times[row["name"]]) if times[row["name"]] else None)
        for row in counts
    ]


def shared_answers(db: Database) -> list[dict[str, str]]:
    """For each query that several people answered, each one's choice. A skip is no answer."""
    by_query: dict[int, dict[str, str]] = defaultdict(dict)
    sql = """SELECT query_id, labeler, choice FROM labels JOIN queries ON queries.id = query_id
             WHERE answers > 1 AND retracted_at IS NULL AND choice != 'skip'"""
    for query_id, name, choice in db.execute(sql).fetchall():
        by_query[query_id][name] = choice
    return [answers for answers in by_query.values() if len(answers) > 1]


def label_times(db: Database) -> list[float]:
    sql = "SELECT created_at FROM labels WHERE retracted_at IS NULL AND choice != 'skip' ORDER BY created_at"
    return [when for (when,) in db.execute(sql).fetchall()]
