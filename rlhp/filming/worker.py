"""The renderer's process: film whatever the run needs next."""

import faulthandler
import functools
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from sqlite_utils import Database

from rlhp.config.schema import VideoSettings
from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import random_actor
from rlhp.envs.recording import Actor
from rlhp.errors import InputError, RlhpError, describe
from rlhp.filming.camera import Camera
from rlhp.storage import clips, queries, rounds, starts, steering
from rlhp.storage.database import transaction
from rlhp.storage.folder import RunFolder
from rlhp.storage.videos import NEW_EPISODE, STARTS, Videos
from rlhp.subprocesses import Ready
from rlhp.types import Clip

POLL_SECONDS = 0.05
TRIES = 2
IDLE_SECONDS = 30
SHOWCASE_SECONDS = 6
STOCK = 12  # clips that are filmed live for the selector to choose among, where there is time
EPISODE_SECONDS = 15  # at most, of a new episode that the owner asks for
START_SECONDS, FIRST_START = 10, 1000  # of each of the several episodes, and the first one's seed
LoadActor = Callable[[Path], Callable[..., Actor]]  # from a checkpoint. The result gives a new actor for each episode


@dataclass(frozen=True)
class Job:
    env_factory: EnvFactory
    video: VideoSettings
    clip_steps: int
    episode_steps: int
    trial: Path  # where to film a few random steps, as proof that filming works
    folder: RunFolder | None = None  # None: end after the trial and `film`. With neither, the trial is a whole clip
    film: Callable[[Camera], None] | None = None
    on_demand: bool = False  # end once there is nothing to film
    live: bool = False  # the environment does not replay, or too slowly, so clips are made here
    longest_lead: int = sys.maxsize  # the steps that may be taken to reach a clip while someone waits
    load_actor: LoadActor | None = None
    supply: Callable[[Camera, Database], bool] | None = None  # films a new pair, if one is needed

    def __call__(self, ready: Ready) -> None:
        camera = Camera(self.env_factory, self.video)
        actor = random_actor(camera.env.action_space, np.random.default_rng(), hold=3)
        try:
            moves = camera.sees_motion(actor)
            camera.lead_in(actor, 0)
            camera.film_live(actor, 1 if self.folder or self.film else self.clip_steps, self.trial)
        except NotImplementedError:
            raise InputError("it has no render() method") from None
        if self.film:
            self.film(camera)
        if self.folder is None:
            return ready(moves)
        self.trial.unlink()
        ready(moves)
        while not self.folder.exists:  # a new run is made only once this check has passed
            time.sleep(POLL_SECONDS)
        with RunFolder.open(self.folder.path, or_comparison=True).connect() as db, Videos(self.folder).lock:
            _Worker(self, self.folder, db, camera).work()


def showcase_steps(video: VideoSettings, clip_steps: int) -> int:
    return max(round(SHOWCASE_SECONDS * (video.fps or 1)), clip_steps)


def film_stages(
    replayed: Mapping[Path, Clip], played: Mapping[Path, Actor], steps: int, seed: int, camera: Camera
) -> None:
    for path, clip in replayed.items():
        camera.film_replay(clip, path)
    for path, actor in played.items():
        camera.lead_in(actor, 0, seed=seed)
        camera.film_live(actor, steps, path)


def _reason(error: Exception) -> str:
    traceback.print_exception(error)
    return str(error) if isinstance(error, RlhpError) else describe(error)


class _Worker:
    def __init__(self, job: Job, folder: RunFolder, db: Database, camera: Camera) -> None:
        self._job, self._folder, self._db, self._camera = job, folder, db, camera
        self._videos = Videos(folder)
        self._rng = np.random.default_rng()
        self._usual_length = job.episode_steps
        self._failed = False  # at the last new episode
        self._actor: tuple[int, Callable[..., Actor]] | None = None

    def work(self) -> None:
        self._videos.remove_partial()
        busy_at = time.monotonic()
        while True:
            if self._job.on_demand and self._failed:
                return  # the next renderer reads the environment's file anew, which may have been mended
            if self._film_next():
                busy_at = time.monotonic()
            elif self._job.on_demand and (time.monotonic() > busy_at + IDLE_SECONDS or self._folder.has_trainer()):
                return  # a trainer's own renderer may be waiting for the lock
            else:
                time.sleep(POLL_SECONDS)
            faulthandler.cancel_dump_traceback_later()

    def _film_next(self) -> bool:
        """The most urgent first. False if there is nothing to film."""
        return (
            self._film_live(2)
            or any(map(self._film, self._videos.wanted(self._db)))
            or self._film_new_episode()
            or bool(self._job.supply and self._job.supply(self._camera, self._db))
            or self._film_start()
            or self._film_live(STOCK)
        )

    def _film(self, clip_id: int) -> bool:
        """Film a clip if it still needs it."""
        if self._videos.is_settled(clip_id):
            return False
        if self._videos.count_try(clip_id) > TRIES:
            self._videos.settle(clip_id, failure="the renderer crashed or hung while filming it")
            return True
        failure = None
        try:
            self._camera.film_replay(clips.load_whole(self._db, clip_id), self._folder.video(clip_id))
        except Exception as error:
            failure = _reason(error)
        self._videos.settle(clip_id, failure=failure)
        if not clips.exists(self._db, clip_id):  # dropped meanwhile
            self._videos.remove(clip_id)
        return True

    def _film_new_episode(self) -> bool:
        """Of the newest agent, from a new start, for the owner to look through."""
        if not self._videos.is_requested(NEW_EPISODE):
            return False
        keep = functools.partial(steering.keep, self._db, self._videos)
        self._videos.settle(NEW_EPISODE, failure=self._film_episode(NEW_EPISODE, EPISODE_SECONDS, None, keep))
        return True

    def _film_start(self) -> bool:
        """One at a time, so that no pair waits for long. All are of the agent that the first was of."""
        if not self._videos.is_requested(STARTS):
            return False
        number, done = starts.filmed(self._db)
        if not (done and len(done) < starts.COUNT and self._actor and self._actor[0] == number):
            starts.clear(self._db, self._videos)
            done = []
        keep = functools.partial(starts.add, self._db)
        failure = self._film_episode(STARTS, START_SECONDS, FIRST_START + len(done), keep, same_agent=bool(done))
        self._videos.settle(STARTS, failure=failure, again=failure is None and len(done) + 1 < starts.COUNT)
        return True

    def _film_episode(
        self, request: str, seconds: float, seed: int | None, keep: Callable[[int], object], *, same_agent: bool = False
    ) -> str | None:
        """Returns why it failed, if it did."""
        last, path, self._failed = rounds.last_round(self._db), self._videos.scratch, True
        try:
            if self._videos.count_try(request) > TRIES or last is None:
                raise RlhpError("the renderer crashed or hung while filming it" if last else "there is no agent yet")
            number = self._actor[0] if same_agent and self._actor else last.number
            actor = (
                self._actor[1](deterministic=True)
                if same_agent and self._actor
                else self._newest_actor(last, deterministic=True)
            )
            self._camera.lead_in(actor, 0, seed=seed)
            clip = self._camera.film_live(actor, max(round(seconds * (self._job.video.fps or 1)), 2), path)
            with transaction(self._db):
                clip_id = clips.add_clip(
                    self._db, replace(clip, replay=None) if self._job.live else clip, round_number=number
                )
                path.replace(self._folder.video(clip_id))
                keep(clip_id)
        except Exception as error:
            return _reason(error)
        self._failed = False
        return None

    def _film_live(self, stock: int) -> bool:
        """Keep so many of the newest agent's clips in stock for the trainer to pair, and film that agent."""
        if not self._job.live:
            return False
        last, job, path = rounds.last_round(self._db), self._job, self._videos.scratch
        showcase = len(queries.stock(self._db, since_round=last.number if last else 0)) >= stock
        if showcase and (last is None or last.showcase is not None):
            return False
        if showcase:
            clip = self._film_stretch(last, showcase_steps(job.video, job.clip_steps), 0, path)
        else:
            # Where an episode will end is not known beforehand, so aim by where the last one did.
            latest = min(self._usual_length - job.clip_steps // 2, job.episode_steps - job.clip_steps)
            clip = self._film_stretch(last, job.clip_steps, latest, path)
        with transaction(self._db):
            clip_id = clips.add_clip(self._db, replace(clip, replay=None), round_number=last.number if last else 0)
            path.replace(self._folder.video(clip_id))
            if showcase and last:
                rounds.set_showcase(self._db, last.number, clip_id)
            else:
                queries.add_to_stock(self._db, clip_id)
        return True

    def _film_stretch(self, last: rounds.Round | None, steps: int, latest: int, path: Path) -> Clip:
        """From a step up to `latest`. In an episode that is too long to reach the end of, one clip follows another."""
        job, camera, actor = self._job, self._camera, self._newest_actor(last)
        lead = int(self._rng.integers(max(min(latest, job.longest_lead // 2), 0) + 1))
        room = len(camera.env.episode) + lead + steps <= job.episode_steps
        if not (self._usual_length > job.longest_lead // 2 and room and camera.go_on(actor, lead)):
            while not camera.lead_in(actor := self._newest_actor(last), lead):
                self._usual_length = len(camera.env.episode)
                lead = int(self._rng.integers(max(self._usual_length - steps // 2, 0) + 1))
        clip = camera.film_live(actor, steps, path)
        longer = min(2 * self._usual_length, job.episode_steps)
        self._usual_length = len(camera.env.episode) if clip.terminated else longer
        return clip

    def _newest_actor(self, last: rounds.Round | None, *, deterministic: bool = False) -> Actor:
        if last is None or self._job.load_actor is None:
            hold = int(self._rng.integers(1, self._job.clip_steps // 2 + 2))
            return random_actor(self._camera.env.action_space, self._rng, hold=hold)
        if self._actor is None or self._actor[0] != last.number:
            self._actor = last.number, self._job.load_actor(self._folder.checkpoint(last.number))
        return self._actor[1](deterministic=deterministic)
