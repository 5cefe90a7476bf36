"""Tuples and nested Dicts of observations as one flat Dict, whose keys are paths such as `arm/0`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlhp.errors import InputError
from rlhp.types import stack


def _leaves(space: spaces.Space[Any], path: str = "") -> Iterator[tuple[str, spaces.Space[Any]]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, space
        return
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
        yield from _leaves(part, f"{path}/{key}" if path else str(key))


def _is_text(space: spaces.Space[Any]) -> bool:
    return space.dtype is not None and np.dtype(space.dtype).kind in "US"


def text_in(space: spaces.Space[Any]) -> list[str]:
    return [path for path, part in _leaves(space) if _is_text(part)]


def flat_space(space: spaces.Space[Any], name: object) -> spaces.Space[Any]:
    """Without text, and without parts that are empty. It is `space` itself if that is flat already."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return space
    kept = [(path, part) for path, part in _leaves(space) if not _is_text(part) and 0 not in (part.shape or ())]
    if not kept:
        raise InputError(f"{name} observes no numbers, and rlhp cannot read text. Add a wrapper that encodes it.")
    if len(dict(kept)) < len(kept):
        raise InputError(f"Two parts of {name}'s observations have the same path. Rename the key that has a / in it.")
    return space if isinstance(space, spaces.Dict) and dict(kept) == space.spaces else spaces.Dict(dict(kept))


def pick(observation: Any, paths: Iterable[str]) -> dict[str, Any]:
    """From an observation or a batch of them, nested or flat."""
    return {path: _at(observation, path) for path in paths}


def flat_batch(flat: spaces.Space[Any], batch: Any) -> Any:
    """From arrays in the environment's own nesting, or from a list of observations. What is neither stays as it is."""
    if not isinstance(flat, spaces.Dict):
        return batch
    try:
        return stack([pick(one, flat.spaces) for one in batch]) if isinstance(batch, list) else pick(batch, flat.spaces)
    except (LookupError, TypeError):
        return batch


def _at(value: Any, path: str) -> Any:
    if isinstance(value, Mapping) and path in value:  # it is flat already
        return value[path]
    for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
        if path == str(key):
            return part
        if path.startswith(f"{key}/"):
            return _at(part, path.removeprefix(f"{key}/"))
    raise KeyError(path)


class Unnested(gym.ObservationWrapper[Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], flat: spaces.Space[Any]) -> None:
        super().__init__(env)
        self.observation_space, self.left_out = flat, text_in(env.observation_space)
        self._paths = [path for path, _ in _leaves(flat)]
        self.last_text: dict[str, Any] = {}

    def observation(self, observation: Any) -> dict[str, Any]:
        self.last_text = pick(observation, self.left_out)
        return pick(observation, self._paths)


def unnested(env: gym.Env[Any, Any], name: str) -> gym.Env[Any, Any]:
    flat = flat_space(env.observation_space, name)
    return env if flat is env.observation_space else Unnested(env, flat)
