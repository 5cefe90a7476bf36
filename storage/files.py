"""Writing a file so that a crash leaves the old one or the new one, never a part."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL = ".partial-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write; it becomes `path`, durably, if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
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


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_orphans(folder: Path) -> None:
    """Remove the temporary files of writers that have died, here and one folder down."""
    for path in (*folder.glob(f"{PARTIAL}*"), *folder.glob(f"*/{PARTIAL}*")):
        writer = path.name.removeprefix(PARTIAL).partition("-")[0]
        if writer.isdigit() and not _alive(int(writer)):
            shutil.rmtree(path, ignore_errors=True)
            path.unlink(missing_ok=True)


def _alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return True


def scratch_folder(inside: Path) -> tempfile.TemporaryDirectory[str]:
    """On the same disk, so that what is made in it can be renamed into place."""
    return tempfile.TemporaryDirectory(prefix=f"{PARTIAL}{os.getpid()}-", dir=inside)
