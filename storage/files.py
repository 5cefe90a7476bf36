"""Writing a file so that a crash leaves the old one or the new one, never a part."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import BaseFileLock, FileLock

from rlhp.errors import RlhpError

PARTIAL = ".partial-"
CLOCK_SLACK_SECONDS = 60
LFS_POINTER = b"version https://git-lfs"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write; it becomes `path`, durably, if the block succeeds.

    It makes the file's own folder, but none above: that would bring back a run that has been renamed or deleted.
    """
    path.parent.mkdir(exist_ok=True)
    partial = path.with_name(f"{PARTIAL}{os.getpid()}-{path.name}")
    try:
        yield partial
        _sync(partial)
        partial.replace(path)
        _sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, data: bytes, *, private: bool = False) -> None:
    with replacing(path) as partial:
        partial.touch(0o600 if private else 0o666)
        partial.write_bytes(data)


def with_folders(path: Path) -> Path:
    """Make the folders that a file is to be in."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def move(source: Path, path: Path) -> None:
    with replacing(path) as partial:
        source.replace(partial)


def lock(path: Path, *, timeout: float = -1) -> BaseFileLock:
    """filelock would make the lock's folder, and so bring back a run that has been renamed or deleted."""
    path.parent.stat()
    return FileLock(path, timeout=timeout)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_orphans(folder: Path) -> None:
    """Remove the temporary files of writers that have died, here and one folder down."""
    for path in (*folder.glob(f"{PARTIAL}*"), *folder.glob(f"*/{PARTIAL}*")):
        if (writer := re.match(r"(\d{1,9})-", path.name.removeprefix(PARTIAL))) and _outlived(int(writer[1]), path):
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                path.unlink()


def _outlived(writer: int, path: Path) -> bool:
    """A process that began after the file was written merely has the writer's number."""
    try:
        process = psutil.Process(writer)
        began_later = process.create_time() > path.lstat().st_mtime + CLOCK_SLACK_SECONDS
        return began_later or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
    except (psutil.AccessDenied, OSError):
        return False


def roomy_folder(near: Path, size: int) -> Path:
    """One that we may write so many bytes to: `near` itself, or a temporary one, perhaps in memory."""
    for folder in (near, Path(os.environ.get("TMPDIR") or "/tmp"), Path("/dev/shm")):
        if os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > size:
            return folder
    raise RlhpError(f"No disk has {size / 10**6:,.0f} MB free to work in. Set TMPDIR to a folder on one that has.")


def scratch_folder(inside: Path) -> tempfile.TemporaryDirectory[str]:
    """On the same disk, so that what is made in it can be renamed into place. It clears away killed ones first."""
    remove_orphans(inside)
    return tempfile.TemporaryDirectory(prefix=f"{PARTIAL}{os.getpid()}-", dir=inside)


def is_lfs_pointer(path: Path) -> bool:
    """A clone that was made without Git LFS has a few lines of text in place of each large file."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(LFS_POINTER)) == LFS_POINTER
    return False
