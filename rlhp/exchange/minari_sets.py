"""Minari data sets, through the minari package's own storage classes."""

import json
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from rlhp.envs import nesting, spaces
from rlhp.errors import InputError, extra
from rlhp.exchange import archives
from rlhp.storage import files
from rlhp.types import Clip, Episodes, size_of

log = logging.getLogger(__name__)


def data_folder(path: Path) -> Path | None:
    """Given a data set's folder, its `data` folder, or a file in that."""
    candidates = (path / "data", path) if path.is_dir() else (path.parent,) * (path.suffix == ".hdf5")
    return next((folder for folder in candidates if (folder / "metadata.json").is_file()), None)


def read_minari(data: Path) -> Episodes:
    with extra("minari", "Reading a Minari data set"):
        import h5py
        from minari.dataset.minari_storage import MinariStorage, is_image_space
    about = json.loads(archives.read_bytes(data / "metadata.json", 10**8))
    if not {"observation_space", "action_space"} <= set(about):
        raise InputError(
            f"{data} stores no spaces, so loading it would import the environment that it names. "
            "Save it again with a current minari."
        )
    sizes = [sum(path.stat().st_size for path in data.rglob("*"))]
    for path in data.glob("*.hdf5"):
        with h5py.File(path) as file:
            file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    archives.require_size(data, max(sizes[0], sum(sizes[1:])))

    storage = MinariStorage.read(data)
    env_spaces = nesting.flat_space(storage.observation_space, data), storage.action_space
    for part in (*spaces.parts(env_spaces[0]).values(), env_spaces[1]):
        if not isinstance(part, spaces.SIMPLE):
            raise InputError(
                f"{data} has a {type(part).__name__} space, and networks need arrays of one shape: Box, Discrete, "
                "MultiDiscrete or MultiBinary. Save it again without that part."
            )
    if text := nesting.text_in(storage.observation_space):
        log.warning("In %s, the text in the observation %s is left out.", data, " and ".join(map(repr, text)))
    if storage.jpeg_encoding and any(map(is_image_space, spaces.parts(env_spaces[0]).values())):
        try:
            next(_episodes(storage), None)
            log.warning("The frames in %s are JPEG, which is lossy. They differ a little from the real ones.", data)
        except (OSError, TypeError, ValueError):  # older sets hold raw frames, and do not say so
            storage = type(storage)(data, storage.observation_space, storage.action_space, jpeg_encoding=False)
    clips, size = [], 0
    for one in _episodes(storage):
        observed, rewards = nesting.flat_batch(env_spaces[0], one["observations"]), np.asarray(one["rewards"], float)
        terms = dict(_terms(one["infos"] or {}, len(rewards)))
        clips.append(Clip(observed, np.asarray(one["actions"]), bool(one["terminations"][-1]), rewards, terms=terms))
        archives.require_size(f"Unpacked, {data}", size := size + size_of(clips[-1]))
    if (steps := sum(map(len, clips))) != storage.total_steps:
        raise ValueError(f"it holds {steps:,} steps, and says that it has {storage.total_steps:,}")
    origin = {"file": about.get("dataset_id"), "env": json.loads(about.get("env_spec") or "{}").get("id")}
    return Episodes(clips, [spaces.to_json(space) for space in env_spaces], origin)


def _terms(infos: Mapping[str, Any], steps: int) -> Iterator[tuple[str, np.ndarray]]:
    """Each info with a number for every step, by its path. Minari's collector puts that of the reset first."""
    for key, values in infos.items():
        if isinstance(values, Mapping):
            yield from ((f"{key}/{name}", one) for name, one in _terms(values, steps))
        elif (values := np.asarray(values)).dtype.kind in "biuf" and values.size in (steps, steps + 1):
            own = values.ravel()[-steps:].astype(np.float32)
            yield from [(key, own)] * bool(np.isfinite(own).all())


def _arrow_infos(column: Any) -> Any:
    """Minari's own decoder fails on nested ones."""
    import pyarrow

    if isinstance(column, pyarrow.StructArray):
        return {field.name: _arrow_infos(part) for field, part in zip(column.type, column.flatten(), strict=True)}
    return np.asarray(column.flatten() if isinstance(column, pyarrow.FixedSizeListArray) else column)


def _episodes(storage: Any) -> Iterator[dict[str, Any]]:
    """Minari takes each batch of an Arrow table for an episode, and a batch ends at 32,768 rows."""
    if storage.FORMAT == "hdf5":
        yield from storage.get_episodes(range(storage.total_episodes))
        return
    import pyarrow.dataset
    from minari.dataset._storages.arrow_storage import _decode_space as decode

    for number in range(storage.total_episodes):
        options = {"format": storage.FORMAT, "ignore_prefixes": ["_", ".", "metadata.json"]}
        table = pyarrow.dataset.dataset(storage.data_path / str(number), **options).to_table()
        observations, actions = (table[key].combine_chunks() for key in ("observations", "actions"))
        yield {key: np.asarray(table[key])[:-1] for key in ("rewards", "terminations")} | {
            "observations": decode(storage.observation_space, observations, jpeg_encoding=storage.jpeg_encoding),
            "actions": decode(storage.action_space, actions[:-1], jpeg_encoding=storage.jpeg_encoding),
            "infos": _arrow_infos(table["infos"].combine_chunks()) if "infos" in table.column_names else None,
        }


def write_minari(folder: Path, found: Episodes, env_spec: EnvSpec | None) -> None:
    with extra("minari", "Writing a Minari data set"):
        import h5py  # noqa: F401
        import minari
        from minari.data_collector import EpisodeBuffer
        from minari.dataset.minari_storage import MinariStorage
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists. Give a new folder's name.")
    name = re.sub(r"[^\w-]", "-", folder.name)
    files.with_folders(folder)
    with files.scratch_folder(folder.parent) as scratch:
        data = Path(scratch, "data").absolute()
        env_spaces = map(spaces.from_json, found.spaces or ())
        storage = MinariStorage.new(data, *env_spaces, env_spec=env_spec, jpeg_encoding=False)
        storage.update_metadata(
            {
                "dataset_id": name if re.search(r"-v\d+$", name) else f"{name}-v0",
                "minari_version": minari.__version__,
                "description": f"Recorded by rlhp: {json.dumps(found.origin)}",
            }
        )
        for clip in found.clips:
            last = np.arange(len(clip)) == len(clip) - 1
            arrays = {"observations": clip.observations, "actions": clip.actions, "rewards": clip.true_rewards}
            endings = {"terminations": last & clip.terminated, "truncations": last & (not clip.terminated)}
            infos = {name: np.append(np.float32("nan"), values) for name, values in clip.terms.items()}
            storage.update_episodes([EpisodeBuffer(**arrays, **endings, infos=infos or None)])
        folder.mkdir(exist_ok=True)
        data.rename(folder / "data")
