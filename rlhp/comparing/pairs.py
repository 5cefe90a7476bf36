"""The pairs of a comparison: both agents from the same start and at the same time, on sides drawn by lot."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from sqlite_utils import Database

from rlhp.envs.recording import Actor, Recorder
from rlhp.filming.camera import Camera
from rlhp.runs.queue import pairs_to_add
from rlhp.storage import comparison, queries
from rlhp.storage.database import transaction
from rlhp.storage.folder import RunFolder
from rlhp.storage.videos import Videos
from rlhp.types import Clip, Observations

# From an actor, a seed and a step: the clip that starts there, or the episode's length if it ended before.
Play = Callable[[Actor, int, int], Clip | int]


@dataclass(frozen=True)
class Matches:
    folder: RunFolder
    new_actors: tuple[Callable[[], Actor], Callable[[], Actor]]  # the first agent's and the second's, for one episode
    steps: int
    episode_steps: int
    seed: int
    replays: bool

    def add(self, db: Database, play: Play, rng: np.random.Generator) -> queries.Query:
        """The left one plays first and is stored first, so that no number or time tells which agent it is."""
        seed = int(np.random.default_rng([self.seed, queries.asked(db)]).integers(2**31))
        first_is_left = bool(rng.random() < 0.5)
        start = self._start(play, seed)
        played = (self._clip(play, new, seed, start) for new in self.new_actors[:: 1 if first_is_left else -1])
        left, right = (clip if self.replays else replace(clip, replay=None) for clip in played)
        with transaction(db):
            query = queries.add_query(db, left, right, round_number=0)
            comparison.note_sides(db, query.id, first_is_left=first_is_left)
            for clip_id, clip in zip(query.clips, (left, right), strict=True):
                if clip.video:
                    clip.video.replace(self.folder.video(clip_id))
        return query

    def _start(self, play: Play, seed: int) -> int:
        """Anywhere in the longer episode. Drawn past both ends, or few clips would hold the first and last steps."""
        if self.steps >= self.episode_steps:
            return 0
        lengths = (play(new(), seed, sys.maxsize) for new in self.new_actors)
        latest, margin = max(max(cast(int, length) for length in lengths) - self.steps, 0), self.steps // 4
        return int(np.clip(np.random.default_rng(seed).integers(-margin, latest + margin + 1), 0, latest))

    def _clip(self, play: Play, new_actor: Callable[[], Actor], seed: int, start: int) -> Clip:
        """An episode that is over by then is shown as it ends."""
        while isinstance(found := play(new_actor(), seed, start), int):
            start = max(found - self.steps, 0)
        return found

    def play_unfilmed(self, env: Recorder, actor: Actor, seed: int, start: int) -> Clip | int:
        def act(observation: Observations) -> Any:
            if len(env.episode) <= start:
                env.episode.forget()
            return actor(observation)

        episode = env.play(act, steps=start + self.steps, seed=seed)
        return episode.clip(start) if len(episode) > start else len(episode)

    def film_next(self, camera: Camera, db: Database) -> bool:
        """False if enough are waiting."""
        if not pairs_to_add(db, self.folder.read_config()):
            return False
        scratch = Videos(self.folder).scratch
        paths = (scratch.with_stem(f"{scratch.stem}-{side}") for side in ("left", "right"))

        def film(actor: Actor, seed: int, start: int) -> Clip | int:
            if not camera.lead_in(actor, start, seed=seed):
                return len(camera.env.episode)
            return replace(camera.film_live(actor, self.steps, path := next(paths)), video=path)

        self.add(db, film, np.random.default_rng())  # unseeded, so that nobody can work the sides out
        return True
