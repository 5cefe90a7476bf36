"""`reward.terms`, from a step's info."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlhp.errors import InputError, some


def terms_in(info: Mapping[str, Any] | None, names: Sequence[str]) -> list[float]:
    values = [_number(_entry(info or {}, name)) for name in names]
    for name, value in zip(names, values, strict=True):
        if not math.isfinite(value):
            numbers = [key for key, one in _leaves(info or {}) if math.isfinite(_number(one))]
            others = f"Its numbers are {some(numbers)}." if numbers else "It has no numbers."
            raise InputError(
                f"reward.terms has {name!r}, but a step's info has no finite number under that key. {others} "
                "Each term must be there at every step, as 0 where it does not apply."
            )
    return values


def term_batch(terms: Any, names: Sequence[str], count: int) -> np.ndarray:
    """(count, names), from a dict of arrays, or from an array with a column for each name."""
    if not names:
        return np.empty((count, 0), np.float32)
    with contextlib.suppress(TypeError, ValueError):
        columns = (
            np.array([_entry(terms, name) for name in names], np.float32).T
            if isinstance(terms, Mapping)
            else np.asarray(terms, np.float32)
        )
        if columns.shape == (count, len(names)) and np.isfinite(columns).all():
            return columns
    raise InputError(
        f"This reward has terms of your own. Add terms=, a dict with {count:,} finite numbers "
        f"under each of {some(names)}."
    )


def _entry(info: Mapping[str, Any], name: str) -> Any:
    """One in a dict within the info is named by its path, as in `rewards/speed`."""
    return info[name] if name in info else dict(_leaves(info)).get(name)


def _leaves(info: Mapping[str, Any]) -> list[tuple[str, Any]]:
    found: list[tuple[str, Any]] = []
    for key, one in info.items():
        inner = _leaves(one) if isinstance(one, Mapping) else None
        found += [(str(key), one)] if inner is None else [(f"{key}/{path}", value) for path, value in inner]
    return found


def _number(value: Any) -> float:
    if isinstance(value, float):
        return value
    is_number = isinstance(value, int | np.generic | np.ndarray) and np.size(value) == 1
    return float(np.asarray(value).item()) if is_number and np.asarray(value).dtype.kind in "biuf" else math.nan
