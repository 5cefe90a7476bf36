"""A LeRobot data set of v2.0, v2.1 or v3.0, as the episodes that can be used."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rlhp.errors import InputError
from rlhp.exchange.episodes import MOST_EPISODES
from rlhp.recordings.readers import lerobot_listing, lerobot_rows
from rlhp.recordings.readers.lerobot_info import INFO, Info, read_info
from rlhp.recordings.readers.lerobot_listing import UNFINISHED, Listed, Stretch
from rlhp.recordings.readers.video_reports import Problems, timings
from rlhp.storage.catalog import Dataset, RecordedEpisode, VideoSpan, digest_of, distinct
from rlhp.types import Track
from rlhp.video.probe import Timing

SHORT = 12  # characters of a video's digest, in a key


@dataclass(frozen=True)
class Rows:
    listed: Listed
    digest: str
    steps: int
    task: str
    first_time: float | None  # the first `timestamp`, if the others follow it at the data set's rate


def is_lerobot(path: Path) -> bool:
    return (path / INFO).is_file()


def read_lerobot(root: Path, problems: Problems, track: Track) -> Dataset:
    info = read_info(root)
    is_v3 = info.codebase_version == "v3.0"
    listed = lerobot_listing.list_v3(root, info, problems) if is_v3 else list(lerobot_listing.list_v2(root, info))
    if not listed or len(listed) > MOST_EPISODES or len({one.index for one in listed}) < len(listed):
        raise InputError(
            f"{root} must list from 1 to {MOST_EPISODES:,} episodes, each once, but lists {len(listed):,}. "
            f"{problems}".strip()
        )
    for name, is_map in info.unread.items():
        problems.add("column", f"{'of depths or points' if is_map else 'neither state nor action'}, and not read", name)
    found = _with_rows(root, info, listed, problems, track)
    footage = _footage(root, info, listed, found, problems, track)
    return Dataset(
        "lerobot", str(root), _episodes(info, found, footage), info.codebase_version, None, info.fps, info.columns
    )


def _episodes(
    info: Info, found: Sequence[Rows], footage: Sequence[Mapping[str, tuple[VideoSpan, bytes]]]
) -> tuple[RecordedEpisode, ...]:
    """Each is known by its rows where those tell it from the others, since LeRobot's edits encode the videos anew."""
    seen = (digest_of(*(content for _, content in cameras.values()))[:SHORT] for cameras in footage)
    digests = distinct(one.digest + video for one, video in zip(found, seen, strict=True))
    alike, has_numbers = Counter(one.digest for one in found), info.columns.observations or info.columns.actions
    return tuple(
        RecordedEpisode(
            one.digest if has_numbers and alike[one.digest] == 1 else digest,
            *(one.listed.index, one.steps, one.task, one.listed.rows),
            videos={camera: span for camera, (span, _) in cameras.items()},
            digest=digest,
        )
        for one, cameras, digest in zip(found, footage, digests, strict=True)
    )


def _with_rows(root: Path, info: Info, listed: list[Listed], problems: Problems, track: Track) -> list[Rows]:
    found, first, rows = [], None, lerobot_rows.RowReader(root, info.columns)
    tasks = lerobot_listing.read_tasks(root)
    for one in track(listed, len(listed), "Reading rows"):
        if (unfinished := lerobot_rows.is_unfinished(root / one.rows)) and info.codebase_version != "v3.0":
            problems.add("file", UNFINISHED, one.rows)
        clip = rows.clip(one.rows, one.index) if (root / one.rows).is_file() and not unfinished else None
        if clip is None:
            problems.add("episode", "with no rows on this disk, and left out", one.index)
        elif not lerobot_rows.is_finite(clip):
            problems.add("episode", "with NaN or infinity in the rows, and left out", one.index)
        elif lerobot_rows.shapes(clip) != lerobot_rows.shapes(first := first or clip):
            raise InputError(f"In {root / one.rows}, episode {one.index} has other shapes than the episodes before it.")
        else:
            named, times = (rows.bookkeeping(one.rows, one.index, key).tolist() for key in ("task_index", "timestamp"))
            task = tasks.get(Counter(named).most_common(1)[0][0]) if named else None
            steady = times and abs((times[-1] - times[0]) * info.fps - (len(clip) - 1)) < 0.5
            found.append(Rows(one, lerobot_rows.mark(clip), len(clip), task or one.task, times[0] if steady else None))
    if first is None:
        raise InputError(f"{root} has no episode that can be used. {problems} Check that its download has finished.")
    return found


def _footage(
    root: Path, info: Info, listed: list[Listed], found: Sequence[Rows], problems: Problems, track: Track
) -> list[dict[str, tuple[VideoSpan, bytes]]]:
    """For each episode and camera, its frames and their checksums."""
    cameras = [one for one in info.cameras if any((root / each.videos[one].path).exists() for each in listed)]
    for camera in sorted(set(info.cameras) - set(cameras)):
        problems.add("camera", f"with all {len(listed):,} videos missing, and left out", camera)
    names = {one.listed.videos[camera].path for one in found for camera in cameras}
    timed = timings(root, sorted(name for name in names if (root / name).exists()), problems, track)
    footage: list[dict[str, tuple[VideoSpan, bytes]]] = [{} for _ in found]
    for camera in cameras:
        wrong = lerobot_listing.wrong_claims(root, listed, camera, slack=1.5 / info.fps)
        for one, seen in zip(found, footage, strict=True):
            path = root / (stretch := one.listed.videos[camera]).path
            if not path.exists():
                problems.add("video", f"of {camera} missing, of these episodes", one.listed.index)
            elif one.listed.index in wrong:
                problems.add("video", f"of {camera} also listed for another episode, and left out", one.listed.index)
            elif (timing := timed.get(stretch.path)) and (frames := _frames(one, stretch, timing, info.fps, problems)):
                seconds = float(timing.times[frames.start]) if frames.start else 0
                span = VideoSpan(stretch.path, path.stat().st_size, len(frames), info.fps, seconds)
                seen[camera] = span, timing.checksums[frames].tobytes()
    return footage


def _frames(rows: Rows, stretch: Stretch, timing: Timing, fps: float, problems: Problems) -> range | None:
    """As in LeRobot's loader, a row's frame is the one at the stretch's start plus the row's timestamp."""
    first, last = np.searchsorted(timing.times, np.array([stretch.start, stretch.end]) - 0.5 / fps).tolist()
    name, late = f"episode {rows.listed.index} in {stretch.path}", max(stretch.start, 0) + (rows.first_time or 0)
    start = int(np.searchsorted(timing.times, late - 0.5 / fps))
    if rows.first_time is not None and last - first > rows.steps + 1 and first <= start <= last - rows.steps:
        problems.add("video", "longer than the rows, and cut by their timestamps", name)
        return range(start, start + rows.steps)
    return range(first, min(last, first + rows.steps)) if problems.fits(last - first, rows.steps, name) else None
