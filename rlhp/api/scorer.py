"""A loaded reward, as the wrappers use it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from rlhp.envs import nesting, spaces
from rlhp.errors import InputError
from rlhp.types import Observations, RewardFunction, tree_map


@dataclass(frozen=True)
class Scorer:
    """They check the spaces once, and so no batch."""

    spaces: tuple[spaces.Space, spaces.Space]
    term_names: Sequence[str]
    pay: RewardFunction

    @classmethod
    def of(cls, reward: Any, observations: Any, actions: Any) -> "Scorer":
        if not isinstance(scorer := getattr(reward, "_scorer", None), cls):
            raise InputError(f"reward is {reward!r}. Pass the result of rlhp.load_reward(source).")
        found = nesting.flat_space(observations, "The environment"), actions
        spaces.require_same(scorer.spaces, found, owner="The reward", name="the environment")
        return scorer

    def flat(self, observations: Any) -> Observations:
        """A copy of one, or of a batch. Some environments change an array in place."""
        space = self.spaces[0]
        return tree_map(
            np.array, nesting.pick(observations, space.spaces) if isinstance(space, gym.spaces.Dict) else observations
        )


def executed(space: Any, actions: Any) -> np.ndarray:
    """A copy. The reward has only ever seen actions inside the Box."""
    actions = np.clip(actions, space.low, space.high) if isinstance(space, gym.spaces.Box) else np.array(actions)
    return actions if space.dtype.kind == "f" else spaces.as_action(space, actions)
