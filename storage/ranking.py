"""The latest ranking of a run's recorded episodes, as the page, `rlhp score` and an export all show it."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass

import numpy as np
from sqlite_utils import Database

from rlhp.storage.catalog import EpisodeName
from rlhp.storage.database import get_meta, set_meta, transaction


@dataclass(frozen=True)
class Ranked:
    key: str
    name: EpisodeName
    task: str
    steps: int
    score: float  # in log-odds, against the mean of the episodes of its task
    std: float
    has_video: bool
    curve: list[float]  # the reward at evenly spaced steps


@dataclass(frozen=True)
class Summary:
    basis: str  # what it was worked out from
    labels: int
    episodes: int  # that were ranked
    complete: bool  # False: others were still being read
    reads: str  # "states", "video" or "both"
    accuracy: float | None  # on decisive labels that the fit had not seen
    length_accuracy: float | None  # of the episodes' lengths alone, on the same labels
    stability: float | None  # the rank correlation with the order before the latest labels
    latest: int  # the number of those
    unreadable: int  # videos, which may yet come back
    unranked: int  # episodes, of which the reward could read nothing
    unused: int  # labels, on such episodes or on ones that are gone


def store(db: Database, summary: Summary | None, ranked: Iterable[Ranked]) -> None:
    rows = [
        (one.key, json.dumps(one.name), one.task, one.steps, one.score, one.std, one.has_video, _packed(one.curve))
        for one in ranked
    ]
    with transaction(db):
        db.table("ranking").delete_where()
        db.conn.executemany("INSERT INTO ranking VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
        set_meta(db, "ranking", summary and asdict(summary))


def _packed(curve: list[float]) -> bytes:
    return np.asarray(curve, "<f4").tobytes()


def summary(db: Database) -> Summary | None:
    stored = get_meta(db, "ranking")
    return stored and Summary(**stored)


def worst_first(db: Database, *, offset: int = 0, limit: int = -1) -> list[Ranked]:
    found = db.execute("SELECT * FROM ranking ORDER BY score, rowid LIMIT ? OFFSET ?", [limit, offset]).fetchall()
    return [
        Ranked(key, json.loads(name), task, steps, score, std, bool(video), np.frombuffer(curve, "<f4").tolist())
        for key, name, task, steps, score, std, video, curve in found
    ]


def has_video(db: Database, key: str) -> bool:
    return bool(db.table("ranking").count_where("key = ? AND has_video", [key]))
