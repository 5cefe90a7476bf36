"""Tasks that cannot be learned, since the teacher judges by something that the agent does not observe."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict

from .base import box
from .pucks import Marker, PuckTask
from .tuning import Cistern, Recycling


class BlindMarker(Marker):
    """The blue and the green marker are observed, but not the red."""

    observed = 8

    def observe(self) -> np.ndarray:
        return np.delete(super().observe(), [4, 5])


class BlindCistern(Cistern):
    """The mark is not observed."""

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return super().spaces()[0], box(6)

    def observe(self) -> np.ndarray:
        return np.delete(super().observe(), 1)


class BlindRecycling(Recycling):
    """The rubbish's colour is not observed."""

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        actions, observations = super().spaces()
        return actions, Dict(cell=observations["cell"])

    def observe(self) -> dict:
        return {"cell": super().observe()["cell"]}


class BlindDelivery(PuckTask):
    """Pick up a parcel anywhere along the top wall, and wait with it at the bottom. The parcel is not observed."""

    def start(self) -> None:
        super().start()
        self.loaded = False

    def advance(self, action: np.ndarray) -> float:
        self.slide(action)
        self.loaded = self.loaded or bool(self.position[1] > 0.8)
        self.spots = np.array([self.position + 0.1] * self.loaded).reshape(-1, 2)
        return 1 - self.position[1] if self.loaded else self.position[1] - 1

    def succeeded(self) -> bool:
        return self.loaded and self.position[1] < -0.7
