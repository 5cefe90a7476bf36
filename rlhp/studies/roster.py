"""How each participant has done, and whom to pay."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, Literal

from sqlite_utils import Database

from rlhp.accuracy import leaning
from rlhp.exchange.dates import written_time
from rlhp.reliability import FEWEST, Reliability
from rlhp.runs import weighing
from rlhp.storage import labels, participants, team
from rlhp.storage.participants import Event, Happening, Response

Status = Literal["withdrew", "finished", "unfinished"]
HURRIED = 0.4  # of everybody's median time
FAILED = "failed checks"
COLUMNS = (
    *("labeler", "status", "pay", "code", "flags", "answers", "checks", "checks_failed", "median_seconds"),
    *("chose_left", "reliability", "weight", "excluded", "consented_at", "finished_at"),
)


@dataclass(frozen=True)
class Record:
    name: str
    events: dict[Happening, Event]
    excluded: bool
    answers: int  # to pairs that are neither practice nor checks. The time and the sides are of those too
    checks: int
    checks_failed: int
    median_seconds: float | None
    left: int  # on their screen
    decisive: int
    reliability: Reliability | None
    is_hurried: bool

    @property
    def status(self) -> Status:
        return status_of(self.events)

    @property
    def flags(self) -> list[str]:
        """One slip among several checks is no failure."""
        habit, side = self.reliability.habit if self.reliability else "careful", leaning(self.left, self.decisive)
        failed = self.checks_failed >= min(2, self.checks) > 0
        found = FAILED * failed, habit * (habit != "careful"), "hurried" * self.is_hurried, side and f"leans {side}"
        return list(filter(None, found))

    @property
    def pay(self) -> Literal["yes", "review", "no"]:
        """It goes by what they did, and never by how far they agree with others."""
        return "no" if "finished" not in self.events else "review" if FAILED in self.flags else "yes"

    def row(self) -> dict[str, Any]:
        finished, own = self.events.get("finished"), self.reliability
        return {key: getattr(self, key, None) for key in COLUMNS} | {
            "labeler": self.name,
            "code": finished and finished.detail,
            "flags": ", ".join(self.flags),
            "chose_left": round(self.left / self.decisive, 3) if self.decisive else None,
            "reliability": round(own.agrees / own.count, 3) if own and own.count >= FEWEST else None,
            "weight": 0 if self.excluded else own.weight if own else 1,
            "excluded": int(self.excluded),
            "consented_at": written_time(self.events["consented"].at),
            "finished_at": finished and written_time(finished.at),
        }


def status_of(events: Container[Happening]) -> Status:
    return "withdrew" if "withdrew" in events else "finished" if "finished" in events else "unfinished"


def reliabilities(db: Database) -> dict[str, Reliability]:
    """As of the last fit. Where nothing has been fitted, as in a comparison, from shared pairs and checks alone."""
    return team.reliabilities(db) or weighing.reliabilities(db, labels.training_set(db))


def roster(db: Database, found: dict[str, Reliability] | None = None) -> list[Record]:
    given: dict[str, list[Response]] = defaultdict(list)
    for one in participants.responses(db):
        given[one.participant] += [one] * (one.use == "pair")
    times = {name: round(statistics.median(one.seconds for one in own), 2) for name, own in given.items() if own}
    usual, checks = statistics.median(times.values()) if times else 0, participants.checks(db)
    excluded, found, records = team.excluded(db), reliabilities(db) if found is None else found, []
    for name, events in participants.every(db).items():
        sides = Counter((one.choice == "left") != one.swapped for one in given[name] if one.choice != "tie")
        (passed, failed), answers = checks.get(name, (0, 0)), len(given[name])
        habits = times.get(name), sides[True], sides.total(), found.get(name), times.get(name, usual) < HURRIED * usual
        records.append(Record(name, events, name in excluded, answers, passed + failed, failed, *habits))
    return records
