"""What the labels say of each clip's score: a weighted sum of its features, and a part of its own that they miss.

How large either is, is not known beforehand. On coin tosses both are nothing, and for a taste that the features do not
hold only the own parts count. So the posterior is a mixture over their sizes, each weighed by its evidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from rlhp.recordings.propagation import GaussianPosterior

# Each with its prior chance. benchmarks/recorded_confidence.py holds both.
SPREADS = {0.25: 0.1, 1: 0.15, 2: 0.3, 3: 0.28, 4.5: 0.13, 7: 0.035, 10: 0.005}  # of the scores, in log-odds
OWN_SHARES = {0.02: 0.35, 0.2: 0.45, 0.9: 0.2}  # of their variance
SIZES = np.array([(spread**2 * (1 - share), spread**2 * share) for spread in SPREADS for share in OWN_SHARES])
SIZE_CHANCES = np.outer(list(SPREADS.values()), list(OWN_SHARES.values())).ravel()
MOST_PAIRS = 300  # the latest, where the work grows as their cube
MOST_OWN = 1500  # clips. With more, the features alone are fitted, and all own parts stay unknown
DRAWS, SAMPLES = 8, 256  # of sizes, and of all else
NOBODY = -1


@dataclass(frozen=True)
class Pairs:
    differences: np.ndarray  # (pairs, features): the left clip's less the right's
    clips: np.ndarray  # (pairs, 2): a number for each, or NOBODY for a mean of many
    p_left: np.ndarray

    def __len__(self) -> int:
        return len(self.p_left)

    def __getitem__(self, chosen: slice | np.ndarray) -> "Pairs":
        return Pairs(*(one[chosen] for one in vars(self).values()))

    def __add__(self, other: "Pairs") -> "Pairs":
        return Pairs(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def signs(self, clips: np.ndarray) -> np.ndarray:
        """(pairs, clips): 1 on the left, -1 on the right."""
        return (self.clips[:, :1] == clips).astype(float) - (self.clips[:, 1:] == clips)

    @property
    def compared(self) -> np.ndarray:
        return np.setdiff1d(self.clips, [NOBODY])

    def gap_factors(self, variances: np.ndarray, sizes: np.ndarray) -> torch.Tensor:
        """(sizes, pairs, pairs): features under which the gaps have their prior, with standard normal weights.

        A size is the variance of the features' part of a score, and that of the own part.
        """
        scaled, signs = self.differences * np.sqrt(variances), self.signs(self.compared)
        shared, own = scaled @ scaled.T, signs @ signs.T
        covariances = sizes[:, :1, None] * shared + sizes[:, 1:, None] * own + 1e-6 * np.eye(len(self))
        return torch.linalg.cholesky(torch.from_numpy(covariances))


@dataclass(frozen=True)
class Posterior:
    weights: np.ndarray  # (features, SAMPLES)
    own: dict[int, np.ndarray]  # (SAMPLES,), for each clip that was compared
    own_std: np.ndarray  # (SAMPLES,), for the others
    held_out: np.ndarray  # (pairs,): each one's gap had it been left out

    def scores(self, features: np.ndarray, clips: Sequence[int], rng: np.random.Generator) -> np.ndarray:
        """(clips, SAMPLES). Samples come in opposite pairs, so their mean has no noise."""
        own = antithetic(rng, len(clips)) * self.own_std
        for at, clip in enumerate(clips):
            own[at] = self.own.get(clip, own[at])
        return features @ self.weights + own


def antithetic(rng: np.random.Generator, count: int) -> np.ndarray:
    """(count, SAMPLES), standard normal."""
    half = rng.standard_normal((count, DRAWS, SAMPLES // DRAWS // 2), np.float32)
    return np.concatenate([half, -half], 2).reshape(count, SAMPLES)


def fit(pairs: Pairs, variances: np.ndarray, *, mistake_rate: float, seed: int) -> Posterior:
    drawn = SIZES[_drawn_sizes(pairs[-MOST_PAIRS:], variances, mistake_rate)]
    compared = pairs.compared if len(pairs.compared) <= MOST_OWN else np.empty(0, int)
    design = torch.from_numpy(np.hstack([pairs.differences, pairs.signs(compared)]))[None]
    samples, held_out, generator = [], np.zeros(len(pairs)), torch.Generator().manual_seed(seed)
    for (shared, own_variance), count in zip(*np.unique(drawn, axis=0, return_counts=True), strict=True):
        prior = torch.from_numpy(np.append(shared * variances, np.full(len(compared), own_variance)))[None]
        posterior = GaussianPosterior(design, torch.from_numpy(pairs.p_left), prior, mistake_rate)
        for _ in range(count):
            half = posterior.covariance.sample(SAMPLES // DRAWS // 2, generator)[0]
            samples.append((posterior.weights.T + torch.cat([half, -half], 1)).float().numpy())
        held_out += posterior.left_out_gap[0].numpy() * count / DRAWS
    weights, own = np.split(np.hstack(samples), [len(variances)])
    own_std = np.sqrt(drawn[:, 1]).repeat(SAMPLES // DRAWS).astype(np.float32)
    return Posterior(weights, dict(zip(compared.tolist(), own, strict=True)), own_std, held_out)


def _drawn_sizes(pairs: Pairs, variances: np.ndarray, mistake_rate: float) -> np.ndarray:
    """(DRAWS,): places in SIZES, in order, at evenly spaced quantiles of their posterior."""
    log_evidence = np.zeros(len(SIZES))
    if len(pairs):
        factors, target = pairs.gap_factors(variances, SIZES), torch.from_numpy(pairs.p_left)
        log_evidence = (
            GaussianPosterior(factors, target, torch.ones_like(factors[:, 0]), mistake_rate).log_evidence().numpy()
        )
    mass = (SIZE_CHANCES * np.exp(log_evidence - log_evidence.max())).cumsum()
    return np.searchsorted(mass, (np.arange(DRAWS) + 0.5) / DRAWS * mass[-1])
