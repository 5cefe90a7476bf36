"""A small task to learn from pixels, and one at several large sizes."""

import time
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


class Wide(gym.Env):
    """Keep a drifting point in the middle of a line. It is seen through `features` noisy sensors."""

    metadata: ClassVar = {"render_fps": 30}
    action_space = gym.spaces.Discrete(3)

    def __init__(self, features: int = 4) -> None:
        self.observation_space = gym.spaces.Box(-2, 2, (features,))
        self.frequencies, self.phases = np.random.default_rng(0).uniform(-3, 3, (2, features))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(-1, 1), 0
        return self.observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.place = min(max(self.place + 0.04 * (action - 1) + self.np_random.normal(0, 0.01), -1), 1)
        self.time += 1
        return self.observe(), -abs(self.place), False, self.ends(), {}

    def ends(self) -> bool:
        return self.time == 200

    def observe(self) -> np.ndarray:
        noise = self.np_random.random(len(self.phases), np.float32) / 10
        return np.sin(self.frequencies * self.place + self.phases, dtype=np.float32) + noise


class Arcade(Wide):
    """The same, as a picture of Atari's size, and with no end of its own."""

    metadata: ClassVar = {"render_fps": 15}

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (210, 160, 3), np.uint8)
        self.scenery = (
            np.random.default_rng(0).integers(99, size=(21, 8, 3), dtype=np.uint8).repeat(10, 0).repeat(20, 1)
        )

    def ends(self) -> bool:
        return False

    def observe(self) -> np.ndarray:
        picture, column = self.scenery.copy(), round((self.place + 1) * 72)
        picture[90:120, column : column + 16] = 255
        return picture


class Busy(Wide):
    """It computes for 5 ms a step."""

    def observe(self) -> np.ndarray:
        until = time.thread_time() + 0.005
        while time.thread_time() < until:
            sum(range(500))
        return super().observe()


gym.register("Chase-v0", Chase, max_episode_steps=40)


class Garden(gym.Env):
    """Drive across the lawn, from left to right. A small flower bed lies in the way of a few starts, and costs more
    than the detour would. The mower sees only where it is."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = gym.spaces.Box(-1, 1, (2,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
    BED, BED_RADIUS, FAR_SIDE, SPEED, STEPS = np.array([0.0, 0.2]), 0.12, 0.8, 0.04, 60

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.place, self.time = np.array([-0.9, self.np_random.uniform(-0.9, 0.9)]), 0
        return self.place.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.place, self.time = (
            (self.place + self.SPEED * action / max(np.linalg.norm(action), 1)).clip(-1, 1),
            self.time + 1,
        )
        reward = float(self.place[0]) - 3 * float(self.in_bed(self.place))
        return self.place.astype(np.float32), reward, False, self.time >= self.STEPS, {}

    @classmethod
    def in_bed(cls, places: np.ndarray) -> np.ndarray:
        return np.linalg.norm(places - cls.BED, axis=-1) < cls.BED_RADIUS

    def render(self) -> np.ndarray:
        grid = np.stack(np.meshgrid(np.linspace(-1, 1, 200), np.linspace(1, -1, 200)), axis=-1)
        picture = np.full((200, 200, 3), (150, 200, 120), np.uint8)
        picture[self.in_bed(grid)] = (220, 70, 120)
        picture[np.linalg.norm(grid - self.place, axis=-1) < 0.04] = (30, 40, 60)
        return picture
