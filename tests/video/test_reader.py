"""A clip plays as a player would show its video, and the reward reads the same frames."""

import re
import subprocess

import imageio_ffmpeg
import numpy as np
import pytest
import toy_datasets as toy
from PIL import Image

from rlhp.storage.catalog import VideoSpan
from rlhp.video import probe, reader
from rlhp.video.ffmpeg import Unreadable

H264 = "-c:v libx264 -pix_fmt yuv420p -crf 12 -g 7"
HEVC = "-c:v libx265 -pix_fmt yuv420p -preset ultrafast -x265-params log-level=none:keyint=8:bframes=3:open-gop=1"
VP9, MJPEG = "-c:v libvpx-vp9 -deadline realtime -crf 10 -b:v 0", "-c:v mjpeg -q:v 2"
KINDS = [
    *((".mp4", codec) for codec in (H264, HEVC, "-c:v mpeg4 -q:v 2", f"{H264} -f mpegts")),
    *((".mkv", codec) for codec in (H264, HEVC, "-c:v ffv1")),
    *((".webm", VP9), (".mov", MJPEG), (".avi", MJPEG), (".avi", "-c:v rawvideo -pix_fmt bgr24"), (".gif", "")),
]


def ffmpeg(*arguments, given=None):
    command = imageio_ffmpeg.get_ffmpeg_exe(), "-y", *map(str, arguments)
    return subprocess.run(command, input=given, capture_output=True, check=True)


def encode(path, pictures, options=H264, times=None):
    """At 10 frames a second, or at these hundredths of a second."""
    source = "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "{1}x{0}".format(*pictures.shape[1:]), "-r", 10, "-i", "-"
    if times is not None:
        when = "+".join(f"eq(N,{number})*{time}" for number, time in enumerate(times))
        source += "-vf", f"settb=1/100,setpts='{when}'", "-fps_mode", "passthrough", "-enc_time_base", "1/100"
    ffmpeg(*source, *options.split(), path, given=pictures.tobytes())
    return path


def played(path):
    """Each frame, its time, and the video's length, by decoding it."""
    done = ffmpeg("-i", path, "-vf", "showinfo", "-fps_mode", "passthrough", "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    said = done.stderr.decode()
    width, height = map(int, re.search(r" s:(\d+)x(\d+)", said).groups())
    times = [float(one) for one in re.findall(r" pts_time:(\S+)", said)]
    length = float(re.search(r"Duration: 00:00:([\d.]+)", said)[1])
    return np.frombuffer(done.stdout, np.uint8).reshape(-1, height, width, 3), times, length


def footage_of(path):
    found = probe.timing(path)
    return reader.Footage(path.parent, VideoSpan(path.name, path.stat().st_size, len(found.times), found.fps), True)


def clip_of(path, start=0, stop=None, fps=None):
    footage = footage_of(path)
    reader.cut([footage], start, stop or footage.span.frames, target := path.with_name("clip.mp4"), fps=fps)
    return played(target)


def numbers(frames):
    return [toy.spelled(frame)[1] for frame in frames]


@pytest.mark.parametrize("seed", range(2 * len(KINDS)))
def test_every_frame_is_shown_at_its_own_time_and_is_the_one_that_the_reward_reads(tmp_path, seed):
    rng, (suffix, codec) = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    count = int(rng.integers(8, 40))
    times = np.cumsum([0, *rng.choice([2, 3, 4, 10, 80], count - 1, p=[0.2, 0.3, 0.2, 0.2, 0.1])])
    video = encode(tmp_path / f"a{suffix}", toy.frames(3, count=count), codec, times)
    start, stop = (0, count) if seed < len(KINDS) else (int(rng.integers(1, 4)), count - int(rng.integers(1, 4)))
    frames, shown, length = clip_of(video, start, stop)
    assert numbers(frames) == list(range(start, stop))
    assert shown == pytest.approx((times[start:stop] - times[start]) / 100, abs=2e-3)
    assert stop == count or length == pytest.approx((times[stop] - times[start]) / 100, abs=0.011)
    sampled = reader.sample(footage_of(video), most=6, side=48)
    assert numbers(sampled.frames) == sampled.numbers.tolist() and sampled.numbers[-1] == count - 1


def test_a_stall_is_kept_even_at_the_end_and_weighs_as_long_as_it_lasts(tmp_path):
    lasts = [100] * 5 + [2000] + [100] * 4 + [1500]
    first, *others = map(Image.fromarray, toy.frames(0, count=11))
    first.save(gif := tmp_path / "a.gif", save_all=True, append_images=others, duration=lasts)
    _, shown, length = clip_of(gif)
    assert [*shown, length] == pytest.approx(np.cumsum([0, *lasts]) / 1000, abs=0.011)
    assert reader.sample(footage_of(gif), most=64, side=8).lasts == pytest.approx(np.divide(lasts, 1000))
    assert clip_of(gif, fps=20)[1:] == (pytest.approx(np.arange(11) / 20), 0.55)


@pytest.mark.parametrize("codec", ["-c:v mpeg4 -q:v 2 -bf 2", H264])
def test_an_avi_with_b_frames_plays_at_its_own_speed(tmp_path, codec):
    frames, shown, length = clip_of(encode(tmp_path / "a.avi", toy.frames(0, count=20), codec))
    assert numbers(frames) == list(range(20)) and [*shown, length] == pytest.approx(np.arange(21) / 10, abs=0.011)


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_a_video_that_was_trimmed_without_encoding_has_the_frames_that_play(tmp_path, suffix):
    whole = encode(tmp_path / "whole.mp4", toy.frames(0, count=40), HEVC)
    ffmpeg("-ss", 1.75, "-i", whole, "-c", "copy", trimmed := tmp_path / f"a{suffix}")
    expected = numbers(played(trimmed)[0])
    assert numbers(clip_of(trimmed)[0]) == expected and footage_of(trimmed).span.frames == len(expected) < 40


def test_pixels_that_are_not_square_and_a_turned_camera_give_the_shape_that_a_player_shows(tmp_path):
    wide = encode(tmp_path / "wide.mp4", toy.frames(0), f"{H264} -vf setsar=2")
    assert clip_of(wide)[0].shape[1:3] == (48, 128)
    ffmpeg("-display_rotation", 90, "-i", encode(tmp_path / "a.mp4", toy.frames(0)), "-c", "copy", tmp_path / "b.mp4")
    assert clip_of(tmp_path / "b.mp4")[0].shape[1:3] == (64, 48)


def test_a_size_that_changes_midway_moves_no_frame_and_squeezes_none(tmp_path):
    pictures = toy.frames(0, count=20)
    parts = pictures[:10], pictures[10:].repeat(2, 1).repeat(2, 2), np.full((5, 96, 48, 3), 255, np.uint8)
    stream = b"".join(encode(tmp_path / "part.h264", part, f"{H264} -bf 0").read_bytes() for part in parts)
    ffmpeg("-r", 10, "-f", "h264", "-i", "-", "-c", "copy", video := tmp_path / "a.mkv", given=stream)
    frames, _, _ = clip_of(video, 5, 25)
    assert numbers(frames[:15]) == list(range(5, 20)) and (frames[-1, 24, :, 0] > 127).sum() == 24
    sampled = reader.sample(footage_of(video), most=13, side=48)
    assert numbers(sampled.frames[:10]) == sampled.numbers[:10].tolist() == list(range(0, 20, 2))


def test_hdr_is_brought_to_ordinary_colours(tmp_path):
    colour = np.full((4, 48, 64, 3), (170, 60, 40), np.uint8)
    to_hlg = "zscale=tin=bt709:pin=bt709:t=arib-std-b67:p=bt2020:m=bt2020nc:npl=203,format=yuv420p10le"
    frames, _, _ = clip_of(video := encode(tmp_path / "a.mp4", colour, f"-c:v libx264 -vf {to_hlg}"))
    read = reader.sample(footage_of(video), most=1, side=8).frames
    assert abs(np.int16([frames[0, 9, 9], read[0, 4, 4]]) - colour[0, 0, 0]).max() < 15
    assert not probe.picture(["-i", tmp_path / "clip.mp4"]).is_hdr


def test_a_file_that_plays_is_read_though_it_is_untidy(tmp_path):
    gif, noisy = encode(tmp_path / "a.gif", toy.frames(0), ""), encode(tmp_path / "a.avi", toy.frames(0), H264)
    gif.write_bytes(gif.read_bytes() + b"\n")
    content = bytearray(noisy.read_bytes())
    at = content.rindex(b"idx1") - 12
    content[at : at + 8] = bytes(range(200, 208))
    noisy.write_bytes(content)
    assert ffmpeg("-v", "error", "-i", noisy, "-f", "null", "-").stderr
    assert [len(clip_of(one)[0]) for one in (gif, noisy)] == [toy.length(0), len(played(noisy)[0])]


@pytest.mark.parametrize(("suffix", "codec"), [(".mp4", f"{H264} -movflags +faststart"), *KINDS[4:]])
def test_a_file_that_is_cut_short_is_not_taken_for_a_short_episode(tmp_path, suffix, codec):
    video = encode(
        tmp_path / f"a{suffix}", np.random.default_rng(0).integers(255, size=(20, 48, 64, 3), dtype="u1"), codec
    )
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    with pytest.raises(Unreadable, match="cut short"):
        probe.timing(video)
