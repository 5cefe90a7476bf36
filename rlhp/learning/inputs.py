"""Observations and actions of any supported space, as the numbers that networks read."""

from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces

from rlhp.envs.spaces import Space, is_image, parts


def flatten(space: Space, values: Any) -> np.ndarray:
    """(N, features) float32, with categories one-hot. Images are left out: see `pictures`."""
    columns = [
        _flatten_part(part, np.asarray(values if key is None else values[key])) for key, part in parts(space).items()
    ]
    return columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)


def _flatten_part(space: Space, values: np.ndarray) -> np.ndarray:
    if is_image(space):
        return np.empty((len(values), 0), np.float32)
    values = values.reshape(len(values), int(np.prod(space.shape or ())))
    if isinstance(space, gym_spaces.Discrete | gym_spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, gym_spaces.Discrete) else space.nvec)
        hot = np.zeros((len(values), sizes.sum()), np.float32)
        np.put_along_axis(hot, values.astype(int) - np.ravel(space.start) + sizes.cumsum() - sizes, 1, axis=1)
        return hot
    return values.astype(np.float32, copy=False)


def width(space: Space) -> int:
    """The number of columns that `flatten` gives."""
    return sum(gym_spaces.flatdim(part) for part in parts(space).values() if not is_image(part))
