"""How far a ranking can be trusted."""

import math

import numpy as np

from rlhp.recordings.reward import EpisodeReward
from rlhp.rewards.validation import FOLDS, cross_validate


def chance(gap: float) -> float:
    return (1 + math.tanh(gap / 2)) / 2


def held_out_gaps(model: EpisodeReward, differences: np.ndarray, p_left: np.ndarray, *, seed: int) -> np.ndarray | None:
    """Each pair's gap under a fit that had not seen it. All labels of one pair fall in the same fold."""
    pairs = np.unique(abs(differences), axis=0, return_inverse=True)[1]
    if not pairs.any():
        return None
    fold = np.random.default_rng(seed).permutation(pairs.max() + 1)[pairs] % FOLDS
    return cross_validate(
        np.stack([fold, fold], 1),
        lambda trained, tested: differences[tested] @ model.fit(differences[trained], p_left[trained]).weights,
    )


def accuracies(
    gaps: np.ndarray | None, longer: np.ndarray, p_left: np.ndarray
) -> tuple[float, float] | tuple[None, None]:
    """On decisive labels: of held-out gaps, and of whichever of "longer wins" and "shorter wins" does better."""
    if gaps is None or not (decisive := p_left != 0.5).any():
        return None, None
    ours, by_length = (float(np.sign(lead * (p_left - 0.5))[decisive].mean() + 1) / 2 for lead in (gaps, longer))
    return ours, max(by_length, 1 - by_length)


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float | None:
    """Spearman's. None if either puts everything level."""
    if not np.ptp(first) or not np.ptp(second):
        return None
    return float(np.corrcoef(_ranks(first), _ranks(second))[0, 1])


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share one."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2
