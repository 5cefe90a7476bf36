"""The spaces that rlhp supports, and their form as JSON."""

import json
import math
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rlhp.errors import InputError
from rlhp.types import Clip, tree_map

Space = spaces.Space[Any]
SIMPLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
MOST_VALUES = 10**8  # in one observation
MOST_CATEGORIES = 10_000  # of whole numbers in a file that are taken for a Discrete space


def parts(space: Space) -> dict[str | None, Space]:
    """The entries of a Dict space by sorted key, or else the space itself under None."""
    return dict(sorted(space.spaces.items())) if isinstance(space, spaces.Dict) else {None: space}


def is_image(space: Space) -> bool:
    """A uint8 Box with a height, a width and perhaps channels."""
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and _is_picture(space.shape)


def _is_picture(shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and sorted(shape)[-2] >= 8


def images_in(space: Space) -> list[str | None]:
    return [key for key, part in parts(space).items() if is_image(part)]


def pixel_range(space: Any) -> tuple[int, int]:
    """An image's darkest value, and the distance to its brightest."""
    low = int(space.low.min())
    return low, max(int(space.high.max()) - low, 1)


def step_bytes(space: Space) -> int:
    """Of one value."""
    return sum(math.prod(part.shape or ()) * np.dtype(part.dtype).itemsize for part in parts(space).values())


def as_action(space: Space, action: Any) -> np.ndarray:
    """One action or a batch, as it is executed. A network gives fractions even where the Box holds whole numbers."""
    whole = np.dtype(space.dtype).kind != "f" and np.asarray(action).dtype.kind == "f"
    return np.array(np.rint(action) if whole else action, space.dtype)


def require_supported(name: str, observation_space: Space, action_space: Space) -> None:
    for key, part in parts(observation_space).items():
        where = "observations" if key is None else f"observation {key!r}"
        if not isinstance(part, SIMPLE):
            others = sorted(
                {str(one).partition("/")[0] for one in parts(observation_space)} - {str(key).partition("/")[0]}
            )
            keep = f"[{{class={json.dumps('FilterObservation')}, filter_keys={json.dumps(others)}}}]"
            raise InputError(
                f"{name} has a {type(part).__name__} space for its {where}, and networks need arrays of one shape: "
                "Box, Discrete, MultiDiscrete or MultiBinary. Add a wrapper that pads it to a fixed size."
                + (
                    f" Or leave it out, with: --set {shlex.quote(f'wrappers={keep}')}"
                    if others and not others[0].isdigit()
                    else ""
                )
            )
    if not isinstance(action_space, SIMPLE):
        raise InputError(
            f"{name} has a {type(action_space).__name__} action space, and rlhp takes Box, Discrete, "
            "MultiDiscrete or MultiBinary. Wrap it so that it takes one of those."
        )
    if isinstance(action_space, spaces.Box) and not action_space.is_bounded():
        raise InputError(f"{name} has unbounded actions. An agent needs a Box with finite `low` and `high`.")
    if isinstance(action_space, spaces.MultiDiscrete) and len(action_space.shape) > 1:
        raise InputError(f"{name} has actions of shape {action_space.shape}. PPO needs {summary(action_space)} flat.")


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
    if math.prod(data.get("shape", ())) + data.get("n", 0) + np.sum(data.get("nvec", 0)) > MOST_VALUES:
        raise InputError(f"A stored space has more than the limit of {MOST_VALUES:,} values. The file is damaged.")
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
        return "none" if space.shape == (0,) else f"{'Image' if is_image(space) else 'Box'}{space.shape}"
    if isinstance(space, spaces.Discrete):
        return f"Discrete({space.n}{f', start={space.start}' if space.start else ''})"
    if isinstance(space, spaces.MultiDiscrete):
        return f"MultiDiscrete({space.nvec.tolist()}{f', start={space.start.tolist()}' if space.start.any() else ''})"
    return f"MultiBinary{space.shape}"


def require_same(stored: tuple[Space, Space], found: tuple[Space, Space], *, owner: str, name: str) -> None:
    """Refuse (observation, action) spaces that differ from the stored ones, showing both."""
    for what, old, new in zip(("observations", "actions"), stored, found, strict=True):
        if summary(old) != summary(new):
            raise InputError(
                f"{owner} has {what} {summary(old)}, but {name} has {summary(new)}. "
                "Use the environment that it came from, with the same wrappers and arguments."
            )


def other_range(trained: Space, found: Space, *, owner: str, name: str) -> str | None:
    """What to say if continuous actions of one shape differ in their bounds."""
    if not (isinstance(trained, spaces.Box) and isinstance(found, spaces.Box)):
        return None
    if np.allclose(trained.low, found.low, rtol=1e-3) and np.allclose(trained.high, found.high, rtol=1e-3):
        return None
    ours, theirs = (f"{one.low.min():g} to {one.high.max():g}" for one in (trained, found))
    rescale = f'{{class="RescaleAction", min_action={trained.low.min():g}, max_action={trained.high.max():g}}}'
    return (
        f"{owner} was trained on actions from {ours}, but {name} takes {theirs}. If it was trained under "
        f"RescaleAction, add: --set 'wrappers=[{rescale}]'"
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


def infer(clips: Sequence[Clip]) -> tuple[Space, Space]:
    """The least that can be said of the spaces that these clips came from."""

    def space_of(arrays: list[Any]) -> Space:
        if isinstance(arrays[0], dict):
            return spaces.Dict({key: space_of([one[key] for one in arrays]) for key in arrays[0]})
        shape = arrays[0].shape[1:]
        if any(array.dtype.kind == "f" for array in arrays):
            return spaces.Box(-np.inf, np.inf, shape)
        if arrays[0].dtype == np.uint8 and is_image(image := spaces.Box(0, 255, shape, np.uint8)):
            return image
        low, high = np.min([array.min(0) for array in arrays], 0), np.max([array.max(0) for array in arrays], 0)
        return _whole_numbers(low, high)

    def outline(array: np.ndarray) -> np.ndarray:
        """All that `space_of` reads, so that the clips need not be in memory together."""
        if array.dtype.kind == "f" or (array.dtype == np.uint8 and _is_picture(array.shape[1:])):
            return np.broadcast_to(array.dtype.type(0), (1, *array.shape[1:]))
        return np.stack([array.min(0), array.max(0)])

    outlines = [(tree_map(outline, clip.observations), outline(clip.actions)) for clip in clips]
    return space_of([one[0] for one in outlines]), space_of([one[1] for one in outlines])


def _whole_numbers(low: Any, high: Any) -> Space:
    if np.ndim(low) == 0 and 0 <= low <= high < MOST_CATEGORIES:
        return spaces.Discrete(int(high) + 1)
    return spaces.Box(np.asarray(low, np.int64), np.asarray(high, np.int64), dtype=np.int64)


def whole_range(space: Space) -> tuple[Any, Any] | None:
    """The least and the greatest value, of a space of whole numbers."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return space.start, space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    if isinstance(space, spaces.Box):
        return None if space.low.dtype.kind == "f" else (space.low, space.high)
    return 0, 1


def holds(space: Space, inferred: Space) -> bool:
    """Whether the arrays that `inferred` describes could have come from `space`."""
    if isinstance(space, spaces.Dict) or isinstance(inferred, spaces.Dict):
        ours, theirs = parts(space), parts(inferred)
        return ours.keys() == theirs.keys() and all(holds(ours[key], theirs[key]) for key in ours)
    if space.shape != inferred.shape or is_image(space) != is_image(inferred):
        return False
    allowed, found = whole_range(space), whole_range(inferred)
    if isinstance(space, spaces.Box) or allowed is None:
        return True
    return found is not None and bool(np.all(allowed[0] <= found[0]) and np.all(found[1] <= allowed[1]))


def widest(first: Space, second: Space) -> Space | None:
    """One inferred space for the arrays of two, or None if their shapes differ."""
    if isinstance(first, spaces.Dict) and isinstance(second, spaces.Dict) and first.keys() == second.keys():
        joined: dict[str, Any] = {key: widest(first[key], second[key]) for key in first.spaces}
        return None if None in joined.values() else spaces.Dict(joined)
    if first.shape is None or first.shape != second.shape or is_image(first) != is_image(second):
        return None
    one, other = whole_range(first), whole_range(second)
    if one is None or other is None or is_image(first):
        return first if one is None else second
    return _whole_numbers(np.minimum(one[0], other[0]), np.maximum(one[1], other[1]))
