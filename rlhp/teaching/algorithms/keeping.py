"""`reward.keep_task`: an expert takes on a style, for as long as it keeps its return on the environment's reward.

The agent is paid both rewards, with a Lagrange multiplier on the environment's. benchmarks/style.py holds the figures.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlhp.agents.builtin import BuiltInLearner
from rlhp.agents.evaluation import Policy, play_episodes
from rlhp.models.checkpoints import Checkpoint
from rlhp.parts import Parts
from rlhp.teaching.algorithms.pretraining import PretrainedPreferences
from rlhp.teaching.plan import chosen_steps
from rlhp.teaching.session import TrainingSession
from rlhp.types import Clip, RewardFunction, prefixed, quit_if_set, steps_of

WARM_UP = 0.1  # of the steps, in which only the critic learns
LEAST_SLACK = 0.05  # of the expert's return: the least that counts as a unit of error
AIM, LAST_MARGIN = (
    0.5,
    0.2,
)  # of the slack, above the least return. Other starts than those that are tried must pass too
FIRST_WEIGHT, WEIGHTS, GAIN = (
    1.0,
    (0.02, 50.0),
    0.4,
)  # the task's, beside 1 for the style; and a round's step in its log
# Where the agent has lost too much, these shares are tried: of a round's change, and at the end, of the whole run's.
OF_A_ROUND, OF_THE_RUN = (0.5, 0.0), (0.9, 0.8, 0.65, 0.5, 0.25, 0.0)
FEWEST_EPISODES = 3


class KeepingTask(PretrainedPreferences):
    def __init__(
        self,
        learner: BuiltInLearner,
        session: TrainingSession,
        parts: Parts,
        demonstrations: Sequence[Clip],
        *,
        expert: Policy | None,
    ) -> None:
        super().__init__(learner, session, parts, demonstrations, expert=expert)
        paid = [self._terms(clip)[:, -1].astype(float) for clip in demonstrations]
        self._returns, steps = np.array([one.sum() for one in paid]), np.concatenate(paid)
        self._unit = max(abs(steps.mean()), 0.1 * steps.std())
        self._goes_on = not (learner.collector.env_info.ends_early or any(one.terminated for one in demonstrations))
        self._weight, self._first, self._kept = FIRST_WEIGHT, self._actor(), self._actor()
        self._warm_until = ((session.config.queries.explore or 0) + WARM_UP) * chosen_steps(session.db, session.config)

    def _terms(self, clip: Clip) -> np.ndarray:
        assert clip.true_rewards is not None
        return np.column_stack([super()._terms(clip), clip.true_rewards])

    def _add_automatic_pairs(self) -> None:
        """They would teach the task, which the environment's reward holds."""

    def _rehearse(self) -> None:
        if self.learner.steps <= self._warm_until:
            self._set_actor(self._kept)

    def _pretrain(self) -> None:
        super()._pretrain()
        self.learner.policy.extractor.freeze_statistics()
        self._first = self._kept = self._actor()

    def _actor(self) -> list[Tensor]:
        return [one.detach().clone() for one in self.learner.policy.actor_parameters()]

    @torch.no_grad()
    def _set_actor(self, values: Sequence[Tensor]) -> None:
        for parameter, value in zip(self.learner.policy.actor_parameters(), values, strict=True):
            parameter.copy_(value)

    def _next_reward(self) -> RewardFunction:
        """Where episodes never end, it is centred on the expert's steps, to spare a far-sighted critic."""
        style, weight, unit, centre = super()._next_reward(), self._weight, self._unit, 0.0

        def pay(*steps: Any) -> np.ndarray:
            return (style(*steps) + weight * steps[-1][:, -1] / unit) / (1 + weight) - centre

        if self._goes_on:
            clip = self._demonstrations[0]
            centre = float(pay(*steps_of(clip, ())[:-1], self._terms(clip)).mean())
        return pay

    def train(self, *, until: int, budget: int) -> Iterator[None]:
        yield from super().train(until=until, budget=budget)
        if self.phase == "train" and self.learner.steps > self._warm_until:
            self._keep_task(is_last=self.learner.steps >= budget)

    def _keep_task(self, *, is_last: bool) -> None:
        """A round is judged from a few of the starts, in turn, and the last one from all."""
        everywhere, session = np.arange(len(self._returns)), self._session
        count = max(
            session.schedule(self.learner.rollout_steps).round_steps // len(self._demonstrations[0]), FEWEST_EPISODES
        )
        margin = self._margin(starts := np.roll(everywhere, count * session.rounds)[:count])
        self._weight = float(np.clip(self._weight * math.exp(GAIN * np.clip(AIM - margin, -1, 2)), *WEIGHTS))
        if margin < 0:
            self._back_off(self._kept, OF_A_ROUND, until=lambda: self._margin(starts) >= 0)
        if is_last and self._margin(everywhere) < LAST_MARGIN:
            self._back_off(self._first, OF_THE_RUN, until=lambda: self._margin(everywhere) >= LAST_MARGIN)
        self._kept = self._actor()

    def _back_off(self, earlier: Sequence[Tensor], shares: Sequence[float], *, until: Callable[[], bool]) -> None:
        trained = self._actor()
        for share in shares:
            self._set_actor([old.lerp(new, share) for old, new in zip(earlier, trained, strict=True)])
            if not share or until():
                return

    def _margin(self, starts: np.ndarray) -> float:
        """From some of the expert's own starts: 0 is the least return that will do, and 1 is usually the expert's."""
        collector, config, theirs = self.learner.collector, self._session.config, self._returns[starts]
        seeds, ours = (config.seed + starts).tolist(), []
        for episode in play_episodes(
            self.learner.policy, collector.env_factory, collector.env_info, seeds, deterministic=True, keep=False
        ):
            ours.append(sum(episode.true_rewards))
            quit_if_set(collector.stop)
        size, spare = max(abs(self._returns.mean()), 1e-9), 1 - (config.reward.keep_task or 1)
        return float((np.mean(ours) - theirs.mean()) / size + spare) / max(spare, LEAST_SLACK)

    def resume(self, saved: Checkpoint) -> None:
        super().resume(saved)
        own = saved.part("keeping")
        self._weight, self._kept = float(own["weight"]), self._actor()
        self._first = [own[str(at)].to(one) for at, one in enumerate(self._kept)]

    def state_dict(self) -> dict[str, Tensor]:
        own = {"weight": torch.tensor(self._weight)} | {str(at): one for at, one in enumerate(self._first)}
        return super().state_dict() | prefixed("keeping", own)
