"""Files of episodes: each kind told apart by its content, and read into the same record."""

import contextlib
import json
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
from pydantic import TypeAdapter

from rlhp.envs import spaces
from rlhp.errors import InputError
from rlhp.exchange import archives, minari_sets, pickles
from rlhp.exchange.spool import KEPT_BYTES, spooled
from rlhp.storage import files
from rlhp.storage.clips import gather, spread
from rlhp.types import Clip, Episodes, Excerpt, size_of, tree_index, tree_map

MOST_EPISODES = 500_000
FORMAT = 1
OWN_KEYS = ("acts", "rews", "infos", "indices", "terminal", "ids", "excerpts", "rlhp")
EXCERPTS = TypeAdapter(list[Excerpt | None])
KINDS = (
    "rlhp reads its own npz, imitation's npz, dataset folder or pickle, Stable Baselines' ExpertDataset, and Minari. "
    "To be ranked, rlhp import also takes a LeRobot data set, or a folder of MP4, WebM, MOV or GIF files."
)


def holds_episodes(path: Path) -> bool:
    """Whether it is meant as episodes, rather than as text."""
    return path.is_dir() or archives.first_bytes(path).startswith((b"PK", b"\x80", b"\x89HDF", b"\x93NUMPY"))


def read_episodes(path: Path, *, trust: bool = False, spool: IO[bytes] | None = None) -> Episodes:
    """Given a temporary file as `spool`, an npz is read an episode at a time, and only each of those has a limit."""
    start = archives.first_bytes(path)
    with archives.reading(path):
        if start.startswith(b"PK"):
            with archives.open_zip(path, path, streamed=r"obs(/.*)?\.npy" if spool else "(?!)") as archive:
                found = _from_npz(archive, path, spool)
        elif start.startswith(b"\x80"):
            found = _from_pickle(path, trust)
        elif data := minari_sets.data_folder(path):
            found = minari_sets.read_minari(data)
        elif tables := _tables_in(path):
            found = _from_dataset(path, tables)
        else:
            raise InputError(f"{path} does not hold episodes. {KINDS}")
        _check(found, path)
    return found if found.origin else replace(found, origin={"file": path.name})


def _from_npz(archive: zipfile.ZipFile, path: Path, spool: IO[bytes] | None) -> Episodes:
    keys = {name.removesuffix(".npy") for name in archive.namelist()}

    def array(key: str) -> Any:
        return archives.ArrayReader(archive, key, path).whole() if key in keys else None

    names = [key for key in sorted(keys) if key == "obs" or key.startswith("obs/")]
    observed: dict[str, Any] = {key: archives.ArrayReader(archive, key, path) if spool else array(key) for key in names}
    if observed and {"actions", "episode_starts"} <= keys and not spool:
        return _from_expert_dataset(
            gather("obs", observed), array("actions"), array("rewards"), array("episode_starts")
        )
    if "xl/workbook.xml" in keys:
        raise InputError(f"{path} is a spreadsheet. Save it as CSV.")
    if not observed or not {"acts", "indices"} <= keys:
        shown = ", ".join(sorted(keys)[:8])
        raise InputError(f"{path} holds {shown}, but episodes need obs, acts and indices. {KINDS}")

    actions, rewards, ends = array("acts"), array("rews"), array("indices")
    if len(ends) >= MOST_EPISODES:
        raise InputError(f"{path} has {len(ends) + 1:,} episodes, and the limit is {MOST_EPISODES:,}. Split it.")
    edges = np.concatenate([[0], ends, [len(actions)]]).astype(int)
    terminal = array("terminal") if "terminal" in keys else np.zeros(len(edges) - 1, bool)
    counts = dict.fromkeys(observed, len(actions) + len(ends) + 1) | {"terminal": len(ends) + 1, "rews": len(actions)}
    for key, values in (observed | {"terminal": terminal, "rews": rewards}).items():
        if values is not None and len(values) != counts[key]:
            raise InputError(
                f"In {path}, {key!r} has {len(values):,} rows, but {len(ends) + 1:,} episodes of "
                f"{len(actions):,} steps in all need {counts[key]:,}. An episode of T steps has T+1 observations."
            )
    if (np.diff(edges) < 1).any():
        raise InputError(f"In {path}, 'indices' must rise: it holds the step at which each later episode starts.")

    excerpts = EXCERPTS.validate_json(str(array("excerpts")[0])) if {"rlhp", "excerpts"} <= keys else []

    # Any other array with a number for each step can be one of `reward.terms`.
    others = {key.removeprefix("terms/"): key for key in sorted(keys - {*names, *OWN_KEYS})}
    terms = {
        name: values
        for name, key in others.items()
        if (values := _per_step(archive, key, path, len(actions))) is not None
    }

    def observations(first: int, count: int) -> Any:
        if not spool:
            return tree_index(gather("obs", observed), slice(first, first + count))
        size = count * sum(one.row_bytes for one in observed.values())
        archives.require_unpackable(f"An episode in {path}", size, path.stat().st_size)
        return gather("obs", {key: one.rows(count) for key, one in observed.items()})

    read = (
        Clip(
            observations(first + index, last - first + 1),
            actions[first:last],
            bool(terminal[index]),
            None if rewards is None else rewards[first:last].astype(float),
            excerpt=excerpts[index] if excerpts else None,
            terms={name: one[first:last] for name, one in terms.items() if np.isfinite(one[first:last]).all()},
        )
        for index, (first, last) in enumerate(pairwise(edges))
    )
    clips = spooled(read, spool) if spool else list(read)
    if "rlhp" not in keys:
        return Episodes(clips, exact_endings=False)
    about = json.loads(str(array("rlhp")[0]))
    if about["format"] > FORMAT:
        raise InputError(f"{path} was written by a newer rlhp. Upgrade rlhp to read it.")
    ids = [int(one) for one in array("ids")] if "ids" in keys else None
    return Episodes.described(clips, about, ids)


def _per_step(archive: zipfile.ZipFile, key: str, path: Path, steps: int) -> np.ndarray | None:
    with contextlib.suppress(InputError, ValueError, KeyError):  # it may be pickled, or no array at all
        reader = archives.ArrayReader(archive, key, path)
        if len(reader) == steps and reader.row_bytes <= 8 and (values := reader.whole()).dtype.kind in "biuf":
            return values.astype(np.float32).ravel() if values.size == steps else None
    return None


def _from_expert_dataset(observations: Any, actions: np.ndarray, rewards: Any, starts: np.ndarray) -> Episodes:
    """It lacks each episode's final observation, so the one before stands in."""
    if actions.dtype.kind in "iu" and actions.shape[1:] == (1,):
        actions = actions[:, 0]
    edges = np.union1d(np.flatnonzero(starts), [0, len(actions)])
    if not len(observations) == len(actions) == len(starts) or len(edges) > MOST_EPISODES:
        raise ValueError("obs, actions and episode_starts differ in length, or hold too many episodes")
    clips = [
        Clip(
            observations[np.minimum(np.arange(first, last + 1), last - 1)],
            actions[first:last],
            True,
            None if rewards is None else rewards[first:last].astype(float).ravel(),
        )
        for first, last in pairwise(edges)
    ]
    return Episodes(clips, exact_endings=False, final_observations=False)


def _from_trajectories(trajectories: Iterable[Mapping[str, Any]], path: Path) -> Episodes:
    """imitation's records, each with obs, acts, and perhaps rews and terminal."""
    clips, size = [], 0
    for one in trajectories:
        observed = getattr(one["obs"], "_d", one["obs"])  # its DictObs
        rewards = None if one.get("rews") is None else pickles.as_array(one["rews"]).astype(float)
        terminal = bool(pickles.as_array(one.get("terminal", True)))
        clips.append(Clip(tree_map(pickles.as_array, observed), pickles.as_array(one["acts"]), terminal, rewards))
        archives.require_size(f"Unpacked, {path}", size := size + size_of(clips[-1]) + 1000)
    return Episodes(clips, exact_endings=False)


def _from_pickle(path: Path, trust: bool) -> Episodes:
    found = pickles.load(archives.read_bytes(path), path, trust=trust)
    fields = (
        [one if isinstance(one, dict) else getattr(one, "__dict__", {}) for one in found]
        if isinstance(found, list | tuple)
        else []
    )
    if not fields or not all({"obs", "acts"} <= set(one) for one in fields):
        raise InputError(f"{path} is a pickle, but not a list of trajectories with obs and acts. {KINDS}")
    return _from_trajectories(fields, path)


def _tables_in(folder: Path) -> list[Path]:
    """A Hugging Face dataset's files: Arrow as it is saved to disk, or Parquet as it lies on the Hub."""
    if (folder / "state.json").is_file():
        parts = json.loads(archives.read_bytes(folder / "state.json"))["_data_files"]
        return [folder / Path(part["filename"]).name for part in parts]
    return sorted(folder.glob("data/*.parquet"))


def _from_dataset(folder: Path, tables: Sequence[Path]) -> Episodes:
    """`infos` is jsonpickle, and is left undecoded."""
    import pyarrow as pa
    import pyarrow.parquet

    def batches(path: Path, file: IO[bytes]) -> Any:
        if path.suffix != ".parquet":
            return pa.ipc.open_stream(file)
        about = (table := pyarrow.parquet.ParquetFile(file)).metadata
        size = sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups))
        archives.require_size(f"Unpacked, {path}", size)
        return table.iter_batches(batch_size=1)

    def numbers(value: Any) -> Any:
        if isinstance(value, pa.StructScalar):
            return {key: numbers(part) for key, part in value.items()}
        if not isinstance(value, pa.ListScalar):
            return value.as_py()
        values, shape = value.values, [len(value)]
        while hasattr(values.type, "value_type"):
            shape.append(len(values[0]))
            values = values.flatten()
        return values.to_numpy(zero_copy_only=False).reshape(shape)

    def rows() -> Iterable[dict[str, Any]]:
        for path in tables:
            archives.require_size(path, path.stat().st_size)
            with path.open("rb") as file:
                for batch in batches(path, file):
                    batch.validate(full=True)
                    if not {"obs", "acts"} <= set(batch.schema.names):
                        raise InputError(f"{folder} is a data set without obs and acts. {KINDS}")
                    keys = {"obs", "acts", "rews", "terminal"} & set(batch.schema.names)
                    yield from ({key: numbers(batch[key][row]) for key in keys} for row in range(len(batch)))

    return _from_trajectories(rows(), folder)


def _check(found: Episodes, path: Path) -> None:
    if not found.clips:
        raise InputError(f"{path} holds no episodes.")
    if len(set(found.numbers)) != len(found.clips):
        raise ValueError("its ids do not match its episodes")
    layouts = set()
    for number, clip in zip(found.numbers, found.clips, strict=True):
        arrays = spread("observations", clip.observations) | {"actions": clip.actions}
        layouts.add(str({key: array.shape[1:] for key, array in arrays.items()}))
        for key, array in arrays.items():
            problem = None
            if array.dtype.kind not in "biuf" or not (array.size or (clip.excerpt and len(array))):
                problem = f"{key} that are not numbers. Save them as numeric arrays"
            elif len(array) != len(clip) + (key != "actions"):
                problem = f"{len(array)} {key} for {len(clip)} actions. T actions need T+1 observations"
            elif array.dtype.kind == "f" and not np.isfinite(array).all():
                problem = f"NaN or infinity in its {key}. Mend or remove it"
            elif len(layouts) > 1:
                problem = "other shapes than the episodes before it. Keep one environment to a file"
            if problem:
                raise InputError(f"In {path}, episode {number} has {problem}.")
        if clip.true_rewards is not None and clip.true_rewards.shape != (len(clip),):
            raise InputError(f"In {path}, episode {number} has {len(clip)} actions but not as many rewards.")
    if found.spaces and not all(map(spaces.holds, map(spaces.from_json, found.spaces), spaces.infer(found.clips))):
        raise InputError(f"In {path}, the arrays do not fit the spaces that it declares. Record it again.")


def require_replaceable(path: Path) -> None:
    """Only an earlier recording of ours is written over: other demonstrations may be the only copy."""
    if path.is_file() and zipfile.is_zipfile(path):
        with archives.reading(path), zipfile.ZipFile(path) as archive:
            if "rlhp.npy" in archive.namelist() and not (path.parent / "rlhp.json").exists():  # not an export's
                return
    if path.is_dir() or (path.exists() and path.stat().st_size):
        raise InputError(f"{path} already exists, and is not an earlier recording. Give a new file's name.")


def write_episodes(path: Path, found: Episodes) -> None:
    """imitation's npz layout, with the spaces and the origin beside it."""
    clips, size = list[Clip](), 0  # past the first, with only the shape and the dtype of their observations
    for clip in found.clips:
        fits = (size := size + size_of(clip)) <= KEPT_BYTES
        clips.append(clip if fits else replace(clip, observations=tree_map(_outline, clip.observations)))
    arrays: dict[str, Sequence[np.ndarray]] = {
        "acts": [clip.actions for clip in clips],
        "infos": [np.zeros(sum(map(len, clips)), bool)],  # imitation needs one a step, and its own are pickled
        "indices": [np.cumsum([len(clip) for clip in clips])[:-1]],
        "terminal": [np.array([clip.terminated for clip in clips])],
        "ids": [np.array(found.numbers)],
        "rlhp": [np.array([json.dumps({"format": FORMAT} | found.about)])],
    }
    if any(clip.excerpt for clip in clips):
        arrays["excerpts"] = [np.array([EXCERPTS.dump_json([clip.excerpt for clip in clips]).decode()])]
    if any(clip.true_rewards is not None for clip in clips):
        arrays["rews"] = [np.full(len(one), np.nan) if one.true_rewards is None else one.true_rewards for one in clips]
    for name in sorted({name for clip in clips for name in clip.terms}):
        arrays[f"terms/{name}"] = [one.terms.get(name, np.full(len(one), np.nan, np.float32)) for one in clips]
    with (
        files.replacing(files.with_folders(path)) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as npz,
    ):
        for key in spread("obs", clips[0].observations):
            pieces = (spread("obs", one.observations)[key] for one in (clips if size <= KEPT_BYTES else found.clips))
            archives.write_array(npz, key, pieces, [spread("obs", one.observations)[key] for one in clips])
        for key, whole in arrays.items():
            archives.write_array(npz, key, whole, whole)


def _outline(array: np.ndarray) -> np.ndarray:
    return np.broadcast_to(array.dtype.type(0), array.shape)
