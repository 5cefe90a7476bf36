"""Open zip and npz files that anyone may have made: sizes are checked before anything is unpacked."""

import contextlib
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from rlhp.errors import InputError, RlhpError, describe

GB = 10**9
MOST_BYTES = 4 * GB  # of episodes or of a model, unpacked
# Deflate's best is about 1,030 times, on zeros. Flat-coloured frames reach a few hundred.
MOST_SHRINKAGE, ANY_SHRINKAGE_BELOW = 800, GB // 10


def require_size(name: object, size: int, limit: int = MOST_BYTES) -> None:
    if size > limit:
        raise InputError(
            f"{name} holds {size / 10**6:,.0f} MB, and the limit is {limit / 10**6:,.0f} MB. Split it into parts."
        )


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
        raise InputError(
            f"{name} is damaged or cut short ({describe(error)[:200]}). Copy or download it again."
        ) from error


def open_zip(source: Path | IO[bytes], name: object) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(source)
    members = archive.infolist()
    unpacked, packed = sum(one.file_size for one in members), sum(one.compress_size for one in members)
    try:
        require_size(f"Unpacked, {name}", unpacked)
        if unpacked > max(ANY_SHRINKAGE_BELOW, MOST_SHRINKAGE * packed):
            raise InputError(
                f"{name} unpacks to {unpacked / 10**6:,.0f} MB, over the limit of {MOST_SHRINKAGE} times its size. "
                "If it is real data, save it without compression."
            )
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


def read_array(archive: zipfile.ZipFile, key: str, name: object) -> np.ndarray:
    member = archive.getinfo(f"{key}.npy")
    with archive.open(member) as file:
        first = np.lib.format.read_magic(file) == (1, 0)
        shape, _, dtype = (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(file)
        if dtype.hasobject:
            raise InputError(
                f"In {name}, {key!r} is an array of Python objects, which only pickle can read. "
                "Save it as plain numbers, with the episodes joined end to end."
            )
        if math.prod(shape) * max(dtype.itemsize, 1) > member.file_size:
            raise EOFError(f"{key!r} is shorter than its shape {shape} needs")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def write_npz(path: Path, arrays: Mapping[str, Sequence[np.ndarray]]) -> None:
    """Each array is given in pieces, which are joined on disk and not in memory."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for key, pieces in arrays.items():
            dtype = np.result_type(*{piece.dtype for piece in pieces})
            shape = (sum(map(len, pieces)), *pieces[0].shape[1:])
            with archive.open(f"{key}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
                for piece in pieces:
                    file.write(piece.astype(dtype, copy=False).tobytes())
