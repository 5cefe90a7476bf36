"""What a video file holds: the time at which a player shows each frame, and the shape of its picture."""

import os
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from rlhp.storage.files import is_lfs_pointer
from rlhp.types import DEFAULT_FPS
from rlhp.video import ffmpeg
from rlhp.video.ffmpeg import Unreadable

SUFFIXES = (".mp4", ".webm", ".mov", ".gif", ".m4v", ".mkv", ".avi")
# ffmpeg goes by content, and a playlist under one of those names would have it open other files.
ONLY_VIDEO_FILES = "-protocol_whitelist", "file", "-format_whitelist", "mov,matroska,gif,avi,mpegts"
MOST_FRAMES = 10**7  # in one file
TIME_BASE = 90_000  # ticks a second
GIF_TRAILER = b";"
DISCARDED = 4  # the flag of a packet that an edit list hides
PACKET_A_FRAME = ("av1", "vp8", "vp9", "gif")  # codecs whose packets are the frames, with their times, in any container
HDR_CURVES = ("arib-std-b67", "smpte2084")  # HLG and PQ


@dataclass(frozen=True)
class Timing:
    times: np.ndarray  # (frames,): in seconds, rising
    end: float  # of the last frame
    checksums: np.ndarray  # (frames,)

    @property
    def lasts(self) -> np.ndarray:
        """(frames,): for how many seconds each is shown."""
        return np.diff(self.times, append=self.end)

    @property
    def fps(self) -> float:
        """On average."""
        return round(len(self.times) / (self.end - self.times[0]), 3) or 0.001

    @property
    def is_even(self) -> bool:
        """Whether no frame is a whole frame's time from where a constant rate would put it."""
        steady = np.linspace(self.times[0], self.end, len(self.times), endpoint=False)
        return bool((abs(self.times - steady) * self.fps < 1).all())


@dataclass(frozen=True)
class Picture:
    """As a player shows the first frame: upright, and with square pixels."""

    width: float
    height: float
    is_hdr: bool


def is_video(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


def timing(path: Path) -> Timing:
    """From its packets where those can be trusted. In other files some have no time, or give no frame."""
    if not path.is_file():
        raise Unreadable("it is not a regular file")
    if is_lfs_pointer(path):
        raise Unreadable("it is only a Git LFS pointer (in its folder, run: git lfs pull)")
    try:
        with path.open("rb") as file:
            start = file.read(12)
            if start.startswith(b"GIF") and (file.seek(-1, os.SEEK_END), file.read())[1] != GIF_TRAILER:
                _require_whole_gif(path)
        listing = _listing(path, "-c", "copy")
        codec = "".join(re.findall(r"^#codec_id 0: (\w+)", listing, re.MULTILINE))
        if codec not in PACKET_A_FRAME and (codec, start[4:8]) != ("h264", b"ftyp"):
            decoded = "-vf", "scale=8:8:flags=neighbor", "-fps_mode", "passthrough", "-enc_time_base", f"1/{TIME_BASE}"
            listing = _listing(path, *decoded)
    except OSError as error:
        raise Unreadable(f"it cannot be opened ({error.strerror})") from None
    except Unreadable:
        raise Unreadable("it is damaged or cut short") from None
    return _parsed(listing, has_durations=start[8:] != b"AVI ")


def _require_whole_gif(path: Path) -> None:
    """ffmpeg does not notice if one is cut short."""
    try:
        with Image.open(path, formats=["GIF"]) as gif:
            gif.seek(getattr(gif, "n_frames", 1) - 1)
            gif.load()
    except Exception:
        raise Unreadable from None


def _listing(path: Path, *options: object) -> str:
    source = *ONLY_VIDEO_FILES, "-copyts", "-threads", 1, "-i", f"file:{path}", "-map", "0:v:0"
    return ffmpeg.run(*source, *options, "-frames:v", MOST_FRAMES, "-f", "framecrc", "-").decode()


def _parsed(listing: str, *, has_durations: bool) -> Timing:
    lines = re.findall(r"^0,\s*-?\d+,\s*(-?\d+),\s*(\d+),\s*\d+, (\w+)(?:, F=(\w+))?", listing, re.MULTILINE)
    shown = sorted(
        (int(at), int(lasts), int(checksum, 16))
        for at, lasts, checksum, flags in lines
        if not int(flags or "0", 16) & DISCARDED
    )
    if not (unit := re.search(r"^#tb 0: (\S+)", listing, re.MULTILINE)) or not 0 < len(shown) < MOST_FRAMES:
        raise Unreadable(f"it has no frames, or over the limit of {MOST_FRAMES:,}")
    ticks, lasts, checksums = np.array(shown).T
    times, last = ticks * float(Fraction(unit[1])), lasts[-1] * float(Fraction(unit[1]))
    usual = float(np.median(np.diff(times))) if len(times) > 1 else last
    return Timing(times, times[-1] + ((has_durations and last) or usual or 1 / DEFAULT_FPS), checksums)


def picture(source: Sequence[object]) -> Picture:
    """`source` is ffmpeg's options for the input."""
    said = ffmpeg.log_of(*source, "-map", "0:v:0", "-vf", "showinfo", "-frames:v", 1, "-f", "null", "-")
    if not (found := re.search(r"showinfo.* sar:(\d+)/(\d+) s:(\d+)x(\d+)", said)):
        raise Unreadable("none of its frames decodes")
    across, down, width, height = map(int, found.groups())
    is_hdr = any(f"color_trc:{curve}" in said for curve in HDR_CURVES)
    return Picture(width * across / down if across and down else width, height, is_hdr)


def is_damaged(path: Path) -> bool:
    """Of a video that rlhp wrote. Decodes every frame."""
    try:
        timing(path)
        ffmpeg.run(*ONLY_VIDEO_FILES, "-i", f"file:{path}", "-map", "0:v:0", "-f", "null", "-", strict=True)
    except Unreadable:
        return True
    return False


def seconds_of(path: Path) -> float:
    """Of an MP4 that rlhp wrote, from the header at its start, which is far quicker than ffmpeg. 0 if it is gone."""
    try:
        with path.open("rb") as file:
            start = file.read(256)
        ticks_a_second, ticks = struct.unpack_from(">II", start, start.index(b"mvhd") + 16)
    except (OSError, ValueError):
        return 0
    return ticks / max(ticks_a_second, 1)
