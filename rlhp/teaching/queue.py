"""Fill the run's queue with pairs. People and gatherers draw on the same one."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.envs.spaces import Space
from rlhp.interfaces import ClipSource, QuerySelector
from rlhp.queries.similarity import distances, most_similar
from rlhp.storage import clips, queries
from rlhp.types import Clip

MOST_REPEATS = 200  # to pass over. In a tiny world, every pair may have been asked
MOST_BATCHES = 13  # of candidates to look in for a new pair
CANDIDATES_A_PAIR = 4  # then there are new candidates, since the best have been used
PAIRS_A_MARK = 2
SIMILAR, SEARCHED = 8, 4  # candidates for such a pair, and the usual batches of candidates that they are found in
SampleReturns = Callable[[Sequence[Clip]], np.ndarray]


class QueryQueue:
    def __init__(
        self, db: Database, config: Config, source: ClipSource, sample_returns: SampleReturns, selector: QuerySelector
    ) -> None:
        self._db, self._settings = db, config.queries
        self._source, self._sample_returns, self._selector = source, sample_returns, selector
        self._rng = np.random.default_rng([config.seed, queries.asked(db)])
        self._focus: deque[tuple[Clip, tuple[Space, Space]]] = deque()  # what each of the next pairs should be like
        self._batches = 0
        self.refresh()

    def refresh(self) -> None:
        """The policy or the reward has changed: choose the next pairs from new candidates."""
        self._selected = self._select()

    def focus_on(self, stretches: Sequence[Clip], spaces: tuple[Space, Space]) -> None:
        """The selector chooses the next pairs among the clips that are most like these."""
        self._focus = deque((stretch, spaces) for stretch in [*reversed(stretches)] * PAIRS_A_MARK)

    def add(self, count: int, *, round_number: int, from_stock: bool, second_opinions: bool) -> None:
        """`from_stock` takes the clips that the renderer has filmed live, as far as there are any."""
        for _ in range(count):
            pair: Sequence[Clip | int] = self._stocked_pair() if from_stock else self._next_new_pair()
            if len(pair) < 2:
                return
            left, right = pair[::-1] if self._rng.random() < 0.5 else pair
            twice = self._rng.random() < self._settings.second_opinion and second_opinions
            queries.add_query(self._db, left, right, round_number=round_number, wanted=2 if twice else 1)

    def _stocked_pair(self) -> list[int]:
        if len(stock := queries.stock(self._db)) <= 2:
            return stock
        candidates = [clips.load_clip(self._db, clip) for clip in stock]
        if self._focus:
            stretch, spaces = self._focus.popleft()
            near = distances(stretch, candidates, spaces).argsort()[: max(len(stock) // 3, 2)]
            stock, candidates = [stock[at] for at in near], [candidates[at] for at in near]
        return [stock[at] for at in self._best_pair(candidates)]

    def _best_pair(self, candidates: Sequence[Clip]) -> tuple[int, int]:
        return next(iter(self._selector(candidates, self._sample_returns(candidates), self._rng)))

    def _similar_pair(self) -> tuple[Clip, Clip]:
        stretch, spaces = self._focus.popleft()
        batches = (self._source.clips(self._settings.candidates) for _ in range(SEARCHED))
        first, second = self._best_pair(near := most_similar(stretch, batches, spaces, count=SIMILAR))
        return near[first], near[second]

    def _next_new_pair(self) -> tuple[Clip, Clip]:
        """A round that is repeated plays the same episodes, so it would choose the pairs that it has had answered."""
        enough = self._batches + MOST_BATCHES
        for _ in range(MOST_REPEATS):
            pair = self._similar_pair() if self._focus else next(self._selected)
            if self._batches >= enough or not queries.was_asked(self._db, *map(clips.digest, pair)):
                break
        return pair

    def _select(self) -> Iterator[tuple[Clip, Clip]]:
        while True:
            self._batches += 1
            candidates = self._source.clips(self._settings.candidates)
            pairs = self._selector(candidates, self._sample_returns(candidates), self._rng)
            for first, second in itertools.islice(pairs, max(len(candidates) // CANDIDATES_A_PAIR, 1)):
                yield candidates[first], candidates[second]
