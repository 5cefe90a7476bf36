"""Keep an expert's task, and change its style, from 40 answers of the `crowd` teacher about the style alone.

python benchmarks/style.py FOLDER      # it holds the RL Zoo's ppo/Swimmer-v3_1 and sac/Pendulum-v1_1

The yardstick is the same run with the true style, as its one term, in place of the learned one.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
import gymnasium as gym
import numpy as np

import rlhp

KEEP, CHANGE, LABELS, EPISODES = 0.9, 0.7, 40, 20


@dataclass(frozen=True)
class Row:
    env: str
    expert: str
    cost: Callable[[np.ndarray, np.ndarray], np.ndarray]  # of each step, from where it ended and its action


ROWS = {
    "swimmer": Row("Swimmer-v5", "ppo/Swimmer-v3_1", lambda seen, _: abs(seen[..., 1:3]).sum(-1)),  # bend less
    "pendulum": Row("Pendulum-v1", "sac/Pendulum-v1_1", lambda _, acted: abs(acted[..., 0])),  # push less
}


class WithStyle(gym.Wrapper):
    def __init__(self, env: gym.Env, row: str) -> None:
        super().__init__(env)
        self._row = row

    def step(self, action: np.ndarray) -> Any:
        seen, *rest, info = self.env.step(action)
        return seen, *rest, info | {"style": -ROWS[self._row].cost(seen, action)}


def measured(source: object, row: Row) -> tuple[float, float]:
    """The mean return, and the mean cost of a step, from starts that no run has used."""
    policy, envs = rlhp.load_policy(source), gym.make_vec(row.env, EPISODES, vectorization_mode="sync")
    (seen, _), state, paid, costs, over = envs.reset(seed=1000), None, 0.0, [], False
    while not over:
        actions, state = policy.predict(seen, state, None, True)
        seen, rewards, _, truncated, _ = envs.step(actions)
        paid, over = paid + rewards.mean(), truncated.all()
        costs.append(row.cost(seen, actions).mean())
    return float(paid), float(np.mean(costs))


def trial(name: str, seed: int, way: str, experts: Path, results: Path, **settings: Any) -> tuple[float, float]:
    row, kept = ROWS[name], results / f"{name}-{way}-{seed}.json"
    teacher = rlhp.SyntheticGatherer("perfect" if way == "true" else "crowd", seed=seed)

    def judge(*pair: rlhp.Clip) -> rlhp.Choice:
        return teacher(*(replace(one, true_rewards=-row.cost(one.observations[1:], one.actions)) for one in pair))

    if not kept.exists():
        reward: dict[str, Any] = {} if way == "unkept" else {"keep_task": KEEP}
        if way == "true":
            reward |= {"terms": ["style"], "observations": []}
            settings["wrappers"] = [{"class": "style:WithStyle", "row": name}]
        config = rlhp.Config(
            env=row.env, expert=experts / row.expert, labels=LABELS, seed=seed, reward=reward, **settings
        )
        with tempfile.TemporaryDirectory() as scratch:
            kept.write_text(json.dumps(measured(rlhp.train(scratch, config, gatherer=judge), row)))
    return tuple(json.loads(kept.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experts", type=Path)
    parser.add_argument("rows", nargs="*", default=list(ROWS))
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(10)))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results" / "style")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for name in options.rows:
            ways = {"true": options.seeds[:3], "learned": options.seeds, "unkept": options.seeds[:3]}
            started = {
                way: [pool.submit(trial, name, seed, way, options.experts, options.results) for seed in seeds]
                for way, seeds in ways.items()
            }
            paid, cost = measured(options.experts / ROWS[name].expert, ROWS[name])
            found = {way: np.array([one.result() for one in futures]) for way, futures in started.items()}
            print(f"{name}: the expert earns {paid:.0f}, at a cost of {cost:.3f}")
            for way, (returns, costs) in ((way, one.T) for way, one in found.items()):
                shares, changes = 1 + (returns - paid) / abs(paid), (cost - costs) / (cost - found["true"][:, 1].mean())
                each = ", ".join(f"{share:.0%} and {change:.0%}" for share, change in zip(shares, changes, strict=True))
                passed = ((shares >= KEEP) & (changes >= CHANGE)).sum()
                print(
                    f"  {way}: {passed} of {len(shares)} pass, at a mean cost of {costs.mean():.3f}. {each}", flush=True
                )


if __name__ == "__main__":
    main()
