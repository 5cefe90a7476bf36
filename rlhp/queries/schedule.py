"""How the budgets are spent: equal rounds of steps, with the labels early."""

import math
from dataclasses import dataclass

FIRST_SHARE = 0.15  # of the labels, before any training
FIRST_AT_LEAST = 4
MOST_FIRST_SHARE, MOST_FIRST = 0.5, 60  # where the first labels do not make sense yet
FEWEST_MORE, MORE_SHARE = 3, 1 / 6  # between two looks at whether they do
LABELING_ENDS = 0.8  # of the steps; the rest lets the agent settle on the final reward
FRONT_LOADING = 1.0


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
    first: int = 0  # the labels that are due before any training, where that is more than usual

    @property
    def round_steps(self) -> int:
        """A whole number of the agent's rollouts."""
        return max(round((self.steps - self.from_steps) / self.rounds / self.rollout), 1) * self.rollout

    def more_first(self, labels: int) -> int | None:
        """The next value of `first` with this many labels in, unless the rest must be kept for later."""
        most = int(min(MOST_FIRST_SHARE * self.labels, MOST_FIRST))
        return min(labels + max(FEWEST_MORE, int(MORE_SHARE * labels)), most) if labels < most else None

    def labels_due(self, steps: int) -> int:
        """The labels that must be in before training goes on from `steps`."""
        left = self.labels - self.from_labels
        if left <= 0 or steps + self.round_steps >= self.steps:
            return self.labels
        ends, power = (LABELING_ENDS, FRONT_LOADING) if self.front_load else (1, 1)
        share = max(steps - self.from_steps, 0) / (ends * (self.steps - self.from_steps))
        first = min(max(FIRST_SHARE * left, FIRST_AT_LEAST, self.first - self.from_labels), left)
        later = (left - first) * (1 - (1 - min(share, 1)) ** power)
        return self.from_labels + min(math.ceil(first + later), left)
