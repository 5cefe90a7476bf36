"""The training environments, and the recent episodes that clips are cut from. It is the same for every learner."""

import math
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from rlhp.agents.episode_buffer import EpisodeBuffer
from rlhp.agents.evaluation import Policy, actor_of
from rlhp.agents.exploration import Detour, Explorer
from rlhp.agents.vec_env import Mode, RewardVecEnv
from rlhp.config.derived import n_envs
from rlhp.config.schema import Config
from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import EnvInfo
from rlhp.envs.parallel import ParallelEnvs, make_envs
from rlhp.envs.recording import Actor, Episode, Recorder
from rlhp.envs.sizing import buffer_steps, clip_steps, kept_steps
from rlhp.types import Clip, Observations, StepCounter, quit_if_set

DETOUR_CLIPS = 2  # a detour's length. The first shows the way aside, and the second what is there
DETOURS_KEPT, DETOURS_SHARE = 32, 0.4  # clips, and their share of the candidates


class Collector:
    def __init__(
        self,
        env_factory: EnvFactory,
        env_info: EnvInfo,
        config: Config,
        counter: StepCounter,
        stop: threading.Event,
        *,
        earlier_agents: int,
    ) -> None:
        self.env_info, self.counter, self.stop = env_info, counter, stop
        self.clip_steps, self.kept_steps = clip_steps(config, env_info), kept_steps(config, env_info)
        self.buffer = EpisodeBuffer(buffer_steps(config, env_info))
        self.env_factory, self._earlier_agents = env_factory, earlier_agents
        self._rng = np.random.default_rng([config.seed, counter.count, earlier_agents])  # so no episode is repeated
        self._spare: Recorder | None = None
        self._detours: deque[Clip] = deque(maxlen=DETOURS_KEPT)
        self._opened: list[ParallelEnvs] = [
            parallel := make_envs(env_factory, env_info, n_envs(config), config.subprocesses)
        ]
        self.buffer.recorders = [
            Recorder(env, self._rng, on_end=self.buffer.add, terms=env_factory.terms) for env in parallel.envs
        ]
        self.env = RewardVecEnv(
            self.buffer.recorders, parallel.begin_steps, counter, keeps_task=config.reward.keep_task is not None
        )
        if self.kept_steps < env_info.episode_steps:
            self.env.listeners.append(lambda _: self.buffer.split_long(self.kept_steps, self.clip_steps))
        self.seed = int(self._rng.integers(2**30))  # for the learner

    def explore(self, steps: int) -> Iterator[dict[str, Any]]:
        """Spend `steps` on varied random behaviour, yielding what a callback sees of each step.

        The buffer then holds all of this call's episodes, as one of them may be the find.
        """
        env = self.env
        if env.mode is not Mode.EXPLORE:
            env.mode = Mode.EXPLORE
            self._explorer = Explorer(self.env_info.spaces, clip_steps=self.clip_steps, rng=self._rng)
            self._last_step = env.reset(), np.ones(env.num_envs, bool)
        with self.buffer.keeping_all():
            for _ in range(math.ceil(steps / env.num_envs)):
                seen = self._step(self._explorer.act(*self._last_step))
                self._last_step = seen["new_obs"], seen["dones"]
                yield seen

    @property
    def detour_steps(self) -> int:
        return DETOUR_CLIPS * self.clip_steps * self.env.num_envs

    def detour(self, policy: Policy) -> Iterator[dict[str, Any]]:
        """Pull the agent off its course in the episodes under way, which then go on. Yields as `explore` does."""
        env, detour = self.env, None
        env.mode = Mode.DETOUR
        for _ in range(DETOUR_CLIPS):
            for _ in range(self.clip_steps):
                own = policy.predict(env.observations, deterministic=False)[0]
                detour = detour or Detour(self.env_info.action_space, own, self._rng)
                yield self._step(detour.act(own))
            episodes = (recorder.episode for recorder in self.buffer.recorders)
            self._detours += (one.clip(len(one) - self.clip_steps) for one in episodes if one.kept >= self.clip_steps)

    def _step(self, actions: np.ndarray) -> dict[str, Any]:
        observations, rewards, dones, infos = self.env.step(actions)
        return {"actions": actions, "new_obs": observations, "rewards": rewards, "dones": dones, "infos": infos}

    def begin_training(self) -> None:
        """The learner is about to reset every environment, so keep what was explored in them."""
        self.env.mode = Mode.TRAIN
        for recorder in self.buffer.recorders:
            if recorder.episode.kept >= self.clip_steps:
                self.buffer.add(recorder.episode)

    def stagger(self) -> None:
        """Cut the next episodes at different steps. In lockstep, a rollout would hold only one part of an
        episode, and PPO would forget the others."""
        for number, recorder in enumerate(self.buffer.recorders, 1):
            recorder.cut_at = math.ceil(self.env_info.episode_steps * number / self.env.num_envs)

    def clips(self, count: int, policy: Policy) -> list[Clip]:
        """Clips of the newest behaviour. A resumed run has none at first, so `policy` plays a little."""
        self.buffer.top_up(lambda: self.play(policy, deterministic=False, steps=4 * self.clip_steps), self.clip_steps)
        detours = [self._detours[at] for at in self._rng.permutation(len(self._detours))[: int(DETOURS_SHARE * count)]]
        return self.buffer.clips(count - len(detours), self.clip_steps, self._rng) + detours

    def recent_clips(self, count: int) -> list[Clip]:
        """Of training alone, and without drawing on the run's random numbers."""
        has_any = bool(self.buffer.finished) or any(
            one.episode.kept >= self.clip_steps for one in self.buffer.recorders
        )
        return self.buffer.clips(count, self.clip_steps, np.random.default_rng(0)) if has_any else []

    def play(self, policy: Policy, *, deterministic: bool, steps: int, seed: int | None = None) -> Episode:
        """An episode outside training. Its steps are not counted."""
        return self._play(actor_of(policy, deterministic=deterministic), steps, seed)

    def play_again(self, clip: Clip) -> Clip:
        """Its episode, from the start to the clip's end."""
        assert clip.replay
        actions = [*clip.replay.lead_actions, *clip.actions]
        taken = iter(actions)
        return self._play(lambda _: next(taken), len(actions), clip.replay.seed).clip()

    def _play(self, actor: Actor, steps: int, seed: int | None) -> Episode:
        if self._spare is None:
            self._opened.append(make_envs(self.env_factory, self.env_info, 1))
            rng = np.random.default_rng([self.counter.count, self._earlier_agents])
            self._spare = Recorder(self._opened[-1].envs[0], rng, terms=self.env_factory.terms)

        def act(observation: Observations) -> Any:
            quit_if_set(self.stop)
            return actor(observation)

        return self._spare.play(act, steps=steps, seed=seed)

    def close(self) -> None:
        for parallel in self._opened:
            parallel.close()
