"""What follows from a run's settings."""

import math

from rlhp.config.merging import flatten
from rlhp.config.rules import Condition, agent_section, is_python_object, traits
from rlhp.config.schema import PARTS, RULES, Config, PpoSettings, SacSettings, StudySettings

SAC_ROLLOUT = 512
QUOTA = 20


def asks(config: Config) -> bool:
    """Whether the run asks for labels."""
    return traits(config).takes_labels and config.labeler != "none"


def is_study(config: Config) -> bool:
    return config.study.model_dump() != StudySettings().model_dump()


def quota_of(study: StudySettings) -> int:
    return study.quota or QUOTA


def learns_from_labels_alone(config: Config) -> bool:
    """If not, the agent may have skills that the labels could not teach it again."""
    return traits(config).takes_labels and not (config.demos or config.expert)


def label_budget(config: Config) -> int:
    return config.labels if traits(config).takes_labels else 0


def agent_settings(config: Config) -> PpoSettings | SacSettings:
    return config.sac if agent_section(config) == "sac" else config.ppo


def n_envs(config: Config) -> int:
    return agent_settings(config).n_envs


def rollout_steps(config: Config) -> int:
    """What a built-in agent collects between two looks at the run."""
    count = n_envs(config)
    return count * (config.ppo.n_steps if agent_section(config) == "ppo" else math.ceil(SAC_ROLLOUT / count))


def needs_python(config: Config) -> bool:
    """Whether only a call that passes its objects again can resume the run."""
    settings = flatten(config)
    return any(is_python_object(settings[key]) for key in ("env", *PARTS.values()))


def uses(config: Config, key: str) -> bool:
    """Whether a run that trains an agent reads a setting at all."""
    return unmet_condition(config, key) is None


def unmet_condition(config: Config, key: str) -> Condition | None:
    return next((one for one in RULES[key].conditions if not one.holds(config)), None)


def unused_because(config: Config, key: str) -> str | None:
    """The settings that leave this one without a use, as a clause."""
    unmet, values = unmet_condition(config, key), flatten(config)
    return " and its ".join(f"{other} is {values[other]}" for other in unmet.on) if unmet else None
