"""An episode's states, actions and pictures, from a LeRobot data set's Parquet files."""

import contextlib
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlhp.errors import InputError
from rlhp.exchange import archives
from rlhp.storage.catalog import Columns, digest_of
from rlhp.storage.clips import spread
from rlhp.types import Clip

INDEX = "episode_index"
MAGIC = b"PAR1"  # at both ends of a file


def is_unfinished(path: Path) -> bool:
    """A Parquet file's index is written last, and without it nothing can be read."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        start, size = file.read(len(MAGIC)), file.seek(0, os.SEEK_END)
        file.seek(max(size - len(MAGIC), len(MAGIC)))
        return MAGIC.startswith(start) and file.read() != MAGIC
    return False


def read_table(
    path: Path,
    columns: Sequence[str],
    *,
    optional: Sequence[str] = (),
    also: Sequence[str] = (),
    episode: int | None = None,
) -> Any:
    """`also` must be in the file too, but is not read."""
    import pyarrow.parquet

    with archives.reading(path), pyarrow.parquet.ParquetFile(path) as file:
        if lacking := [name for name in (*columns, *also) if name not in file.schema_arrow.names]:
            raise InputError(
                f"{path} lacks the column {lacking[0]}, which the data set needs. Download or write the file again."
            )
        columns = [*columns, *(name for name in optional if name in file.schema_arrow.names)]
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        parts = (group.column(at) for group in groups for at in range(group.num_columns))
        size = sum(one.total_uncompressed_size for one in parts if one.path_in_schema.startswith(tuple(columns)))
        archives.require_size(f"Unpacked, {path}", size)
        if episode is None:
            return file.read(list(columns), use_threads=False)
        return pyarrow.parquet.read_table(
            path, columns=list(columns), filters=[(INDEX, "=", episode)], partitioning=None
        )


class RowReader:
    """In v3.0 a file holds many episodes, so the last few are kept."""

    def __init__(self, root: Path, columns: Columns) -> None:
        self._root, self._columns = root, columns
        self._arrays, self._column = functools.lru_cache(2)(self._read), functools.lru_cache(128)(self._read_column)

    def _read(self, name: str) -> dict[str, np.ndarray]:
        columns, path = self._columns, self._root / name
        wanted = [INDEX, *columns.observations, *columns.actions, *filter(None, [columns.reward])]
        table = read_table(path, wanted, optional=(kept := ("timestamp", "task_index", "index")), also=columns.images)
        found = {key: _numbers(table[key], f"In {path}, {key}", float) for key in kept if key in table.column_names}
        return found | {key: _numbers(table[key], f"In {path}, {key}") for key in wanted}

    def bookkeeping(self, name: str, index: int, column: str) -> np.ndarray:
        """An episode's `timestamp`, `task_index` or `index`, which is empty if the file has no such column."""
        arrays = self._arrays(name)
        return arrays[column][arrays[INDEX][:, 0] == index, 0] if column in arrays else np.empty(0)

    def clip(self, name: str, index: int) -> Clip | None:
        """There are T rows for T steps, so the last observation stands in for the one after it."""
        columns, arrays = self._columns, self._arrays(name)
        if not len(rows := np.flatnonzero(arrays[INDEX][:, 0] == index)):
            return None
        observed = {key: arrays[key][np.append(rows, rows[-1])] for key in columns.observations}
        nothing = np.empty((len(rows) + 1, 0), np.float32)
        observations = observed if len(observed) > 1 else next(iter(observed.values()), nothing)
        actions = np.hstack([nothing[1:], *(arrays[key][rows] for key in columns.actions)])
        rewards = arrays[columns.reward][rows, 0].astype(float) if columns.reward else None
        return Clip(observations, actions, False, rewards)

    def _read_column(self, name: str, column: str) -> np.ndarray | None:
        table = read_table(path := self._root / name, [INDEX], optional=[column])
        return _numbers(table[column], f"In {path}, {column}") if column in table.column_names else None

    def term(self, name: str, index: int, column: str) -> np.ndarray | None:
        """None unless the file has that column, with one number for each step."""
        values = self._column(name, column)
        return None if values is None or values.shape[1] != 1 else values[self._arrays(name)[INDEX][:, 0] == index, 0]

    def pictures(self, name: str, index: int, camera: str) -> list[bytes]:
        """Each frame, as a PNG or JPEG file's bytes."""
        return [one["bytes"] for one in read_table(self._root / name, [camera], episode=index)[camera].to_pylist()]


def _numbers(column: Any, name: str, dtype: type = np.float32) -> np.ndarray:
    """(rows, features), from numbers, or from lists of a fixed or a free length."""
    import pyarrow.compute

    values = column.combine_chunks()
    values = getattr(values, "storage", values)
    while hasattr(values.type, "value_type"):
        if values.null_count or len(pyarrow.compute.unique(pyarrow.compute.list_value_length(values))) > 1:
            raise InputError(f"{name} has rows that are empty or of unequal length. Write the file again.")
        values = values.flatten()
    array = values.to_numpy(zero_copy_only=False)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {values.type}, not numbers. Write the file again.")
    with np.errstate(over="ignore"):
        return array.astype(dtype).reshape(len(column), len(array) // max(len(column), 1) if len(column) else 1)


def _arrays(clip: Clip) -> list[np.ndarray]:
    return [*spread("", clip.observations).values(), clip.actions]


def is_finite(clip: Clip) -> bool:
    return all(np.isfinite(array).all() for array in _arrays(clip))


def shapes(clip: Clip) -> list[tuple[int, ...]]:
    return [array.shape[1:] for array in _arrays(clip)]


def mark(clip: Clip) -> str:
    """What the episode is known by."""
    return digest_of(str(len(clip)).encode(), *(array.tobytes() for array in _arrays(clip)))
