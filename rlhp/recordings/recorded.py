"""A run's recorded episodes as one list, whether it stores them or they lie in a data set: their steps and pictures."""

import contextlib
import functools
import io
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image
from sqlite_utils import Database

from rlhp.envs import spaces
from rlhp.errors import InputError
from rlhp.recordings.readers import lerobot_rows
from rlhp.storage import catalog, clips, environment, episodes
from rlhp.storage.catalog import Dataset, EpisodeName, Known, RecordedEpisode
from rlhp.storage.folder import RunFolder
from rlhp.types import Clip, Episodes
from rlhp.video import reader
from rlhp.video.ffmpeg import Unreadable

OBSERVED = "observation"  # the camera of episodes whose whole observation is an image


class Lost(InputError):
    """A data set is not where it was, or not what it was."""


@dataclass(frozen=True)
class Entry:
    episode: RecordedEpisode
    name: EpisodeName  # unique in the run
    dataset: Dataset | None
    stored: int | None = None  # its clip, if the run stores it
    terminated: bool = False
    beside: Dataset | None = None  # where its video is, if not with its rows


def listed(found: Episodes) -> list[RecordedEpisode]:
    """Those of an episode file."""
    keys = catalog.distinct(map(clips.digest, found.clips))
    return [
        RecordedEpisode(next(keys), int(name), len(clip)) for name, clip in zip(found.numbers, found.clips, strict=True)
    ]


def steps_of(dataset: Dataset, episode: RecordedEpisode, rows: lerobot_rows.RowReader) -> Clip | None:
    """None if its rows are no longer what was imported. A video alone has steps with nothing in them."""
    nothing = np.empty((episode.steps + 1, 0), np.float32)
    clip: Clip | None = Clip(nothing, nothing[1:])
    if episode.rows is not None and (dataset.columns.observations or dataset.columns.actions or dataset.columns.reward):
        clip = rows.clip(episode.rows, int(episode.name)) if Path(dataset.root, episode.rows).is_file() else None
        if clip is None or not episode.key.startswith(lerobot_rows.mark(clip)):
            return None
    return clip and replace(clip, excerpt=episode.excerpt())


def usable_datasets(db: Database) -> tuple[list[Dataset], list[Dataset]]:
    """Those to rank, and those whose folder is missing while the run can go on with others."""
    listed = list(catalog.datasets(db).values())
    absent = [one for one in listed if not Path(one.root).is_dir()]
    present = [one for one in listed if one not in absent]
    return (present, absent) if any(one.has_pictures for one in present) else (listed, [])


class Recorded:
    """Any thread may use it, each with a connection of its own."""

    def __init__(self, folder: RunFolder, db: Database, cameras: Sequence[str] = ()) -> None:
        self._folder, self.version = folder, catalog.version(db)
        self.datasets, self.absent = usable_datasets(db)
        self._rows = {one.root: lerobot_rows.RowReader(Path(one.root), one.columns) for one in self.datasets}
        self.entries = {entry.episode.key: entry for entry in _uniquely_named(self._entries(db))}
        stored = environment.stored_spaces(db)
        self.spaces = (spaces.from_json(stored.json[0]), spaces.from_json(stored.json[1])) if stored else None
        self._images = {key or OBSERVED: key for key in spaces.images_in(self.spaces[0])} if self.spaces else {}
        self._chosen: Sequence[str] = ()
        found = list(dict.fromkeys(camera for entry in self.entries.values() for camera in self.cameras_of(entry)))
        if unknown := [camera for camera in cameras if camera not in found]:
            raise InputError(
                f"There is no camera {unknown[0]!r}. dataset.cameras can have: {', '.join(found) or 'none'}."
            )
        self.cameras = self._chosen = list(dict.fromkeys(cameras)) or found

    def _entries(self, db: Database) -> Iterator[Entry]:
        beside = {one.key: (one, at) for at in self.datasets if at.kind == "beside" for one in at.episodes}
        for collection in episodes.outlines(db):
            for key, one in zip(catalog.distinct(one.digest for one in collection), collection, strict=True):
                episode, videos = beside.get(key, (RecordedEpisode(key, one.number, one.steps), None))
                yield Entry(episode, episode.name, None, one.clip, one.terminated, videos)
        for dataset in (one for one in self.datasets if one.kind != "beside"):
            for episode in dataset.episodes:
                filmed, videos = (episode, None) if episode.videos else beside.get(episode.key, (episode, None))
                yield Entry(replace(episode, videos=filmed.videos), episode.name, dataset, beside=videos)

    def is_outdated(self, db: Database) -> bool:
        """By an import, or by a folder that is back."""
        return catalog.version(db) != self.version or any(Path(one.root).is_dir() for one in self.absent)

    def note_listed(self, db: Database) -> None:
        listed = {key: Known(one.name, one.episode.steps, one.episode.digest) for key, one in self.entries.items()}
        catalog.note_listed(db, listed)

    @property
    def is_ambiguous(self) -> bool:
        """Whether a name that one episode goes by was another's too, in its own file or folder."""
        names = {entry.name for entry in self.entries.values()}
        return any(entry.name != entry.episode.name and entry.episode.name in names for entry in self.entries.values())

    def cameras_of(self, entry: Entry) -> list[str]:
        """Video files, where there are any, are what people see."""
        in_rows = entry.dataset.columns.images if entry.dataset else ()
        found = list(entry.episode.videos or in_rows or (self._images if entry.stored else ()))
        return [camera for camera in self._chosen if camera in found] if self._chosen else found

    def fps(self, entry: Entry) -> float | None:
        return next((span.fps for span in entry.episode.videos.values()), entry.dataset.fps if entry.dataset else None)

    def require_present(self, datasets: Iterable[Dataset | None]) -> None:
        for dataset in filter(None, datasets):
            if not Path(dataset.root).is_dir():
                raise self._lost(dataset, "is not there any more")

    def require_showable(self) -> None:
        if not self.cameras:
            run = shlex.quote(str(self._folder.path))
            raise InputError(
                f"These episodes have no video for people to watch. Bring in a folder of their videos with: "
                f"rlhp import {run} FOLDER\nOr, to train an agent, run: rlhp train {run} --env ID"
            )

    def _lost(self, dataset: Dataset, how: str) -> Lost:
        where = f"hf://datasets/{dataset.repo}" if dataset.repo else "FOLDER"
        return Lost(
            f"The data set {dataset.root} {how}. Every label is safe. To point the run to it again, run: "
            f"rlhp import {shlex.quote(str(self._folder.path))} {where}"
        )

    def clip(self, db: Database, entry: Entry) -> Clip:
        """The whole episode."""
        if entry.stored:
            clip = clips.load_whole(db, entry.stored)
            return replace(clip, terminated=entry.terminated, excerpt=entry.episode.excerpt())
        assert entry.dataset
        if found := steps_of(entry.dataset, entry.episode, self._rows[entry.dataset.root]):
            return found
        self.require_present([entry.dataset])
        raise self._lost(entry.dataset, f"has changed since it was imported, in episode {entry.name}")

    def loaders(self, db: Database) -> dict[EpisodeName, Callable[[], Clip]]:
        return {entry.name: functools.partial(self.clip, db, entry) for entry in self.entries.values()}

    def global_indices(self, entry: Entry) -> np.ndarray:
        """LeRobot's `index` of each step, or nothing."""
        if not (entry.dataset and entry.episode.rows):
            return np.empty(0)
        return self._rows[entry.dataset.root].bookkeeping(entry.episode.rows, int(entry.episode.name), "index")

    def own_term(self, db: Database, entry: Entry, name: str) -> np.ndarray | None:
        """Its values in the episode's own file."""
        if entry.stored:
            return clips.load_clip(db, entry.stored).terms.get(name)
        if not (entry.dataset and entry.episode.rows and Path(entry.dataset.root, entry.episode.rows).is_file()):
            return None
        return self._rows[entry.dataset.root].term(entry.episode.rows, int(entry.episode.name), name)

    def footage(self, entry: Entry) -> dict[str, reader.Footage]:
        """Its video files, by camera."""
        if not entry.episode.videos or (dataset := entry.beside or entry.dataset) is None:
            return {}
        self.require_present([dataset])
        spans, own_times = entry.episode.videos, dataset.kind != "lerobot"
        return {one: reader.Footage(Path(dataset.root), spans[one], own_times) for one in self.cameras_of(entry)}

    def pictures(self, db: Database, entry: Entry, camera: str) -> Sequence[Callable[[], np.ndarray]]:
        """A way to get each frame, as RGB, from a camera that is no video file."""
        if entry.stored:
            return self.observed(clips.load_clip(db, entry.stored))[camera]
        assert entry.dataset and entry.episode.rows
        self.clip(db, entry)
        stored = self._rows[entry.dataset.root].pictures(entry.episode.rows, int(entry.episode.name), camera)
        return [functools.partial(_decoded, one) for one in stored]

    def observed(self, clip: Clip) -> dict[str, Sequence[Callable[[], np.ndarray]]]:
        """The same for the images among a clip's observations, by camera."""
        assert self.spaces
        return {
            camera: [
                functools.partial(_as_rgb, one, spaces.parts(self.spaces[0])[key])
                for one in (clip.observations if key is None else clip.observations[key])
            ]
            for camera, key in self._images.items()
        }

    def sample(self, db: Database, entry: Entry, camera: str, *, most: int, side: int) -> reader.Sample:
        if camera in entry.episode.videos:
            return reader.sample(self.footage(entry)[camera], most=most, side=side)
        return squares(self.pictures(db, entry, camera), most=most, side=side)


def squares(pictures: Sequence[Callable[[], np.ndarray]], *, most: int, side: int) -> reader.Sample:
    numbers = reader.every_nth(len(pictures), most)
    resized = (Image.fromarray(pictures[at]()).resize((side, side), Image.Resampling.BOX) for at in numbers)
    return reader.Sample(numbers, np.stack(list(map(np.asarray, resized))))


def _decoded(picture: bytes) -> np.ndarray:
    with contextlib.suppress(OSError, ValueError, TypeError, Image.DecompressionBombError):
        return np.asarray(Image.open(io.BytesIO(picture), formats=["PNG", "JPEG"]).convert("RGB"))
    raise Unreadable("a picture in its rows is damaged")


def _as_rgb(image: np.ndarray, space: spaces.Space) -> np.ndarray:
    """Of a stack of frames, the newest."""
    rows = max(range(image.ndim - 1), key=lambda axis: min(image.shape[axis : axis + 2]))
    planes = np.moveaxis(image, (rows, rows + 1), (0, 1))
    planes, (low, span) = planes.reshape(*planes.shape[:2], -1), spaces.pixel_range(space)
    rgba = image.shape[2:] == (4,) and rows == 0
    planes = planes[..., :3] if rgba else planes[..., -1:].repeat(3, 2) if planes.shape[2] % 3 else planes[..., -3:]
    return ((planes.astype(np.float32) - low) * (255 / span)).round().astype(np.uint8)


def _uniquely_named(found: Iterable[Entry]) -> Iterator[Entry]:
    """Each episode once. If two share a name, those in folders go by their folder's too, and others get a number."""
    entries = {entry.episode.key: entry for entry in found}.values()
    clash, taken = len({str(entry.name) for entry in entries}) < len(entries), set()
    for entry in entries:
        in_folder = entry.dataset if clash and not entry.stored else None
        name = stem = f"{Path(in_folder.root).name}/{entry.name}" if in_folder else entry.name
        copy = 1
        while str(name) in taken:
            name = f"{stem} ({(copy := copy + 1)})"
        taken.add(str(name))
        yield replace(entry, name=name)
