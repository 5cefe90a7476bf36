"""What a run remembers of its environment and of the software that made it."""

import platform
import secrets
from dataclasses import asdict, dataclass
from importlib import metadata
from typing import Any

from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.storage.database import get_meta, scalar, set_meta, transaction

PACKAGES = ("rlhp", "gymnasium", "stable-baselines3", "torch", "numpy", "mujoco")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in PACKAGES:
        try:
            found[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            continue
    return found


def run_id(db: Database) -> str:
    """Tells this run from others, for a browser at one address and for a remote copy."""
    if (known := get_meta(db, "id")) is not None:
        return str(known)
    with transaction(db):
        set_meta(db, "id", get_meta(db, "id") or secrets.token_hex(6))
    return str(get_meta(db, "id"))


@dataclass(frozen=True)
class Spaces:
    json: list[dict[str, Any]]  # the observation space and the action space
    inferred: bool = False  # from imported arrays, with no environment to ask


def stored_spaces(db: Database) -> Spaces | None:
    stored = get_meta(db, "spaces")
    return stored and Spaces(**stored)


def store_spaces(db: Database, spaces: Spaces) -> None:
    set_meta(db, "spaces", asdict(spaces))


def store_names(db: Database, names: list[str]) -> None:
    """Those that the environment's suite gives the observation's numbers."""
    set_meta(db, "names", names)


def names(db: Database, config: Config) -> list[str]:
    """Of the observation's numbers. None if they go by their places."""
    return config.observation_names or get_meta(db, "names", [])


def note_change(db: Database) -> None:
    """The run has moved to another environment, in which its clips so far need not replay."""
    set_meta(db, "environment changed after", scalar(db, "SELECT coalesce(max(id), 0) FROM clips"))


def last_clip_before_change(db: Database) -> int:
    return int(get_meta(db, "environment changed after", 0))


def note_replays(db: Database, replays: bool) -> None:
    set_meta(db, "replays", replays)


def replayed(db: Database) -> bool | None:
    """Whether the environment replayed when the run last trained. None if it has not said."""
    return get_meta(db, "replays")


def note_versions(db: Database) -> None:
    set_meta(db, "versions", versions())


def stored_versions(db: Database) -> dict[str, str]:
    """Those that last trained the run, or else today's."""
    return get_meta(db, "versions") or versions()
