"""Other people's video files, through ffmpeg: their frames' times, some frames as arrays, and clips cut from them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from rlhp.storage import files
from rlhp.storage.catalog import VideoSpan
from rlhp.video import ffmpeg
from rlhp.video.ffmpeg import Unreadable

SUFFIXES = (".mp4", ".webm", ".mov", ".gif", ".m4v", ".mkv", ".avi")
# ffmpeg goes by content, and a playlist under one of those names would have it open other files.
ONLY_VIDEO_FILES = "-protocol_whitelist", "file", "-format_whitelist", "mov,matroska,gif,avi"
MOST_FRAMES = 10**7  # in one file
LONGEST_SIDE = 640
CELL = 480, 360  # for each of several cameras
GIF_TRAILER = b";"
DISCARDED = 4  # the flag of a packet that an edit list hides


@dataclass(frozen=True)
class Timing:
    times: np.ndarray  # (frames,): in seconds, rising
    fps: float


def timing(path: Path) -> Timing:
    """Reads every packet, and decodes none."""
    if not path.is_file():
        raise Unreadable("it is not a regular file")
    try:
        with path.open("rb") as file:
            if file.read(3) == b"GIF" and (file.seek(-1, os.SEEK_END), file.read())[1] != GIF_TRAILER:
                raise Unreadable  # ffmpeg does not notice
        listing = ffmpeg.run(
            *(*ONLY_VIDEO_FILES, "-copyts", "-i", f"file:{path}", "-map", "0:v:0", "-c", "copy"),
            *("-frames:v", MOST_FRAMES, "-f", "framecrc", "-"),
        ).decode()
    except OSError as error:
        raise Unreadable(f"it cannot be opened ({error.strerror})") from None
    except Unreadable:
        raise Unreadable("it is damaged or cut short") from None
    packets = re.findall(r"^0,\s*-?\d+,\s*(-?\d+),\s*(\d+),\s*\d+, \w+(?:, F=(\w+))?", listing, re.MULTILINE)
    shown = sorted((int(at), int(lasts)) for at, lasts, flags in packets if not int(flags or "0", 16) & DISCARDED)
    if not (unit := re.search(r"^#tb 0: (\S+)", listing, re.MULTILINE)) or not 0 < len(shown) < MOST_FRAMES:
        raise Unreadable(f"it has no frames, or over the limit of {MOST_FRAMES:,}")
    times, lasts = np.array(shown, float).T * float(Fraction(unit[1]))
    step = (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else lasts[0]
    return Timing(times, round(1 / step, 3) if step > 0 else 30)


def is_damaged(path: Path) -> bool:
    """Decodes every frame."""
    try:
        timing(path)
        ffmpeg.run(*ONLY_VIDEO_FILES, "-i", f"file:{path}", "-map", "0:v:0", "-f", "null", "-")
    except Unreadable:
        return True
    return False


def _input(root: Path, span: VideoSpan) -> list[object]:
    """From half a frame before the span, so that rounding cannot choose a neighbour."""
    path = root / span.path
    if not path.is_file() or path.stat().st_size != span.size:
        raise Unreadable(f"{span.path} is missing, or has changed since it was imported")
    seek = ["-seek_timestamp", 1, "-ss", f"{span.seconds - 0.5 / span.fps:.6f}"] if span.seconds else []
    return [*ONLY_VIDEO_FILES, "-threads", 1, *seek, "-i", f"file:{path}"]


def every_nth(frames: int, most: int) -> np.ndarray:
    """Evenly spaced frame numbers, up to the last."""
    stride = -(-frames // most)
    return np.arange((frames - 1) % stride, frames, stride)


def sample(root: Path, span: VideoSpan, *, most: int, side: int) -> np.ndarray:
    """(frames, side, side, 3): those of `every_nth`."""
    wanted = every_nth(span.frames, most)
    chosen = f"select='eq(mod(n,{-(-span.frames // most)}),{wanted[0]})',scale={side}:{side}:flags=area"
    raw = ffmpeg.run(
        *(*_input(root, span), "-map", "0:v:0", "-filter_threads", 1, "-vf", chosen, "-fps_mode", "passthrough"),
        *("-frames:v", len(wanted), "-f", "rawvideo", "-pix_fmt", "rgb24", "-"),
        urgent=False,
    )
    if len(frames := np.frombuffer(raw, np.uint8).reshape(-1, side, side, 3)) < len(wanted):
        raise Unreadable("some of its frames do not decode")
    return frames


def cut(root: Path, spans: Sequence[VideoSpan], start: int, stop: int, target: Path, *, fps: float | None) -> None:
    """Frames `start` to `stop` of every camera, tiled in one H.264 video, where they cannot fall out of step."""
    rate = Fraction(fps or spans[0].fps).limit_denominator(1001)
    exact = f"trim=start_frame={start}:end_frame={stop},settb={rate.denominator}/{rate.numerator},setpts=N"
    graph = f"[0:v:0]{exact}," + _fitted(f"'min({LONGEST_SIDE},iw)'", f"'min({LONGEST_SIDE},ih)'")
    if len(spans) > 1:
        cell, across = f"{_fitted(*CELL)},pad={CELL[0]}:{CELL[1]}:-1:-1", int((len(spans) + 1) ** 0.5)
        places = [f"{at % across * CELL[0]}_{at // across * CELL[1]}" for at in range(len(spans))]
        graph = "".join(f"[{at}:v:0]{exact},{cell}[{at}c];" for at in range(len(spans)))
        graph += "".join(f"[{at}c]" for at in range(len(spans)))
        graph += f"xstack=inputs={len(spans)}:layout={'|'.join(places)}:fill=black"
    with files.replacing(target) as partial:
        ffmpeg.run(
            *(word for span in spans for word in _input(root, span)),
            *("-filter_complex", graph, "-an", "-map_metadata", -1, "-r", rate, "-frames:v", stop - start),
            *("-c:v", "libx264", "-preset", "superfast", "-crf", 23, "-threads", 2, "-movflags", "+faststart"),
            *("-y", f"file:{partial}"),
        )
        if len(timing(partial).times) != stop - start:
            raise Unreadable("some of its frames do not decode")


def _fitted(width: object, height: object) -> str:
    return f"scale={width}:{height}:force_original_aspect_ratio=decrease:force_divisible_by=2,setsar=1,format=yuv420p"


def is_video(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")
