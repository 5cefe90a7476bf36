"""The latest ranking of a run's recorded episodes, as the page, `rlhp score` and an export all show it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from pydantic import TypeAdapter
from sqlite_utils import Database

from rlhp.storage import verdicts
from rlhp.storage.catalog import EpisodeName
from rlhp.storage.database import get_meta, scalar, set_meta, transaction
from rlhp.storage.verdicts import Decided

# What the answers have been shown to tell: nothing; of the episodes that were compared; or of others too.
Pattern: TypeAlias = Literal["none", "compared", "general"]
COLUMNS = "key, name, task, steps, score, std, has_video, compared, worst_chance, proposed"


@dataclass(frozen=True)
class Ranked:
    key: str
    name: EpisodeName
    task: str
    steps: int
    score: float  # in log-odds, against the mean of the episodes of its task
    std: float
    has_video: bool
    compared: int  # the labels on it
    worst_chance: float | None  # that it is in its task's worst quarter. None: the labels support no such figure
    proposed: bool  # the labels support dropping it
    verdict: Decided = "undecided"

    @property
    def drop(self) -> bool:
        return self.proposed if self.verdict == "undecided" else self.verdict == "drop"


@dataclass(frozen=True)
class Confidence:
    """How far the ranking can be trusted."""

    pattern: Pattern
    decisive: int  # labels that are no tie
    accuracy: float | None  # on labels that were predicted from earlier ones, on other episodes
    accuracy_count: int
    accuracy_interval: list[float] | None
    length_accuracy: float | None  # of the episodes' lengths alone, on the same labels
    compared: int  # episodes
    comparable: int  # episodes that people can be shown
    unplaced: int  # episodes that came after the labels, and are yet to be compared
    stability: float | None  # the rank correlation with the order before the latest labels
    settled: bool


@dataclass(frozen=True)
class Summary:
    basis: str  # what it was worked out from
    labels: int
    episodes: int  # that were ranked
    complete: bool  # False: others were still being read
    reads: str  # "states", "video" or "both"
    unreadable: int  # videos, which may yet come back
    unranked: int  # episodes, of which the reward could read nothing
    unused: int  # labels, on such episodes or on ones that are gone
    absent: tuple[str, ...] = ()  # folders that were missing, while others were not
    confidence: Confidence | None = None  # None: it has yet to be worked out


SUMMARY = TypeAdapter(Summary)


def store(db: Database, summary: Summary | None, ranked: Iterable[tuple[Ranked, np.ndarray]]) -> None:
    """Each episode comes with its rewards at evenly spaced times."""
    rows = [
        vars(one) | {"name": json.dumps(one.name), "curve": np.asarray(curve, "<f4").tobytes()} for one, curve in ranked
    ]
    values = ", ".join(f":{column}" for column in COLUMNS.split(", "))
    with transaction(db):
        db.table("ranking").delete_where()
        db.conn.executemany(f"INSERT INTO ranking ({COLUMNS}, curve) VALUES ({values}, :curve)", rows)
        set_meta(db, "ranking", summary and SUMMARY.dump_python(summary))


def summary(db: Database) -> Summary | None:
    stored = get_meta(db, "ranking")
    return stored and SUMMARY.validate_python(stored)


def worst_first(db: Database) -> list[Ranked]:
    """With the verdicts as they are now."""
    found, said = db.execute(f"SELECT {COLUMNS} FROM ranking ORDER BY score, rowid").fetchall(), verdicts.standing(db)
    return [
        Ranked(
            *(key, json.loads(name), task, steps, score, std, bool(video), compared, chance, bool(proposed)),
            verdict=said.get(key, "undecided"),
        )
        for key, name, task, steps, score, std, video, compared, chance, proposed in found
    ]


def curve(db: Database, key: str) -> list[float]:
    return np.frombuffer(scalar(db, "SELECT curve FROM ranking WHERE key = ?", [key]) or b"", "<f4").tolist()


def has_video(db: Database, key: str) -> bool:
    return bool(db.table("ranking").count_where("key = ? AND has_video", [key]))


def requested(db: Database) -> list[str]:
    """The episodes that the owner wants in the next pairs."""
    return list(get_meta(db, "episodes to compare", []))


def request(db: Database, key: str, wanted: bool = True) -> None:
    with transaction(db):
        set_meta(db, "episodes to compare", [one for one in requested(db) if one != key] + [key] * wanted)


def answers_on(db: Database, key: str) -> list[tuple[str, float, str]]:
    """For each label that trains, oldest first: the other episode, 1 for a win or 0 for a loss, and the labeler."""
    episode = "(SELECT coalesce(json_extract(excerpt, '$.episode'), digest) FROM clips WHERE id = {}_clip)"
    sql = f"""SELECT iif(one = ?1, other, one), iif(one = ?1, p_left, 1 - p_left), labeler
              FROM (SELECT {episode.format("left")} AS one, {episode.format("right")} AS other, * FROM training_labels)
              WHERE ?1 IN (one, other) ORDER BY label_id"""
    return db.execute(sql, [key]).fetchall()
