"""Preflight checks: whether a run may start with the settings that it is given."""

import logging
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from rlhp.config.derived import unmet_condition, unused_because
from rlhp.config.merging import changed_keys
from rlhp.config.rules import TRAITS, agent_section, is_python_object, traits
from rlhp.config.schema import Config, env_name
from rlhp.envs import spaces
from rlhp.envs.info import EnvInfo
from rlhp.errors import InputError
from rlhp.parts import Parts
from rlhp.storage import labels, rounds, team
from rlhp.storage.folder import RunFolder
from rlhp.types import Demonstrations, PathLike

log = logging.getLogger(__name__)


def for_preferences(run: PathLike, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """`train` resumes any run, but a run that asks for no labels must not seem to take a label budget."""
    folder = RunFolder.at(run)
    stored = folder.read_config().algorithm if folder.exists and "algorithm" not in settings else "preferences"
    if not TRAITS[stored].takes_labels and {"labels", "labeler"} & set(settings):
        raise InputError(
            f"This run's algorithm is {stored}, which asks for no labels. "
            f"To go on from its agent by preference, run: rlhp train NEW_RUN --env ID --expert {run}"
        )
    return settings


def for_imitation(run: PathLike, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    folder = RunFolder.at(run)
    algorithm = settings.get("algorithm") or (folder.read_config().algorithm if folder.exists else None)
    if algorithm not in TRAITS or TRAITS[algorithm].demonstrations != "required":
        raise InputError("Say how to imitate, with --algorithm bc or --algorithm gail (in Python, algorithm=).")
    return settings


def require_usable(config: Config, parts: Parts) -> None:
    """Refuse what the algorithm would silently ignore."""
    algorithm, has, has_demonstrations = config.algorithm, traits(config), bool(config.demos or config.expert)
    if has.demonstrations == "required" and not has_demonstrations:
        raise InputError("There is nothing to imitate. Name the demonstrations with: --demos FILE")
    if has.demonstrations == "refused" and has_demonstrations:
        raise InputError("An expert learns from the environment's reward alone. Leave out `demos` and `expert`.")
    if not has.steps_environment and parts.callback:
        raise InputError("BC takes no steps in the environment, so a callback would never fire. Leave it out.")
    if has.fits_reward and not has.takes_labels and config.reward.kind != "random_features":
        raise InputError("GAIL's discriminator is always of the kind random_features. Leave reward.kind out.")
    if not has.takes_labels and parts.gatherer is not None:
        raise InputError(f"This run's algorithm is {algorithm}, which asks for no labels. Leave the gatherer out.")


def require_task_to_keep(config: Config, found: Demonstrations | None, *, is_new: bool) -> None:
    if config.reward.keep_task is None:
        if is_new and config.expert and traits(config).takes_labels:
            log.warning(
                "The agent starts as the expert, but is paid only the reward that the labels teach. To change its "
                "style and keep its skill, start a new run with: --set reward.keep_task=0.9"
            )
        return
    if not (found and config.expert and traits(config).takes_labels) or config.demos or is_python_object(config.agent):
        raise InputError(
            "reward.keep_task keeps an expert's return, while labels teach a built-in agent a style. Give --expert, "
            "and no demonstrations or agent of your own."
        )
    paid = np.concatenate([[np.nan] if one.true_rewards is None else one.true_rewards for one in found.episodes.clips])
    if not np.isfinite(paid).all() or not paid.any():
        raise InputError(
            f"reward.keep_task needs the environment's own reward, but {env_name(config)} pays the expert nothing, or "
            "NaN. Leave it out."
        )


def require_suitable_agent(config: Config, env_info: EnvInfo) -> None:
    if agent_section(config) == "sac" and not isinstance(env_info.action_space, gym.spaces.Box):
        raise InputError(
            f"SAC needs continuous actions, and those of {env_name(config)} are "
            f"{spaces.summary(env_info.action_space)}. Use: --agent ppo"
        )


def require_labels(folder: RunFolder, config: Config, *, asking: bool) -> None:
    given, last = 0, None
    if folder.exists:
        with folder.connect() as db:
            given, last = labels.totals(db)[0], rounds.last_round(db)
    if traits(config).takes_labels and not (asking or given or config.demos or config.expert):
        raise InputError(
            f"{folder.path} has no labels to train from. Give some with --labeler browser, use rlhp import, "
            "or put back a labeler who is left out."
        )
    if asking and not last and given >= config.labels:
        log.warning(
            "The run's %d labels already fill its budget, so none will be asked. Raise it with --labels.", given
        )


def warn_of_unused(config: Config, named: list[str]) -> None:
    """One file of settings may serve runs of several kinds, so this is no error in a new run."""
    for key in changed_keys(config):
        if key in named and (unmet := unmet_condition(config, key)) and "algorithm" not in unmet.on:
            log.warning("This run's %s, which has no use for %s.", unused_because(config, key), key)
    if is_python_object(config.agent) and {"demos", "expert"} & set(named) and (config.demos or config.expert):
        log.warning("The demonstrations teach the reward. Only a built-in agent also starts as their clone.")


def require_no_instructions(config: Config, env_info: EnvInfo) -> None:
    for path, (first, second, *_) in env_info.instructions.items():
        raise InputError(
            f"The observation {path!r} of {env_name(config)} is text that changes with each episode, from "
            f"{first[:60]!r} to {second[:60]!r}. rlhp reads no text, so the agent could not know its task. Add a "
            "wrapper that encodes it, as for MiniGrid and BabyAI: "
            """--set 'wrappers=["minigrid.wrappers:DictObservationSpaceWrapper"]'\n"""
            "If it does not matter, leave it out with gymnasium.wrappers:FilterObservation."
        )


def text_left_out(env_info: EnvInfo) -> str:
    names = " and ".join(map(repr, env_info.left_out))
    return f"The text in the observation {names} is left out: neither the agent nor the reward reads it"


def warn_of_surprises(folder: RunFolder, config: Config, env_info: EnvInfo, *, teacher: bool) -> None:
    """What may be meant, but is more often a slip."""
    if env_info.pays_nothing and (teacher or traits(config).sees_true_reward):
        log.warning(
            "%s paid only 0 in a short trial. If it has no reward, %s has nothing to go by: label in the browser.",
            *(env_name(config), "the synthetic teacher" if teacher else "an expert"),
        )
    if env_info.left_out and not folder.exists:
        log.warning("%s.", text_left_out(env_info))
    if not folder.exists:
        return
    with folder.connect() as db:
        others, given = set(team.names(db)) - {"synthetic"}, labels.totals(db)[0]
    if teacher and others and given < config.labels:
        log.warning("The synthetic teacher's labels will join other labelers'. The Team view can leave them out.")
