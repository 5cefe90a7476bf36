"""Score a policy on the environment's own reward."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, Protocol, TypedDict

import numpy as np
import torch

from rlhp.envs import spaces
from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import EnvInfo
from rlhp.envs.parallel import SLOW_MAKE_SECONDS, ParallelEnvs, make_envs
from rlhp.envs.recording import Actor, Episode, Recorder
from rlhp.envs.suites import suite_of_id
from rlhp.errors import InputError
from rlhp.storage.environment import versions
from rlhp.subprocesses import cores
from rlhp.types import Episodes, Observations, stack

SIDE_BY_SIDE = 16


class Policy(Protocol):
    def predict(
        self, observation: Any, state: Any = ..., episode_start: Any = ..., deterministic: bool = ...
    ) -> Any: ...


class Evaluation(TypedDict):
    mean_return: float
    std_return: float
    episodes: int
    success_rate: float | None


def actor_of(policy: Policy, *, deterministic: bool) -> Actor:
    """For one episode, since a policy may remember it."""
    state = None

    def act(observation: Observations) -> Any:
        nonlocal state
        action, state = policy.predict(observation, state, None, deterministic)
        return action

    return act


def play_episodes(
    policy: Policy, env_factory: EnvFactory, env_info: EnvInfo, seeds: Sequence[int], *, deterministic: bool, keep: bool
) -> Iterator[Episode]:
    """Whole episodes, a batch at a time. Unless told to `keep` their observations, memory stays flat."""
    costly = env_info.isolation or env_info.make_seconds > SLOW_MAKE_SECONDS
    count = min(cores() if costly else SIDE_BY_SIDE, len(seeds))
    with closing(make_envs(env_factory, env_info, count)) as parallel:
        recorders = [Recorder(env, np.random.default_rng(0), terms=env_factory.terms) for env in parallel.envs]
        for first in range(0, len(seeds), count):
            playing = recorders[: len(seeds) - first]
            for env, seed in zip(playing, seeds[first:], strict=False):
                env.reset(seed=seed)
            _play_out(policy, parallel, playing, deterministic=deterministic, keep=keep)
            yield from (env.episode for env in playing)


def _play_out(policy: Policy, parallel: ParallelEnvs, envs: list[Recorder], *, deterministic: bool, keep: bool) -> None:
    state, starting = None, np.ones(len(envs), bool)
    while running := [index for index, env in enumerate(envs) if not env.episode.over]:
        observations: Observations = stack([env.episode.observations[-1] for env in envs])
        actions, state = policy.predict(observations, state, starting, deterministic)
        starting = np.zeros(len(envs), bool)
        parallel.begin_steps(actions, running)
        for index in running:
            _note_success(envs[index].episode, envs[index].step(actions[index])[-1])
            if not keep:
                envs[index].episode.forget()


def _note_success(episode: Episode, info: dict[str, Any]) -> None:
    """`is_success` counts at the last step, as in Stable-Baselines3, and `success` at any, as in Meta-World."""
    if np.size(said := info.get("is_success", ())) == 1:
        episode.success = bool(said)
    elif np.size(said := info.get("success", ())) == 1:
        episode.success = bool(episode.success or said)


def demonstrate(
    policy: Policy, env_factory: EnvFactory, env_info: EnvInfo, *, episodes: int, seed: int, source: str
) -> Episodes:
    played = play_episodes(policy, env_factory, env_info, range(seed, seed + episodes), deterministic=True, keep=True)
    clips = [episode.clip() for episode in played]
    origin = {"source": source, "env": env_factory.name, "seed": seed, "versions": versions()}
    return Episodes(clips, list(map(spaces.to_json, env_info.spaces)), origin)


def evaluate(
    policy: Policy, env_factory: EnvFactory, env_info: EnvInfo, *, episodes: int, seed: int, stochastic: bool = False
) -> Evaluation:
    seeds = range(seed, seed + episodes)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)  # the CPU's alone, where a loaded policy runs
        played = play_episodes(policy, env_factory, env_info, seeds, deterministic=not stochastic, keep=False)
        returns, successes = zip(*((sum(one.true_rewards), one.success) for one in played), strict=True)
    if suite_of_id(env_factory.name.rpartition(":")[2]).pays_on_success:
        successes = tuple(one > 0 for one in returns)
    if not np.isfinite(returns).all():
        raise InputError(
            f"{env_factory.name} gives no reward to score by: its returns are NaN. "
            "Watch the agent on the Progress page instead, with: rlhp label RUN"
        )
    rate = None if set(successes) == {None} else sum(map(bool, successes)) / episodes
    return Evaluation(
        mean_return=float(np.mean(returns)), std_return=float(np.std(returns)), episodes=episodes, success_rate=rate
    )
