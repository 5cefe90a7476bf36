"""A run on a network file system. SQLite shares its log's index through memory, so one host at a time may use it."""

import contextlib
import fcntl
import functools
import re
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from rlhp.errors import InputError, RlhpError
from rlhp.storage import files

OBJECT_STORES = re.compile(r"fuse\.(s3fs|gcsfuse|rclone|goofys|mountpoint-s3)")  # a write there may never arrive
SHARED_LOCKS = re.compile(r"nfs\d?|cifs|smb\w*|ceph|lustre|fuse\.glusterfs")
LOCAL_LOCKS = re.compile(r"afs|9p|gpfs|beegfs|panfs|wekafs|fuse\.sshfs")
LOCAL_LOCK_OPTIONS = {"nolock", "nolocks", "locallocks", "local_lock=all", "local_lock=flock", "localflock", "nobrl"}
HOST = ".host"


@dataclass(frozen=True)
class Mount:
    kind: str
    shares_locks: bool  # a lock that one host holds is seen by the others


@functools.lru_cache(maxsize=1024)
def network_mount(path: Path) -> Mount | None:
    """None on a local disk, and where the system does not list its mounts."""
    try:
        mounts = {Path(one.mountpoint): one for one in psutil.disk_partitions(all=True)}
    except OSError:
        return None
    path = path.resolve()
    found = next((mounts[place] for place in (path, *path.parents) if place in mounts), None)
    if found is None or not any(kinds.fullmatch(found.fstype) for kinds in (OBJECT_STORES, SHARED_LOCKS, LOCAL_LOCKS)):
        return None
    shared = SHARED_LOCKS.fullmatch(found.fstype) and not LOCAL_LOCK_OPTIONS & set(found.opts.split(","))
    return Mount(found.fstype, bool(shared))


def require_durable(folder: Path) -> None:
    if (mount := network_mount(folder)) and OBJECT_STORES.fullmatch(mount.kind):
        raise InputError(
            f"{folder} is on an object store ({mount.kind}), which cannot keep a database's writes in order. "
            "Keep the run on a disk, and copy it there with rlhp push."
        )


@contextlib.contextmanager
def on_this_host(folder: Path, *, writable: bool = True) -> Iterator[None]:
    """Keep other hosts out meanwhile. A file names the host, and each of its processes holds a shared lock."""
    if (mount := network_mount(folder)) is None:
        yield
        return
    if not writable:
        _require_ours(folder)
        yield
        return
    with (folder / f"{HOST}.users").open("a+") as users:
        with files.lock(folder / f"{HOST}.lock"):
            if mount.shares_locks and _is_alone(users):
                (folder / HOST).unlink(missing_ok=True)  # its processes were killed
            with contextlib.suppress(FileExistsError):
                (folder / HOST).touch(exist_ok=False)  # of two hosts, only one can make it
                (folder / HOST).write_text(socket.gethostname())
            _require_ours(folder)
            fcntl.flock(users, fcntl.LOCK_SH)
        try:
            yield
        finally:
            with contextlib.suppress(FileNotFoundError), files.lock(folder / f"{HOST}.lock"):
                if _is_alone(users):
                    (folder / HOST).unlink()
                fcntl.flock(users, fcntl.LOCK_UN)


def _is_alone(users: IO[str]) -> bool:
    try:
        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _require_ours(folder: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        if (host := (folder / HOST).read_text()) != socket.gethostname():
            raise RlhpError(
                f"{folder} is in use on the host {host}, and only one host at a time can use a run. Give the command "
                f"there, or stop rlhp there first. If it was killed there, delete {folder / HOST}."
            )
