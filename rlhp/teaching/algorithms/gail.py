"""GAIL: the reward is a discriminator's log-odds that a step is the demonstrator's, not the agent's.

The discriminator is the same network as a preference reward, so it is saved, exported and loaded alike.
"""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rlhp.agents.learner import Learner
from rlhp.agents.vec_env import Transition
from rlhp.config.schema import Config
from rlhp.rewards.random_features import RandomFeatures
from rlhp.rewards.weights import SAMPLES, Ensemble, centre_of
from rlhp.teaching.algorithms.base import Algorithm
from rlhp.types import Clip, prefixed

ROWS = 1024  # of each side, in one fit
MEMORY = 8  # rollouts. Against the newest alone, the agent and the discriminator chase each other in circles
# Times each family's shares of the prior. With no features of endings, the constant stands for those too.
VARIANCES = {"constant": 16.0, "linear": 1.0, "cosines": 1.0}
RARE = 0.02  # added to each share of time, so that one which was never seen is not taken as impossible


class GAIL(Algorithm):
    def __init__(self, learner: Learner, config: Config, demonstrations: Sequence[Clip]) -> None:
        super().__init__(learner)
        env_info = learner.collector.env_info
        self._net = RandomFeatures(env_info.spaces, config.reward, seed=config.seed)
        self._members, self._limit = config.reward.members, env_info.episode_steps
        self._demonstrations = np.concatenate([self._net.encode(clip) for clip in demonstrations])
        self._demonstrated_endings = _share_ended([(len(one), one.terminated) for one in demonstrations], self._limit)
        self._tried: deque[np.ndarray] = deque(maxlen=MEMORY)
        self._fresh: list[np.ndarray] = []
        self._random = torch.Generator().manual_seed(config.seed + learner.steps)
        learner.collector.env.listeners.append(self._keep)

    def _keep(self, step: Transition) -> None:
        self._fresh.append(
            self._net.encoder.steps(step.observations, step.actions, step.next_observations, step.dones, step.terms)
        )

    def before_round(self) -> None:
        if not self._tried:
            self._fresh += map(self._net.encode, self.learner.clips(32))
            self.after_rollout()

    def state_dict(self) -> dict[str, Tensor]:
        return prefixed("reward", self._net.state_dict())

    def _sample(self, steps: np.ndarray) -> np.ndarray:
        return steps[torch.randint(len(steps), (ROWS,), generator=self._random).numpy()]

    def after_rollout(self) -> None:
        self._tried.append(np.concatenate(self._fresh))
        self._fresh.clear()
        shown, tried = self._sample(self._demonstrations), self._sample(np.concatenate(self._tried))
        features = self._net.fixed_features([shown, tried])
        values = features.of_steps(np.concatenate([shown, tried]))
        centre = centre_of(features, values)
        priors = [features.prior(member, VARIANCES) for member in range(self._members)]
        ensemble = Ensemble(values - centre, priors, (torch.arange(2 * ROWS) < ROWS).double(), mistake_rate=0)
        for _ in range(2):
            ensemble.posterior.solve(ensemble.variance)
        each = list(range(self._members))
        weights = ensemble.weights(centre, paying=each, sampled=each * (SAMPLES // len(each) or 1), seed=0)
        weights.head[features.places["constant"]] += (
            self._worth_of_going_on() - (values[ROWS:] - centre).mean(0) @ weights.head
        )
        self._net.take(features, weights, [tried])
        self.learner.set_reward(self._net.reward_function())

    def _worth_of_going_on(self) -> float:
        """The mean reward of the agent's own steps, which decides whether it wants an episode to end.

        An ended episode counts as resting in one more state until the time limit (Kostrikov et al. 2019), and
        that state pays 0. So going on pays only while the agent ends sooner than the demonstrations do, costs
        only while it ends later, and is worth nothing when they match.
        """
        ended = _share_ended(self.learner.collector.buffer.endings, self._limit)
        return _log_odds(ended) - _log_odds(self._demonstrated_endings)


def _share_ended(endings: Sequence[tuple[int, bool]], limit: int) -> float:
    return sum(max(1 - length / limit, 0) for length, terminated in endings if terminated) / max(len(endings), 1)


def _log_odds(share: float) -> float:
    return math.log((share + RARE) / (1 - share + RARE))
