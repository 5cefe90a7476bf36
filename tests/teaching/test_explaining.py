"""See what the reward learned, and tell it what you know."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
import toys
from everyday import Marker
from helpers import QUICK_FLAGS, inline, quick, refusal, reported, slow, sql, succeeds

import rlhp
from rlhp.envs.names import suite_names
from rlhp.rewards.summary import Candidate, summarise
from rlhp.storage import explanation
from rlhp.storage.folder import RunFolder

NAMES = ["x", "y", "vx", "vy", "red_x", "red_y", "blue_x", "blue_y", "green_x", "green_y"]
RED = "nearer: (x, y) to (red_x, red_y)"


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    config = rlhp.Config(env="everyday:Marker", labels=60, steps=4096, labeler="synthetic", observation_names=NAMES)
    return rlhp.train(tmp_path_factory.mktemp("marker") / "run", config).path


@pytest.fixture
def marker(taught, run):
    return shutil.copytree(taught, run)


def paid(run, observations):
    return rlhp.load_reward(run).predict(observations, np.zeros((len(observations), 2)), observations)


def test_it_names_the_true_term_with_a_weight_that_the_reward_pays(taught):
    found = reported("explain", taught)
    first, seen = found["terms"][0], np.random.default_rng(0).uniform(-0.8, 0.8, (500, 10))
    assert first["name"] == RED and first["share"] > 0.8 and first["low"] < first["weight"] < first["high"] < 0
    assert sum(one["share"] for one in found["terms"]) + found["unexplained"] == pytest.approx(1)
    slope = np.polyfit(np.linalg.norm(seen[:, :2] - seen[:, 4:6], axis=1), paid(taught, seen), 1)[0]
    assert slope == pytest.approx(first["weight"], rel=0.2)
    assert RED in succeeds("explain", taught)


def test_a_term_that_is_switched_off_is_not_paid_and_nothing_takes_its_place(marker):
    with (folder := RunFolder.open(marker)).connect() as db:
        code = explanation.stored(db).terms[0].code
    seen = np.random.default_rng(0).uniform(-0.8, 0.8, (500, 10))
    distances = np.linalg.norm(seen[:, :2] - seen[:, 4:6], axis=1)
    at_first = paid(marker, seen)
    folder.change_config({"reward": {"off": [code]}})
    assert RED not in [one["name"] for one in reported("explain", marker)["terms"]]
    assert "Switched off: distance from (x, y) to (red_x, red_y)" in succeeds("explain", marker)
    assert abs(np.corrcoef(distances, paid(marker, seen))[0, 1]) < 0.5
    assert "reward.off has changed" in reported("status", marker)["message"]
    assert reported("explain", marker, "--set", "reward.off=[]")["terms"][0]["name"] == RED
    assert np.corrcoef(distances, paid(marker, seen))[0, 1] < -0.9 and np.array_equal(paid(marker, seen), at_first)
    assert reported("status", marker)["state"] == "finished"


@pytest.mark.slow
def test_a_term_with_a_condition_is_plotted_by_its_own_distance_where_that_holds(run):
    rlhp.train(run, rlhp.Config(env="everyday:Errand", labels=150, steps=60_000, labeler="synthetic"))
    with RunFolder.open(run).connect() as db:
        own = [one for one in explanation.stored(db).terms if one.name.startswith("nearer") and "while" in one.name]
    assert own
    for term in own:
        distances, rewards = np.transpose(term.points)
        assert distances.min() > 0 and np.corrcoef(distances, rewards)[0, 1] < -0.5


@pytest.mark.parametrize("kind", ["random_features", slow("mlp")])
def test_the_reward_reads_only_what_it_is_told_to(marker, kind):
    succeeds("train", marker, "--set", 'reward.observations=[0, "y", "obs[4]", 5]', "--set", f"reward.kind={kind}")
    seen, other = np.random.default_rng(0).uniform(-0.8, 0.8, (2, 50, 10))
    other[:, [0, 1, 4, 5]] = seen[:, [0, 1, 4, 5]]
    assert np.array_equal(paid(marker, seen), paid(marker, other)) and paid(marker, seen).std() > 0.01
    assert not [one for one in reported("explain", marker)["terms"] if "blue" in one["name"] or "vx" in one["name"]]


def test_a_dicts_key_names_its_part_and_its_image(run):
    rlhp.train(run, quick(env="toys:Panel-v0", labeler="synthetic", reward={"observations": ["level"]}))
    env, reward = toys.Panel(), rlhp.load_reward(run)
    first, second = (env.reset(seed=seed)[0] for seed in (0, 1))
    rewards = reward.predict(seen := [first, second | {"level": first["level"]}, second], [0] * 3, seen)
    assert rewards[0] == rewards[1] != rewards[2]


def test_an_edit_reaches_a_trainer_that_is_at_work(run):
    def gatherer(left, right):
        if len(sql(run, "SELECT 1 FROM labels")) == 25:
            RunFolder.open(run).change_config({"reward": {"observations": [0, 1]}})
        return rlhp.SyntheticGatherer()(left, right)

    rlhp.train(run, quick(env=Marker, labels=30), gatherer=gatherer)
    seen = np.random.default_rng(0).uniform(-0.8, 0.8, (20, 10))
    assert np.array_equal(paid(run, seen), paid(run, seen * ([1, 1] + [0] * 8)))


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("reward.observations=[10]", "an index below 10, or one of x, y"),
        ('reward.observations=["red"]', "'red', which is no part"),
        ("reward.observations=[]", "nothing to read"),
        ('observation_names=["a"]', "has 1 names, but the observation, Box(10,), has 10"),
        ('reward.off=["speed"]', "no term of this run"),
        ("steps=5", "Set steps with rlhp train"),
    ],
)
def test_what_is_not_there_is_refused_and_not_stored(marker, setting, said):
    before = (marker / "config.toml").read_text()
    assert said in refusal(inline("explain", marker, "--set", setting))
    assert (marker / "config.toml").read_text() == before


def test_new_names_change_the_words_and_not_the_reward(marker):
    seen, before = np.random.default_rng(0).uniform(-1, 1, (9, 10)), reported("explain", marker)["terms"][0]
    rewards, after = paid(marker, seen), reported("explain", marker, "--set", "observation_names=[]")["terms"][0]
    assert after == before | {"name": "nearer: (obs[0], obs[1]) to (obs[4], obs[5])"}
    assert np.array_equal(paid(marker, seen), rewards)


@pytest.mark.parametrize(
    ("env", "names"),
    [
        ("Pendulum-v1", {0: "cos_angle", 2: "spin"}),
        ("Hopper-v5", {0: "rootz", 2: "thigh_joint", 5: "rootx_speed", 10: "foot_joint_speed"}),
        ("Ant-v5", {0: "root_z", 1: "root_qw", 13: "root_x_speed", 27: "obs[27]"}),
    ],
)
def test_a_suites_numbers_have_their_own_names_unless_a_wrapper_changes_them(env, names):
    found = suite_names(made := gym.make(env))
    assert {at: found[at] for at in names} == names
    assert suite_names(gym.wrappers.TimeAwareObservation(made)) == []


@pytest.mark.parametrize("seed", range(5))
def test_a_summary_finds_the_parts_of_a_sum_and_what_is_left(seed):
    rng = np.random.default_rng(seed)
    values, steps = rng.normal(size=(8, 2000)), rng.integers(5, 9, 2000)
    candidates = [
        Candidate(lambda _, at=at: str(at), one) for at, one in enumerate([*values[:7], values[0] + values[6] / 9])
    ]
    returns = 3 * values[0] - 2 * values[1] + values[7] + 5 * steps
    found, left = summarise([], candidates, np.array([returns] * 4), steps)
    assert [(one.name, round(one.weights[0])) for one, _ in found] == [("0", 3), ("1", -2)]
    assert [share for _, share in found] + [left] == pytest.approx([9 / 14, 4 / 14, 1 / 14], abs=0.04)


def test_a_run_without_labels_or_a_reward_says_so(run):
    succeeds("expert", run, "--env", "toys:Lamp-v0", "--steps", 256, *QUICK_FLAGS)
    assert "no reward that labels taught" in refusal(inline("explain", run))
