"""Each answer, predicted from the answers before it, and what that proves.

Later pairs are chosen by earlier answers, so folds would leak. A forecast cannot: on coin tosses it is right half the
time, however the pairs were chosen.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import torch
from scipy.special import logsumexp

from rlhp.recordings.posterior import MOST_PAIRS, Pairs
from rlhp.recordings.propagation import GaussianPosterior, chance_of_left

MOST_FORECASTS = 200  # the latest answers
SIZE = np.array([[16.0, 2.0]])  # the variances of a score's two parts
FIRST_LOOK, GROWTH = 8, 1.5  # relevance is fitted to the first 8 answers, then the first 12, and so on
STAKES = np.array([0.25, 0.5, 0.75, 1.0])
PROOF = 20.0  # coin tosses ever give this much evidence in at most one run of 20 (Ville's inequality)


class Forecaster:
    """Forecasts are kept for as long as the answers before them stay the same."""

    def __init__(self, variances: Callable[[Pairs], np.ndarray], mistake_rate: float) -> None:
        self._variances, self._mistake_rate = variances, mistake_rate
        self._answers: list[Hashable] = []
        self._made: dict[int, np.ndarray] = {}
        self._relevance: dict[int, np.ndarray] = {}

    def __call__(self, pairs: Pairs, episodes: np.ndarray, answers: Sequence[Hashable]) -> np.ndarray:
        """(pairs, 2): the chance of "left", from all earlier answers, and from those on two other episodes alone.

        `episodes` is (pairs, 2). `answers` tell whether a pair is the same as at the last call.
        """
        same = next(
            (at for at, both in enumerate(zip(answers, self._answers, strict=False)) if len(set(both)) > 1), None
        )
        same = min(len(answers), len(self._answers)) if same is None else same
        self._answers, self._made = list(answers), {at: one for at, one in self._made.items() if at < same}
        self._relevance = {count: one for count, one in self._relevance.items() if count <= same}
        found = np.full((len(pairs), 2), 0.5)
        for at in range(max(len(pairs) - MOST_FORECASTS, 1), len(pairs)):
            if at not in self._made:
                self._made[at] = self._forecast(pairs, episodes, at)
            found[at] = self._made[at]
        return found

    def _forecast(self, pairs: Pairs, episodes: np.ndarray, at: int) -> np.ndarray:
        count = int(FIRST_LOOK * GROWTH ** int(math.log(at / FIRST_LOOK, GROWTH))) if at >= FIRST_LOOK else 0
        if count not in self._relevance:
            self._relevance[count] = self._variances(pairs[:count])
        earlier = slice(max(at - MOST_PAIRS, 0), at)
        [factors] = pairs[earlier.start : at + 1].gap_factors(self._relevance[count], SIZE)
        used = np.stack([np.ones(len(factors) - 1), ~np.isin(episodes[earlier], episodes[at]).any(1)])
        design, asked = factors[:-1] * torch.from_numpy(used)[..., None], factors[-1].expand(2, -1)
        posterior = GaussianPosterior(
            design, torch.from_numpy(pairs.p_left[earlier]), torch.ones_like(asked), self._mistake_rate
        )
        spread = posterior.covariance.times(asked[..., None])[..., 0]
        return (
            chance_of_left((posterior.weights * asked).sum(1), (spread * asked).sum(1), self._mistake_rate)
            .numpy()
            .round(6)
        )


def evidence(chances: np.ndarray, p_left: np.ndarray, shares: np.ndarray | float = 1) -> float:
    """What a stake of 1 has become, betting on each forecast at even odds. On coin tosses it is 1 on average."""
    wins = shares * (2 * chances - 1) * (2 * p_left - 1)
    return math.exp(min(logsumexp(np.log1p(STAKES[:, None] * wins.clip(min=-0.999)).sum(1), b=1 / len(STAKES)), 100))


def novelty(clips: np.ndarray) -> np.ndarray:
    """(pairs,): 1 for two clips that are new, and less for each time that one has been bet on before.

    A forecast that is right about one clip by luck stays right in all of its pairs.
    """
    seen, shares = Counter[int](), []
    for pair in clips.tolist():
        seen.update(pair)
        shares.append(1 / max(seen[clip] for clip in pair))
    return np.array(shares)
