"""A very short run in a scratch folder, by the same code as a real one: proof that it trains, and a measure of it."""

import contextlib
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass

import psutil

from rlhp.activities import State
from rlhp.config.derived import n_envs
from rlhp.config.merging import updated
from rlhp.config.rules import agent_section
from rlhp.config.schema import Config
from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import EnvInfo
from rlhp.envs.parallel import process_count
from rlhp.parts import Parts
from rlhp.runs.console import Console
from rlhp.runs.progress import Progress
from rlhp.storage import environment
from rlhp.storage.folder import RunFolder
from rlhp.subprocesses import cores
from rlhp.teaching import assembly
from rlhp.teaching.kind import Teaching
from rlhp.teaching.session import TrainingSession

STEPPING_SECONDS = 3.0
LABELS = 2
SAC_STEPS = 2048


@dataclass(frozen=True)
class Cost:
    steps: int  # that were taken
    seconds: float  # for the whole run
    memory: int  # in bytes, of the processes before they have kept any steps


def rehearse(config: Config, env_factory: EnvFactory, env_info: EnvInfo) -> Cost:
    env_count = n_envs(config)
    at_once = process_count(env_factory, env_info, env_count, config.subprocesses) or 1
    affordable = STEPPING_SECONDS * env_info.steps_per_second * (at_once if env_info.waits else min(at_once, cores()))
    most = config.ppo.n_steps if agent_section(config) == "ppo" else SAC_STEPS // env_count
    steps = env_count * max(min(int(affordable / env_count), most), min(4, config.ppo.n_steps))
    # The user's own parts and demonstrations are checked when a run is given them.
    plain = {"algorithm": "preferences", "agent": agent_section(config), "demos": None, "expert": None}
    queries = {"rounds": 1, "explore": 0, "selector": "mixed", "candidates": 4}
    kind = "mlp" if config.reward.kind == "mlp" else "random_features"
    short = updated(
        config,
        plain | {"labels": LABELS, "steps": steps, "queries": queries, "reward": {"kind": kind, "keep_task": None}},
    )
    spent: dict[State, float] = defaultdict(float)
    state: State = "starting"
    since, memory = time.monotonic(), 0

    def watch(progress: Progress) -> None:
        nonlocal state, since, memory
        spent[state] += time.monotonic() - since
        memory = memory or _memory_in_use()
        state, since = progress.state, time.monotonic()

    with tempfile.TemporaryDirectory() as scratch, (folder := RunFolder.at(scratch)).claimed():
        folder.create(short)
        with folder.connect() as db:
            environment.store_names(db, env_info.names)
            session = TrainingSession(Teaching(), folder, db, short, Console(show_progress=watch), asking=True)
            assembly.train(session, env_factory, env_info, Parts(lambda left, right: "left"), None)
    return Cost(steps, spent["starting"] + spent["training"] * config.steps / steps, memory)


def _memory_in_use() -> int:
    total = (trainer := psutil.Process()).memory_info().rss
    for child in trainer.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += child.memory_full_info().uss
    return total
