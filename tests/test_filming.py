import os
import shutil

import imageio_ffmpeg
import numpy as np
import pytest
import toys
from helpers import QUICK_FLAGS, brighter, command, environ, frames_of, levels_of_clip, quick, refusal

import rlhp
from rlhp.filming.video import write_video


class Watcher:
    """A gatherer that keeps each clip with its frames."""

    needs_video = True

    def __init__(self):
        self.seen = []

    def __call__(self, left, right):
        self.seen += [(clip, frames_of(clip.video), header(clip.video)) for clip in (left, right)]
        return brighter(left, right)


def header(video):
    reader = imageio_ffmpeg.read_frames(str(video))
    found = next(reader)
    reader.close()
    return found


@pytest.mark.parametrize("toy", ["Fuse", "Wild", "WindowedThroughout"])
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


@pytest.mark.parametrize("backend", ["osmesa", "glfw"])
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
