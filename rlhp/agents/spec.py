"""A user's policy, described as JSON so that it loads without their code and without a pickle.

Only classes of Stable-Baselines3, sb3-contrib and torch's activations can be named, so reading one runs nothing else.
"""

import importlib
import inspect
import json
import re
from typing import Any, TypeAlias

import gymnasium as gym
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from torch import nn

from rlhp.envs.spaces import Space
from rlhp.errors import InputError

AgentSpec: TypeAlias = dict[str, Any]
MODULES = re.compile(r"(stable_baselines3|sb3_contrib)(\.[a-z]\w*)+|torch\.nn\.modules\.activation")
BUFFER_STEPS = 10_000  # of a rebuilt off-policy algorithm, which is there for its policy


def spaces_only(env_spaces: tuple[Space, Space], n_envs: int = 1) -> VecEnv:
    """Enough of an environment to make an algorithm."""

    def make() -> gym.Env[Any, Any]:
        env = gym.Env[Any, Any]()
        env.observation_space, env.action_space = env_spaces
        return env

    return DummyVecEnv([make] * n_envs)


def spec_of(model: BaseAlgorithm, env_spaces: tuple[Space, Space]) -> AgentSpec | None:
    """None where the policy has a part of the user's own."""
    kwargs = {key: value for key, value in model.policy_kwargs.items() if not key.startswith("optimizer_")}
    algorithm = next(kind for kind in type(model).__mro__ if MODULES.fullmatch(kind.__module__))
    spec = {"algorithm": algorithm, "policy": type(model.policy), "policy_kwargs": kwargs, "use_sde": model.use_sde}
    try:
        spec = json.loads(json.dumps(spec, default=_name_of))
        rebuilt = rebuild(spec, env_spaces, values=sum(one.numel() for one in model.policy.parameters()))
    except (TypeError, ValueError):
        return None
    return spec if repr(rebuilt.policy) == repr(model.policy) else None  # a layer may have been swapped afterwards


def rebuild(spec: AgentSpec, env_spaces: tuple[Space, Space], *, values: int) -> BaseAlgorithm:
    """Untrained. `values` is how many numbers were saved for it: a small file must not make a huge network."""
    algorithm, policy = _class_of(spec["algorithm"], BaseAlgorithm), _class_of(spec["policy"], BasePolicy)
    policy_kwargs = json.loads(
        json.dumps(spec["policy_kwargs"]), object_hook=lambda one: _class_of(one, nn.Module) if "class" in one else one
    )
    offered = {"use_sde": bool(spec["use_sde"]), "buffer_size": BUFFER_STEPS}
    accepted = {key: value for key, value in offered.items() if key in inspect.signature(algorithm).parameters}
    room = 2 * values  # some policies make a layer twice

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal room
        if (room := room - parameter.numel()) < 0:
            raise ValueError("it describes a larger network than it holds")

    with torch.random.fork_rng(devices=[]), nn.modules.module.register_module_parameter_registration_hook(count):
        return algorithm(policy, spaces_only(env_spaces), policy_kwargs=policy_kwargs, device="cpu", **accepted)


def _name_of(value: Any) -> dict[str, str]:
    if not (isinstance(value, type) and MODULES.fullmatch(value.__module__)):
        raise TypeError(f"{value!r} cannot be named")
    return {"class": f"{value.__module__}:{value.__name__}"}


def _class_of(named: dict[str, str], base: type) -> Any:
    module, _, name = named["class"].partition(":")
    try:
        found = getattr(importlib.import_module(module), name, None) if MODULES.fullmatch(module) else None
    except ImportError:
        package = module.partition(".")[0].replace("_", "-")
        raise InputError(f"This agent is made of {module}. Install or upgrade it: pip install -U {package}") from None
    if not (isinstance(found, type) and issubclass(found, base) and found.__module__ == module):
        raise ValueError(f"it names {named['class'][:80]}, which is no {base.__name__} of Stable-Baselines3's")
    return found
