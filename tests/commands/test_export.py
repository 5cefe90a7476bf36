"""`rlhp export`: what it writes, and that each file works somewhere else."""

import csv
import json
import pickle
import subprocess
import sys

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
import toys
from helpers import dump, frames_of, inline, quick, refusal, sql, stored_clip, succeeds
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlhp
from rlhp.storage.folder import RunFolder
from rlhp.storage.tokens import read_tokens
from rlhp.types import stack, tree_index

ELSEWHERE = """
import pickle, sys
import numpy as np
folder, (steps, singles) = sys.argv[1], pickle.load(sys.stdin.buffer)
sys.modules["rlhp"] = None
from stable_baselines3 import PPO
plain = PPO.load(folder + "/policy_sb3.zip").predict(steps[0], deterministic=True)[0]
del sys.modules["rlhp"]
import rlhp
reward, ours = rlhp.load_reward(folder), rlhp.load_policy(folder).predict(steps[0], deterministic=True)[0]
pickle.dump((plain, ours, reward.predict(*steps), [reward.predict(*one)[0] for one in singles]), sys.stdout.buffer)
"""


class Watching(rlhp.SyntheticGatherer):
    needs_video = True


def some_steps(env_id):
    env, seen = gym.make(env_id), []
    env.action_space.seed(0)
    for seed in range(256):
        seen.append((env.reset(seed=seed)[0], action := env.action_space.sample(), env.step(action)[0]))
    return [stack(column) for column in zip(*seen, strict=True)]


@pytest.mark.parametrize("env", ["toys:Panel-v0", "toys:Photo-v0", "Pendulum-v1"])
@pytest.mark.slow
def test_an_export_moved_to_a_new_process_gives_the_same_rewards_and_actions(run, tmp_path, env):
    rlhp.train(run, quick(env=env, labels=6, steps=512), gatherer=Watching())
    succeeds("export", run, tmp_path / "out")
    moved, steps = (tmp_path / "out").rename(tmp_path / "moved é"), some_steps(env)
    singles = [[tree_index(part, slice(index, index + 1)) for part in steps] for index in range(256)]
    answer = subprocess.check_output([sys.executable, "-c", ELSEWHERE, moved], input=pickle.dumps((steps, singles)))
    plain, actions, together, alone = pickle.loads(answer)
    rewards = rlhp.load_reward(run).predict(*steps)
    np.testing.assert_allclose([together, alone], [rewards] * 2, rtol=0, atol=1e-6)
    np.testing.assert_array_equal(actions, rlhp.load_policy(run).predict(steps[0], deterministic=True)[0])
    np.testing.assert_allclose(plain, actions, atol=1e-4)
    assert rewards.std() > 0.1 and (moved / "reel.mp4").exists()
    if "Photo" in env:
        assert stored_clip(run, 1).observations.dtype == np.load(moved / "clips.npz")["obs"].dtype == np.uint8
        assert np.corrcoef(rewards, steps[2].mean((1, 2, 3)))[0, 1] > 0.7
    succeeds("import", tmp_path / "again", moved)
    query = "SELECT a.digest, b.digest, choice FROM labels, queries q, clips a, clips b"
    query += " WHERE q.id = query_id AND a.id = left_clip AND b.id = right_clip ORDER BY labels.id"
    assert sql(tmp_path / "again", query) == sql(run, query)


def test_a_batch_runs_export_is_complete_and_holds_no_token_or_formula(run, tmp_path):
    teacher = rlhp.SyntheticGatherer()
    teacher.name = '=HYPERLINK("x")'
    rlhp.train(run, quick(task="```\n![i](leak.png)"), gatherer=teacher)
    tokens = read_tokens(RunFolder.open(run)).values()
    before = dump(run)
    succeeds("export", run, out := tmp_path / "out")
    assert dump(run) == before
    assert {path.name for path in out.iterdir()} == {
        *("README.md", "rlhp.json", "config.toml", "labels.csv", "clips.npz", "metrics.csv", "reel.mp4", "reel.gif"),
        *("policy.safetensors", "policy_sb3.zip", "reward.safetensors", "reward.py"),
    }
    assert not any(token.encode() in path.read_bytes() for token in tokens for path in out.iterdir())
    rows = list(csv.DictReader((out / "labels.csv").read_text().splitlines()))
    assert len(rows) == 10 and rows[0]["labeler"] == f"'{teacher.name}" and rows[0]["created_at"].endswith("+00:00")
    assert "````text" in (out / "README.md").read_text()
    assert json.loads((out / "rlhp.json").read_text())["versions"]["gymnasium"] == gym.__version__

    frames = frames_of(out / "reel.mp4")
    assert len(frames) == 41 and Image.open(out / "reel.gif").is_animated
    assert next(imageio_ffmpeg.read_frames(str(out / "reel.mp4")))["pix_fmt"].startswith("yuv420p")
    env, policy = gym.make("toys:Lamp-v0"), rlhp.load_policy(run)
    seen = env.reset(seed=0)[0]
    for _ in range(40):
        seen = env.step(policy.predict(seen, deterministic=True)[0])[0]
    assert frames[-1][250, -100, 0] == pytest.approx(toys.levels_of([seen])[0], abs=4)  # the latest is on the right

    succeeds("import", tmp_path / "again", out)
    assert {row["labeler"] for row in rlhp.open_run(tmp_path / "again").preferences()} == {teacher.name}
    assert "0 labels" in succeeds("import", run, out)
    assert rlhp.load_reward(out / "reward.safetensors") and rlhp.load_policy(out / "policy.safetensors")


def test_exporting_while_the_run_trains_shows_one_moment(run, tmp_path, caplog):
    teacher, counts = rlhp.SyntheticGatherer(), []

    def exporting(left, right):
        if len(rlhp.open_run(run).preferences()) in (2, 8):
            succeeds("export", run, tmp_path / "out")
            counts.append(json.loads((tmp_path / "out" / "rlhp.json").read_text())["labels"])
        return teacher(left, right)

    rlhp.train(run, quick(env=lambda: toys.Lamp(), episode_steps=40), gatherer=exporting)
    assert counts == [2, 8] and rlhp.load_policy(tmp_path / "out").predict([0.5])[0] in (0, 1, 2)
    assert "The export has no reel" in caplog.text  # a factory's environment cannot be made again


def test_an_export_does_not_go_among_other_files(trained, tmp_path):
    assert "neither empty nor an earlier export" in refusal(inline("export", trained, tmp_path))
    succeeds("import", tmp_path / "other", trained)
    succeeds("export", tmp_path / "other", out := tmp_path / "out")
    assert "an export of another run" in refusal(inline("export", trained, out))
    assert "not an earlier recording" in refusal(inline("record", trained, out / "clips.npz"))
    assert "is an export" in refusal(inline("status", out))


def test_metrics_reach_tensorboard(trained):
    events = EventAccumulator(str(trained / "logs" / "tensorboard")).Reload().Scalars("rlhp/labels")
    assert [(one.step, one.value) for one in events] == [
        (one["steps"], one["labels"]) for one in rlhp.open_run(trained).rounds()
    ]
