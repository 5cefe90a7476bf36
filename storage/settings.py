"""A run's settings as they change: by a command, in the page, in config.toml, or by a pull."""

import contextlib
import json
import logging
from collections.abc import Mapping
from typing import Any

from sqlite_utils import Database

from rlhp.config import LIVE, Config, flatten, merge, named_in, nested, updated
from rlhp.errors import InputError
from rlhp.storage import files, plan, rounds
from rlhp.storage.database import get_meta, set_meta, transaction
from rlhp.storage.folder import RunFolder

SYNCED = ".synced.json"  # the editable settings as they were last pushed or pulled
log = logging.getLogger(__name__)


def _commands(db: Database) -> dict[str, Any]:
    """The value that a command last gave for each key, and the keys that the last command gave."""
    return get_meta(db, "commands", {"values": {}, "keys": []})


def resumed(folder: RunFolder, settings: Mapping[str, Any]) -> Config:
    """The stored settings, with those of a command laid over them.

    A command is often run again just as it was, so a value that it repeats does not undo a later edit. One that
    gives nothing but such values is taken at its word.
    """
    if not folder.exists:
        return updated(Config(), settings)
    stored = folder.read_config()
    with folder.connect() as db:
        earlier, grown = _commands(db), plan.growth(db, stored)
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
        edited = {key: getattr(stored, key) for key in LIVE if getattr(stored, key) != getattr(before, key)}
        if (config := config.model_copy(update=edited)) != stored:
            folder.write_config(config)
    _note_command(db, before, settings)
    return config


def _note_command(db: Database, before: Config, settings: Mapping[str, Any]) -> None:
    if named := named_in(settings):
        asked = flatten(updated(before, settings))
        values = _commands(db)["values"] | {key: asked[key] for key in named}
        set_meta(db, "commands", {"values": values, "keys": named})


def edit(folder: RunFolder, db: Database, changes: Mapping[str, Any]) -> None:
    """Change settings of a run that may be training."""
    if (last := rounds.last_round(db)) and changes.get("steps", last.steps) < last.steps:
        raise InputError(f"The agent has already trained for {last.steps:,} steps, so the budget cannot be less.")
    with transaction(db):  # a run of format 1 has no record of its commands
        earlier, before = _commands(db), flatten(folder.read_config())
        set_meta(db, "commands", earlier | {"values": {key: before[key] for key in changes} | earlier["values"]})
    folder.change_config(changes)


def note_synced(folder: RunFolder, config: Config) -> None:
    with contextlib.suppress(OSError):  # a folder that is read-only, or full, is not edited either
        files.write(folder.path / SYNCED, json.dumps({key: getattr(config, key) for key in LIVE}).encode())


def pulled(folder: RunFolder, ours: Database, copy: RunFolder, theirs: Database) -> Config:
    """The copy's settings, which go with its agent, but for what was edited here since the last push or pull."""
    here, there = folder.read_config(), copy.read_config()
    try:
        synced = json.loads((folder.path / SYNCED).read_bytes())
    except (FileNotFoundError, ValueError):
        synced = {}
    edited = {key: getattr(here, key) for key, value in synced.items() if getattr(here, key) != value}
    config = updated(there, edited)
    before, after = flatten(here), flatten(config)
    if changed := [key for key in before if before[key] != after[key]]:
        log.warning("The copy's settings take the place of this run's: %s.", ", ".join(changed))
    if overruled := {key: value for key, value in _commands(ours)["values"].items() if key in edited}:
        set_meta(theirs, "commands", merge(_commands(theirs), {"values": overruled}))
    return config
