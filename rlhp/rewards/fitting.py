"""Fit the default reward: choose its terms, and then weigh them and the fixed features together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rlhp.config import RewardSettings
from rlhp.errors import RlhpError
from rlhp.rewards.base import PreferenceDataset
from rlhp.rewards.covariance import DIVERGED
from rlhp.rewards.families import Prior
from rlhp.rewards.features import Features
from rlhp.rewards.inputs import some_steps
from rlhp.rewards.terms.family import Terms
from rlhp.rewards.terms.grammar import Term
from rlhp.rewards.terms.layout import Layout
from rlhp.rewards.terms.residual import TERM_SCALE
from rlhp.rewards.terms.sample import MOST_PAIRS, Sample, spread_of
from rlhp.rewards.terms.search import Answers, Model, Search
from rlhp.rewards.weights import SAMPLES, Ensemble, Weights, centre_of

PRIOR_SCALE = 4.0  # log-odds between two clips whose features are a standard deviation apart throughout
REMAINDER = ("linear", "cosines")  # the families that stand for what no term says
WIDE_CONSTANT = 16  # times its variance, beside terms: their own zero may be far from their mean
SMALL_FIT = 2**16  # pairs times features. A larger one takes its samples from the models that pay
FEWEST_PAIRS = 8  # that could bear a term out
LEAST_SAMPLED_REMAINDER = 0.1  # so that pairs are still chosen to find what the terms have missed
MODELS_KEPT = 8  # for the next search to take up
ARD = False


@dataclass(frozen=True)
class Fit:
    features: Features
    weights: Weights
    models: list[tuple[Term, ...]]  # the sets of terms that it drew on, the most likely first
    held_out: np.ndarray  # (pairs,): each one's gap, had it been left out of the weights' fit


class _Draw(NamedTuple):
    """One regression of the ensemble."""

    model: Model
    member: int


@dataclass(frozen=True)
class _Models:
    """The most likely first."""

    models: Sequence[Model]
    chances: np.ndarray
    units: Mapping[Term, float]  # the standard deviation of each term's sum over a clip
    bold: tuple[Term, ...] = ()  # more than the labels bear out so far

    def drawn(self, count: int, *, among: int | None, members: int) -> list[_Draw]:
        """Of the first few, in proportion to their chances (systematic resampling), each with a member in turn."""
        chances = self.chances[:among]
        chosen = np.searchsorted(chances.cumsum() / chances.sum(), (np.arange(count) + 0.5) / count)
        return [_Draw(self.models[at], turn % members) for turn, at in enumerate(chosen)]


class Fitting:
    def __init__(self, features: Features, data: PreferenceDataset, settings: RewardSettings) -> None:
        """`features` has no terms yet."""
        self._features, self._data, self._settings = features, data, settings
        self._pairs, self._longest = data.pairs.numpy(), max(map(len, data.clips))
        self._sums = features.of_clips(data.clips).astype(float)
        if not np.isfinite(self._sums).all():
            raise RlhpError(DIVERGED)

    def fit(self, layout: Layout, *, last: Sequence[Sequence[Term]], afresh: bool, seed: int) -> Fit:
        """The search for terms takes up the `last` fit's models."""
        found, clips, members = self._search(layout, last, afresh), self._data.clips, self._settings.members
        paying = sampled = found.drawn(members, among=members, members=members)
        if len(self._pairs) * len(self._fixed_prior(0, 1, 1).features) <= SMALL_FIT:
            sampled = found.drawn(SAMPLES, among=None, members=members)
        sampled = [
            _Draw(Model(terms, max(remainder, LEAST_SAMPLED_REMAINDER)), member)
            for (terms, remainder), member in sampled
        ]
        draws = list(dict.fromkeys([*paying, *sampled]))
        models = list(dict.fromkeys(one.model.terms for one in draws))
        terms = list(dict.fromkeys(term for model in models for term in model))
        features = replace(self._features, terms=Terms.bounded(terms, some_steps(clips), observed=layout.observed))
        sums = np.hstack([self._sums, features.of_clips(clips, features.terms)]) if terms else self._sums
        ensemble = Ensemble(
            _gaps(features, sums, self._pairs),
            [self._prior(*one, terms, found.units) for one in draws],
            self._data.p_left.double(),
            mistake_rate=self._settings.mistake_rate,
        )
        ensemble.posterior.fit(ensemble.variance, ensemble.group if self._settings.ard and ARD else None)
        payers, samplers = ([draws.index(one) for one in some] for some in (paying, sampled))
        samplers *= max(SAMPLES // len(samplers), 1)
        weights = ensemble.weights(centre_of(features, sums), paying=payers, sampled=samplers, seed=seed)
        held_out = ensemble.posterior.held_out_gap()[payers].mean(0).numpy()
        return Fit(features, weights, [found.bold, *models[:MODELS_KEPT]], held_out)

    def _search(self, layout: Layout, last: Sequence[Sequence[Term]], afresh: bool) -> _Models:
        settings, features = self._settings, self._features
        if not settings.max_terms or len(self._pairs) < FEWEST_PAIRS:
            return _Models([Model((), 1.0)], np.ones(1), {})
        some = spread_of(len(self._pairs), MOST_PAIRS)
        variance, smooth = np.zeros(len(features)), np.zeros(len(features), bool)
        for prior in (self._fixed_prior(member, 1, WIDE_CONSTANT) for member in range(settings.members)):
            variance[prior.features] += prior.share / settings.members
        for name in REMAINDER:
            smooth[features.places[name]] = True
        scaled = (_gaps(features, self._sums, self._pairs[some]) * np.sqrt(variance)).T
        p_left = self._data.p_left.double().numpy()[some]
        answers = Answers(p_left, settings.mistake_rate, scaled[smooth], scaled[~smooth & scaled.any(1)])
        sample = Sample(self._data.clips, self._pairs[some], observed=layout.observed)
        found, bold = Search(layout, sample, answers, most_terms=settings.max_terms).run(last, afresh=afresh)
        units = {term: sample.unit(term) for one in found for term in one.model.terms}
        return _Models([one.model for one in found], np.exp([one.score - found[0].score for one in found]), units, bold)

    def _fixed_prior(self, member: int, remainder: float, constant: float) -> Prior:
        widened = dict.fromkeys(REMAINDER, remainder) | {"constant": constant}
        variances = {
            name: widened.get(name, 1) * (PRIOR_SCALE / (self._longest if family.per_step else 1)) ** 2
            for name, family in self._features.fixed.items()
        }
        return self._features.prior(member, variances)

    def _prior(self, model: Model, member: int, terms: list[Term], units: Mapping[Term, float]) -> Prior:
        fixed = self._fixed_prior(member, model.remainder, WIDE_CONSTANT if model.terms else 1)
        return Prior(
            np.append(fixed.features, [len(self._features) + terms.index(term) for term in model.terms]).astype(int),
            np.append(fixed.share, [max((TERM_SCALE / units[term]) ** 2, 1e-60) for term in model.terms]),
            np.append(fixed.group, fixed.group.max() + 1 + np.arange(len(model.terms))),
        )


def _gaps(features: Features, sums: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """(pairs, features): left less right."""
    centred = sums - sums[:, features.places["constant"]] * centre_of(features, sums)
    return centred[pairs[:, 0]] - centred[pairs[:, 1]]
