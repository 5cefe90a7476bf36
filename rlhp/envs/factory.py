"""From a config to an environment."""

import functools
import inspect
import logging
import sys
import warnings
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from rlhp.config.schema import ENVIRONMENT, Config, env_name
from rlhp.envs import lookup, nesting
from rlhp.envs.suites import Reseeded, suite_of, suite_of_id
from rlhp.errors import InputError, RlhpError, describe, place_of

Env = gym.Env[Any, Any]
DEFAULT_EPISODE_STEPS = 1000
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EnvFactory:
    """All that is needed to make the environment, here or in a child process."""

    name: str
    source: EnvSpec | Callable[..., Any]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[tuple[Callable[..., Env], Mapping[str, Any]], ...] = ()
    episode_steps: int | None = None
    terms: tuple[str, ...] = ()  # the keys of its info that are recorded

    @classmethod
    def of(cls, config: Config, *, named: Container[str] = ENVIRONMENT) -> Self:
        """`named` holds the settings that the user gave or trusts. The others were read from a run or an export."""
        if config.env is None:
            raise InputError("No environment was given. Name one, for example with: --env Pendulum-v1")
        source = lookup.find_env(config.env, "env" in named) if isinstance(config.env, str) else config.env
        wrappers = tuple(lookup.find_wrapper(entry, "wrappers" in named) for entry in config.wrappers)
        return cls(
            str(env_name(config)), source, config.env_kwargs, wrappers, config.episode_steps, tuple(config.reward.terms)
        )

    def make(self, *, render: bool = False) -> Env:
        """A new environment, whose episodes always end and whose observations are not nested."""
        try:
            env = self._make_bare(render)
            env = Reseeded(env) if (suite := suite_of(env)).before_reset else env
            for wrapper, kwargs in self.wrappers:
                env = wrapper(env, **kwargs)
        except RlhpError:
            raise
        except gym.error.DependencyNotInstalled as error:
            raise InputError(f"{self.name} needs a package that is missing. {error}") from error
        except Exception as error:
            newest = lookup.newest_version(self.name.rpartition("-v")[0])
            advice = suite_of_id(self.name.rpartition(":")[2]).advice
            if newest and newest.id != self.name:
                advice = f"Its newest version is {newest.id}: use --env {newest.id}"
            problem = f"Could not make {self.name}: {describe(error)}\n{place_of(error)}\n{advice}"
            raise InputError(problem.rstrip()) from error
        if env.render_mode == "human":
            env.close()
            raise InputError(f"{self.name} would open a window. Make it with render_mode='rgb_array'.")
        own_limit, limit = time_limit(env), self.episode_steps
        if own_limit is None or (limit is not None and limit < own_limit):
            env = gym.wrappers.TimeLimit(env, limit or suite.time_limit(env.unwrapped) or DEFAULT_EPISODE_STEPS)
        return nesting.unnested(env, self.name)

    def spec(self) -> EnvSpec | None:
        """For Gymnasium to make it without rlhp. None where only a Python object could."""
        source = self.source
        if not isinstance(source, EnvSpec):
            if not isinstance(source, type) or source.__module__ == "__main__":
                return None
            source = EnvSpec(source.__name__, f"{source.__module__}:{source.__name__}")
        added = (WrapperSpec(one.__name__, f"{one.__module__}:{one.__name__}", dict(kw)) for one, kw in self.wrappers)
        spec = replace(
            source,
            kwargs=source.kwargs | dict(self.kwargs),
            max_episode_steps=self.episode_steps or source.max_episode_steps,
            additional_wrappers=(*source.additional_wrappers, *added),
        )
        try:
            spec.to_json()
        except (TypeError, ValueError):
            return None
        return spec

    def _make_bare(self, render: bool) -> Env:
        kwargs, maker = dict(self.kwargs), _maker(self.source)
        if (mujoco := sys.modules.get("mujoco")) and not mujoco.get_mju_user_warning():
            mujoco.set_mju_user_warning(_warn_once)  # it would print for each instance, and leave a log file behind
        if render and _takes_render_mode(maker):
            kwargs["render_mode"] = "rgb_array"
        if isinstance(self.source, EnvSpec):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*(render_mode|DISPLAY)")  # the renderer's check says it better
                kwargs = {"max_episode_steps": self.episode_steps, "disable_env_checker": True} | kwargs
                return gym.make(self.source, **kwargs)
        env = self.source(**kwargs)
        if not isinstance(env, gym.Env):
            raise InputError(f"{self.name} returned a {type(env).__name__}. It must return a gymnasium.Env.")
        return env


def time_limit(env: Env) -> int | None:
    """The tightest TimeLimit among the environment's wrappers."""
    limits = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)


@functools.lru_cache(maxsize=100)
def _warn_once(message: str) -> None:
    log.log(logging.INFO if "deprecated" in message else logging.WARNING, "MuJoCo: %s", message)


def _maker(source: EnvSpec | Callable[..., Any]) -> Callable[..., Any]:
    maker = source.entry_point if isinstance(source, EnvSpec) else source
    return maker if callable(maker) else gym.envs.registration.load_env_creator(str(maker))


def _takes_render_mode(maker: Callable[..., Any]) -> bool:
    parameters = inspect.signature(maker).parameters.values()
    return any(one.name == "render_mode" or one.kind is one.VAR_KEYWORD for one in parameters)
