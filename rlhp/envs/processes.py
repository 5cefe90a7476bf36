"""ParallelEnvs of an environment in other processes, through Gymnasium's AsyncVectorEnv.

Each worker hosts a share of the environments, and each looks like a plain environment from here. So episodes are
seeded and recorded as in one process, and come out the same.
"""

import contextlib
import functools
import multiprocessing
import os
import pickle
import sys
import threading
import time
import types
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from rlhp.envs.factory import Env, EnvFactory
from rlhp.envs.recording import failure
from rlhp.envs.spaces import Space, as_action
from rlhp.errors import InputError, RlhpError
from rlhp.subprocesses import GRACE_SECONDS, sendable

Call = tuple[str, tuple[Any, ...], dict[str, Any]]  # an attribute's name, and the arguments if it is a method
LOOK_UP = "get_wrapper_attr"


class ProcessEnvs:
    def __init__(self, env_factory: EnvFactory, env_spaces: tuple[Space, Space], count: int, processes: int) -> None:
        factory, shares = (
            sendable(env_factory, "parallel environment"),
            (range(first, count, processes) for first in range(processes)),
        )
        # A fork of this process would inherit its threads and its GL context. The server has neither.
        multiprocessing.set_forkserver_preload([__name__])
        with _script_hidden():
            hosts = [functools.partial(_Host, share) for share in shares]
            self._vector = gym.vector.AsyncVectorEnv(hosts, shared_memory=False, context="forkserver")
        self.envs: list[Env] = [_Copy(self, index, env_spaces) for index in range(count)]
        self._results: dict[int, bytes] = {}
        self._under_way = self._broken = False
        try:
            with self._talking():
                problems = self._vector.call("start", factory, dict(os.environ))
            for problem in filter(None, problems):
                raise InputError(problem)
        except BaseException:
            self.close()
            raise

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        self._broken = True  # until the exchange is complete
        try:
            yield
        except (EOFError, OSError):
            raise RlhpError(
                "The process of a parallel environment ended: it crashed, or the memory ran out. "
                "Every label and the last round are kept. To use less memory, lower ppo.n_envs or sac.n_envs."
            ) from None
        self._broken = False

    def begin_steps(self, actions: np.ndarray, only: Sequence[int] | None = None) -> None:
        """Set the environments going together. Each one's `step` then waits for its result."""
        executed = as_action(self.envs[0].action_space, actions)
        self._begin({index: ("step", (executed[index],), {}) for index in only or range(len(executed))})

    def _begin(self, calls: Mapping[int, Call]) -> None:
        with self._talking():
            self._vector.call_async("run", calls)
        self._under_way = True

    def _collect(self) -> None:
        if self._under_way:
            with self._talking():
                self._results |= {index: one for share in self._vector.call_wait() for index, one in share.items()}
            self._under_way = False

    def call(self, index: int, name: str, /, *args: Any, **kwargs: Any) -> Any:
        self._collect()
        if name != "step" or index not in self._results:
            self._begin({index: (name, args, kwargs)})
            self._collect()
        if isinstance(result := pickle.loads(self._results.pop(index)), Exception):
            raise result
        return result

    def close(self) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*pending call")
            self._vector.close(terminate=self._broken, timeout=GRACE_SECONDS)


@contextlib.contextmanager
def _script_hidden() -> Iterator[None]:
    """A new worker imports the user's script, which would train again unless it is guarded."""
    script, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


class _Copy(gym.Env[Any, Any]):
    def __init__(self, parallel: ProcessEnvs, index: int, env_spaces: tuple[Space, Space]) -> None:
        self.observation_space, self.action_space = env_spaces
        self._call = functools.partial(parallel.call, index)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._call("reset", seed=seed)

    def step(self, action: Any) -> Any:
        return self._call("step", action)

    def get_wrapper_attr(self, name: str) -> Any:
        """What a callback's `get_attr` and `env_method` go through."""
        is_method, value = self._call(LOOK_UP, name)
        return functools.partial(self._call, name) if is_method else value


class _Host(gym.Env[Any, Any]):
    """It makes nothing until `start`: the vector makes one in the parent too, and waits for each in turn."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, share: range) -> None:
        self._share, self._envs = share, dict[int, Env]()
        self._parent: Any = None

    def start(self, factory: bytes, environ: Mapping[str, str]) -> str | None:
        os.setsid()  # Ctrl-C reaches the trainer alone, which then saves and closes its environments
        os.environ.clear()
        os.environ.update(environ)
        multiprocessing.current_process().daemon = False  # an environment may start processes of its own
        warnings.filterwarnings("ignore", ".*DISPLAY")  # only the renderer draws
        self._parent = multiprocessing.parent_process()
        threading.Thread(target=self._end_with_parent, daemon=True).start()
        try:
            for index in self._share:
                self._envs[index] = pickle.loads(factory).make()
        except (Exception, SystemExit) as error:
            return str(error if isinstance(error, RlhpError) else failure("__init__", error))
        return None

    def _end_with_parent(self) -> None:
        self._parent.join()
        time.sleep(GRACE_SECONDS)
        os._exit(1)

    def run(self, calls: Mapping[int, Call]) -> dict[int, bytes]:
        return {index: self._answer(self._envs[index], *call) for index, call in calls.items() if index in self._envs}

    def _answer(self, env: Env, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        try:
            if name == LOOK_UP:
                found = env.get_wrapper_attr(*args)
                return cloudpickle.dumps((True, None) if callable(found) else (False, found))
            result = env.get_wrapper_attr(name)(*args, **kwargs)
            with contextlib.suppress(Exception):
                return cloudpickle.dumps(result)
            return pickle.dumps((*result[:-1], {key: one for key, one in result[-1].items() if np.isscalar(one)}))
        except (Exception, SystemExit) as error:
            missing = name == LOOK_UP and isinstance(error, AttributeError)
            return pickle.dumps(AttributeError(str(error)) if missing else failure(name, error))

    def close(self) -> None:
        for env in self._envs.values():
            env.close()
        if self._parent and not self._parent.is_alive():
            os._exit(1)  # nobody is left to read the worker's traceback
