"""The terms that a fit has chosen, as features of the reward."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlhp.rewards.families import Family
from rlhp.rewards.inputs import Steps
from rlhp.rewards.terms.grammar import Table, Term


@dataclass(frozen=True)
class Terms(Family):
    terms: Sequence[Term]
    bounds: np.ndarray  # (2, terms): no step is paid for a value that is far beyond those that were labelled
    observed: int

    @classmethod
    def bounded(cls, terms: Sequence[Term], labelled: np.ndarray, *, observed: int) -> "Terms":
        """Each may go as far again as its range over the `labelled` steps."""
        table = Table(labelled, observed)
        low, high = (
            np.array([(one.min(), one.max()) for one in (term.values(table) for term in terms)]).reshape(-1, 2).T
        )
        return cls(terms, np.array([2 * low - high, 2 * high - low], np.float32), observed)

    def __len__(self) -> int:
        return len(self.terms)

    @property
    def centred(self) -> np.ndarray:
        return np.array([not term.progress for term in self.terms], bool)

    def __call__(self, steps: Steps) -> np.ndarray:
        table, values = Table(steps.raw, self.observed), np.empty((len(self), len(steps.raw)), steps.raw.dtype)
        for row, term in enumerate(self.terms):
            values[row] = term.values(table)
        return np.minimum(np.maximum(values.T, self.bounds[0]), self.bounds[1])

    def only(self, chosen: np.ndarray) -> "Terms":
        return Terms([self.terms[at] for at in chosen], self.bounds[:, chosen], self.observed)
