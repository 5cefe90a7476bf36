"""Radial basis units on marked stretches. Random Fourier features are too smooth to tell a short stretch from the steps
beside it, so the default reward gains these where there are marks. docs/method.md has their equations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

NARROWEST = 0.15  # standard deviations
REACH = 0.05  # a unit has fallen to 1/e² no sooner than at this share of the labelled steps
ONE_MARK_SHARE = 0.25  # of the prior variance, beside a unit on all the marks of one verdict
MOST_STRETCHES = 32  # the newest, that have units of their own


@dataclass(frozen=True)
class LocalUnits:
    centre: Tensor  # (units, inputs)
    precision: Tensor  # (units, inputs)
    head: Tensor  # (members, units)
    draws: Tensor  # (members, units, samples)

    @classmethod
    def of(cls, state: Mapping[str, Tensor]) -> Self | None:
        return cls(**state) if state else None

    def __call__(self, standard: Tensor) -> Tensor:
        return activations(standard, self.centre, self.precision)


def activations(standard: Tensor, centre: Tensor, precision: Tensor) -> Tensor:
    """(steps, units), from standardised inputs."""
    return (-_distances(standard, centre, precision) / 2).exp()


def _distances(standard: Tensor, centre: Tensor, precision: Tensor) -> Tensor:
    """Squared, and multiplied out, so that no (steps, units, inputs) tensor is made."""
    weighted = (precision * centre).to(standard.dtype)
    squares = standard.square() @ precision.T.to(standard.dtype)
    return (squares - 2 * standard @ weighted.T + (weighted * centre).sum(1)).clamp(min=0)


def place(
    marked: Sequence[tuple[Tensor, bool]], labelled: Tensor, *, observed: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The centre, precision, prior variance and group of each unit, from standardised steps and each one's verdict.

    A stretch may be about where the agent is, or about how it moves, so it gets a unit on each. A unit is narrow in
    the inputs in which its steps are alike, and blind to those in which they vary as much as any steps do.
    """
    pools = ([steps for steps, good in marked if good == verdict] for verdict in (True, False))
    sets = [(torch.cat(pool), len(pool), 1.0) for pool in pools if pool]
    sets += [(steps, 1, ONE_MARK_SHARE) for steps, _ in marked[-MOST_STRETCHES:]]
    where = torch.arange(labelled.shape[1]) < observed
    units = []
    for steps, stretches, share in sets:
        variance, centre = torch.var_mean(steps, dim=0, correction=0)
        for group, inputs in enumerate((where, ~where)):
            precision = (1 / (variance + NARROWEST**2) - 1).clamp(min=0) * inputs
            own, others = (_distances(some, centre[None], precision[None]) for some in (steps, labelled))
            width = max(1.0, float(own.mean()), float(others.quantile(REACH)) / 4)
            units.append((centre, precision / width, share * (stretches / len(steps)) ** 2, group))
    centres, precisions, prior, groups = zip(*units, strict=True)
    return torch.stack(centres), torch.stack(precisions), torch.tensor(prior), torch.tensor(groups)
