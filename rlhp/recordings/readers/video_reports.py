"""What was wrong with a data set's files. They are counted and named, and the rest goes on."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rlhp.errors import some
from rlhp.storage.catalog import PassedOver
from rlhp.subprocesses import cores
from rlhp.types import Track
from rlhp.video.ffmpeg import Unreadable
from rlhp.video.probe import Timing, timing

MOST_NAMED = 20


class Problems:
    def __init__(self) -> None:
        self._found: dict[tuple[str, str], list[object]] = defaultdict(list)

    def add(self, noun: str, trouble: str, name: object) -> None:
        self._found[noun, trouble].append(name)

    def fits(self, frames: int, steps: int, name: str, *, also: int = 0) -> bool:
        """Whether a video can be shown for its rows. `also` is a surplus of frames that is as it should be."""
        usable = abs(frames - steps) <= 1 and frames > 0
        if frames - steps not in (0, also):
            fate = "by one frame, and kept" if usable else "and left out"
            self.add("video", f"of another length than the rows, {fate}", f"{name} ({frames:,} frames, {steps:,} rows)")
        return usable

    def listed(self) -> tuple[PassedOver, ...]:
        return tuple(PassedOver(*kind, len(names), some(names, MOST_NAMED)) for kind, names in self._found.items())

    def __str__(self) -> str:
        return "\n".join(map(in_words, self.listed()))


def in_words(one: PassedOver) -> str:
    return f"{one.count:,} {one.noun}{'s' if one.count > 1 else ''} {one.trouble}: {one.names}."


def timings(root: Path, names: Sequence[str], problems: Problems, track: Track) -> dict[str, Timing]:
    """Of the files that can be read."""

    def probe(name: str) -> Timing | Unreadable:
        try:
            return timing(root / name)
        except Unreadable as error:
            return error

    found, pool = {}, ThreadPoolExecutor(cores())
    try:
        for one, name in zip(track(pool.map(probe, names), len(names), "Checking videos"), names, strict=True):
            if isinstance(one, Timing):
                found[name] = one
            else:
                problems.add(
                    "video", "unreadable, and left out (replace the file, and import again)", f"{name}, as {one}"
                )
    finally:
        pool.shutdown(cancel_futures=True)
    return found
