"""A learned reward on any Gymnasium environment."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np

from rlhp.envs import nesting, spaces
from rlhp.envs.recording import batch_of_one
from rlhp.errors import InputError


class LearnedReward(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Pays a learned reward in place of the environment's own, which moves to `info["original_reward"]`.

    Args:
        env: The environment as the reward was learned on it. Put wrappers that change observations outside.
        reward: From `rlhp.load_reward`.
    """

    def __init__(self, env: gym.Env[Any, Any], reward: Any) -> None:
        if (learned_on := getattr(reward, "_spaces", None)) is None:
            raise InputError(f"reward is {reward!r}. Pass the result of rlhp.load_reward(source).")
        gym.utils.RecordConstructorArgs.__init__(self, reward=reward, _disable_deepcopy=True)
        super().__init__(env)
        found = nesting.flat_space(env.observation_space, "The environment"), env.action_space
        self._paths = list(found[0]) if isinstance(found[0], gym.spaces.Dict) else None
        spaces.require_same(learned_on, found, owner="The reward", name="the environment")
        self._reward = reward
        self._before: Any = None

    def _flat(self, observation: Any) -> Any:
        return copy.deepcopy(nesting.pick(observation, self._paths) if self._paths else observation)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._before = self._flat(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        space = self.action_space
        # The reward has only ever seen actions inside the Box.
        scored = np.clip(action, space.low, space.high) if isinstance(space, gym.spaces.Box) else np.array(action)
        scored = scored if np.dtype(space.dtype).kind == "f" else spaces.as_action(space, scored)
        observation, original, terminated, truncated, info = self.env.step(action)
        before, self._before = self._before, self._flat(observation)
        paid = self._reward.predict(*map(batch_of_one, (before, scored, self._before)), terminated=[bool(terminated)])
        return observation, float(paid[0]), terminated, truncated, info | {"original_reward": original}
