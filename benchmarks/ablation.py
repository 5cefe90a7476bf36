"""The defaults, with one part of the method taken out at a time. Ten tuning seeds a row, with the `crowd` teacher.

Most parts have no setting, so a row replaces a constant or a function of rlhp's. Finished trials are kept in --results,
so the same command goes on after an interruption.
Lander and Fetch need the suites: run them with benchmarks/.suites/bin/python.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unittest import mock

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy as np

import rlhp
from rlhp.config.merging import merge
from rlhp.rewards import families
from rlhp.rewards.terms import averaging
from rlhp.rewards.terms.grammar import Alignment, Distance, Term
from rlhp.rewards.terms.search import Search

SEEDS, PASS = range(100, 110), 0.8
TASKS: dict[str, dict[str, Any]] = {
    "Marker": {"env": "everyday:Marker", "labels": 40, "steps": 60_000},
    "Errand": {"env": "everyday:Errand", "labels": 100, "steps": 80_000},
    "Orbit": {"env": "everyday:Orbit", "labels": 100, "steps": 100_000},
    "Pendulum": {"env": "Pendulum-v1", "labels": 20, "steps": 80_000},
    "MountainCar": {"env": "MountainCar-v0", "labels": 60, "steps": 60_000},
    "HalfCheetah": {"env": "HalfCheetah-v5", "labels": 100, "steps": 100_000},
    "CartPole": {"env": "CartPole-v1", "labels": 30, "steps": 30_000},
    "Fetch": {"env": "FetchReachDense-v4", "agent": "sac", "labels": 40, "steps": 10_000},
    "Lander": {"env": "LunarLander-v3", "labels": 150, "steps": 150_000},
}


@dataclass(frozen=True)
class Change:
    tasks: str
    settings: dict[str, Any] = field(default_factory=dict)
    patches: dict[str, Any] = field(default_factory=dict)  # by their paths within rlhp


def without_terms(unwanted: Callable[[Term], bool]) -> dict[str, Any]:
    possible = Search._is_possible
    return {"rewards.terms.search.Search._is_possible": lambda self, term: possible(self, term) and not unwanted(term)}


def without_quantity(kind: type) -> dict[str, Any]:
    return without_terms(lambda term: any(isinstance(factor.quantity, kind) for factor in term.factors))


def without_family(name: str) -> dict[str, Any]:
    prior = getattr(families, name).prior
    return {f"rewards.families.{name}.prior": lambda *own: replace(one := prior(*own), share=1e-12 * one.share)}


def only_the_best(fits: Any, count: int, *, among: int, resampled: Any = averaging.resampled) -> Any:
    """For what the agent is paid. Pairs are still chosen by all the models."""
    return resampled(fits if among == len(fits) else fits[:1], count, among=among)


CHANGES = {
    "none": Change(" ".join(TASKS)),
    # The reward's features
    "no terms": Change("Marker Orbit HalfCheetah", {"reward": {"max_terms": 0}}),
    "no distances": Change("Marker", patches=without_quantity(Distance)),
    "no alignments": Change("Orbit", patches=without_quantity(Alignment)),
    "no shapes": Change("Orbit", patches=without_terms(lambda term: any(one.shape != "plain" for one in term.factors))),
    "no conditions": Change("Errand", patches=without_terms(lambda term: bool(term.conditions))),
    "no linear features": Change("Pendulum HalfCheetah", patches=without_family("Linear")),
    "no cosines": Change("Pendulum", patches=without_family("Cosines")),
    "no ending features": Change("CartPole Lander", patches=without_family("Endings")),
    "no progress": Change("Lander", patches=without_family("Progress") | without_terms(lambda term: term.progress)),
    "MLP ensemble": Change("Marker Pendulum", {"reward": {"kind": "mlp"}}),
    # Its fit
    "no ARD": Change("Pendulum", {"reward": {"ard": False}}),
    "no expected mistakes": Change("Marker", {"reward": {"mistake_rate": 0}}),
    "only the best model pays": Change("Marker", patches={"rewards.terms.averaging.resampled": only_the_best}),
    # The pairs
    "random pairs": Change("Marker Errand", {"queries": {"selector": "random"}}),
    "BALD alone": Change("Orbit Pendulum", {"queries": {"selector": "bald"}}),
    "no detours": Change("Errand Orbit", patches={"teaching.algorithms.preferences.DETOUR_SHARE": 1e-9}),
    "no rhythms": Change(
        "Marker Orbit", patches={"agents.exploration.RHYTHM_SHARE": 0, "agents.exploration.REFLEX_SHARE": 0.6}
    ),
    "few first labels": Change("Marker Pendulum", patches={"teaching.schedule.FIRST_FOR_TERMS": 0}),
    "no front-loading": Change("Errand Pendulum", {"queries": {"front_load": False}}),
    "no exploration": Change("MountainCar", {"queries": {"explore": 0}}),
    # The agent
    "no warm start": Change("MountainCar", {"queries": {"warm_start": False}}),
    "long rollouts": Change("Errand", {"ppo": {"n_steps": 128}}),
    "learning rate falls throughout": Change("Errand Orbit", patches={"agents.ppo.FALLING_SHARE": 1}),
    "no shrinking": Change("Errand HalfCheetah", patches={"agents.ppo.SHRINKING": 0}),
    "no fresh starts": Change("Orbit", patches={"teaching.algorithms.preferences.LEAST_AGREEMENT": -2}),
    "no sampled rewards": Change("Fetch", patches={"teaching.algorithms.preferences.SETTLING_SHARE": 1e9}),
    "no staggering": Change("Errand Pendulum", {"ppo": {"stagger": False}}),
}


def trial(task: str, name: str, seed: int, results: Path) -> dict[str, Any]:
    change, kept = CHANGES[name], results / f"{task}, {name}, {seed}.json"
    if not kept.exists():
        with contextlib.ExitStack() as stack:
            for path, value in change.patches.items():
                stack.enter_context(mock.patch(f"rlhp.{path}", value))
            settings = merge(TASKS[task] | {"labeler": "synthetic", "teacher": {"kind": "crowd"}}, change.settings)
            run = rlhp.train(stack.enter_context(tempfile.TemporaryDirectory()), rlhp.Config(seed=seed, **settings))
            kept.write_text(json.dumps(rlhp.evaluate(run, episodes=5 if task == "HalfCheetah" else 30)))
    return json.loads(kept.read_text())


def line(task: str, name: str, trials: list[dict[str, Any]]) -> str:
    returns, successes = ([one[key] for one in trials] for key in ("mean_return", "success_rate"))
    passed = "" if None in successes else str(sum(one >= PASS for one in successes))
    error = np.std(returns, ddof=1) / len(returns) ** 0.5
    return f"| {name} | {task} | {np.mean(returns):.0f} ± {error:.0f} | {np.median(returns):.0f} | {passed} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("changes", nargs="*", default=list(CHANGES))
    parser.add_argument("--tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results" / "ablation")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    rows = [(task, name) for name in options.changes for task in CHANGES[name].tasks.split() if task in options.tasks]
    print("| Change | Task | Mean return | Median | Seeds that pass |\n|---|---|---|---|---|")
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        started = [[pool.submit(trial, *row, seed, options.results) for seed in SEEDS] for row in rows]
        for row, futures in zip(rows, started, strict=True):
            print(line(*row, [future.result() for future in futures]), flush=True)


if __name__ == "__main__":
    main()
