"""Clips in the database, as pickle-free npz."""

import hashlib
import io
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from sqlite_utils import Database

from rlhp.storage.database import insert, scalar, transaction, write_in_turns
from rlhp.types import Clip, Excerpt, Observations, Replay, prefixed, under

COMPRESS_ABOVE_BYTES = 100_000  # images shrink a great deal; small arrays of floats do not
BATCH_BYTES = 2**24
DIGEST_LENGTH = 32


def pack(arrays: Mapping[str, np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    large = sum(array.nbytes for array in arrays.values()) > COMPRESS_ABOVE_BYTES
    (np.savez_compressed if large else np.savez)(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack(blob: bytes) -> dict[str, np.ndarray]:
    with np.load(io.BytesIO(blob), allow_pickle=False) as arrays:
        return dict(arrays)


def spread(name: str, observations: Observations) -> dict[str, np.ndarray]:
    """Observations as named arrays: `name`, or `name/key` for each key of a Dict."""
    if isinstance(observations, dict):
        return {f"{name}/{key}": value for key, value in sorted(observations.items())}
    return {name: observations}


def gather(name: str, arrays: Mapping[str, np.ndarray]) -> Observations:
    """The inverse of `spread`."""
    if name in arrays:
        return arrays[name]
    return {key.removeprefix(f"{name}/"): arrays[key] for key in arrays if key.startswith(f"{name}/")}


def _arrays(clip: Clip) -> dict[str, np.ndarray]:
    return spread("observations", clip.observations) | {"actions": clip.actions}


def pack_steps(clip: Clip) -> bytes:
    """The digest leaves the terms out, since a run may come to want others of the same clip."""
    return pack(_arrays(clip) | prefixed("terms", clip.terms))


def unpack_steps(blob: bytes, *, terminated: bool) -> Clip:
    arrays = unpack(blob)
    return Clip(gather("observations", arrays), arrays["actions"], terminated, terms=under("terms", arrays))


def digest(clip: Clip) -> str:
    """Of its arrays. Those may not tell one recorded episode's clip from another's, so its place counts too, unless
    the episode is itself known by the digest of its arrays."""
    content = hashlib.blake2b(bytes([clip.terminated]), digest_size=DIGEST_LENGTH // 2)
    if clip.excerpt and len(clip.excerpt.episode) != DIGEST_LENGTH:
        content.update(f"{clip.excerpt.episode} {clip.excerpt.start}".encode())
    for name, array in _arrays(clip).items():
        content.update(f"{name} {array.dtype.str} {array.shape}".encode())
        content.update(array.tobytes())
    return content.hexdigest()


def _row(clip: Clip) -> dict[str, Any]:
    replay, rewards = clip.replay, clip.true_rewards
    return {
        "steps": len(clip),
        "terminated": bool(clip.terminated),
        "digest": digest(clip),
        "true_rewards": None if rewards is None else np.asarray(rewards, "<f8").tobytes(),
        "replay": replay and pack({"seed": np.asarray(replay.seed), "lead_actions": replay.lead_actions}),
        "excerpt": clip.excerpt and json.dumps(asdict(clip.excerpt)),
        "arrays": pack_steps(clip),
    }


def add_clip(db: Database, clip: Clip, *, round_number: int | None) -> int:
    """One that repeats a replayed clip is known as that is."""
    known = known_as(db, own := (row := _row(clip)).pop("digest"))
    return insert(db, "clips", round=round_number, digest=known, new_digest=None if known == own else own, **row)


def add_many(db: Database, imported: Iterable[Clip]) -> list[int]:
    """Each is compressed before the write lock is taken, which is then held for a few megabytes at a time."""
    ids: list[int] = []
    waiting = map(_row, imported)
    while True:
        batch, size = [], 0
        while size < BATCH_BYTES and (row := next(waiting, None)):
            batch.append(row)
            size += len(row["arrays"])
        if not batch:
            return ids
        write_in_turns(db, batch, lambda row: ids.append(insert(db, "clips", **row)))


def with_digest(db: Database, wanted: str) -> int | None:
    return scalar(db, "SELECT min(id) FROM clips WHERE digest = ?", [wanted])


def known_as(db: Database, own: str) -> str:
    """The digest that the run knows a clip by: that of its first observations, if it has been given others since."""
    return scalar(db, "SELECT digest FROM clips WHERE new_digest = ?", [own]) or own


def replace_steps(db: Database, clip_id: int, clip: Clip) -> None:
    """With the same steps, as they are observed now. Its digest stays, since remote copies know its labels by that."""
    row = _row(clip)
    sql = "UPDATE clips SET arrays = ?1, true_rewards = ?2, new_digest = nullif(?3, digest) WHERE id = ?4"
    db.execute(sql, [row["arrays"], row["true_rewards"], row["digest"], clip_id])


KEPT_QUERIES = " UNION ".join(f"SELECT query_id FROM {table}" for table in ("labels", "responses", "study_pairs"))


def answered(db: Database) -> list[int]:
    """Those that a label, a mark, a study or an automatic pair refers to, whether it counts or not."""
    sql = f"""WITH asked AS (SELECT * FROM queries WHERE id IN ({KEPT_QUERIES}))
             SELECT left_clip FROM asked UNION SELECT right_clip FROM asked UNION SELECT clip FROM marks
             UNION SELECT better FROM automatic_pairs UNION SELECT worse FROM automatic_pairs ORDER BY 1"""
    return [clip for (clip,) in db.execute(sql).fetchall()]


def every(db: Database) -> list[int]:
    return [clip for (clip,) in db.execute("SELECT id FROM clips ORDER BY id").fetchall()]


def digest_of(db: Database, clip_id: int) -> str | None:
    return scalar(db, "SELECT digest FROM clips WHERE id = ?", [clip_id])


def digests_of(db: Database, left: int, right: int) -> tuple[str, str]:
    sql = "SELECT (SELECT digest FROM clips WHERE id = ?), (SELECT digest FROM clips WHERE id = ?)"
    return db.execute(sql, [left, right]).fetchall()[0]


def exists(db: Database, clip_id: int) -> bool:
    return bool(scalar(db, "SELECT 1 FROM clips WHERE id = ?", [clip_id]))


def outline(db: Database, clip_id: int) -> tuple[int, bool]:
    """A clip's steps and whether it ends its episode, without reading its arrays."""
    steps, terminated = db.execute("SELECT steps, terminated FROM clips WHERE id = ?", [clip_id]).fetchall()[0]
    return steps, bool(terminated)


def round_of(db: Database, clip_id: int) -> int | None:
    """The rounds that its agent had trained. None if it was imported."""
    return scalar(db, "SELECT round FROM clips WHERE id = ?", [clip_id])


def can_be_filmed(db: Database, clip_id: int) -> bool:
    """By replaying it, or from its recorded episode's video."""
    sql = "SELECT coalesce(replay, excerpt) IS NOT NULL OR id IN (SELECT clip FROM episodes) FROM clips WHERE id = ?"
    return bool(scalar(db, sql, [clip_id]))


def recorded_after(db: Database, clip_id: int) -> list[int]:
    """The run's own clips that can be replayed, oldest first."""
    sql = "SELECT id FROM clips WHERE id > ? AND round IS NOT NULL AND replay IS NOT NULL ORDER BY id"
    return [one for (one,) in db.execute(sql, [clip_id]).fetchall()]


def load_clip(db: Database, clip_id: int) -> Clip:
    """The steps alone, which is all that learning may see. Raises KeyError for an unknown id."""
    found = db.execute("SELECT terminated, arrays FROM clips WHERE id = ?", [clip_id]).fetchall()
    if not found:
        raise KeyError(clip_id)
    return unpack_steps(found[0][1], terminated=bool(found[0][0]))


def load_whole(db: Database, clip_id: int) -> Clip:
    """With the true rewards and the way to replay it: for a teacher, the renderer, or a copy."""
    clip, rewards = load_clip(db, clip_id), load_true_rewards(db, clip_id)
    return replace(clip, true_rewards=rewards, replay=load_replay(db, clip_id), excerpt=load_excerpt(db, clip_id))


def load_excerpt(db: Database, clip_id: int) -> Excerpt | None:
    stored = scalar(db, "SELECT excerpt FROM clips WHERE id = ?", [clip_id])
    return stored and Excerpt(**json.loads(stored))


def add_excerpt(db: Database, clip: Clip) -> int:
    """A recorded episode is in many pairs, and is stored and cut once."""
    if (known := with_digest(db, digest(clip))) is None:
        return add_clip(db, clip, round_number=0)
    assert clip.excerpt
    with transaction(db):
        sql = "UPDATE clips SET excerpt = coalesce(excerpt, ?) WHERE id = ?"
        db.execute(sql, [json.dumps(asdict(clip.excerpt)), known])
    return known


def load_true_rewards(db: Database, clip_id: int) -> np.ndarray | None:
    blob = scalar(db, "SELECT true_rewards FROM clips WHERE id = ?", [clip_id])
    return None if blob is None else np.frombuffer(blob, "<f8")


def load_replay(db: Database, clip_id: int) -> Replay | None:
    blob = scalar(db, "SELECT replay FROM clips WHERE id = ?", [clip_id])
    if blob is None:
        return None
    arrays = unpack(blob)
    return Replay(int(arrays["seed"]), arrays["lead_actions"])


_UNUSED = """NOT EXISTS (SELECT 1 FROM queries WHERE left_clip = clips.id OR right_clip = clips.id)
    AND NOT EXISTS (SELECT 1 FROM rounds WHERE showcase = clips.id)
    AND NOT EXISTS (SELECT 1 FROM episodes WHERE clip = clips.id)
    AND NOT EXISTS (SELECT 1 FROM marks WHERE clip = clips.id)
    AND NOT EXISTS (SELECT 1 FROM opened WHERE clip = clips.id)
    AND NOT EXISTS (SELECT 1 FROM starts WHERE clip = clips.id)
    AND NOT EXISTS (SELECT 1 FROM stock WHERE clip = clips.id)
    AND NOT EXISTS (SELECT 1 FROM automatic_pairs WHERE clips.id IN (better, worse))"""


def delete_if_unused(db: Database, clip_id: int) -> None:
    with transaction(db):
        db.execute(f"DELETE FROM clips WHERE id = ? AND {_UNUSED}", [clip_id])


def delete_unused_imports(db: Database) -> None:
    """Those of an import that was killed, or that failed."""
    for (clip_id,) in db.execute(f"SELECT id FROM clips WHERE round IS NULL AND {_UNUSED}").fetchall():
        delete_if_unused(db, clip_id)


def episodes_of(db: Database) -> set[str]:
    """The keys of the recorded episodes that clips were cut from."""
    sql = "SELECT DISTINCT json_extract(excerpt, '$.episode') FROM clips WHERE excerpt IS NOT NULL"
    return {key for (key,) in db.execute(sql).fetchall()}
