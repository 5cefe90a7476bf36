"""Rank recorded episodes: keep pairs ready, get answers, and refit as they come."""

import contextlib
import logging
import time
from collections import deque
from typing import TYPE_CHECKING

from rlhp.config.derived import is_study
from rlhp.config.merging import differing
from rlhp.config.schema import REFITTING
from rlhp.parts import Parts
from rlhp.recordings.cutter import Cutter
from rlhp.recordings.pairs import PairChooser, RewardView, part_of
from rlhp.recordings.recorded import Lost, Recorded
from rlhp.runs.asking import Asker
from rlhp.runs.lifecycle import Work
from rlhp.runs.queue import pairs_to_add
from rlhp.runs.session import POLL_SECONDS, Session
from rlhp.storage import ledger, queries
from rlhp.storage.videos import Videos
from rlhp.subprocesses import cores

if TYPE_CHECKING:
    from rlhp.recordings.publishing import Publisher

PUBLISH_SHARE = 0.1  # of the time, at most. A large ranking is stored less often
READING_SECONDS = 10.0  # between rankings that differ only in the episodes read
log = logging.getLogger(__name__)


class RankingLoop:
    """It lasts as long as the run's episodes stay the same."""

    def __init__(self, session: Session, recorded: Recorded, parts: Parts) -> None:
        self._session, self._recorded, self._parts = session, recorded, parts
        self._asker = parts.gatherer and Asker(session, parts.gatherer)
        self._filmed = parts.gatherer is None or bool(getattr(parts.gatherer, "needs_video", False))
        self._chooser = PairChooser(session.db, session.config, recorded, filmed=self._filmed)
        self._published: tuple[object, int] = (None, 0)
        self._published_at = 0.0
        self._took = deque([0.0], maxlen=2)  # the quicker counts, since the other may have had one-off work

    def run(self) -> Work:
        session, db, config = self._session, self._session.db, self._session.config
        self._require_present()
        for query in queries.pending(db):
            if any(part_of(db, clip).episode not in self._recorded.entries for clip in query.clips):
                queries.withdraw(db, query.id)
        with contextlib.ExitStack() as stack:
            cutter = stack.enter_context(Cutter(session.folder, self._recorded, config)) if self._filmed else None
            first = self._top_up(None) if self._filmed else []

            # torch takes seconds to load, and meanwhile the first pairs are cut.
            from rlhp.queries.selectors import make_selector
            from rlhp.recordings.publishing import Publisher
            from rlhp.recordings.reader import Reader

            reader = Reader(
                session.folder, self._recorded, config, threads=max(cores() // 2, 1) if self._filmed else cores()
            )
            reader.hurry(first)
            publisher = Publisher(db, config, self._recorded, stack.enter_context(reader))
            selector = make_selector(config, self._parts.selector, has_trained=lambda: False)
            is_mixed = config.queries.selector == "mixed" and self._parts.selector is None
            reward = RewardView(reader.done, publisher.ranker, selector, is_mixed)
            while not self._recorded.is_outdated(db) and not set(differing(config, session.config)) & {
                *REFITTING,
                "observation_names",
            }:
                session.poll()
                self._require_present()
                complete, session.counter.count = reader.complete, len(reader.done)
                if cutter and cutter.failure:
                    raise cutter.failure
                if self._filmed or complete:  # a script can wait, and its run then repeats
                    reader.hurry(self._top_up(reward))
                over = session.labels >= session.config.labels or (self._chooser.exhausted and not queries.pending(db))
                current = self._publish(publisher, at_once=over and complete)
                if not over and self._asker and (self._filmed or complete):
                    self._asker.ask_next()
                    continue
                if done := over and complete and current:
                    session.report("out of pairs" if session.labels < session.config.labels else "finished")
                else:
                    session.report("reading episodes" if over or self._asker else "refitting")
                yield done
                time.sleep(POLL_SECONDS)

    def _require_present(self) -> None:
        if self._filmed:
            self._recorded.require_present(self._recorded.datasets)

    def _top_up(self, reward: RewardView | None) -> list[str]:
        """Returns the episodes of the new pairs."""
        session, db, videos = self._session, self._session.db, Videos(self._session.folder)
        for query in queries.pending(db):
            for clip in query.clips:
                if self._filmed and (reason := videos.failure(clip)):
                    log.warning("A video is left out of the pairs: %s.", reason.rstrip("."))
                    self._chooser.leave_out(part_of(db, clip).episode)
                    queries.withdraw(db, query.id)
                    if not self._chooser.has_videos:
                        raise Lost(
                            f"No two videos can be shown. The last trouble was with {reason.rstrip('.')}. Every label "
                            "is safe. Put the files back or delete them, and import their folder again."
                        )
        added = self._chooser.add_requested(reward)
        if is_study(session.config):
            return added + self._chooser.add_batch(reward, pairs_to_add(db, session.config))
        for _ in range(pairs_to_add(db, session.config)):
            added += self._chooser.add(reward, second_opinions=not self._asker)
        return added

    def _publish(self, publisher: "Publisher", *, at_once: bool) -> bool:
        """Whether the stored ranking is now up to date."""
        now, began = (ledger.version(self._session.db), self._session.steps), time.monotonic()
        pause = max(min(self._took) / PUBLISH_SHARE, READING_SECONDS if now[0] == self._published[0] else 0)
        if now != self._published and (at_once or began > self._published_at + pause):
            publisher.publish()
            self._published, self._published_at = now, began
            self._took.append(time.monotonic() - began)
        return now == self._published
