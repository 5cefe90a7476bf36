"""An environment as Stable-Baselines3 needs it. Clips, rewards and users keep the environment's own values.

An exported policy carries this file's code, and that of the functions that it calls.
"""

import logging
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.sac.policies import SACPolicy

from rlhp.agents.extractors import NormalizingExtractor
from rlhp.cnn import LONGEST_SIDE, as_planes
from rlhp.envs.nesting import pick
from rlhp.envs.spaces import Space, as_action, is_image, parts, pixel_range
from rlhp.types import Observations

STACKED = 3  # frames, in colour, since colour may be what tells two things apart
FRAMES_AT_ONCE = 64
log = logging.getLogger(__name__)


class AgentView:
    """Categories count from 0. With `preprocess`, images span 0 to 255, and large ones are shrunk and stacked."""

    def __init__(self, observations: Space, actions: Space, *, preprocess: bool = False) -> None:
        self.env_spaces, self.preprocess, self._parts = (observations, actions), preprocess, parts(observations)
        images: dict[Any, Any] = {key: part for key, part in self._parts.items() if preprocess and is_image(part)}
        self._rescaled = [key for key, part in images.items() if pixel_range(part) != (0, 255)]
        self._large = [key for key, part in images.items() if max(part.shape) > LONGEST_SIDE]
        seen: dict[Any, Space] = {key: _zero_based(part) for key, part in self._parts.items()}
        self._stacked: list[str | None] = []
        for key in {*self._rescaled, *self._large}:
            channels, *others = self._frames(key, images[key].low[None]).shape[1:]
            self._stacked += [key] if key in self._large and channels in (1, 3) else []  # others are stacks already
            seen[key] = spaces.Box(0, 255, (channels * (STACKED if key in self._stacked else 1), *others), np.uint8)
        self._changed = [key for key in seen if seen[key] is not self._parts[key]]
        if isinstance(observations, spaces.Dict) and self._changed:
            observations = spaces.Dict(seen)
        self.spaces = seen.get(None, observations), _flat_actions(actions)
        self._rounds = isinstance(actions, spaces.Box) and actions.low.dtype.kind != "f"
        self._calls_without_state = 0

    @property
    def changes_nothing(self) -> bool:
        return not (self._changed or self._rounds) and self.spaces[1] is self.env_spaces[1]

    def _frames(self, key: str | None, values: np.ndarray) -> np.ndarray:
        """One part of a batch of observations, before any stacking."""
        space: Any = self._parts[key]
        if not is_image(space):
            return (values - space.start).reshape(len(values), *_zero_based(space).shape)
        pieces = []
        for first in range(0, len(values), FRAMES_AT_ONCE):
            some = np.asarray(values[first : first + FRAMES_AT_ONCE], np.float32)
            if key in self._rescaled:
                low, span = pixel_range(space)
                some = (some - low) * (255 / span)
            if key in self._large:
                some = 255 * as_planes(torch.from_numpy(np.ascontiguousarray(some)), LONGEST_SIDE).numpy()
            pieces.append(np.rint(some).astype(np.uint8))
        return np.concatenate(pieces)

    def _each(self, batch: Observations, change: Callable[[Any, np.ndarray], np.ndarray]) -> Observations:
        if isinstance(batch, dict):
            return batch | {key: change(key, np.asarray(batch[key])) for key in self._changed}
        return change(None, np.asarray(batch)) if self._changed else batch

    def observe(self, batch: Observations, before: Observations = None, starting: Any = False) -> Observations:
        """One step of several episodes. `before` is the result for their last step, unless they are `starting`."""

        def change(key: str | None, values: np.ndarray) -> np.ndarray:
            frames = self._frames(key, values)
            if key not in self._stacked:
                return frames
            stack = np.tile(frames, (1, STACKED, 1, 1))
            if before is not None:
                going_on, channels = ~np.broadcast_to(starting, len(frames)).astype(bool), frames.shape[1]
                stack[going_on, :-channels] = (before if key is None else before[key])[going_on, channels:]
            return stack

        return self._each(batch, change)

    def observe_episode(self, observations: Observations) -> Observations:
        """Consecutive steps of one episode."""

        def change(key: str | None, values: np.ndarray) -> np.ndarray:
            frames, steps = self._frames(key, values), np.arange(len(values))
            lags = range(STACKED - 1, -1, -1)
            return np.hstack([frames[np.maximum(steps - lag, 0)] for lag in lags]) if key in self._stacked else frames

        return self._each(observations, change)

    def unobserve(self, batch: Observations) -> Observations:
        """The inverse of `observe`, for a view that does not preprocess."""
        return self._each(batch, lambda key, one: one.reshape(-1, *self._parts[key].shape) + self._parts[key].start)  # type: ignore[misc, attr-defined]

    def act(self, chosen: np.ndarray) -> np.ndarray:
        """The environment's actions for the algorithm's."""
        space = self.env_spaces[1]
        if isinstance(space, spaces.MultiBinary):
            return chosen.reshape(*chosen.shape[:-1], *space.shape)
        return as_action(space, chosen) if self._rounds else chosen + getattr(space, "start", 0)

    def unact(self, executed: np.ndarray) -> np.ndarray:
        if isinstance(self.env_spaces[1], spaces.MultiBinary):
            return executed.reshape(-1, *self.spaces[1].shape)
        return executed - getattr(self.env_spaces[1], "start", 0)

    def wrap(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        """The environment as this agent trains on it."""
        return _ViewedEnv(env, self)

    def predict(
        self, predict: Callable[..., Any], observation: Any, state: Any, episode_start: Any, deterministic: bool
    ) -> tuple[np.ndarray, Any]:
        """A policy's `predict`, for the environment's own observations and actions. The state holds the stack."""
        if None not in self._parts:
            observation = pick(observation, map(str, self._parts))
        key = (self._large or self._changed or [None])[0]
        shape = np.shape(observation if key is None else observation[key]) if self._changed else ()
        if not self._changed or (self._large and shape[-3:] == parts(self.spaces[0])[key].shape):  # seen already
            chosen, state = predict(observation, state, episode_start, deterministic)
            return np.asarray(self.act(chosen)), state
        if single := len(shape) == len(self._parts[key].shape or ()):
            rows = observation.items() if key is not None else ()
            observation = {name: np.asarray(one)[None] for name, one in rows} or np.asarray(observation)[None]
        if self._stacked:
            self._calls_without_state = self._calls_without_state + 1 if state is None else 0
            if self._calls_without_state == 10:
                log.warning("This agent stacks its frames. Call it as: action, state = policy.predict(obs, state)")
            state = self.observe(observation, state, False if episode_start is None else episode_start)
            chosen = predict(state, None, None, deterministic)[0]
        else:
            chosen, state = predict(self.observe(observation), state, episode_start, deterministic)
        return np.asarray(self.act(chosen[0] if single else chosen)), state


class _ViewedEnv(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], view: AgentView) -> None:
        super().__init__(env)
        self.observation_space, self.action_space = view.spaces
        self._view, self._keys = view, list(parts(view.env_spaces[0]))
        self._seen: Observations = None

    def _observe(self, observation: Any, before: Observations) -> Observations:
        if self._keys == [None]:
            self._seen = self._view.observe(np.asarray(observation)[None], before)
            return self._seen[0]
        flat = pick(observation, map(str, self._keys))
        self._seen = self._view.observe({key: np.asarray(one)[None] for key, one in flat.items()}, before)
        return {key: one[0] for key, one in self._seen.items()}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._observe(observation, None), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(self._view.act(np.asarray(action))[()])
        return self._observe(observation, self._seen), reward, terminated, truncated, info


def _flat_actions(space: Space) -> Any:
    """Stable-Baselines3 takes a MultiBinary only if it was made from one number."""
    if isinstance(space, spaces.MultiBinary) and not isinstance(space.n, int):
        return spaces.MultiBinary(spaces.flatdim(space))
    return _zero_based(space)


def _zero_based(space: Space) -> Any:
    if isinstance(space, spaces.Discrete) and space.start:
        return spaces.Discrete(space.n)
    if isinstance(space, spaces.MultiDiscrete) and (space.start.any() or space.nvec.ndim > 1):
        return spaces.MultiDiscrete(space.nvec.ravel())
    return space


def in_single_precision(observations: Any) -> Any:
    """Networks work in 32 bits, and Apple's GPUs take nothing longer."""
    if isinstance(observations, dict):
        return {key: in_single_precision(one) for key, one in observations.items()}
    return observations.astype(np.float32) if getattr(observations, "dtype", None) == np.float64 else observations


class _Viewed(BasePolicy):
    """It trains on the view, and its `predict` takes what the environment gives."""

    def __init__(self, *args: Any, env_spaces: Any = None, preprocess: bool = False, **kwargs: Any) -> None:
        # Named among a zip's arguments, the extractor would be code, which rlhp loads only with trust.
        kwargs.setdefault("features_extractor_class", NormalizingExtractor)
        super().__init__(*args, **kwargs)
        self.view = AgentView(*env_spaces or (self.observation_space, self.action_space), preprocess=preprocess)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        return self.view.predict(super().predict, observation, state, episode_start, deterministic)

    def obs_to_tensor(self, observation: Any) -> Any:
        return super().obs_to_tensor(in_single_precision(observation))


class ViewedActorCritic(_Viewed, ActorCriticPolicy):
    pass


class ViewedSACPolicy(_Viewed, SACPolicy):
    pass


class ViewedPolicy:
    """The same, around a policy of any class."""

    def __init__(self, policy: Any, view: AgentView) -> None:
        self.policy, self.view = policy, view

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        return self.view.predict(self.policy.predict, observation, state, episode_start, deterministic)


def viewed(policy: Any, view: AgentView) -> Any:
    """A Dict may stand for nested observations, or for ones with text."""
    plain = view.changes_nothing and not isinstance(view.spaces[0], spaces.Dict)
    return policy if plain else ViewedPolicy(policy, view)
