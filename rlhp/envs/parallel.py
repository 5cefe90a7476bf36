"""Parallel environments: in this process, or in others where that is safer or quicker."""

import contextlib
import multiprocessing
from collections.abc import Sequence

import numpy as np

from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import EnvInfo
from rlhp.envs.processes import ProcessEnvs
from rlhp.errors import InputError
from rlhp.subprocesses import cores, sendable

# From here on, other processes save more than it costs to talk to them: benchmarks/size.py.
SLOW_STEP_SECONDS = 0.001
SLOW_MAKE_SECONDS = 0.5


class LocalEnvs:
    def __init__(self, env_factory: EnvFactory, count: int) -> None:
        with contextlib.ExitStack() as stack:
            self.envs = [stack.enter_context(contextlib.closing(env_factory.make())) for _ in range(count)]
            self.close = stack.pop_all().close

    def begin_steps(self, actions: np.ndarray, only: Sequence[int] | None = None) -> None:
        """They step in turn, as each is asked."""


ParallelEnvs = LocalEnvs | ProcessEnvs


def process_count(env_factory: EnvFactory, env_info: EnvInfo, count: int, wanted: bool | None = None) -> int:
    """0 for none but this one. `wanted` is the setting `subprocesses`."""
    if env_info.isolation and wanted is False:
        raise InputError(
            f"{env_factory.name} needs a process for each parallel environment: {env_info.isolation}. "
            "Set subprocesses=true."
        )
    if wanted or env_info.isolation:
        return count
    slow = env_info.steps_per_second < 1 / SLOW_STEP_SECONDS or env_info.make_seconds > SLOW_MAKE_SECONDS
    helpful = count if env_info.waits else min(count, cores())
    if wanted is False or not slow or helpful < 2 or multiprocessing.current_process().daemon:
        return 0
    try:
        sendable(env_factory, "parallel environment")
    except InputError:
        return 0
    return helpful


def make_envs(env_factory: EnvFactory, env_info: EnvInfo, count: int, wanted: bool | None = None) -> ParallelEnvs:
    if processes := process_count(env_factory, env_info, count, wanted):
        return ProcessEnvs(env_factory, env_info.spaces, count, processes)
    return LocalEnvs(env_factory, count)
