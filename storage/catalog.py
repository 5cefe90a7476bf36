"""The recorded episodes that a run ranks. A data set stays where it is: the run holds only its index."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import TypeAdapter
from sqlite_utils import Database

from rlhp.storage.database import get_meta, insert, scalar, set_meta, transaction
from rlhp.types import Excerpt

EpisodeName = int | str


@dataclass(frozen=True)
class VideoSpan:
    """One camera's frames of one episode."""

    path: str  # within the data set's folder
    size: int  # of the file, by which a change is noticed
    frames: int
    fps: float
    seconds: float = 0  # where it starts in the file


@dataclass(frozen=True)
class RecordedEpisode:
    key: str  # from its content, so that it stays the same when a data set is moved or renumbered
    name: EpisodeName
    steps: int
    task: str = ""
    rows: str | None = None  # its Parquet file
    videos: dict[str, VideoSpan] = field(default_factory=dict)  # by camera
    digest: str = ""  # of all its content. The key may be of less, such as rows that no other episode has

    def excerpt(self) -> Excerpt:
        return Excerpt(self.key, 0, self.task)


@dataclass(frozen=True)
class Columns:
    """Those of a LeRobot data set that rlhp reads."""

    observations: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()
    reward: str | None = None
    images: tuple[str, ...] = ()  # cameras whose frames are in the rows


@dataclass(frozen=True)
class PassedOver:
    """Things of one kind that an import left out, or doubted."""

    noun: str
    trouble: str
    count: int
    names: str  # the first of them


@dataclass(frozen=True)
class Dataset:
    kind: Literal["lerobot", "videos", "beside"]  # "beside": videos of episodes that came from elsewhere
    root: str
    episodes: tuple[RecordedEpisode, ...]
    version: str | None = None
    repo: str | None = None  # on the Hub
    fps: float | None = None
    columns: Columns = Columns()
    passed_over: tuple[PassedOver, ...] = ()

    @property
    def keys(self) -> set[str]:
        return {episode.key for episode in self.episodes}

    @property
    def has_pictures(self) -> bool:
        return bool(self.columns.images) or any(episode.videos for episode in self.episodes)


DATASET = TypeAdapter(Dataset)


def distinct(digests: Iterable[str]) -> Iterator[str]:
    """Keys for episodes with these digests. One that repeats another's content is still an episode of its own."""
    seen: Counter[str] = Counter()
    for digest in digests:
        yield f"{digest}{seen[digest]:x}" if seen[digest] else digest
        seen[digest] += 1


def digest_of(*parts: bytes) -> str:
    """Shorter than a clip's, so that the two are never confused."""
    return hashlib.blake2b(b"".join(parts), digest_size=12).hexdigest()


def datasets(db: Database) -> dict[int, Dataset]:
    found = db.execute("SELECT id, content FROM datasets ORDER BY id").fetchall()
    return {number: DATASET.validate_json(content) for number, content in found}


def version(db: Database) -> list[int | None]:
    """Changes whenever the episodes do."""
    newest = db.execute("SELECT (SELECT max(id) FROM datasets), (SELECT max(id) FROM collections)").fetchall()[0]
    return [*newest, *filter(None, [any(newest) and get_meta(db, "term tables")])]


@dataclass(frozen=True)
class DatasetChange:
    dataset: Dataset
    new: int  # episodes
    gone: int
    replaced: list[str]  # the other folders whose place it takes


def _succeeds(found: Dataset, earlier: Dataset) -> bool:
    """Whether it is the earlier one after an edit or a move, or a copy with more or fewer episodes."""
    shared = found.keys & earlier.keys if (found.kind == "beside") == (earlier.kind == "beside") else set()
    moved = shared and not Path(earlier.root).is_dir()
    return found.root == earlier.root or bool(moved) or shared in (found.keys, earlier.keys)


def has_own_copy(db: Database, found: Dataset) -> bool:
    return any(_succeeds(found, one) and Path(one.root).is_dir() for one in datasets(db).values())


def add_dataset(db: Database, found: Dataset, *, anew: bool = False) -> DatasetChange:
    """`anew` changes the version even if nothing else has changed."""
    with transaction(db):
        stored = datasets(db)
        same = {at: one for at, one in stored.items() if _succeeds(found, one)}
        for one in same.values():
            found = _with_spoiled_videos(found, one)
        if list(same.values()) == [found] and not anew:
            return DatasetChange(found, 0, 0, [])
        before = {episode.key: episode for one in same.values() for episode in one.episodes}
        for episode in found.episodes:
            for camera, span in before[episode.key].videos.items() if episode.key in before else ():
                if replace(episode.videos.get(camera, span), path=span.path) != span:
                    db.table("features").delete_where("episode = ? AND camera = ?", [episode.key, camera])
        for number in same:
            db.table("datasets").delete_where("id = ?", [number])
        insert(db, "datasets", content=DATASET.dump_json(found).decode())
    others = {key for at, one in stored.items() if at not in same for key in one.keys}
    new, gone = found.keys - set(before) - others, set(before) - found.keys - others
    return DatasetChange(found, len(new), len(gone), [one.root for one in same.values() if one.root != found.root])


def remove_dataset(db: Database, root: str) -> None:
    """Its labels stay. The others are stored anew, which changes the version."""
    with transaction(db):
        others = [one for one in datasets(db).values() if one.root != root]
        db.table("datasets").delete_where()
        for one in others:
            insert(db, "datasets", content=DATASET.dump_json(one).decode())


def _with_spoiled_videos(found: Dataset, earlier: Dataset) -> Dataset:
    """A video that is still there, but can no longer be read, takes nothing away from the run."""
    episodes = {one.key: one for one in found.episodes}
    readable = {span.path for one in found.episodes for span in one.videos.values()}
    for place, one in enumerate(earlier.episodes if earlier.root == found.root else ()):
        spoiled = {
            camera: span
            for camera, span in one.videos.items()
            if span.path not in readable and Path(found.root, span.path).exists()
        }
        if spoiled and one.key in episodes:
            episodes[one.key] = replace(episodes[one.key], videos=episodes[one.key].videos | spoiled)
        elif spoiled and found.kind != "lerobot":
            listed = list(episodes.items())
            episodes = dict([*listed[:place], (one.key, one), *listed[place:]])
    return replace(found, episodes=tuple(episodes.values()))


class Known(NamedTuple):
    name: EpisodeName
    steps: int
    digest: str
    batch: int = 0


def known(db: Database) -> dict[str, Known]:
    """Every episode that the run has ever listed, by its key."""
    found = db.execute("SELECT key, name, steps, digest, batch FROM known_episodes").fetchall()
    return {key: Known(json.loads(name), *rest) for key, name, *rest in found}


def name_of(db: Database, key: str) -> EpisodeName | None:
    """None if the run has never listed it."""
    return json.loads(scalar(db, "SELECT name FROM known_episodes WHERE key = ?", [key]) or "null")


def note_listed(db: Database, listed: Mapping[str, Known]) -> None:
    """Those that the run ranks now."""
    with transaction(db):
        before = known(db)
        batch = max((one.batch + 1 for one in before.values()), default=0)
        now = {key: one._replace(batch=before[key].batch if key in before else batch) for key, one in listed.items()}
        changed = [(key, json.dumps(one.name), *one[1:]) for key, one in now.items() if one != before.get(key)]
        db.conn.executemany("INSERT OR REPLACE INTO known_episodes VALUES (?, ?, ?, ?, ?)", changed)
        if size(db) != len(listed):
            set_meta(db, "episodes to rank", len(listed))


def size(db: Database) -> int:
    """The number of episodes that the run ranks."""
    return int(get_meta(db, "episodes to rank", 0))
