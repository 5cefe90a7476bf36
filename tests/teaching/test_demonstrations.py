"""Recording demonstrations, and reading everyone's files of them."""

import dataclasses
import pickle
import sys
import types

import gymnasium as gym
import minari
import numpy as np
import pytest
from helpers import QUICK_FLAGS, inline, refusal, reported, save_episodes, succeeds
from minari.data_collector import EpisodeBuffer

import rlhp
from rlhp.exchange.episodes import read_episodes
from rlhp.types import stack

BC = "--algorithm", "bc", "--steps", 256


def assert_same(first, second):
    assert len(first) == len(second)
    for one, other in zip(first, second, strict=True):
        np.testing.assert_equal((one.observations, one.actions), (other.observations, other.actions))


@pytest.mark.parametrize(
    ("name", "episodes", "steps", "mean"),
    [
        ("cartpole_imitation.npz", 57, 26_964, 473.1),
        ("cartpole_imitation_dataset", 10, 4624, 462.4),
        ("pendulum_expert_dataset.npz", 100, 20_000, -149.9),
    ],
)
def test_each_real_file_gives_its_listed_figures_before_and_after_conversion(
    real_data, tmp_path, name, episodes, steps, mean
):
    succeeds("import", tmp_path / "run", real_data / "demos" / name)
    succeeds("export", tmp_path / "run", tmp_path / "out")
    for path in (real_data / "demos" / name, tmp_path / "out" / "episodes.npz"):
        clips = read_episodes(path).clips
        assert (len(clips), sum(map(len, clips))) == (episodes, steps)
        assert np.mean([clip.true_rewards.sum() for clip in clips]) == pytest.approx(mean, abs=0.06)


def test_a_recording_holds_raw_steps_with_their_spaces_and_origin(trained, tmp_path):
    printed = succeeds("record", trained, tmp_path / "a.npz", "--episodes", 3)
    assert f"{rlhp.evaluate(trained, episodes=3)['mean_return']:.1f}" in printed and "Episode 2" in printed
    found, env = read_episodes(tmp_path / "a.npz"), gym.make("toys:Lamp-v0")
    replayed = [env.reset(seed=1)[0]] + [env.step(action)[0] for action in found.clips[1].actions]
    np.testing.assert_array_equal(found.clips[1].observations, replayed)
    assert (found.origin["env"], found.origin["source"], found.spaces[1]["n"]) == ("toys:Lamp-v0", "run", 3)

    succeeds("record", trained, tmp_path / "lamp-v0", "--episodes", 3, "--format", "minari")
    assert_same(list(minari.MinariDataset(tmp_path / "lamp-v0" / "data").iterate_episodes()), found.clips)
    assert "not an earlier recording" in refusal(inline("record", trained, save_episodes(tmp_path / "theirs.npz")))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("env_id", "storage"), [("CartPole-v1", "hdf5"), ("CartPole-v1", "arrow"), ("toys:Panel-v0", "hdf5")]
)
def test_a_data_set_written_by_minari_reads_back_equal(tmp_path, monkeypatch, env_id, storage):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, buffers = gym.make(env_id), []
    for seed in range(3):
        seen, steps = [env.reset(seed=seed)[0]], []
        while not steps or not any(steps[-1][2:]):
            observation, *outcome, _ = env.step(action := env.action_space.sample())
            seen.append(observation)
            steps.append((action, *outcome))
        columns = dict(
            zip(
                ("actions", "rewards", "terminations", "truncations"),
                map(np.array, zip(*steps, strict=True)),
                strict=True,
            )
        )
        buffers.append(EpisodeBuffer(observations=stack(seen), infos={}, **columns))
    theirs = list(minari.create_dataset_from_buffers("made-v0", buffers, env, data_format=storage).iterate_episodes())
    ours = read_episodes(tmp_path / "made-v0").clips
    assert_same(ours, theirs)
    assert [clip.terminated for clip in ours] == [episode.terminations[-1] for episode in theirs]


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_imitations_old_pickles_are_read_without_imitation(tmp_path, monkeypatch, protocol):
    expected = read_episodes(save_episodes(tmp_path / "a.npz")).clips
    with monkeypatch.context() as patch:
        kind = dataclasses.make_dataclass("TrajectoryWithRew", ["obs", "acts", "infos", "terminal", "rews"])
        kind.__module__ = "imitation.data.types"
        for name in ("imitation", "imitation.data", kind.__module__):
            patch.setitem(sys.modules, name, types.SimpleNamespace(TrajectoryWithRew=kind))
        records = [
            kind(one.observations, one.actions, np.array([{}] * len(one)), True, one.true_rewards) for one in expected
        ]
        (tmp_path / "rollouts.pkl").write_bytes(pickle.dumps(records, protocol))
    assert_same(read_episodes(tmp_path / "rollouts.pkl").clips, expected)


def test_demonstrations_that_do_not_fit_are_refused_with_both_shapes(run, lamp_demos):
    message = refusal(inline("imitate", run, "--env", "Pendulum-v1", "--demos", lamp_demos, *BC))
    assert "Box(1,), but Pendulum-v1 has Box(3,)" in message and not run.exists()


def test_the_swimmer_experts_time_feature_is_named_and_can_be_dropped(real_data, run, tmp_path):
    """One feature too many, as with Ant's 29 against 28."""
    zoo = real_data / "experts" / "ppo" / "Swimmer-v3_1"
    assert "use --env Swimmer-v5" in refusal(inline("evaluate", zoo))
    (tmp_path / "bare.zip").write_bytes((zoo / "Swimmer-v3.zip").read_bytes())
    message = refusal(inline("evaluate", tmp_path / "bare.zip", "--env", "Swimmer-v5"))
    assert "9 observation features but Swimmer-v5 has 8. The last looks like a time feature" in message

    succeeds("record", zoo, tmp_path / "raw.npz", "--env", "Swimmer-v5", "--episodes", 1)
    raw = np.load(tmp_path / "raw.npz")
    assert raw["obs"].shape == (1001, 8)
    timed = np.column_stack([raw["obs"], 1 - np.arange(1001) / 1000])
    save_episodes(tmp_path / "timed.npz", [1000], obs=timed, acts=raw["acts"])
    arguments = "imitate", run, "--env", "Swimmer-v5", "--demos", tmp_path / "timed.npz", *BC, *QUICK_FLAGS
    message = refusal(inline(*arguments))
    assert "9 observation features but Swimmer-v5 has 8" in message and "imitation.drop_time_feature=true" in message
    succeeds(*arguments, "--set", "imitation.drop_time_feature=true")
    assert reported("status", run)["state"] == "finished"
