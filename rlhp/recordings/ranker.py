"""Keeps the posterior over the episodes' scores in step with the labels and the verdicts."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.recordings import figures, posterior
from rlhp.recordings.figures import Record
from rlhp.recordings.forecasts import Forecaster
from rlhp.recordings.pairs import Part, comparable, part_of
from rlhp.recordings.posterior import NOBODY, Pairs, Posterior
from rlhp.recordings.reader import Reader
from rlhp.recordings.recorded import Recorded
from rlhp.recordings.reward import EpisodeReward, Inputs
from rlhp.runs import weighing
from rlhp.storage import clips, labels, team, verdicts
from rlhp.storage.labels import Preference
from rlhp.storage.verdicts import Decided

NO_TASK = -1
MOST_NEAR_CUT = 1024  # episodes of a task, among which those near the cut are looked for


@dataclass(frozen=True)
class Fit:
    given: list[Preference]  # the labels that can be used
    said: dict[str, Decided]
    parts: list[tuple[Part, Part]]  # of each label
    pairs: Pairs  # the labels, and then what the verdicts say
    posterior: Posterior
    record: Record


class Ranker:
    """Labelled episodes that the run no longer lists still count, also among those that others are measured against."""

    def __init__(self, db: Database, config: Config, recorded: Recorded, reader: Reader) -> None:
        self._db, self._config, self._recorded, self._reader = db, config, recorded, reader
        self._task = {key: at for at, keys in enumerate(comparable(recorded.entries.values())) for key in keys}
        self._task_called = {one.episode.task: self._task[key] for key, one in recorded.entries.items()}
        self._parts: dict[int, Part] = {}  # by clip
        self._numbers: dict[Part, int] = {}
        self._unlisted: dict[Part, Inputs] = {}
        self._features: dict[Part, np.ndarray] = {}
        self._built_on = 0  # episodes
        self._is_held = False
        self.model: EpisodeReward
        self.fit: Fit | None = None
        self.offered = 0  # labels, including those that cannot be used

    def update(self) -> Fit | None:
        """Fit again if anything has changed. None until an episode has been read."""
        if self._is_held and self.fit:
            return self.fit
        offered, said = labels.training_set(self._db), verdicts.standing(self._db)
        self.offered, parts = len(offered), [(self._part(one.left_clip), self._part(one.right_clip)) for one in offered]
        if not self._build_model():
            return None
        usable = [at for at, both in enumerate(parts) if all(map(self._is_read, both))]
        said = {key: choice for key, choice in said.items() if key in self._task and self._is_read(self.whole(key))}
        given = [offered[at] for at in usable]
        if self.fit is None or (given, said) != (self.fit.given, self.fit.said):
            self.fit = self._fitted(given, [parts[at] for at in usable], said)
        return self.fit

    @contextlib.contextmanager
    def as_it_is(self) -> Iterator[None]:
        """Meanwhile, new labels are not fitted."""
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = False

    def _part(self, clip_id: int) -> Part:
        if clip_id not in self._parts:
            part = self._parts[clip_id] = part_of(self._db, clip_id)
            self._reader.hurry([part.episode])
            if part.episode not in self._recorded.entries:
                self._unlisted[part] = self._reader.of_clip(self._db, clip := clips.load_whole(self._db, clip_id))
                self._task[part.episode] = self._task_called.get(clip.excerpt.task if clip.excerpt else "", NO_TASK)
        return self._parts[clip_id]

    def _build_model(self) -> bool:
        """Its statistics are taken afresh whenever twice as many episodes have been read, and once all have."""
        complete, done = self._reader.complete, dict(self._reader.done)
        if len(done) > self._built_on and (complete or len(done) >= 2 * self._built_on):
            self._built_on, self._features, self.fit = len(done), {}, None
            done |= {part.episode: one for part, one in self._unlisted.items() if one.whole}
            settings = self._config.reward
            self.model = EpisodeReward([done[key] for key in sorted(done)], settings, seed=self._config.seed)
            self._forecast = Forecaster(self.model.variances, settings.mistake_rate)
        return bool(self._built_on)

    def whole(self, key: str) -> Part:
        entry = self._recorded.entries.get(key)
        return Part(key, 0, entry.episode.steps if entry else 0)

    def inputs(self, part: Part) -> Inputs:
        return self._unlisted.get(part) or self._reader.done[part.episode].window(part.start, part.steps)

    def _is_read(self, part: Part) -> bool:
        found = self._unlisted.get(part) or self._reader.done.get(part.episode)
        return bool(found and found.is_read)

    def features(self, parts: Sequence[Part], *, keep: bool = True) -> np.ndarray:
        """(parts, features)"""
        found = [
            self._features[one] if one in self._features else self.model.features(self.inputs(one)) for one in parts
        ]
        if keep:
            self._features.update(zip(parts, found, strict=True))
        return np.reshape(np.array(found, np.float32), (-1, self.model.size))

    def numbers(self, parts: Iterable[Part]) -> list[int]:
        return [self._numbers.setdefault(part, len(self._numbers)) for part in parts]

    def tasks(self) -> dict[int, list[Part]]:
        """The whole episodes that have been read, by what they are compared with."""
        found, gone = defaultdict(list), (part for part, one in self._unlisted.items() if one.whole)
        for part in filter(self._is_read, (*map(self.whole, self._recorded.entries), *gone)):
            found[self._task[part.episode]].append(part)
        return {task: parts for task, parts in found.items() if task != NO_TASK}

    def _fitted(self, given: list[Preference], parts: list[tuple[Part, Part]], said: dict[str, Decided]) -> Fit:
        sides, p_left = [part for both in parts for part in both], np.array([one.p_left for one in given])
        features, numbers = self.features(sides), np.array(self.numbers(sides), int).reshape(-1, 2)
        pairs = Pairs(features[::2] - features[1::2], numbers, p_left)
        episodes = np.unique([part.episode for part in sides], return_inverse=True)[1].reshape(-1, 2)
        tasks = np.array([self._task[left.episode] for left, _ in parts], int)
        longer = np.array([left.steps - right.steps for left, right in parts])
        from_all, from_others = self._forecast(pairs, episodes, given).T
        record = Record(p_left, from_all, from_others, numbers, tasks, longer)
        pairs = self._weighed(given, pairs)
        if said:
            pairs += self._pairs_of(said, self.posterior_of(pairs))
        return Fit(given, said, parts, pairs, self.posterior_of(pairs), record)

    def _weighed(self, given: list[Preference], pairs: Pairs) -> Pairs:
        """A label that is not fitted compares nothing. The record has them all, or it would flatter the reward."""
        found = weighing.reliabilities(
            self._db, given, lambda: pairs.differences * np.sqrt(self.model.variances(pairs[:0]))
        )
        team.store_reliabilities(self._db, found)
        kept = np.array(weighing.to_fit(given, found), bool)[:, None]
        return Pairs(pairs.differences * kept, np.where(kept, pairs.clips, NOBODY), pairs.p_left)

    def posterior_of(self, pairs: Pairs) -> Posterior:
        variances, mistake_rate = self.model.variances(pairs), self._config.reward.mistake_rate
        return posterior.fit(pairs, variances, mistake_rate=mistake_rate, seed=self._config.seed)

    def _pairs_of(self, said: dict[str, Decided], by_labels: Posterior) -> Pairs:
        """One that is dropped loses to its task's mean. One that is kept beats the mean of the worst of the others."""
        differences, judged = [], []
        for parts in self.tasks().values():
            features, choices = self.features(parts), np.array([said.get(one.episode, "") for one in parts])
            order = np.lexsort((features @ by_labels.weights.mean(1), choices != "drop", choices == "keep"))
            worst = features[order[: max(int(figures.WORST_SHARE * len(parts)), 1)]].mean(0)
            for at in np.flatnonzero(choices != ""):
                differences.append(features[at] - (worst if choices[at] == "keep" else features.mean(0)))
                judged.append(parts[at])
        numbers = np.array([[number, NOBODY] for number in self.numbers(judged)])
        return Pairs(np.array(differences), numbers, np.array([float(said[one.episode] == "keep") for one in judged]))

    def scores(self, parts: Sequence[Part], *, keep: bool = True) -> np.ndarray:
        """(parts, samples)"""
        assert self.fit
        rng = np.random.default_rng(self._config.seed)
        return self.fit.posterior.scores(self.features(parts, keep=keep), self.numbers(parts), rng)

    def sample_scores(self, parts: Sequence[Part]) -> np.ndarray:
        """(samples, parts), for choosing pairs."""
        self.update()
        return self.scores(parts, keep=all(one == self.whole(one.episode) for one in parts)).T

    def has_pattern(self) -> bool:
        return bool((fit := self.update()) and fit.record.pattern == "general")

    def nearest_the_cut(self, keys: Sequence[str]) -> list[str]:
        """These of one task, with those first that may as well be in its worst quarter as not."""
        self.update()
        keys = keys[:MOST_NEAR_CUT]
        chances = figures.worst_chances(self.scores(list(map(self.whole, keys))))
        return [keys[at] for at in np.argsort(abs(chances - 0.5), kind="stable")]
