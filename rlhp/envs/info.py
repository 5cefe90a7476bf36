"""Find out, in a moment, what an environment is like."""

import copy
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import numpy as np

from rlhp.envs import spaces
from rlhp.envs.factory import DEFAULT_EPISODE_STEPS, Env, EnvFactory, time_limit
from rlhp.envs.flattening import flattener
from rlhp.envs.names import suite_names
from rlhp.envs.nesting import Unnested
from rlhp.envs.processes import ProcessEnvs
from rlhp.envs.recording import Actor, Episode, Recorder, same_observation
from rlhp.envs.suites import suite_of
from rlhp.envs.validation import beyond_bounds
from rlhp.errors import InputError, RlhpError
from rlhp.types import DEFAULT_FPS, Observations, stack

TRIAL_STEPS, TRIAL_SECONDS, TRIAL_BYTES = 1000, 2.0, 10**8
HOLDS = (1, 8, 64)  # steps that a random action lasts. Only a held one reaches the edges of a space
OFTEN = 3  # times in a trial
ALTERNATE_STEPS = 6
TEXT_STARTS = 12
IDLE_SHARE = 0.15  # an environment that computes for less of its time is waiting for something else


@dataclass(frozen=True)
class EnvInfo:
    observation_space: spaces.Space
    action_space: spaces.Space
    episode_steps: int
    fps: float
    replays: bool
    reseeded: bool  # it replays only with its suite's `before_reset`
    steps_per_second: float
    make_seconds: float
    make_cpu_seconds: float
    waits: bool
    isolation: str | None  # why two instances cannot share a process
    pays_nothing: bool
    ends_early: bool  # random actions often terminate an episode
    left_out: list[str]  # the observations that are text
    instructions: dict[str, list[str]]  # those of them that set each episode a task of its own, with examples
    beyond_bounds: str | None
    names: list[str]  # of the observation's numbers, where its suite has any

    @property
    def spaces(self) -> tuple[spaces.Space, spaces.Space]:
        return self.observation_space, self.action_space


@dataclass
class _Cost:
    seconds: float = 0
    cpu_seconds: float = 0


@contextmanager
def _timed() -> Iterator[_Cost]:
    cost, began = _Cost(), (time.perf_counter(), time.process_time())
    yield cost
    cost.seconds, cost.cpu_seconds = time.perf_counter() - began[0], time.process_time() - began[1]


def inspect_env(env_factory: EnvFactory) -> EnvInfo:
    """Step the environment at random. Then see whether another instance repeats that, and leaves this one alone."""
    with ExitStack() as opened:
        env = opened.enter_context(closing(env_factory.make()))
        env_spaces = env.observation_space, env.action_space
        spaces.require_supported(env_factory.name, *env_spaces)
        limit = time_limit(env) or DEFAULT_EPISODE_STEPS
        with _timed() as trial:
            episodes = _try_out(env, limit, env_factory.terms)
        fps, speed = _real_fps(env, episodes[0]), sum(map(len, episodes)) / trial.seconds
        with _timed() as making:  # the first also paid for its imports
            twin, isolation = _second_copy(env_factory, env, opened)
        # Last first, so that state which survives a reset shows.
        steps = max(round(speed * TRIAL_SECONDS / 4), 2)
        replays = all(_repeats(twin, episode, steps) for episode in episodes[::-1][:3])
        if not isolation and _is_disturbed(env, twin, episodes, replays=replays):
            isolation = "stepping one instance changes another"
        return EnvInfo(
            *env_spaces,
            episode_steps=_own_limit(episodes) or limit,
            fps=fps,
            replays=replays,
            reseeded=suite_of(env).before_reset is not None,
            steps_per_second=speed,
            make_seconds=making.seconds,
            make_cpu_seconds=making.cpu_seconds,
            waits=trial.cpu_seconds + making.cpu_seconds < IDLE_SHARE * (trial.seconds + making.seconds),
            isolation=isolation,
            pays_nothing=not any(any(episode.true_rewards) for episode in episodes),
            ends_early=sum(episode.terminated for episode in episodes) >= OFTEN,
            names=suite_names(env),
            left_out=getattr(env, "left_out", []),
            instructions=_instructions(env) if isinstance(env, Unnested) and env.left_out else {},
            beyond_bounds=next(
                filter(None, (beyond_bounds(env_spaces[0], one.clip().observations) for one in episodes)), None
            ),
        )


def random_actor(space: spaces.Space, rng: np.random.Generator, *, hold: int = 1) -> Actor:
    """Each action lasts `hold` steps, on average."""
    actions = copy.deepcopy(space)
    actions.seed(int(rng.integers(2**31)))
    held = [actions.sample()]

    def act(_: object) -> object:
        if rng.random() * hold < 1:
            held[0] = actions.sample()
        return held[0]

    return act


def _try_out(env: Env, limit: int, terms: Sequence[str]) -> list[Episode]:
    """A few random episodes."""
    rng, episodes = np.random.default_rng(0), list[Episode]()
    recorder, holds = Recorder(env, rng, terms=terms), itertools.cycle(HOLDS)
    most = min(TRIAL_STEPS, max(TRIAL_BYTES // spaces.step_bytes(env.observation_space), 30))
    began, allowance = time.perf_counter(), min(limit, 10)
    while allowance > 0:
        episodes.append(recorder.play(random_actor(env.action_space, rng, hold=next(holds)), steps=allowance))
        steps, spent = sum(map(len, episodes)), time.perf_counter() - began
        allowance = min(most - steps, max(int((TRIAL_SECONDS - spent) * steps / spent), 2 if len(episodes) < 2 else 0))
    return episodes


def _instructions(env: Unnested) -> dict[str, list[str]]:
    """Text that differs from one episode to the next, and stays the same within each."""
    rng, seen = np.random.default_rng(0), defaultdict(list)
    recorder, act = Recorder(env, rng), random_actor(env.action_space, rng)
    for seed in range(TEXT_STARTS):
        recorder.reset(seed=seed)
        first = env.last_text
        recorder.step(act(None))
        for path, text in env.last_text.items():
            seen[path].append((str(first[path]), str(text)))
    steady = {path: sorted(dict(pairs)) for path, pairs in seen.items() if all(one == other for one, other in pairs)}
    return {path: texts for path, texts in steady.items() if len(texts) > 1}


def _own_limit(episodes: list[Episode]) -> int | None:
    """The step at which it truncates by itself: always the same one, and no episode gets past it."""
    truncated = {len(one) for one in episodes if one.over and not one.terminated}
    if len(episodes) > 2 and truncated == {max(map(len, episodes))}:
        return truncated.pop()
    return None


def _real_fps(env: Env, episode: Episode) -> float:
    """By the simulator's own clock where its suite has one, since `render_fps` is often something else."""
    clock, recorder = suite_of(env).clock, Recorder(env, np.random.default_rng(0))
    if clock(env.unwrapped) is not None:
        recorder.reset(seed=episode.seed)
        before = clock(env.unwrapped) or 0
        recorder.step(episode.actions[0])
        if (elapsed := (clock(env.unwrapped) or 0) - before) > 0:
            return round(1 / elapsed, 4)
    return float(env.metadata.get("render_fps") or DEFAULT_FPS)


def _second_copy(env_factory: EnvFactory, env: Env, opened: ExitStack) -> tuple[Env, str | None]:
    try:
        twin = opened.enter_context(closing(env_factory.make()))
    except InputError:
        try:
            elsewhere = ProcessEnvs(env_factory, (env.observation_space, env.action_space), 1, 1)
        except InputError as error:
            raise InputError(
                f"A second instance of {env_factory.name} fails, even in its own process. rlhp needs several at once, "
                f"so give each its own port, file or device.\n{error}"
            ) from None
        return opened.enter_context(closing(elsewhere)).envs[0], "a process can hold only one"
    if env.unwrapped is twin.unwrapped:
        raise InputError(f"{env_factory.name} returns the same environment each time. It must make a new one.")
    return twin, None


def _repeats(env: Env, episode: Episode, steps: int) -> bool:
    actions, steps = iter(episode.actions), min(steps, len(episode))
    again = Recorder(env, np.random.default_rng(0)).play(lambda _: next(actions), steps=steps, seed=episode.seed)
    return len(again) == steps and all(map(same_observation, episode.observations, again.observations))


def _is_disturbed(env: Env, twin: Env, episodes: list[Episode], *, replays: bool) -> bool:
    """Take an episode's first steps again, while the twin starts a new episode between every two."""
    episode, rng = max(episodes, key=len), np.random.default_rng(1)
    other, other_actor = Recorder(twin, rng), random_actor(twin.action_space, rng)
    actions = iter(episode.actions)

    def act(_: Observations) -> object:
        other.play(other_actor, steps=1)
        return next(actions)

    try:
        again = Recorder(env, rng).play(act, steps=min(ALTERNATE_STEPS, len(episode)), seed=episode.seed)
    except RlhpError:
        return True
    if replays:
        return not all(map(same_observation, episode.observations, again.observations))

    def changes(one: Episode) -> np.ndarray:
        return abs(np.diff(flattener(env.observation_space)(stack(one.observations)), axis=0))

    # With nothing to compare with, a shared state shows as jumps that no step of its own ever made.
    return bool((np.median(changes(again), 0) > 2 * np.vstack(list(map(changes, episodes))).max(0)).any())
