"""Radial basis units on marked stretches. Random Fourier features are too smooth to tell a short stretch from the steps
beside it, so the default reward gains these where there are marks. docs/method.md has their equations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlhp.rewards.families import FixedFamily, Prior
from rlhp.rewards.inputs import Steps

NARROWEST = 0.15  # standard deviations
REACH = 0.05  # a unit has fallen to 1/e² no sooner than at this share of the labelled steps
ONE_MARK_SHARE = 0.25  # of the prior variance, beside a unit on all the marks of one verdict
MOST_STRETCHES = 32  # the newest, that have units of their own


@dataclass(frozen=True)
class LocalUnits(FixedFamily):
    """They come in twos: one on where the agent is, and one on how it moves."""

    centre: np.ndarray  # (units, inputs)
    precision: np.ndarray  # (units, inputs)
    share: np.ndarray  # (units,)
    per_step = False

    @classmethod
    def none(cls, inputs: int) -> "LocalUnits":
        return cls(np.empty((0, inputs), np.float32), np.empty((0, inputs), np.float32), np.empty(0))

    @classmethod
    def on(cls, marked: Sequence[tuple[np.ndarray, bool]], labelled: np.ndarray, *, observed: int) -> "LocalUnits":
        """From standardised steps, and each stretch's verdict.

        A unit is narrow in the inputs in which its steps are alike, and blind to those in which they vary as much as
        any steps do.
        """
        pools = ([steps for steps, good in marked if good == verdict] for verdict in (True, False))
        sets = [(np.concatenate(pool), len(pool), 1.0) for pool in pools if pool]
        sets += [(steps, 1, ONE_MARK_SHARE) for steps, _ in marked[-MOST_STRETCHES:]]
        where, units = np.arange(labelled.shape[1]) < observed, []
        for steps, stretches, share in sets:
            for inputs in (where, ~where):
                centre, precision = steps.mean(0), (1 / (steps.var(0) + NARROWEST**2) - 1).clip(min=0) * inputs
                own, others = (_distances(some, centre[None], precision[None]) for some in (steps, labelled))
                width = max(1.0, float(own.mean()), float(np.quantile(others, REACH)) / 4)
                units.append((centre, precision / width, share * (stretches / len(steps)) ** 2))
        return cls(*map(np.array, zip(*units, strict=True)))

    def __len__(self) -> int:
        return len(self.share)

    def __call__(self, steps: Steps) -> np.ndarray:
        return np.exp(-_distances(steps.standard, self.centre, self.precision) / 2)

    def prior(self, member: int) -> Prior:
        return Prior(np.arange(len(self)), self.share, np.arange(len(self)) % 2)


def _distances(standard: np.ndarray, centre: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Squared, and multiplied out, so that no (steps, units, inputs) array is made."""
    weighted = precision * centre
    return np.maximum(np.square(standard) @ precision.T - 2 * standard @ weighted.T + (weighted * centre).sum(1), 0)
