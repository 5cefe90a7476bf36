"""Frames to an MP4 that every browser plays: H.264, yuv420p, even sides."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from rlhp.errors import InputError
from rlhp.storage import files
from rlhp.subprocesses import cores
from rlhp.video import ffmpeg

LONGEST_SIDE = 960  # unless the quality is "full"
FOR_BROWSERS = "-c:v", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p", "-movflags", "+faststart"


def as_rgb(frame: Any) -> np.ndarray:
    """(height, width, 3) uint8, from grey, RGBA or float frames."""
    picture = np.asarray(frame)
    if picture.ndim == 2:
        picture = picture[..., None]
    if picture.ndim != 3 or picture.shape[2] not in (1, 3, 4) or not picture.size or picture.dtype.kind not in "buif":
        found = "None" if frame is None else f"a {type(frame).__name__} of shape {np.shape(frame)}"
        raise InputError(f"its render() returned {found}, not a picture of shape (height, width, 3)")
    if picture.dtype != np.uint8:
        unit = picture.dtype.kind in "bf" and picture.max() <= 1
        picture = np.nan_to_num(picture * (255.0 if unit else 1.0)).round().clip(0, 255).astype(np.uint8)
    return picture.repeat(3, axis=2) if picture.shape[2] == 1 else picture[..., :3]


def fit_to(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resample a frame whose size is not the video's."""
    if frame.shape[:2] == (height, width):
        return frame
    rows, columns = (np.arange(new) * old // new for new, old in zip((height, width), frame.shape, strict=False))
    return frame[rows[:, None], columns]


def write_video(path: Path, frames: Iterable[Any], *, fps: float, full: bool = False) -> None:
    """Encode frames as they come. The file appears whole, or not at all."""
    pictures = map(as_rgb, frames)
    first = next(pictures)
    height, width = first.shape[:2]
    options = ["-crf", "18" if full else "21", "-threads", str(cores())]
    if (shrink := LONGEST_SIDE / max(height, width)) < 1 and not full:
        options += ["-vf", "scale={}:{}".format(*(max(round(side * shrink / 2), 1) * 2 for side in (width, height)))]
    padding = (0, height % 2), (0, width % 2), (0, 0)
    even = (np.pad(fit_to(one, height, width), padding, mode="edge") for one in itertools.chain([first], pictures))
    size = f"{width + width % 2}x{height + height % 2}"
    with files.replacing(path) as partial:
        ffmpeg.feed(
            (picture.tobytes() for picture in even),
            *("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", size, "-r", f"{fps:.6f}", "-i", "pipe:0"),
            *(*FOR_BROWSERS, *options, "-y", f"file:{partial}"),
        )
