"""The weights of a user's own terms, from 40 answers of the `crowd` teacher, who goes by a hidden mix of them.

Each seed draws its own mix. `recorded` ranks 100 episodes from all through such a run's agent, with no environment.
"""

import argparse
import itertools
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
import gymnasium as gym
import numpy as np
from recorded_episodes import RESULTS, STEPS, actors

import rlhp
from rlhp.commands import data
from rlhp.commands.explaining import explain
from rlhp.envs.recording import Recorder
from rlhp.exchange.episodes import read_episodes, write_episodes
from rlhp.types import Episodes

LABELS, EPISODES, TARGET = 40, 100, 0.95
TERMS = ["reward_forward", "reward_ctrl", "upright", "height"]
# Each joint's torque, in Hopper's reward_ctrl, weighs a hundredth of what it does in HalfCheetah's.
ENVS = {"HalfCheetah-v5": [1, 3, 1, 3], "Hopper-v5": [1, 300, 5, 5]}


class Mixed(gym.Wrapper):
    def __init__(self, env: gym.Env, weights: list[float]) -> None:
        super().__init__(env)
        self._weights = weights

    def step(self, action: np.ndarray) -> Any:
        seen, _, *ends, info = self.env.step(action)
        info |= {"upright": -min(abs(seen[1]), 1.5), "height": seen[0] - self.unwrapped.init_qpos[1]}
        return seen, float(np.dot(self._weights, [info[name] for name in TERMS])), *ends, info


def recorded(env: str) -> list[rlhp.Clip]:
    """Played on first use, and kept."""
    if not (file := RESULTS / f"{env}-terms.npz").exists():
        recorder = Recorder(Mixed(gym.make(env), ENVS[env]), np.random.default_rng(0), terms=TERMS)
        playing = itertools.islice(itertools.cycle(actors(env, steps=100_000)), EPISODES)
        write_episodes(file, Episodes([recorder.play(actor, steps=STEPS).clip() for actor in playing]))
    return list(read_episodes(file).clips)


def trial(env: str, way: str, seed: int) -> tuple[float, float, int]:
    """The cosine, that with each weight times its term's spread, and how many intervals cover."""
    true = np.array(ENVS[env]) * np.random.default_rng(seed).uniform(0.5, 2, len(TERMS))
    settings: dict[str, Any] = {"labels": LABELS, "seed": seed, "reward": {"terms": TERMS, "observations": []}}
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        if way == "recorded":
            paid = [replace(one, true_rewards=true @ [one.terms[name] for name in TERMS]) for one in recorded(env)]
            write_episodes(file := Path(scratch, "episodes.npz"), Episodes(paid))
            data.import_files(run, [file], {}, one_means=None, trust=False)
        else:
            settings |= {"env": env, "steps": 40_000, "wrappers": [{"class": "own_terms:Mixed", "weights": list(true)}]}
        rlhp.train(run, rlhp.Config(**settings), gatherer=rlhp.SyntheticGatherer("crowd", seed=seed))
        found = sorted(explain(run, {})[0].terms, key=lambda one: TERMS.index(one.name))
    weights, low, high = (np.array([getattr(one, key) for one in found]) for key in ("weight", "low", "high"))
    spread = np.array([np.std([value for value, _ in one.points]) for one in found])
    scaled = true * np.linalg.norm(weights * spread) / np.linalg.norm(true * spread)  # answers tell only the ratios
    return (
        cosine(weights, true),
        cosine(weights * spread, true * spread),
        int(((low <= scaled) & (scaled <= high)).sum()),
    )


def cosine(one: np.ndarray, other: np.ndarray) -> float:
    return float(one @ other / np.linalg.norm(one) / np.linalg.norm(other))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=list(ENVS), choices=ENVS)
    parser.add_argument("--ways", nargs="+", default=["trained", "recorded"])
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(10)))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    print(f"| Task | Run | Median cosine | Seeds at {TARGET} | In standard deviations | Covered |\n{'|---' * 6}|")
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for env, way in itertools.product(options.envs, options.ways):
            if way == "recorded":
                recorded(env)
            raw, standard, covered = np.array(
                list(pool.map(trial, *zip(*((env, way, one) for one in options.seeds), strict=True)))
            ).T
            cells = (
                f"{np.median(raw):.3f}",
                (raw >= TARGET).sum(),
                f"{np.median(standard):.3f}, {(standard >= TARGET).sum()} seeds",
            )
            print(
                f"| {env} | {way} | {' | '.join(map(str, cells))} | {covered.sum():.0f} of {len(raw) * len(TERMS)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
