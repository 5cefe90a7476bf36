"""What the spaces say of the reward's inputs: each one's name, and which belong together."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from gymnasium import spaces as gym_spaces

from rlhp.envs.names import part_names, plain_names
from rlhp.envs.spaces import Space, is_image, parts
from rlhp.rewards.terms.grammar import Column, Ordinal, Wave

Role: TypeAlias = Literal["observation", "change", "action", "ending"]
LONGEST_VECTOR = 32
FEWEST_IN_ORDER = 4  # categories, that may be places along a line
GOAL_KEYS = {"achieved_goal", "desired_goal"}  # of Gymnasium-Robotics' goal environments


@dataclass(frozen=True)
class Input:
    name: str
    role: Role
    part: str  # the Dict's key, or the whole's name
    part_size: int
    entry: str  # its name, or that of the category that it is one value of


@dataclass(frozen=True)
class Layout:
    inputs: dict[Column, Input]  # an image's features mean nothing by themselves, so they are left out
    vectors: dict[tuple[int, ...], str]  # the columns of each part, or of each row of one, that is continuous
    observed: int

    @classmethod
    def of(cls, spaces: tuple[Space, Space], *, observed: int, terms: int = 0, names: Sequence[str] = ()) -> "Layout":
        """`observed` counts the images' features too. `terms` counts the user's own, which come after the action."""
        seen = {key or "obs": part for key, part in parts(spaces[0]).items() if not is_image(part)}
        inputs, vectors, column = dict[Column, Input](), dict[tuple[int, ...], str](), 0
        called = dict(zip(plain_names(spaces[0]), names, strict=False))
        called |= {f"change in {plain}": f"change in {name}" for plain, name in called.items()}
        sections: list[tuple[Role, int, dict[str, Space]]] = [
            ("observation", 0, seen),
            ("change", observed, {f"change in {key}": part for key, part in seen.items()}),
            ("action", 2 * observed, {"action": spaces[1]}),
        ]
        for role, column, named in sections:
            for key, part in named.items():
                own = list(_names(key, part, called))
                inputs |= {column + at: Input(name, role, key, len(own), entry) for at, (name, entry) in enumerate(own)}
                if role == "action" or isinstance(spaces[0], gym_spaces.Dict) or len(part.shape or ()) > 1:
                    vectors |= _vectors(key, part, column)  # a flat observation is no one thing
                for ordinal, name in _ordinals(key, part, called, column) if role == "observation" else ():
                    inputs[ordinal] = Input(name, role, key, len(own), name)
                column += len(own)
        return cls(
            inputs | {column + terms: Input("terminated", "ending", "terminated", 1, "terminated")}, vectors, observed
        )

    def input_of(self, column: Column) -> Input:
        return self.inputs[column.column if isinstance(column, Wave) else column]


def _entries(key: str, space: Space, called: Mapping[str, str]) -> Iterator[tuple[str, range | None]]:
    """Each one's name, and its values if it is a category."""
    for index, plain in zip(np.ndindex(*space.shape or ()), part_names(key, space), strict=True):
        name = called.get(plain, plain)
        if isinstance(space, gym_spaces.Discrete | gym_spaces.MultiDiscrete):
            first, count = np.asarray(space.start), space.n if isinstance(space, gym_spaces.Discrete) else space.nvec
            yield name, range(first[index], first[index] + np.asarray(count)[index])
        else:
            yield name, None


def _names(key: str, space: Space, called: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Of each of `flattener`'s columns, and of the entry that it comes from."""
    for name, values in _entries(key, space, called):
        yield from [(name, name)] if values is None else ((f"{name} = {value}", name) for value in values)


def _ordinals(key: str, space: Space, called: Mapping[str, str], column: int) -> Iterator[tuple[Ordinal, str]]:
    for name, values in _entries(key, space, called):
        if values is not None and len(values) >= FEWEST_IN_ORDER:
            yield Ordinal(column, len(values)), f"({name} - {values[0]})" if values[0] else name
        column += 1 if values is None else len(values)


def _vectors(key: str, space: Space, first: int) -> dict[tuple[int, ...], str]:
    if (
        not isinstance(space, gym_spaces.Box)
        or len(space.shape) > 2
        or not 2 <= (space.shape or (0,))[-1] <= LONGEST_VECTOR
    ):
        return {}
    rows = (first + np.arange(math.prod(space.shape))).reshape(-1, space.shape[-1]).tolist()
    return {tuple(row): f"{key}[{at}]" if len(rows) > 1 else key for at, row in enumerate(rows)}
