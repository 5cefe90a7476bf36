"""Connections, transactions and migrations."""

import json
import os
import shlex
import shutil
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

from sqlite_utils import Database

from rlhp.errors import InputError, RlhpError
from rlhp.storage import files, mounts
from rlhp.storage.upgrades.schema import APPLICATION_ID, MIGRATIONS

BUSY_SECONDS = 30.0
TURN_SECONDS, BREAK_SECONDS = 2.0, 0.15  # a waiting writer tries again every 0.1 s
LOG_BYTES = 4 * 2**20  # of the write-ahead log, past which it is copied into the database
SHARED_INDEX_BYTES = 2**15
PRAGMAS = (
    "foreign_keys = ON",
    "synchronous = FULL",
    "fullfsync = ON",  # on macOS a plain fsync leaves the data in the drive's cache
    "wal_autocheckpoint = 0",  # see _checkpoint
    f"journal_size_limit = {LOG_BYTES}",
)
Item = TypeVar("Item")


@contextmanager
def connect(path: Path, *, patience: float = BUSY_SECONDS, brief: bool = False) -> Iterator[Database]:
    """A connection for one thread. `patience` is how long to wait for another writer.

    A `brief` one also works on a full disk, where it keeps all other connections waiting.
    """
    frozen = _is_frozen(path)
    try:
        with (
            mounts.on_this_host(path.parent, writable=os.access(path.parent, os.W_OK)),
            closing(
                _open(path, "immutable=1" if frozen else "mode=rw", patience, alone=brief and _is_full(path))
            ) as connection,
        ):
            db = Database(connection, execute_plugins=False)
            if frozen and _format(db, path, len(MIGRATIONS)) < len(MIGRATIONS):
                with _migrated_copy(db, path) as copy:
                    yield copy
            else:
                yield db
    except sqlite3.DatabaseError as error:
        if type(error) not in (sqlite3.DatabaseError, sqlite3.OperationalError):
            raise
        raise RlhpError(f"Cannot use {path}: {error}. {_advice(error, path)}".strip()) from error


def _is_frozen(path: Path) -> bool:
    """A reader in WAL mode makes files beside the database. Where nobody can, and none is there, nothing changes it."""
    return not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()


def _is_full(path: Path) -> bool:
    """Then there is no room for the file through which connections share the log's index. One alone needs none."""
    return not Path(f"{path}-shm").exists() and shutil.disk_usage(path.parent).free < SHARED_INDEX_BYTES


def _open(path: Path, mode: str, patience: float, *, alone: bool = False) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True, timeout=patience, isolation_level=None)
    try:
        for pragma in ("locking_mode = EXCLUSIVE",) * alone + PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


@contextmanager
def _migrated_copy(db: Database, path: Path) -> Iterator[Database]:
    """An older format in a folder that we may only read. SQLite deletes a nameless database when it is closed."""
    with closing(sqlite3.connect("", isolation_level=None)) as connection:
        db.conn.backup(connection)
        _upgrade(copy := Database(connection, execute_plugins=False), path, MIGRATIONS)
        copy.execute("PRAGMA query_only = ON")
        yield copy


def damaged(path: Path) -> str:
    return f"It is damaged. To rebuild it from the run's snapshots, run: rlhp restore {shlex.quote(str(path.parent))}"


def _advice(error: sqlite3.DatabaseError, path: Path) -> str:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return damaged(path)
    if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
        return "Check that the disk has room, then run the same command again."
    if name.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN")):
        return "Check that the folder exists and that you may write to it."
    if name.startswith("SQLITE_BUSY"):
        return "Close the other program that is writing to it, then try again."
    return ""


@contextmanager
def transaction(db: Database) -> Iterator[None]:
    """Take the write lock first: a deferred BEGIN that reads and then writes fails without waiting."""
    if db.conn.in_transaction:
        yield
        return
    db.execute("BEGIN IMMEDIATE")
    try:
        _checkpoint(db)
        yield
        db.execute("COMMIT")
    finally:
        if db.conn.in_transaction:
            db.execute("ROLLBACK")


@contextmanager
def rehearsal(db: Database) -> Iterator[None]:
    """A transaction that is taken back."""
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
    finally:
        db.conn.rollback()


def write_in_turns(db: Database, items: Iterable[Item], write: Callable[[Item], None]) -> None:
    """One transaction if it is quick. Otherwise several, so that a trainer and its page can write in between."""
    waiting = deque(items)
    while waiting:
        with transaction(db):
            ends_at = time.monotonic() + TURN_SECONDS
            while waiting and time.monotonic() < ends_at:
                write(waiting.popleft())
        time.sleep(BREAK_SECONDS if waiting else 0)


def _checkpoint(db: Database) -> None:
    """Copy a long log into the database, while `db` holds the write lock and has written nothing.

    SQLite's own checkpoints run beside writers. Before 3.51.3, a writer that starts the log afresh just as one
    begins makes a later checkpoint skip commits (the "WAL-reset bug" of sqlite.org/wal.html). Under the write lock
    there is no such writer, nor is there at the last connection's closing, which locks the whole file.
    """
    path = db.execute("PRAGMA database_list").fetchall()[0][2]
    if (log := Path(f"{path}-wal")).exists() and log.stat().st_size > LOG_BYTES:
        with closing(_open(Path(path), "mode=rw", 0)) as other:
            other.execute("PRAGMA wal_checkpoint(PASSIVE)")
        db.execute("COMMIT")  # only a transaction that begins after the checkpoint starts the log afresh
        db.execute("BEGIN IMMEDIATE")


@contextmanager
def snapshot_read(db: Database) -> Iterator[None]:
    """Every read inside sees the database as it was at the first, whatever others write meanwhile."""
    db.execute("BEGIN")
    try:
        yield
    finally:
        db.conn.rollback()


def require_sound(db: Database, path: Path) -> None:
    if scalar(db, "PRAGMA quick_check(1)") != "ok":
        raise RlhpError(f"Cannot use {path}. {damaged(path)}")


def rows(db: Database, sql: str, parameters: Any = None) -> list[dict[str, Any]]:
    """All rows at once: a half-read cursor would block the next write."""
    return list(db.query(sql, parameters))


def scalar(db: Database, sql: str, parameters: Any = None) -> Any:
    found = db.execute(sql, parameters).fetchall()
    return found[0][0] if found else None


def insert(db: Database, table: str, **values: Any) -> int:
    """The new row's id. Like every write through sqlite-utils it needs our transaction, since theirs is deferred."""
    with transaction(db):
        return cast(int, db.table(table).insert(values).last_rowid)


def migrate(path: Path, migrations: Sequence[str] = MIGRATIONS) -> None:
    """Bring the database to the newest format, each step whole or not at all."""
    with connect(path, brief=True) as db:
        if _format(db, path, len(migrations)) == len(migrations):
            return
        with files.lock(path.with_name(".migration.lock")):
            db.enable_wal()
            _upgrade(db, path, migrations)


def _upgrade(db: Database, path: Path, migrations: Sequence[str]) -> None:
    for number in range(_format(db, path, len(migrations)), len(migrations)):
        with transaction(db):
            db.executescript(migrations[number])
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {number + 1}")


def _format(db: Database, path: Path, newest: int) -> int:
    [(found, owner, tables)] = db.execute(
        "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_user_version, pragma_application_id"
    ).fetchall()
    if tables and owner != APPLICATION_ID:
        raise InputError(f"{path.parent} is not a run: its {path.name} was written by another program.")
    if found > newest:
        raise InputError(
            f"{path.parent} has format {found}, and this rlhp reads up to {newest}. Upgrade rlhp to open it."
        )
    return int(found)


def get_meta(db: Database, key: str, default: Any = None) -> Any:
    value = scalar(db, "SELECT value FROM meta WHERE key = ?", [key])
    return default if value is None else json.loads(value)


def set_meta(db: Database, key: str, value: Any) -> None:
    with transaction(db):
        db.table("meta").insert({"key": key, "value": json.dumps(value)}, replace=True)
