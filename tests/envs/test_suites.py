"""The real suites, by their bare ids. `make environments` goes through the others."""

import importlib.util

import gymnasium as gym
import numpy as np
import pytest
from helpers import Watcher, command, frames_of, header, inline, quick, refusal, succeeds

import rlhp
from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import inspect_env
from rlhp.envs.sizing import clip_steps, resolve
from rlhp.envs.suites import SUITES, suite_of_id

TINY = {"labels": 2, "queries": {"rounds": 1, "candidates": 4}}


def assert_moving(frames):
    assert min(frame.std() for frame in frames) > 10 and np.abs(frames[0].astype(int) - frames[-1]).mean() > 0.1


def test_minigrid_trains_films_and_exports_as_it_comes(run, tmp_path, caplog):
    rlhp.train(
        run, quick(env="MiniGrid-Empty-5x5-v0", steps=512, **TINY), gatherer=(watcher := Watcher(lambda *_: "left"))
    )
    assert "'mission' is left out" in caplog.text and max(len(frames) for _, frames, _ in watcher.seen) == 16
    succeeds("export", run, export := tmp_path / "export")
    assert frames_of(export / "reel.mp4")[0].std() > 10
    score = rlhp.evaluate(export / "policy_sb3.zip", env="MiniGrid-Empty-5x5-v0", stochastic=True)
    assert 0 < score["mean_return"] < score["success_rate"]


@pytest.mark.slow
def test_highway_is_checked_and_filmed_in_real_time_with_the_frames_between_its_steps(tmp_path):
    cars = "env_kwargs.config={vehicles_count=2, duration=9}"
    flags = "--env", "highway-fast-v0", "--set", cars, "--set", "ppo.n_envs=2", "--set", "ppo.n_steps=8"
    result = command("check", *flags, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert all(text in result.stdout for text in ("up to 9 steps", "8 steps, which is 8.0 s", "Training      works"))
    assert_moving(frames := frames_of(tmp_path / "rlhp-sample.mp4"))
    assert header(tmp_path / "rlhp-sample.mp4")["fps"] == 5 and len(frames) % 5 == 1


@pytest.mark.slow
def test_dm_control_clips_last_as_long_as_the_simulator_says(run):
    rlhp.train(
        run,
        quick(env="dm_control/cartpole-swingup-v0", steps=1200, **TINY),
        gatherer=(watcher := Watcher(lambda *_: "left")),
    )
    for clip, frames, about in watcher.seen:
        assert len(clip) == 150 and (len(frames) - 1) / about["fps"] == pytest.approx(1.5, abs=0.01)
        assert_moving(frames)


def test_clips_are_long_enough_to_show_something_unless_their_length_is_given():
    env_info = inspect_env(EnvFactory.of(config := rlhp.Config(env="FrozenLake-v1")))
    lengths = [clip_steps(resolve(config, env_info, chosen=one), env_info) for one in ([], ["video.seconds"], None)]
    assert lengths == [12, 6, 6]


@pytest.mark.parametrize(
    ("env", "package"),
    [("ALE/Pong-v5", "ale-py"), ("FetchPush-v4", "gymnasium-robotics"), ("window-open-v3", "metaworld")],
)
def test_a_missing_package_is_named(env, package):
    if importlib.util.find_spec(suite_of_id(env).module):
        pytest.skip(f"{package} is installed")
    assert f"pip install {package}" in refusal(inline("check", "--env", env))


def test_no_suite_claims_an_id_of_gymnasiums_own_or_of_another():
    import highway_env  # noqa: F401
    import minigrid  # noqa: F401

    for name, spec in gym.registry.items():
        home = next((one for one in SUITES if one.module and str(spec.entry_point).startswith(one.module)), None)
        if home or str(spec.entry_point).startswith("gymnasium."):
            assert suite_of_id(name).name == (home.name if home else ""), name
