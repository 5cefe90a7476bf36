"""Varied behaviour to ask about. An untrained policy only jitters, and a trained one does the same thing every time."""

import copy
import math
from collections.abc import Callable

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd

from rlhp.envs.flattening import flattener, width
from rlhp.envs.spaces import Space, as_action
from rlhp.types import Observations

REFLEX_SHARE, RHYTHM_SHARE = 0.35, 0.35  # of the behaviours. The others hold random actions
REFLEX_FEATURES = 4
PERIODS = (0.25, 4)  # of a rhythm, in clips
STRENGTHS = (0.4, 2)  # of a rhythm, in half-ranges of an action
PULLS = (0.35, 1.0)  # the share of an action that a detour decides
Behaviour = Callable[[np.ndarray], np.ndarray]  # from standardised features to an action


class Explorer:
    """Gives each episode a behaviour of its own: random actions held for a while, a rhythm, or a reflex.

    A reflex is a linear policy on a few features. Feedback pumps, balances and runs as noise never does. A rhythm
    swings and circles, and so keeps away from the walls at which the other two often end up.
    """

    def __init__(self, env_spaces: tuple[Space, Space], *, clip_steps: int, rng: np.random.Generator) -> None:
        self._flatten, self._actions = flattener(env_spaces[0]), copy.deepcopy(env_spaces[1])
        self._actions.seed(int(rng.integers(2**31)))
        self._clip_steps, self._rng, self._drives = clip_steps, rng, spaces.flatdim(self._actions)
        self._seen = RunningMeanStd(shape=(width(env_spaces[0]),))
        self._behaviours: dict[int, Behaviour] = {}

    def act(self, observations: Observations, starting: np.ndarray) -> np.ndarray:
        """An action for each environment. `starting` marks those that need a new behaviour."""
        features = self._flatten(observations)
        self._seen.update(features)
        features = (features - self._seen.mean) / np.sqrt(self._seen.var + 1e-8)
        for index in starting.nonzero()[0].tolist():
            self._behaviours[index] = self._new_behaviour(features.shape[1])
        return as_action(self._actions, [self._behaviours[index](row) for index, row in enumerate(features)])

    def _new_behaviour(self, features: int) -> Behaviour:
        lot = self._rng.random()
        if lot < RHYTHM_SHARE:
            return self._rhythm()
        return self._reflex(features) if features and lot < RHYTHM_SHARE + REFLEX_SHARE else self._holding()

    def _holding(self) -> Behaviour:
        chance = max(self._clip_steps / 2, 1) ** -self._rng.random()  # of a change: from every step to twice a clip
        held = [self._actions.sample()]

        def act(_: np.ndarray) -> np.ndarray:
            if self._rng.random() < chance:
                held[0] = self._actions.sample()
            return held[0]

        return act

    def _rhythm(self) -> Behaviour:
        turn = math.tau / (self._clip_steps * _between(PERIODS, self._rng))
        phases, strength = self._rng.uniform(0, math.tau, self._drives), _between(STRENGTHS, self._rng)
        return lambda _: self._nearest_action(strength * np.sin(np.add(phases, turn, out=phases)))

    def _reflex(self, features: int) -> Behaviour:
        rng = self._rng
        weights = rng.normal(0, 2, (self._drives, features)) * (
            rng.permutation(features) <= rng.integers(REFLEX_FEATURES)
        )
        return lambda row: self._nearest_action(weights @ row + rng.normal(0, 0.3, self._drives))

    def _nearest_action(self, drive: np.ndarray) -> np.ndarray:
        space = self._actions
        if isinstance(space, spaces.Box):
            return space.low + (drive.clip(-1, 1).reshape(space.shape) + 1) / 2 * (space.high - space.low)
        if isinstance(space, spaces.MultiDiscrete):
            return space.start + np.array([part.argmax() for part in np.split(drive, space.nvec.cumsum()[:-1])])
        if isinstance(space, spaces.Discrete):
            return np.array(space.start + drive.argmax())
        return (drive > 0).reshape(space.shape or ())


class Detour:
    """The agent's own actions, pulled aside: in each environment always the same way, gently or hard.

    That shows what lies beside its habits, which it would never try by itself.
    """

    def __init__(self, actions: Space, first: np.ndarray, rng: np.random.Generator) -> None:
        """Continuous actions are pulled against the agent's `first`, since it may be pushing at a wall."""
        self._actions, self._rng = copy.deepcopy(actions), rng
        self._pull = rng.uniform(*PULLS, len(first)).reshape(-1, *[1] * (first.ndim - 1))
        if isinstance(actions, spaces.Box):
            middle, half = (actions.high + actions.low) / 2, (actions.high - actions.low) / 2
            ways = rng.normal(size=(len(first), half.size))
            along = (ways * np.sign(first - middle).reshape(ways.shape)).sum(1, keepdims=True) > 0
            ways /= np.where(along, -1, 1) * abs(ways).max(1, keepdims=True)
            self._towards = middle + half * ways.reshape(first.shape)
        else:
            self._actions.seed(int(rng.integers(2**31)))
            self._towards = np.array([self._actions.sample() for _ in first])

    def act(self, own: np.ndarray) -> np.ndarray:
        if isinstance(self._actions, spaces.Box):
            return as_action(self._actions, own + self._pull * (self._towards - own))
        return as_action(self._actions, np.where(self._rng.random(self._pull.shape) < self._pull, self._towards, own))


def _between(bounds: tuple[float, float], rng: np.random.Generator) -> float:
    """Evenly in the logarithm."""
    return math.exp(rng.uniform(*np.log(bounds)))
