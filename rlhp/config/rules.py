"""The words in which a setting says which runs use it, and when a change to it applies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict, Unpack

if TYPE_CHECKING:
    from rlhp.config.schema import Config

KindName: TypeAlias = Literal["teaching", "recordings", "comparing"]
Applies: TypeAlias = Literal[
    "at once",  # the page edits it, and a running trainer takes it up
    "refits",  # the reward is fitted again at once, and it is a "new problem"
    "next start",
    "next pairs",
    "next round",
    "retrains",  # as "next round", and a finished run gains steps for it
    "new problem",  # the agent has to learn much of its task again, so any run gains steps
    "first round",  # after which a change is refused
    "never",  # the agent is built on it
]


@dataclass(frozen=True)
class Condition:
    """A setting has a use only where this holds."""

    on: tuple[str, ...]  # the settings that it reads
    holds: Callable[["Config"], bool]


@dataclass(frozen=True)
class Rules:
    applies: Applies = "next start"
    kinds: tuple[KindName, ...] = ("teaching",)  # of run that use it
    conditions: tuple[Condition, ...] = ()  # in a run that trains an agent
    # The environment and the task go with the labels into a new run. How to learn goes into a branch.
    describes: Literal["environment", "task", "learning", "run"] = "run"
    shapes_clips: bool = False  # then a change withdraws the pairs that are waiting
    argument: str | None = None  # of `rlhp.train`, for a part of the user's own that this setting names


class OwnRules(TypedDict, total=False):
    """Where a setting's rules differ from those of its table."""

    applies: Applies
    kinds: tuple[KindName, ...]
    conditions: tuple[Condition, ...]
    describes: Literal["environment", "task", "learning", "run"]
    shapes_clips: bool
    argument: str


def own(**rules: Unpack[OwnRules]) -> OwnRules:
    return rules


@dataclass(frozen=True)
class Traits:
    """What an algorithm needs and allows."""

    demonstrations: Literal["refused", "optional", "required"]
    takes_labels: bool = False
    fits_reward: bool = False
    sees_true_reward: bool = False
    steps_environment: bool = True


TRAITS = {
    "preferences": Traits("optional", takes_labels=True, fits_reward=True),
    "expert": Traits("refused", sees_true_reward=True),
    "bc": Traits("required", steps_environment=False),
    "gail": Traits("required", fits_reward=True),
}


def traits(config: "Config") -> Traits:
    return TRAITS[config.algorithm]


def is_python_object(name: str | None) -> bool:
    """Whether a stored name stands for a factory or a user's part, which the run could not keep."""
    return name is not None and name.startswith("<")


def agent_section(config: "Config") -> Literal["ppo", "sac"]:
    """The table that holds the agent's settings. BC and GAIL always train PPO's networks."""
    return "sac" if config.agent == "sac" and CHOOSES_AGENT.holds(config) else "ppo"


USING_BALD = ("mixed", "bald")  # the selectors that do
TAKES_LABELS = Condition(("algorithm",), lambda config: traits(config).takes_labels)
FITS_REWARD = Condition(("algorithm",), lambda config: traits(config).fits_reward)
TAKES_STEPS = Condition(("algorithm",), lambda config: traits(config).steps_environment)
TAKES_DEMOS = Condition(("algorithm",), lambda config: traits(config).demonstrations != "refused")
CHOOSES_AGENT = Condition(("algorithm",), lambda config: traits(config).demonstrations != "required")
NOT_SAC = Condition(("agent",), lambda config: agent_section(config) == "ppo")
IS_PPO = Condition(("agent",), lambda config: NOT_SAC.holds(config) and not is_python_object(config.agent))
IS_SAC = Condition(("agent",), lambda config: agent_section(config) == "sac")
BUILT_IN_REWARD = Condition(("reward.kind",), lambda config: not is_python_object(config.reward.kind))
DEFAULT_REWARD = Condition(("reward.kind",), lambda config: config.reward.kind == "random_features")
NOT_LINEAR = Condition(("reward.hidden",), lambda config: config.reward.hidden > 0)
EXPECTS_MISTAKES = Condition(
    ("reward.kind", "queries.selector"),
    lambda config: BUILT_IN_REWARD.holds(config) or config.queries.selector in USING_BALD,
)
HAS_EXPERT = Condition(("expert",), lambda config: config.expert is not None)
NOT_CROWD = Condition(("teacher.kind",), lambda config: config.teacher.kind != "crowd")
NO_ENVIRONMENT = Condition(("env",), lambda config: config.env is None)
