"""Turn a path or a URL into something on this disk."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rlhp.errors import InputError, without_secrets
from rlhp.exchange import exports
from rlhp.experts import hub, zoo
from rlhp.storage import remote_runs
from rlhp.storage.folder import RunFolder
from rlhp.storage.remote import Remote, is_url
from rlhp.types import PathLike


def source_name(place: PathLike) -> str:
    """For a file that will be handed on: it shows neither a secret nor this machine's folders."""
    return without_secrets(str(place)) if is_url(place) else Path(place).absolute().name


@contextlib.contextmanager
def on_disk(place: PathLike) -> Iterator[Path]:
    """What is fetched lasts until the block ends. A pushed copy arrives as a run, without its videos."""
    if not isinstance(place, str | os.PathLike):
        raise InputError(f"Expected a path or a URL, but got a {type(place).__name__}.")
    name = os.fspath(place)
    if name.startswith(hub.PREFIX):
        yield hub.download(name)
        return
    if not is_url(name) and not Path(name, remote_runs.MANIFEST).expanduser().is_file():
        exports.require_unzipped(path := Path(name).expanduser())
        yield path
        return
    remote = Remote(name)
    with tempfile.TemporaryDirectory() as scratch:
        with remote.explaining():
            remote.require_bucket()
            pushed = not remote.is_web and remote.fs.isfile(f"{remote.root}/{remote_runs.MANIFEST}")
            path = Path(scratch, "run") if pushed else remote.download(Path(scratch))
            if path.suffix == ".zip" and path.is_file():
                exports.require_unzipped(path)
                remote.fetch_beside(path, zoo.companions(path))
        if pushed:
            remote_runs.pull(remote, RunFolder.at(path), wanted=lambda file: not file.startswith(("videos/", "logs/")))
        yield path
