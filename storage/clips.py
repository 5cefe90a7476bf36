"""Clips in the database, as pickle-free npz."""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from sqlite_utils import Database

from rlhp.storage.database import insert, scalar, transaction
from rlhp.types import Clip, Observations, Replay

COMPRESS_ABOVE_BYTES = 100_000  # images shrink a great deal; small arrays of floats do not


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


def digest(clip: Clip) -> str:
    content = hashlib.blake2b(bytes([clip.terminated]), digest_size=16)
    for name, array in _arrays(clip).items():
        content.update(f"{name} {array.dtype.str} {array.shape}".encode())
        content.update(array.tobytes())
    return content.hexdigest()


def add_clip(db: Database, clip: Clip, *, round_number: int | None) -> int:
    replay, rewards = clip.replay, clip.true_rewards
    return insert(
        db,
        "clips",
        round=round_number,
        steps=len(clip),
        terminated=bool(clip.terminated),
        digest=digest(clip),
        true_rewards=None if rewards is None else np.asarray(rewards, "<f8").tobytes(),
        replay=replay and pack({"seed": np.asarray(replay.seed), "lead_actions": replay.lead_actions}),
        arrays=pack(_arrays(clip)),
    )


def exists(db: Database, clip_id: int) -> bool:
    return bool(scalar(db, "SELECT 1 FROM clips WHERE id = ?", [clip_id]))


def outline(db: Database, clip_id: int) -> tuple[int, bool]:
    """A clip's steps and whether it ends its episode, without reading its arrays."""
    steps, terminated = db.execute("SELECT steps, terminated FROM clips WHERE id = ?", [clip_id]).fetchall()[0]
    return steps, bool(terminated)


def can_be_filmed(db: Database, clip_id: int) -> bool:
    return bool(scalar(db, "SELECT replay IS NOT NULL FROM clips WHERE id = ?", [clip_id]))


def load_clip(db: Database, clip_id: int) -> Clip:
    """The steps alone, which is all that learning may see. Raises KeyError for an unknown id."""
    found = db.execute("SELECT terminated, arrays FROM clips WHERE id = ?", [clip_id]).fetchall()
    if not found:
        raise KeyError(clip_id)
    terminated, arrays = bool(found[0][0]), unpack(found[0][1])
    return Clip(gather("observations", arrays), arrays["actions"], terminated)


def load_whole(db: Database, clip_id: int) -> Clip:
    """With the true rewards and the way to replay it: for a teacher, the renderer, or a copy."""
    return replace(load_clip(db, clip_id), true_rewards=load_true_rewards(db, clip_id), replay=load_replay(db, clip_id))


def load_true_rewards(db: Database, clip_id: int) -> np.ndarray | None:
    blob = scalar(db, "SELECT true_rewards FROM clips WHERE id = ?", [clip_id])
    return None if blob is None else np.frombuffer(blob, "<f8")


def load_replay(db: Database, clip_id: int) -> Replay | None:
    blob = scalar(db, "SELECT replay FROM clips WHERE id = ?", [clip_id])
    if blob is None:
        return None
    arrays = unpack(blob)
    return Replay(int(arrays["seed"]), arrays["lead_actions"])


def delete_if_unused(db: Database, clip_id: int) -> bool:
    with transaction(db):
        cursor = db.execute(
            """DELETE FROM clips WHERE id = :id
               AND NOT EXISTS (SELECT 1 FROM queries WHERE left_clip = :id OR right_clip = :id)
               AND NOT EXISTS (SELECT 1 FROM rounds WHERE showcase = :id)
               AND NOT EXISTS (SELECT 1 FROM episodes WHERE clip = :id)
               AND NOT EXISTS (SELECT 1 FROM automatic_pairs WHERE :id IN (better, worse))""",
            {"id": clip_id},
        )
    return cursor.rowcount > 0
