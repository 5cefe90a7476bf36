"""How well rlhp learns from a synthetic teacher. Prints every seed, and draws the curves in benchmarks/results/.

python benchmarks/learning.py targets            # the headline table
python benchmarks/learning.py teachers           # B-Pref's six teachers, on Pendulum
python benchmarks/learning.py ablation           # the defaults, less one idea at a time
python benchmarks/learning.py targets --only CartPole --jobs 1
"""

import argparse
import contextlib
import math
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unittest import mock

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy as np

import rlhp
from rlhp.config import merge

RESULTS = Path(__file__).parent / "results"
EVALUATION_SEED = 10_000


@dataclass(frozen=True, eq=False)
class Row:
    name: str
    settings: dict[str, Any]
    seeds: range = range(10)  # reported. The defaults were tuned on seeds from 100 up.
    passes_at: float | None = None
    episodes: int = 100
    patches: dict[str, Any] = field(default_factory=dict)  # for ideas that have no setting

    def but(self, name: str, patches: dict[str, Any] | None = None, **settings: Any) -> "Row":
        return replace(self, name=name, settings=merge(self.settings, settings), patches=patches or {})


def task(env: str, labels: int, *, steps: int = 100_000, mistakes: float = 0, **options: Any) -> Row:
    teacher = {"kind": "mistaken", "rate": mistakes} if mistakes else {}
    name = f"{env}, {labels} labels" + f", {mistakes:.0%} mistakes" * bool(mistakes)
    return Row(name, {"env": env, "labels": labels, "steps": steps, "teacher": teacher}, **options)


def beside_true_reward(row: Row) -> list[Row]:
    return [row, row.but(f"{row.settings['env']}, true reward", algorithm="expert")]


def targets() -> list[Row]:
    return [
        task("Pendulum-v1", 30, passes_at=-200),
        task("Pendulum-v1", 100, mistakes=0.1, passes_at=-200),
        task("Pendulum-v1", 200, mistakes=0.2, passes_at=-200),
        task("CartPole-v1", 30, passes_at=475),
        task("Acrobot-v1", 100, passes_at=-100),
        task("CartPole-v1", 100, passes_at=475).but("CartPole-v1, 100 random answers", teacher={"kind": "random"}),
        *beside_true_reward(task("HalfCheetah-v5", 200, steps=250_000, seeds=range(3), episodes=10)),
        *beside_true_reward(task("Hopper-v5", 300, steps=300_000, seeds=range(3), episodes=10)),
    ]


def teachers() -> list[Row]:
    base = task("Pendulum-v1", 60, seeds=range(5), passes_at=-200)
    kinds = ("perfect", "stochastic", "mistaken", "skipping", "tying", "myopic")
    return [base.but(f"Pendulum-v1, 60 labels, {kind}", teacher={"kind": kind}) for kind in kinds]


def unchanged(*_: object) -> None:
    """Stands in for a step that is left out."""


def observe_uncorrected(policy: Any, vectors: np.ndarray) -> None:
    policy.features_extractor.observe(policy.features_extractor.mean.new_tensor(vectors))


def ablation() -> list[Row]:
    """On harder settings than the targets', where there is room to get worse."""
    base = task("Pendulum-v1", 40, steps=60_000, mistakes=0.1, seeds=range(100, 108), passes_at=-200)
    sparse = task("MountainCar-v0", 60, steps=60_000, seeds=range(100, 104), passes_at=-160)
    inside = "rlhp.learning."
    return [
        base,
        base.but("Random pairs", queries={"candidates": 2}),
        base.but("No exploration", queries={"explore": 0}),
        base.but("4 rounds", queries={"rounds": 4}),
        base.but("Labels spread evenly", {inside + "schedule.FRONT_LOADING": 1, inside + "schedule.LABELING_ENDS": 1}),
        base.but("A loss that expects no mistakes", reward={"mistake_rate": 0}),
        base.but("No relevance weighting", {inside + "fit.RELEVANCE_DOUBT": 1e9}),
        base.but("Episodes in lockstep", {inside + "agent.Agent._stagger": unchanged}),
        base.but("Input statistics uncorrected", {inside + "policy.Policy.observe": observe_uncorrected}),
        base.but("No noise floor", {inside + "policy.Policy.keep_exploring": unchanged}),
        base.but("No pull from saturation", {inside + "policy.PULL_BACK": 0}),
        sparse,
        sparse.but("MountainCar-v0, no exploration", queries={"explore": 0}),
    ]


def trial(row: Row, seed: int) -> tuple[float, list[dict[str, Any]]]:
    """The last policy's true return, and the run's rounds."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.chdir(scratch))
        for target, value in row.patches.items():
            stack.enter_context(mock.patch(target, value))
        run = rlhp.train("run", rlhp.Config(labeler="synthetic", seed=seed, **row.settings))
        return rlhp.evaluate(run, episodes=row.episodes, seed=EVALUATION_SEED)["mean_return"], run.rounds()


def draw(name: str, curves: dict[Row, list[list[dict[str, Any]]]]) -> Path:
    from matplotlib.figure import Figure

    columns = min(len(curves), 3)
    lines = math.ceil(len(curves) / columns)
    figure = Figure((3.6 * columns, 2.6 * lines), layout="constrained")
    for index, (row, runs) in enumerate(curves.items()):
        axes = figure.add_subplot(lines, columns, index + 1)
        for rounds in runs:
            known = [(one["steps"] / 1000, one["true_return"]) for one in rounds if one["true_return"] is not None]
            axes.plot(*zip(*known, strict=True), color="#2b62d9", alpha=0.5, linewidth=1)
        if row.passes_at is not None:
            axes.axhline(row.passes_at, color="gray", linestyle="--", linewidth=1)
        axes.set_title(row.name, fontsize=10)
        axes.set(xlabel="thousand steps", ylabel="true return in training" * (index % columns == 0))
        axes.spines[["top", "right"]].set_visible(False)
    RESULTS.mkdir(exist_ok=True)
    figure.savefig(RESULTS / f"{name}.png", dpi=90)
    return RESULTS / f"{name}.png"


BENCHMARKS = {"targets": targets, "teachers": teachers, "ablation": ablation}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("--only", nargs="+", default=[""], help="run the rows whose names hold any of these")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seeds", type=int, nargs=2, metavar=("FIRST", "COUNT"), help="others than those reported")
    options = parser.parse_args()
    rows = [row for row in BENCHMARKS[options.benchmark]() if any(part in row.name for part in options.only)]
    if not rows:
        sys.exit("No row has such a name.")

    if options.seeds:
        rows = [replace(row, seeds=range(options.seeds[0], sum(options.seeds))) for row in rows]

    curves = {}
    print("| Row | Passed | Mean | Each seed |\n|---|---|---|---|")
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for row, futures in [(row, [pool.submit(trial, row, seed) for seed in row.seeds]) for row in rows]:
            returns, curves[row] = zip(*(future.result() for future in futures), strict=True)
            passed = (
                "" if row.passes_at is None else f"{sum(one >= row.passes_at for one in returns)} of {len(returns)}"
            )
            each = ", ".join(f"{one:.0f}" for one in returns)
            print(f"| {row.name} | {passed} | {np.mean(returns):.0f} | {each} |", flush=True)
    print("Curves:", draw("-".join([options.benchmark, *filter(None, options.only)]), curves))


if __name__ == "__main__":
    main()
