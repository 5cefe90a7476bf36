"""The backflip demo's environment, with a teacher of another taste."""

from typing import Any

import gymnasium as gym
import numpy as np

from rlhp.envs.backflip import EPISODE_STEPS, FASTEST_SPIN, STANDING_HEIGHT, HopperBackflip

CONTACT_COST = 0.25


class HighBackflip(HopperBackflip):
    """It cares more for height, minds a touch half as much, and does not hold an earlier fall against a turn."""

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        angle = self.data.qpos[2]
        observation, _, *rest = super().step(action)
        spin = min((angle - self.data.qpos[2]) / self.dt / FASTEST_SPIN, 1)
        reward = spin * (self.data.qpos[1] / STANDING_HEIGHT) ** 3 - CONTACT_COST * self._on_body
        return observation, float(reward), *rest


gym.register("HighBackflip-v0", HighBackflip, max_episode_steps=EPISODE_STEPS)
