"""What the loop asks of an algorithm."""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

from torch import Tensor

from rlhp.agents.learner import Learner
from rlhp.models.checkpoints import Checkpoint
from rlhp.storage.labels import Preference

# What the agent is doing: trying out the environment, cloning episodes, or training on a reward.
Phase: TypeAlias = Literal["explore", "clone", "train"]


class Algorithm:
    """An algorithm overrides the steps that it needs."""

    phase: Phase = "train"  # saved with each round

    def __init__(self, learner: Learner) -> None:
        self.learner = learner

    def start(self) -> None:
        """Called once in a run's life, before its first round."""

    def resume(self, saved: Checkpoint) -> None:
        """Called in place of `start`, once the run has a round."""
        self.phase = saved.about["phase"]

    def before_round(self) -> None:
        """Bring the learner's reward up to date, and settle the round's phase."""

    def train(self, *, until: int, budget: int) -> Iterator[None]:
        """Go on until the step count is `until`, yielding now and then."""
        return self.learner.learn(until=until, budget=budget)

    def after_rollout(self) -> None:
        """The policy has changed."""

    def needs_new_round(self) -> bool:
        """Whether someone is waiting to see a change take effect, so that this round should end here."""
        return False

    def after_showcase(self, clip_id: int | None) -> None:
        """A round that people may look at has been saved."""

    @property
    def about(self) -> dict[str, Any]:
        """What a checkpoint must say, beside the tensors."""
        return {"phase": self.phase}

    def fitted_on(self) -> list[Preference]:
        """The labels behind the reward."""
        return []

    def marked(self) -> list[int]:
        """The marks behind it."""
        return []

    def state_dict(self) -> dict[str, Tensor]:
        """Saved with each round. A reward model's tensors are under `reward/`."""
        return {}
