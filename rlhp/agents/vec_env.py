"""The vector environment that an agent trains in: it pays the reward, and counts the steps."""

import enum
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper

from rlhp.agents.views import AgentView, in_single_precision
from rlhp.envs.recording import Episode, Recorder, batch_of_one, require_finite
from rlhp.errors import InputError, RlhpError
from rlhp.types import Observations, RewardFunction, StepCounter, tree_index, tree_map

DIVERGED = (
    "The agent's training diverged. The last good round is kept: resume with a lower learning rate "
    "(ppo.learning_rate, or sac.learning_rate), and check the observations for huge values."
)


class Mode(enum.Enum):
    """Who chooses the actions. A learned reward is not paid while exploring."""

    IDLE = enum.auto()
    EXPLORE = enum.auto()
    TRAIN = enum.auto()
    DETOUR = enum.auto()  # the agent, pulled aside


@dataclass(frozen=True)
class Transition:
    """One step of every copy. Where an episode ended, `next_observations` holds its last observation."""

    observations: Observations
    actions: np.ndarray
    next_observations: Observations
    rewards: np.ndarray
    dones: np.ndarray
    infos: list[dict[str, Any]]
    terms: np.ndarray  # (environments, terms): those of `reward.terms`, and then the task's reward if that is kept


class TrueReward:
    """The environment's own reward, for an expert. It is no function of a transition, so nothing is relabelled."""

    def __init__(self, *, normalise: bool) -> None:
        self.normalise, self._statistics = normalise, RunningMeanStd()

    def take(self, episodes: Sequence[Episode]) -> np.ndarray:
        """The rewards of the step just taken, perhaps divided by their running root mean square."""
        rewards = np.array([episode.true_rewards[-1] for episode in episodes])
        if not np.isfinite(rewards).all():
            raise InputError("An expert trains on the environment's own reward, which is NaN here. Use rlhp train.")
        if not self.normalise:
            return rewards
        self._statistics.update(rewards)
        return rewards / np.sqrt(self._statistics.var + self._statistics.mean**2 + 1e-12)


class RewardVecEnv(VecEnvWrapper):
    """The environments underneath pay nothing. Whoever needs the transitions joins `listeners`."""

    reward: RewardFunction | TrueReward | None = None

    def __init__(
        self,
        recorders: list[Recorder],
        begin_steps: Callable[[np.ndarray], None],
        counter: StepCounter,
        *,
        keeps_task: bool,
    ) -> None:
        super().__init__(DummyVecEnv([iter(recorders).__next__] * len(recorders)))
        self.mode, self.reward_scale = Mode.IDLE, 1.0
        self.listeners: list[Callable[[Transition], None]] = []
        self._recorders, self._begin_steps, self._counter = recorders, begin_steps, counter
        self._keeps_task, self.term_count = keeps_task, len(recorders[0].term_names) + keeps_task
        self._began = time.monotonic()
        self._before: Observations
        self._returns: list[tuple[float, float, bool]] = []  # learned and true, and whether it had a detour

    @property
    def observations(self) -> Observations:
        return self._before

    def reset(self) -> Observations:
        """After a detour, the learner takes up the episodes where they are."""
        if self.mode is Mode.DETOUR:
            self.mode = Mode.TRAIN
            return self._before
        self._before = self.venv.reset()
        self._earned, self._pulled = np.zeros(self.num_envs), np.zeros(self.num_envs, bool)
        require_finite(self._before)
        return self._before

    def step_async(self, actions: np.ndarray) -> None:
        _require_numbers(actions)
        self._actions = actions  # the algorithm has clipped them by now
        self._begin_steps(actions)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        episodes = [recorder.episode for recorder in self._recorders]
        observations, rewards, dones, infos = self.venv.step_wait()
        self._counter.count += self.num_envs
        require_finite(observations)
        after, ended = observations, dones.nonzero()[0].tolist()
        if ended:
            after = tree_map(np.copy, observations)
            for index in ended:
                _put(after, index, infos[index]["terminal_observation"])
            require_finite(after)
        training, terms = self.mode in (Mode.TRAIN, Mode.DETOUR), self._terms(episodes)
        if isinstance(reward := self.reward, TrueReward):
            if training or not reward.normalise:  # an off-policy expert learns from exploring too
                rewards = reward.take(episodes)
        elif reward and training:
            rewards = reward(self._before, self._actions, after, np.array([one.terminated for one in episodes]), terms)
        if training:
            self._earned += rewards
            self._pulled |= self.mode is Mode.DETOUR
            for at in (at for at in ended if episodes[at].whole):
                self._returns.append((self._earned[at], true := sum(episodes[at].true_rewards), self._pulled[at]))
                paid = true if isinstance(reward, TrueReward) else self._earned[at]
                summary = {"r": float(paid), "l": len(episodes[at]), "t": time.monotonic() - self._began}
                infos[at].setdefault("episode", summary)  # as SB3's Monitor does
            self._earned[dones], self._pulled[dones] = 0, False
        transition, self._before = (
            Transition(self._before, self._actions, after, rewards, dones, infos, terms),
            observations,
        )
        for listener in self.listeners:
            listener(transition)
        return observations, (rewards * self.reward_scale).astype(np.float32), dones, infos

    def _terms(self, episodes: Sequence[Episode]) -> np.ndarray:
        if not self.term_count:
            return np.empty((self.num_envs, 0), np.float32)
        rows = ([*(one.terms[-1] if one.terms else ()), *one.true_rewards[-1:] * self._keeps_task] for one in episodes)
        return np.array(list(rows), np.float32)

    def take_returns(self) -> tuple[float | None, float | None]:
        """The mean learned and true return of the episodes that ended since the last call. Those with a detour
        count only if there are no others."""
        returns, self._returns = [one for one in self._returns if not one[2]] or self._returns, []
        return _finite_mean([one[0] for one in returns]), _finite_mean([one[1] for one in returns])


class ViewVecEnv(VecEnvWrapper):
    def __init__(self, venv: VecEnv, view: AgentView) -> None:
        super().__init__(venv, *view.spaces)
        self._view = view

    def reset(self) -> Observations:
        self._seen = self._view.observe(self.venv.reset())
        return self._seen

    def step_async(self, actions: np.ndarray) -> None:
        _require_numbers(actions)
        self.venv.step_async(self._view.act(actions))

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        for index in dones.nonzero()[0]:
            last, before = batch_of_one(infos[index]["terminal_observation"]), tree_index(self._seen, [index])
            infos[index] = infos[index] | {"terminal_observation": tree_index(self._view.observe(last, before), 0)}
        self._seen = self._view.observe(observations, self._seen, dones)
        return self._seen, rewards, dones, infos


class SinglePrecisionVecEnv(VecEnvWrapper):
    """Stable-Baselines3 sends observations to the device as they are, and Apple's GPUs take no doubles."""

    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv, _single_space(venv.observation_space))

    def reset(self) -> Observations:
        return in_single_precision(self.venv.reset())

    def step_wait(self) -> Any:
        observations, *others = self.venv.step_wait()
        return in_single_precision(observations), *others


def _single_space(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: _single_space(part) for key, part in space.items()})
    return spaces.Box(*map(in_single_precision, (space.low, space.high))) if space.dtype == np.float64 else space


def through(view: AgentView, env: VecEnv, *, device: str = "cpu") -> VecEnv:
    env = env if view.changes_nothing else ViewVecEnv(env, view)
    return env if device == "cpu" else SinglePrecisionVecEnv(env)


def _require_numbers(actions: np.ndarray) -> None:
    if actions.dtype.kind == "f" and np.isnan(actions).any():
        raise RlhpError(DIVERGED)


def _put(batch: Observations, index: int, observation: Observations) -> None:
    if isinstance(batch, dict):
        for key in batch:
            batch[key][index] = observation[key]
    else:
        batch[index] = observation


def _finite_mean(values: list[float]) -> float | None:
    mean = sum(values) / len(values) if values else math.nan
    return float(mean) if math.isfinite(mean) else None
