"""Open zip and npz files that anyone may have made: sizes are checked before anything is unpacked."""

import contextlib
import math
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from rlhp.errors import InputError, RlhpError, describe
from rlhp.storage.files import is_lfs_pointer

GB = 10**9
MOST_BYTES = 4 * GB  # of episodes or of a model, unpacked
# Deflate's best is about 1,030 times, on zeros. Flat-coloured frames reach a few hundred.
MOST_SHRINKAGE, ANY_SHRINKAGE_BELOW = 800, GB // 10


def require_size(name: object, size: int, limit: int = MOST_BYTES, advice: str = "Split it into parts.") -> None:
    if size > limit:
        raise InputError(f"{name} holds {size / 10**6:,.0f} MB, and the limit is {limit / 10**6:,.0f} MB. {advice}")


def read_bytes(path: Path, limit: int = MOST_BYTES) -> bytes:
    require_size(path, path.stat().st_size, limit)
    return path.read_bytes()


def first_bytes(path: Path, count: int = 8) -> bytes:
    """Enough to tell a file's kind by. A folder has none."""
    if path.is_dir():
        return b""
    if not path.is_file():
        raise InputError(f"{path} {'is not a regular file' if path.exists() else 'does not exist'}. Check the path.")
    with reading(path), path.open("rb") as file:
        if not (start := file.read(count)):
            raise InputError(f"{path} is empty. Copy or save it again.")
    return start


@contextlib.contextmanager
def reading(name: object) -> Iterator[None]:
    """Parsers fail in every way on a damaged file. To the user, all of those are one thing."""
    try:
        yield
    except RlhpError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"Cannot read {error.filename or name}: {error.strerror}.") from None
    except Exception as error:
        if isinstance(name, Path) and is_lfs_pointer(name):
            raise InputError(
                f"{name} is only a Git LFS pointer to the real file. In its folder, run: git lfs pull"
            ) from None
        raise InputError(
            f"{name} is damaged or cut short ({describe(error)[:200]}). Copy or download it again."
        ) from error


def require_unpackable(name: object, unpacked: int, packed: int) -> None:
    require_size(f"Unpacked, {name}", unpacked)
    if unpacked > max(ANY_SHRINKAGE_BELOW, MOST_SHRINKAGE * packed):
        raise InputError(
            f"{name} unpacks to {unpacked / 10**6:,.0f} MB, over the limit of {MOST_SHRINKAGE} times its size. "
            "If it is real data, save it without compression."
        )


def open_zip(source: Path | IO[bytes], name: object, *, streamed: str = "(?!)") -> zipfile.ZipFile:
    """Members that match `streamed` will be read a piece at a time, so they may be of any size."""
    archive = zipfile.ZipFile(source)
    members = archive.infolist()
    unpacked = sum(one.file_size for one in members if not re.fullmatch(streamed, one.filename))
    try:
        require_unpackable(name, unpacked, sum(one.compress_size for one in members))
        # Python unpacks the other methods in one piece, whatever size they declare.
        if any(one.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for one in members):
            raise InputError(f"{name} uses an unusual compression. Save it again as an ordinary zip or npz.")
    except InputError:
        archive.close()
        raise
    return archive


def read_member(archive: zipfile.ZipFile, member: str) -> bytes:
    """No more than the size that it declares."""
    with archive.open(member) as file:
        return file.read(archive.getinfo(member).file_size)


class ArrayReader:
    """An array in an npz, read from its first row on."""

    def __init__(self, archive: zipfile.ZipFile, key: str, name: object) -> None:
        member = archive.getinfo(f"{key}.npy")
        self.file, npy = archive.open(member), np.lib.format
        read_header = npy.read_array_header_1_0 if npy.read_magic(self.file) == (1, 0) else npy.read_array_header_2_0
        self.shape, self.by_columns, self._dtype = read_header(self.file)
        if self._dtype.hasobject:
            raise InputError(
                f"In {name}, {key!r} is an array of Python objects, which only pickle can read. "
                "Save it as plain numbers, with the episodes joined end to end."
            )
        self.row_bytes = math.prod(self.shape[1:]) * max(self._dtype.itemsize, 1)
        if math.prod(self.shape[:1]) * self.row_bytes > member.file_size:
            raise EOFError(f"{key!r} is shorter than its shape {self.shape} needs")

    def __len__(self) -> int:
        return self.shape[0]

    def whole(self) -> np.ndarray:
        with self.file:
            self.file.seek(0)
            return np.lib.format.read_array(self.file, allow_pickle=False)

    def rows(self, count: int) -> np.ndarray:
        if self.by_columns:
            raise ValueError("an array is stored column by column")
        return np.frombuffer(self.file.read(count * self.row_bytes), self._dtype).reshape(count, *self.shape[1:])


def write_array(archive: zipfile.ZipFile, key: str, pieces: Iterable[np.ndarray], like: Sequence[np.ndarray]) -> None:
    """The pieces are joined on disk, and not in memory. `like` has an array of the shape and dtype of each."""
    dtype, shape = np.result_type(*{piece.dtype for piece in like}), (sum(map(len, like)), *like[0].shape[1:])
    with archive.open(f"{key}.npy", "w", force_zip64=True) as file:
        np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
        for piece in pieces:
            file.write(piece.astype(dtype, copy=False).tobytes())
