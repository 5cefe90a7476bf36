"""Who labels, and how each of them does."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from sqlite_utils import Database

from rlhp.reliability import Reliability
from rlhp.storage.database import get_meta, insert, rows, scalar, set_meta, transaction
from rlhp.storage.history import SAME_MOMENT, Decision

WITHDRAWN = "SELECT participant FROM study_events WHERE event = 'withdrew'"


@dataclass(frozen=True)
class Labeler:
    """The counts are of their own answers, whatever others have done with them."""

    name: str
    excluded: bool
    left: int  # on their screen
    right: int
    ties: int
    skips: int
    overruled: int  # corrected or retracted by someone else
    median_seconds: float | None

    @property
    def labels(self) -> int:
        return self.left + self.right + self.ties


def note_name(db: Database, name: str) -> None:
    with transaction(db):
        db.table("labelers").insert({"name": name}, ignore=True)


def is_excluded(db: Database, name: str) -> bool:
    return bool(scalar(db, "SELECT excluded FROM labelers WHERE name = ?", [name]))


def excluded(db: Database) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM labelers WHERE excluded").fetchall()}


def set_excluded(db: Database, name: str, excluded: bool, *, by: str | None = None) -> None:
    with transaction(db):
        latest = scalar(db, "SELECT coalesce(max(at), 0) FROM decisions WHERE labeler = ?", [name])
        add_decisions(db, [(name, Decision(not excluded, by, max(time.time(), latest + 2 * SAME_MOMENT)))])


def decisions(db: Database) -> list[tuple[str, Decision]]:
    """Each time that a labeler was left out or put back, oldest first."""
    sql = "SELECT labeler, keeps, by, at FROM decisions WHERE label_id IS NULL ORDER BY at"
    return [(name, Decision(bool(keeps), by, at)) for name, keeps, by, at in db.execute(sql).fetchall()]


def add_decisions(db: Database, made: Iterable[tuple[str, Decision]]) -> None:
    """Store those that the run lacks, and let the latest on each labeler hold. Whoever has withdrawn stays out."""
    with transaction(db):
        known = set(decisions(db))
        for name, one in made:
            if (name, one) not in known:
                note_name(db, name)
                insert(db, "decisions", labeler=name, keeps=one.keeps, by=one.by, at=one.at)
        gone = {name for (name,) in db.execute(WITHDRAWN)}
        for name, one in dict(decisions(db)).items():
            sql = "UPDATE labelers SET excluded = ?2 WHERE name = ?1 AND excluded != ?2"
            db.execute(sql, [name, name in gone or not one.keeps])


def has_say_here(db: Database, name: str) -> bool:
    """Whether they have answered in this run, or been left out or put back in it."""
    sql = """SELECT EXISTS (SELECT 1 FROM labels WHERE labeler = ?1 AND NOT imported)
                 OR EXISTS (SELECT 1 FROM decisions WHERE label_id IS NULL AND labeler = ?1)"""
    return bool(scalar(db, sql, [name]))


def training_counts(db: Database) -> dict[str, int]:
    return dict(db.execute("SELECT labeler, count(*) FROM training_labels GROUP BY 1 ORDER BY 1").fetchall())


def names(db: Database) -> list[str]:
    sql = "SELECT name FROM labelers WHERE EXISTS (SELECT 1 FROM labels WHERE labeler = name) ORDER BY name"
    return [name for (name,) in db.execute(sql).fetchall()]


def every_name(db: Database) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM labelers ORDER BY rowid").fetchall()]


def reliabilities(db: Database) -> dict[str, Reliability]:
    """As the last fit found them."""
    return {name: Reliability(**one) for name, one in get_meta(db, "reliability", {}).items()}


def store_reliabilities(db: Database, found: dict[str, Reliability]) -> None:
    if found != reliabilities(db):
        set_meta(db, "reliability", {name: vars(one) for name, one in found.items()})


def labelers(db: Database) -> list[Labeler]:
    times = defaultdict(list)
    sql = "SELECT labeler, seconds FROM labels WHERE own AND seconds IS NOT NULL"
    for name, seconds in db.execute(sql).fetchall():
        times[name].append(seconds)
    counts = rows(
        db,
        """SELECT name, excluded, sum(choice = iif(swapped, 'right', 'left')) AS left,
                  sum(choice = iif(swapped, 'left', 'right')) AS right,
                  sum(choice = 'tie') AS ties, sum(choice = 'skip') AS skips, count(retracted_at) AS overruled
           FROM labelers JOIN labels ON labeler = name WHERE own GROUP BY name ORDER BY name""",
    )
    return [
        Labeler(**row, median_seconds=statistics.median(times[row["name"]]) if times[row["name"]] else None)
        for row in counts
    ]


def shared_answers(db: Database) -> list[dict[str, str]]:
    """For each query that several people answered, each one's own choice. A skip, or a withdrawn answer, is none."""
    by_query: dict[int, dict[str, str]] = defaultdict(dict)
    sql = f"""SELECT query_id, labeler, choice FROM labels WHERE own AND choice != 'skip'
             AND labeler NOT IN ({WITHDRAWN})
             AND query_id IN (SELECT query_id FROM labels GROUP BY 1 HAVING count(*) > 1)"""
    for query_id, name, choice in db.execute(sql).fetchall():
        by_query[query_id][name] = choice
    return [answers for answers in by_query.values() if len(answers) > 1]


def label_times(db: Database) -> list[float]:
    sql = "SELECT created_at FROM training_labels JOIN labels ON labels.id = label_id ORDER BY created_at"
    return [when for (when,) in db.execute(sql).fetchall()]
