"""What the answers of a comparison come to."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import fmean

from sqlite_utils import Database

from rlhp.comparing import win_rate
from rlhp.runs.progress import Verdict
from rlhp.storage import comparison
from rlhp.storage.comparison import ComparedAgent, ComparedAgents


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
    agents: ComparedAgents
    win_rate: float | None  # of the first agent, a tie counting half
    interval: tuple[float, float]
    record: Record
    labelers: dict[str, Record]

    @property
    def winner(self) -> ComparedAgent | None:
        low, high = self.interval
        return self.agents.first if low > 0.5 else self.agents.second if high < 0.5 else None

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.winner.name if self.winner else None, self.record.labels)


def result(db: Database) -> Result:
    """A pair that several people answered counts once, as their mean: they saw the same two episodes."""
    answers, by_pair, by_labeler = comparison.outcomes(db), defaultdict(list), defaultdict(list)
    for query_id, labeler, outcome in answers:
        by_pair[query_id].append(outcome)
        by_labeler[labeler].append(outcome)
    outcomes = list(map(fmean, by_pair.values()))
    return Result(
        comparison.agents(db),
        fmean(outcomes) if outcomes else None,
        win_rate.interval(outcomes),
        Record.of([outcome for *_, outcome in answers]),
        {name: Record.of(own) for name, own in by_labeler.items()},
    )
