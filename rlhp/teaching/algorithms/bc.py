"""Behavioural cloning: fit the policy to demonstrated actions."""

from collections.abc import Iterator, Sequence

import numpy as np
from stable_baselines3.common.utils import update_learning_rate

from rlhp.agents.cloning import BATCH, BCTrainer
from rlhp.agents.ppo import PPOLearner
from rlhp.teaching.algorithms.base import Algorithm
from rlhp.types import Clip


class BC(Algorithm):
    """BC needs no reward and no practice. A step is one demonstrated step, drawn and trained on."""

    learner: PPOLearner
    phase = "clone"

    def __init__(self, learner: PPOLearner, clips: Sequence[Clip], *, seed: int) -> None:
        super().__init__(learner)
        self._trainer = BCTrainer(learner.policy, clips, np.random.default_rng([seed, learner.steps]))

    def start(self) -> None:
        self._trainer.update_statistics()

    def train(self, *, until: int, budget: int) -> Iterator[None]:
        learner, optimizer = self.learner, self.learner.policy.optimizer
        update_learning_rate(optimizer, 2 * learner.learning_rate(budget))
        while (size := min(BATCH, until - learner.steps)) > 0:
            self._trainer.step(optimizer, size)
            learner.collector.counter.count += size
        self._trainer.match_noise()
        learner.require_finite()
        yield
