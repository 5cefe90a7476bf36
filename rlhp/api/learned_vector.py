"""A learned reward on a vector environment. Each pays an episode's last step by its true last observation."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from rlhp.api.scorer import Scorer, executed
from rlhp.envs.terms import term_batch, terms_in
from rlhp.types import Observations, tree_map


def _with_last(scorer: Scorer, batch: Observations, last: dict[int, Any]) -> Observations:
    """Where an episode has ended, the batch holds the next one's first observation."""
    batch = tree_map(np.copy, batch) if last else batch
    for at, observation in last.items():
        flat = scorer.flat(observation)
        for key in batch if isinstance(batch, dict) else [None]:
            (batch if key is None else batch[key])[at] = flat if key is None else flat[key]
    return batch


class LearnedVecEnv(VecEnvWrapper):
    """Stable-Baselines3's."""

    def __init__(self, venv: VecEnv, reward: Any) -> None:
        self._scorer = Scorer.of(reward, venv.observation_space, venv.action_space)
        super().__init__(venv)

    def reset(self) -> Any:
        self._before = self._scorer.flat(observations := self.venv.reset())
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = executed(self.action_space, actions)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        scorer, (observations, original, dones, infos) = self._scorer, self.venv.step_wait()
        before, self._before, terminated = self._before, scorer.flat(observations), np.array(dones, bool)
        last = {at: infos[at]["terminal_observation"] for at in terminated.nonzero()[0].tolist()}
        terminated[list(last)] = [not infos[at].get("TimeLimit.truncated") for at in last]
        terms = np.array([terms_in(info, scorer.term_names) for info in infos], np.float32)
        paid = scorer.pay(before, self._actions, _with_last(scorer, self._before, last), terminated, terms)
        for info, own in zip(infos, original.tolist(), strict=True):
            info["original_reward"] = own
        return observations, paid.astype(np.float32), dones, infos


class LearnedVectorEnv(gym.vector.VectorWrapper):
    """Gymnasium's, in any of its autoreset modes. A step that only resets an environment pays 0."""

    def __init__(self, env: gym.vector.VectorEnv[Any, Any, Any], reward: Any) -> None:
        self._scorer = Scorer.of(reward, env.single_observation_space, env.single_action_space)
        super().__init__(env)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._resetting = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        self._resetting[(options or {}).get("reset_mask", slice(None))] = False
        observations, info = self.env.reset(seed=seed, options=options)
        self._before = self._scorer.flat(observations)
        return observations, info

    def step(self, actions: Any) -> Any:
        scorer, scored = self._scorer, executed(self.single_action_space, actions)
        observations, original, terminated, truncated, info = self.env.step(actions)
        before, self._before, ended = self._before, scorer.flat(observations), terminated | truncated
        has_reset = ended & (self._mode is AutoresetMode.SAME_STEP)
        after = _with_last(scorer, self._before, {at: info["final_obs"][at] for at in has_reset.nonzero()[0].tolist()})
        terms = np.zeros((self.num_envs, len(scorer.term_names)), np.float32)
        for which, source in ((~(has_reset | self._resetting), info), (has_reset, info.get("final_info"))):
            if terms.size and which.any():
                terms[which] = term_batch(source, scorer.term_names, self.num_envs)[which]
        paid = scorer.pay(before, scored, after, terminated, terms)
        paid[self._resetting], self._resetting = 0, ended & (self._mode is AutoresetMode.NEXT_STEP)
        own = {"original_reward": original, "_original_reward": np.ones(self.num_envs, bool)}
        return observations, paid, terminated, truncated, info | own
