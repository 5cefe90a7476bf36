"""Other people's videos, as a player shows them: some of their frames as arrays, and clips cut from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlhp.storage import files
from rlhp.storage.catalog import VideoSpan
from rlhp.video import ffmpeg, probe
from rlhp.video.ffmpeg import Unreadable
from rlhp.video.probe import ONLY_VIDEO_FILES, TIME_BASE

LONGEST_SIDE = 640
CELL = 480, 360  # for each of several cameras
TO_SDR = "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709,tonemap=mobius:desat=0,zscale=t=bt709:m=bt709:r=tv,"


@dataclass(frozen=True)
class Footage:
    """One camera's frames of one episode, on this disk."""

    root: Path
    span: VideoSpan
    own_times: bool  # False: a data set's rows say that its frames come at a constant rate

    def source(self) -> list[object]:
        """ffmpeg's options for the input, from half a frame before the span, so that rounding cannot choose another."""
        span, path = self.span, self.root / self.span.path
        if not path.is_file() or path.stat().st_size != span.size:
            raise Unreadable(f"{span.path} is missing, or has changed since it was imported")
        seek = ["-seek_timestamp", 1, "-ss", f"{span.seconds - 0.5 / span.fps:.6f}"] if span.seconds else []
        # Filters that began again at a change of size would count the frames from 0.
        return [*ONLY_VIDEO_FILES, "-threads", 1, "-reinit_filter", 0, *seek, "-i", f"file:{path}"]

    def timing(self) -> probe.Timing | None:
        return probe.timing(self.root / self.span.path) if self.own_times else None


class Sample(NamedTuple):
    numbers: np.ndarray  # (K,): rising
    frames: np.ndarray  # (K, side, side, 3)
    lasts: np.ndarray | None = None  # (K,): the seconds that each stands for, if the frames come unevenly


def every_nth(frames: int, most: int) -> np.ndarray:
    """Evenly spaced frame numbers, up to the last."""
    stride = -(-frames // most)
    return np.arange((frames - 1) % stride, frames, stride)


def sample(footage: Footage, *, most: int, side: int) -> Sample:
    """Frames at evenly spaced times, as squares."""
    source, timing, lasts = footage.source(), footage.timing(), None
    numbers = every_nth(len(timing.times) if timing else footage.span.frames, most)
    if timing and not timing.is_even:
        if len(timing.times) > most:
            moments = np.linspace(timing.times[0], timing.times[-1], most)
            numbers = np.unique(np.searchsorted(timing.times, moments, "right") - 1)
        lasts = np.bincount(nearest(numbers, np.arange(len(timing.times))), timing.lasts)
    colours = TO_SDR if timing and probe.picture(source).is_hdr else ""
    chosen = f"select='{_is_among(numbers.tolist())}',{colours}scale={side}:{side}:flags=area"
    raw = ffmpeg.run(
        *(*source, "-map", "0:v:0", "-filter_threads", 1, "-vf", chosen, "-fps_mode", "passthrough"),
        *("-frames:v", len(numbers), "-f", "rawvideo", "-pix_fmt", "rgb24", "-"),
        urgent=False,
    )
    if len(frames := np.frombuffer(raw, np.uint8).reshape(-1, side, side, 3)) < len(numbers):
        raise Unreadable("some of its frames do not decode")
    return Sample(numbers, frames, lasts)


def nearest(numbers: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """For each step, the place among `numbers` of the nearest."""
    return np.searchsorted((numbers[1:] + numbers[:-1]) / 2, steps)


def _is_among(numbers: Sequence[int]) -> str:
    """As a binary search, since ffmpeg takes no expression that is nested a hundred deep."""
    if len(numbers) == 1:
        return f"eq(n,{numbers[0]})"
    half = len(numbers) // 2
    return f"if(lt(n,{numbers[half]}),{_is_among(numbers[:half])},{_is_among(numbers[half:])})"


def cut(cameras: Sequence[Footage], start: int, stop: int, target: Path, *, fps: float | None) -> None:
    """Frames `start` to `stop` of every camera, tiled in one H.264 video, where they cannot fall out of step.

    Each is shown for as long as in its own video, unless `fps` is given.
    """
    sources = [one.source() for one in cameras]
    timing, rate = cameras[0].timing(), fps or cameras[0].span.fps
    stop = min(stop, len(timing.times)) if timing else stop
    times, last = ("PTS-STARTPTS", timing.lasts[stop - 1]) if timing and not fps else (f"N/{rate}/TB", 1 / rate)
    pictures = list(map(probe.picture, sources))
    size = CELL if len(cameras) > 1 else _within(pictures[0], LONGEST_SIDE)
    trimmed = f"trim=start_frame={start}:end_frame={stop},settb=1/{TIME_BASE},setpts='round({times})'"
    cells = [f"[{at}:v:0]{trimmed},{TO_SDR * one.is_hdr}{_fitted(*size)}" for at, one in enumerate(pictures)]
    with files.replacing(target) as partial:
        ffmpeg.run(
            *(word for source in sources for word in source),
            *("-filter_complex", _tiled(cells), "-an", "-map_metadata", -1, "-frames:v", stop - start),
            *("-fps_mode", "passthrough", "-enc_time_base", f"1/{TIME_BASE}"),
            *("-c:v", "libx264", "-preset", "superfast", "-bf", 0, "-crf", 23, "-threads", 2),
            *("-bsf:v", f"setts=duration={last:.6f}/TB"),  # only the last frame's counts: the others end at the next
            *("-movflags", "+faststart", "-y", f"file:{partial}"),
        )
        if len(probe.timing(partial).times) != stop - start:
            raise Unreadable("some of its frames do not decode")


def _within(picture: probe.Picture, side: int) -> tuple[int, int]:
    shrink = min(side / max(picture.width, picture.height), 1)
    return max(int(picture.width * shrink / 2), 1) * 2, max(int(picture.height * shrink / 2), 1) * 2


def _fitted(width: int, height: int) -> str:
    """Any frame keeps its shape, with black around it."""
    sides = f"'max(2*round(min({width},{height}*dar)/2),2)':'max(2*round(min({height},{width}/dar)/2),2)'"
    return f"scale={sides}:eval=frame,format=yuv420p,pad={width}:{height}:-1:-1:eval=frame,setsar=1"


def _tiled(cells: Sequence[str]) -> str:
    if len(cells) == 1:
        return cells[0]
    across, names = int((len(cells) + 1) ** 0.5), [f"[{at}c]" for at in range(len(cells))]
    places = "|".join(f"{at % across * CELL[0]}_{at // across * CELL[1]}" for at in range(len(cells)))
    named = "".join(f"{cell}{name};" for cell, name in zip(cells, names, strict=True))
    return f"{named}{''.join(names)}xstack=inputs={len(cells)}:layout={places}:fill=black"
