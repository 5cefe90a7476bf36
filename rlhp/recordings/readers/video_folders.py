"""A folder of videos: each one an episode, or the video of an episode in a file beside it."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rlhp.errors import InputError, some
from rlhp.exchange.episodes import MOST_EPISODES
from rlhp.recordings.readers.video_reports import Problems, timings
from rlhp.storage.catalog import Dataset, RecordedEpisode, VideoSpan, digest_of, distinct
from rlhp.types import Track
from rlhp.video.reader import is_video

CAMERA = "video"
MARK_BYTES = 2**16  # at each end of a file, by which it is known under any name


def videos_in(folder: Path) -> list[str]:
    """In folders below it too, with 2 before 10. Hidden files and rlhp's own runs and exports are passed over."""
    found: list[str] = []
    for place, folders, names in os.walk(folder):
        if {"run.db", "rlhp.json"} & set(names):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += (str(Path(place, name).relative_to(folder)) for name in names if is_video(name))
        if len(found) > MOST_EPISODES:
            raise InputError(f"{folder} has over the limit of {MOST_EPISODES:,} videos. Give a folder inside it.")
    return sorted(found, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))


def episode_file_in(folder: Path) -> Path | None:
    found = list(folder.glob("[!.]*.npz"))
    return found[0] if len(found) == 1 else None


def read_videos(folder: Path, names: Sequence[str], problems: Problems, track: Track) -> Dataset:
    spans = _spans(folder, names, problems, track)
    keys, called = distinct(_mark(folder / name) for name in spans), _episode_names(names)
    episodes = (
        RecordedEpisode(key, called[name], span.frames, videos={CAMERA: span})
        for key, (name, span) in zip(keys, spans.items(), strict=True)
    )
    return Dataset("videos", str(folder), tuple(episodes))


def read_videos_of(
    episodes: Sequence[RecordedEpisode], folder: Path, names: Sequence[str], problems: Problems, track: Track
) -> Dataset:
    """A video may have a frame more than its episode has steps: the last observation's."""
    matched, spans, found = _match(episodes, names, folder), _spans(folder, names, problems, track), []
    for episode in episodes:
        if (name := matched.get(episode.key)) is None:
            problems.add("video", "missing, of these episodes", episode.name)
        elif name in spans and problems.fits(spans[name].frames, episode.steps, name, also=1):
            found.append(replace(episode, videos={CAMERA: spans[name]}))
    if not found:
        raise InputError(
            f"No video in {folder} fits its episode. {problems}\nTo rank the videos alone, import them into a new run."
        )
    return Dataset("beside", str(folder), tuple(found))


def _spans(folder: Path, names: Sequence[str], problems: Problems, track: Track) -> dict[str, VideoSpan]:
    if not (found := timings(folder, names, problems, track)):
        raise InputError(f"No video in {folder} can be read. {problems}")
    return {
        name: VideoSpan(name, (folder / name).stat().st_size, len(one.times), one.fps) for name, one in found.items()
    }


def _mark(path: Path) -> str:
    with path.open("rb") as file:
        start, size = file.read(MARK_BYTES), file.seek(0, os.SEEK_END)
        file.seek(max(size - MARK_BYTES, 0))
        return digest_of(start, file.read(), str(size).encode())


def _episode_names(names: Sequence[str]) -> dict[str, str]:
    """Each file's stem, or where two share one, as much of its path as tells them apart."""
    stems, bare = (Counter(form(Path(name)) for name in names) for form in (_stem, _bare))
    return {
        name: _stem(path) if stems[_stem(path := Path(name))] == 1 else _bare(path) if bare[_bare(path)] == 1 else name
        for name in names
    }


def _stem(path: Path) -> str:
    return path.stem


def _bare(path: Path) -> str:
    return str(path.with_suffix(""))


def _match(episodes: Sequence[RecordedEpisode], names: Sequence[str], folder: Path) -> dict[str, str]:
    """By the last number in each name, or else in order, if there are as many of each."""
    numbers = [int(found[-1]) if (found := re.findall(r"\d{1,18}", Path(name).stem)) else None for name in names]
    by_number = {episode.name: episode.key for episode in episodes}
    if len(set(numbers)) == len(names) and set(numbers) <= set(by_number):
        return {by_number[number or 0]: name for number, name in zip(numbers, names, strict=True)}
    if len(names) == len(episodes):
        return {episode.key: name for episode, name in zip(episodes, names, strict=True)}
    raise InputError(
        f"{folder} has {len(names):,} videos for {len(episodes):,} episodes, and their names do not say which is "
        f"which: {some(names)}. End each name with its episode's number, counting from 0, as in episode_0.mp4."
    )
