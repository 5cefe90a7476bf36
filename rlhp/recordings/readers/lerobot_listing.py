"""Which episodes a LeRobot data set lists, and where their rows and videos are."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlhp.exchange import archives
from rlhp.recordings.readers.lerobot_info import Info, fill, read_text
from rlhp.recordings.readers.lerobot_rows import INDEX, is_unfinished, read_table
from rlhp.recordings.readers.video_reports import Problems

LONGEST_TASK = 2000
UNFINISHED = "cut short, as when a recording is interrupted, and left out"


class Stretch(NamedTuple):
    """Of a video file, in seconds."""

    path: str
    start: float = -np.inf
    end: float = np.inf


@dataclass(frozen=True)
class Listed:
    index: int
    task: str
    rows: str
    videos: dict[str, Stretch] = field(default_factory=dict)  # by camera


def _task(tasks: Any) -> str:
    """Some sets list remarks, such as "valid", after the task."""
    first = tasks[0] if isinstance(tasks, list) and tasks else tasks
    return first[:LONGEST_TASK] if isinstance(first, str) else ""


def _json_lines(path: Path) -> Iterator[Any]:
    return (json.loads(line) for line in read_text(path).split("\n") if line.strip())


def read_tasks(root: Path) -> dict[int, str]:
    """By the `task_index` of the rows."""
    if (path := root / "meta/tasks.parquet").is_file():
        rows = read_table(path, ["task_index"], optional=["task", "__index_level_0__"]).to_pylist()
    else:
        path, rows = root / "meta/tasks.jsonl", None
    with archives.reading(path):
        rows = rows or (list(_json_lines(path)) if path.suffix == ".jsonl" and path.is_file() else [])
        return {int(row["task_index"]): _task(row.get("task", row.get("__index_level_0__"))) for row in rows}


def list_v2(root: Path, info: Info) -> Iterator[Listed]:
    def place(name: str, index: int, **more: str) -> str:
        """NVIDIA's sample has the episode's number where its chunk's belongs."""
        chunk = index // info.chunks_size
        path = fill(
            root, name, getattr(info, name), episode_chunk=chunk, chunk_index=chunk, episode_index=index, **more
        )
        mended = re.sub(r"chunk-\d+", f"chunk-{chunk:03}", path)
        return path if (root / path).exists() or not (root / mended).exists() else mended

    with archives.reading(path := root / "meta" / "episodes.jsonl"):
        for row in _json_lines(path):
            index = int(row[INDEX])
            videos = {camera: Stretch(place("video_path", index, video_key=camera)) for camera in info.cameras}
            yield Listed(index, _task(row.get("tasks")), place("data_path", index), videos)


def list_v3(root: Path, info: Info, problems: Problems) -> list[Listed]:
    """As in LeRobot's loader, an episode's rows are wherever its index is. The listing is often stale."""
    listed, holders = list(_as_listed(root, info, problems)), defaultdict(list)
    for name in sorted({*(one.rows for one in listed), *_files(root, "data")}):
        if is_unfinished(root / name):
            problems.add("file", UNFINISHED, name)
        elif (root / name).is_file():
            for index in read_table(root / name, [INDEX])[INDEX].unique().to_pylist():
                holders[index].append(name)
    for index in sorted(holders.keys() - {one.index for one in listed} - {None}):
        problems.add("episode", "in the rows but not in meta/episodes, and left out", index)
    return [
        replace(one, rows=holders[one.index][0]) if one.rows not in holders.get(one.index, [one.rows]) else one
        for one in listed
    ]


def _files(root: Path, folder: str) -> list[str]:
    return sorted(path.relative_to(root).as_posix() for path in root.glob(f"{folder}/*/[!.]*.parquet"))


def _as_listed(root: Path, info: Info, problems: Problems) -> Iterator[Listed]:
    where, times = ("chunk_index", "file_index"), ("from_timestamp", "to_timestamp")
    needed = [INDEX, "tasks", *(f"data/{key}" for key in where)]
    needed += [f"videos/{camera}/{key}" for camera in info.cameras for key in (*where, *times)]

    def place(name: str, row: Mapping[str, Any], prefix: str, **more: str) -> str:
        return fill(root, name, getattr(info, name), **{key: int(row[f"{prefix}/{key}"]) for key in where}, **more)

    for name in _files(root, "meta/episodes"):
        if is_unfinished(root / name):
            problems.add("file", UNFINISHED, name)
            continue
        with archives.reading(root / name):
            for row in read_table(root / name, needed).to_pylist():
                videos = {
                    camera: Stretch(
                        place("video_path", row, f"videos/{camera}", video_key=camera),
                        *(float(row[f"videos/{camera}/{key}"]) for key in times),
                    )
                    for camera in info.cameras
                }
                yield Listed(int(row[INDEX]), _task(row["tasks"]), place("data_path", row, "data"), videos)


def wrong_claims(root: Path, listed: Sequence[Listed], camera: str, *, slack: float) -> set[int]:
    """The episodes whose stretch of video is also another's, and not surely their own.

    Files are written in the order of the episodes. So if the file before a disputed one is nobody's, it is the earlier
    claimants' own, and the other way round.
    """
    claims, wrong = defaultdict(list), set[int]()
    for one in sorted(listed, key=lambda one: one.videos[camera]):
        claims[one.videos[camera].path].append(one)
    for name, claimants in claims.items():
        disputed, reached = set[int](), claimants[0]
        for one in claimants[1:]:
            if one.videos[camera].start < reached.videos[camera].end - slack:
                disputed |= {one.index, reached.index}
            reached = max(reached, one, key=lambda claimant: claimant.videos[camera].end)
        if disputed:
            wrong |= disputed - _owners(root, name, claims, camera)
    return wrong


def _owners(root: Path, name: str, claims: Mapping[str, list[Listed]], camera: str) -> set[int]:
    files = sorted(path.relative_to(root).as_posix() for path in (root / name).parent.glob("[!.]*"))
    at = files.index(name) if name in files else -2
    before, after = (0 <= place < len(files) and files[place] not in claims for place in (at - 1, at + 1))
    sequences: list[list[Listed]] = []
    for one in sorted(claims[name], key=lambda one: one.index):
        if not sequences or one.videos[camera].start <= sequences[-1][-1].videos[camera].start:
            sequences.append([])
        sequences[-1].append(one)
    return {one.index for one in sequences[-1 if before else 0]} if before != after and len(sequences) > 1 else set()
