"""A LeRobot data set's metadata, of v2.0, v2.1 or v3.0: which episodes it has, and where their rows and videos are."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from rlhp.errors import InputError
from rlhp.exchange import archives
from rlhp.exchange.episodes import MOST_EPISODES
from rlhp.recordings.readers import lerobot_rows
from rlhp.recordings.readers.video_reports import Problems, timings
from rlhp.storage.catalog import Columns, Dataset, RecordedEpisode, VideoSpan, distinct
from rlhp.text import decode_text
from rlhp.types import Track
from rlhp.video.reader import Timing

INFO = "meta/info.json"
VERSIONS = ("v2.0", "v2.1", "v3.0")
META_BYTES = 10**8
FIELD = r"\{(\w+)(?::(0?\d?d))?\}"


class Feature(BaseModel):
    dtype: str
    info: dict[str, Any] | None = None


class Info(BaseModel):
    codebase_version: str
    fps: float = Field(gt=0, le=100_000)
    features: dict[str, Feature]
    data_path: str
    video_path: str | None = None
    chunks_size: int = Field(1000, ge=1)

    def named(self, pattern: str, dtypes: str) -> tuple[str, ...]:
        """A depth map is no picture, and is left out."""
        return tuple(
            key
            for key, one in sorted(self.features.items())
            if re.fullmatch(pattern, key) and re.fullmatch(dtypes, one.dtype)
            if not any(value for name, value in (one.info or {}).items() if name.endswith("is_depth_map"))
        )

    @property
    def columns(self) -> Columns:
        """By name, so that neither a reward nor a success flag, a time or an index passes for a state."""
        numbers = r"(float|u?int)\d*|bool"
        states = self.named(r"(observation|state)s?([./_].*)?", numbers)
        actions, rewards = self.named(r"actions?([./].*)?", numbers), self.named(r"(next\.)?reward", numbers)
        return Columns(states, actions, next(iter(rewards), None), self.named(".*", "image"))


@dataclass(frozen=True)
class Listed:
    """An episode, as the metadata has it."""

    index: int
    task: str
    rows: str
    videos: dict[str, tuple[str, float, float]] = field(default_factory=dict)  # each file, from and to what second


def is_lerobot(path: Path) -> bool:
    return (path / INFO).is_file()


def read_lerobot(root: Path, problems: Problems, track: Track) -> Dataset:
    info = _info(root)
    listed = list(_list_v3(root, info) if info.codebase_version == "v3.0" else _list_v2(root, info))
    if not listed or len(listed) > MOST_EPISODES or len({one.index for one in listed}) < len(listed):
        raise InputError(
            f"{root} must list from 1 to {MOST_EPISODES:,} episodes, each once, but lists {len(listed):,}."
        )
    found = _with_rows(root, info, listed, problems, track)
    cameras = _cameras_with_files(root, info, listed, problems)
    present = {one.videos[camera][0] for one, _ in found for camera in cameras}
    timed = timings(root, sorted(name for name in present if (root / name).exists()), problems, track)
    episodes = []
    for one, episode in found:
        spans = {camera: _span(root, info, one, camera, timed, episode.steps, problems) for camera in cameras}
        episodes.append(replace(episode, videos={camera: span for camera, span in spans.items() if span}))
    return Dataset("lerobot", str(root), tuple(episodes), info.codebase_version, None, info.fps, info.columns)


def _text(path: Path) -> str:
    with archives.reading(path):
        return decode_text(archives.read_bytes(path, META_BYTES), path)


def _info(root: Path) -> Info:
    with archives.reading(path := root / INFO):
        about = json.loads(_text(path))
        version = about.get("codebase_version")
    if version not in VERSIONS:
        raise InputError(
            f"{path} says that its codebase_version is {version!r:.40}, and rlhp reads {', '.join(VERSIONS)}. "
            "Convert the data set with LeRobot, or upgrade rlhp."
        )
    try:
        return Info.model_validate(about)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"In {path}, {'.'.join(map(str, problem['loc']))} is wrong: {problem['msg']}.") from None


def _fill(root: Path, name: str, template: str | None, **values: object) -> str:
    """Not `str.format`, with which a template could reach into Python's objects."""
    try:
        path = re.sub(FIELD, lambda found: format(values[found[1]], found[2] or ""), template or "{}")
        if "{" in path or "\0" in path:
            raise ValueError
    except (KeyError, ValueError):
        raise InputError(
            f"In {root / INFO}, {name} is {template!r:.200}, but may only have the fields {', '.join(values)}."
        ) from None
    if posixpath.normpath(path).partition("/")[0] in ("", ".."):
        raise InputError(
            f"In {root / INFO}, {name} leads to {path:.200}, which is outside the data set's folder. rlhp reads only "
            "what is inside it: move the files there, and mend the template."
        )
    return posixpath.normpath(path)


def _task(tasks: Any) -> str:
    """Some sets list remarks, such as "valid", after the task."""
    first = tasks[0] if isinstance(tasks, list) and tasks else tasks
    return first[:2000] if isinstance(first, str) else ""


def _list_v2(root: Path, info: Info) -> Iterator[Listed]:
    def place(name: str, index: int, **more: str) -> str:
        """NVIDIA's sample has the episode's number where its chunk's belongs."""
        chunk = index // info.chunks_size
        path = _fill(root, name, getattr(info, name), episode_chunk=chunk, episode_index=index, **more)
        mended = re.sub(r"chunk-\d+", f"chunk-{chunk:03}", path)
        return path if (root / path).exists() or not (root / mended).exists() else mended

    cameras = info.named(".*", "video")
    with archives.reading(path := root / "meta" / "episodes.jsonl"):
        for row in (json.loads(line) for line in _text(path).split("\n") if line.strip()):
            index = int(row["episode_index"])
            videos = {camera: (place("video_path", index, video_key=camera), -np.inf, np.inf) for camera in cameras}
            yield Listed(index, _task(row.get("tasks")), place("data_path", index), videos)


def _list_v3(root: Path, info: Info) -> Iterator[Listed]:
    cameras, where = info.named(".*", "video"), ("chunk_index", "file_index")
    needed = ["episode_index", "tasks", *(f"data/{key}" for key in where)]
    needed += [f"videos/{camera}/{key}" for camera in cameras for key in (*where, "from_timestamp", "to_timestamp")]

    def place(name: str, row: Mapping[str, Any], prefix: str, **more: str) -> str:
        return _fill(root, name, getattr(info, name), **{key: int(row[f"{prefix}/{key}"]) for key in where}, **more)

    for path in sorted(root.glob("meta/episodes/*/[!.]*.parquet")):
        with archives.reading(path):
            for row in lerobot_rows.read_table(path, needed).to_pylist():
                videos = {
                    camera: (
                        place("video_path", row, f"videos/{camera}", video_key=camera),
                        float(row[f"videos/{camera}/from_timestamp"]),
                        float(row[f"videos/{camera}/to_timestamp"]),
                    )
                    for camera in cameras
                }
                yield Listed(int(row["episode_index"]), _task(row["tasks"]), place("data_path", row, "data"), videos)


def _with_rows(
    root: Path, info: Info, listed: list[Listed], problems: Problems, track: Track
) -> list[tuple[Listed, RecordedEpisode]]:
    found, first, rows = [], None, lerobot_rows.RowReader(root, info.columns)
    for one in track(listed, len(listed), "Reading rows"):
        clip = rows.clip(one.rows, one.index) if (root / one.rows).is_file() else None
        if clip is None:
            problems.add("episode", "with no rows on this disk, and left out", one.index)
        elif not lerobot_rows.is_finite(clip):
            problems.add("episode", "with NaN or infinity in the rows, and left out", one.index)
        elif lerobot_rows.shapes(clip) != lerobot_rows.shapes(first := first or clip):
            raise InputError(f"In {root / one.rows}, episode {one.index} has other shapes than the episodes before it.")
        else:
            found.append((one, lerobot_rows.mark(clip), len(clip)))
    if first is None:
        raise InputError(f"{root} has no episode that can be used. {problems} Check that its download has finished.")
    keys = distinct(mark for _, mark, _ in found)
    return [(one, RecordedEpisode(next(keys), one.index, steps, one.task, one.rows)) for one, _, steps in found]


def _cameras_with_files(root: Path, info: Info, listed: list[Listed], problems: Problems) -> list[str]:
    files = defaultdict(set)
    for one in listed:
        for camera, (name, _, _) in one.videos.items():
            files[camera].add(name)
    cameras = [camera for camera, names in files.items() if any((root / name).exists() for name in names)]
    for camera in sorted(set(files) - set(cameras)):
        problems.add("camera", f"with all {len(listed):,} videos missing, and left out", camera)
    return cameras


def _span(
    root: Path, info: Info, one: Listed, camera: str, timed: Mapping[str, Timing], steps: int, problems: Problems
) -> VideoSpan | None:
    name, start, end = one.videos[camera]
    if name not in timed:
        if not (root / name).exists():
            problems.add("video", f"of {camera} missing, of these episodes", one.index)
        return None
    first, last = np.searchsorted(timed[name].times, np.array([start, end]) - 0.5 / info.fps).tolist()
    if not problems.fits(last - first, steps, f"episode {one.index} in {name}"):
        return None
    seconds = float(timed[name].times[first]) if first else 0
    return VideoSpan(name, (root / name).stat().st_size, min(last - first, steps), info.fps, seconds)
