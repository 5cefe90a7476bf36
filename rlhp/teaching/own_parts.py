"""Check the parts that a user brings, and give each the name that the run stores in its place."""

import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any

from rlhp.config.derived import unused_because
from rlhp.config.merging import flatten, merge, nested
from rlhp.config.rules import is_python_object
from rlhp.config.schema import PARTS, Config
from rlhp.envs.info import EnvInfo
from rlhp.envs.spaces import Space
from rlhp.errors import InputError
from rlhp.interfaces import MakeAgent, MakeRewardModel
from rlhp.parts import Parts
from rlhp.teaching.plan import Outstanding

EXPECTED = {
    "agent": "a Stable-Baselines3 class such as DQN, or a function such as lambda env: DQN('MlpPolicy', env)",
    "reward_model": "your class itself, or a function (observation_space, action_space) that makes an instance",
    "selector": "a function (clips, returns, rng) that gives pairs of indices",
}
ARGUMENTS = {"agent": 1, "reward_model": 2, "selector": 3}
REWARD_METHODS = ("fit", "predict", "state_dict", "load_state_dict")
log = logging.getLogger(__name__)


def require_callable(**given: Any) -> None:
    for argument, part in given.items():
        if isinstance(part, str):
            setting = nested(PARTS[argument], part)
            raise InputError(f"{argument} takes your own part. Choose a built-in kind with: rlhp.Config(**{setting})")
        # An instance would come with what it has learned, and a run needs a new one to load or to forget.
        made = not isinstance(part, type) and hasattr(part, "predict") and argument != "selector"
        if made or (part is not None and not callable(part)):
            raise InputError(f"{argument} is an instance of {type(part).__name__}. Pass {EXPECTED[argument]}.")
        if argument == "selector" and isinstance(part, type):
            raise InputError(f"selector is a class. Pass {EXPECTED[argument]}, or an instance that can be called so.")
        count = ARGUMENTS[argument] + hasattr(part, "policy_aliases")  # an algorithm's class takes a policy first
        if part is not None and (problem := _cannot_take(part, count)):
            raise InputError(f"{argument} cannot be called as rlhp calls it: {problem}. Pass {EXPECTED[argument]}.")


def _cannot_take(function: Callable[..., Any], count: int) -> str | None:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError as error:
        return str(error)
    except ValueError:  # it has no signature to go by
        pass
    return None


def settings_for(parts: Parts, config: Config, env_info: EnvInfo, *, named: list[str]) -> dict[str, Any]:
    """The settings that stand for the parts. Each is tried out here, before anything is written.

    `named` holds the keys that the call itself gives.
    """
    settings: dict[str, Any] = {}
    for argument, key in PARTS.items():
        if getattr(parts, argument) is not None and (reason := unused_because(config, key)):
            raise InputError(f"This run's {reason}, which has no use for {argument}=. Leave it out.")
    if parts.agent:
        # SB3's defaults are for one copy. With 16, an off-policy agent would update a sixteenth as often.
        n_envs = config.ppo.n_envs if "ppo.n_envs" in named or is_python_object(config.agent) else 1
        settings["agent"] = _agent_name(parts.agent, env_info.spaces, n_envs)
        if n_envs != config.ppo.n_envs:
            settings["ppo"] = {"n_envs": n_envs}
    if parts.selector:
        settings = merge(settings, nested(PARTS["selector"], _name_of(parts.selector)))
    if parts.reward_model:
        settings = merge(settings, nested(PARTS["reward_model"], reward_name(parts.reward_model, env_info.spaces)))
    return settings


def _agent_name(agent: MakeAgent, spaces: tuple[Space, Space], n_envs: int) -> str:
    from rlhp.agents.custom import make_algorithm  # loads torch, as its user has already
    from rlhp.agents.spec import spaces_only
    from rlhp.agents.views import AgentView

    return _name_of(type(make_algorithm(agent, spaces_only(AgentView(*spaces).spaces, n_envs))))


def reward_name(make_model: MakeRewardModel, spaces: tuple[Space, Space]) -> str:
    model = make_model(*spaces)
    if missing := [name for name in REWARD_METHODS if not callable(getattr(model, name, None))]:
        raise InputError(
            f"reward_model made a {type(model).__name__}, which lacks {' and '.join(missing)}. "
            f"It needs the methods {', '.join(REWARD_METHODS)}."
        )
    return _name_of(type(model))


def _name_of(part: Any) -> str:
    if isinstance(part, functools.partial):
        return _name_of(part.func)
    return f"<{getattr(part, '__name__', type(part).__name__).strip('<>')}>"


def require_given_again(parts: Parts, config: Config, *, asking: bool) -> None:
    stored, defaults = flatten(config), flatten(Config())
    missing = []
    for argument, key in PARTS.items():
        if is_python_object(stored[key]) and getattr(parts, argument) is None and (asking or argument != "selector"):
            otherwise = f"To go on without it, set {key} to {defaults[key]}."
            if argument == "agent":
                otherwise = "For another agent from the same labels, first run: rlhp import NEW_RUN RUN"
            missing.append(
                f"This run's {key} is {stored[key]}, which came from Python and is not stored. Pass it again, as "
                f"rlhp.train(run, {argument}=...). {otherwise}"
            )
    if missing:
        raise InputError("\n".join(missing))


def require_same_reward(given: str | None, stored: str) -> None:
    """For loading it. A class may have been renamed, so another name is only worth a warning."""
    if given is None and is_python_object(stored):
        raise InputError(
            f"This was trained as {stored}, whose code is not stored. In Python, pass it again: "
            "rlhp.load_reward(source, reward_model=...)"
        )
    if given and not is_python_object(stored):
        raise InputError(f"This was trained as the built-in {stored}. Leave reward_model= out.")
    if given and given != stored:
        log.warning("This was trained as %s, and is loaded into %s.", stored, given)


def warn_if_idle(parts: Parts, work: Outstanding) -> None:
    if not work and (given := [f"{argument}=" for argument in PARTS if getattr(parts, argument) is not None]):
        log.warning(
            "The run has finished, and rlhp cannot see edits inside %s. To try one, raise the budgets or give a new "
            "run's folder.",
            " or ".join(given),
        )
