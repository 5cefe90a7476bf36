"""Four wishes about one puck that slides on a table."""

import gymnasium as gym
import numpy as np

from .base import Task, box, vector
from .canvas import BLACK, BLUE, GREEN, RED, Canvas


class PuckTask(Task):
    """The action shoves the puck and friction slows it. `spots` are drawn red, blue and green, in that order."""

    observed = 4

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return box(2, 1), box(self.observed)

    def start(self) -> None:
        self.position = self.np_random.uniform(-0.9, 0.9, 2)
        self.velocity = np.zeros(2)
        self.spots = np.empty((0, 2))

    def slide(self, action: np.ndarray) -> None:
        self.velocity = 0.8 * self.velocity + 0.3 * np.clip(action, -1, 1)
        self.position = np.clip(self.position + 0.05 * self.velocity, -1, 1)

    def distance_to(self, spot: int) -> float:
        return float(np.linalg.norm(self.position - self.spots[spot]))

    def observe(self) -> np.ndarray:
        return vector(*self.position, *self.velocity)

    def draw(self, canvas: Canvas) -> None:
        for spot, colour in zip(self.spots, (RED, BLUE, GREEN), strict=False):
            canvas.square(*spot, colour)
        canvas.square(*self.position, BLACK)


class Marker(PuckTask):
    """Find the red marker wherever it lies today, and never mind the blue and the green."""

    observed = 10

    def start(self) -> None:
        super().start()
        self.spots = self.np_random.uniform(-0.8, 0.8, (3, 2))

    def observe(self) -> np.ndarray:
        return vector(*self.position, *self.velocity, *self.spots.flat)

    def advance(self, action: np.ndarray) -> float:
        self.slide(action)
        return -self.distance_to(0)

    def succeeded(self) -> bool:
        return self.distance_to(0) < 0.15


class Orbit(PuckTask):
    """Keep going round the centre, anticlockwise, 0.6 away from it."""

    def start(self) -> None:
        super().start()
        self.swept = 0.0
        self.errors: list[float] = []

    def advance(self, action: np.ndarray) -> float:
        self.slide(action)
        (x, y), (vx, vy) = self.position, self.velocity
        radius = np.linalg.norm(self.position)
        lever, error = max(radius, 0.2), abs(radius - 0.6)
        tangential = (x * vy - y * vx) / lever
        self.swept += 0.05 * tangential / lever
        if self.steps > 20:
            self.errors.append(error)
        return tangential * np.exp(-((error / 0.25) ** 2))

    def succeeded(self) -> bool:
        return self.swept > 2 * np.pi and np.mean(self.errors) < 0.15


class BlindErrand(PuckTask):
    """Call at the red pad first, then stay on the blue one. The agent is not told whether it has called."""

    def start(self) -> None:
        super().start()
        self.spots = np.array([[-0.6, 0.4], [0.6, -0.4]])
        self.called = False

    def advance(self, action: np.ndarray) -> float:
        self.slide(action)
        self.called = self.called or self.distance_to(0) < 0.25
        return 2 - self.distance_to(1) if self.called else -self.distance_to(0)

    def succeeded(self) -> bool:
        return self.called and self.distance_to(1) < 0.25


class Errand(BlindErrand):
    """Call at the red pad first, then stay on the blue one. A fifth number turns to 1 once it has called."""

    observed = 5

    def observe(self) -> np.ndarray:
        return vector(*self.position, *self.velocity, self.called)
