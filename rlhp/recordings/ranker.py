"""Keeps the episodes' reward in step with the labels, and stores the ranking that the page shows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.recordings import figures
from rlhp.recordings.pairs import Part, comparable, part_of
from rlhp.recordings.reader import Reader
from rlhp.recordings.recorded import Recorded
from rlhp.recordings.reward import EpisodeReward, Fit, Inputs
from rlhp.recordings.standing import basis_of
from rlhp.storage import clips, labels, queries, ranking
from rlhp.storage.labels import Preference
from rlhp.storage.ranking import Ranked, Summary

CURVE_POINTS = 64
LATEST_LABELS, LATEST_SHARE = 10, 0.2  # that the order is worked out without, to see whether it has settled


@dataclass(frozen=True)
class Labelled:
    given: list[Preference]
    differences: np.ndarray  # (labels, features)
    p_left: np.ndarray
    longer: np.ndarray  # by how many steps the left clip is


class Ranker:
    def __init__(self, db: Database, config: Config, recorded: Recorded, reader: Reader) -> None:
        self._db, self._config, self._recorded, self._reader = db, config, recorded, reader
        self._group = {key: at for at, keys in enumerate(comparable(recorded.entries.values())) for key in keys}
        self._model: EpisodeReward | None = None
        self._built_on = 0  # episodes
        self._features: dict[Part, np.ndarray] = {}
        self._unlisted: dict[int, np.ndarray | None] = {}  # the features of clips with no episode here
        self._parts: dict[int, Part] = {}
        self._labelled: Labelled | None = None
        self._offered = 0  # labels, including those that cannot be used
        self._fit: Fit | None = None

    def _current_model(self) -> EpisodeReward | None:
        """Its statistics are taken afresh whenever twice as many episodes have been read, and once all have."""
        complete, done = self._reader.complete, dict(self._reader.done)
        if len(done) > self._built_on and (complete or len(done) >= 2 * self._built_on):
            self._model = EpisodeReward(
                [done[key] for key in sorted(done)], self._config.reward, seed=self._config.seed
            )
            self._built_on, self._features, self._unlisted, self._labelled = len(done), {}, {}, None
        return self._model

    def _features_of(self, part: Part) -> np.ndarray:
        assert self._model
        if part not in self._features:
            self._features[part] = self._model.features(self._inputs(part))
        return self._features[part]

    def _inputs(self, part: Part) -> Inputs:
        return self._reader.done[part.episode].window(part.start, part.steps)

    def _labelled_clip(self, clip_id: int) -> np.ndarray | None:
        """None while its episode is still to be read, or if nothing of it can be."""
        assert self._model
        part = self._parts[clip_id] = self._parts.get(clip_id) or part_of(self._db, clip_id)
        if part.episode in self._recorded.entries:
            self._reader.hurry([part.episode])
            return self._features_of(part) if self._is_read(part.episode) else None
        if clip_id not in self._unlisted:
            inputs = self._reader.of_clip(self._db, clips.load_whole(self._db, clip_id))
            self._unlisted[clip_id] = self._model.features(inputs) if inputs.streams else None
        return self._unlisted[clip_id]

    def _is_read(self, key: str) -> bool:
        return key in self._reader.done and bool(self._reader.done[key].streams)

    @property
    def can_rank(self) -> bool:
        return bool(self._labelled and self._labelled.given) and any(map(self._is_read, self._recorded.entries))

    def update(self) -> None:
        """Fit the labels if they have changed, after scoring the new ones with the reward as it was."""
        if (model := self._current_model()) is None:
            return
        given, differences, offered = [], [], labels.training_set(self._db)
        self._offered = len(offered)
        for one in offered:
            left, right = map(self._labelled_clip, (one.left_clip, one.right_clip))
            if left is not None and right is not None:
                given.append(one)
                differences.append(left - right)
        if self._labelled and given == self._labelled.given:
            return
        if self._labelled and self._labelled.given and self._fit:
            new = labels.unscored(self._db) - {one.query_id for one in self._labelled.given}
            gaps = (
                (one, gap @ self._fit.weights)
                for one, gap in zip(given, differences, strict=True)
                if one.query_id in new
            )
            queries.store_predictions(self._db, "forecast", [(one.query_id, figures.chance(gap)) for one, gap in gaps])
        longer = [self._parts[one.left_clip].steps - self._parts[one.right_clip].steps for one in given]
        self._labelled = Labelled(
            given,
            np.reshape(differences, (len(given), model.size)),
            np.array([one.p_left for one in given]),
            np.array(longer),
        )
        self._fit = model.fit(self._labelled.differences, self._labelled.p_left)

    def sample_scores(self, parts: Sequence[Part]) -> np.ndarray:
        """(samples, clips), of episodes that have been read."""
        self.update()
        assert self._model and self._fit
        whole = (part.steps == self._recorded.entries[part.episode].episode.steps for part in parts)
        features = [
            self._features_of(part) if kept else self._model.features(self._inputs(part))
            for part, kept in zip(parts, whole, strict=True)
        ]
        return self._fit.sample_scores(np.stack(features))

    def _ranked(self) -> tuple[list[str], np.ndarray]:
        """The episodes that have been read, and their features less the mean of those that they are compared with."""
        keys = [key for key in self._recorded.entries if self._is_read(key)]
        features = np.stack([self._features_of(Part(key, 0, self._reader.done[key].steps)) for key in keys])
        groups = defaultdict(list)
        for at, key in enumerate(keys):
            groups[self._group[key]].append(at)
        for members in groups.values():
            features[members] -= features[members].mean(0)
        return keys, features

    def rewards(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each episode's at every step. Their mean is its score."""
        assert self._model and self._fit
        keys, features = self._ranked()
        for key, score in zip(keys, features @ self._fit.weights, strict=True):
            inputs = self._reader.done[key]
            found = self._model.rewards(inputs, self._fit, np.arange(inputs.steps))
            yield key, found - found.mean() + score

    def publish(self) -> list[Ranked]:
        """Store the ranking, with what is known of its worth. Returns it, worst first."""
        complete, basis = self._reader.complete, basis_of(self._db, self._config)
        self.update()
        model, fit, labelled = self._model, self._fit, self._labelled
        if model is None or fit is None or labelled is None or not self.can_rank:
            ranking.store(self._db, None, ())
            return []
        keys, features = self._ranked()
        scores, std = features @ fit.weights, model.uncertainty(features, [self._reader.done[key] for key in keys], fit)
        held_out = figures.held_out_gaps(model, labelled.differences, labelled.p_left, seed=self._config.seed)
        if held_out is not None:
            chances = [(one.query_id, figures.chance(gap)) for one, gap in zip(labelled.given, held_out, strict=True)]
            queries.store_predictions(self._db, "held_out", chances)
        latest, stability = max(LATEST_LABELS, round(LATEST_SHARE * len(labelled.given))), None
        if len(labelled.given) >= 2 * latest:
            before = model.fit(labelled.differences[:-latest], labelled.p_left[:-latest])
            stability = figures.rank_correlation(scores, features @ before.weights)
        ours, by_length = figures.accuracies(held_out, labelled.longer, labelled.p_left)
        count, reads = len(labelled.given), self._reader.reads
        unranked, unused = (len(self._recorded.entries) - len(keys), self._offered - count) if complete else (0, 0)
        left_out = len(self._reader.unreadable), unranked, unused
        summary = Summary(basis, count, len(keys), complete, reads, ours, by_length, stability, latest, *left_out)
        ranked = sorted(map(self._row, keys, scores.tolist(), std.tolist()), key=lambda one: one.score)
        ranking.store(self._db, summary, ranked)
        return ranked

    def _row(self, key: str, score: float, std: float) -> Ranked:
        assert self._model and self._fit
        entry, inputs = self._recorded.entries[key], self._reader.done[key]
        steps = np.linspace(0, inputs.steps - 1, min(inputs.steps, CURVE_POINTS)).round().astype(int)
        curve = (
            self._model.rewards(inputs, self._fit, steps)
            + score
            - self._features_of(Part(key, 0, inputs.steps)) @ self._fit.weights
        )
        filmed = bool(self._recorded.cameras_of(entry))
        return Ranked(key, entry.name, entry.episode.task, inputs.steps, score, std, filmed, curve.tolist())
