"""Any environment: its spaces, its faults, and `rlhp check`."""

import re
import shutil

import gymnasium as gym
import numpy as np
import pytest
import toys
from gymnasium import spaces
from helpers import ROOT, brighter, command, environ, frames_of, inline, live_labels, quick, refusal, succeeds

import rlhp
from rlhp.envs.nesting import flat_space
from rlhp.envs.spaces import from_json, to_json

BOX = spaces.Box(-1, 3, (2,))
SUPPORTED = [
    (spaces.Discrete(5), spaces.MultiDiscrete([2, 4])),
    (spaces.MultiDiscrete([3, 2]), spaces.MultiBinary(3)),
    (spaces.MultiBinary([2, 3]), spaces.Box(0, 5, (2, 2))),
    (spaces.Box(-np.inf, np.inf, (2, 3), np.float64), spaces.Discrete(2)),
    (spaces.Box(0, 255, (12, 9), np.uint8), BOX),
    (spaces.Box(0, 255, (3, 10, 16), np.uint8), BOX),
    (spaces.Tuple([BOX, spaces.Box(0, 1, ())]), spaces.MultiDiscrete([2, 3], start=[-1, 4])),
    (spaces.Dict(b=spaces.Discrete(2), a=spaces.Box(0, 9, (2,), np.int64)), BOX),
]


@pytest.mark.parametrize(("observations", "actions"), SUPPORTED, ids=str)
def test_each_supported_space_trains_without_a_reward_or_an_ending(run, observations, actions):
    config = quick(env=lambda: toys.Any(observations, actions), labels=4, steps=512)
    assert rlhp.train(run, config, gatherer=lambda *_: "left").status()["state"] == "finished"
    env = rlhp.LearnedReward(toys.Any(observations, actions), rlhp.load_reward(run))
    assert np.isfinite(env.step(rlhp.load_policy(run).predict(env.reset(seed=0)[0])[0][()])[1])
    stored = [flat_space(observations, ""), actions]
    assert [from_json(to_json(space)) for space in stored] == stored
    with pytest.raises(rlhp.RlhpError, match="no reward to score by"):
        rlhp.evaluate(run, env=config.env, episodes=1)


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (spaces.Sequence(BOX), BOX, "Sequence space for its observations"),
        (spaces.Dict(note=spaces.Text(5)), BOX, "observes no numbers"),
        (spaces.Box(1e99, 1e100, (1,), np.float64), BOX, "a value past"),
        (BOX, spaces.Dict(a=BOX), "Dict action space"),
        (BOX, spaces.Box(-np.inf, np.inf, (1,)), "unbounded actions"),
    ],
)
def test_any_other_space_is_refused_by_name(run, observations, actions, message):
    with pytest.raises(rlhp.RlhpError, match=message):
        rlhp.train(run, quick(env=lambda: toys.Any(observations, actions)), gatherer=brighter)
    assert not run.exists()


def test_check_reports_on_a_file_in_the_current_folder_and_films_a_sample(tmp_path):
    shutil.copy(ROOT / "tests" / "toys.py", tmp_path)
    result = command("check", "--env", "toys:Wild-v0", cwd=tmp_path, env=environ(PYTHONPATH=""))
    assert result.returncode == 0, result.stderr
    assert all(
        text in result.stdout for text in ("Box(1,)", "Discrete(3)", "filmed live", "12 steps", "steps a second")
    )
    assert re.search(r"Training +works.*\nEstimate +about \d+ (seconds|minutes) and 0\.\d GB", result.stdout)
    assert len(frames_of(tmp_path / "rlhp-sample.mp4")) == 13


def test_check_says_what_works_before_what_does_not(tmp_path):
    result = inline("check", "--env", "toys:Blind-v0", "--clip", tmp_path / "a.mp4")
    assert "exact, from a seed" in result.stdout and "cannot be filmed" in refusal(result)
    assert list(tmp_path.iterdir()) == []


def test_arguments_and_wrappers_come_from_the_config(run):
    wrappers = [{"class": "gymnasium.wrappers:FrameStackObservation", "stack_size": 3}, "FlattenObservation"]
    rlhp.train(run, quick(env_kwargs={"pay": -1}, wrappers=wrappers, labeler="synthetic", steps=256))
    assert rlhp.load_policy(run).observation_space.shape == (3,)
    assert rlhp.evaluate(run, episodes=2)["mean_return"] < 0


def test_resuming_with_other_spaces_shows_both_and_changes_nothing(trained):
    before = (trained / "config.toml").read_text()
    assert "Box(1,), but Pendulum-v1 has Box(3,)" in refusal(inline("train", trained, "--env", "Pendulum-v1"))
    assert (trained / "config.toml").read_text() == before


@pytest.mark.parametrize(("fault", "cause"), [("raise", "ValueError: the bulb blew"), ("nan", "NaN")])
def test_a_failing_environment_stops_the_run_with_its_cause_and_it_resumes(run, tmp_path, fault, cause):
    def breaking(left, right):
        if len(live_labels(run)) == 5:
            (tmp_path / "switch").write_text(fault)
        return brighter(left, right)

    with pytest.raises(rlhp.RlhpError, match=cause):
        rlhp.train(
            run, quick(env="toys:Fragile-v0", env_kwargs={"switch": str(tmp_path / "switch")}), gatherer=breaking
        )
    given, status = live_labels(run), rlhp.open_run(run).status()
    assert len(given) > 5 and status["state"] == "failed" and cause in status["message"]
    (tmp_path / "switch").unlink()
    succeeds("train", run, "--labeler", "synthetic")
    assert live_labels(run)[: len(given)] == given and len(live_labels(run)) == 10


def test_learned_reward_pays_the_reward_of_each_step(trained):
    reward = rlhp.load_reward(trained)
    env = rlhp.LearnedReward(gym.make("toys:Lamp-v0"), reward)
    before, _ = env.reset(seed=0)
    after, paid, _, _, info = env.step(2)
    assert paid == reward.predict([before], [2], [after])[0] and info["original_reward"] == pytest.approx(after[0])
    with pytest.raises(rlhp.RlhpError, match=r"Box\(1,\), but the environment has Box\(3,\)"):
        rlhp.LearnedReward(gym.make("Pendulum-v1"), reward)


class OldStyle(toys.Lamp):
    def step(self, action):
        return self.observe(), 0.0, False, {}


def test_usual_slips_in_naming_or_writing_an_environment_get_their_fix(run, monkeypatch):
    monkeypatch.chdir(ROOT / "tests")
    assert "--env toys:MyEnv" in refusal(inline("check", "--env", "toys.py"))
    assert "Did you mean 'Lamp'?" in refusal(inline("check", "--env", "toys:lamp"))
    assert "must end in .mp4" in refusal(inline("check", "--env", "toys:Lamp", "--clip", "a.gif"))
    for slip, fix in (
        (lambda: rlhp.Config(env=toys.Lamp()), "or the class"),
        (lambda: rlhp.train(quick()), "folder comes first"),
        (lambda: rlhp.train(run, quick(env=OldStyle), gatherer=brighter), "terminated, truncated"),
    ):
        with pytest.raises(rlhp.RlhpError, match=fix):
            slip()
