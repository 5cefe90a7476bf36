"""The spaces that rlhp supports, and their form as JSON."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlhp.errors import InputError

Space = spaces.Space[Any]
SIMPLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def parts(space: Space) -> dict[str | None, Space]:
    """The entries of a Dict space by sorted key, or else the space itself under None."""
    return dict(sorted(space.spaces.items())) if isinstance(space, spaces.Dict) else {None: space}


def is_image(space: Space) -> bool:
    """A uint8 Box with a height, a width and perhaps channels."""
    shape = space.shape or ()
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(shape) > 1 and sorted(shape)[-2] >= 8


def require_supported(name: str, observation_space: Space, action_space: Space) -> None:
    for key, part in parts(observation_space).items():
        if not isinstance(part, SIMPLE):
            where = "observations" if key is None else f"observation {key!r}"
            raise InputError(
                f"{name} has a {type(part).__name__} space for its {where}, and rlhp takes Box, Discrete, "
                "MultiDiscrete, MultiBinary, or one Dict of those. For a Tuple or a nested Dict, add: "
                "--set 'wrappers=[\"FlattenObservation\"]'"
            )
    if not isinstance(action_space, SIMPLE):
        raise InputError(
            f"{name} has a {type(action_space).__name__} action space, and PPO takes Box, Discrete, "
            "MultiDiscrete or MultiBinary. Wrap it so that it takes one of those."
        )
    if isinstance(action_space, spaces.Box) and not action_space.is_bounded():
        raise InputError(f"{name} has unbounded actions. PPO needs a Box with finite `low` and `high`.")
    if isinstance(action_space, spaces.MultiDiscrete | spaces.MultiBinary) and len(action_space.shape) > 1:
        raise InputError(f"{name} has actions of shape {action_space.shape}. PPO needs {summary(action_space)} flat.")
    if np.any(start := getattr(action_space, "start", 0)):
        raise InputError(f"{name} numbers its actions from {start}. PPO needs them from 0.")


def to_json(space: Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": {key: to_json(part) for key, part in parts(space).items()}}
    if isinstance(space, spaces.Box):
        bounds = {"low": _bound(space.low), "high": _bound(space.high)}
        return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype)} | bounds
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    return {"type": "MultiBinary", "shape": list(space.shape or ())}


def _bound(values: np.ndarray) -> list[float | str]:
    """One entry where all are equal. JSON has no infinity, so that is text."""
    flat = values.ravel()
    flat = flat[:1] if (flat == flat[:1]).all() else flat
    return [value if np.isfinite(value) else str(value) for value in flat.tolist()]


def from_json(data: dict[str, Any]) -> Space:
    match data["type"]:
        case "Dict":
            return spaces.Dict({key: from_json(part) for key, part in data["spaces"].items()})
        case "Box":
            dtype = np.dtype(data["dtype"])
            low, high = (np.resize(np.array(data[side]).astype(dtype), data["shape"]) for side in ("low", "high"))
            return spaces.Box(low, high, dtype=dtype.type)
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], start=data["start"])
        case _:
            shape = data["shape"]
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)


def summary(space: Space) -> str:
    """A space's kind and shape. Two spaces with one summary hold the same kind of array."""
    if isinstance(space, spaces.Dict):
        return "Dict(" + ", ".join(f"{key}: {summary(part)}" for key, part in parts(space).items()) + ")"
    if isinstance(space, spaces.Box):
        return f"{'Image' if is_image(space) else 'Box'}{space.shape}"
    if isinstance(space, spaces.Discrete):
        return f"Discrete({space.n})"
    if isinstance(space, spaces.MultiDiscrete):
        return f"MultiDiscrete({space.nvec.tolist()})"
    return f"MultiBinary{space.shape}"


def require_same(stored: tuple[Space, Space], found: tuple[Space, Space], *, owner: str, name: str) -> None:
    """Refuse (observation, action) spaces that differ from the stored ones, showing both."""
    for what, old, new in zip(("observations", "actions"), stored, found, strict=True):
        if summary(old) != summary(new):
            raise InputError(
                f"{owner} has {what} {summary(old)}, but {name} has {summary(new)}. "
                "Use the environment as it was, or start a new run."
            )


def batch_size(name: str, space: Space, values: Any) -> int:
    """The N of a batch of values from `space`. Refuses any other shape."""
    if isinstance(space, spaces.Dict):
        if not isinstance(values, Mapping) or not set(space.spaces) <= set(values):
            raise InputError(f"{name} must be a dict of arrays, with the keys {sorted(space.spaces)}.")
        return min(batch_size(f"{name}[{key!r}]", part, values[key]) for key, part in space.items())
    shape, wanted = np.shape(values), space.shape or ()
    if not shape or (shape[1:] != wanted and (wanted, shape[1:]) != ((), (1,))):
        expected = str(("N", *wanted)).replace("'", "")
        raise InputError(f"{name} has shape {shape}, but must be a batch of shape {expected}.")
    return shape[0]
