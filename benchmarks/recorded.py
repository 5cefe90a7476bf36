"""How well answers rank 500 recorded episodes of mixed skill. One answer in ten is wrong.

python benchmarks/recorded.py                 # every row; the episodes are made and filmed on first use
python benchmarks/recorded.py --rows states   # some of them
"""

import argparse
import itertools
import os
import shutil
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr
from stable_baselines3.common.callbacks import BaseCallback

import rlhp
from rlhp.commands import data
from rlhp.config.schema import VideoSettings
from rlhp.envs.factory import EnvFactory
from rlhp.exchange.episodes import write_episodes
from rlhp.filming.camera import Camera
from rlhp.recordings import scoring
from rlhp.recordings.standing import is_settled
from rlhp.types import Episodes

EPISODES, STEPS, AGENTS, SIDE = 500, 100, 10, 128
ENVS = {"Pendulum-v1": 40_000, "HalfCheetah-v5": 200_000}  # the steps that the best agent trains for
ROWS = {
    "states": (50, {"inputs": "states"}),
    "both": (50, {"inputs": "both"}),
    "convolutions": (100, {"inputs": "video"}),
    "dinov2": (100, {"inputs": "video", "encoder": "facebook/dinov2-small"}),
}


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


def record(env: str, folder: Path, seed: int) -> None:
    """Each episode is played by one stage of an expert's training, with its action noise."""
    os.environ.setdefault("MUJOCO_GL", "osmesa")
    small = {} if env == "Pendulum-v1" else {"width": SIDE, "height": SIDE}
    config = rlhp.Config(
        env=env, env_kwargs=small, algorithm="expert", steps=ENVS[env], seed=seed, queries={"rounds": AGENTS}
    )
    with tempfile.TemporaryDirectory() as scratch:
        stages = Stages(run := Path(scratch, "run"))
        last = rlhp.load_policy(rlhp.train(run, config, callback=stages))
        camera = Camera(EnvFactory.of(config), VideoSettings(fps=20))
    camera.env.unwrapped.screen_dim = SIDE  # Pendulum's
    clips = []
    for number, policy in zip(range(EPISODES), itertools.cycle([*stages.policies, last])):

        def actor(observation: np.ndarray, policy: Any = policy) -> np.ndarray:
            return policy.predict(observation)[0]

        camera.lead_in(actor, 0, seed=1000 * seed + number)
        clips.append(camera.film_live(actor, STEPS, folder / f"{number}.mp4"))
    write_episodes(folder / "episodes.npz", Episodes(clips))


def trial(imported: Path, returns: np.ndarray, row: str, selector: str, seed: int) -> tuple[float, bool]:
    """The rank correlation, and whether the page would say that the order has settled."""
    labels, dataset = ROWS[row]
    config = rlhp.Config(labels=labels, dataset=dataset, seed=seed, queries={"selector": selector})
    with tempfile.TemporaryDirectory() as scratch:
        run = shutil.copytree(imported, Path(scratch, "run"))
        rlhp.train(run, config, gatherer=rlhp.SyntheticGatherer("mistaken", rate=0.1, seed=seed))
        summary, ranked = scoring.score(run, {})
    return spearmanr([one.score for one in ranked], returns[[one.name for one in ranked]])[0], is_settled(summary)


def with_features(folder: Path, row: str) -> Path:
    """A run with no labels, whose features every trial starts from."""
    if not (run := folder.with_name(f"{folder.name}-run")).exists():
        data.import_files(run, [folder], {}, one_means=None, trust=False)

    def nobody(*_: rlhp.Clip) -> rlhp.Choice:
        raise rlhp.Quit

    rlhp.train(run, rlhp.Config(dataset={"encoder": "random"} | ROWS[row][1]), gatherer=nobody)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--envs", nargs="+", default=list(ENVS), choices=ENVS)
    parser.add_argument("--rows", nargs="*", default=list(ROWS), choices=ROWS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--data-seed", type=int, default=0, help="of the agents and their episodes")
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results" / "recorded")
    options = parser.parse_args()
    for env in options.envs:
        if not (folder := options.results.absolute() / f"{env}-{options.data_seed}").joinpath("episodes.npz").exists():
            record(env, folder, options.data_seed)
        returns = np.load(folder / "episodes.npz")["rews"].reshape(EPISODES, STEPS).sum(1)
        for row, selector in itertools.product(options.rows, ("mixed", "random")):
            run = with_features(folder, row)
            found, settled = zip(
                *(trial(run, returns, row, selector, seed) for seed in range(options.seeds)), strict=True
            )
            spread = f"{statistics.median(found):.2f} ({min(found):.2f} to {max(found):.2f})"
            print(f"| {env} | {row} | {ROWS[row][0]} | {selector} | {spread} | {sum(settled)} settled |", flush=True)


if __name__ == "__main__":
    main()
