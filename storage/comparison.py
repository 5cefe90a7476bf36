"""A comparison of two agents. Its folder is laid out as a run's, so the same page serves it, but it trains nothing.

Only the table `sides` says whose clip is whose, and only the result is read from it.
"""

import shlex
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

from sqlite_utils import Database

from rlhp import win_rate
from rlhp.storage.database import get_meta, insert, set_meta

KEY = "comparison"


@dataclass(frozen=True)
class Contender:
    name: str  # its SOURCE, as it was typed
    place: str  # the same from any folder
    digest: str  # of its weights
    steps: int | None  # that it had trained, if rlhp trained it


@dataclass(frozen=True)
class Contest:
    first: Contender
    second: Contender
    stochastic: bool

    def arguments(self, folder: Path) -> list[str]:
        """Of the command that goes on with it."""
        return ["compare", str(folder), self.first.place, self.second.place]

    def command(self, folder: Path) -> str:
        return shlex.join(["rlhp", *self.arguments(folder)])


def store(db: Database, contest: Contest) -> None:
    set_meta(db, KEY, asdict(contest))


def stored(db: Database) -> Contest | None:
    """None in a run."""
    found = get_meta(db, KEY)
    return found and Contest(Contender(**found["first"]), Contender(**found["second"]), found["stochastic"])


def note_sides(db: Database, query_id: int, *, first_is_left: bool) -> None:
    insert(db, "sides", query_id=query_id, first_is_left=first_is_left)


@dataclass(frozen=True)
class Record:
    """The first agent's."""

    wins: int
    ties: int
    losses: int

    @classmethod
    def of(cls, outcomes: list[float]) -> "Record":
        counts = Counter(outcomes)
        return cls(counts[1], counts[0.5], counts[0])

    @property
    def labels(self) -> int:
        return self.wins + self.ties + self.losses


@dataclass(frozen=True)
class Result:
    contest: Contest
    win_rate: float | None  # of the first agent, a tie counting half
    interval: tuple[float, float]
    record: Record
    labelers: dict[str, Record]

    @property
    def winner(self) -> Contender | None:
        low, high = self.interval
        return self.contest.first if low > 0.5 else self.contest.second if high < 0.5 else None

    @property
    def verdict(self) -> str:
        if self.winner:
            return f"{self.winner.name} is better. You may stop here: the interval holds whenever you do."
        return "Neither is clearly better so far." if self.record.labels else "There are no answers yet."


def result(db: Database, contest: Contest) -> Result:
    """A pair that several people answered counts once, as their mean: they saw the same two episodes."""
    sql = """SELECT query_id, labeler, CASE WHEN first_is_left THEN p_left ELSE 1 - p_left END
             FROM training_labels JOIN sides USING (query_id) ORDER BY labeler"""
    answers, by_pair, by_labeler = db.execute(sql).fetchall(), defaultdict(list), defaultdict(list)
    for query_id, labeler, outcome in answers:
        by_pair[query_id].append(outcome)
        by_labeler[labeler].append(outcome)
    outcomes = list(map(fmean, by_pair.values()))
    return Result(
        contest,
        fmean(outcomes) if outcomes else None,
        win_rate.interval(outcomes),
        Record.of([outcome for *_, outcome in answers]),
        {name: Record.of(own) for name, own in by_labeler.items()},
    )
