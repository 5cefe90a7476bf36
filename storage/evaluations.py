"""What a sweep leaves in each of its runs: which trial it is, and how its last policy scored."""

from dataclasses import asdict, dataclass

from sqlite_utils import Database

from rlhp.storage import rounds
from rlhp.storage.database import get_meta, set_meta


@dataclass(frozen=True)
class StoredEvaluation:
    mean_return: float
    random_return: float
    episodes: int
    success_rate: float | None = None


def _newest(db: Database) -> list[float] | None:
    last = rounds.last_round(db)
    return [last.number, last.steps] if last else None


def store_evaluation(db: Database, score: StoredEvaluation) -> None:
    set_meta(db, "score", {"of": _newest(db), "score": asdict(score)})


def stored_evaluation(db: Database) -> StoredEvaluation | None:
    """None too if the run has trained on since."""
    stored = get_meta(db, "score")
    return StoredEvaluation(**stored["score"]) if stored and stored["of"] == _newest(db) else None


def mark_trial(db: Database, key: str) -> None:
    set_meta(db, "trial", key)


def trial_key(db: Database) -> str | None:
    return get_meta(db, "trial")
