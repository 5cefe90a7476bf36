"""Lay settings over each other, and see which differ."""

import functools
from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any

from rlhp.config.schema import Config, env_name, keys
from rlhp.errors import without_secrets


class Whole(dict[str, Any]):
    """A table that takes the place of the one below it, where any other is laid over it."""


def whole(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`env_kwargs` is one setting, so giving it drops the arguments that it leaves out."""
    return {key: Whole(one) if key == "env_kwargs" and isinstance(one, dict) else one for key, one in settings.items()}


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, table by table."""
    merged = Whole(base) if isinstance(base, Whole) else dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both_tables and not isinstance(value, Whole) else value
    return merged


def updated(config: Config, changes: Mapping[str, Any]) -> Config:
    return Config(**merge(config.model_dump(), changes))


def with_values_of(config: Config, other: Config, taken: Iterable[str]) -> Config:
    """With the other's values for these dotted keys."""
    return updated(config, functools.reduce(merge, (nested(key, attrgetter(key)(other)) for key in taken), {}))


def nested(key: str, value: Any) -> dict[str, Any]:
    """One dotted key as tables."""
    if key == "env_kwargs":
        return whole({key: value})
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


def flatten(config: Config) -> dict[str, Any]:
    """Each dotted key with its value, as JSON that may be handed on."""
    plain = without_url_secrets(config).model_copy(update={"env": env_name(config)}).model_dump(mode="json")
    return {key: functools.reduce(dict.__getitem__, key.split("."), plain) for key, _ in keys()}


def changed_keys(config: Config) -> list[str]:
    """The dotted keys that differ from their defaults."""
    return differing(Config(), config)


def named_in(settings: Mapping[str, Any]) -> list[str]:
    """The dotted keys that some settings give."""
    parts = ((key, *key.partition(".")) for key, _ in keys())
    return [key for key, table, _, inner in parts if table in settings and (not inner or inner in settings[table])]


def without_url_secrets(config: Config) -> Config:
    places = {key: without_secrets(place) for key in ("demos", "expert") if (place := getattr(config, key))}
    return config.model_copy(update=places)


def differing(before: Config, after: Config) -> list[str]:
    """The dotted keys whose values differ."""
    values = flatten(before)
    return [key for key, value in flatten(after).items() if value != values[key]]
