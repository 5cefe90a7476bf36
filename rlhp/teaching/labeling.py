"""Keep the queue as short as the labelers need, and get the answers that are due."""

from collections.abc import Callable, Sequence

from rlhp.config.derived import is_study
from rlhp.envs.spaces import Space
from rlhp.filming.worker import STOCK
from rlhp.runs.asking import Asker
from rlhp.runs.queue import pairs_to_add
from rlhp.storage import queries
from rlhp.storage.videos import Videos
from rlhp.teaching.queue import QueryQueue
from rlhp.teaching.session import TrainingSession
from rlhp.types import Clip, Gatherer

ROUNDS_AHEAD = 3  # how far labelers may run ahead of training before the queue dries up


class LabelCollector:
    def __init__(
        self, session: TrainingSession, queue: QueryQueue, gatherer: Gatherer | None, *, rollout_steps: int
    ) -> None:
        self._session, self._queue, self._rollout_steps = session, queue, rollout_steps
        self._asker = None if gatherer is None else Asker(session, gatherer)

    def refresh(self) -> None:
        """The policy or the reward has changed."""
        self._queue.refresh()
        self._top_up()

    def _top_up(self) -> None:
        session, db = self._session, self._session.db
        schedule = session.schedule(self._rollout_steps)
        soon = schedule.labels_due(session.steps + ROUNDS_AHEAD * schedule.round_steps)
        count = pairs_to_add(db, session.config, wanted_soon=soon)
        team = self._asker is None and not is_study(session.config)
        for stale in queries.stock(db)[:-STOCK] if session.films_live else ():
            queries.drop_from_stock(db, stale)
            Videos(session.folder).remove(stale)
        self._queue.add(count, round_number=session.rounds, from_stock=session.films_live, second_opinions=team)

    def ask_about(self, stretches: Sequence[Clip], spaces: tuple[Space, Space]) -> None:
        """Pairs like these take the place of those that nobody has in hand."""
        queries.withdraw_unheld(self._session.db)
        self._queue.focus_on(stretches, spaces)

    def collect(self, *, meanwhile: Callable[[], None]) -> None:
        """Return once the labels that are due have been given."""
        session = self._session
        while (missing := session.schedule(self._rollout_steps).labels_due(session.steps) - session.labels) > 0:
            meanwhile()
            self._top_up()
            if self._asker:
                self._asker.ask_next()
            else:
                session.wait("awaiting labels", missing)
