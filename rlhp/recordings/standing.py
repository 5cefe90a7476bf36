"""Whether a stored ranking is up to date."""

import json

from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.recordings.recorded import usable_datasets
from rlhp.storage import catalog, labels, participants, verdicts
from rlhp.storage.ranking import summary


def basis_of(db: Database, config: Config) -> str:
    outcomes = [one.outcome for one in labels.training_set(db)]
    unread = {"dataset": {"clip_seconds"}, "reward": {"max_terms", "off", "keep_task", "observations", "terms"}}
    settings = config.model_dump(include={"seed", "reward", "dataset"}, exclude=unread)
    if (told := [config.reward.observations, config.reward.terms, config.observation_names]) != [None, [], []]:
        settings["told"] = told
    judged = *sorted(verdicts.standing(db).items()), *participants.checks(db).items()
    others = *judged, *(one.root for one in usable_datasets(db)[1])
    return catalog.digest_of(json.dumps([outcomes, catalog.version(db), settings, *others]).encode())


def is_current(db: Database, config: Config) -> bool:
    stored = summary(db)
    return stored is not None and stored.complete and stored.basis == basis_of(db, config)
