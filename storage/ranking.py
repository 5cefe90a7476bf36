"""The latest ranking of a run's recorded episodes, as the page, `rlhp score` and an export all show it."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass

import numpy as np
from sqlite_utils import Database

from rlhp.config import Config
from rlhp.storage import catalog, labels
from rlhp.storage.catalog import EpisodeName
from rlhp.storage.database import get_meta, set_meta, transaction

SETTLED_AT = 0.95  # the rank correlation with the order before the latest labels. benchmarks/recorded.py holds it
READS = {"states": "states and actions", "video": "video", "both": "states, actions and video"}
EVERY_PAIR_ASKED = "Finished: every pair has been asked."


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

    @property
    def omissions(self) -> list[str]:
        remarks = {
            "Episodes that are not ranked, since they have no video that can be read": self.unranked,
            "Labels that are not used, since a video is gone and was not read with these settings": self.unused,
        }
        return [f"{remark}: {count:,}." for remark, count in remarks.items() if count]

    @property
    def settled(self) -> bool:
        return self.stability is not None and self.stability >= SETTLED_AT

    @property
    def how_accurate(self) -> str:
        if self.accuracy is None or self.length_accuracy is None:
            return "The accuracy is unknown: that takes two pairs or more, and one that is not a tie."
        return (
            f"From {READS[self.reads]}, the reward predicts {self.accuracy:.0%} of held-out labels. "
            f"Episode length alone predicts {self.length_accuracy:.0%}."
        )

    @property
    def verdict(self) -> str:
        if self.stability is None:
            return "It is too early to tell whether more labels would change the order."
        moved = f"the order before the last {self.latest} has a rank correlation of {self.stability:.2f} with this one"
        if self.settled:
            return f"More labels have stopped changing the order: {moved}."
        return f"Labels are still changing the order: {moved}."


def basis_of(db: Database, config: Config) -> str:
    lessons = [one.lesson for one in labels.training_set(db)]
    unread = {"dataset": {"clip_seconds"}, "reward": {"max_terms"}}
    settings = config.model_dump(include={"seed", "reward", "dataset"}, exclude=unread)
    return catalog.digest_of(json.dumps([lessons, catalog.version(db), settings]).encode())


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


def is_current(db: Database, config: Config) -> bool:
    stored = summary(db)
    return stored is not None and stored.complete and stored.basis == basis_of(db, config)


def worst_first(db: Database, *, offset: int = 0, limit: int = -1) -> list[Ranked]:
    found = db.execute("SELECT * FROM ranking ORDER BY score, rowid LIMIT ? OFFSET ?", [limit, offset]).fetchall()
    return [
        Ranked(key, json.loads(name), task, steps, score, std, bool(video), np.frombuffer(curve, "<f4").tolist())
        for key, name, task, steps, score, std, video, curve in found
    ]


def has_video(db: Database, key: str) -> bool:
    return bool(db.table("ranking").count_where("key = ? AND has_video", [key]))
