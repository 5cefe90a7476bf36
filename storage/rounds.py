"""What the trainer stores about its own work: rounds, highlights and its heartbeat. And what is asked of it."""

import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from sqlite_utils import Database

from rlhp.activities import Activity
from rlhp.storage.database import get_meta, insert, rows, set_meta, transaction


@dataclass(frozen=True)
class Round:
    number: int
    steps: int
    labels: int
    label_digest: str
    learned_return: float | None
    true_return: float | None
    showcase: int | None = None
    created_at: float = field(default_factory=time.time)
    showcase_return: float | None = None  # by the latest reward model, so that stages can be compared

    @property
    def metrics(self) -> dict[str, float | None]:
        returns = {"learned_return": self.learned_return, "true_return": self.true_return}
        return {"round": self.number, "steps": self.steps, "labels": self.labels, **returns}


@dataclass(frozen=True)
class Stage(Round):
    """A round that has an episode to show."""

    showcase: int = field(kw_only=True)


@dataclass(frozen=True)
class Highlight:
    kind: str  # "best", "worst" or "latest"
    clip: int
    rewards: list[float]
    spread: list[float]


def add_round(db: Database, finished: Round) -> None:
    """Inserting the row is what commits the round's checkpoint."""
    insert(db, "rounds", **asdict(finished))


def go_on_from(db: Database, number: int, steps: int) -> None:
    """Make this the last round: its checkpoint is the newest that can be read."""
    with transaction(db):
        db.table("rounds").delete_where("number > ?", [number])
        if number and not db.table("rounds").count_where("number = ?", [number]):
            add_round(db, Round(number, steps, 0, "", None, None))


def all_rounds(db: Database) -> list[Round]:
    return [Round(**row) for row in rows(db, "SELECT * FROM rounds ORDER BY number")]


def last_round(db: Database) -> Round | None:
    found = rows(db, "SELECT * FROM rounds ORDER BY number DESC LIMIT 1")
    return Round(**found[0]) if found else None


def first_to_reach(db: Database, steps: int) -> Round:
    return Round(**rows(db, "SELECT * FROM rounds WHERE steps >= ? ORDER BY number LIMIT 1", [steps])[0])


def showcases(db: Database) -> list[Stage]:
    """Oldest first."""
    sql = "SELECT * FROM rounds WHERE showcase IS NOT NULL ORDER BY number"
    return [Stage(**row) for row in rows(db, sql)]


def set_showcase(db: Database, number: int, clip_id: int | None) -> None:
    db.execute("UPDATE rounds SET showcase = ? WHERE number = ?", [clip_id, number])


def set_showcase_returns(db: Database, returns: Mapping[int, float]) -> None:
    with transaction(db):
        db.execute("UPDATE rounds SET showcase_return = NULL WHERE showcase_return IS NOT NULL")
        db.conn.executemany("UPDATE rounds SET showcase_return = ?2 WHERE number = ?1", returns.items())


def set_highlights(db: Database, found: Iterable[Highlight]) -> None:
    with transaction(db):
        db.table("highlights").delete_where()
        for one in found:
            curves = {"rewards": json.dumps(one.rewards), "spread": json.dumps(one.spread)}
            insert(db, "highlights", kind=one.kind, clip=one.clip, **curves)


def highlights(db: Database) -> list[Highlight]:
    found = db.execute("SELECT kind, clip, rewards, spread FROM highlights ORDER BY rowid").fetchall()
    return [Highlight(kind, clip, json.loads(mean), json.loads(spread)) for kind, clip, mean, spread in found]


class Beat(NamedTuple):
    """What a run's session last said of itself."""

    activity: Activity = "not running"
    steps: int = 0
    number: int = 0  # of the round, or of the labels that it waits for
    detail: str = ""  # an error's message


def beat(db: Database, now: Beat) -> None:
    with transaction(db):
        db.table("heartbeat").insert({"id": 1, **now._asdict()}, replace=True)


def last_beat(db: Database) -> Beat:
    found = rows(db, "SELECT activity, steps, number, detail FROM heartbeat")
    return Beat(**found[0]) if found else Beat()


def ask_to_stop(db: Database, stop: bool = True) -> None:
    """Whichever process the trainer is, it saves its round and ends."""
    set_meta(db, "stop", stop)


def is_asked_to_stop(db: Database) -> bool:
    return bool(get_meta(db, "stop"))


def set_paused(db: Database, paused: bool) -> None:
    set_meta(db, "paused", paused)


def is_paused(db: Database) -> bool:
    return bool(get_meta(db, "paused"))
