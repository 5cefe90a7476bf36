"""Bayesian logistic regression by Laplace's approximation, for all members of an ensemble in one batch."""

import torch
from torch import Tensor

from rlhp.bradley_terry import bradley_terry_loss, p_left
from rlhp.rewards.covariance import InFeatures, InPairs, covariance

ARD_PASSES = 4
ARD_SHRINKAGE = 0.5  # the evidence, in well-determined weights, at which a group's own scale counts for half
NEWTON_STEPS = 3
STEP_SIZES = (0.0, 0.1, 0.4, 1.0, 2.0)


def derivatives(gap: Tensor, target: Tensor, mistake_rate: float) -> tuple[Tensor, Tensor]:
    """The loss's slope and its expected curvature, in each pair's gap."""
    chance, sure = p_left(gap, mistake_rate), torch.sigmoid(gap)
    rise = (1 - 2 * mistake_rate) * sure * (1 - sure)
    ratio = rise / (chance * (1 - chance))
    return (chance - target) * ratio, rise * ratio


class LaplacePosterior:
    """The most likely weights under a Gaussian prior, and the curvature there (Laplace's approximation)."""

    covariance: InFeatures | InPairs

    def __init__(self, design: Tensor, target: Tensor, mistake_rate: float) -> None:
        self.design = design  # (members, pairs, features): left less right
        self.target, self.mistake_rate = target, mistake_rate
        self.weights = design.new_zeros(design.shape[0], design.shape[2])

    def start_near(self, gap: Tensor, variance: Tensor) -> None:
        """Take a first step from the gaps that another fit of the same pairs gave."""
        slope, curvature = derivatives(gap.expand(self.design.shape[:2]), self.target, self.mistake_rate)
        pull = self.design.mT @ (curvature * gap - slope)[..., None]
        self.weights = covariance(self.design, curvature, variance).times(pull)[..., 0]

    def solve(self, variance: Tensor) -> None:
        """Newton's method with the expected curvature, each member taking its best of a few step sizes."""
        sizes = self.weights.new_tensor(STEP_SIZES)[:, None]
        for _ in range(NEWTON_STEPS):
            _, slope, curvature = self._derivatives()
            self.covariance = covariance(self.design, curvature, variance)
            gradient = self.design.mT @ slope[..., None] + (self.weights / variance)[..., None]
            tried = self.weights[:, None] - sizes * self.covariance.times(gradient).mT
            loss = bradley_terry_loss(tried @ self.design.mT, self.target, self.mistake_rate)
            loss += (tried.square() / variance[:, None]).sum(-1) / 2  # (members, step sizes)
            self.weights = tried[torch.arange(len(tried)), loss.argmin(1)]

    def log_evidence(self, variance: Tensor) -> Tensor:
        """(members,): how likely the labels are under a prior."""
        self.solve(variance)
        gap, _, curvature = self._derivatives()
        loss = bradley_terry_loss(gap, self.target, self.mistake_rate) + (self.weights.square() / variance).sum(1) / 2
        return -(loss + covariance(self.design, curvature, variance).log_narrowing())

    def fit(self, prior: Tensor, group: Tensor | None) -> Tensor:
        """With groups of weights, each has its prior variance fitted too (ARD). Returns the variances."""
        variance = prior
        for _ in range(1 if group is None else ARD_PASSES):
            self.solve(variance)
            variance = prior if group is None else _ard_update(self, variance, prior, group)
        self.solve(variance)
        return variance

    def sample(self, count: int, *, seed: int) -> Tensor:
        """(members, features, count): draws from the posterior, less its mean, in antithetic pairs."""
        half = self.covariance.sample(count // 2, torch.Generator().manual_seed(seed))
        return torch.cat([half, -half], dim=2)

    def gaps(self) -> Tensor:
        """(members, pairs): the left clip's lead, in log-odds."""
        return (self.design @ self.weights[..., None])[..., 0]

    def _derivatives(self) -> tuple[Tensor, Tensor, Tensor]:
        return (gap := self.gaps()), *derivatives(gap, self.target, self.mistake_rate)

    def held_out_gap(self) -> Tensor:
        """(members, pairs): each pair's gap had it been left out, to first order."""
        gap, slope, curvature = self._derivatives()
        predictive_variance = self.covariance.of_gaps()
        return gap + slope * predictive_variance / (1 - curvature * predictive_variance).clamp(min=0.05)


def _ard_update(posterior: LaplacePosterior, variance: Tensor, base: Tensor, group: Tensor) -> Tensor:
    """Widen the prior of the groups that the labels use, and narrow the rest (MacKay's evidence update)."""
    determined = 1 - posterior.covariance.diagonal() / variance
    used = posterior.weights.square() / base

    def by_group(values: Tensor) -> Tensor:
        return values.new_zeros(len(values), int(group.max()) + 1).scatter_add(1, group, values).gather(1, group)

    typical = (by_group(used) / (by_group(determined) + ARD_SHRINKAGE)).clamp(max=1)
    typical = ((typical * determined).sum(1, keepdim=True) + 1) / (determined.sum(1, keepdim=True) + 1)
    factor = (by_group(used) + ARD_SHRINKAGE * typical) / (by_group(determined) + ARD_SHRINKAGE)
    return base * factor.clamp(1e-4, 1e3)
