"""The headline tasks, each trained by the real command with its agent's defaults. `make hard` runs it with the suites.

Finished trials are kept in --results, so the same command goes on after an interruption. Delete it to start afresh.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
from everyday import KEPT_ASIDE, TUNING
from speed import HERE, RLHP, measure

import rlhp
from rlhp.cli.demos import DEMOS

PASS = 0.8  # of a seed's episodes succeed


@dataclass(frozen=True)
class Row:
    env: str
    agent: str = "ppo"
    labels: int = 100
    steps: int = 100_000
    seeds: int = 10
    episodes: int = 100
    teacher: str = "crowd"
    sets: tuple[str, ...] = ()


DEMOS_CLIPS = tuple(f"video.{key}={value}" for key, value in DEMOS["backflip"].settings["video"].items())
BACKFLIP = Row("rlhp/HopperBackflip-v0", "sac", 300, 400_000, seeds=5, episodes=50, sets=DEMOS_CLIPS)
ROWS = {
    "marker": Row("everyday:Marker", labels=40),
    **{name.lower(): Row(f"everyday:{name}") for name in ("Orbit", "Errand", *KEPT_ASIDE)},
    **{name.lower(): Row(f"everyday:{name}", seeds=3) for name in TUNING},
    "pointmaze": Row("PointMaze_OpenDense-v3", episodes=30),
    "fetch": Row("FetchReachDense-v4", "sac", steps=20_000, episodes=30),
    "pendulum": Row("Pendulum-v1", labels=20),
    "cartpole": Row("CartPole-v1", labels=30, teacher="perfect"),
    "acrobot": Row("Acrobot-v1", teacher="perfect"),
    "mountaincar": Row("MountainCar-v0", labels=30, seeds=5, teacher="perfect"),
    "doorkey": Row("MiniGrid-DoorKey-5x5-v0", seeds=5),
    "lander": Row("LunarLander-v3", "ppo", 300, 500_000, seeds=5, episodes=50),
    "lander-continuous": Row("LunarLanderContinuous-v3", "ppo", 300, 500_000, seeds=5, episodes=50),
    "walker": Row("dm_control/walker-walk-v0", "sac", 100, 160_000, seeds=5, episodes=10, teacher="perfect"),
    "cheetah": Row("dm_control/cheetah-run-v0", "sac", 100, 400_000, seeds=5, episodes=10, teacher="perfect"),
    "window": Row("window-open-v3", "sac", 100, 200_000, episodes=30),
    "backflip": BACKFLIP,
    "high-backflip": replace(BACKFLIP, env="other_backflip:HighBackflip-v0"),
}


def trial(name: str, seed: int, true_reward: bool, results: Path) -> dict[str, Any]:
    row, kept = ROWS[name], results / f"{name}-{seed}{'-true' * true_reward}.json"
    if not kept.exists():
        with tempfile.TemporaryDirectory() as scratch:
            run = Path(scratch) / "run"
            flags = [f"--env={row.env}", f"--agent={row.agent}", f"--steps={row.steps}", f"--seed={seed}"]
            if not true_reward:
                flags += ["--labeler=synthetic", f"--labels={row.labels}", f"--set=teacher.kind={row.teacher}"]
                flags += [f"--set={one}" for one in row.sets]
            command = *RLHP, "expert" if true_reward else "train", run, *flags
            cost = measure(f"{name}, seed {seed}", *command, cwd=HERE)
            kept.write_text(json.dumps(rlhp.evaluate(run, episodes=row.episodes) | vars(cost)))
    return json.loads(kept.read_text())


def line(name: str, trials: list[dict[str, Any]]) -> str:
    returns, successes, seconds, megabytes = (
        [one[key] for one in trials] for key in ("mean_return", "success_rate", "seconds", "megabytes")
    )
    if None in successes:
        result, each = f"{statistics.median(returns):.0f}", [f"{one:.0f}" for one in returns]
    else:
        result = f"{sum(one >= PASS for one in successes)} of {len(trials)}"
        each = [f"{100 * one:.0f}" for one in successes]
    return f"| {name} | {result} | {', '.join(each)} | {statistics.median(seconds):.0f} s, {max(megabytes):.0f} MB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=f"by default all of: {', '.join(ROWS)}")
    parser.add_argument("--seeds", type=int, nargs="+", help="in place of each row's own")
    parser.add_argument("--true-reward", action="store_true", help="to tell a fault of the agent from the reward's")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--results", type=Path, default=HERE / "results" / "hard")
    options = parser.parse_args()
    (results := options.results.absolute()).mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        started = {
            name: [
                pool.submit(trial, name, seed, options.true_reward, results)
                for seed in options.seeds or range(ROWS[name].seeds)
            ]
            for name in options.rows
        }
    print("\n| Row | Seeds that pass, or the median return | Each seed | Cost |\n|---|---|---|---|")
    for name, futures in started.items():
        print(line(name, [future.result() for future in futures]))


if __name__ == "__main__":
    main()
