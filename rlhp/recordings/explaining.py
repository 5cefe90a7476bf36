"""What the scores of recorded episodes follow: the user's own terms, the mean of a state, or the length."""

from collections.abc import Container, Sequence

import numpy as np

from rlhp.config.schema import Config
from rlhp.envs.flattening import width
from rlhp.envs.spaces import Space
from rlhp.recordings.pairs import Part
from rlhp.recordings.ranker import Ranker
from rlhp.recordings.reader import STATES
from rlhp.rewards.explaining import always, explained
from rlhp.rewards.summary import Candidate, Weighed, summarise
from rlhp.rewards.terms.layout import Layout
from rlhp.rewards.terms.sample import spread_of
from rlhp.storage.explanation import Explanation

MOST_EPISODES = 256


def explain(
    ranker: Ranker, parts: Sequence[Part], config: Config, spaces: tuple[Space, Space], filmed: Container[str]
) -> Explanation:
    assert ranker.fit
    parts = [parts[at] for at in spread_of(len(parts), MOST_EPISODES)]
    inputs, scores = list(map(ranker.inputs, parts)), _with_mean(ranker.scores(parts)).T
    weights, sums = (
        _with_mean(ranker.model.term_weights(ranker.fit.posterior.weights)),
        np.array([one.terms.sum(0, dtype=float) for one in inputs]).T,
    )
    known = [
        Weighed(Candidate(always(name), values), one)
        for name, values, one in zip(config.reward.terms, sums, weights, strict=True)
    ]
    candidates = []
    if ranker.fit.record.pattern != "none" and config.reward.observations is None:
        steps = np.array([one.steps for one in inputs], float)
        candidates.append(Candidate(lambda liked: f"{'longer' if liked else 'shorter'}: the episode", steps))
    if ranker.fit.record.pattern != "none" and all(STATES in one.streams for one in inputs):
        layout = Layout.of(spaces, observed=width(spaces[0]), names=config.observation_names)
        means = np.array([one.streams[STATES].rows.mean(0) for one in inputs], float).T
        candidates += [_mean_of(layout.inputs[at].name, values) for at, values in enumerate(means)]
    found, unexplained = summarise(known, candidates, scores, np.ones(len(parts)))
    keys = [part.episode if part.episode in filmed else None for part in parts]
    terms = [explained(one, share, one.candidate.values, scores[0], keys) for one, share in found]
    return Explanation(terms, unexplained, names=config.observation_names)


def _with_mean(samples: np.ndarray) -> np.ndarray:
    return np.column_stack([samples.mean(1), samples]).astype(float)


def _mean_of(name: str, values: np.ndarray) -> Candidate:
    return Candidate(lambda liked: f"{'higher' if liked else 'lower'}: {name}", values)
