"""A folder of videos: each one an episode, or the video of an episode from elsewhere."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

from rlhp.errors import InputError
from rlhp.exchange.episodes import MOST_EPISODES
from rlhp.recordings.readers.video_matching import match
from rlhp.recordings.readers.video_reports import Problems, timings
from rlhp.storage.catalog import Dataset, RecordedEpisode, VideoSpan, digest_of
from rlhp.types import Track
from rlhp.video.probe import SUFFIXES, is_video

CAMERA = "video"


def videos_in(folder: Path, problems: Problems | None = None, read: Container[Path] = ()) -> list[str]:
    """In folders below it too, with 2 before 10. `read` are other files there that the import takes."""
    found: list[str] = []

    def pass_over(noun: str, trouble: str, path: Path) -> None:
        if problems:
            problems.add(noun, trouble, path.relative_to(folder))

    def unlisted(error: OSError) -> None:
        pass_over("folder", "not open to reading, and left out", Path(error.filename))

    for place, folders, names in os.walk(folder, onerror=unlisted):
        if {"run.db", "rlhp.json"} & set(names):
            pass_over("folder", "with a run or an export, and left out", Path(place))
            folders.clear()
            continue
        for name in sorted(folders):
            if name.startswith((".", "__MACOSX")) or Path(place, name).is_symlink():
                pass_over("folder", "hidden or only a link, and left out", Path(place, name))
                folders.remove(name)
        for path in (Path(place, name) for name in sorted(names) if not name.startswith(".")):
            if is_video(path.name):
                found.append(str(path.relative_to(folder)))
            elif path not in read:
                pass_over("file", f"not named {', '.join(SUFFIXES)}, and left out", path)
        if len(found) > MOST_EPISODES:
            raise InputError(f"{folder} has over the limit of {MOST_EPISODES:,} videos. Give a folder inside it.")
    return sorted(found, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))


def episode_file_in(folder: Path) -> Path | None:
    found = list(folder.glob("[!.]*.npz"))
    return found[0] if len(found) == 1 else None


def read_videos(folder: Path, names: Sequence[str], problems: Problems, track: Track) -> Dataset:
    """Of files with the same content, the one that is nearest the top stands for all."""
    spans, first = _spans(folder, names, problems, track), dict[str, str]()
    for name in track(sorted(spans, key=lambda name: name.count(os.sep)), len(spans), "Reading videos"):
        if (original := first.setdefault(_digest(folder / name), name)) != name:
            problems.add("video", "the same as another, and counted once", f"{name} (as {original})")
    keys = {name: key for key, name in first.items()}
    called = _episode_names([name for name in names if name in keys or name not in spans])
    episodes = (
        RecordedEpisode(keys[name], called[name], span.frames, videos={CAMERA: span}, digest=keys[name])
        for name, span in spans.items()
        if name in keys
    )
    return Dataset("videos", str(folder), tuple(episodes))


def read_videos_of(
    episodes: Sequence[RecordedEpisode], folder: Path, names: Sequence[str], problems: Problems, track: Track
) -> Dataset:
    """A video may have a frame more than its episode has steps: the last observation's."""
    spans, found = _spans(folder, names, problems, track), []
    matched = match(episodes, {name: spans[name].frames if name in spans else None for name in names}, folder, problems)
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


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return digest_of(hashlib.file_digest(file, "sha256").digest())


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
