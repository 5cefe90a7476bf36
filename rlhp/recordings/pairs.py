"""Which recorded episodes, or clips of them, are compared next. The first pairs need no reward, and so no torch."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.errors import InputError
from rlhp.interfaces import QuerySelector
from rlhp.recordings.recorded import Entry, Recorded
from rlhp.storage import clips, queries
from rlhp.types import Clip, LazyList, window

DEFAULT_FPS = 30
MOST_TRIES = 200  # of clips, whose pairs cannot be listed


@dataclass(frozen=True)
class Part:
    episode: str
    start: int
    steps: int


@dataclass(frozen=True)
class RewardView:
    """What choosing pairs needs of the reward, for the episodes that it has read."""

    known: Container[str]
    sample_scores: Callable[[Sequence[Part]], np.ndarray]
    selector: QuerySelector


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
        self._asked = {frozenset(part_of(db, clip) for clip in query.clips) for query in queries.standing(db)}
        self._regroup()

    def _regroup(self) -> None:
        self._groups = [keys for keys in comparable(self._usable.values()) if len(keys) > 1]

    def leave_out(self, key: str) -> None:
        """Its video cannot be shown after all."""
        if self._usable.pop(key, None):
            self._regroup()

    @property
    def exhausted(self) -> bool:
        return not self._groups

    def add(self, reward: RewardView | None, *, second_opinions: bool) -> list[str]:
        """Queue a pair, unless all have been asked. Returns its episodes."""
        while self._groups:
            sizes = np.array(list(map(len, self._groups)))
            group = self._groups[self._rng.choice(len(sizes), p=sizes / sizes.sum())]
            pairs = itertools.chain(self._selected(group, reward) if reward else (), self._any(group))
            if (pair := next((one for one in pairs if frozenset(one) not in self._asked), None)) is None:
                self._groups.remove(group)
                continue
            self._asked.add(frozenset(pair))
            left, right = (clips.add_excerpt(self._db, self._clip(pair[at])) for at in self._rng.permutation(2))
            twice = self._rng.random() < self._config.queries.second_opinion and second_opinions
            queries.add_query(self._db, left, right, round_number=0, wanted=2 if twice else 1)
            return [part.episode for part in pair]
        return []

    def _selected(self, group: list[str], reward: RewardView) -> Iterator[tuple[Part, Part]]:
        """Not until enough have been read to choose among. Those that wait in a pair are passed over."""
        wanted, known = self._config.queries.candidates, [key for key in group if key in reward.known]
        if len(known) < min(wanted, len(group)):
            return
        waiting = {part_of(self._db, clip).episode for query in queries.pending(self._db) for clip in query.clips}
        free = [key for key in known if key not in waiting]
        keys = self._shuffled(free if len(free) > 1 else known)
        parts = list(
            dict.fromkeys(map(self._part, itertools.islice(itertools.cycle(keys) if self._steps else keys, wanted)))
        )
        shown = LazyList(lambda at: self._clip(parts[at]), range(len(parts)))
        for first, second in itertools.islice(reward.selector(shown, reward.sample_scores(parts), self._rng), wanted):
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
