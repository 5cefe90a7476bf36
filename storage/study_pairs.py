"""The pairs of a study: those with a known answer, those of a fixed table, and the places that are left on each."""

import time
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from typing import Literal, NamedTuple

from sqlite_utils import Database

from rlhp.config.schema import StudySettings
from rlhp.storage import labels
from rlhp.storage.database import scalar, transaction
from rlhp.types import Choice

ANSWERS: dict[str, tuple[Choice, ...]] = {"practice": ("left", "right", "tie"), "check": ("left", "right")}


@dataclass(frozen=True)
class StudyPair:
    query_id: int
    use: Literal["fixed", "practice", "check"]
    answer: Choice | None = None  # in the query's terms
    explanation: str = ""


class Open(NamedTuple):
    query_id: int
    left_clip: int
    right_clip: int
    free: int  # raters that it still needs
    held: int  # of those places, in someone's hand


def store(db: Database, pair: StudyPair) -> None:
    with transaction(db):
        db.execute("INSERT OR REPLACE INTO study_pairs VALUES (?, ?, ?, ?, 0)", astuple(pair))
        _judge_again(db)


def follow(db: Database, query_id: int, choice: Choice) -> bool:
    """The owner has changed their mind about that pair. Whether it is known, and now has that as its right answer."""
    pair = known(db).get(query_id)
    if not pair or choice not in ANSWERS[pair.use] or choice == pair.answer:
        return False
    store(db, replace(pair, answer=choice))
    return True


def remove(db: Database, query_id: int, *, forgive: bool = False) -> None:
    with transaction(db):
        db.execute("DELETE FROM study_pairs WHERE query_id = ?", [query_id])
        if forgive:
            db.execute("UPDATE responses SET expected = NULL WHERE use = 'check' AND query_id = ?", [query_id])


def _judge_again(db: Database) -> None:
    """A check has one right answer, also for those who met it earlier."""
    db.execute(
        """UPDATE responses SET expected = answer FROM study_pairs known
           WHERE known.query_id = responses.query_id AND known.use = 'check' AND responses.use = 'check'"""
    )


def store_table(db: Database, pairs: Iterable[StudyPair]) -> None:
    """In place of the last table's. What the owner has made of a pair since stays."""
    with transaction(db):
        db.execute("DELETE FROM study_pairs WHERE tabled")
        db.conn.executemany("INSERT OR IGNORE INTO study_pairs VALUES (?, ?, ?, ?, 1)", map(astuple, pairs))
        _judge_again(db)


def known(db: Database) -> dict[int, StudyPair]:
    """The practice pairs and the checks."""
    sql = "SELECT query_id, use, answer, explanation FROM study_pairs WHERE use != 'fixed' ORDER BY query_id"
    return {row[0]: StudyPair(*row) for row in db.execute(sql).fetchall()}


def fixed_count(db: Database) -> int:
    return int(scalar(db, "SELECT count(*) FROM study_pairs WHERE use = 'fixed'"))


def open_pairs(db: Database, study: StudySettings, *, but: str = "") -> list[Open]:
    """`but` is a participant whose own hold is not counted. A pair that the team has answered first is the team's."""
    among = (
        "id IN (SELECT query_id FROM study_pairs WHERE use = 'fixed')"
        if study.pairs
        else """(counted IS NOT NULL OR answers = 0 AND wanted > 0)
                AND id NOT IN (SELECT query_id FROM study_pairs WHERE use != 'fixed')"""
    )
    sql = f"""SELECT id, left_clip, right_clip, :raters - coalesce(counted, 0) AS free, coalesce(held, 0) FROM queries
        LEFT JOIN (SELECT query_id, sum(participant NOT IN (SELECT name FROM labelers WHERE excluded)) AS counted
                   FROM responses WHERE use = 'pair' GROUP BY 1) rated ON rated.query_id = id
        LEFT JOIN (SELECT query_id, count(*) AS held FROM (
                       SELECT query_id FROM holds WHERE expires_at > :now AND participant != :but
                       UNION ALL SELECT query_id FROM leases WHERE expires_at > :now
                   ) GROUP BY 1) holding ON holding.query_id = id
        WHERE free > 0 AND {among}"""
    return list(map(Open._make, db.execute(sql, {"raters": study.raters, "now": time.time(), "but": but}).fetchall()))


def unplanned(db: Database, study: StudySettings, found: Iterable[Open], *, budget: int) -> int:
    """The answers of the budget for which no pair has been chosen yet."""
    return 0 if study.pairs else max(budget - labels.totals(db)[0] - sum(one.free for one in found), 0)
