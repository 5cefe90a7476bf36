"""What every task shares: an episode's course, and a few sums."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from .canvas import Canvas


def box(size: int, limit: float = np.inf) -> gym.spaces.Box:
    return gym.spaces.Box(-limit, limit, (size,), np.float32)


def vector(*numbers: float) -> np.ndarray:
    return np.array(numbers, np.float32)


def clip(value: float, low: float = -1.0, high: float = 1.0) -> float:
    return low if value < low else high if value > high else value


def controls(action: np.ndarray) -> list[float]:
    """A continuous action as plain numbers between -1 and 1."""
    return [clip(value) for value in np.asarray(action).tolist()]


def wrap(angle: float) -> float:
    """The same angle, between -pi and pi."""
    return (angle + math.pi) % math.tau - math.pi


class Task(gym.Env):
    """An episode of at most `horizon` steps. Its reward is there only so that a synthetic teacher can answer."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    horizon = 100

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.action_space, self.observation_space = self.spaces()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.steps, self.ended = 0, False
        self.start()
        return self.observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self.steps += 1
        reward = float(self.advance(action))
        out_of_time = self.steps >= self.horizon and not self.ended
        success = (self.ended or out_of_time) and bool(self.succeeded())
        return self.observe(), reward, self.ended, out_of_time, {"is_success": success}

    def render(self) -> np.ndarray:
        canvas = Canvas()
        self.draw(canvas)
        return canvas.frame()

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.np_random.random()

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        """The spaces of actions and of observations."""
        raise NotImplementedError

    def start(self) -> None:
        """Lay out a new episode."""
        raise NotImplementedError

    def observe(self) -> Any:
        raise NotImplementedError

    def advance(self, action: Any) -> float:
        """Move on by one step and return its reward. Setting `ended` terminates the episode."""
        raise NotImplementedError

    def succeeded(self) -> bool:
        """Whether the wish was met, asked after the last step."""
        raise NotImplementedError

    def draw(self, canvas: Canvas) -> None:
        raise NotImplementedError
