"""Record episodes so that any stretch of one can become a clip, and be replayed."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from rlhp.envs.factory import Env
from rlhp.envs.spaces import as_action
from rlhp.envs.terms import terms_in
from rlhp.envs.validation import copier
from rlhp.errors import RlhpError, describe, place_of
from rlhp.types import Clip, Observations, Replay, stack, tree_map

LARGEST = 1e16  # networks work in 32 bits, where squares of much more overflow
Actor = Callable[[Observations], Any]


@dataclass(eq=False)
class Episode:
    """An episode so far. It keeps every action, for replaying, but may forget its older observations."""

    seed: int
    observations: list[Observations]  # from step `first` on
    actions: list[np.ndarray] = field(default_factory=list)
    true_rewards: list[Any] = field(default_factory=list)
    terminated: bool = False
    over: bool = False
    whole: bool = True  # False if rlhp cut it short
    first: int = 0
    success: bool | None = None  # None if the environment does not say
    term_names: Sequence[str] = ()
    terms: list[list[float]] = field(default_factory=list)  # for each step, if there are any

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def kept(self) -> int:
        """The steps that clips can still be cut from."""
        return len(self) - self.first

    def forget(self, *, keep: int = 0) -> None:
        """All but the last `keep` steps."""
        dropped = max(self.kept - keep, 0)
        self.observations, self.first = self.observations[dropped:], self.first + dropped

    def clip(self, start: int | None = None, stop: int | None = None) -> Clip:
        start, stop = self.first if start is None else start, len(self) if stop is None else stop
        assert start >= self.first
        observations = stack(self.observations[start - self.first : stop - self.first + 1])
        require_finite(observations)
        return Clip(
            observations,
            np.array(self.actions[start:stop]),
            self.terminated and stop == len(self),
            np.array(self.true_rewards[start:stop], dtype=float),
            replay=Replay(self.seed, np.array(self.actions[:start])),
            terms=dict(zip(self.term_names, np.array(self.terms[start:stop], np.float32).T, strict=False)),
        )


def require_finite(observations: Observations) -> None:
    for array in observations.values() if isinstance(observations, dict) else [observations]:
        if array.dtype.kind == "f" and not float(np.abs(array).max(initial=0)) < LARGEST:
            raise RlhpError(
                f"The environment returned an observation with NaN, infinity or a value past {LARGEST:g} in it. "
                "Fix that, then resume."
            )


class Info(dict[str, Any]):
    """SB3 deep-copies each step's info. What cannot be copied, such as a simulator's handle, goes along as it is."""

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        copied = dict(self)
        for key, value in self.items():
            if not isinstance(value, int | float):
                with contextlib.suppress(Exception):
                    copied[key] = copy.deepcopy(value, memo)
        return copied


class Recorder(gym.Wrapper[Any, Any, Any, Any]):
    """Seeds each episode, records it, and keeps the environment's reward from whoever steps it."""

    def __init__(
        self,
        env: Env,
        rng: np.random.Generator,
        *,
        on_end: Callable[[Episode], None] | None = None,
        terms: Sequence[str] = (),
    ) -> None:
        super().__init__(env)
        self.term_names = terms
        self.episode = Episode(0, [])
        self.cut_at: int | None = None  # truncates the next episode to end, if it gets that far
        self._rng, self._on_end = rng, on_end
        self._copy, self._actions = copier(env.observation_space), env.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        seed = int(self._rng.integers(2**31)) if seed is None else seed
        try:
            observation, info = self.env.reset(seed=seed)
            self.episode = Episode(seed, [self._copy(observation)], term_names=self.term_names)
        except RlhpError:
            raise
        except Exception as error:
            raise failure("reset", error) from error
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        episode = self.episode
        executed = as_action(self._actions, action)
        try:
            # A copy, as the environment may change what it is given. `[()]` makes a scalar of a 0-d array.
            observation, reward, terminated, truncated, info = self.env.step(executed.copy()[()])
            episode.observations.append(self._copy(observation))
        except RlhpError:
            raise
        except Exception as error:
            raise failure("step", error) from error
        episode.actions.append(executed)
        episode.true_rewards.append(reward if isinstance(reward, float) else _number(reward))
        if self.term_names:
            episode.terms.append(terms_in(info, self.term_names))
        episode.terminated = bool(terminated)
        if len(episode) == self.cut_at and not (terminated or truncated):
            episode.whole, truncated = False, True
        if terminated or truncated:
            self.cut_at, episode.over = None, True
            if self._on_end:
                self._on_end(episode)
        return episode.observations[-1], 0.0, bool(terminated), bool(truncated), Info(info or {})

    def play(self, actor: Actor, *, steps: int | None = None, seed: int | None = None) -> Episode:
        """One episode, or its first `steps`."""
        self.reset(seed=seed)
        ended = False
        while not ended and len(self.episode) != steps:
            _, _, terminated, truncated, _ = self.step(actor(self.episode.observations[-1]))
            require_finite(self.episode.observations[-1])
            ended = terminated or truncated
        return self.episode


def failure(method: str, error: BaseException) -> RlhpError:
    problem = f"The environment failed in {method}(): {describe(error)}\n{place_of(error)}"
    if "values to unpack" in str(error) or "unexpected keyword argument 'seed'" in str(error):
        problem += (
            "\nIn Gymnasium, reset(seed=None, options=None) returns (observation, info), "
            "and step() returns (observation, reward, terminated, truncated, info)."
        )
    return RlhpError(problem)


def _number(reward: Any) -> float:
    """Whatever an environment without a reward returns in its place counts as NaN."""
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError):
        return float("nan")


def same_observation(first: Observations, second: Observations) -> bool:
    if isinstance(first, dict):
        return all(same_observation(first[key], second[key]) for key in first)
    return bool(np.allclose(first, second, rtol=1e-5, atol=1e-6))


def batch_of_one(observation: Observations) -> Observations:
    return tree_map(lambda array: np.asarray(array)[None], observation)
