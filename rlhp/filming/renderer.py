"""The trainer's side of the renderer: find a way to draw, keep the process alive, report its failures."""

import contextlib
import ctypes.util
import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Self

from sqlite_utils import Database

from rlhp.envs.display import OSMESA_ADVICE, XVFB_ADVICE, Backend, backends, virtual_display
from rlhp.errors import InputError, RlhpError
from rlhp.filming.camera import NOT_REPEATED
from rlhp.filming.worker import Job
from rlhp.storage import clips, queries
from rlhp.storage.videos import Videos
from rlhp.subprocesses import Subprocess

START_SECONDS = 120
MOST_FAILURES_IN_A_ROW = 5
log = logging.getLogger(__name__)


class Renderer(contextlib.AbstractContextManager["Renderer"]):
    """Entering it proves that the environment can be filmed, or says what is missing."""

    backend: Backend
    sees_motion: bool

    def __init__(self, job: Job, *, log_file: Path | None = None, more_seconds: float = 0) -> None:
        self._job, self._log_file, self._start_seconds = job, log_file, START_SECONDS + more_seconds
        self._running = contextlib.ExitStack()
        self._failures = 0
        self._newest_filmed = 0  # clip

    @property
    def live(self) -> bool:
        return self._job.live

    @property
    def alive(self) -> bool:
        return self._child.alive

    def __enter__(self) -> Self:
        problems = {}
        for self.backend in backends():
            try:
                self._start()
                if not self.sees_motion:
                    log.warning(
                        "The picture of %s never changed under random actions, so its clips may all look alike. "
                        "Check that render() draws the current state.",
                        self._job.env_factory.name,
                    )
                return self
            except InputError as error:  # no other backend would do better
                raise InputError(
                    f"{self._job.env_factory.name} cannot be filmed: {str(error).rstrip('.')}. People need clips to "
                    "watch, so render() must return an RGB array when render_mode is 'rgb_array'. "
                    "Only --labeler synthetic works without."
                ) from None
            except RlhpError as error:
                problems[self.backend.name] = str(error)
        advice = [OSMESA_ADVICE] * (not ctypes.util.find_library("OSMesa")) + [XVFB_ADVICE] * (not shutil.which("Xvfb"))
        tried = [f"  with {name}: {problem}" for name, problem in problems.items()]
        if len(set(problems.values())) == 1:
            tried = [f"  {problem}" for problem in set(problems.values())]
        raise InputError(
            "\n".join(
                [f"{self._job.env_factory.name} cannot be filmed:", *tried, *(advice or ["Fix that, and try again."])]
            )
        )

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def _start(self) -> None:
        self._running.close()
        with contextlib.ExitStack() as stack:
            display = stack.enter_context(virtual_display()) if self.backend.needs_x else None
            self._child = Subprocess("renderer", self._job, log=self._log_file, environ=self.backend.environ(display))
            stack.callback(self._child.stop)
            self.sees_motion = self._child.wait_until_ready(self._start_seconds)
            self._running = stack.pop_all()

    def supervise(self, db: Database) -> None:
        """Withdraw pairs that could not be filmed, and restart a dead renderer. Gives up if nothing works."""
        assert self._job.folder
        videos = Videos(self._job.folder)
        stock, behind = queries.stock(db) if self.live else [], False
        filmed = list(stock)
        for query in queries.pending(db):
            if reason := videos.failure(query.left_clip) or videos.failure(query.right_clip):
                queries.withdraw(db, query.id)
                self._failed(reason)
            elif all(map(videos.is_filmed, query.clips)):
                filmed += query.clips
            elif any(self._is_far(db, clip) for clip in query.clips if not videos.is_filmed(clip)):
                queries.withdraw(db, query.id)
                self._go_live("takes too long to replay")
            else:
                behind = True
        if (newest := max(filmed, default=0)) > self._newest_filmed:
            self._newest_filmed, self._failures = newest, 0
        if self.alive:
            return
        starved = (self.live and len(stock) < 2) or (self._job.supply and not filmed)
        if behind or starved:  # with nothing to film, its death was no failure to film
            self._failed(
                f"the renderer crashed, or the environment hung for {self._job.video.timeout:g} s (video.timeout)"
            )
        try:
            self._start()
        except RlhpError as error:  # it is then found dead again
            self._failed(f"the renderer did not start ({str(error).rstrip('.')})")

    def _failed(self, reason: str) -> None:
        if reason == NOT_REPEATED and self.live:
            return  # queued before the switch
        self._failures += 1
        log.warning("A clip could not be filmed: %s.", reason.rstrip("."))
        if self._failures < MOST_FAILURES_IN_A_ROW:
            return
        if reason != NOT_REPEATED:
            raise RlhpError(f"Filming keeps failing: {reason.rstrip('.')}. The details are in {self._log_file}.")
        self._go_live("does not replay reliably")

    def _is_far(self, db: Database, clip_id: int) -> bool:
        replay = clips.load_replay(db, clip_id)
        return replay is not None and len(replay.lead_actions) > self._job.longest_lead

    def _go_live(self, because: str) -> None:
        if not self.live:
            log.warning("%s %s, so its clips will be filmed live.", self._job.env_factory.name, because)
            self._job, self._failures = replace(self._job, live=True), 0
            self._start()
