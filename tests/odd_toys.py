"""Lamps with one oddity each, of the kinds that real environments have."""

import multiprocessing
import os
import sys
import threading
import time
from typing import ClassVar

import numpy as np
import toys
from gymnasium import spaces
from toys import Lamp, Wild


class Short(Lamp):
    """It truncates by itself."""

    def step(self, action):
        return *super().step(action)[:3], self.time >= 40, {}


class Nested(Short):
    observations = spaces.Tuple(
        [
            spaces.Dict(band=spaces.Discrete(4, start=-2), note=spaces.Text(9), nothing=spaces.Box(0, 1, (0,))),
            spaces.Box(0, 1, (1,)),
            spaces.MultiDiscrete([[2, 3]], start=[[5, 1]]),
        ]
    )

    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.observation_space, self.action_space = self.observations, spaces.Discrete(3, start=-1)

    def observe(self):
        about = {"band": self.level // 64 - 2, "note": "brighter", "nothing": np.zeros(0, np.float32)}
        return about, super().observe(), np.array([[5 + self.level % 2, 1 + self.level % 3]])

    def step(self, action):
        assert self.action_space.contains(action), action
        return super().step(action + 1)


class Notches(Short):
    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.action_space = spaces.Box(0, 10, (1,), np.int64)

    def step(self, action):
        assert self.action_space.contains(action), action
        return super().step(action[0] // 4)


def seeing(space, observe, base=Short):
    """A lamp with other observations: `observe(level)`."""

    class Seeing(base):
        def __init__(self, render_mode=None):
            super().__init__(render_mode)
            self.observation_space = space

        def observe(self):
            return observe(self.level)

    return Seeing


def grid(level):
    """Each channel has a range of its own."""
    return np.tile(np.uint8([200, level // 8, level % 2]), (7, 7, 1))


def bar(level, shape=(120, 100, 3), bright=255):
    frame = np.zeros(shape, np.uint8)
    frame[: 1 + level * (shape[0] - 1) // 255] = bright
    return frame


Grid = seeing(spaces.Box(0, 255, (7, 7, 3), np.uint8), grid)
GridInDict = seeing(spaces.Dict(view=spaces.Box(0, 255, (7, 7, 3), np.uint8)), lambda level: {"view": grid(level)})
Screen = seeing(spaces.Box(0, 255, (120, 100, 3), np.uint8), bar)


class Shared(Short):
    """Every copy is the same lamp."""

    state: ClassVar = {}
    level = property(lambda self: self.state["level"], lambda self, level: self.state.update(level=level))


class SharedAndWild(Shared, Wild):
    pass


class Single(Short):
    made = 0

    def __init__(self, render_mode=None):
        if Single.made == os.getpid():
            raise RuntimeError("one simulator to a process")
        Single.made = os.getpid()
        super().__init__(render_mode)

    def close(self):
        Single.made = 0


class Sleepy(Short):
    def __init__(self, render_mode=None, pause=0.002, warm_up=0):
        time.sleep(warm_up)
        super().__init__(render_mode)
        self.pause, self.pid = pause, os.getpid()

    def step(self, action):
        time.sleep(self.pause)
        return super().step(action)


class Marathon(Lamp):
    """Its frames and its observations give the step."""

    def step(self, action):
        time.sleep(0.001)
        self.time += 1
        self.level = self.time % 256
        return self.observe(), 0.0, False, False, {}

    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.observation_space = spaces.Box(0, np.inf, (2,), np.float32)

    def observe(self):
        return np.array([self.level / 255, self.time], np.float32)


class Dark(Short):
    def render(self):
        return 0 * super().render()


class DarkUnderDummyDriver(Short):
    def render(self):
        return super().render() * np.uint8(os.environ["SDL_VIDEODRIVER"] != "dummy")


class Frozen(Short):
    def render(self):
        return np.eye(16)


class Goal(Short):
    """It succeeds where the agent has taken every action."""

    def reset(self, *, seed=None, options=None):
        self.taken = set()
        return super().reset(seed=seed)

    def step(self, action):
        self.taken.add(int(action))
        return *super().step(action)[:4], {"is_success": len(self.taken) == 3}


class Simulated(Short):
    """It forks a simulator, and hands out a lock with each step."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.simulator = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600], daemon=True)
        self.simulator.start()

    def step(self, action):
        return *super().step(action)[:4], {"lock": threading.Lock()}

    def close(self):
        self.simulator.terminate()
        self.simulator.join()


class Quitter(Short):
    def __init__(self, render_mode=None, only_in_a_copy=False):
        super().__init__(render_mode)
        self.quits = not only_in_a_copy or multiprocessing.parent_process() is not None

    def step(self, action):
        return sys.exit(0) if self.quits else super().step(action)


class Static(toys.Lamp):
    """Noise does not compress, so its clips are large."""

    def render(self):
        return np.random.default_rng([self.level, self.time]).integers(256, size=(208, 208, 3), dtype=np.uint8)
