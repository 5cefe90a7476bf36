"""Look for the few terms that make the labels most likely, and keep every model that was tried, with its evidence."""

import itertools
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from rlhp.rewards.laplace import LaplacePosterior, derivatives
from rlhp.rewards.terms.costs import Costs, cost_of_sign, skeleton
from rlhp.rewards.terms.grammar import Term
from rlhp.rewards.terms.layout import Layout
from rlhp.rewards.terms.numbers import Numbers
from rlhp.rewards.terms.proposals import Proposals
from rlhp.rewards.terms.residual import TERM_SCALE, Residual
from rlhp.rewards.terms.sample import Sample
from rlhp.rewards.terms.screening import Screen
from rlhp.rewards.terms.tuning import Tuner, parameter_count

COMPONENTS = 16  # that stand for the smooth features, and for the other fixed ones
TUNED, FITTED = 3, 10  # of the most promising terms for a place in the model
MOST_SUBSETS = 64
REFINEMENTS = 3  # of a new term, before it is judged
HOPELESS = 6.0  # nats behind, that no refinement is likely to make up
IMPROVEMENT = 0.3  # nats
TUNED_TOGETHER = 2  # of them, for a new place
PROGRESS_COST = 3.0  # nats. Progress in every number can explain almost any handful of labels
BOLD = 0.5  # of the terms' costs, that count while a model grows: a term may only pay once the next has been found
CAUTIOUS = 0.8  # of them, that count in the end: many terms say nearly the same, and their chances add up
COST_OF_NO_TERMS = -3.0  # nats. It keeps chance patterns in the first few labels from passing for terms


class Remainder(NamedTuple):
    """How much a model leaves to the fixed features that stand for what no term says."""

    smooth: float  # of the linear features' and the cosines' prior variance
    progress: bool = False

    def widened(self, least: "Remainder") -> "Remainder":
        return Remainder(max(self.smooth, least.smooth), self.progress or least.progress)


LEAST = Remainder(0.01)
REMAINDERS = (Remainder(1.0), Remainder(0.1), LEAST, Remainder(1.0, progress=True), Remainder(0.1, progress=True))


class Model(NamedTuple):
    terms: tuple[Term, ...]
    remainder: Remainder


@dataclass(frozen=True)
class Fitted:
    model: Model
    log_evidence: float
    cost: float
    gaps: np.ndarray  # (pairs,): the left clip's lead, in log-odds

    @property
    def score(self) -> float:
        """The log of its posterior chance, but for a constant."""
        return self.log_evidence - CAUTIOUS * self.cost


@dataclass(frozen=True)
class Answers:
    p_left: np.ndarray  # (pairs,)
    mistake_rate: float
    # (features, pairs): the fixed features' gaps, each times its weight's prior standard deviation.
    smooth: np.ndarray
    progress: np.ndarray
    outcomes: np.ndarray


class Search:
    def __init__(
        self, layout: Layout, sample: Sample, answers: Answers, *, most_terms: int, off: Sequence[Term] = ()
    ) -> None:
        self._sample, self._most_terms, self._off = sample, most_terms, {term.subject for term in off}
        self._p_left, self._mistake_rate = torch.from_numpy(answers.p_left), answers.mistake_rate
        self._smooth, self._progress, self._outcomes = map(
            _components, (answers.smooth, answers.progress, answers.outcomes)
        )
        self._caution = BOLD
        self._tried: dict[Hashable, Fitted] = {}
        self._level = Fitted(Model((), LEAST), 0, 0, np.zeros(len(answers.p_left)))
        self._numbers = Numbers(layout, sample, self._relevance(layout))
        self._costs = Costs(self._numbers)
        self._proposals = Proposals(sample, self._numbers, Screen(sample, self._numbers, self._costs))
        self._tuner = Tuner(sample, self._numbers, self._costs)

    def _relevance(self, layout: Layout) -> np.ndarray:
        """How well each input explains the labels by itself: as it is, or by its distance from its mean."""
        residual, values = self._residual(self._level, ()), np.array([self._sample.table[one] for one in layout.inputs])
        forms = values, abs(values - values.mean(1, keepdims=True))
        return np.exp(
            np.max([residual.gains(self._sample.summed(form)[0]) for form in forms], axis=0) / len(self._p_left)
        )

    def run(self, last: Sequence[Sequence[Term]], *, afresh: bool) -> tuple[list[Fitted], tuple[Term, ...]]:
        """The models, best first, and the boldest one's terms. It goes on from the `last` search's models."""
        last = [tuple(filter(self._is_possible, terms))[: self._most_terms] for terms in last]
        known = list(dict.fromkeys(itertools.chain(*last)))
        self._fit([Model((), remainder) for remainder in REMAINDERS], self._level)
        bold = empty = replace(self._fit([self._level.model], self._level), cost=0)
        if len(self._numbers):
            if any(last):
                bold = self._grown(self._revised(self._fit([Model(terms, LEAST) for terms in last], empty)), known)
            if afresh or not any(last):
                bold = self._best(bold, self._revised(self._grown(empty, known)))
            self._prune(bold, empty)
        return sorted(self._tried.values(), key=lambda one: -one.score), bold.model.terms

    def unit(self, term: Term) -> float:
        return self._sample.unit(term)

    def _prune(self, bold: Fitted, empty: Fitted) -> None:
        """Try the bold model's subsets at their full cost, and revise the best."""
        self._caution, (terms, remainder) = CAUTIOUS, bold.model
        fewer = (some for count in range(1, len(terms)) for some in itertools.combinations(terms, count))
        self._fit([bold.model, *(Model(some, remainder) for some in itertools.islice(fewer, MOST_SUBSETS))], bold)
        best = self._best(*(one for one in self._tried.values() if one.model.terms), empty)
        if best.model.terms not in (terms, ()):
            self._revised(best)

    def _merit(self, fitted: Fitted) -> float:
        return fitted.log_evidence - self._caution * fitted.cost

    def _best(self, *fits: Fitted) -> Fitted:
        return max(fits, key=self._merit)

    def _grown(self, fitted: Fitted, known: Sequence[Term]) -> Fitted:
        """Add terms for as long as that pays. A new one is refined first, since its first form may be only a part."""
        while (place := len(terms := fitted.model.terms)) < self._most_terms:
            residual = self._residual(fitted, terms, loosely=True)
            trial = self._best_with(fitted, place, residual, [*known, *self._proposals.new(residual, terms)])
            for _ in range(REFINEMENTS):
                if self._merit(trial) < self._merit(fitted) - HOPELESS or len(trial.model.terms) <= place:
                    break
                before, trial = trial, self._varied(trial, place)
                if self._merit(trial) < self._merit(before) + IMPROVEMENT:
                    break
            if self._merit(trial) <= self._merit(fitted) or len(trial.model.terms) <= place:
                break
            fitted = self._retuned(trial)
        return fitted

    def _revised(self, fitted: Fitted) -> Fitted:
        """Each term in turn may be changed, split or dropped, and then the remainder may change."""
        for place in reversed(range(len(fitted.model.terms))):
            terms, remainder = fitted.model
            others = terms[:place] + terms[place + 1 :]
            options = [fitted, self._varied(fitted, place), self._fit([Model(others, remainder)], fitted)]
            for parts in self._proposals.splits(terms[place], others):
                if len(split := (*others, *parts)) <= self._most_terms:
                    options.append(self._retuned(self._retuned(self._fit([Model(split, remainder)], fitted))))
            fitted = self._best(*options)
        return self._fit([fitted.model._replace(remainder=remainder) for remainder in REMAINDERS], fitted)

    def _retuned(self, fitted: Fitted) -> Fitted:
        """With all its terms' parameters fitted together."""
        terms = self._tuner.tuned(fitted.model.terms, self._residual(fitted, ()))
        return (
            fitted
            if terms == fitted.model.terms
            else self._best(fitted, self._fit([fitted.model._replace(terms=terms)], fitted))
        )

    def _varied(self, fitted: Fitted, place: int) -> Fitted:
        term, others = fitted.model.terms[place], fitted.model.terms[:place] + fitted.model.terms[place + 1 :]
        residual = self._residual(fitted, others)
        return self._best_with(fitted, place, residual, [term, *self._proposals.variants(term, residual, others)])

    def _best_with(self, fitted: Fitted, place: int, residual: Residual, candidates: Iterable[Term]) -> Fitted:
        """The best model that has one of these terms in that place."""
        terms, remainder = fitted.model
        others = terms[:place] + terms[place + 1 :]
        taken = set(map(skeleton, others))
        possible = list(filter(self._is_possible, dict.fromkeys(candidates)))
        features = self._sample.features(possible)
        costs = np.array([self._costs((*others, term)) for term in possible])
        costs += list(map(cost_of_sign, possible, residual.whiten(features) @ residual.target))
        best: dict[Hashable, Term] = {}
        for at in np.argsort(self._caution * costs - residual.gains(features)):
            if len(best) < FITTED and features[at].any() and (key := skeleton(possible[at])) not in taken:
                best.setdefault(key, possible[at])
        chosen = list(best.values())
        for rank in [rank for rank, term in enumerate(chosen) if parameter_count(term)][:TUNED]:
            (chosen[rank],) = self._tuner.tuned((chosen[rank],), residual)
        models = [Model((*terms[:place], term, *terms[place + 1 :]), remainder) for term in chosen]
        if place == len(terms) and any(map(parameter_count, others)):
            whole = self._residual(fitted, ())
            models += [Model(self._tuner.tuned(one.terms, whole), remainder) for one in models[:TUNED_TOGETHER]]
        return self._fit(models, fitted) if models else fitted

    def _is_possible(self, term: Term) -> bool:
        numbers = self._numbers
        if self._off and term.subject in self._off:
            return False
        if not term.columns <= numbers.place.keys() or not all(factor.is_sound for factor in term.factors):
            return False
        if not all(numbers.is_circumstance(condition.quantity.axes) for condition in term.conditions):
            return False
        return not term.progress or numbers.is_observed(term.factor.quantity.axes)

    def _features(self, terms: Sequence[Term], remainder: Remainder) -> np.ndarray:
        """(features, pairs), each times its weight's prior standard deviation. The terms come first."""
        fixed = [self._outcomes, remainder.smooth**0.5 * self._smooth, *[self._progress] * remainder.progress]
        return np.vstack([TERM_SCALE * self._sample.features(terms), *fixed])

    def _residual(self, fitted: Fitted, kept: Sequence[Term], *, loosely: bool = False) -> Residual:
        """`loosely` lets the kept terms' parameters move too. They may have bent to stand in for a missing term."""
        slope, curvature = map(np.asarray, derivatives(torch.from_numpy(fitted.gaps), self._p_left, self._mistake_rate))
        root, explained = np.sqrt(curvature + 1e-30), [self._features(kept, fitted.model.remainder)]
        explained += [TERM_SCALE * self._tuner.slopes(term) for term in kept if loosely]
        return Residual(np.vstack(explained), curvature, root * fitted.gaps - slope / root)

    def _fit(self, models: Sequence[Model], near: Fitted) -> Fitted:
        """By Laplace's approximation, starting from a fit that is `near`. Returns the best."""
        models = list(dict.fromkeys(models))
        features = [self._features(*model) for model in models]
        design = np.zeros((len(models), len(self._p_left), max(map(len, features)) or 1))
        for padded, own in zip(design, features, strict=True):
            padded[:, : len(own)] = own.T
        posterior = LaplacePosterior(torch.from_numpy(design), self._p_left, self._mistake_rate)
        variance = torch.ones_like(posterior.weights)
        posterior.start_near(torch.from_numpy(near.gaps), variance)
        evidence, fits = posterior.log_evidence(variance).tolist(), []
        weights = posterior.weights.tolist()
        for model, log_evidence, gaps, own in zip(models, evidence, posterior.gaps().numpy(), weights, strict=True):
            log_evidence -= sum(map(cost_of_sign, model.terms, own))
            cost = self._costs(model.terms) - math.lgamma(len(model.terms) + 1)  # they could come in any order
            cost = (cost if model.terms else COST_OF_NO_TERMS) + PROGRESS_COST * model.remainder.progress
            fits.append(fitted := Fitted(model, log_evidence, cost, gaps))
            key = frozenset(map(skeleton, model.terms)), model.remainder
            self._tried[key] = max(fitted, self._tried.get(key, fitted), key=lambda one: one.score)
        return self._best(*fits)


def _components(features: np.ndarray) -> np.ndarray:
    """A few features that give the gaps nearly the same prior covariance as all of these do."""
    if len(features) > COMPONENTS:
        variances, directions = np.linalg.eigh(features.T @ features)
        features = (directions * np.sqrt(variances.clip(min=0))).T[-COMPONENTS:]
    return features[np.square(features).sum(1) > 1e-6]
