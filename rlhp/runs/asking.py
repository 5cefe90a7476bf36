"""Put the queue's pairs to a gatherer, and store its answers."""

import time
from collections.abc import Callable
from dataclasses import replace

from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.errors import InputError, RlhpError
from rlhp.queries.teachers import teacher_for
from rlhp.runs.progress import Progress
from rlhp.runs.session import Session
from rlhp.storage import clips, identity, labels, queries, team, undo
from rlhp.storage.queries import Query
from rlhp.storage.videos import Videos
from rlhp.types import CHOICES, Gatherer, Undo

MOST_SKIPS_IN_A_ROW = 200


def _name_of(db: Database, gatherer: Gatherer) -> str:
    return identity.labeler_named(db, str(getattr(gatherer, "name", "gatherer")))


def counting_name(db: Database, gatherer: Gatherer) -> str:
    """The name that a gatherer's labels are stored under. Refuses one that is left out, and so never counts."""
    name = _name_of(db, gatherer)
    if team.is_excluded(db, name):
        raise InputError(
            f"{name} is left out of training, so more of their answers would not count. Put them back in the Team view "
            "of rlhp label, let someone else answer, or train on the other labels with --labeler none."
        )
    return name


def synthetic_teacher(db: Database, config: Config) -> Gatherer:
    return teacher_for(config, sum(labels.totals(db)))


def watcher_of(session: Session, gatherer: Gatherer | None) -> Callable[[Progress], None]:
    """A gatherer's `watch` may raise Undo too, so that an undo need not wait for the next pair."""

    def watch(progress: Progress) -> None:
        while gatherer is not None and (own := getattr(gatherer, "watch", None)):
            try:
                return own(progress)
            except Undo as request:
                _take_back(session, gatherer, request)
                progress = replace(progress, labels=session.labels)

    return watch


def _take_back(session: Session, gatherer: Gatherer, request: Undo) -> None:
    name = _name_of(db := session.db, gatherer)
    undone = undo.undo(db, name, owner=identity.is_owner(db, name))
    request.outcome = undone.message
    if undone.outcome == "reopened" and undone.query:
        session.reopened = queries.get_query(db, undone.query)


class Asker:
    def __init__(self, session: Session, gatherer: Gatherer) -> None:
        self._session, self._gatherer = session, gatherer
        if session.labels < session.config.labels:
            counting_name(session.db, gatherer)
        self._skips_in_a_row = 0

    def ask_next(self) -> None:
        """Or wait a moment, if no pair is ready."""
        if query := self._session.reopened or next(iter(queries.pending(self._session.db)), None):
            self._ask(self._gatherer, query)
        else:
            self._session.wait("filming a pair")

    def _ask(self, gatherer: Gatherer, query: Query) -> None:
        session, db = self._session, self._session.db
        name, videos = counting_name(db, gatherer), Videos(session.folder)
        filmed = getattr(gatherer, "needs_video", False)
        if filmed and not all(map(videos.is_filmed, query.clips)):
            for clip in query.clips if session.reopened else ():
                videos.request(clip)
            if any(map(videos.failure, query.clips)):
                session.reopened = None
            session.wait("filming a pair")
            return
        session.poll()
        session.report("asking", at_once=filmed)
        if session.reopened not in (None, query):  # just now
            return
        left, right = (
            replace(
                clips.load_clip(db, clip),
                true_rewards=clips.load_true_rewards(db, clip),
                video=session.folder.video(clip) if filmed else None,
                excerpt=clips.load_excerpt(db, clip),
            )
            for clip in query.clips
        )
        began = time.monotonic()
        try:
            choice = gatherer(left, right)
        except Undo as request:
            return _take_back(session, gatherer, request)
        session.reopened = None
        if not isinstance(choice, str) or choice not in CHOICES:
            raise InputError(
                f"The gatherer answered {choice!r}. It must return one of {', '.join(map(repr, CHOICES))}."
            )
        labels.add_label(db, query.id, name, choice, seconds=time.monotonic() - began)
        self._skips_in_a_row = self._skips_in_a_row + 1 if choice == "skip" else 0
        if self._skips_in_a_row >= MOST_SKIPS_IN_A_ROW:
            raise RlhpError(
                f"The last {MOST_SKIPS_IN_A_ROW} pairs were all skipped, so there is nothing to learn from. "
                "Answer 'tie' for clips that are equally good, or try longer clips with video.seconds."
            )
