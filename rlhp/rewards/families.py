"""The default reward's fixed features. Each family has its own values and prior: docs/method.md has the equations."""

import abc
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlhp.rewards.inputs import INPUT_LIMIT, Steps
from rlhp.rewards.terms.sample import JITTER_SHARE

SMOOTHNESS = 0.8  # a cosine's frequency, in radians per standard deviation
AT_REST = 0.02  # of a typical change
# How the prior's variance is shared out. A cosine varies about a quarter as much as a standardised input.
CONSTANT_SHARE, LINEAR_SHARE, CURVE_SHARE, MIXED_SHARE = 0.25, 1.0, 2.0, 1.0
PROGRESS_SHARE, ENDING_SHARE, JOLT_SHARE, WHERE_IT_ENDED_SHARE = 2.0, 1.0, 0.5, 4.0
OWN_TERM_SHARE = 1.0  # for each. benchmarks/own_terms.py holds it


@dataclass(frozen=True)
class Prior:
    """Of the features that one member of the ensemble has."""

    features: np.ndarray  # their places in the family
    share: np.ndarray  # of the variance, for each one's weight
    group: np.ndarray  # the weights of one group are found relevant or not together


class Family(abc.ABC):
    """Features of one kind. The reward is linear in those of all families."""

    @property
    def centred(self) -> bool | np.ndarray:
        """Whether each one has its mean over the labelled steps taken off."""
        return False

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def __call__(self, steps: Steps) -> np.ndarray:
        """(steps, features)"""


class FixedFamily(Family):
    """One that is the same whatever the answers were."""

    per_step = True  # whether a clip's sum of a feature grows with its length

    @abc.abstractmethod
    def prior(self, member: int) -> Prior: ...


class Constant(FixedFamily):
    """Only clips of unequal length give it a weight. So the reward's mean is zero until labels have said whether
    ending an episode is good or bad."""

    def __len__(self) -> int:
        return 1

    def __call__(self, steps: Steps) -> np.ndarray:
        return np.ones_like(steps.raw[:, :1])

    def prior(self, member: int) -> Prior:
        return Prior(np.arange(1), np.array([CONSTANT_SHARE]), np.arange(1))


@dataclass(frozen=True)
class Linear(FixedFamily):
    """The standardised inputs."""

    shares: np.ndarray
    centred = True

    def __len__(self) -> int:
        return len(self.shares)

    def __call__(self, steps: Steps) -> np.ndarray:
        return steps.standard

    def prior(self, member: int) -> Prior:
        return Prior(np.arange(len(self)), LINEAR_SHARE * self.shares, np.arange(len(self)))


@dataclass(frozen=True)
class Cosines(FixedFamily):
    """Random Fourier features. Half of a member's are curves of one input, and the others mix a few."""

    frequencies: np.ndarray  # (inputs, members * hidden)
    phases: np.ndarray
    members: int
    centred = True

    @classmethod
    def drawn(cls, shares: np.ndarray, *, members: int, hidden: int, rng: np.random.Generator) -> "Cosines":
        frequencies = np.hstack([_frequencies(shares, hidden, rng) for _ in range(members)])
        phases = rng.uniform(0, 2 * np.pi, members * hidden)
        return cls(frequencies.astype(np.float32), phases.astype(np.float32), members)

    def __len__(self) -> int:
        return len(self.phases)

    @functools.cached_property
    def _used(self) -> tuple[np.ndarray | slice, np.ndarray]:
        """The inputs that a cosine reads, and their frequencies. Among thousands, few are."""
        used = np.count_nonzero(self.frequencies, axis=1) > 0
        return (slice(None), self.frequencies) if used.mean() > 0.5 else (used.nonzero()[0], self.frequencies[used])

    def of(self, standard: np.ndarray) -> np.ndarray:
        inputs, frequencies = self._used
        angles = standard[:, inputs] @ frequencies
        angles += self.phases
        return np.cos(angles, out=angles)

    def __call__(self, steps: Steps) -> np.ndarray:
        return self.of(steps.standard)

    def prior(self, member: int) -> Prior:
        hidden = len(self) // self.members
        own, counts = member * hidden + np.arange(hidden), np.array([hidden // 2, hidden - hidden // 2])
        group = abs(self.frequencies[:, own]).argmax(0)
        group[counts[0] :] = len(self.frequencies)
        return Prior(own, np.repeat([CURVE_SHARE, MIXED_SHARE] / counts.clip(min=1), counts), group)


def _frequencies(shares: np.ndarray, hidden: int, rng: np.random.Generator) -> np.ndarray:
    inputs, curves = len(shares), hidden // 2
    weights = np.zeros((inputs, hidden))
    spots = (np.arange(curves) + rng.random()) / max(curves, 1)
    weights[np.searchsorted(shares.cumsum(), spots).clip(max=inputs - 1), np.arange(curves)] = rng.normal(size=curves)
    for unit in range(curves, hidden):
        mixed = rng.choice(inputs, min(inputs, rng.choice([2, 2, 3, 6])), replace=False, p=shares)
        weights[mixed, unit] = rng.normal(size=len(mixed)) * (2 / len(mixed)) ** 0.5
    return SMOOTHNESS * weights


@dataclass(frozen=True)
class Progress(FixedFamily):
    """How much nearer to zero a step brings each number, in standard deviations. Zero is often the target."""

    followed: np.ndarray  # columns of the observation
    inverse_std: np.ndarray  # (observed,)
    per_step = False

    def __len__(self) -> int:
        return len(self.followed)

    def __call__(self, steps: Steps) -> np.ndarray:
        after, change = steps.raw[:, self.followed], steps.raw[:, len(self.inverse_std) + self.followed]
        return ((abs(after - change) - abs(after)) * self.inverse_std[self.followed]).clip(-INPUT_LIMIT, INPUT_LIMIT)

    def prior(self, member: int) -> Prior:
        return Prior(np.arange(len(self)), np.full(len(self), PROGRESS_SHARE / max(len(self), 1)), np.arange(len(self)))


@dataclass(frozen=True)
class Endings(FixedFamily):
    """At a termination: 1; the jolt, which tells coming to rest from a crash; and the cosines, for where it came."""

    cosines: Cosines
    change_units: np.ndarray  # (observed,): the inverse of each change's standard deviation
    per_step = False

    def __len__(self) -> int:
        return 2 + len(self.cosines)

    def __call__(self, steps: Steps) -> np.ndarray:
        values, observed = np.zeros((len(steps.raw), len(self)), steps.raw.dtype), len(self.change_units)
        if len(ended := steps.terminated.nonzero()[0]):
            change = steps.raw[ended, observed : 2 * observed] * self.change_units
            jolt = np.log(np.sqrt(np.square(change).sum(1) / max(observed, 1)) + AT_REST)
            values[ended] = np.column_stack([np.ones(len(ended)), jolt, self.cosines.of(steps.standard[ended])])
        return values

    def prior(self, member: int) -> Prior:
        own = self.cosines.prior(member).features
        share = [ENDING_SHARE, JOLT_SHARE, *[WHERE_IT_ENDED_SHARE / max(len(own), 1)] * len(own)]
        return Prior(np.array([0, 1, *(2 + own)]), np.array(share), np.arange(len(share)).clip(max=2))


@dataclass(frozen=True)
class OwnTerms(FixedFamily):
    """Those of `reward.terms`, as the environment gives them. They are the last of the inputs."""

    units: np.ndarray  # (terms,): the standard deviation of each one's sum over a clip
    per_step = False

    @classmethod
    def over(cls, clips: Sequence[np.ndarray], count: int) -> "OwnTerms":
        """One that never varies, such as a bonus for staying alive, still tells a short clip from a long one."""
        if not count:
            return cls(np.empty(0))
        own = [clip[:, -1 - count : -1].astype(float) for clip in clips]
        steps, length = np.concatenate(own), np.mean(list(map(len, clips)))
        varies = np.ptp(steps, axis=0) > 1e-6 * abs(steps[0])
        least = JITTER_SHARE * length * np.where(varies, steps.std(0), abs(steps[0]))
        units = np.maximum(np.std([one.sum(0) for one in own], 0), least)
        return cls(np.where(units > 0, units, np.inf))

    def __len__(self) -> int:
        return len(self.units)

    def __call__(self, steps: Steps) -> np.ndarray:
        return steps.raw[:, -1 - len(self) : -1]

    def prior(self, member: int) -> Prior:
        return Prior(np.arange(len(self)), (OWN_TERM_SHARE / self.units**2).clip(min=1e-60), np.zeros(len(self), int))
