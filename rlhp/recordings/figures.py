"""How far a ranking can be trusted, and which episodes the labels support dropping."""

import functools
from dataclasses import dataclass

import numpy as np

from rlhp.accuracy import Accuracy, wilson_interval
from rlhp.recordings.forecasts import MOST_FORECASTS, PROOF, evidence, novelty
from rlhp.storage.ranking import Pattern

# benchmarks/recorded_confidence.py holds the next four.
SURE = 0.9  # the chance of being in its task's worst quarter at which an episode is proposed
TASK_EVIDENCE = 2.0  # that a task's own labels must give
RIGHT_ENOUGH = 0.8  # the rank correlation with the true order that a settled one has, nine times in ten
STABLE = 0.95  # and that with the order before the latest labels
WORST_SHARE = 0.25
LEAST_TESTED = 40  # labels that the accuracy is of, where there are so many. Beyond that, the latest half


@dataclass(frozen=True)
class Record:
    """The labels in order, with their forecasts."""

    p_left: np.ndarray
    from_all: np.ndarray  # the chance of "left", from all earlier labels
    from_others: np.ndarray  # the same, from those on other episodes alone
    clips: np.ndarray  # (labels, 2)
    tasks: np.ndarray
    longer: np.ndarray  # by how many steps the left clip is

    @functools.cached_property
    def pattern(self) -> Pattern:
        bets = slice(-MOST_FORECASTS, None)
        if evidence(self.from_others[bets], self.p_left[bets], novelty(self.clips[bets])) >= PROOF:
            return "general"
        return "compared" if evidence(self.from_all, self.p_left) >= PROOF else "none"

    def supports(self, task: int) -> bool:
        return evidence(self.from_all[self.tasks == task], self.p_left[self.tasks == task]) >= TASK_EVIDENCE

    @functools.cached_property
    def tested(self) -> np.ndarray:
        """Which labels the accuracy is of. The earliest were predicted by a reward that knew much less."""
        is_late = np.arange(len(self.p_left), 0, -1) <= max(LEAST_TESTED, len(self.p_left) // 2)
        return is_late & (self.p_left != 0.5) & (self.from_others != 0.5)

    def accuracy(self) -> Accuracy:
        """Labels on few clips are not independent, so the interval counts no more of them than there are clips."""
        if not (count := int((tested := self.tested).sum())):
            return Accuracy(accuracy=None, accuracy_count=0, accuracy_interval=None)
        share, trials = self._share_right(self.from_others - 0.5), min(count, len(np.unique(self.clips[tested])) - 1)
        interval = list(wilson_interval(share * max(trials, 1), max(trials, 1)))
        return Accuracy(accuracy=share, accuracy_count=count, accuracy_interval=interval)

    def length_accuracy(self) -> float | None:
        """Of whichever of "longer wins" and "shorter wins" does better."""
        return max(self._share_right(self.longer), self._share_right(-self.longer)) if self.tested.any() else None

    def _share_right(self, leads: np.ndarray) -> float:
        return float(np.sign(leads * (self.p_left - 0.5))[self.tested].mean() + 1) / 2


def worst_chances(scores: np.ndarray) -> np.ndarray:
    """(episodes,): that each is in the worst quarter. `scores` is (episodes, samples), of one task."""
    return (scores.argsort(0).argsort(0) < int(WORST_SHARE * len(scores))).mean(1)


def is_probably_right(scores: np.ndarray) -> bool:
    """Whether the order of the means agrees with nine in ten of the orders that the labels leave possible."""
    means = scores.mean(1)
    return np.quantile([rank_correlation(means, one) or 0 for one in scores.T[::4]], 0.1).item() >= RIGHT_ENOUGH


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float | None:
    """Spearman's. None if either puts everything level."""
    if not np.ptp(first) or not np.ptp(second):
        return None
    return float(np.corrcoef(_ranks(first), _ranks(second))[0, 1])


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share one. Importing scipy.stats would keep the first pair waiting."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2
