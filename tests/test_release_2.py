"""What a release stored in format 2 opens whole, gives what it gave, and goes on.

The files in released/*-2 were made by c25b42b, which also gave the figures in gave-2.json. Neither may be made again.
"""

import base64
import csv
import json
import re
import subprocess
import sys
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import toy_datasets
from helpers import RELEASED, reported, succeeds, unpacked
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import CheckpointCallback

import rlhp

GAVE = json.loads((RELEASED / "gave-2.json").read_text())
STATUS = "state", "labels", "skips", "marks", "steps", "rounds", "episodes"


def lamp(levels):
    return np.float32(levels)[:, None] / 255


def panel(levels):
    levels = np.array(levels)
    return {
        "level": lamp(levels),
        "band": levels // 64,
        "dials": np.c_[levels % 2, levels % 3],
        "bits": np.int8(np.c_[levels & 1, levels >> 7]),
        "picture": np.uint8(levels[:, None, None, None] * np.linspace(0.5, 1, 9 * 14).reshape(9, 14, 1)),
    }


def pendulum(angles, speeds):
    return np.float32(np.c_[np.cos(angles), np.sin(angles), speeds])


# The third step is in the stretch that was marked good, and the fourth in the bad one.
BEFORE, ACTIONS, AFTER = [43, 80, 122, 128, 170, 212], [0, 2, 1, 1, 0, 2], [38, 85, 123, 129, 167, 217]
LAMP, PANEL = ((seen(BEFORE), ACTIONS, seen(AFTER)) for seen in (lamp, panel))
PENDULUM = (
    pendulum([0.3, 1.2, 1.5, 2.2, -2.9, -0.8], [1, 2, 3, -2, 0.1, 4]),
    np.float32([[-2], [-1], [0], [0.5], [1], [2]]),
    pendulum([0.35, 1.33, 1.69, 2.13, -2.89, -0.61], [0.9, 2.5, 3.7, -1.3, 0.1, 3.8]),
)
STEPS = {"sac": PENDULUM, "progress": PENDULUM, "marks": LAMP, "gail": LAMP, "dict-image": PANEL}


def assert_gives(name, key, found, tolerance=None):
    gave = GAVE[name][key]
    assert found == (pytest.approx(gave, abs=tolerance) if tolerance else gave), key


def assert_the_stored_models(name, source):
    reward, steps = rlhp.load_reward(source), STEPS[name]
    for suffix, options in (
        ("", {"terminated": [False] * 6}),
        (" at endings", {"terminated": [True, False, True, False, True, True]}),
    ):
        assert_gives(name, "rewards" + suffix, reward.predict(*steps, **options), 1e-4)
        assert_gives(name, "uncertainty" + suffix, reward.uncertainty(*steps, **options), 1e-3)
    assert_gives(name, "actions", rlhp.load_policy(source).predict(steps[0], deterministic=True)[0].ravel(), 1e-4)
    assert_gives(name, "return", rlhp.evaluate(source, episodes=3)["mean_return"], 1e-2)


def answers(run):
    return [f"{row['labeler']} {row['p_left']:g}" for row in rlhp.open_run(run).preferences()]


def assert_the_stored_run(name, run):
    status = reported("status", run)
    assert_gives(name, "status", {key: status[key] for key in STATUS})
    assert_gives(name, "answers", answers(run))
    assert_gives(name, "rounds", [one["steps"] for one in rlhp.open_run(run).rounds()])


def assert_the_stored_marks(run, export):
    succeeds("export", run, export)
    rows = csv.DictReader((export / "marks.csv").read_text().splitlines())
    columns = "start", "stop", "verdict", "labeler", "retracted", "created_at"
    assert_gives("marks", "marks", [" ".join(row[key] for key in columns) for row in rows])


def assert_trains_on(run):
    before, rounds = rlhp.open_run(run).preferences(), rlhp.open_run(run).rounds()
    steps, labels = rounds[-1]["steps"] + 256, len(before) + 2 if before else 0
    succeeds("train", run, "--steps", steps, *(("--labeler", "synthetic", "--labels", labels) if labels else ()))
    after = rlhp.open_run(run)
    assert after.preferences()[: len(before)] == before and after.rounds()[: len(rounds)] == rounds
    assert after.status()["labels"] == labels and after.status()["steps"] >= steps


@pytest.mark.parametrize("name", ["sac", "marks", "progress", "gail"])
def test_a_run_opens_whole_and_trains_on(run, name):
    """`marks` has clips that terminate, and `progress` a reward that mostly pays for a smaller first number."""
    assert_the_stored_run(name, unpacked(f"{name}-run-2", run))
    assert_the_stored_models(name, run)
    succeeds("train", run)
    assert_the_stored_run(name, run)
    assert_trains_on(run)
    assert reported("status", run)["marks"] == GAVE[name]["status"]["marks"]


def test_a_run_keeps_its_marks_and_the_retracted_one(run, tmp_path):
    """They are read through a run with no agent, whose export films no reel."""
    succeeds("import", run, unpacked("marks-run-2", tmp_path / "stored"))
    assert_the_stored_marks(run, tmp_path / "export")


@pytest.mark.parametrize("name", ["marks", "dict-image", "gail"])
def test_an_export_loads_and_imports(run, tmp_path, name):
    assert_the_stored_models(name, export := unpacked(f"{name}-export-2", tmp_path / "export"))
    succeeds("import", run, export)
    assert_gives(name, "answers", answers(run))
    if name == "gail":
        succeeds("export", run, again := tmp_path / "again")
        with np.load(export / "episodes.npz") as stored, np.load(again / "episodes.npz") as found:
            assert all(np.array_equal(stored[key], found[key]) for key in ("obs", "acts", "indices", "terminal"))
    else:
        assert reported("fit", run)["labels"] == len(answers(run))
    if name == "marks":
        assert_the_stored_marks(run, tmp_path / "again")
        plain = PPO.load(export / "policy_sb3.zip")
        assert_gives(name, "actions", plain.predict(LAMP[0], deterministic=True)[0], 1e-4)


def test_a_remote_copy_is_pulled_resumed_and_pushed_to(run, tmp_path):
    succeeds("pull", remote := unpacked("copy-2", tmp_path / "remote"), run)
    assert_the_stored_run("marks", run)
    assert_the_stored_models("marks", remote)
    assert_trains_on(run)
    succeeds("push", run, remote)
    succeeds("pull", remote, again := tmp_path / "again")
    assert answers(again) == answers(run) and reported("status", again)["marks"] == 2
    pulled, own = (rlhp.load_reward(one).predict(*LAMP, terminated=[False] * 6) for one in (again, run))
    assert pulled == pytest.approx(own)


def test_recordings_rank_as_they_did_and_take_more_labels_once_their_data_set_is_found(run, tmp_path):
    def assert_the_stored_ranking():
        assert_gives("recordings", "order", [one["episode"] for one in reported("score", run)["episodes"]])

    assert_the_stored_run("recordings", unpacked("recordings-run-2", run))
    assert_the_stored_ranking()
    before = answers(run)
    succeeds(
        "import", run, toy_datasets.lerobot_v3(tmp_path / "robot", 6, 6, toy_datasets.CAMERAS[:1], lambda _: "Shine")
    )
    assert_the_stored_ranking()
    succeeds("train", run, "--labeler", "synthetic", "--labels", 8)
    scores = reported("score", run)
    assert answers(run)[:6] == before and (scores["labels"], len(scores["episodes"])) == (8, 6)


def test_a_comparison_has_its_result_and_goes_on_without_its_agents_runs(run):
    same = "compare", unpacked("comparison-2", run), "/dev/shm/agents/first", "/dev/shm/agents/second"
    found = reported(*same, "--labeler", "synthetic")
    assert_gives("comparison", "counts", [found[key] for key in ("labels", "wins", "ties", "losses")])
    assert_gives("comparison", "labelers", found["labelers"])
    assert_gives("comparison", "win rate and interval", [found["win_rate"], *found["interval"]], 1e-3)
    more = reported(*same, "--labeler", "synthetic", "--labels", 8)
    assert more["labels"] == 8 and all(more[key] >= found[key] for key in ("wins", "ties", "losses"))


@pytest.mark.parametrize(
    ("name", "kind", "env", "seen"), [("ppo", PPO, "toys:Lamp-v0", LAMP[0]), ("sac", SAC, "Pendulum-v1", PENDULUM[0])]
)
def test_a_zip_that_a_callback_saved_loads_here_and_learns_on_in_sb3(tmp_path, name, kind, env, seen):
    path = unpacked(name := f"{name}-callback-zip-2", tmp_path) / "model.zip"
    assert_gives(name, "return", rlhp.evaluate(path, env=env, episodes=1)["mean_return"], 1e-1)
    for loaded in (rlhp.load_policy(path), model := kind.load(path, gym.make(env))):
        assert_gives(name, "actions", loaded.predict(seen, deterministic=True)[0].ravel(), 1e-4)
    before = model.policy.parameters_to_vector()
    assert (model.learn(1 if kind is PPO else model.learning_starts + 8).policy.parameters_to_vector() != before).any()


@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_a_zip_that_a_callback_saves_today_names_one_module_of_ours(tmp_path, agent):
    config = rlhp.Config(env="Pendulum-v1", agent=agent, labeler="synthetic", labels=4, steps=1024)
    rlhp.train(tmp_path / "run", config, callback=CheckpointCallback(32, str(tmp_path)))
    with zipfile.ZipFile(path := max(tmp_path.glob("*.zip"))) as saved:
        stored = json.loads(saved.read("data")).values()
    pickled = b"".join(base64.b64decode(one[":serialized:"]) for one in stored if ":serialized:" in str(one))
    assert set(re.findall(rb"rlhp[\w.]*", pickled)) == {b"rlhp.zips"}
    load = f"import stable_baselines3 as sb3; sb3.{agent.upper()}.load({str(path)!r})"
    assert subprocess.run([sys.executable, "-c", load], cwd=tmp_path).returncode == 0
    assert rlhp.evaluate(path, env="Pendulum-v1", episodes=1)["mean_return"] < 0
