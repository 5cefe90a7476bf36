"""How far each labeler can be relied on, from how well all the other answers predict theirs.

docs/method.md has the model, and benchmarks/labelers.py holds its figures.
"""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

Habit: TypeAlias = Literal["careful", "careless", "backwards", "other taste"]
# The kinds of labeler: two that are careful, one who tosses coins, and one who has it the wrong way round.
MISTAKE_RATES, CHANCES = np.array([0.05, 0.2, 0.5, 0.9]), np.array([0.55, 0.28, 0.13, 0.04])
RIDGES, SLOPES = (1.0, 8.0), (0.0, 0.5, 1.0, 2.0, 4.0)
PASSES, MOST_FEATURES = 4, 256
FEWEST = 8  # answers, to judge someone by, unless they have failed two checks
PROOF = 3.0  # nats, that someone's answers have a pattern of their own
MINORITY = 2 / 3  # of the careful answers. Where more go backwards, nobody can say which side does


@dataclass(frozen=True)
class Answers:
    """The decisive ones."""

    labelers: np.ndarray  # (answers,): each one's number, from 0
    pairs: np.ndarray  # (answers,): the same, for its pair
    signs: np.ndarray  # (answers,): 1 for left, -1 for right
    differences: np.ndarray  # (answers, features): the left clip's less the right's. There may be no features

    def __getitem__(self, chosen: np.ndarray) -> "Answers":
        return Answers(*(one[chosen] for one in vars(self).values()))


@dataclass(frozen=True)
class Reliability:
    agrees: int  # of `count` answers, with what the others predict
    count: int
    habit: Habit
    weight: float


def estimate(answers: Answers, checks: np.ndarray, exempt: np.ndarray) -> list[Reliability]:
    """`checks` is (labelers, 2): the attention checks passed and failed. `exempt` says who always counts in full."""
    answers, count = replace(answers, differences=_condensed(answers.differences)), len(checks)
    prior, trust = np.log(CHANCES) + checks @ np.log([1 - MISTAKE_RATES, MISTAKE_RATES]), np.ones(count)
    sizes = np.bincount(answers.labelers, minlength=count)
    exempt = exempt | (sizes < FEWEST) & (checks[:, 1] < 2)
    for _ in range(PASSES):
        margins, logs = _explained(answers, trust, prior)
        chances = np.exp(logs - np.logaddexp.reduce(logs, 1, keepdims=True))
        trust = np.where(exempt, 1, chances[:, :2].sum(1))
    doubted = trust < 0.5
    backwards = doubted & (chances.argmax(1) == 3)
    is_split = sizes[backwards].sum() >= MINORITY * sizes[~doubted].sum() and not checks[backwards, 1].any()
    other = backwards if is_split else _have_own_pattern(answers, doubted & ~backwards)
    habits = np.select([other, backwards, doubted], ["other taste", "backwards", "careless"], "careful")
    weights = np.where(doubted & ~other, np.floor(20 * trust) / 10, 1)
    agrees, judged = (np.bincount(answers.labelers, one, count).astype(int) for one in (margins > 0, margins != 0))
    return list(map(Reliability, agrees.tolist(), judged.tolist(), habits.tolist(), weights.tolist()))


def _condensed(differences: np.ndarray) -> np.ndarray:
    """Few enough features, with a mean square of 1 in all. An overflow is for the fit to report."""
    differences = np.nan_to_num(differences, posinf=0, neginf=0)
    if differences.shape[1] > MOST_FEATURES:
        differences = differences @ np.random.default_rng(0).standard_normal((differences.shape[1], MOST_FEATURES))
    return differences / (np.sqrt(np.square(differences, dtype=float).sum() / max(len(differences), 1)) or 1)


def _explained(answers: Answers, trust: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each answer's margin in log-odds, and the log of each labeler's joint chance with each kind.

    A margin is from the features and from others' answers to the same pair, in the mix that explains most.
    """
    weights, best = trust[answers.labelers], (-np.inf, np.empty(0), prior)
    votes = _votes(answers, weights)
    for fitted in (_left_out(answers, weights, ridge) for ridge in RIDGES):
        for by_features, by_votes in ((one, other) for one in SLOPES for other in SLOPES[: 1 + 4 * votes.any()]):
            margins = answers.signs * (by_features * fitted + 2 * by_votes * votes)
            likely = MISTAKE_RATES + np.outer(0.5 + 0.5 * np.tanh(margins / 2), 1 - 2 * MISTAKE_RATES)
            logs = prior + np.stack([np.bincount(answers.labelers, one, len(prior)) for one in np.log(2 * likely).T], 1)
            if (evidence := np.logaddexp.reduce(logs, 1).sum()) > best[0] + 1e-9:
                best = evidence, margins, logs
    return best[1:]


def _votes(answers: Answers, weights: np.ndarray) -> np.ndarray:
    sums, counts = (np.bincount(answers.pairs, one)[answers.pairs] - one for one in (weights * answers.signs, weights))
    return sums / (counts + 1)


def _left_out(answers: Answers, weights: np.ndarray, ridge: float) -> np.ndarray:
    """Ridge regression's prediction of each answer from all the others, with a root mean square of 1."""
    design = answers.differences
    solved = design @ np.linalg.inv((design.T * weights) @ design + ridge * np.eye(design.shape[1]))
    leverage = weights * (solved * design).sum(1)
    fitted = (solved @ (design.T @ (weights * answers.signs)) - leverage * answers.signs) / (1 - leverage)
    return fitted / max(np.sqrt(np.square(fitted).sum() / max(len(fitted), 1)), 1e-6)


def _have_own_pattern(answers: Answers, doubted: np.ndarray) -> np.ndarray:
    """Which of the doubted go with each other, or with themselves, where they do not go with the rest."""
    if not doubted[answers.labelers].any():
        return np.zeros_like(doubted)
    theirs, trust = answers[doubted[answers.labelers]], np.ones(len(doubted))
    prior = np.tile([*np.log([0.1, 0.1, 0.8]), -np.inf], (len(doubted), 1))
    for _ in range(PASSES):
        logs = _explained(theirs, trust, prior)[1]
        trust = np.exp(np.logaddexp(logs[:, 0], logs[:, 1]) - (evidence := np.logaddexp.reduce(logs, 1)))
    return doubted & (trust > 0.5) & (evidence.sum() > PROOF)
