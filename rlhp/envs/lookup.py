"""From the name of an environment or a wrapper to the thing itself, importing only what the user vouches for."""

import difflib
import importlib
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from rlhp.config.rules import is_python_object
from rlhp.envs.suites import SUITES, Suite, suite_of_id
from rlhp.errors import InputError, describe, place_of

# Gymnasium registers these whether or not they can be made.
NEEDS = {
    "gymnasium.envs.box2d": "Box2D",
    "gymnasium.envs.mujoco": "mujoco",
    "gymnasium.envs.phys2d": "jax",
    "gymnasium.envs.tabular": "jax",
}
STUBS = re.compile(r"_raise_\w+_error|shimmy\.openai_gym")


def usual_time_limit(env_id: str) -> int | None:
    """The registered limit of an environment, or of its newest version."""
    spec = gym.registry.get(env_id)
    newest = newest_version(env_id.rpartition("-v")[0])
    return (spec and spec.max_episode_steps) or (newest and newest.max_episode_steps) or None


def newest_version(name: str) -> EnvSpec | None:
    versions = [spec for spec in gym.registry.values() if name and spec.id.rpartition("-v")[0] == name]
    return max(versions, key=lambda spec: spec.version or 0, default=None)


def _registered(env_id: str) -> EnvSpec | None:
    return gym.registry.get(env_id) or newest_version(env_id)


def _load(suite: Suite, env_id: str, *, required: bool) -> None:
    if not suite.module:
        return
    try:
        _require_users_own(suite.module)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*DISPLAY")  # only the renderer draws
            suite.register(importlib.import_module(suite.module))
    except InputError:
        raise
    except Exception as error:
        if required and isinstance(error, ModuleNotFoundError):
            raise InputError(
                f"{env_id} is an id of {suite.name}'s, and the module {error.name} is missing. "
                f"Run: pip install {suite.install}"
            ) from None
        if required:
            raise InputError(f"Importing {suite.name} failed: {describe(error)}\n{place_of(error)}") from error


def installed_ids() -> list[str]:
    """The newest version of each. It imports every suite that is installed, so a process of its own should ask."""
    for suite in SUITES:
        _load(suite, "", required=False)
    newest = {
        spec.id.rpartition("-v")[0] or spec.id: spec
        for spec in sorted(gym.registry.values(), key=lambda one: one.version or 0)
    }
    missing = tuple(home for home, package in NEEDS.items() if not find_spec(package))
    usable = (
        spec
        for spec in newest.values()
        if not str(spec.entry_point).startswith(missing) and not STUBS.search(str(spec.entry_point))
    )
    return sorted((spec.id for spec in usable), key=lambda name: ("/" in name, name.casefold()))


def _came_with(path: Path) -> Path | None:
    """The run or export that a path lies in."""
    for folder in (path, *path.parents):
        if (folder / "config.toml").is_file() and any((folder / name).is_file() for name in ("rlhp.json", "run.db")):
            return folder
    return None


def _require_users_own(module: str) -> None:
    """Follow a dotted name from package to package, without importing any."""
    places, name = [*sys.path, str(Path.cwd())], ""
    for part in module.split("."):
        name = f"{name}.{part}".lstrip(".")
        if (spec := PathFinder.find_spec(part, places)) is None:
            return
        if name not in sys.modules and spec.origin and (home := _came_with(Path(spec.origin).absolute())):
            raise InputError(
                f"The stored settings name the module {module}, and {spec.origin} came with {home}. Importing it would "
                "run its code. If you trust it, name it yourself, as in --env MODULE:ID, or add --trust."
            )
        places = [str(Path(place, part)) for place in places]


def _import(module: str, trusted: bool) -> Any:
    """Import a module, looking in the current folder too, but last, so that it shadows nothing."""
    module = module.removesuffix(".py")
    if not trusted:
        _require_users_own(module)
    if (here := str(Path.cwd())) not in sys.path and (trusted or not _came_with(Path(here))):
        sys.path.append(here)
    if module.endswith("__main__") and module not in sys.modules:
        raise InputError(f"{module} is a program, and importing it would run it. Name the environment's own module.")
    try:
        return importlib.import_module(module)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            file = f"{module.replace('.', '/')}.py"
            raise InputError(
                f"There is no module {module!r}. Install it, or run from the folder that holds {file}."
            ) from None
        raise InputError(f"Importing {module!r} failed: {describe(error)}\n{place_of(error)}") from error


def find_env(name: str, trusted: bool) -> EnvSpec | Callable[..., Any]:
    if is_python_object(name):
        raise InputError(
            f"This run's environment came from the Python factory {name}. "
            "Pass the factory again in Python, or name the environment with: --env module:Id"
        )
    module_name, _, env_id = name.rpartition(":")
    if not module_name and env_id not in gym.registry and Path(f"{(stem := env_id.removesuffix('.py'))}.py").is_file():
        raise InputError(f"{stem}.py is a file. Name the class or the id in it too, as in: --env {stem}:MyEnv")
    module = _import(module_name, trusted) if module_name else None
    if (suite := suite_of_id(env_id)).module and (module or env_id not in gym.registry):
        _load(suite, env_id, required=not module)
    if spec := _registered(env_id):
        return spec
    # A class, but not just any callable: a stored config must not be able to run what it likes.
    if isinstance(found := getattr(module, env_id, None), type) and issubclass(found, gym.Env):
        return found
    if not module and not difflib.get_close_matches(env_id, gym.registry, n=1, cutoff=0.85):
        for suite in SUITES:  # no pattern covers all of a suite's ids
            _load(suite, env_id, required=False)
        if spec := _registered(env_id):
            return spec
    defined = [
        key
        for key, one in (vars(module) if module else {}).items()
        if isinstance(one, type) and issubclass(one, gym.Env)
    ]
    known = {known_id.lower(): known_id for known_id in (*gym.registry, *defined)}
    nearest = difflib.get_close_matches(env_id.lower(), known, n=1, cutoff=0.7)
    newest = newest_version(env_id.rpartition("-v")[0])
    hint = f" Did you mean {newest.id if newest else known[nearest[0]]!r}?" if newest or nearest else ""
    if module:
        raise InputError(f"{module_name} neither registers nor defines an environment {env_id!r}.{hint}")
    raise InputError(
        f"Gymnasium has no environment {env_id!r}.{hint} "
        f"For one that your own module registers, use: --env my_module:{env_id}"
    )


def find_wrapper(entry: str | Mapping[str, Any], trusted: bool) -> tuple[Callable[..., Any], dict[str, Any]]:
    kwargs = {"class": entry} if isinstance(entry, str) else dict(entry)
    name = kwargs.pop("class", None)
    if not isinstance(name, str):
        raise InputError(f'The wrapper {entry} needs a class, such as class = "gymnasium.wrappers:ClipAction".')
    module, _, attribute = name.rpartition(":" if ":" in name else ".")
    found = getattr(_import(module or "gymnasium.wrappers", trusted), attribute, None)
    if not (isinstance(found, type) and issubclass(found, gym.Wrapper)):
        raise InputError(f"{name!r} is not a subclass of gymnasium.Wrapper. Check `wrappers` in the config.")
    return found, kwargs
