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

import numpy as np
from recorded_episodes import ENVS, EPISODES, RESULTS, STEPS, actors, read_frames
from scipy.stats import spearmanr

import rlhp
from rlhp.commands import data
from rlhp.config.schema import VideoSettings
from rlhp.envs.factory import EnvFactory
from rlhp.exchange.episodes import write_episodes
from rlhp.filming.camera import Camera
from rlhp.recordings import scoring
from rlhp.types import Episodes

SIDE = 128
ROWS = {
    "states": (50, {"inputs": "states"}),
    "both": (50, {"inputs": "both"}),
    "convolutions": (100, {"inputs": "video"}),
    "dinov2": (100, {"inputs": "video", "encoder": "facebook/dinov2-small"}),
}


def record(env: str, folder: Path, seed: int) -> None:
    os.environ.setdefault("MUJOCO_GL", "osmesa")
    small = {} if env == "Pendulum-v1" else {"width": SIDE, "height": SIDE}
    camera = Camera(EnvFactory.of(rlhp.Config(env=env, env_kwargs=small)), VideoSettings(fps=20))
    folder.mkdir(parents=True, exist_ok=True)
    camera.env.unwrapped.screen_dim = SIDE  # Pendulum's
    clips = []
    for number, actor in zip(range(EPISODES), itertools.cycle(actors(env, seed))):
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
    return spearmanr([one.score for one in ranked], returns[[one.name for one in ranked]])[0], scoring.as_json(
        summary, ranked
    )["settled"]


def with_features(folder: Path, row: str) -> Path:
    """A run with no labels, whose features every trial starts from."""
    if not (run := folder.with_name(f"{folder.name}-run")).exists():
        data.import_files(run, [folder], {}, one_means=None, trust=False)
    read_frames(run, {"encoder": "random"} | ROWS[row][1])
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--envs", nargs="+", default=list(ENVS), choices=ENVS)
    parser.add_argument("--rows", nargs="*", default=list(ROWS), choices=ROWS)
    parser.add_argument("--selectors", nargs="+", default=["mixed"], choices=["mixed", "random"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--data-seed", type=int, default=0, help="of the agents and their episodes")
    parser.add_argument("--results", type=Path, default=RESULTS)
    options = parser.parse_args()
    for env in options.envs:
        if not (folder := options.results.absolute() / f"{env}-{options.data_seed}").joinpath("episodes.npz").exists():
            record(env, folder, options.data_seed)
        returns = np.load(folder / "episodes.npz")["rews"].reshape(EPISODES, STEPS).sum(1)
        for row, selector in itertools.product(options.rows, options.selectors):
            run = with_features(folder, row)
            found, settled = zip(
                *(trial(run, returns, row, selector, seed) for seed in range(options.seeds)), strict=True
            )
            spread = f"{statistics.median(found):.2f} ({min(found):.2f} to {max(found):.2f})"
            print(f"| {env} | {row} | {ROWS[row][0]} | {selector} | {spread} | {sum(settled)} settled |", flush=True)


if __name__ == "__main__":
    main()
