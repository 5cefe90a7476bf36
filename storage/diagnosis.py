"""What the findings go by, beside the labels themselves. The trainer measures it, since that takes torch."""

from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from pydantic import TypeAdapter
from sqlite_utils import Database

from rlhp.storage import labels
from rlhp.storage.database import get_meta, set_meta


@dataclass(frozen=True)
class Evidence:
    """How much likelier the labels are by the reward than as coin tosses, less the cost of choosing its terms."""

    nats: float
    labels: int


@dataclass(frozen=True)
class Event:
    """Some numbers of the observation have been near a place, or one has been above or below a level, or the episode
    is after a step."""

    kind: Literal["near", "above", "below", "after"]
    entries: tuple[int, ...]
    values: tuple[float, ...]


@dataclass(frozen=True)
class Past:
    event: Event
    nats: float  # by which a flag for it would explain the labels better
    labels: int  # that the run had then
    digest: str  # of those


@dataclass(frozen=True)
class Conduct:
    """The agent's latest clips, by the reward that it trained on."""

    shortfall: float  # how far they are behind the best labelled clips: 0 is level, and 1 is as before any training
    doubt: float  # the same, by the plausible rewards that think the least of them
    novelty: float  # their distance to the nearest labelled clip, over that between labelled episodes
    basis: str


Measure = TypeVar("Measure", Evidence, Past, Conduct)
KEYS = {Evidence: "evidence", Past: "past", Conduct: "conduct"}
ADAPTERS: dict[type, TypeAdapter[Any]] = {kind: TypeAdapter(kind) for kind in KEYS}


def store(db: Database, kind: type[Measure], found: Measure | None) -> None:
    set_meta(db, KEYS[kind], found and ADAPTERS[kind].dump_python(found))


def stored(db: Database, kind: type[Measure]) -> Measure | None:
    found = get_meta(db, KEYS[kind])
    return found and ADAPTERS[kind].validate_python(found)


def current_past(db: Database) -> Past | None:
    """None once a label that it went by has been taken back."""
    past = stored(db, Past)
    return past if past and labels.digest(labels.training_set(db)[: past.labels]) == past.digest else None
