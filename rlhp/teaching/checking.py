"""Find out whether an environment will work, and what a run will cost, before anyone labels."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from rlhp.config.derived import n_envs
from rlhp.config.merging import named_in
from rlhp.config.schema import Config
from rlhp.envs import spaces
from rlhp.envs.display import inspected
from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import EnvInfo
from rlhp.envs.parallel import process_count
from rlhp.envs.sizing import clip_steps, resolve
from rlhp.errors import InputError, some
from rlhp.filming.renderer import Renderer
from rlhp.filming.worker import Job
from rlhp.memory import require_room
from rlhp.storage import files
from rlhp.teaching.memory import needs_to_train
from rlhp.teaching.preflight import require_no_instructions, require_suitable_agent, text_left_out
from rlhp.teaching.reading import require_readable

MANY_ACTIONS = 3
SLOW_STEPS = 1000  # a second


def check(settings: Mapping[str, Any], sample: Path) -> Iterator[tuple[str, str]]:
    """Findings as they are made, each under a title. Raises at the first thing that would stop a run."""
    if sample.suffix.lower() != ".mp4":
        raise InputError(f"The sample clip is an MP4, so its name must end in .mp4, and {sample} does not.")
    config = Config(**settings)
    env_factory = EnvFactory.of(config)
    with inspected(env_factory) as env_info:
        config = resolve(config, env_info, chosen=named_in(settings))
        steps, fps = clip_steps(config, env_info), config.video.fps or env_info.fps
        yield "Observations", spaces.summary(env_info.observation_space)
        require_no_instructions(config, env_info)
        if env_info.left_out:
            yield "", text_left_out(env_info)
        if env_info.beyond_bounds:
            yield "", f"{env_info.beyond_bounds}. rlhp takes it as it is"
        require_readable(env_info.spaces, config, names := config.observation_names or env_info.names)
        if names:
            yield "", some(names, 20)
        yield "Actions", spaces.summary(env_info.action_space)
        require_suitable_agent(config, env_info)
        if advice := _agent_advice(config, env_info):
            yield "Agent", advice
        yield "Episodes", f"up to {env_info.episode_steps:,} steps"
        yield "Speed", f"{env_info.steps_per_second:,.0f} steps a second"
        yield "In parallel", _where_they_run(config, env_factory, env_info)
        replay = "exact, from a seed" if env_info.replays else "not from a seed, so clips will be filmed live"
        yield "Replay", replay
        yield "Clips", f"{steps:,} steps, which is {steps / fps:.1f} s at {fps:g} a second"
        with Renderer(
            Job(env_factory, config.video, steps, env_info.episode_steps, files.with_folders(sample.absolute()))
        ) as renderer:
            works = "works, under Xvfb" if renderer.backend.needs_x else "works without a display"
            yield "Rendering", works if renderer.sees_motion else "gives a picture that never changes"
        yield "Sample clip", str(sample)
        require_room(*(needs := needs_to_train(config, env_info)))

        from rlhp.teaching.rehearsal import rehearse  # torch takes seconds to load, so the quick findings came first

        cost = rehearse(config, env_factory, env_info)
        yield "Training", f"works, for {cost.steps:,} steps and a fit of the reward"
        time, memory = _duration(cost.seconds), (cost.memory + sum(need.size for need in needs)) / 10**9
        yield "Estimate", f"about {time} and {memory:.1f} GB for {config.steps:,} steps, without waiting for labels"


def _agent_advice(config: Config, env_info: EnvInfo) -> str | None:
    """SAC needs far fewer steps and computes more for each. That pays with several joints, or where steps are dear."""
    actions = env_info.action_space
    if config.agent != "ppo" or not isinstance(actions, gym.spaces.Box) or spaces.images_in(env_info.observation_space):
        return None
    if actions.low.size >= MANY_ACTIONS:
        return (
            f"SAC is likely to do better than PPO, with {actions.low.size} continuous actions. Train with: --agent sac"
        )
    if env_info.steps_per_second < SLOW_STEPS:
        return "SAC is likely to do better than PPO, since it needs fewer of these slow steps. Train with: --agent sac"
    return None


def _where_they_run(config: Config, env_factory: EnvFactory, env_info: EnvInfo) -> str:
    count = n_envs(config)
    if not (processes := process_count(env_factory, env_info, count, config.subprocesses)):
        return f"{count}, in the trainer's process"
    where = "each in a process of its own" if processes == count else f"in {processes} processes"
    return f"{count}, {where}: {env_info.isolation or ('as set' if config.subprocesses else 'it is slow')}"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds / 5), 1) * 5} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"
