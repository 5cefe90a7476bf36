"""Cuts the videos that people are about to see from a data set's own, in the background."""

import contextlib
import logging
import threading
from pathlib import Path
from typing import Self

import numpy as np
from filelock import Timeout
from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.errors import RlhpError, describe
from rlhp.recordings.pairs import Part, part_of
from rlhp.recordings.recorded import Entry, Recorded
from rlhp.storage import clips
from rlhp.storage.database import get_meta, set_meta
from rlhp.storage.folder import RunFolder, VideoId
from rlhp.storage.videos import Videos
from rlhp.types import DEFAULT_FPS
from rlhp.video import reader
from rlhp.video.writer import fit_to, write_video

POLL_SECONDS = 0.05
log = logging.getLogger(__name__)


class Cutter(contextlib.AbstractContextManager["Cutter"]):
    def __init__(self, folder: RunFolder, recorded: Recorded, config: Config) -> None:
        self._folder, self._recorded, self._fps = folder, recorded, config.video.fps
        self._videos, self._closed = Videos(folder), threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self.failure: Exception | None = None

    def __enter__(self) -> Self:
        """Videos that show other cameras, or another speed, are cut again."""
        with self._folder.connect() as db:
            if get_meta(db, "cut as", look := [self._recorded.cameras, self._fps or "at its own times"]) != look:
                self._videos.remove_cuts(db)
            set_meta(db, "cut as", look)
        self._videos.forget_failures()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join()

    def _work(self) -> None:
        try:
            with self._folder.connect() as db:
                while not self._closed.wait(POLL_SECONDS):
                    if (wanted := self._next(db)) is not None:
                        with contextlib.suppress(Timeout), self._videos.lock.acquire(timeout=0):
                            self._videos.settle(wanted, failure=self._try(db, wanted))
        except Exception as error:
            self.failure = error

    def _next(self, db: Database) -> VideoId | None:
        wanted: list[VideoId] = [*self._videos.wanted(db), *self._videos.wanted_episodes()]
        return next((one for one in wanted if not self._videos.is_settled(one)), None)

    def _try(self, db: Database, wanted: VideoId) -> str | None:
        """Why it could not be cut, if so."""
        part = None if isinstance(wanted, str) or not clips.exists(db, wanted) else part_of(db, wanted)
        entry = self._recorded.entries.get(part.episode if part else str(wanted).removeprefix("e"))
        if entry is None or not self._recorded.cameras_of(entry):
            return "the run has no video of this episode"
        try:
            self._cut(db, entry, part or Part("", 0, entry.episode.steps), self._folder.video(wanted))
        except (RlhpError, OSError) as error:
            return f"episode {entry.name}: {error if isinstance(error, RlhpError) else describe(error)}"
        self._videos.thin_episodes()
        return None

    def _cut(self, db: Database, entry: Entry, part: Part, target: Path) -> None:
        """Where there is a frame of the last observation too, a clip of T steps has T+1, as a filmed one does."""

        def end(frames: int) -> int:
            return min(part.start + part.steps + (frames > entry.episode.steps), frames)

        if footage := list(self._recorded.footage(entry).values()):
            return reader.cut(footage, part.start, end(min(one.span.frames for one in footage)), target, fps=self._fps)
        cameras = [self._recorded.pictures(db, entry, camera) for camera in self._recorded.cameras_of(entry)]
        size = cameras[0][0]().shape[:2]
        frames = (
            np.vstack([fit_to(one[at](), *size) for one in cameras]) for at in range(part.start, end(len(cameras[0])))
        )
        write_video(target, frames, fps=self._fps or self._recorded.fps(entry) or DEFAULT_FPS)
