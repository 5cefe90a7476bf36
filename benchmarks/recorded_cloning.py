"""Whether the drop list improves a policy: BC on the kept episodes, beside BC on all and on other subsets of that size.

python benchmarks/recorded_cloning.py

Each seed has 60 demonstrations, a fifth of them by poorly trained agents, and 50 answers of the `crowd` teacher.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from recorded_episodes import actors

import rlhp
from rlhp.commands import data
from rlhp.envs.factory import EnvFactory
from rlhp.envs.recording import Recorder
from rlhp.exchange.episodes import write_episodes
from rlhp.recordings import scoring
from rlhp.types import Episodes

ENVS = {"Pendulum-v1": 60_000, "HalfCheetah-v5": 200_000}  # the steps that the expert trains for
EPISODES, POOR, STEPS, LABELS = 60, 12, 200, 50
SUBSETS = ("kept", "all", "random", "by length")


def demonstrations(env: str, stages: list, rng: np.random.Generator) -> list[rlhp.Clip]:
    """As people's do, they differ in length, and the poor ones tend to be longer."""
    recorder = Recorder(EnvFactory.of(rlhp.Config(env=env, episode_steps=2 * STEPS)).make(), rng)
    is_poor = rng.permutation(EPISODES) < POOR
    return [
        recorder.play(
            stages[rng.integers(3) if poor else -1], steps=int(STEPS * rng.uniform(0.7, 1.1 + 0.2 * poor))
        ).clip()
        for poor in is_poor
    ]


def trial(env: str, stages: list, seed: int, scratch: Path) -> tuple[int, list[float]]:
    clips = demonstrations(env, stages, rng := np.random.default_rng(seed))
    write_episodes(scratch / "all.npz", Episodes(clips))
    data.import_files(run := scratch / "run", [scratch / "all.npz"], {"seed": seed}, one_means=None, trust=False)
    crowd = rlhp.SyntheticGatherer("crowd", seed=seed)

    def by_mean_reward(*pair: rlhp.Clip) -> rlhp.Choice:
        """A sum would judge mostly by length."""
        return crowd(
            *(rlhp.Clip(one.observations[:2], one.actions[:1], False, np.mean([one.true_rewards], 1)) for one in pair)
        )

    rlhp.train(run, rlhp.Config(labels=LABELS), gatherer=by_mean_reward)
    kept = sorted(int(one.name) for one in scoring.score(run, {})[1] if not one.drop)
    shortest = np.argsort(list(map(len, clips)))[: len(kept)]
    returns = []
    for name, chosen in zip(
        SUBSETS, (kept, range(EPISODES), rng.permutation(EPISODES)[: len(kept)], shortest), strict=True
    ):
        write_episodes(file := scratch / f"{name}.npz", Episodes([clips[at] for at in chosen]))
        config = rlhp.Config(env=env, episode_steps=STEPS, algorithm="bc", demos=file, seed=seed)
        returns.append(rlhp.evaluate(rlhp.imitate(scratch / name, config), episodes=30)["mean_return"])
    return EPISODES - len(kept), returns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--envs", nargs="+", default=list(ENVS), choices=ENVS)
    options = parser.parse_args()
    print(f"| Task | Dropped | {' | '.join(SUBSETS)} | Seeds on which the kept beat all three |")
    for env in options.envs:
        stages, trials = actors(env, steps=ENVS[env]), []
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as scratch:
                trials.append(trial(env, stages, seed, Path(scratch)))
        dropped, returns = map(np.array, zip(*trials, strict=True))
        cells = (f"{one.mean():.0f} ± {one.std(ddof=1) / len(one) ** 0.5:.0f}" for one in returns.T)
        best = (returns[:, 0] > returns[:, 1:].max(1)).sum()
        print(f"| {env} | {', '.join(map(str, dropped))} | {' | '.join(cells)} | {best} of {len(trials)} |", flush=True)


if __name__ == "__main__":
    main()
