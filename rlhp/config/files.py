"""Settings as people type them: in a TOML file, or after `--set`."""

import functools
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlhp.config.merging import nested, whole
from rlhp.config.schema import Config, keys
from rlhp.errors import InputError
from rlhp.text import decode_text

MOST_BYTES = 10**6  # of a settings file
_decoded = functools.lru_cache(16)(decode_text)  # a run's own file is read at every poll and every request


def parse_assignment(text: str) -> dict[str, Any]:
    """`ppo.gamma=0.9` as nested tables. The value is TOML, or else plain text."""
    key, equals, raw = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise InputError(f"--set takes KEY=VALUE, such as ppo.gamma=0.98, but got {text!r}.")
    value: Any
    try:
        value = tomllib.loads(f"value = {raw}")["value"]
    except (ValueError, RecursionError):
        value = {"True": True, "False": False}.get(raw, raw)
    field = dict(keys()).get(key)
    if field is not None and field.annotation in (str, str | None) and not isinstance(value, str):
        value = raw
    return nested(key, value)


def read_toml(path: Path) -> dict[str, Any]:
    """Whichever editor saved it."""
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise InputError(f"{path} is over the limit of 1 MB for a settings file. Check the path.")
        return tomllib.loads(_decoded(data, path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f'{path} is not valid TOML: {error}. Lines look like: env = "Pendulum-v1"') from None


def read_settings(path: Path) -> dict[str, Any]:
    return checked(read_toml(path), path)


def checked(settings: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """The settings of a file, unless one is wrong."""
    try:
        Config(**settings)
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None
    return whole(settings)
