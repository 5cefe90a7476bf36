"""Where a run's settings came from: its commands, and its last push or pull."""

import contextlib
import json
import logging
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from sqlite_utils import Database

from rlhp.config.merging import flatten, merge, with_values_of
from rlhp.config.schema import LIVE, Config
from rlhp.storage import files
from rlhp.storage.database import get_meta, set_meta
from rlhp.storage.folder import RunFolder

SYNCED = ".synced.json"  # the editable settings as they were last pushed or pulled
log = logging.getLogger(__name__)


def commands(db: Database) -> dict[str, Any]:
    """The value that a command last gave for each key, and the keys that the last command gave."""
    return get_meta(db, "commands", {"values": {}, "keys": []})


def store_commands(db: Database, given: Mapping[str, Any]) -> None:
    set_meta(db, "commands", given)


def note_synced(folder: RunFolder, config: Config) -> None:
    with contextlib.suppress(OSError):  # a folder that is read-only, or full, is not edited either
        files.write(folder.path / SYNCED, json.dumps({key: attrgetter(key)(config) for key in LIVE}).encode())


def pulled(folder: RunFolder, ours: Database, copy: RunFolder, theirs: Database) -> Config:
    """The copy's settings, which go with its agent, but for what was edited here since the last push or pull."""
    here, there = folder.read_config(), copy.read_config()
    try:
        synced = json.loads((folder.path / SYNCED).read_bytes())
    except (FileNotFoundError, ValueError):
        synced = {}
    edited = [key for key, value in synced.items() if attrgetter(key)(here) != value]
    config = with_values_of(there, here, edited)
    before, after = flatten(here), flatten(config)
    if changed := [key for key in before if before[key] != after[key]]:
        log.warning("The copy's settings take the place of this run's: %s.", ", ".join(changed))
    if overruled := {key: value for key, value in commands(ours)["values"].items() if key in edited}:
        store_commands(theirs, merge(commands(theirs), {"values": overruled}))
    return config
