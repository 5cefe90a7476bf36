"""What an encoder made of recorded episodes' frames, which is slow to work out again."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from sqlite_utils import Database

from rlhp.storage import clips
from rlhp.storage.database import get_meta, set_meta, transaction, write_in_turns

FeatureRow = tuple[str, str, str, bytes]  # episode, encoder, camera, arrays
# In place of an encoder, for the values of a term. Its name is then in place of the camera.
FROM_TABLE, FROM_COLUMN = "a table of terms", "a column"


@dataclass(frozen=True)
class FrameFeatures:
    frames: np.ndarray  # (K,): the numbers of those that were read, rising
    values: np.ndarray  # (K, features)
    lasts: np.ndarray | None = None  # (K,): the seconds that each stands for, if a video's frames come unevenly

    def packed(self) -> bytes:
        return clips.pack({name: array for name, array in vars(self).items() if array is not None})


def store(db: Database, episode: str, encoder: str, found: Mapping[str, FrameFeatures]) -> None:
    rows = [(episode, encoder, camera, one.packed()) for camera, one in found.items()]
    with transaction(db):
        db.conn.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?, ?)", rows)


def load(db: Database, episode: str, encoder: str) -> dict[str, FrameFeatures]:
    """By camera."""
    found = db.execute("SELECT camera, arrays FROM features WHERE episode = ? AND encoder = ?", [episode, encoder])
    return {camera: FrameFeatures(**clips.unpack(blob)) for camera, blob in found.fetchall()}


def any_stored(db: Database) -> bool:
    return bool(db.execute("SELECT 1 FROM features LIMIT 1").fetchall())


def rows_of(db: Database, episodes: Iterable[str] | None = None) -> Iterator[FeatureRow]:
    if episodes is None:
        episodes = [one for (one,) in db.execute("SELECT DISTINCT episode FROM features").fetchall()]
    for episode in episodes:
        yield from db.execute("SELECT * FROM features WHERE episode = ?", [episode]).fetchall()


def add_rows(db: Database, rows: Iterable[FeatureRow]) -> None:
    def add(row: FeatureRow) -> None:
        is_term = row[1] == FROM_TABLE  # a table may be corrected, and imported again
        db.execute(f"INSERT OR {'REPLACE' if is_term else 'IGNORE'} INTO features VALUES (?, ?, ?, ?)", row)
        if is_term:
            set_meta(db, "term tables", get_meta(db, "term tables", 0) + 1)

    write_in_turns(db, rows, add)
