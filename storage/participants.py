"""A study's participants: what each has agreed to and done, and the pair that each has in hand."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import Literal, TypeAlias

from sqlite_utils import Database

from rlhp.storage import team
from rlhp.storage.database import rows, scalar, transaction
from rlhp.types import Choice

Happening: TypeAlias = Literal["consented", "instructed", "finished", "withdrew"]
Use: TypeAlias = Literal["pair", "practice", "check"]


@dataclass(frozen=True)
class Event:
    participant: str
    event: Happening
    detail: str  # the text that they agreed to, the numbers that they were told, or their completion code
    at: float


@dataclass(frozen=True)
class Response:
    """That to a "pair" is a label too. The choices are in the query's terms."""

    participant: str
    query_id: int
    use: Use
    choice: Choice
    expected: Choice | None  # None: it has no right answer, or no longer
    swapped: bool
    seconds: float
    reason: str
    at: float


@dataclass(frozen=True)
class Hold:
    """While it lasts, it also keeps room for the rest of their quota."""

    participant: str
    query_id: int | None  # None: they are reading, or waiting for one
    use: Use
    since: float
    expires_at: float


def add_events(db: Database, events: Iterable[Event]) -> None:
    """Each happens to a participant once."""
    with transaction(db):
        for one in events:
            team.note_name(db, one.participant)
            sql = "INSERT OR IGNORE INTO study_events (participant, event, detail, at) VALUES (?, ?, ?, ?)"
            db.execute(sql, astuple(one))


def events(db: Database, name: str | None = None) -> list[Event]:
    sql = f"SELECT participant, event, detail, at FROM study_events {'WHERE participant = ?' * bool(name)} ORDER BY id"
    return [Event(*row) for row in db.execute(sql, [name] * bool(name)).fetchall()]


def every(db: Database) -> dict[str, dict[Happening, Event]]:
    found: dict[str, dict[Happening, Event]] = defaultdict(dict)
    for one in events(db):
        found[one.participant][one.event] = one
    return dict(found)


def count(db: Database) -> int:
    return int(scalar(db, "SELECT count(*) FROM study_events WHERE event = 'consented'"))


def withdrawn(db: Database) -> set[str]:
    return {name for (name,) in db.execute(team.WITHDRAWN).fetchall()}


def add_response(db: Database, response: Response) -> None:
    columns = ", ".join(vars(response))
    db.execute(f"INSERT INTO responses ({columns}) VALUES ({', '.join('?' * len(vars(response)))})", astuple(response))


def responses(db: Database) -> list[Response]:
    sql = f"SELECT {', '.join(Response.__dataclass_fields__)} FROM responses ORDER BY id"
    return [Response(**row) for row in rows(db, sql)]


def answered(db: Database, name: str) -> dict[int, Use]:
    return dict(db.execute("SELECT query_id, use FROM responses WHERE participant = ?", [name]).fetchall())


def known_clips(db: Database) -> set[int]:
    """Those of the practice pairs and checks that have been answered."""
    sql = "SELECT left_clip, right_clip FROM queries WHERE id IN (SELECT query_id FROM responses WHERE use != 'pair')"
    return {clip for row in db.execute(sql).fetchall() for clip in row}


def reason_for(db: Database, query_id: int, name: str) -> str:
    return scalar(db, "SELECT reason FROM responses WHERE query_id = ? AND participant = ?", [query_id, name]) or ""


def checks(db: Database) -> dict[str, tuple[int, int]]:
    """The attention checks that each has passed, and failed."""
    sql = """SELECT participant, sum(choice = expected), sum(choice != expected) FROM responses
             WHERE use = 'check' AND expected IS NOT NULL GROUP BY 1"""
    return {name: (passed, failed) for name, passed, failed in db.execute(sql).fetchall()}


def results_of(db: Database, query_id: int) -> tuple[int, int]:
    """How many have failed that check, and how many have been judged by it."""
    sql = "SELECT total(choice != expected), count(expected) FROM responses WHERE use = 'check' AND query_id = ?"
    failed, judged = db.execute(sql, [query_id]).fetchall()[0]
    return int(failed), judged


def hold_of(db: Database, name: str) -> Hold | None:
    """It may have expired."""
    return next((Hold(*row) for row in db.execute("SELECT * FROM holds WHERE participant = ?", [name])), None)


def store_hold(db: Database, hold: Hold) -> None:
    db.execute("INSERT OR REPLACE INTO holds VALUES (?, ?, ?, ?, ?)", astuple(hold))


def release(db: Database, name: str) -> None:
    db.execute("DELETE FROM holds WHERE participant = ?", [name])


def present(db: Database) -> list[int]:
    """For each participant who is here now, the pairs that they have answered."""
    sql = """SELECT (SELECT count(*) FROM responses WHERE participant = holds.participant AND use = 'pair')
             FROM holds WHERE expires_at > ?"""
    return [done for (done,) in db.execute(sql, [time.time()]).fetchall()]
