"""How the budgets are spent: equal rounds of steps, with the labels early."""

import math
from dataclasses import dataclass

FIRST_SHARE = 0.15  # of the labels, before any training
FIRST_FOR_TERMS = 15  # or half of them. On fewer, the agent learns a wrong guess and then shows nothing else
FIRST_AT_LEAST = 4
LABELING_ENDS = 0.8  # of the steps; the rest lets the agent settle on the final reward


@dataclass(frozen=True)
class Schedule:
    """Spends what is left of the budgets, from the point at which they were last set."""

    labels: int
    steps: int
    rounds: int
    rollout: int
    from_labels: int = 0
    from_steps: int = 0
    front_load: bool = True

    @property
    def round_steps(self) -> int:
        """A whole number of the agent's rollouts."""
        return max(round((self.steps - self.from_steps) / self.rounds / self.rollout), 1) * self.rollout

    def labels_due(self, steps: int) -> int:
        """The labels that must be in before training goes on from `steps`."""
        left = self.labels - self.from_labels
        if left <= 0 or steps + self.round_steps >= self.steps:
            return self.labels
        span = (LABELING_ENDS if self.front_load else 1) * (self.steps - self.from_steps)
        first = min(max(FIRST_SHARE * left, min(FIRST_FOR_TERMS, left / 2), FIRST_AT_LEAST), left)
        later = (left - first) * max(steps - self.from_steps, 0) / span
        return self.from_labels + min(math.ceil(first + later), left)
