"""What a run remembers of its environment and of the software that made it."""

import platform
import secrets
from importlib import metadata
from typing import Any

from sqlite_utils import Database

from rlhp.storage.database import get_meta, set_meta, transaction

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
    """Tells this run from others that a browser has met at the same address."""
    if (known := get_meta(db, "id")) is not None:
        return str(known)
    with transaction(db):
        set_meta(db, "id", get_meta(db, "id") or secrets.token_hex(6))
    return str(get_meta(db, "id"))


def stored_spaces(db: Database) -> list[dict[str, Any]] | None:
    """The observation space and the action space, as JSON."""
    return get_meta(db, "spaces")


def store_spaces(db: Database, spaces: list[dict[str, Any]]) -> None:
    with transaction(db):
        set_meta(db, "spaces", spaces)
        set_meta(db, "versions", versions())
