"""A ferry and a jetty, with no reward. docs/walkthrough.md teaches the ferry to dock."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict
from PIL import Image, ImageDraw

SIDE = 240  # pixels


class Ferry(gym.Env):
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 20}

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = Dict(ferry=Box(-1, 1, (2,)), velocity=Box(-1, 1, (2,)), jetty=Box(-1, 1, (2,)))
        self.action_space = Box(-1, 1, (2,))  # thrust

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.ferry, self.jetty = self.np_random.uniform(-0.8, 0.8, (2, 2))
        self.velocity = np.zeros(2)
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict[str, Any]]:
        self.velocity = 0.8 * self.velocity + 0.2 * action
        self.ferry = np.clip(self.ferry + 0.06 * self.velocity, -1, 1)
        return self.observe(), 0.0, False, False, {}

    def observe(self) -> dict:
        return {key: getattr(self, key).astype(np.float32) for key in ("ferry", "velocity", "jetty")}

    def render(self) -> np.ndarray:
        draw = ImageDraw.Draw(picture := Image.new("RGB", (SIDE, SIDE), "lightblue"))
        for place, radius, colour in ((self.jetty, 18, "darkorange"), (self.ferry, 9, "navy")):
            draw.circle(tuple(SIDE * (0.5 + 0.45 * place)), radius, colour)
        return np.asarray(picture)


gym.register("Ferry-v0", entry_point=Ferry, max_episode_steps=80)
