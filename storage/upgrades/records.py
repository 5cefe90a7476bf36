"""What a run of an older format did not store, worked out from what it did."""

from typing import Any

from sqlite_utils import Database

from rlhp.config.merging import flatten
from rlhp.config.rules import KindName, traits
from rlhp.config.schema import Config
from rlhp.storage import labels, rounds
from rlhp.storage.database import get_meta


def kind(db: Database, config: Config) -> KindName:
    if get_meta(db, "comparison"):
        return "comparing"
    return "recordings" if get_meta(db, "episodes to rank") and not config.env else "teaching"


def basis(db: Database, config: Config, last: rounds.Round) -> dict[str, Any]:
    """Of a round of format 1, taking `config` to be unchanged since."""
    trained = rounds.first_to_reach(db, last.steps)  # any after it only fitted the reward
    given = labels.training_set(db) if traits(config).takes_labels else []
    outcomes = [one.outcome for one in given]
    if given and labels.digest(given) != trained.label_digest:
        outcomes = [0, *outcomes][: max(trained.labels, 1)]  # which it had is not known, but one at least is gone
    planned = max(len(outcomes), config.labels if last.steps < config.steps else 0)
    return {"labels": outcomes, "planned": planned, "settings": flatten(config)}
