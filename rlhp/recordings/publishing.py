"""Store the ranking that the page, `rlhp score` and an export show, with what is known of its worth."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence

import numpy as np
from scipy.special import expit
from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.recordings import figures
from rlhp.recordings.explaining import explain
from rlhp.recordings.pairs import Part, comparable, unplaced
from rlhp.recordings.posterior import antithetic
from rlhp.recordings.ranker import Fit, Ranker
from rlhp.recordings.reader import Reader
from rlhp.recordings.recorded import Recorded
from rlhp.recordings.standing import basis_of
from rlhp.storage import explanation, queries, ranking
from rlhp.storage.ranking import Confidence, Ranked, Summary

CURVE_POINTS = 64
LATEST_LABELS, LATEST_SHARE = 10, 0.2  # that the order is worked out without, to see whether it has stopped moving


class Publisher:
    def __init__(self, db: Database, config: Config, recorded: Recorded, reader: Reader) -> None:
        self._db, self._config, self._recorded, self._reader = db, config, recorded, reader
        self.ranker = Ranker(db, config, recorded, reader)

    def publish(self) -> list[Ranked]:
        """Returns the ranking, worst first."""
        db, entries = self._db, self._recorded.entries
        complete, basis = self._reader.complete, basis_of(db, self._config)
        stored, fit = ranking.summary(db), self.ranker.update()
        if self._recorded.is_outdated(db):  # by an import since these episodes were listed
            basis = ""
        if stored and not complete and len(self._reader.done) < stored.episodes:
            return ranking.worst_first(db)
        if fit is None or not (tasks := self.ranker.tasks()):
            ranking.store(db, None, ())
            explanation.store(db, None)
            return []
        self._store_predictions(fit)
        compared, rows = Counter(part.episode for both in fit.parts for part in both), []
        pattern, directly = fit.record.pattern, {part for both in fit.parts for part in both}
        scores = {task: self._scores(fit, parts) for task, parts in tasks.items()}
        for task, parts in tasks.items():
            supported = complete and pattern != "none" and fit.record.supports(task)
            for part, samples, chance in zip(parts, scores[task], figures.worst_chances(scores[task]), strict=True):
                if part.episode in entries:
                    is_known = supported and (pattern == "general" or part in directly)
                    rows.append(self._row(part, samples, compared[part.episode], float(chance) if is_known else None))
        unranked, unused = (len(entries) - len(rows), self.ranker.offered - len(fit.given)) if complete else (0, 0)
        confidence = self._confidence(fit, tasks, np.vstack(list(scores.values())), [one for one, _ in rows], compared)
        counts = len(fit.given), len(rows), complete, self._reader.reads, len(self._reader.unreadable), unranked, unused
        ranking.store(db, Summary(basis, *counts, tuple(one.root for one in self._recorded.absent), confidence), rows)
        assert self._recorded.spaces
        filmed, parts = {one.key for one, _ in rows if one.has_video}, [one for some in tasks.values() for one in some]
        explanation.store(db, explain(self.ranker, parts, self._config, self._recorded.spaces, filmed))
        return ranking.worst_first(db)

    def own_weights(self) -> dict[str, float]:
        """Where the user's own terms are all of the reward."""
        assert self.ranker.fit
        weights = self.ranker.model.term_weights(self.ranker.fit.posterior.weights.mean(1)).tolist()
        return dict(zip(self._config.reward.terms, weights, strict=True)) if self._reader.reads == "terms" else {}

    def _store_predictions(self, fit: Fit) -> None:
        """For `rlhp status`, which then gives the same accuracy, and for Review's doubts."""
        asked, record = [one.query_id for one in fit.given], fit.record
        forecasts = np.where(record.tested, record.from_others, 0.5)
        queries.store_predictions(self._db, "forecast", zip(asked, forecasts.tolist(), strict=True))
        queries.store_predictions(
            self._db, "held_out", zip(asked, expit(fit.posterior.held_out).tolist(), strict=False)
        )

    def _scores(self, fit: Fit, parts: Sequence[Part]) -> np.ndarray:
        """(episodes, samples), against their mean."""
        features, inputs = self.ranker.features(parts), list(map(self.ranker.inputs, parts))
        unseen = np.sqrt(self.ranker.model.unseen_variance(features, inputs, fit.posterior.weights))
        scores = self.ranker.scores(parts) + unseen[:, None] * antithetic(np.random.default_rng(1), len(parts))
        return scores - scores.mean(0)

    def _row(self, part: Part, samples: np.ndarray, compared: int, chance: float | None) -> tuple[Ranked, np.ndarray]:
        entry, score = self._recorded.entries[part.episode], round(float(samples.mean()), 6) + 0.0
        facts = part.episode, entry.name, entry.episode.task, part.steps, score, float(samples.std())
        ranked = Ranked(*facts, bool(self._recorded.cameras_of(entry)), compared, chance, (chance or 0) >= figures.SURE)
        return ranked, self._rewards(ranked, self.ranker.inputs(part).evenly_timed(CURVE_POINTS))

    def _rewards(self, ranked: Ranked, steps: np.ndarray) -> np.ndarray:
        assert self.ranker.fit
        inputs, weights = self._reader.done[ranked.key], self.ranker.fit.posterior.weights.mean(1)
        found = self.ranker.model.rewards(inputs, weights, steps)
        return found - found.mean() + ranked.score

    def rewards(self, ranked: Sequence[Ranked]) -> Iterator[np.ndarray]:
        """Each episode's at every step. Their mean is its score."""
        return (self._rewards(one, np.arange(one.steps)) for one in ranked)

    def _confidence(
        self, fit: Fit, tasks: dict[int, list[Part]], scores: np.ndarray, ranked: list[Ranked], compared: Container[str]
    ) -> Confidence:
        record, entries = fit.record, self._recorded.entries
        shown = [one for one in entries.values() if self._recorded.cameras_of(one) or not self._recorded.cameras]
        can_be = [key for keys in comparable(shown) if len(keys) > 1 for key in keys]
        waiting, stability = len(unplaced(self._db, can_be, compared)), self._stability(fit, tasks, scores.mean(1))
        settled = (
            all(one.worst_chance is not None for one in ranked)
            and not waiting
            and (stability or 0) >= figures.STABLE
            and figures.is_probably_right(scores)
        )
        return Confidence(
            pattern=record.pattern,
            decisive=int((record.p_left != 0.5).sum()),
            **record.accuracy(),
            length_accuracy=record.length_accuracy(),
            compared=sum(key in compared for key in entries),
            comparable=len(can_be) if self._recorded.cameras else 0,
            unplaced=waiting,
            stability=stability,
            settled=settled,
        )

    def _stability(self, fit: Fit, tasks: dict[int, list[Part]], means: np.ndarray) -> float | None:
        count = len(fit.given)
        if count < 2 * (latest := max(LATEST_LABELS, round(LATEST_SHARE * count))):
            return None
        earlier = fit.pairs[: count - latest] + fit.pairs[count:]
        before, rng = self.ranker.posterior_of(earlier), np.random.default_rng(0)
        scores = (before.scores(self.ranker.features(one), self.ranker.numbers(one), rng) for one in tasks.values())
        return figures.rank_correlation(means, np.concatenate([one.mean(1) - one.mean() for one in scores]))
