"""What a folder with a run.db is for."""

from sqlite_utils import Database

from rlhp.config.rules import KindName
from rlhp.config.schema import Config
from rlhp.storage.database import get_meta, set_meta
from rlhp.storage.upgrades import records


def stored_kind(db: Database, config: Config) -> KindName:
    return get_meta(db, "kind") or records.kind(db, config)


def store_kind(db: Database, kind: KindName) -> None:
    if get_meta(db, "kind") != kind:
        set_meta(db, "kind", kind)
