"""The pairs of a comparison: both agents from the same start, on sides drawn by lot."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sqlite_utils import Database

from rlhp.envs.recording import Actor
from rlhp.filming.camera import Camera
from rlhp.storage import comparison, labels, leases, queries
from rlhp.storage.database import transaction
from rlhp.storage.folder import RunFolder
from rlhp.storage.videos import Videos
from rlhp.types import Clip

PAIRS_PER_LABELER = 4


@dataclass(frozen=True)
class Matches:
    folder: RunFolder
    new_actors: tuple[Callable[[], Actor], Callable[[], Actor]]  # the first agent's and the second's, for one episode
    steps: int
    seed: int
    replays: bool

    def add(self, db: Database, play: Callable[[Actor, int], Clip], lots: np.random.Generator) -> queries.Query:
        """The left one plays first and is stored first, so that no number or time tells which agent it is."""
        seed = int(np.random.default_rng([self.seed, queries.asked(db)]).integers(2**31))
        first_is_left = bool(lots.random() < 0.5)
        played = (play(new(), seed) for new in (self.new_actors if first_is_left else self.new_actors[::-1]))
        left, right = (clip if self.replays else replace(clip, replay=None) for clip in played)
        with transaction(db):
            query = queries.add_query(db, left, right, round_number=0)
            comparison.note_sides(db, query.id, first_is_left=first_is_left)
            for clip_id, clip in zip(query.clips, (left, right), strict=True):
                if clip.video:
                    clip.video.replace(self.folder.video(clip_id))
        return query

    def film_next(self, camera: Camera, db: Database) -> bool:
        """False if enough are waiting."""
        waiting = len(queries.pending(db))
        if waiting >= PAIRS_PER_LABELER * max(leases.open_tabs(db), 1):
            return False
        if waiting + labels.totals(db)[0] >= self.folder.read_config().labels:
            return False
        scratch = Videos(self.folder).scratch
        paths = (scratch.with_stem(f"{scratch.stem}-{side}") for side in ("left", "right"))

        def film(actor: Actor, seed: int) -> Clip:
            camera.lead_in(actor, 0, seed=seed)
            return replace(camera.film_live(actor, self.steps, path := next(paths)), video=path)

        self.add(db, film, np.random.default_rng())  # unseeded, so that nobody can work the sides out
        return True
