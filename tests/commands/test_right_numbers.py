"""A figure is right or it is refused, and one that says how far to trust a reward knows chance when it sees it."""

import csv
import pickle
import types

import gymnasium as gym
import numpy as np
import pytest
import toys
from helpers import brighter, inline, quick, refusal, reported, save_episodes, sql, stored_clip, succeeds, unpacked
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO

import rlhp
from rlhp.rewards.validation import folds_of, overlap_groups
from rlhp.sweeps.results import Setting
from rlhp.types import window

STEP = np.float32([[0.2]]), [1], np.float32([[0.3]])


def test_a_reward_that_values_endings_must_be_told_of_them(tmp_path, trained):
    ending = rlhp.load_reward(unpacked("marks-run-2", tmp_path / "endings"))
    assert ending.predict(*STEP, terminated=[True]) != ending.predict(*STEP, terminated=[False])
    for ask in (ending.predict, ending.uncertainty):
        with pytest.raises(rlhp.RlhpError, match="terminated="):
            ask(*STEP)
    plain = rlhp.load_reward(trained)
    assert plain.predict(*STEP) == plain.predict(*STEP, terminated=[False])


@pytest.mark.parametrize("kind", ["random_features", "mlp"])
def test_a_loaded_reward_and_its_wrapper_can_be_pickled(run, kind):
    reward = rlhp.load_reward(rlhp.train(run, quick(steps=256, labels=4, reward={"kind": kind}), gatherer=brighter))
    assert pickle.loads(pickle.dumps(reward)).predict(*STEP) == reward.predict(*STEP)
    env = rlhp.LearnedReward(toys.Lamp(), reward)
    env.reset(seed=0)
    assert pickle.loads(pickle.dumps(env)).step(2)[1] == env.step(2)[1]


@pytest.mark.parametrize("flags", [(), ("--trust",)])
def test_a_policy_that_needs_action_masks_is_not_scored_without_them(tmp_path, flags):
    MaskablePPO("MlpPolicy", "CartPole-v1").save(path := tmp_path / "masked.zip")
    assert "action masks" in refusal(inline("evaluate", path, "--env", "CartPole-v1", *flags))


def test_a_runs_agent_is_not_scored_on_other_action_bounds(run):
    succeeds("expert", run, "--env", "Pendulum-v1", "--steps", 64, "--set", "ppo.n_envs=1")
    narrow = 'wrappers=[{class="RescaleAction", min_action=-1.0, max_action=1.0}]'
    assert "from -2 to 2" in refusal(inline("evaluate", run, "--set", narrow))


def test_status_and_the_card_give_one_accuracy_with_its_count_and_interval(run, tmp_path):
    rlhp.train(run, quick(labels=30), gatherer=brighter)
    status = reported("status", run)
    [(foreseen,)] = sql(run, "SELECT count(*) FROM queries WHERE answers AND forecast != 0.5")
    low, high = status["accuracy_interval"]
    assert status["accuracy_count"] == foreseen == 15 and low < status["accuracy"] <= high
    succeeds("export", run, tmp_path / "export")
    said = f"{status['accuracy']:.0%} of 15 new labels"
    assert said in succeeds("status", run) and said in (tmp_path / "export" / "README.md").read_text()
    assert "unlike those behind the accuracy that rlhp status gives" in succeeds("fit", run)


def test_clips_that_share_a_step_share_a_fold():
    rng = np.random.default_rng(0)
    episodes = [rlhp.Clip(rng.random((41, 2)), rng.random((40, 1))) for _ in range(12)]
    cuts = [(int(rng.integers(12)), int(rng.integers(30))) for _ in range(80)]
    groups = overlap_groups(window(episodes[episode], start, start + 10) for episode, start in cuts)
    folds = folds_of(groups, np.arange(80).reshape(-1, 2), rng)
    for first, (episode, start) in enumerate(cuts):
        for second, (other, other_start) in enumerate(cuts):
            assert folds[first] == folds[second] or episode != other or abs(start - other_start) >= 10
            assert groups[first] != groups[second] or episode == other
    assert np.bincount(folds).min() >= 10


def test_fit_finds_nothing_in_labels_that_only_remembering_an_episode_could_predict(run, tmp_path):
    """Each episode stays near a point of its own, and its rank is drawn by lot."""
    rng, count = np.random.default_rng(0), 20
    observations = rng.normal(size=(count, 1, 40)) + 0.01 * rng.normal(size=(count, 11, 40))
    episodes = save_episodes(tmp_path / "episodes.npz", [10] * count, obs=np.float32(observations.reshape(-1, 40)))
    with (table := tmp_path / "labels.csv").open("w") as file:
        rows = csv.writer(file)
        rows.writerow(["left_episode", "left_start", "right_episode", "right_start", "steps", "choice"])
        for left, right in (rng.choice(count, 2, replace=False) for _ in range(120)):
            rows.writerow([left, rng.integers(3), right, rng.integers(3), 8, "left" if left > right else "right"])
    succeeds("import", run, episodes, table)
    found = reported("fit", run, "--set", "reward.max_terms=0")
    assert found["accuracy"] < 0.7 and found["accuracy_count"] == found["labels"]


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_a_reports_interval_covers_the_true_mean_with_few_seeds(seeds):
    def interval(returns):
        results = [types.SimpleNamespace(score=types.SimpleNamespace(mean_return=one)) for one in returns]
        return Setting("", {}, results, 0, None).interval

    intervals = map(interval, np.random.default_rng(0).normal(size=(2000, seeds)))
    assert np.mean([low < 0 < high for low, high in intervals]) == pytest.approx(0.95, abs=0.015)


class Late(gym.Env):
    """It pays the action, but only after 15 seconds."""

    metadata = {"render_fps": 2}  # noqa: RUF012
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time / 1000]), float(action) * (self.time > 30), False, False, {}


@pytest.mark.parametrize(("steps", "shown"), [(50, 50), (200, 30)])
def test_a_comparison_shows_whole_episodes_or_windows_from_all_through_them(run, tmp_path, steps, shown):
    for action in (1, 0):
        model = PPO("MlpPolicy", Late())
        model.policy.action_net.bias.data[action] = 9
        model.save(tmp_path / f"{action}.zip")
    flags = (
        "--env",
        "test_right_numbers:Late",
        "--set",
        f"episode_steps={steps}",
        "--labeler",
        "synthetic",
        "--labels",
        20,
    )
    found = reported("compare", run, tmp_path / "1.zip", tmp_path / "0.zip", *flags)
    assert found["interval"][0] > 0.5 and found["losses"] == 0
    pairs = [
        [stored_clip(run, clip) for clip in pair] for pair in sql(run, "SELECT left_clip, right_clip FROM queries")
    ]
    starts = [[round(1000 * float(clip.observations[0, 0])) for clip in pair] for pair in pairs]
    assert {len(clip) for pair in pairs for clip in pair} == {shown} and all(left == right for left, right in starts)
    assert min(starts)[0] <= 0.15 * steps and max(starts)[0] + shown >= 0.85 * steps
    again = inline("compare", tmp_path / "same", tmp_path / "1.zip", tmp_path / "1.zip", *flags)
    assert "are the same agent" in again.stderr


def test_a_mission_that_changes_stops_the_check_and_the_advice_mends_it(run, tmp_path):
    varies = "--env", "BabyAI-GoToLocal-v0"
    for command in (("check", "--clip", tmp_path / "sample.mp4"), ("train", run, "--labeler", "synthetic")):
        said = refusal(inline(*command, *varies))
        assert "'mission'" in said and "could not know its task" in said
    advice = said.partition("--set '")[2].partition("'")[0]
    succeeds("expert", run, *varies, "--set", advice, "--steps", 64, "--set", "ppo.n_envs=1")
    assert rlhp.load_policy(run).observation_space["mission"].shape
