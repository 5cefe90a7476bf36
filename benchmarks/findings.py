"""Whether `rlhp explain` names the true term first, and gives the right finding for good runs and bad.

A run is good if its agent succeeds. Finished runs are kept in --results, so the same command goes on.
"""

import argparse
import functools
import json
import logging
import multiprocessing
import os
import re
import shutil
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
import rlhp

logging.disable(logging.WARNING)
PASS, PENDULUM_PASS = 0.8, -200


@dataclass(frozen=True)
class Row:
    env: str
    labels: int = 100
    steps: int = 100_000
    first: str = ""  # a pattern for the true term's name
    finding: str = ""  # the right one, for a run that is meant to fail
    teacher: str = "crowd"
    names: list[str] = field(default_factory=list)


PUCK = ["x", "y", "vx", "vy"]
MARKERS = [*PUCK, *(f"{colour}_{axis}" for colour in ("red", "blue", "green") for axis in "xy")]
ROWS = {
    "marker": Row("everyday:Marker", 40, first=r"nearer: \(x, y\) to \(red_x, red_y\)$", names=MARKERS),
    "errand": Row("everyday:Errand", first=r"nearer: \(x, y\) to .*while|more often: called$", names=[*PUCK, "called"]),
    "orbit": Row("everyday:Orbit", first=r"higher: cross product of .*\(x, y\).* and .*\((change in x|vx)", names=PUCK),
    "pendulum": Row("Pendulum-v1", 20, first=r"higher: cos_angle$|nearer: .*cos_angle"),
    "cistern": Row("everyday:Cistern", first=r"nearer: obs\[0\] to obs\[1\]( [+-] [\d.]+)?$"),
    "antenna": Row("everyday:Antenna"),
    "parking": Row("everyday:Parking"),
    "puddle": Row("everyday:Puddle"),
    "recycling": Row("everyday:Recycling"),
    "spotlight": Row("everyday:Spotlight"),
    "waiter": Row("everyday:Waiter"),
    "barrel": Row("everyday:Barrel"),
    "convoy": Row("everyday:Convoy"),
    "cartpole": Row("CartPole-v1", 30, 50_000),
    "cartpole-60": Row("CartPole-v1", 60, 50_000),
    "blind": Row("everyday:BlindErrand", finding="no_pattern"),
    "blind-marker": Row("everyday:BlindMarker", finding="no_pattern"),
    "blind-delivery": Row("everyday:BlindDelivery", finding="no_pattern"),
    "blind-cistern": Row("everyday:BlindCistern", finding="no_pattern"),
    "blind-recycling": Row("everyday:BlindRecycling", finding="no_pattern"),
    "coins": Row("everyday:Marker", 60, 50_000, finding="no_pattern", teacher="random"),
    "ties": Row("everyday:Marker", 40, 20_000, finding="ties", teacher="ties"),
    "few-orbit": Row("everyday:Orbit", 25, 60_000),
    "few-errand": Row("everyday:Errand", 25, 60_000),
    "few-marker": Row("everyday:Marker", 14, 60_000),
    "short-marker": Row("everyday:Marker", 60, 8000, finding="needs_steps"),
    "short-pendulum": Row("Pendulum-v1", 40, 12_000, finding="needs_steps"),
}


def trial(name: str, seed: int, results: Path) -> dict[str, Any]:
    row, run = ROWS[name], results / f"{name}-{seed}"
    if not (kept := run / "evaluation.json").exists():
        teacher = (lambda *_: "tie") if row.teacher == "ties" else rlhp.SyntheticGatherer(row.teacher, seed=seed)
        names = {"observation_names": row.names} if row.names else {}
        rlhp.train(
            run, rlhp.Config(env=row.env, labels=row.labels, steps=row.steps, seed=seed, **names), gatherer=teacher
        )
        kept.write_text(json.dumps(rlhp.evaluate(run, episodes=30)))
    return json.loads(kept.read_text()) | {"run": run}


def mended(seed: int, more: int | None, results: Path) -> float:
    """The success rate of a BlindErrand run that goes on as Errand, with `more` labels or as many as rlhp asks for."""
    run, settings = results / f"mended-{more}-{seed}", {"labels": ROWS["blind"].labels + more} if more else {}
    if not run.exists():
        shutil.copytree(trial("blind", seed, results)["run"], run, ignore=shutil.ignore_patterns("evaluation.json"))
    if more == 0:
        rlhp.train(run, rlhp.Config(env="everyday:Errand", labeler="none"))
    else:
        teacher = rlhp.SyntheticGatherer("crowd", seed=seed + 1000)
        rlhp.train(run, rlhp.Config(env="everyday:Errand", **settings), gatherer=teacher)
    return rlhp.evaluate(run, episodes=30)["success_rate"] or 0


def line(name: str, trials: list[dict[str, Any]]) -> str:
    from rlhp.commands.explaining import as_json, explain

    row, named, found = ROWS[name], 0, {True: Counter[str](), False: Counter[str]()}
    for one in trials:
        told, rate, paid = as_json(*explain(one["run"], {})), one["success_rate"], one["mean_return"]
        good = rate >= PASS if rate is not None else paid > PENDULUM_PASS if paid < 0 else paid >= 475
        named += bool(told["terms"] and re.match(row.first, told["terms"][0]["name"]))
        found[good][" and ".join(finding["kind"] for finding in told["findings"]) or "none"] += 1
    good, bad = (", ".join(f"{kind}: {count}" for kind, count in found[one].most_common()) for one in (True, False))
    return f"| {name} | {f'{named} of {len(trials)}' * bool(row.first)} | {good} | {bad} | {row.finding} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS))
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(10)))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results" / "findings")
    options = parser.parse_args()
    print("| Runs | The true term is first | Good runs' findings | Bad runs' | The right one |\n|---|---|---|---|---|")
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        started = {
            one: [pool.submit(trial, one, seed, options.results) for seed in options.seeds] for one in options.rows
        }
        for name, futures in started.items():
            print(line(name, [future.result() for future in futures]), flush=True)
        for more in (None, 50, 0) if "blind" in options.rows else ():
            rates = list(pool.map(functools.partial(mended, more=more, results=options.results), options.seeds))
            how = "the default" if more is None else f"{more} more labels"
            print(f"Gone on as Errand, with {how}: {', '.join(f'{one:.0%}' for one in rates)}", flush=True)


if __name__ == "__main__":
    main()
