"""Whether a stored ranking is up to date, and whether it has settled."""

import json

from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.storage import catalog, labels
from rlhp.storage.ranking import Summary, summary

SETTLED_AT = 0.95  # the rank correlation with the order before the latest labels. benchmarks/recorded.py holds it


def basis_of(db: Database, config: Config) -> str:
    outcomes = [one.outcome for one in labels.training_set(db)]
    unread = {"dataset": {"clip_seconds"}, "reward": {"max_terms"}}
    settings = config.model_dump(include={"seed", "reward", "dataset"}, exclude=unread)
    return catalog.digest_of(json.dumps([outcomes, catalog.version(db), settings]).encode())


def is_current(db: Database, config: Config) -> bool:
    stored = summary(db)
    return stored is not None and stored.complete and stored.basis == basis_of(db, config)


def is_settled(found: Summary) -> bool:
    return found.stability is not None and found.stability >= SETTLED_AT
