"""The run folder: where each thing is, its settings, and the lock that allows one trainer."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import tomli_w
from filelock import BaseFileLock, Timeout
from sqlite_utils import Database

from rlhp.config.merging import updated
from rlhp.config.rules import KindName
from rlhp.config.schema import Config, env_name
from rlhp.errors import InputError, RlhpError
from rlhp.storage import comparison, files, mounts
from rlhp.storage.database import BUSY_SECONDS, connect, damaged, migrate
from rlhp.storage.environment import run_id
from rlhp.storage.kinds import store_kind
from rlhp.storage.upgrades.settings import stored_settings

VideoId = int | str  # a clip's number, or "e" and the key of a recorded episode
DATABASE_FILES = ("run.db", "run.db-wal", "run.db-shm")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Self:
        """The folder where a run is, or would be. Absolute, since a notebook may change directory."""
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"The run's folder comes first, such as 'runs/a', but this is a {type(path).__name__}.")
        return cls(Path(path).expanduser().absolute())

    @classmethod
    def open(cls, path: str | os.PathLike[str], *, or_comparison: bool = False) -> Self:
        folder = cls.at(path)
        folder._require_database()
        for mark, kind, way in (
            ("rlhp.json", "an export", f"import RUN {path}"),
            ("rlhp-copy.json", "a pushed copy", f"pull {path} RUN"),
        ):
            if not folder.exists and (folder.path / mark).exists():
                raise InputError(f"{path} is {kind}, not a run. To make a run of it: rlhp {way}")
        if not folder.exists:
            found = "holds no run.db" if folder.path.is_dir() else "is not a folder"
            raise InputError(
                f"{path} is not a run: it {found if folder.path.exists() else 'does not exist'}. "
                "Check the path, or start a run with: rlhp train RUN --env ID"
            )
        folder._upgrade(or_comparison=or_comparison)
        return folder

    def _upgrade(self, *, or_comparison: bool) -> None:
        """Every command comes this way, so none can learn from a comparison's answers."""
        migrate(self.database)
        if not or_comparison:
            with self.connect(brief=True) as db:
                if agents := comparison.stored(db):
                    raise InputError(
                        f"{self.path} is a comparison of two agents, not a run, and its answers train nothing. "
                        f"To see its result or go on with it, run: {agents.command(self.path)}"
                    )

    def _require_database(self) -> None:
        """An emptied or lost run.db must not pass for a new run."""
        if (not self.exists or not self.database.stat().st_size) and any(self.snapshots.glob("*.db")):
            raise RlhpError(f"{self.database} is missing or empty. {damaged(self.database)}")

    def _require_vacant(self) -> None:
        """Refuse to make a run among somebody's other files."""
        if self.path.is_file():
            raise InputError(f"{self.path} is a file, not a run. Give a new folder's name.")
        # What a run that was killed at its start may have left is no obstacle.
        ours = {self.config_file} if self._creating.exists() else set()
        if self.logs.is_dir() and not {*self.logs.glob("[!.]*")} - {self.logs / "renderer.log"}:
            ours.add(self.logs)
        others = set(self.path.glob("[!.]*")) - ours
        if others == {self.config_file}:
            raise InputError(
                f"{self.path} holds a config.toml of yours, and a run keeps its own under that name. "
                f"Give a new folder; rlhp train reads yours with: --config {shlex.quote(str(self.config_file))}"
            )
        if others:
            raise InputError(f"{self.path} is not a run, and it is not empty. Give a new or empty folder.")

    @property
    def _creating(self) -> Path:
        """There while config.toml is ours although run.db is still to come."""
        return self.path / ".creating"

    def create(self, config: Config) -> None:
        with self.built_aside(config):
            pass

    @contextmanager
    def built_aside(self, config: Config, kind: KindName = "teaching") -> Iterator["RunFolder"]:
        """Yield a new run in a scratch folder. It becomes this run if the block succeeds."""
        with files.scratch_folder(self.path) as scratch:
            new = RunFolder(Path(scratch))
            new.write_config(config)
            new.database.touch()
            migrate(new.database)
            with new.connect() as db:
                run_id(db)
                store_kind(db, kind)
            yield new
            self.move_in(new.config_file, new.database)

    def move_in(self, config_file: Path, database: Path) -> None:
        """Make a run of two finished files. The database comes last, since it is what makes the run exist."""
        self._creating.touch()
        files.move(config_file, self.config_file)
        files.move(database, self.database)
        self._creating.unlink()

    @property
    def exists(self) -> bool:
        return self.database.is_file()

    @property
    def database(self) -> Path:
        return self.path / "run.db"

    @property
    def config_file(self) -> Path:
        return self.path / "config.toml"

    @property
    def videos(self) -> Path:
        return self.path / "videos"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def snapshots(self) -> Path:
        return self.path / "snapshots"

    @property
    def fitted_reward(self) -> Path:
        """What `rlhp fit` last wrote."""
        return self.checkpoints / "fit.safetensors"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    def video(self, video_id: VideoId) -> Path:
        return self.videos / f"{video_id}.mp4"

    def checkpoint(self, round_number: int) -> Path:
        return self.checkpoints / f"{round_number:05}.safetensors"

    def agent(self, round_number: int) -> Path:
        """A round's policy alone, which may outlast its checkpoint. By name, it sorts just before that."""
        return self.checkpoints / f"{round_number:05}-agent.safetensors"

    def agent_of(self, round_number: int) -> Path:
        """Whichever of the two there is."""
        return whole if (whole := self.checkpoint(round_number)).exists() else self.agent(round_number)

    def kept_rounds(self) -> list[int]:
        """Those whose agent there still is, oldest first."""
        stems = (path.stem.removesuffix("-agent") for path in self.checkpoints.glob("*.safetensors"))
        return sorted({int(stem) for stem in stems if stem.isdigit()})

    def connect(self, *, patience: float = BUSY_SECONDS, brief: bool = False) -> AbstractContextManager[Database]:
        return connect(self.database, patience=patience, brief=brief)

    def read_config(self) -> Config:
        return Config(**stored_settings(self.config_file))

    def write_config(self, config: Config) -> None:
        settings = config.model_copy(update={"env": env_name(config)}).model_dump(exclude_none=True)
        try:
            data = tomli_w.dumps(settings).encode()
        except TypeError:
            raise InputError("env_kwargs and wrappers cannot hold None: leave that argument out.") from None
        except UnicodeError:
            raise InputError("A setting holds bytes that are not text. Check the terminal's encoding.") from None
        files.write(self.config_file, data)

    def change_config(self, changes: Mapping[str, Any]) -> None:
        with self.config_lock():
            self.write_config(updated(self.read_config(), changes))

    def config_lock(self) -> BaseFileLock:
        return files.lock(self.path / ".config.lock")

    @contextmanager
    def claimed(self, *, or_comparison: bool = False) -> Iterator[None]:
        """Hold the trainer's lock. The folder is made if need be, and taken away again if no run was created in it."""
        made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self._require_database()
        if not self.exists:
            self._require_vacant()
        mounts.require_durable(self.path)
        with self.locked():
            try:
                with mounts.on_this_host(self.path):
                    files.remove_orphans(self.path)
                    try:
                        if self.exists:
                            self._upgrade(or_comparison=or_comparison)
                        yield
                    finally:
                        files.remove_orphans(self.path)
            finally:
                if not self.exists:
                    for leftover in ("logs/renderer.log", ".trainer.lock", ".asking.lock", ".host.lock", ".host.users"):
                        (self.path / leftover).unlink(missing_ok=True)
                    for folder in (self.logs, *made):
                        with suppress(OSError):
                            folder.rmdir()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The trainer's lock, which the operating system frees however its holder ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = files.lock(self.path / ".trainer.lock")
            lock.acquire(timeout=1)  # `has_trainer` holds it for an instant
        except Timeout:
            raise RlhpError(
                f"Another trainer is already running on {self.path}. Stop it first, or use another folder."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Use a folder that you may write to."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def has_trainer(self) -> bool:
        try:
            # Askers take turns, so that none takes another for a trainer.
            with files.lock(self.path / ".asking.lock"), files.lock(self.path / ".trainer.lock", timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # a folder that we may only read
            return False
