"""The memory that a run will take, so that settings which cannot fit are refused before anything is written."""

import math

from rlhp.config.derived import n_envs, rollout_steps
from rlhp.config.rules import agent_section, traits
from rlhp.config.schema import Config
from rlhp.envs import sizing
from rlhp.envs.flattening import width
from rlhp.envs.info import EnvInfo
from rlhp.envs.spaces import Space, images_in, parts, step_bytes
from rlhp.errors import InputError
from rlhp.memory import Need

FIT_MATRICES = 6  # of pairs by features, and of the smaller of those squared, that a member's fit holds at once
CLIP_COPIES = 2  # as stored, and as a trained model reads them
ROLLOUT_COPIES = 3  # as collected, in the order of an update, and for the statistics
MOST_UNITS = 100_000
LARGEST_PICTURE = 9 * 96 * 96  # as a built-in agent sees one


def needs_to_train(config: Config, env_info: EnvInfo) -> list[Need]:
    running = n_envs(config) * min(sizing.kept_steps(config, env_info), env_info.episode_steps)
    kept = running + sizing.buffer_steps(config, env_info, sizing.EXPLORED_CLIPS)
    steps = sizing.clip_steps(config, env_info)
    needs = [
        _need_of_agent(config, env_info),
        Need(
            (kept + config.queries.candidates * steps) * sizing.step_bytes(env_info),
            "Keeping the steps that clips are cut from",
            f"{agent_section(config)}.n_envs, queries.candidates or video.seconds",
        ),
    ]
    if traits(config).fits_reward:
        needs.append(need_to_fit(config, env_info.spaces, pairs=config.labels, clip_steps=steps))
    return needs


def _need_of_agent(config: Config, env_info: EnvInfo) -> Need:
    if agent_section(config) == "sac":
        steps = min(sizing.replay_steps(config, env_info), config.steps)  # the rest is never touched
        return Need(
            steps * sizing.replay_step_bytes(env_info), f"A replay buffer of {steps:,} steps", "sac.buffer_size"
        )
    observations, steps = env_info.observation_space, rollout_steps(config)
    pictures = (
        min(math.prod(parts(observations)[key].shape or ()), LARGEST_PICTURE) for key in images_in(observations)
    )
    row = 4 * (sum(map(width, env_info.spaces)) + 6) + sum(pictures)
    return Need(ROLLOUT_COPIES * row * steps, f"A rollout of {steps:,} steps", "ppo.n_steps or ppo.n_envs")


def need_to_fit(config: Config, spaces: tuple[Space, Space], *, pairs: int, clip_steps: int) -> Need:
    steps = 2 * pairs * clip_steps
    if config.reward.kind != "random_features":
        what = f"Keeping {steps:,} labelled steps whole, for the reward model {config.reward.kind},"
        return Need(CLIP_COPIES * sum(map(step_bytes, spaces)) * steps, what, "labels or video.seconds")
    observed = width(spaces[0])
    if images := images_in(spaces[0]):
        from rlhp.rewards.image_features import FEATURES  # loads torch

        observed += FEATURES * len(images)
    inputs, members, hidden = 2 * observed + width(spaces[1]), config.reward.members, config.reward.hidden
    if members * hidden > MOST_UNITS:
        raise InputError(
            f"{members} reward networks of {hidden:,} hidden units are over the limit of {MOST_UNITS:,} units in all, "
            "which every step of training evaluates. Lower reward.members or reward.hidden."
        )
    features = 3 + inputs + 2 * hidden + config.reward.max_terms  # and a few for progress
    fit = 8 * FIT_MATRICES * members * (pairs * features + min(pairs, features) ** 2)
    what = f"Fitting {members} reward networks of {features:,} features to {pairs:,} labels"
    return Need(fit + 4 * inputs * (steps + members * hidden), what, "labels, reward.members or reward.hidden")
