"""Which of the models that a search has tried pay the agent, and which stand for the reward's uncertainty."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rlhp.rewards.terms.grammar import Term
from rlhp.rewards.terms.search import CAUTIOUS, COST_OF_NO_TERMS, Fitted, Model, Remainder, Search

# No few terms are quite right. With many labels a remainder is hard to lead astray, and the evidence for terms against
# none swings more than it should. So the least remainder grows with the labels, and that evidence is tempered.
LABELS_FOR_A_WHOLE_REMAINDER, LABELS_FOR_TEMPERING = 600, 50
DOUBT = Remainder(0.1)  # the least in a sample, so that pairs are still chosen to find what the terms have missed
MODELS_KEPT = 8


@dataclass(frozen=True)
class Mixture:
    paying: list[Model]
    sampled: list[Model]
    units: Mapping[Term, float]  # the standard deviation of each term's sum over a clip
    kept: list[tuple[Term, ...]]  # for the next search to take up
    evidence: float | None = None  # of the best model against coin tosses, in nats for each label


def mixture(search: Search, fits: Sequence[Fitted], *, members: int, samples: int, labels: int) -> Mixture:
    """`fits` has the best first. With no `samples`, each model that pays gives one."""
    paying = resampled(fits, members, among=members)
    sampled = resampled(fits, samples, among=len(fits)) if samples else paying
    units = {term: search.unit(term) for one, _ in (*paying, *sampled) for term in one.model.terms}
    best_without_terms = next(one.model for one in fits if not one.model.terms)
    least = Remainder(min(labels / LABELS_FOR_A_WHOLE_REMAINDER, 1) ** 2, best_without_terms.remainder.progress)
    doubting = least.widened(DOUBT)
    paid, plausible = ([one.model for one, count in some for _ in range(count)] for some in (paying, sampled))
    return Mixture(
        [Model(terms, remainder.widened(least if terms else doubting)) for terms, remainder in paid],
        [Model(terms, remainder.widened(doubting)) for terms, remainder in plausible],
        units,
        list(dict.fromkeys(one.model.terms for one, _ in (*paying, *sampled)))[:MODELS_KEPT],
        (fits[0].score + CAUTIOUS * COST_OF_NO_TERMS) / len(fits[0].gaps) + math.log(2),
    )


def resampled(fits: Sequence[Fitted], count: int, *, among: int) -> list[tuple[Fitted, int]]:
    """Each with how often it is drawn, by systematic resampling `among` the best few with terms and without."""
    kinds = [some[:among] for kind in (True, False) if (some := [one for one in fits if bool(one.model.terms) == kind])]
    temperature = max(len(fits[0].gaps) / LABELS_FOR_TEMPERING, 1)
    shares = _softmax([some[0].score / temperature for some in kinds])
    chances = (share * _softmax([one.score for one in some]) for share, some in zip(shares, kinds, strict=True))
    drawn = np.searchsorted(np.concatenate(list(chances)).cumsum(), (np.arange(count) + 0.5) / count)
    candidates = list(itertools.chain(*kinds))
    return [(candidates[at], times) for at, times in Counter(drawn.tolist()).items()]


def _softmax(scores: Sequence[float]) -> np.ndarray:
    chances = np.exp(np.subtract(scores, max(scores)))
    return chances / chances.sum()
