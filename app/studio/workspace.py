"""The studio's folder: the address of each run below it, and the processes that were started for them."""

import contextlib
import functools
import hashlib
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from sqlite_utils import Database

from rlhp.activities import STATES
from rlhp.app.server.places import Place
from rlhp.app.studio import contents
from rlhp.app.studio.installed import Installed
from rlhp.app.studio.jobs import Arguments, Command, Job
from rlhp.errors import InputError, RlhpError
from rlhp.kinds import kind_of
from rlhp.runs.progress import Progress, WayOn
from rlhp.storage import rounds
from rlhp.storage.environment import run_id
from rlhp.storage.folder import RunFolder
from rlhp.storage.rounds import Beat

STATE = ".rlhp-studio"
FRESH_SECONDS = 1.0  # for which what was read from the disk is taken to hold
OPEN_SECONDS = 30.0  # after a tab's last sign of life
SAVING_SECONDS = 20.0
RUN_PATH = re.compile(r"/runs/([^/]+)")


def key_of(name: str) -> str:
    """Stands for a name in addresses and in the names of files, so that none of those is made of typed text."""
    return hashlib.blake2b(os.fsencode(name), digest_size=6).hexdigest()


def base_of(name: str) -> str:
    return f"/runs/{key_of(name)}"


class Workspace(contextlib.AbstractContextManager["Workspace"]):
    """A run is known by its `name`: its path from `root`. Every tab's thread shares this."""

    def __init__(self, root: Path, film: Callable[[RunFolder], None]) -> None:
        """`film` films for a run that is open in a tab."""
        self.root, self._film = root, film
        self.home = Place(RunFolder(root / STATE), f"studio{key_of(str(root))}", is_home=True)
        self.scratch = root / STATE / "scratch"
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._jobs: dict[tuple[str, str], Job] = {}  # by purpose and name
        self._contents, self._scan_due = contents.Contents(), 0.0
        self._places: dict[str, tuple[float, Place | None]] = {}
        self.installed = Installed()
        self._open_at: dict[str, float] = {}
        self._queued: dict[str, tuple[Arguments, bool]] = {}  # to follow a trainer, and whether that was stopping

    def __enter__(self) -> Self:
        self._only_one = FileLock(self.home.folder.path / ".studio.lock", thread_local=False)
        try:
            self.home.folder.path.mkdir(parents=True, exist_ok=True)
            self._only_one.acquire(timeout=1)
        except Timeout:
            raise RlhpError(f"A studio is already serving {self.root}. Open its link, or stop it first.") from None
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.root}: {error.strerror}. Give a folder that you may write to."
            ) from None
        (self.home.folder.path / ".gitignore").write_text("*\n")  # it holds a token
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir(exist_ok=True)
        threading.Thread(target=self._look_after_open_runs, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed.set()
        deadline, jobs = time.monotonic() + SAVING_SECONDS, list(self._jobs.values())
        for job in jobs:
            job.interrupt()
        for job in jobs:
            job.wait(deadline - time.monotonic())
        shutil.rmtree(self.scratch, ignore_errors=True)
        self._only_one.release()

    def contents(self, *, fresh: bool = False) -> contents.Contents:
        """A large folder is looked through less often."""
        if fresh or time.monotonic() > self._scan_due:
            began, self._contents = time.monotonic(), contents.scan(self.root)
            self._scan_due = time.monotonic() + max(FRESH_SECONDS, 10 * (time.monotonic() - began))
        return self._contents

    def folder(self, name: str) -> RunFolder:
        return RunFolder(self.root / name)

    def name_of(self, folder: RunFolder) -> str:
        return folder.path.relative_to(self.root).as_posix()

    def find(self, path: str) -> Place | None:
        """From an address's path."""
        if not (match := RUN_PATH.match(path)):
            return self.home
        read_at, place = self._places.get(key := match[1], (0.0, None))
        if place is None or time.monotonic() > read_at + FRESH_SECONDS:
            name = self.name_of(place.folder) if place else self._named(key)
            if name is None:
                return None
            try:
                place = self.place_of(name)
            except (RlhpError, OSError):
                place = None
            self._places[key] = time.monotonic(), place
        return place

    def _named(self, key: str) -> str | None:
        started = [name for purpose, name in list(self._jobs) if purpose == "run"]
        return next((name for name in (*started, *self.contents().runs) if key_of(name) == key), None)

    def place_of(self, name: str) -> Place:
        """Copies of a run share its id, so its folder counts too."""
        with RunFolder.open(self.root / name, or_comparison=True).connect() as db:
            return Place(self.folder(name), f"{key_of(name)}{run_id(db)}", base_of(name), self)

    def job(self, purpose: str, name: str) -> Job | None:
        """The last that was started."""
        return self._jobs.get((purpose, name))

    def start(self, purpose: str, name: str, commands: Sequence[Arguments], *after: Callable[[], None]) -> Job:
        """Unless such a job is under way, as after a double click."""
        with self._lock:
            if self._closed.is_set():
                raise RlhpError("The studio is stopping.")
            if not ((job := self.job(purpose, name)) and job.running):
                log = self.scratch / f"{purpose}-{key_of(name)}.log"
                job = self._jobs[purpose, name] = Job(self.root, [*map(Command, commands), *after], log)
            return job

    def run(self, name: str, commands: Sequence[Arguments]) -> None:
        """Commands that make a run or go on with it. A trainer that is running may be about to end, so they wait."""
        with self._lock:
            running, folder = self.is_running(name), self.folder(name)
            if folder.exists:
                with folder.connect() as db:
                    if running:
                        self._queued[name] = commands[-1], rounds.is_asked_to_stop(db)
                    else:
                        rounds.ask_to_stop(db, False)
                        rounds.beat(db, Beat("starting", rounds.last_beat(db).steps))
            if not running:
                self.start("run", name, commands)

    def _run_queued(self, name: str) -> None:
        """Only if the trainer ended with more to do, and not because someone has stopped it since."""
        with self._lock:
            if name in self._queued and not self.is_running(name):
                command, was_stopping = self._queued.pop(name)
                with (place := self.place_of(name)).folder.connect() as db:
                    wanted = was_stopping or STATES[rounds.last_beat(db).activity] == "finished"
                    if wanted and place.progress(db).state == "stopped":
                        self.run(name, [command])

    def is_running(self, name: str) -> bool:
        folder = self.folder(name)
        return bool((job := self.job("run", name)) and job.running) or (folder.exists and folder.has_trainer())

    def stop(self, name: str) -> None:
        self._queued.pop(name, None)
        if job := self.job("run", name):
            job.interrupt()
        if (folder := self.folder(name)).exists:
            with folder.connect() as db:
                rounds.ask_to_stop(db)

    def amend(self, folder: RunFolder, db: Database, progress: Progress) -> Progress:
        """With what only the studio knows: that a trainer is on its way, or why one could not start."""
        job, said = self.job("run", self.name_of(folder)), rounds.last_beat(db).activity
        if job and job.running and job.interrupted:
            return replace(progress, activity="stopping", way_on=None)
        if (
            job and (STATES[said] == "starting" or said == "not running") and progress.state != "starting"
        ):  # it has not spoken
            if job.running:
                return replace(progress, activity="starting", way_on=None)
            if job.failure:
                return replace(progress, activity="could not start", detail=job.failure, way_on=None)
        by_command = progress.way_on is not None and progress.way_on.how == "command"
        return replace(progress, way_on=WayOn("studio")) if by_command else progress

    def note_open(self, folder: RunFolder) -> None:
        self._open_at[self.name_of(folder)] = time.monotonic()

    def _look_after_open_runs(self) -> None:
        while not self._closed.wait(0.5):
            for name in list(self._queued):
                with contextlib.suppress(RlhpError, OSError):
                    self._run_queued(name)
            for name, seen_at in list(self._open_at.items()):
                with contextlib.suppress(RlhpError, OSError):  # its folder has gone, or the studio is stopping
                    self._look_after(name, is_open=time.monotonic() < seen_at + OPEN_SECONDS)

    def _look_after(self, name: str, *, is_open: bool) -> None:
        """A filming job that has failed is not followed by another until the run is opened anew."""
        job, folder = self.job("film", name), self.folder(name)
        if not is_open or not folder.exists:
            del self._open_at[name]
            if job:
                self._jobs.pop(("film", name)).interrupt()
        elif not (job and (job.running or job.failure)) and not self._films_for_itself(name):
            self.start("film", name, (), functools.partial(self._film, folder))

    def _films_for_itself(self, name: str) -> bool:
        with (folder := self.folder(name)).connect() as db:
            config = folder.read_config()
            films = kind_of(db, config).asks_people(config)
        return films and self.is_running(name)
