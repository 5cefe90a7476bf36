"""Fit the default reward: choose its terms, and then weigh them and the fixed features together."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rlhp.config.schema import RewardSettings
from rlhp.errors import RlhpError
from rlhp.rewards.base import PreferenceDataset
from rlhp.rewards.covariance import DIVERGED
from rlhp.rewards.families import Prior
from rlhp.rewards.features import Features
from rlhp.rewards.inputs import some_steps
from rlhp.rewards.terms.averaging import DOUBT, Mixture, mixture
from rlhp.rewards.terms.family import Terms
from rlhp.rewards.terms.grammar import Term
from rlhp.rewards.terms.layout import Layout
from rlhp.rewards.terms.residual import TERM_SCALE
from rlhp.rewards.terms.sample import MOST_PAIRS, Sample, spread_of
from rlhp.rewards.terms.search import Answers, Model, Remainder, Search
from rlhp.rewards.weights import SAMPLES, Ensemble, Weights, centre_of

PRIOR_SCALE = 4.0  # log-odds between two clips whose features are a standard deviation apart throughout
SMOOTH, WHOLE = ("linear", "cosines"), Remainder(1.0)
WIDE_CONSTANT = 16  # times its variance, beside terms: their own zero may be far from their mean
SMALL_FIT = 2**16  # pairs times features. A larger one takes its samples from the models that pay
FEWEST_PAIRS = 8  # that could bear a term out


@dataclass(frozen=True)
class Fit:
    features: Features
    weights: Weights
    models: list[tuple[Term, ...]]  # the sets of terms for the next search to take up
    held_out: np.ndarray  # (pairs,): each one's gap, had it been left out of the weights' fit, but not of the search
    evidence: float | None  # against coin tosses, in nats. None without a search


class _Draw(NamedTuple):
    """One regression of the ensemble."""

    model: Model
    member: int


class Fitting:
    def __init__(
        self,
        features: Features,
        data: PreferenceDataset,
        settings: RewardSettings,
        *,
        off: Sequence[Term],
        terms_alone: bool,
    ) -> None:
        """`features` has no terms yet. With `terms_alone`, only the user's own have weights."""
        self._off, self._terms_alone = off, terms_alone
        self._features, self._data, self._settings = features, data, settings
        self._pairs, self._longest = data.pairs.numpy(), max(map(len, data.clips))
        self._sums = features.of_clips(data.clips).astype(float)
        if not np.isfinite(self._sums).all():
            raise RlhpError(DIVERGED)

    def fit(self, layout: Layout, *, last: Sequence[Sequence[Term]], afresh: bool, seed: int) -> Fit:
        """The search for terms takes up the `last` fit's models."""
        some, clips = spread_of(len(self._pairs), MOST_PAIRS), self._data.clips
        sample = functools.cache(lambda: Sample(clips, self._pairs[some], observed=layout.observed))
        found, off = self._search(layout, some, sample, last, afresh), list(self._off) if len(some) else []
        units = {**found.units, **{term: sample().unit(term) for term in off}}
        paying, sampled = (_in_turn(models, self._settings.members) for models in (found.paying, found.sampled))
        draws = list(dict.fromkeys([*paying, *sampled]))
        terms = list(dict.fromkeys([*off, *(term for one in draws for term in one.model.terms)]))
        features = replace(self._features, terms=Terms.bounded(terms, some_steps(clips), observed=layout.observed))
        sums = np.hstack([self._sums, features.of_clips(clips, features.terms)]) if terms else self._sums
        ensemble = Ensemble(
            _gaps(features, sums, self._pairs),
            [self._prior(*one, terms, units, off) for one in draws],
            self._data.p_left.double(),
            mistake_rate=self._settings.mistake_rate,
        )
        ard = self._settings.ard and any(model.remainder.smooth >= DOUBT.smooth for model in found.paying)
        ensemble.posterior.fit(ensemble.variance, ensemble.group if ard else None)
        payers, samplers = ([draws.index(one) for one in some] for some in (paying, sampled))
        samplers *= max(SAMPLES // len(samplers), 1)
        weights = ensemble.weights(centre_of(features, sums), paying=payers, sampled=samplers, seed=seed)
        held_out = ensemble.posterior.held_out_gap()[payers].mean(0).numpy()
        own = [at for at, name in enumerate(self._settings.terms) if name in self._settings.off]
        unpaid = [
            *(features.places["own terms"].start + at for at in own),
            *range(len(self._features), len(self._features) + len(off)),
        ]
        weights.head[unpaid], weights.samples[unpaid] = 0, 0
        return Fit(features, weights, found.kept, held_out, found.evidence and found.evidence * len(self._pairs))

    def _search(
        self,
        layout: Layout,
        some: np.ndarray,
        sample: Callable[[], Sample],
        last: Sequence[Sequence[Term]],
        afresh: bool,
    ) -> Mixture:
        members, labels = self._settings.members, len(self._pairs)
        if not (self._settings.max_terms and self._settings.hidden) or labels < FEWEST_PAIRS or self._terms_alone:
            return Mixture(plain := [Model((), WHOLE)] * members, plain, {}, [])
        answers = self._answers(some, sample())
        search = Search(layout, sample(), answers, most_terms=self._settings.max_terms, off=self._off)
        fits, bold = search.run(last, afresh=afresh)
        samples = SAMPLES if labels * len(self._fixed_prior(0, WHOLE, 1).features) <= SMALL_FIT else 0
        found = mixture(search, fits, members=members, samples=samples, labels=labels)
        return replace(found, kept=[bold, *found.kept])

    def _answers(self, some: np.ndarray, sample: Sample) -> Answers:
        """Those to some of the pairs, with the members' fixed features pooled."""
        settings, features = self._settings, self._features
        variance, everything = np.zeros(len(features)), Remainder(1.0, progress=True)
        for prior in (self._fixed_prior(member, everything, WIDE_CONSTANT) for member in range(settings.members)):
            variance[prior.features] += prior.share / settings.members
        scaled = (_gaps(features, self._sums, self._pairs[some]) * np.sqrt(variance)).T

        def rows(names: Iterable[str]) -> np.ndarray:
            found = np.vstack([scaled[features.places[name]] for name in names])
            return found[found.any(1)]

        others = rows(name for name in features.fixed if name not in (*SMOOTH, "progress"))
        outcomes = np.vstack([others, TERM_SCALE * sample.features(self._off)])
        p_left = self._data.p_left.double().numpy()[some]
        return Answers(p_left, settings.mistake_rate, rows(SMOOTH), rows(["progress"]), outcomes)

    def _fixed_prior(self, member: int, remainder: Remainder, constant: float) -> Prior:
        widened = dict.fromkeys(SMOOTH, remainder.smooth) | {"progress": remainder.progress, "constant": constant}
        variances = {
            name: widened.get(name, 1) * (PRIOR_SCALE / (self._longest if family.per_step else 1)) ** 2
            for name, family in self._features.fixed.items()
            if name == "own terms" or not self._terms_alone
        }
        return self._features.prior(member, {name: variance for name, variance in variances.items() if variance})

    def _prior(
        self, model: Model, member: int, terms: list[Term], units: Mapping[Term, float], off: list[Term]
    ) -> Prior:
        model = model._replace(terms=(*model.terms, *off))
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


def _in_turn(models: Sequence[Model], members: int) -> list[_Draw]:
    return [_Draw(model, turn % members) for turn, model in enumerate(models)]
