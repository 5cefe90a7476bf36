"""A small task to learn from pixels."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

HEIGHT, WIDTH = 24, 32
MOVES = np.array([(0, 0), (-2, 0), (2, 0), (0, -2), (0, 2)])


class Chase(gym.Env):
    """Move the blue square onto the red one. Both start anywhere, and the picture is all that there is to see."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 6}
    observation_space = gym.spaces.Box(0, 255, (HEIGHT, WIDTH, 3), np.uint8)
    action_space = gym.spaces.Discrete(len(MOVES))

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.blue, self.red = 2 * self.np_random.integers((HEIGHT // 2 - 1, WIDTH // 2 - 1), size=(2, 2))
        return self.render(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.blue = (self.blue + MOVES[action]).clip(0, (HEIGHT - 4, WIDTH - 4))
        return self.render(), -float(np.linalg.norm(self.blue - self.red)) / 10, False, False, {}

    def render(self) -> np.ndarray:
        picture = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
        for channel, (row, column) in ((2, self.blue), (0, self.red)):
            picture[row : row + 4, column : column + 4, channel] = 255
        return picture


gym.register("Chase-v0", Chase, max_episode_steps=40)
