"""Fit the default reward: choose its terms, and then weigh them and the fixed features together."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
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
from rlhp.rewards.terms.search import Answers, Fitted, Model, Remainder, Search
from rlhp.rewards.weights import SAMPLES, Ensemble, Weights, centre_of

PRIOR_SCALE = 4.0  # log-odds between two clips whose features are a standard deviation apart throughout
SMOOTH, WHOLE = ("linear", "cosines"), Remainder(1.0)
WIDE_CONSTANT = 16  # times its variance, beside terms: their own zero may be far from their mean
SMALL_FIT = 2**16  # pairs times features. A larger one takes its samples from the models that pay
FEWEST_PAIRS = 8  # that could bear a term out
LABELS_FOR_WHOLE = (
    600  # No few terms are quite right, and the more labels there are, the less a remainder is led astray
)
LEAST_SAMPLED = Remainder(0.1)  # so that pairs are still chosen to find what the terms have missed
LABELS_A_DEGREE = 50
MODELS_KEPT = 8  # for the next search to take up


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
class _Found:
    paying: list[_Draw]
    sampled: list[_Draw]
    units: Mapping[Term, float]  # the standard deviation of each term's sum over a clip
    models: list[tuple[Term, ...]]  # for the next search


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
        found, clips = self._search(layout, last, afresh, seed), self._data.clips
        draws = list(dict.fromkeys([*found.paying, *found.sampled]))
        terms = list(dict.fromkeys(term for one in draws for term in one.model.terms))
        features = replace(self._features, terms=Terms.bounded(terms, some_steps(clips), observed=layout.observed))
        sums = np.hstack([self._sums, features.of_clips(clips, features.terms)]) if terms else self._sums
        ensemble = Ensemble(
            _gaps(features, sums, self._pairs),
            [self._prior(*one, terms, found.units) for one in draws],
            self._data.p_left.double(),
            mistake_rate=self._settings.mistake_rate,
        )
        ard = self._settings.ard and any(one.model.remainder.smooth >= LEAST_SAMPLED.smooth for one in found.paying)
        ensemble.posterior.fit(ensemble.variance, ensemble.group if ard else None)
        payers, samplers = ([draws.index(one) for one in some] for some in (found.paying, found.sampled))
        samplers *= max(SAMPLES // len(samplers), 1)
        weights = ensemble.weights(centre_of(features, sums), paying=payers, sampled=samplers, seed=seed)
        held_out = ensemble.posterior.held_out_gap()[payers].mean(0).numpy()
        return Fit(features, weights, found.models, held_out)

    def _search(self, layout: Layout, last: Sequence[Sequence[Term]], afresh: bool, seed: int) -> _Found:
        members = self._settings.members
        if not self._settings.max_terms or len(self._pairs) < FEWEST_PAIRS:
            return _Found(plain := _in_turn([Model((), WHOLE)] * members, members), plain, {}, [])
        some = spread_of(len(self._pairs), MOST_PAIRS)
        sample = Sample(self._data.clips, self._pairs[some], observed=layout.observed)
        search = Search(layout, sample, self._answers(some), most_terms=self._settings.max_terms)
        fits, bold = search.run(last, afresh=afresh)
        paying = sampled = _resampled(fits, members, among=members)
        if len(self._pairs) * len(self._fixed_prior(0, WHOLE, 1).features) <= SMALL_FIT:
            sampled = _resampled(fits, SAMPLES, among=len(fits))
        units = {term: sample.unit(term) for one, _ in (*paying, *sampled) for term in one.model.terms}
        least = Remainder(
            min(len(self._pairs) / LABELS_FOR_WHOLE, 1) ** 2,
            next(one for one in fits if not one.model.terms).model.remainder.progress,
        )
        doubting, plausible = least.widened(LEAST_SAMPLED), []
        rng = np.random.default_rng([seed, len(self._pairs)])
        for one, count in sampled:
            for terms in search.sampled(one, count, rng):
                units |= {term: units[likeliest] for term, likeliest in zip(terms, one.model.terms, strict=True)}
                plausible.append(Model(terms, one.model.remainder.widened(doubting)))
        kept = list(dict.fromkeys(one.model.terms for one, _ in (*paying, *sampled)))[:MODELS_KEPT]
        paid = [one.model for one, count in paying for _ in range(count)]
        paid = [Model(terms, remainder.widened(least if terms else doubting)) for terms, remainder in paid]
        return _Found(_in_turn(paid, members), _in_turn(plausible, members), units, [bold, *kept])

    def _answers(self, some: np.ndarray) -> Answers:
        """Those to some of the pairs, with the members' fixed features pooled."""
        settings, features = self._settings, self._features
        variance, everything = np.zeros(len(features)), Remainder(1.0, progress=True)
        for prior in (self._fixed_prior(member, everything, WIDE_CONSTANT) for member in range(settings.members)):
            variance[prior.features] += prior.share / settings.members
        scaled = (_gaps(features, self._sums, self._pairs[some]) * np.sqrt(variance)).T

        def rows(names: Iterable[str]) -> np.ndarray:
            found = np.vstack([scaled[features.places[name]] for name in names])
            return found[found.any(1)]

        outcomes = [name for name in features.fixed if name not in (*SMOOTH, "progress")]
        p_left = self._data.p_left.double().numpy()[some]
        return Answers(p_left, settings.mistake_rate, rows(SMOOTH), rows(["progress"]), rows(outcomes))

    def _fixed_prior(self, member: int, remainder: Remainder, constant: float) -> Prior:
        widened = dict.fromkeys(SMOOTH, remainder.smooth) | {"progress": remainder.progress, "constant": constant}
        variances = {
            name: widened.get(name, 1) * (PRIOR_SCALE / (self._longest if family.per_step else 1)) ** 2
            for name, family in self._features.fixed.items()
        }
        return self._features.prior(member, {name: variance for name, variance in variances.items() if variance})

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


def _resampled(fits: Sequence[Fitted], count: int, *, among: int) -> list[tuple[Fitted, int]]:
    """Each with how often it is drawn, by systematic resampling `among` the best few with terms and without.

    No model is quite right, so with many labels the evidence swings between the two kinds more than it should.
    """
    kinds = [some[:among] for kind in (True, False) if (some := [one for one in fits if bool(one.model.terms) == kind])]
    temperature = max(len(fits[0].gaps) / LABELS_A_DEGREE, 1)
    shares = _softmax([some[0].score / temperature for some in kinds])
    chances = np.concatenate(
        [share * _softmax([one.score for one in some]) for share, some in zip(shares, kinds, strict=True)]
    )
    drawn = np.searchsorted(chances.cumsum(), (np.arange(count) + 0.5) / count)
    candidates = list(itertools.chain(*kinds))
    return [(candidates[at], times) for at, times in Counter(drawn.tolist()).items()]


def _softmax(scores: Sequence[float]) -> np.ndarray:
    chances = np.exp(np.subtract(scores, max(scores)))
    return chances / chances.sum()


def _in_turn(models: Sequence[Model], members: int) -> list[_Draw]:
    return [_Draw(model, turn % members) for turn, model in enumerate(models)]
