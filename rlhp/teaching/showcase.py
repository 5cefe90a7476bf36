"""An episode of the agent after each round, for people to watch."""

import time

from rlhp.agents.learner import Learner
from rlhp.config.schema import Config
from rlhp.filming.worker import showcase_steps
from rlhp.storage import rounds
from rlhp.storage.database import transaction
from rlhp.storage.videos import Videos
from rlhp.teaching.session import TrainingSession
from rlhp.types import Clip

STAGES = 8  # kept from the whole run, beside the newest
LAST_FILM_SECONDS = 60


def play_showcase(learner: Learner, config: Config) -> Clip:
    """Always from the same start, so that one stage can be compared with another."""
    steps = showcase_steps(config.video, learner.collector.clip_steps)
    return learner.play(deterministic=True, steps=steps, seed=config.seed).clip()


def thin_showcases(session: TrainingSession) -> None:
    """Keep the first, the newest two and an even spread between, so that the disk stays bounded."""
    shown = rounds.showcases(session.db)
    while len(shown) > STAGES + 1:
        # One that was never filmed goes first, and then the one whose neighbours are closest.
        index = min(
            range(1, len(shown) - 2),
            key=lambda at: (
                session.folder.video(shown[at].showcase).exists(),
                shown[at + 1].steps - shown[at - 1].steps,
            ),
        )
        dropped = shown.pop(index)
        with transaction(session.db):
            rounds.set_showcase(session.db, dropped.number, None)
            Videos(session.folder).drop_clip(session.db, dropped.showcase)


def wait_for_showcase(session: TrainingSession) -> None:
    """Let the renderer film the final agent before the run ends."""
    deadline = time.monotonic() + LAST_FILM_SECONDS
    while session.renderer and (last := rounds.last_round(session.db)) and time.monotonic() < deadline:
        if Videos(session.folder).is_settled(last.showcase) if last.showcase else not session.films_live:
            return
        session.wait("filming the agent")
