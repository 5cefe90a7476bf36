"""Which recorded episodes, or clips of them, are compared next. The first pairs need no reward, and so no torch."""

import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.errors import InputError
from rlhp.interfaces import QuerySelector
from rlhp.recordings.recorded import Entry, Recorded
from rlhp.storage import catalog, clips, queries, ranking
from rlhp.types import DEFAULT_FPS, Clip, LazyList, window

BATCH_SECONDS = 1.0
MOST_TRIES = 200  # of clips, whose pairs cannot be listed
TO_PLACE = 10  # of the episodes that an import adds to a labelled run
# benchmarks/recorded_confidence.py holds the next four, which are for the `mixed` selector.
FIRST_PAIRS = 6  # all by BALD, since there is no reward to test yet
TEST_SHARE = 0.5  # of the pairs until the answers show a pattern: random ones, on which a good reward can prove itself
CUT_SHARE = 0.6  # of the pairs after that: among the episodes nearest their task's worst quarter's edge
NEAR_CUT = 10  # episodes


@dataclass(frozen=True)
class Part:
    episode: str
    start: int
    steps: int


class Scorer(Protocol):
    def sample_scores(self, parts: Sequence[Part]) -> np.ndarray: ...

    def has_pattern(self) -> bool: ...

    def as_it_is(self) -> contextlib.AbstractContextManager[None]: ...

    def nearest_the_cut(self, keys: Sequence[str]) -> list[str]: ...


@dataclass(frozen=True)
class RewardView:
    """What choosing pairs needs of the reward, for the episodes that it has read."""

    known: Container[str]
    scorer: Scorer
    selector: QuerySelector
    is_mixed: bool


def part_of(db: Database, clip_id: int) -> Part:
    """A clip that does not say may be a stored episode itself, whose key is its digest."""
    excerpt, steps = clips.load_excerpt(db, clip_id), clips.outline(db, clip_id)[0]
    return (
        Part(excerpt.episode, excerpt.start, steps)
        if excerpt
        else Part(clips.digests_of(db, clip_id, clip_id)[0], 0, steps)
    )


def comparable(entries: Iterable[Entry]) -> list[list[str]]:
    """The episodes of each task. Those that are alone in theirs have only each other to be compared with."""
    by_task = defaultdict(list)
    for entry in entries:
        by_task[entry.episode.task].append(entry.episode.key)
    alone = [keys[0] for keys in by_task.values() if len(keys) == 1]
    return [keys for keys in by_task.values() if len(keys) > 1] + ([alone] if alone else [])


def unplaced(db: Database, keys: Iterable[str], compared: Container[str]) -> list[str]:
    """Those that came after the first import, while too few that came with them have been compared."""
    known, batches = catalog.known(db), defaultdict(list)
    for key in keys:
        batches[known[key].batch if key in known else 0].append(key)
    later = (keys for batch, keys in batches.items() if batch > min(batches))
    return [
        key for keys in later if sum(one in compared for one in keys) < TO_PLACE for key in keys if key not in compared
    ]


class PairChooser:
    def __init__(self, db: Database, config: Config, recorded: Recorded, *, filmed: bool) -> None:
        self._db, self._config, self._recorded = db, config, recorded
        self._rng = np.random.default_rng([config.seed, queries.asked(db)])
        usable = [one for one in recorded.entries.values() if not filmed or recorded.cameras_of(one)]
        fps = config.video.fps or next(filter(None, map(recorded.fps, usable)), DEFAULT_FPS)
        self._steps = max(round(config.dataset.clip_seconds * fps), 1) if config.dataset.clip_seconds else None
        self._usable = {one.episode.key: one for one in usable if one.episode.steps >= (self._steps or 0)}
        if len(usable) < 2:
            raise InputError(
                f"A pair takes two episodes{' with video' if filmed else ''}, and this run has {len(usable)}. "
                "Import more."
            )
        if len(self._usable) < 2:
            second = sorted(one.episode.steps for one in usable)[-2]
            raise InputError(
                f"dataset.clip_seconds is longer than the episodes. Give at most {second / fps:g}, or 0 for whole ones."
            )
        self._asked = self._standing()
        self._regroup()

    def _standing(self) -> set[frozenset[Part]]:
        return {frozenset(part_of(self._db, clip) for clip in query.clips) for query in queries.standing(self._db)}

    def _regroup(self) -> None:
        self._groups = [keys for keys in comparable(self._usable.values()) if len(keys) > 1]

    def leave_out(self, key: str) -> None:
        """Its video cannot be shown after all."""
        if self._usable.pop(key, None):
            self._regroup()

    @property
    def exhausted(self) -> bool:
        return not self._groups

    @property
    def has_videos(self) -> bool:
        return len(self._usable) > 1

    def add_requested(self, reward: RewardView | None) -> list[str]:
        """Queue a pair for each episode that the owner has asked about, ahead of those that nobody has in hand."""
        added: list[str] = []
        if wanted := ranking.requested(self._db):
            queries.withdraw_unheld(self._db)
            self._asked = self._standing()
        for key in wanted:
            added += self._add_with(key, reward)
            ranking.request(self._db, key, False)
        return added

    def _add_with(self, key: str, reward: RewardView | None) -> list[str]:
        """Against the episode that it is least clearly better or worse than."""
        group = next((keys for keys in comparable(self._usable.values()) if key in keys), [])
        others = [self._part(one) for one in self._shuffled(group) if one != key]
        read = [one for one in others if reward and one.episode in reward.known][: self._config.queries.candidates]
        part = self._part(key) if others else None
        if reward and part and read and key in reward.known:
            scores = reward.scorer.sample_scores([part, *read])
            others[:0] = (read[at] for at in np.argsort(abs((scores[:, 1:] > scores[:, :1]).mean(0) - 0.5)))
        pair = self._first_new((part, other) for other in others if part)
        return self._queue(pair, twice=False) if pair else []

    def _first_new(self, pairs: Iterable[tuple[Part, Part]]) -> tuple[Part, Part] | None:
        return next((one for one in pairs if frozenset(one) not in self._asked), None)

    def _queue(self, pair: tuple[Part, Part], *, twice: bool) -> list[str]:
        self._asked.add(frozenset(pair))
        left, right = (clips.add_excerpt(self._db, self._clip(pair[at])) for at in self._rng.permutation(2))
        queries.add_query(self._db, left, right, round_number=0, wanted=2 if twice else 1)
        return [part.episode for part in pair]

    def add(self, reward: RewardView | None, *, second_opinions: bool) -> list[str]:
        """Queue a pair, unless all have been asked. Returns its episodes."""
        asked_about = {part.episode for pair in self._asked for part in pair}
        for key in self._shuffled(unplaced(self._db, self._usable, asked_about) if asked_about else []):
            if added := self._add_with(key, reward):
                return added
        while self._groups:
            sizes = np.array(list(map(len, self._groups)))
            group = self._groups[self._rng.choice(len(sizes), p=sizes / sizes.sum())]
            chosen = self._chosen(group, reward, asked_about) if reward else ()
            if pair := self._first_new(itertools.chain(chosen, self._any(group))):
                twice = self._rng.random() < self._config.queries.second_opinion and second_opinions
                return self._queue(pair, twice=twice)
            self._groups.remove(group)
        return []

    def add_batch(self, reward: RewardView | None, count: int) -> list[str]:
        """For a crowd, which answers faster than the reward is fitted. All are chosen by one fit, and those that
        would then take too long are random."""
        with reward.scorer.as_it_is() if reward else contextlib.nullcontext():
            deadline = time.monotonic() + BATCH_SECONDS
            chosen = (
                self.add(reward if time.monotonic() < deadline else None, second_opinions=False) for _ in range(count)
            )
            return list(itertools.chain.from_iterable(chosen))

    def _chosen(self, group: list[str], reward: RewardView, asked_about: set[str]) -> Iterator[tuple[Part, Part]]:
        """Not until enough have been read to choose among. Those that wait in a pair are passed over."""
        known = self._shuffled([key for key in group if key in reward.known])
        if len(known) < min(self._config.queries.candidates, len(group)):
            return
        waiting = {part_of(self._db, clip).episode for query in queries.pending(self._db) for clip in query.clips}
        if reward.is_mixed and len(self._asked) >= FIRST_PAIRS:
            lot, has_pattern = self._rng.random(), reward.scorer.has_pattern()
            if not has_pattern and lot < TEST_SHARE:
                fresh = [key for key in known if key not in asked_about]
                yield from self._any(fresh if len(fresh) > 1 else known)
            elif has_pattern and lot < CUT_SHARE:
                near = [key for key in reward.scorer.nearest_the_cut(known) if key not in waiting]
                yield from self._selected(near[:NEAR_CUT], reward)
        free = [key for key in known if key not in waiting]
        yield from self._selected(free if len(free) > 1 else known, reward)

    def _selected(self, keys: list[str], reward: RewardView) -> Iterator[tuple[Part, Part]]:
        if len(keys) < 2:
            return
        wanted = self._config.queries.candidates
        parts = list(
            dict.fromkeys(map(self._part, itertools.islice(itertools.cycle(keys) if self._steps else keys, wanted)))
        )
        shown = LazyList(lambda at: self._clip(parts[at]), range(len(parts)))
        scores = reward.scorer.sample_scores(parts)
        for first, second in itertools.islice(reward.selector(shown, scores, self._rng), wanted):
            yield parts[first], parts[second]

    def _any(self, group: list[str]) -> Iterator[tuple[Part, Part]]:
        """Random ones, and in the end every one."""
        for _ in range(MOST_TRIES):
            first, second = self._rng.choice(len(group), 2, replace=False)
            yield self._part(group[first]), self._part(group[second])
        yield from itertools.combinations(map(self._part, self._shuffled(group)), 2)

    def _shuffled(self, keys: Sequence[str]) -> list[str]:
        return [keys[at] for at in self._rng.permutation(len(keys))]

    def _part(self, key: str) -> Part:
        length = self._usable[key].episode.steps
        steps = self._steps or length
        return Part(key, int(self._rng.integers(length - steps + 1)), steps)

    def _clip(self, part: Part) -> Clip:
        return window(self._recorded.clip(self._db, self._usable[part.episode]), part.start, part.start + part.steps)
