"""A run's remote copy: pieces named by their checksums, and a manifest that is written last.

So only new pieces are sent, and until the manifest is replaced the copy before is whole.
"""

import contextlib
import hashlib
import re
import shlex
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, StringConstraints, ValidationError
from sqlite_utils import Database

from rlhp.config.merging import without_url_secrets
from rlhp.errors import InputError, RlhpError
from rlhp.storage import files, ledger, settings, snapshots
from rlhp.storage.database import connect, migrate, require_sound, scalar
from rlhp.storage.environment import run_id
from rlhp.storage.folder import RunFolder
from rlhp.storage.remote import Remote, inside

FORMAT = 3
MANIFEST = "rlhp-copy.json"
PIECE_BYTES = 2**20
MANIFEST_BYTES = 10**8
AT_ONCE = 8
COPIED = re.compile(
    r"run\.db|config\.toml|checkpoints/\w[\w-]*\.safetensors|videos/\d+\.mp4|logs/tensorboard/\w[\w.-]*"
)
NUMBERED = re.compile(r"checkpoints/(\d+(-agent)?|fit)\.safetensors|videos/\d+\.(mp4|failed|tries)")
Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


class Manifest(BaseModel):
    format: int = FORMAT
    run: str
    history: list[str]  # a fingerprint of each entry of the ledger
    steps: int  # that the agent has trained
    files: dict[str, list[Digest]]


@dataclass(frozen=True)
class Moved:
    files: int  # in the run
    pieces: int  # that had to travel
    bytes: int


def push(folder: RunFolder, remote: Remote) -> Moved:
    size = sum(path.stat().st_size for path in (*folder.path.glob("run.db*"), *folder.checkpoints.glob("[!.]*")))
    with remote.explaining(), files.scratch_folder(files.roomy_folder(folder.path, size + PIECE_BYTES)) as scratch:
        remote.require_bucket()
        before, stored = read_manifest(remote), remote.sizes("pieces")
        paths = _snapshot(folder, Path(scratch))
        with connect(paths["run.db"]) as db:
            require_sound(db, folder.database)
            identity, history, steps = run_id(db), ledger.fingerprints(db), _steps(db)
            labels_here = ledger.given(db)
        if not before and not stored and remote.holds_other_files():
            raise InputError(f"{remote.url} is neither empty nor a pushed run. Give an address of the run's own.")
        manifest, sent = Manifest(run=identity, history=history, steps=steps, files={}), []
        _require_not_behind(folder, manifest, labels_here, remote, before)

        def new_pieces() -> Iterator[tuple[str, bytes]]:
            for name, path in paths.items():
                with contextlib.suppress(FileNotFoundError):  # a live run drops old videos
                    for digest, data in _pieces(path):
                        manifest.files.setdefault(name, []).append(digest)
                        if stored.get(digest) != len(data):
                            stored[digest] = len(data)
                            sent.append(len(data))
                            yield f"pieces/{digest}", data

        _in_parallel(lambda piece: remote.write(*piece), new_pieces())
        with remote.locked():
            _require_not_behind(folder, manifest, labels_here, remote, now := read_manifest(remote))
            _commit(remote, manifest, now)
        settings.note_synced(folder, RunFolder(Path(scratch)).read_config())
    return Moved(len(manifest.files), len(sent), sum(sent))


def _require_not_behind(
    folder: RunFolder, ours: Manifest, labels_here: set[str], remote: Remote, theirs: Manifest | None
) -> None:
    if theirs is None:
        return
    if theirs.run != ours.run:
        raise InputError(f"{remote.url} holds a copy of another run. Give another address.")
    if ahead := set(theirs.history) - set(ours.history):
        way = _merging(folder) if labels_here - set(theirs.history) else "Pull it first."
        raise InputError(f"{remote.url} has labels or changes to them that this run lacks ({len(ahead):,}). {way}")
    if theirs.steps > ours.steps:
        raise InputError(
            f"The agent in {remote.url} has trained further: {theirs.steps:,} steps against {ours.steps:,}. "
            "Pull it first, or push to another address."
        )


def _commit(remote: Remote, manifest: Manifest, before: Manifest | None) -> None:
    """Under the remote's lock, since every push clears away the pieces that its own manifest does not name."""
    stored, needed = set(remote.sizes("pieces")), {digest for digests in manifest.files.values() for digest in digests}
    if needed - stored:
        raise RlhpError(f"Someone else pushed to {remote.url} meanwhile. Run the same command again.")
    if manifest != before:
        remote.write(MANIFEST, manifest.model_dump_json().encode())
    remote.remove([f"pieces/{name}" for name in stored - needed if re.fullmatch(r"[0-9a-f]{64}", name)])
    if remote.is_local:
        files.remove_orphans(Path(remote.root))


def _snapshot(folder: RunFolder, scratch: Path) -> dict[str, Path]:
    """The database at one moment, and the checkpoints of that moment, which a live trainer would soon drop."""
    with folder.connect(brief=True) as db, contextlib.closing(sqlite3.connect(scratch / "run.db")) as copy:
        db.conn.backup(copy)  # page for page, so that unchanged pieces stay the same
    paths = {"run.db": scratch / "run.db", "config.toml": scratch / "config.toml"}
    RunFolder(scratch).write_config(without_url_secrets(folder.read_config()))
    for path in sorted(folder.path.rglob("*")):
        name = path.relative_to(folder.path).as_posix()
        if name not in paths and COPIED.fullmatch(name):
            with contextlib.suppress(FileNotFoundError):
                if name.startswith("checkpoints/"):
                    (scratch / path.name).write_bytes(path.read_bytes())
                    path = scratch / path.name
                paths[name] = path
    return paths


def _pieces(path: Path) -> Iterator[tuple[str, bytes]]:
    with path.open("rb") as file:
        while data := file.read(PIECE_BYTES):
            yield hashlib.sha256(data).hexdigest(), data


def _in_parallel(work: Callable[[Any], Any], items: Iterable[Any]) -> None:
    """A few at a time, so that memory stays small."""
    items = iter(items)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        while batch := list(islice(items, 4 * AT_ONCE)):
            list(pool.map(work, batch))


def _steps(db: Database) -> int:
    return int(scalar(db, "SELECT coalesce(max(steps), 0) FROM rounds"))


def read_manifest(remote: Remote) -> Manifest | None:
    if (data := remote.read(MANIFEST, MANIFEST_BYTES)) is None:
        return None
    try:
        manifest = Manifest.model_validate_json(data)
    except ValidationError:
        raise RlhpError(f"{remote.url}/{MANIFEST} is damaged. Delete it, and push the run again.") from None
    if manifest.format > FORMAT:
        raise InputError(f"{remote.url} was pushed by a newer rlhp. Upgrade rlhp to use it.")
    return manifest


def pull(remote: Remote, folder: RunFolder, *, wanted: Callable[[str], bool] = bool) -> Moved:
    """Nothing in the run changes until every piece has arrived and been checked. Its own decisions and edits stay."""
    with remote.explaining():
        remote.require_bucket()
        if (manifest := read_manifest(remote)) is None:
            raise InputError(f"{remote.url} holds no pushed run. Check the address.")
    targets = {name: inside(folder.path, name, remote.url) for name in manifest.files if wanted(name)}
    if not {"run.db", "config.toml"} <= set(targets) or not all(map(COPIED.fullmatch, targets)):
        raise RlhpError(f"{remote.url}/{MANIFEST} does not list a run's files. Delete it, and push the run again.")
    with folder.claimed(), files.scratch_folder(folder.path) as scratch:
        if folder.exists:
            with folder.connect() as db:
                _require_nothing_lost(folder, db, manifest)
        staged, received = {name: Path(scratch, name.replace("/", "-")) for name in targets}, []

        def fetch(name: str) -> None:
            if (
                name not in ("run.db", "config.toml")
                and targets[name].is_file()
                and [one for one, _ in _pieces(targets[name])] == manifest.files[name]
            ):
                del staged[name]
                return
            with staged[name].open("wb") as file:
                for digest in manifest.files[name]:
                    data = remote.read(f"pieces/{digest}", PIECE_BYTES) or b""
                    if hashlib.sha256(data).hexdigest() != digest:
                        raise RlhpError(
                            f"A piece of {name} fails its checksum or is missing, so nothing was changed. "
                            f"Delete {remote.url}/pieces/{digest}, and push the run again."
                        )
                    received.append(file.write(data))

        with remote.explaining():
            _in_parallel(fetch, targets)
        migrate(staged["run.db"])
        with connect(staged["run.db"]) as db:
            require_sound(db, staged["run.db"])
        theirs = RunFolder(Path(scratch)).read_config()
        _install(folder, manifest, staged, targets)
        settings.note_synced(folder, theirs)
        snapshots.start_afresh(folder)
    return Moved(len(targets), len(received), sum(received))


def _merging(folder: RunFolder) -> str:
    return (
        "Each has something new, so pull to a new folder, and go on there after: "
        f"rlhp import NEW_FOLDER {shlex.quote(str(folder.path))}"
    )


def _require_nothing_lost(folder: RunFolder, ours: Database, theirs: Manifest) -> None:
    if run_id(ours) != theirs.run:
        raise InputError(f"{folder.path} is another run. Pull to a new folder.")
    if local := ledger.given(ours) - set(theirs.history):
        way = _merging(folder) if set(theirs.history) - set(ledger.fingerprints(ours)) else "Push it first."
        raise InputError(
            f"{folder.path} has labels or marks that the copy lacks ({len(local):,}), so it was left as it is. {way}"
        )
    if _steps(ours) > theirs.steps:
        raise InputError(
            f"The agent in {folder.path} has trained further: {_steps(ours):,} steps against {theirs.steps:,}. "
            "Push it first, or pull to a new folder."
        )


def _install(folder: RunFolder, manifest: Manifest, staged: dict[str, Path], targets: dict[str, Path]) -> None:
    database, config_file = staged.pop("run.db"), staged.pop("config.toml")

    def move_files() -> None:
        # Both sides may have used one number for different clips or rounds.
        for path in {*folder.videos.glob("*"), *folder.checkpoints.glob("*")} - set(targets.values()):
            if NUMBERED.fullmatch(path.relative_to(folder.path).as_posix()):
                path.unlink()
        for name, path in staged.items():
            files.move(path, files.with_folders(targets[name]))

    if not folder.exists:
        folder.move_in(config_file, database)  # first, so that an interrupted pull can be run again
        return move_files()
    with folder.connect(patience=1) as ours, connect(database) as theirs:
        try:  # kept until the end, so that no label can arrive between the check and the copy
            ours.conn.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
        except sqlite3.OperationalError:
            raise RlhpError(f"{folder.path} is in use. Stop its page first.") from None
        _require_nothing_lost(folder, ours, manifest)
        ledger.carry_decisions(ours, theirs)
        config = settings.pulled(folder, ours, RunFolder(database.parent), theirs)
        move_files()
        theirs.conn.backup(ours.conn)
        folder.write_config(config)
