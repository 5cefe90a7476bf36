"""A renderer for a page that has no trainer to film for it. It runs only while there is something to film."""

import contextlib
import logging
import time
from dataclasses import replace

from sqlite_utils import Database

from rlhp.envs.factory import DEFAULT_EPISODE_STEPS, EnvFactory
from rlhp.errors import RlhpError
from rlhp.filming.renderer import Renderer
from rlhp.filming.worker import Job, LoadActor
from rlhp.storage.folder import RunFolder, VideoId
from rlhp.storage.videos import NEW_EPISODE, STARTS, Videos

RETRY_SECONDS = 10.0  # after a renderer could not start, unless a new episode is asked for
log = logging.getLogger(__name__)


class OnDemand(contextlib.ExitStack):
    def __init__(self, folder: RunFolder, load_actor: LoadActor) -> None:
        super().__init__()
        self._folder, self._videos, self._load_actor = folder, Videos(folder), load_actor
        self._renderer: Renderer | None = None
        self._failure, self._failed_at = "", -RETRY_SECONDS  # why the last renderer could not start, and when

    def supervise(self, db: Database) -> None:
        if self._renderer and self._renderer.alive:
            return
        self.close()
        wanted: list[VideoId] = [clip for clip in self._videos.wanted(db) if not self._videos.is_settled(clip)]
        wanted += filter(self._videos.is_requested, [NEW_EPISODE, STARTS])
        if not wanted or self._videos.has_renderer():
            return
        alone = not self._folder.has_trainer()  # whose renderer may be about to start, with a factory that we lack
        if (alone and {NEW_EPISODE, STARTS} & set(wanted)) or time.monotonic() > self._failed_at + RETRY_SECONDS:
            self._start()
        if self._failure and alone:
            for clip in wanted:
                self._videos.settle(clip, failure=self._failure)

    def _start(self) -> None:
        try:
            self._renderer = self.enter_context(self._new_renderer())
        except RlhpError as error:
            if str(error) != self._failure:
                log.warning("Clips that have no video cannot be filmed. %s", error)
            self._failure, self._failed_at = str(error), time.monotonic()
        else:
            if self._failure:
                self._videos.forget_failures()
            self._failure = ""

    def _new_renderer(self) -> Renderer:
        config = self._folder.read_config()
        env_factory, trial = EnvFactory.of(config, named=()), self._videos.trial
        job = Job(env_factory, config.video, 1, DEFAULT_EPISODE_STEPS, trial, self._folder, on_demand=True)
        return Renderer(replace(job, load_actor=self._load_actor), log_file=self._folder.logs / "renderer.log")
