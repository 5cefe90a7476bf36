"""A renderer for a page that has no trainer to film for it. It runs only while there is something to film."""

import contextlib
import logging
from dataclasses import replace

from sqlite_utils import Database

from rlhp.envs.factory import DEFAULT_EPISODE_STEPS, EnvFactory
from rlhp.errors import RlhpError
from rlhp.filming.renderer import Renderer
from rlhp.filming.worker import Job, LoadActor
from rlhp.storage.folder import RunFolder, VideoId
from rlhp.storage.videos import NEW_EPISODE, Videos

log = logging.getLogger(__name__)


class OnDemand(contextlib.ExitStack):
    def __init__(self, folder: RunFolder, load_actor: LoadActor) -> None:
        super().__init__()
        self._folder, self._videos, self._load_actor = folder, Videos(folder), load_actor
        self._renderer: Renderer | None = None
        self._failure: str | None = None  # why no renderer can start

    def supervise(self, db: Database) -> None:
        if self._renderer and self._renderer.alive:
            return
        self.close()
        wanted: list[VideoId] = [clip for clip in self._videos.wanted(db) if not self._videos.is_settled(clip)]
        wanted += filter(self._videos.is_requested, [NEW_EPISODE])
        if not wanted or self._videos.has_renderer():
            return
        if self._failure is None:
            try:
                self._renderer = self.enter_context(self._new_renderer())
                return
            except RlhpError as error:
                self._failure = str(error)
                log.warning("Clips that have no video cannot be filmed. %s", error)
        if not self._folder.has_trainer():  # whose renderer may be about to start, with a factory that we lack
            for clip in wanted:
                self._videos.settle(clip, failure=self._failure)

    def _new_renderer(self) -> Renderer:
        config = self._folder.read_config()
        env_factory, trial = EnvFactory.of(config, named=()), self._videos.trial
        job = Job(env_factory, config.video, 1, DEFAULT_EPISODE_STEPS, trial, self._folder, on_demand=True)
        return Renderer(replace(job, load_actor=self._load_actor), log_file=self._folder.logs / "renderer.log")
