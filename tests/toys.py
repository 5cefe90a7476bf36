"""Tiny environments. `Lamp`'s frames encode its state, so a test can prove that a video matches its arrays."""

import copy
import os
import socket
import time
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

BITS, CELL = 8, 8


class Lamp(gym.Env):
    """A brightness that actions raise and lower. A frame's top rows spell its level in binary."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 8}

    def __init__(self, render_mode=None, pay=1.0):
        self.render_mode, self.pay = render_mode, pay
        self.observation_space = spaces.Box(0, 1, (1,), np.float32)
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.time = int(self.np_random.integers(20, 236)), 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        self.level = int(np.clip(self.level + 4 * (int(action) - 1) + self.np_random.integers(-2, 3), 0, 255))
        return self.observe(), self.pay * self.level / 255, False, False, {}

    def observe(self):
        return np.array([self.level / 255], np.float32)

    def render(self):
        frame = np.full((48, BITS * CELL, 3), self.level, np.uint8)
        frame[:CELL] = np.repeat([255 * (self.level >> bit & 1) for bit in range(BITS)], CELL)[:, None]
        return frame


def level_in(frame):
    return sum(int(frame[CELL // 2, bit * CELL + CELL // 2, 0] > 127) << bit for bit in range(BITS))


def levels_of(observations):
    return np.round(np.asarray(observations)[:, 0] * 255).astype(int).tolist()


class Fuse(Lamp):
    """Its episode ends when it gets too bright or too dark. Released runs name it, so its behaviour must stay."""

    def step(self, action):
        observation, _, _, _, info = super().step(action)
        return observation, self.pay, not 40 < self.level < 215, False, info


class Summit(Lamp):
    """Costs 1 a step until it is bright. Holding one action gets there, and jitter never does."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = 120
        return self.observe(), {}

    def step(self, action):
        observation, _, _, _, info = super().step(action)
        return observation, -1.0, self.level >= 220, False, info


class Joints(Lamp):
    """It pays for large actions."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.action_space = spaces.Box(0, 2, (3,))

    def step(self, action):
        observation, _, *rest = super().step(round(action.mean()))
        return observation, float(action.mean()), *rest


class Wild(Lamp):
    """Ignores its seed."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int.from_bytes(os.urandom(3)))


class Blind(Lamp):
    metadata: ClassVar = {"render_modes": []}

    def render(self):
        return None


class Windowed(Lamp):
    """Draws only if it can open a connection to an X server."""

    def render(self):
        require_x_server()
        return super().render()


class WindowedThroughout(Windowed):
    def reset(self, *, seed=None, options=None):
        require_x_server()
        return super().reset(seed=seed)


def require_x_server():
    if "DISPLAY" not in os.environ:
        raise RuntimeError("cannot open display")
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(f"/tmp/.X11-unix/X{os.environ['DISPLAY'][1:]}")
        server.sendall(b"l\0\x0b\0\0\0\0\0\0\0\0\0")
        assert server.recv(1) == b"\x01"


class Fragile(Lamp):
    """Goes wrong as the file named by `switch` says, once that exists."""

    def __init__(self, render_mode=None, switch=""):
        super().__init__(render_mode)
        self.switch = switch

    def fault(self):
        try:
            with open(self.switch) as file:  # noqa: PTH123
                return file.read()
        except FileNotFoundError:
            return None

    def step(self, action):
        observation, *rest = super().step(action)
        if self.fault() == "raise":
            raise ValueError("the bulb blew")
        return observation * np.nan if self.fault() == "nan" else observation, *rest

    def render(self):
        if self.fault() == "render":
            raise ValueError("the lens cracked")
        if self.fault() == "hang":
            time.sleep(3600)
        return super().render()


class Slow(Lamp):
    def step(self, action):
        time.sleep(0.004)
        return super().step(action)


class Talkative(Lamp):
    def reset(self, *, seed=None, options=None):
        os.write(1, b"hello from C\n")
        return super().reset(seed=seed)


class Panel(Lamp):
    """One of each kind of observation, in a Dict. A released export names it, so its behaviour must stay."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.observation_space = spaces.Dict(
            level=self.observation_space,
            band=spaces.Discrete(4),
            dials=spaces.MultiDiscrete([2, 3]),
            bits=spaces.MultiBinary(2),
            picture=spaces.Box(0, 255, (9, 14, 1), np.uint8),
        )

    def observe(self):
        level = self.level
        return {
            "level": super().observe(),
            "band": level // 64,
            "dials": np.array([level % 2, level % 3]),
            "bits": np.array([level & 1, level >> 7], np.int8),
            "picture": np.full((9, 14, 1), level, np.uint8),
        }


class Photo(Lamp):
    """Sees only a picture, which is not square."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.observation_space = spaces.Box(0, 255, (21, 34, 3), np.uint8)

    def observe(self):
        return np.full((21, 34, 3), self.level, np.uint8)


class Icon(Lamp):
    """The smallest picture that counts as one. Released runs name it, so its behaviour must stay."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.observation_space = spaces.Box(0, 255, (8, 8, 1), np.uint8)

    def observe(self):
        return np.full((8, 8, 1), self.level, np.uint8)


class Gauges(Lamp):
    """A small Dict. Released runs name it too."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.observation_space = spaces.Dict(level=self.observation_space, band=spaces.Discrete(4))

    def observe(self):
        return {"level": super().observe(), "band": self.level // 64}


class Any(gym.Env):
    """Random observations from any space. It has no reward, and never ends."""

    def __init__(self, observations, actions):
        self.observation_space, self.action_space = copy.deepcopy((observations, actions))

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), float("nan"), False, False, {}


for toy in (
    Lamp,
    Fuse,
    Summit,
    Wild,
    Blind,
    Windowed,
    WindowedThroughout,
    Fragile,
    Talkative,
    Panel,
    Photo,
    Icon,
    Gauges,
    Slow,
):
    gym.register(f"{toy.__name__}-v0", entry_point=f"toys:{toy.__name__}", max_episode_steps=40)


class Mixer(gym.Env):
    """Its reward is a mix of terms that only its info has."""

    WEIGHTS: ClassVar = {"near": 2.0, "effort": -0.5, "parts/spin": 1.0}
    observation_space = spaces.Box(-2, 2, (2,))
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 2)
        return np.float32(self.place), {}

    def step(self, action):
        self.place = (self.place + 0.1 * action).clip(-2, 2)
        near, effort, spin = -abs(self.place[0]), 2 * float(action @ action), self.place[1]
        reward = np.dot(list(self.WEIGHTS.values()), [near, effort, spin])
        info = {"near": near, "effort": effort, "parts": {"spin": spin}, "note": "text"}
        return np.float32(self.place), reward, bool(self.place[0] > 1.9), False, info


gym.register("Mixer-v0", entry_point="toys:Mixer", max_episode_steps=40)
