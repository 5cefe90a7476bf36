"""What a run's last round learned from, and how its step budget has grown."""

from dataclasses import asdict, dataclass, field
from typing import Any

from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.storage import rounds
from rlhp.storage.database import get_meta, set_meta
from rlhp.storage.upgrades import records


@dataclass(frozen=True)
class Basis:
    """What the last round learned from."""

    labels: list[int]  # each one's outcome
    planned: int  # the number of labels that the run was to end with
    settings: dict[str, Any]
    marks: list[int] = field(default_factory=list)


def store_basis(db: Database, basis: Basis) -> None:
    set_meta(db, "basis", asdict(basis))


def stored_basis(db: Database, config: Config) -> Basis | None:
    """None before the first round."""
    last = rounds.last_round(db)
    return Basis(**(get_meta(db, "basis") or records.basis(db, config, last))) if last else None


@dataclass(frozen=True)
class Growth:
    chosen: int  # the step budget as someone last set it
    steps: int
    steps_before: int = 0
    after_round: int | None = None


def growth(db: Database, config: Config) -> Growth | None:
    """How the step budget came to be what it is, if nobody chose it."""
    stored = get_meta(db, "growth")
    return Growth(**stored) if stored and stored["steps"] == config.steps != stored["chosen"] else None


def store_growth(db: Database, grown: Growth) -> None:
    set_meta(db, "growth", asdict(grown))
