"""Whole episodes that came from a file or an expert, and the automatic pairs made from them."""

import functools
import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sqlite_utils import Database

from rlhp.storage import clips
from rlhp.storage.database import get_meta, insert, scalar, set_meta, transaction
from rlhp.types import Clip, Episodes, LazyList


def digest_of(found: Episodes) -> str:
    return hashlib.blake2b(" ".join(map(clips.digest, found.clips)).encode(), digest_size=16).hexdigest()


def add_collection(db: Database, found: Episodes) -> tuple[int, bool]:
    """Store a file's episodes, unless the run has them. Returns their id, and whether they are new."""
    digest = digest_of(found)
    if known := scalar(db, "SELECT id FROM collections WHERE digest = ?", [digest]):
        own = db.execute("SELECT clip FROM episodes WHERE collection = ? ORDER BY clip", [known]).fetchall()
        for (clip_id,), clip in zip(own, found.clips, strict=True):
            if clip.terms:  # which the digest leaves out
                with transaction(db):
                    clips.replace_steps(db, clip_id, clip)
                    set_meta(db, "term tables", get_meta(db, "term tables", 0) + 1)
        return known, False
    stored = clips.add_many(db, found.clips)
    with transaction(db):
        collection = insert(db, "collections", digest=digest, about=json.dumps(found.about))
        numbered = zip(map(int, found.numbers), stored, strict=True)
        db.table("episodes").insert_all({"collection": collection, "number": at, "clip": clip} for at, clip in numbered)
    return collection, True


def _collection(db: Database, collection: int) -> Episodes:
    listed = db.execute("SELECT number, clip FROM episodes WHERE collection = ? ORDER BY clip", [collection]).fetchall()
    found = LazyList(functools.partial(clips.load_whole, db), [clip for _, clip in listed])
    about = json.loads(scalar(db, "SELECT about FROM collections WHERE id = ?", [collection]))
    return Episodes.described(found, about, [number for number, _ in listed])


def collections(db: Database) -> Iterator[Episodes]:
    """Their clips are read from `db` as they are needed."""
    return (_collection(db, one) for (one,) in db.execute("SELECT id FROM collections ORDER BY id").fetchall())


@dataclass(frozen=True)
class Outline:
    number: int
    clip: int
    digest: str
    steps: int
    terminated: bool  # as `Episodes.with_endings` takes it


def outlines(db: Database) -> Iterator[list[Outline]]:
    """Of each collection's episodes, without reading their arrays."""
    sql = """SELECT number, clip, digest, steps, terminated FROM episodes JOIN clips ON id = clip
             WHERE collection = ? ORDER BY clip"""
    for collection, about in db.execute("SELECT id, about FROM collections ORDER BY id").fetchall():
        found = db.execute(sql, [collection]).fetchall()
        limit = math.inf if json.loads(about)["exact_endings"] else max(row[3] for row in found)
        yield [
            Outline(at, clip, digest, steps, bool(ends) and steps < limit) for at, clip, digest, steps, ends in found
        ]


def set_demonstrations(db: Database, found: Episodes) -> None:
    """The run keeps a copy, so that it resumes without the file."""
    with transaction(db):
        collection, _ = add_collection(db, found)
        if get_meta(db, "demonstrations") != collection:
            set_meta(db, "demonstrations", collection)
            set_automatic_pairs(db, ())


def demonstrations(db: Database) -> Episodes | None:
    collection = get_meta(db, "demonstrations")
    return None if collection is None else _collection(db, collection).loaded()


def set_automatic_pairs(db: Database, pairs: Iterable[tuple[Clip, Clip]]) -> None:
    """Each is (better, worse). They are nobody's labels, so they may be replaced."""
    with transaction(db):
        before = automatic_pairs(db)
        db.table("automatic_pairs").delete_where()
        for clip in {clip for pair in before for clip in pair}:
            clips.delete_if_unused(db, clip)
        for pair in pairs:
            better, worse = (clips.add_clip(db, clip, round_number=None) for clip in pair)
            insert(db, "automatic_pairs", better=better, worse=worse)


def automatic_pairs(db: Database) -> list[tuple[int, int]]:
    return db.execute("SELECT better, worse FROM automatic_pairs ORDER BY rowid").fetchall()
