"""Explored episodes that ended themselves. If labelers prefer such endings, the agent starts as their clone."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import TypeVar

import torch
from torch import Tensor

from rlhp.storage import clips
from rlhp.types import Clip

KEPT = 8
Ended = TypeVar("Ended", bound=Sized)


def quickest(episodes: Iterable[Ended]) -> list[Ended]:
    return sorted(episodes, key=len)[:KEPT]


def to_tensors(goals: Sequence[Clip]) -> dict[str, Tensor]:
    """Each as the database keeps a clip, since large frames then shrink a great deal."""
    packed = (bytearray(clips.pack_steps(goal)) for goal in goals)
    return {str(index): torch.frombuffer(one, dtype=torch.uint8) for index, one in enumerate(packed)}


def from_tensors(tensors: Mapping[str, Tensor]) -> list[Clip]:
    return [clips.unpack_steps(tensors[key].numpy().tobytes(), terminated=True) for key in sorted(tensors, key=int)]
