"""Episodes of mixed skill, for the benchmarks of recordings: each is played by one stage of an expert's training."""

import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

import rlhp
from rlhp.envs.factory import EnvFactory
from rlhp.envs.recording import Recorder
from rlhp.exchange.episodes import read_episodes, write_episodes
from rlhp.types import Episodes

EPISODES, STEPS, AGENTS = 500, 100, 10
ENVS = {"Pendulum-v1": 40_000, "HalfCheetah-v5": 200_000}  # the steps that the best agent trains for
RESULTS = Path(__file__).parent.absolute() / "results" / "recorded"
Actor = Callable[[np.ndarray], np.ndarray]


class Stages(BaseCallback):
    """Keeps the agent of each round."""

    def __init__(self, run: Path) -> None:
        super().__init__()
        self.run, self.policies = run, list[Any]()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if len(rlhp.open_run(self.run).rounds()) > len(self.policies):
            self.policies.append(rlhp.load_policy(self.run))


def actors(env: str, seed: int = 0, *, steps: int | None = None) -> list[Actor]:
    """From the beginner to the expert, each with its action noise."""
    config = rlhp.Config(env=env, algorithm="expert", steps=steps or ENVS[env], seed=seed, queries={"rounds": AGENTS})
    with tempfile.TemporaryDirectory() as scratch:
        stages = Stages(run := Path(scratch, "run"))
        last = rlhp.load_policy(rlhp.train(run, config, callback=stages))
    return [lambda observation, policy=policy: policy.predict(observation)[0] for policy in (*stages.policies, last)]


def episodes_of(env: str) -> list[rlhp.Clip]:
    """Without video. They are played on first use, and kept."""
    if not (file := RESULTS / f"{env}.npz").exists():
        recorder = Recorder(EnvFactory.of(rlhp.Config(env=env)).make(), np.random.default_rng(0))
        playing = itertools.islice(itertools.cycle(actors(env)), EPISODES)
        RESULTS.mkdir(parents=True, exist_ok=True)
        write_episodes(file, Episodes([recorder.play(actor, steps=STEPS).clip() for actor in playing]))
    return list(read_episodes(file).clips)


def read_frames(run: Path, dataset: dict[str, Any]) -> None:
    """Have a run store its videos' features, with no labels."""

    def nobody(*_: rlhp.Clip) -> rlhp.Choice:
        raise rlhp.Quit

    rlhp.train(run, rlhp.Config(dataset=dataset), gatherer=nobody)
