"""`reward.observations`: which parts of an observation the reward may read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import spaces as gym_spaces

from rlhp.config.schema import RewardSettings
from rlhp.envs.names import plain_names, require_names_for
from rlhp.envs.spaces import Space, images_in, is_image, parts
from rlhp.errors import InputError, some
from rlhp.types import Observations


@dataclass(frozen=True)
class Readable:
    space: Space
    entries: tuple[bool, ...]  # in the order of their names
    images: tuple[str | None, ...]

    @classmethod
    def of(cls, space: Space, settings: RewardSettings, names: Sequence[str] = ()) -> Self:
        """Refuses settings that name what is not there."""
        require_names_for(space, names)
        plain, images = plain_names(space), images_in(space)
        if len(set(settings.terms)) < len(settings.terms):
            raise InputError("reward.terms has a name twice. Keep one.")
        if (wanted := settings.observations) is None:
            return cls(space, (True,) * len(plain), tuple(images))
        if not wanted and not settings.terms:
            raise InputError(
                "reward.observations is empty, which leaves the reward nothing to read without reward.terms."
            )
        keys = [key for key, part in parts(space).items() if not is_image(part) for _ in range(_size(part))]
        called = [{at, *own} for at, own in enumerate(zip(plain, names or plain, keys, strict=True))]
        for one in (one for one in wanted if one not in images and not any(one in own for own in called)):
            known = list(dict.fromkeys([*filter(None, parts(space)), *(names or plain)]))
            offered = f"Give an index below {len(plain):,}, or one of {some(known)}." if known else "It is one image."
            raise InputError(f"reward.observations has {one!r}, which is no part of the observation. {offered}")
        entries = tuple(not own.isdisjoint(wanted) for own in called)
        return cls(space, entries, tuple(key for key in images if key in wanted))

    @property
    def is_all(self) -> bool:
        return all(self.entries) and len(self.images) == len(images_in(self.space))

    @property
    def columns(self) -> np.ndarray:
        """The same for each of `flattener`'s."""
        widths = [np.ravel(_categories(part)) for part in parts(self.space).values() if not is_image(part)]
        return np.repeat(np.array(self.entries, bool), np.concatenate([np.empty(0, int), *widths]))

    def hidden(self, batch: Observations) -> Observations:
        """With a constant in place of all that may not be read."""
        if self.is_all:
            return batch
        shown, entries = {}, iter(self.entries)
        for key, part in parts(self.space).items():
            values = np.asarray(batch if key is None else batch[key])
            kept = (
                np.array(key in self.images)
                if is_image(part)
                else np.fromiter(entries, bool, _size(part)).reshape(part.shape or ())
            )
            shown[key] = np.where(kept, values, getattr(part, "start", 0)).astype(values.dtype)
        return shown.get(None, shown)


def _size(part: Space) -> int:
    return math.prod(part.shape or ())


def _categories(part: Space) -> Any:
    if isinstance(part, gym_spaces.Discrete | gym_spaces.MultiDiscrete):
        return part.n if isinstance(part, gym_spaces.Discrete) else part.nvec
    return np.ones(_size(part), int)
