import os
import shutil

import numpy as np
import pytest
import toys
from helpers import (
    QUICK_FLAGS,
    Watcher,
    brighter,
    command,
    environ,
    frames_of,
    inline,
    levels_of_clip,
    quick,
    refusal,
    slow,
    sql,
    succeeds,
    until,
)

import rlhp
from rlhp.filming.worker import STOCK
from rlhp.video.writer import write_video


@pytest.mark.parametrize("toy", ["Fuse", slow("Wild"), "WindowedThroughout"])
def test_a_video_shows_exactly_its_clips_steps_at_real_speed(run, toy, monkeypatch, request):
    """Fuse ends early, Wild does not replay, and WindowedThroughout needs an X server."""
    if toy == "WindowedThroughout":
        request.getfixturevalue("xvfb")
    monkeypatch.delenv("DISPLAY", raising=False)
    watcher = Watcher()
    finished = rlhp.train(run, quick(env=f"toys:{toy}-v0", labels=6, steps=1024), gatherer=watcher)
    assert len(watcher.seen) == 12 and finished.video().exists() and "DISPLAY" not in os.environ
    for clip, frames, about in watcher.seen:
        assert list(map(toys.level_in, frames)) == levels_of_clip(clip)
        assert (about["codec"], about["pix_fmt"][:7], about["fps"]) == ("h264", "yuv420p", 8)


@pytest.mark.parametrize("backend", [slow("osmesa"), "glfw"])
def test_hopper_is_filmed_with_no_display(run, backend, monkeypatch, xvfb):
    monkeypatch.delenv("DISPLAY", raising=False)
    import mujoco  # noqa: F401  (this process never draws: it must load before the choice below)

    monkeypatch.setenv("MUJOCO_GL", backend)
    watcher = Watcher()
    rlhp.train(run, quick(env="Hopper-v5", labels=2, steps=256, queries={"rounds": 1}), gatherer=watcher)
    for clip, frames, about in watcher.seen:
        assert (len(frames) - 1) / about["fps"] == pytest.approx(len(clip) / 125, abs=0.04)
        assert min(frame.std() for frame in frames) > 15  # neither black nor white
        assert np.abs(frames[0].astype(int) - frames[-1]).mean() > 0.1


def test_without_xvfb_the_error_names_the_package(run, tmp_path):
    for program in ("sh", "uname"):
        (tmp_path / program).symlink_to(shutil.which(program))
    result = command(
        "train", run, "--env", "toys:Windowed-v0", "--port", 0, *QUICK_FLAGS, env=environ(PATH=str(tmp_path))
    )
    assert "apt install xvfb" in refusal(result) and "http" not in result.stdout


@pytest.mark.parametrize(
    "frame",
    [
        np.full((33, 47, 3), 128, np.uint8),
        np.full((33, 47, 3), 0.5),
        np.full((33, 47), 128.0),
        np.full((33, 47, 4), 128),
        np.full((1, 1, 3), 128, np.uint8),
        np.full((11, 2001, 3), 128, np.uint8),
    ],
    ids=["odd", "float", "grey", "alpha", "one pixel", "wide"],
)
def test_any_frames_give_a_video_that_browsers_play(tmp_path, frame):
    write_video(tmp_path / "a.mp4", [frame] * 30, fps=30)
    frames = frames_of(tmp_path / "a.mp4")
    assert len(frames) == 30 and abs(frames[-1].mean() - 128) < 3
    assert all(side % 2 == 0 for side in frames[0].shape[:2])


def test_blank_frames_are_refused_and_still_ones_reported(run, tmp_path, caplog):
    assert "every frame is blank" in refusal(inline("check", "--env", "odd_toys:Dark", "--clip", tmp_path / "a.mp4"))
    rlhp.train(run, quick(env="odd_toys:Frozen", labels=1, steps=64), gatherer=Watcher())
    assert "never changed under random actions" in caplog.text


def test_pygames_environments_are_not_given_the_driver_that_some_draw_nothing_under(run):
    rlhp.train(run, quick(env="odd_toys:DarkUnderDummyDriver", labels=1, steps=64), gatherer=(watcher := Watcher()))
    assert all(list(map(toys.level_in, frames)) == levels_of_clip(clip) for clip, frames, _ in watcher.seen)


def test_pairs_that_are_filmed_live_are_chosen_too(run):
    offered = []

    def extremes(clips, returns, rng):
        offered.append(levels := [float(clip.observations.mean()) for clip in clips])
        return [(np.argmin(levels), np.argmax(levels))]

    def slowly(left, right):
        until(lambda: len(sql(run, "SELECT * FROM stock")) >= 6)
        return brighter(left, right)

    watcher = Watcher(slowly)
    rlhp.train(run, quick(env="toys:Wild-v0", labels=6, steps=512), gatherer=watcher, selector=extremes)
    shown = {float(clip.observations.mean()) for clip, _, _ in watcher.seen}
    assert 6 <= max(map(len, offered)) <= STOCK + 1 and {min(offered[0]), max(offered[0])} <= shown


@pytest.mark.slow
def test_an_environment_that_does_not_replay_gets_a_reel_of_both_agents(run, tmp_path):
    rlhp.train(run, quick(env="toys:Wild-v0", labeler="synthetic", steps=1280, queries={"rounds": 5}))
    succeeds("export", run, tmp_path / "export")
    assert frames_of(tmp_path / "export" / "reel.mp4")[0].shape[1] > 800  # one alone is 426 wide


@pytest.mark.slow
def test_clips_far_into_an_episode_are_filmed_live_and_go_on_from_each_other(run, monkeypatch, caplog):
    monkeypatch.setattr("rlhp.teaching.command.LEAD_SECONDS", 0.05)
    config = quick(env="odd_toys:Marathon", episode_steps=10**5, labels=10, steps=1500, ppo={"n_envs": 1})
    rlhp.train(run, config, gatherer=(watcher := Watcher()))
    assert "takes too long to replay" in caplog.text
    assert max(clip.observations[0, 1] for clip, _, _ in watcher.seen) > 100
    assert all(list(map(toys.level_in, frames)) == levels_of_clip(clip) for clip, frames, _ in watcher.seen)
