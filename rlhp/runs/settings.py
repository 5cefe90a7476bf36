"""Lay a command's settings over a run's, and edit those of a run that may be training."""

import logging
from collections.abc import Mapping
from typing import Any

from sqlite_utils import Database

from rlhp.config.merging import differing, flatten, named_in, nested, updated, with_values_of
from rlhp.config.schema import LIVE, REFITTING, Config
from rlhp.errors import InputError
from rlhp.storage import rounds
from rlhp.storage.basis import growth
from rlhp.storage.database import transaction
from rlhp.storage.folder import RunFolder
from rlhp.storage.settings import commands, store_commands

log = logging.getLogger(__name__)


def resumed(folder: RunFolder, settings: Mapping[str, Any]) -> Config:
    """The stored settings, with those of a command laid over them.

    A command is often run again just as it was, so a value that it repeats does not undo a later edit. One that
    gives nothing but such values is taken at its word.
    """
    if not folder.exists:
        return updated(Config(), settings)
    stored = folder.read_config()
    with folder.connect() as db:
        earlier, grown = commands(db), growth(db, stored)
    config, named = updated(stored, settings), named_in(settings)
    asked, current = flatten(config), flatten(stored)
    edited = [
        key for key in named if asked[key] is not None and earlier["values"].get(key) == asked[key] != current[key]
    ]
    if edited == named != earlier["keys"]:
        return config
    for key in edited:
        config = updated(config, nested(key, current[key]))
        if key == "steps" and grown and grown.chosen == asked[key]:
            continue  # it is still the budget that was chosen, and its growth has been announced
        log.warning(
            "%s stays %s, as it has been changed since this command set it. To set it back, edit %s.",
            *(key, "as it is" if key == "task" else current[key], folder.config_file),
        )
    return config


def store_command(
    folder: RunFolder, db: Database, before: Config, config: Config, settings: Mapping[str, Any]
) -> Config:
    """`config` was worked out from `before`. What has been edited while the command was starting stays as it is."""
    with folder.config_lock():
        stored = folder.read_config()
        edited = [key for key in differing(before, stored) if key in LIVE + REFITTING]
        if (config := with_values_of(config, stored, edited)) != stored:
            folder.write_config(config)
    _note_command(db, before, settings)
    return config


def _note_command(db: Database, before: Config, settings: Mapping[str, Any]) -> None:
    if named := named_in(settings):
        asked = flatten(updated(before, settings))
        values = commands(db)["values"] | {key: asked[key] for key in named}
        store_commands(db, {"values": values, "keys": named})


def edit(folder: RunFolder, db: Database, changes: Mapping[str, Any]) -> None:
    """Change settings of a run that may be training."""
    if (last := rounds.last_round(db)) and changes.get("steps", last.steps) < last.steps:
        raise InputError(f"The agent has already trained for {last.steps:,} steps, so the budget cannot be less.")
    with transaction(db):  # a value that no command has given counts as given, so that repeating it undoes nothing
        earlier, before = commands(db), flatten(folder.read_config())
        store_commands(db, earlier | {"values": {key: before[key] for key in named_in(changes)} | earlier["values"]})
    folder.change_config(changes)
