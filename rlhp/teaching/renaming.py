"""When the observation changes, the user's names for its numbers, and what they hid from the reward, follow them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rlhp.envs.names import entries_of, plain_names
from rlhp.envs.observing import earlier_places
from rlhp.envs.readable import Readable
from rlhp.envs.spaces import Space, images_in
from rlhp.types import Clip


@dataclass(frozen=True)
class Renaming:
    old: Space
    new: Space
    places: list[int | None]  # where each number was

    @classmethod
    def of(cls, old: Space, new: Space, twins: Sequence[tuple[Clip, Clip]]) -> Self:
        """`twins` are some clips, as they were observed and as they are now."""
        names = plain_names(old), plain_names(new)
        if not twins:
            return cls(old, new, [None] * len(names[1]))
        before, after = (
            np.vstack([entries_of(space, one.observations)[:: len(one) // 8 + 1] for one in some])
            for space, some in zip((old, new), zip(*twins, strict=True), strict=True)
        )
        return cls(old, new, earlier_places(before, after, names))

    def names(self, earlier: Sequence[str]) -> list[str]:
        """A new number gets its usual name, with a mark if an old one has taken that along."""
        kept = {earlier[at] for at in self.places if at is not None}
        return [
            plain + "'" * (plain in kept) if at is None else earlier[at]
            for at, plain in zip(self.places, plain_names(self.new), strict=True)
        ]

    def readable(self, earlier: Readable) -> list[int | str] | None:
        """As `reward.observations`: all but what was hidden."""
        hidden = set(images_in(self.old)) - set(earlier.images)
        numbers = [now for now, at in enumerate(self.places) if at is None or earlier.entries[at]]
        images = [key for key in images_in(self.new) if key not in hidden]
        is_all = (len(numbers), images) == (len(self.places), images_in(self.new))
        return None if is_all or not (numbers or any(images)) else [*numbers, *filter(None, images)]
