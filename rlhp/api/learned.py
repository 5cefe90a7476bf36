"""A learned reward on any Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from rlhp.api.learned_vector import LearnedVecEnv, LearnedVectorEnv
from rlhp.api.scorer import Scorer, executed
from rlhp.envs.recording import batch_of_one
from rlhp.envs.terms import terms_in


class LearnedReward(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Pays a learned reward in place of the environment's own, which moves to `info["original_reward"]`.

    Args:
        env: The environment as the reward was learned on it. Put wrappers that change observations outside. It may be
            a vector environment, Gymnasium's or Stable-Baselines3's. The result is then one too, and far quicker.
        reward: From `rlhp.load_reward`.
    """

    def __new__(cls, env: Any, reward: Any) -> Any:
        if isinstance(env, gym.vector.VectorEnv):
            return LearnedVectorEnv(env, reward)
        return LearnedVecEnv(env, reward) if isinstance(env, VecEnv) else super().__new__(cls)

    def __getnewargs__(self) -> tuple[None, None]:
        return None, None

    def __init__(self, env: gym.Env[Any, Any], reward: Any) -> None:
        Scorer.of(reward, env.observation_space, env.action_space)
        gym.utils.RecordConstructorArgs.__init__(self, reward=reward, _disable_deepcopy=True)
        super().__init__(env)
        self._reward = reward  # unlike its scorer, it can be pickled
        self._before: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._before = self._reward._scorer.flat(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        scorer, scored = self._reward._scorer, executed(self.action_space, action)
        observation, original, terminated, truncated, info = self.env.step(action)
        before, self._before = self._before, scorer.flat(observation)
        terms = np.array([terms_in(info, scorer.term_names)], np.float32)
        paid = scorer.pay(*map(batch_of_one, (before, scored, self._before)), np.array([bool(terminated)]), terms)
        return observation, float(paid[0]), terminated, truncated, info | {"original_reward": original}
