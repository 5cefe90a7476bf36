"""Bayesian Bradley-Terry regression by expectation propagation, for several priors in one batch.

Laplace's approximation learns nothing from an answer that the mode predicts well, and so takes a wider prior for free.
Its intervals were several times too wide for a ranking.
"""

import torch
from torch import Tensor

from rlhp.bradley_terry import p_left
from rlhp.rewards.covariance import covariance

SWEEPS, DAMPING = 8, 0.6
NODES = torch.linspace(-4, 4, 64, dtype=torch.double)  # in standard deviations
NODE_WEIGHTS = torch.softmax(-NODES.square() / 2, 0)


def chance_of_left(gap: Tensor, variance: Tensor, mistake_rate: float) -> Tensor:
    """Where the gap is only known to be normal."""
    return p_left(gap[..., None] + variance.sqrt()[..., None] * NODES, mistake_rate) @ NODE_WEIGHTS


class GaussianPosterior:
    """Each answer stands in as a Gaussian in its pair's gap, which has the same effect on the mean and the variance."""

    def __init__(self, design: Tensor, target: Tensor, prior: Tensor, mistake_rate: float) -> None:
        """`design` is (priors, pairs, features), and `prior` has the weights' variances, (priors, features)."""
        self._design, self._target, self._prior, self._mistake_rate = design, target[:, None], prior, mistake_rate
        self._precision, self._pull = (design.new_zeros(design.shape[:2]) for _ in range(2))
        self._update()
        for _ in range(SWEEPS):
            _, mean, variance = self._with_own_answer()
            precision = (1 / variance - 1 / self._left_out_variance).clamp(min=0)
            pull = mean * (precision + 1 / self._left_out_variance) - self.left_out_gap / self._left_out_variance
            self._precision, self._pull = self._precision.lerp(precision, DAMPING), self._pull.lerp(pull, DAMPING)
            self._update()

    def _update(self) -> None:
        self.covariance = covariance(self._design, self._precision, self._prior)
        self.weights = self.covariance.times(self._design.mT @ self._pull[..., None])[..., 0]
        self._gap, variance = (
            (self._design @ self.weights[..., None])[..., 0],
            self.covariance.of_gaps().clamp(min=1e-6),
        )
        self._left_out_variance = 1 / (1 / variance - self._precision)
        self.left_out_gap = self._left_out_variance * (self._gap / variance - self._pull)  # (priors, pairs)

    def _with_own_answer(self) -> tuple[Tensor, Tensor, Tensor]:
        """How likely each answer is by the others, and its gap's mean and variance once it is known."""
        gaps = self.left_out_gap[..., None] + self._left_out_variance.sqrt()[..., None] * NODES
        chance = p_left(gaps, self._mistake_rate)
        mass = NODE_WEIGHTS * chance**self._target * (1 - chance) ** (1 - self._target)
        total = mass.sum(-1)
        mean = (mass * gaps).sum(-1) / total
        return total, mean, ((mass * (gaps - mean[..., None]).square()).sum(-1) / total).clamp(min=1e-9)

    def log_evidence(self) -> Tensor:
        """(priors,): how likely the answers are under each."""
        gap, variance, precision, pull = self.left_out_gap, self._left_out_variance, self._precision, self._pull
        narrowing = 1 + precision * variance
        stand_in = (
            (pull.square() * variance + 2 * gap * pull - gap.square() * precision) / narrowing - narrowing.log()
        ) / 2
        return (self._with_own_answer()[0].log() - stand_in + pull * self._gap / 2).sum(
            1
        ) - self.covariance.log_narrowing()
