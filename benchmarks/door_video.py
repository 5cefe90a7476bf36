"""Real human labels, on video alone: the door's episodes are filmed again from their states, which rlhp never sees.

benchmarks/.suites/bin/python benchmarks/door_video.py FOLDER [ENCODER ...]     # filming needs the suites

The draws are those of door.py. A probe is a logistic regression on the same encoder's features.
"""

import csv
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from door import DRAWS, FEW, Pair, answers, probe, read, split
from recorded_episodes import RESULTS, read_frames

from rlhp.commands import data
from rlhp.recordings import forecasts, scoring
from rlhp.recordings.pairs import Part
from rlhp.recordings.recorded import Recorded
from rlhp.storage.folder import RunFolder
from rlhp.types import untracked
from rlhp.video.writer import write_video

SIDE, FPS = 192, 30
WORDS = {1.0: "left", 0.0: "right", 0.5: "tie"}


def film(episodes: Path, videos: Path) -> None:
    """An observation lacks the arm's first slide and the door's place, but has where those put the palm and handle."""
    os.environ.setdefault("MUJOCO_GL", "osmesa")
    import mujoco
    from gymnasium_robotics.envs.adroit_hand.adroit_door import AdroitHandDoorEnv

    env, arrays = AdroitHandDoorEnv(render_mode="rgb_array", width=SIDE, height=SIDE), np.load(episodes)
    model, state = env.model, env.data
    model.vis.quality.offsamples, model.light_castshadow[:], model.mat_reflectance[:] = 0, False, 0

    def frame(observation: np.ndarray) -> np.ndarray:
        state.qpos[:] = 0, *observation[:27], observation[28], observation[27]
        mujoco.mj_kinematics(model, state)
        state.qpos[0] = (observation[29:32] - state.site_xpos[env.grasp_site_id]) @ state.xaxis[0]
        model.body_pos[env.door_body_id] += observation[32:35] - state.site_xpos[env.handle_site_id]
        mujoco.mj_forward(model, state)
        return env.render()

    videos.mkdir(parents=True)
    ends = arrays["indices"]
    for number, observations in enumerate(np.split(arrays["obs"], ends + 1 + np.arange(len(ends)))):
        write_video(videos / f"{number}.mp4", map(frame, observations), fps=FPS)
    env.close()


def predictions(unlabelled: Path, train: Sequence[Pair], test: Sequence[Pair], steps: int) -> dict[str, np.ndarray]:
    """By method, whether it prefers the left clip of each test pair."""
    with tempfile.TemporaryDirectory() as scratch:
        run, table = shutil.copytree(unlabelled, Path(scratch, "run")), Path(scratch, "labels.csv")
        with table.open("w", newline="") as file:
            header = ["left_episode", "right_episode", "left_start", "right_start", "steps", "choice"]
            csv.writer(file).writerows(
                [header, *([*one.episodes, *one.starts, steps, WORDS[one.p_left]] for one in train)]
            )
        data.import_files(run, [table], {}, one_means=None, trust=False)
        folder = RunFolder.open(run)
        with folder.connect() as db:
            config, recorded = folder.read_config(), Recorded(folder, db)
            with scoring.fitted(folder, db, config, recorded, untracked) as publisher:
                ranker = publisher.ranker
    keys = {int(entry.name): key for key, entry in recorded.entries.items()}
    seen, unseen = (
        [
            Part(keys[episode], start, steps)
            for one in pairs
            for episode, start in zip(one.episodes, one.starts, strict=True)
        ]
        for pairs in (train, test)
    )

    def probed(pool: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        streams = [[max(ranker.inputs(part).streams.items())[1] for part in parts] for parts in (seen, unseen)]
        pooled = [np.array([pool(one.rows[one.row_of, : one.shares[0][0]]) for one in some]) for some in streams]
        return probe(*(one.reshape(-1, 2, one.shape[1]) for one in pooled), answers(train))

    scores = ranker.scores(unseen).mean(1)
    return {
        "rlhp": scores[::2] > scores[1::2],
        "a probe of the mean frame": probed(lambda frames: frames.mean(0)),
        "a probe of the last frame": probed(lambda frames: frames[-1]),
    }


def main(folder: Path, encoders: Sequence[str]) -> None:
    if not (videos := RESULTS / "door").exists():
        film(folder / "episodes.npz", videos)
    pairs, forecasts.MOST_FORECASTS = read(folder), 1  # they take most of a fit's time, and change no score
    print(f"| Encoder | Method | From all | From {FEW} |\n|---|---|---|---|")
    for encoder in encoders:
        right: dict[str, tuple[list[float], list[float]]] = {}
        if not (run := RESULTS / f"door-{Path(encoder).name}").exists():
            data.import_files(run, [videos], {}, one_means=None, trust=False)
        read_frames(run, {"encoder": encoder})
        for draw in range(DRAWS):
            train, test = split(pairs, draw)
            for size, some in enumerate((train, train[:FEW])):
                for method, left in predictions(run, some, test, len(pairs[0].clips[0])).items():
                    right.setdefault(method, ([], []))[size].append(np.mean(left == (answers(test) == 1).numpy()))
        for method, both in right.items():
            print(f"| {encoder} | {method} | {np.mean(both[0]):.1%} | {np.mean(both[1]):.1%} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:] or ["random", "facebook/dinov2-small"])
