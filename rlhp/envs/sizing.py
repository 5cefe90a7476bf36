"""The settings and the sizes that depend on the environment. None of them grows with an episode's length."""

import math
from collections.abc import Container

from rlhp.config.derived import learns_from_labels_alone, n_envs, rollout_steps
from rlhp.config.merging import updated
from rlhp.config.rules import agent_section, is_python_object
from rlhp.config.schema import Config
from rlhp.envs import spaces
from rlhp.envs.info import EnvInfo

EXPLORE_SHARE = 0.04
EXPLORED_CLIPS, BUFFER_CLIPS, FEWEST_CLIPS = 128, 64, 16  # steps that are kept to cut clips from, in clip lengths
RUNNING_BYTES, BUFFER_BYTES = 128 * 10**6, 192 * 10**6  # of the episodes under way, and of the finished ones
REPLAY_STEPS, REPLAY_BYTES = 10**6, 400 * 10**6
ARRAY_BYTES = 128  # NumPy's own, for each
FEWEST_CLIP_STEPS, LONGEST_SECONDS = 12, 8
COSTLY_MAKE_SECONDS, FEW_COPIES = 3, 4
SHORT_RUN, FOR_SHORT_RUNS = 200_000, {"n_steps": 64, "n_epochs": 6}


def resolve(config: Config, env_info: EnvInfo, *, chosen: Container[str] | None = None) -> Config:
    """Fill in the settings whose defaults depend on the environment.

    A run that meets its environment for the first time gives `chosen`: the keys that its user has set.
    """
    fps = config.video.fps or env_info.fps
    if chosen is not None and "video.seconds" not in chosen:
        seconds = max(config.video.seconds, min(round(FEWEST_CLIP_STEPS / fps, 3), LONGEST_SECONDS))
        config = updated(config, {"video": {"seconds": seconds}})
    if chosen is not None and learns_from_labels_alone(config) and config.agent == "ppo" and config.steps <= SHORT_RUN:
        config = _with_short_rollouts(config, chosen)
    if chosen is not None and env_info.make_cpu_seconds > COSTLY_MAKE_SECONDS:
        config = _with_few_copies(config, chosen)
    horizons, most = (4, 0.996) if env_info.ends_early else (10, 0.99)  # an ending must count from afar
    gamma = config.ppo.gamma or round(min(max(1 - horizons / env_info.episode_steps, 0.97), most), 4)
    explore = config.queries.explore
    if explore is None:
        explore = min(EXPLORE_SHARE, exploration_steps(config, env_info) / config.steps)
    return updated(config, {"ppo": {"gamma": gamma}, "video": {"fps": fps}, "queries": {"explore": explore}})


def _with_short_rollouts(config: Config, chosen: Container[str]) -> Config:
    """An update moves the policy only so far, and a short run needs enough of them to follow a reward that changes."""
    if any(f"ppo.{key}" in chosen for key in ("n_envs", *FOR_SHORT_RUNS)):
        return config
    return updated(config, {"ppo": FOR_SHORT_RUNS})


def _with_few_copies(config: Config, chosen: Container[str]) -> Config:
    if agent_section(config) == "sac":
        return config if "sac.n_envs" in chosen else updated(config, {"sac": {"n_envs": FEW_COPIES}})
    if "ppo.n_envs" in chosen or "ppo.n_steps" in chosen or is_python_object(config.agent):
        return config
    return updated(config, {"ppo": {"n_envs": FEW_COPIES, "n_steps": rollout_steps(config) // FEW_COPIES}})


def replay_step_bytes(env_info: EnvInfo) -> int:
    """Doubles are kept in single precision."""
    parts = spaces.parts(env_info.observation_space).values()
    observation = sum(spaces.step_bytes(part) // (1 + (part.dtype == float)) for part in parts)
    return 2 * observation + 4 * math.prod(env_info.action_space.shape or ()) + 12


def replay_steps(config: Config, env_info: EnvInfo) -> int:
    """In SAC's buffer."""
    return config.sac.buffer_size or min(REPLAY_STEPS, max(REPLAY_BYTES // replay_step_bytes(env_info), 2048))


def clip_steps(config: Config, env_info: EnvInfo) -> int:
    wanted = round(config.video.seconds * (config.video.fps or env_info.fps))
    return min(max(wanted, 2), env_info.episode_steps)


def step_bytes(env_info: EnvInfo) -> int:
    """What an episode keeps of an observation."""
    return spaces.step_bytes(env_info.observation_space) + ARRAY_BYTES * len(spaces.parts(env_info.observation_space))


def kept_steps(config: Config, env_info: EnvInfo) -> int:
    """Of each episode that is under way."""
    return max(RUNNING_BYTES // (n_envs(config) * step_bytes(env_info)), 2 * clip_steps(config, env_info))


def buffer_steps(config: Config, env_info: EnvInfo, clips: int = BUFFER_CLIPS) -> int:
    steps = clip_steps(config, env_info)
    return steps * min(clips, max(BUFFER_BYTES // (steps * step_bytes(env_info)), FEWEST_CLIPS))


def exploration_steps(config: Config, env_info: EnvInfo) -> int:
    """Enough to choose the first pairs from, and few enough to keep in memory: an episode from each, if that fits."""
    count, episode = n_envs(config), min(env_info.episode_steps, kept_steps(config, env_info))
    return count * max(math.ceil(buffer_steps(config, env_info, EXPLORED_CLIPS) / count), episode)
