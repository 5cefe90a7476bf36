"""What a folder with a run.db is for."""

from typing import Literal, TypeAlias

from sqlite_utils import Database

from rlhp.config import Config, traits
from rlhp.storage import catalog, comparison

Kind: TypeAlias = Literal["preferences", "no labels", "recordings", "comparison"]


def kind_of(db: Database, config: Config) -> Kind:
    if comparison.stored(db):
        return "comparison"
    if catalog.size(db, config):
        return "recordings"
    return "preferences" if traits(config).takes_labels else "no labels"
