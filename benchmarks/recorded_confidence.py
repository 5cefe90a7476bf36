"""Whether what a ranking says of itself is true: on coin tosses, on a taste that it cannot see, and on real tastes.

python benchmarks/recorded_confidence.py                    # every row
python benchmarks/recorded_confidence.py coin --seeds 20    # some of it

A run has 50 answers to rlhp's own pairs, on 100 episodes of mixed skill.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from recorded_episodes import ENVS, episodes_of
from scipy.special import expit
from scipy.stats import spearmanr

import rlhp
from rlhp.commands import data
from rlhp.exchange.episodes import write_episodes
from rlhp.recordings import scoring
from rlhp.types import Episodes

EPISODES, LABELS = 100, 50
LOG_ODDS = 1.5, 6.0  # the range of the true scores' standard deviation: from a careless judge to a keen one
Taste = Callable[[list[rlhp.Clip], np.random.Generator], np.ndarray]


def standard(values: object) -> np.ndarray:
    return (np.asarray(values) - np.mean(values)) / np.std(values)


def returns(clips: list[rlhp.Clip], _: np.random.Generator) -> np.ndarray:
    return standard([np.sum(clip.true_rewards) for clip in clips])


def hidden(clips: list[rlhp.Clip], rng: np.random.Generator) -> np.ndarray:
    return standard(rng.normal(size=len(clips)))


TASTES: dict[str, tuple[Taste, int]] = {  # with its seeds for each environment
    "coin": (lambda clips, _: np.zeros(len(clips)), 50),
    "hidden": (hidden, 10),  # a steady taste for something that was not recorded
    "return": (returns, 10),
    "half-hidden": (lambda clips, rng: standard(2 * returns(clips, rng) + hidden(clips, rng)), 10),
    "crowd": (returns, 10),  # as "return", but the `crowd` teacher answers, who has no log-odds to cover
}


def trial(pool: list[rlhp.Clip], row: str, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    clips = [pool[at] for at in rng.choice(len(pool), EPISODES, replace=False)]
    truth = np.exp(rng.uniform(*np.log(LOG_ODDS))) * TASTES[row][0](clips, rng)
    worth = {clip.actions.tobytes(): one for clip, one in zip(clips, truth, strict=True)}

    def bradley_terry(left: rlhp.Clip, right: rlhp.Clip) -> rlhp.Choice:
        lead = worth[left.actions.tobytes()] - worth[right.actions.tobytes()]
        return "left" if rng.random() < 0.05 + 0.9 * expit(lead) else "right"

    with tempfile.TemporaryDirectory() as scratch:
        write_episodes(file := Path(scratch, "episodes.npz"), Episodes(clips))
        data.import_files(run := Path(scratch, "run"), [file], {"seed": seed}, one_means=None, trust=False)
        teacher = rlhp.SyntheticGatherer("crowd", seed=seed) if row == "crowd" else bradley_terry
        rlhp.train(run, rlhp.Config(labels=LABELS), gatherer=teacher)
        found = scoring.as_json(*scoring.score(run, {}))
    score, std, drop, true = (
        np.array([truth[one["episode"]] if key == "true" else one[key] for one in found["episodes"]])
        for key in ("score", "std", "drop", "true")
    )
    return {
        "accuracy": found["accuracy"] or 0.5,
        "pattern": found["pattern"] != "none",
        "settled": found["settled"],
        "offers": drop.any(),
        "dropped": drop.sum(),
        "rightly": (drop & (true < np.quantile(truth, 0.25))).sum(),
        "covered": (abs(score - true) < 1.645 * std).mean(),
        "correlation": spearmanr(score, true)[0] if truth.any() else 0,
    }


def line(row: str, trials: list[dict[str, float]]) -> str:
    total = {key: np.sum([one[key] for one in trials]) for key in trials[0]}
    mean = {key: value / len(trials) for key, value in total.items()}
    least = min((one["correlation"] for one in trials if one["settled"]), default=np.nan)
    cells = [row, len(trials), f"{mean['accuracy']:.1%}", *(total[key] for key in ("pattern", "settled", "offers"))]
    cells += [f"{total['rightly']} of {total['dropped']}", f"{mean['covered']:.0%}", f"{mean['correlation']:.2f}"]
    return f"| {' | '.join(map(str, cells))} | {least:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=list(TASTES))
    parser.add_argument("--seeds", type=int, help="for each environment, in place of each row's own")
    parser.add_argument("--first-seed", type=int, default=0, help="the settings were chosen on seeds from 100 up")
    options = parser.parse_args()
    pools = [episodes_of(env) for env in ENVS]
    print(
        "| Taste | Runs | Accuracy | A pattern | Settled | Offer a drop | Truly in the worst quarter | Covered |",
        end="",
    )
    print(" Rank correlation | Least, where settled |")
    for row in options.rows:
        seeds = range(options.first_seed, options.first_seed + (options.seeds or TASTES[row][1]))
        trials = [trial(pool, row, 2 * seed + at) for at, pool in enumerate(pools) for seed in seeds]
        print(line(row, trials), flush=True)


if __name__ == "__main__":
    main()
