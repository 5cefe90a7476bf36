"""What a run's newest reward pays for. Whoever fits the reward stores this."""

import hashlib
import json
from dataclasses import dataclass, field

from pydantic import TypeAdapter
from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.storage import environment, labels, marks
from rlhp.storage.database import get_meta, set_meta


@dataclass(frozen=True)
class Explained:
    name: str
    weight: float  # the reward for each unit of its quantity
    low: float | None  # of its 95% interval. None where the reward has one estimate only
    high: float | None
    share: float  # of the reward's variance between clips
    code: str = ""  # for `reward.off`, where it can be switched off
    points: list[tuple[float, float]] = field(default_factory=list)  # its quantity and the reward, in some clips
    highest: int | str | None = None  # the clips, or the recorded episodes, that it pays the most and the least
    lowest: int | str | None = None


@dataclass(frozen=True)
class Explanation:
    terms: list[Explained]  # largest share first
    unexplained: float
    off: dict[str, str] = field(default_factory=dict)  # the names of the terms that are switched off, by their codes
    basis: str = ""  # what the reward was fitted to
    names: list[str] = field(default_factory=list)  # of the observation's numbers


EXPLANATION = TypeAdapter(Explanation)


def basis_of(db: Database, config: Config) -> str:
    given = [one.outcome for one in labels.training_set(db)], marks.training_ids(db)
    return basis_from(*given, config)


def basis_from(outcomes: list[int], marked: list[int], config: Config) -> str:
    content = json.dumps([outcomes, marked, config.reward.model_dump()])
    return hashlib.blake2b(content.encode(), digest_size=8).hexdigest()


def store(db: Database, found: Explanation | None) -> None:
    set_meta(db, "explanation", found and EXPLANATION.dump_python(found))


def stored(db: Database) -> Explanation | None:
    found = get_meta(db, "explanation")
    return found and EXPLANATION.validate_python(found)


def is_current(db: Database, config: Config) -> bool:
    found = stored(db)
    return found is not None and (found.basis, found.names) == (basis_of(db, config), environment.names(db, config))
