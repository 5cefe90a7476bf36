"""What every RL algorithm does for the loop."""

import abc
from collections.abc import Iterator, Mapping
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from torch import Tensor

from rlhp.agents.callbacks import CallbackAdapter
from rlhp.agents.collector import Collector
from rlhp.agents.evaluation import Policy
from rlhp.agents.replay import RelabelledBuffer
from rlhp.agents.vec_env import DIVERGED, Mode, Transition, TrueReward
from rlhp.agents.views import AgentView
from rlhp.envs.recording import Episode
from rlhp.errors import RlhpError
from rlhp.types import Clip, RewardFunction


class Learner(abc.ABC):
    """A Stable-Baselines3 algorithm on the collector's environments, trained a little at a time."""

    rollout_steps: int  # between two yields of `learn`

    def __init__(self, collector: Collector, model: BaseAlgorithm, view: AgentView, callback: Any) -> None:
        self.collector, self.model = collector, model
        self.about: dict[str, Any] = {}  # what a checkpoint must say for the policy to be built again
        self.callback = CallbackAdapter(model, callback, collector.counter, collector.stop)
        self.replay = (
            RelabelledBuffer(model, view, collector.env.term_count) if isinstance(model, OffPolicyAlgorithm) else None
        )
        collector.env.listeners.append(self._keep_explored)

    def _keep_explored(self, step: Transition) -> None:
        if self.replay and self.collector.env.mode in (Mode.EXPLORE, Mode.DETOUR):
            self.replay.add(step)
        elif self.replay:
            self.replay.note_terms(step)

    @property
    def steps(self) -> int:
        return self.collector.counter.count

    @property
    @abc.abstractmethod
    def policy(self) -> Policy:
        """It takes the environment's own observations."""

    def set_reward(self, reward: RewardFunction) -> None:
        """Train on `reward` from now on. It pays about 1 a step, give or take."""
        self.collector.env.reward = reward
        if self.replay:
            self.replay.relabel(reward)

    def use_true_reward(self) -> None:
        """Only an expert's training may ask for this."""
        self.collector.env.reward = TrueReward(normalise=False)

    def explore(self, steps: int) -> None:
        """Spend `steps` on varied random behaviour."""
        if self.replay and self.collector.env.mode is not Mode.EXPLORE:
            self.replay.cut()
        for seen in self.collector.explore(steps):
            self.callback.on_explored_step(seen)

    def learn(self, *, until: int, budget: int) -> Iterator[None]:
        """Train until the step count is `until`, yielding after each rollout."""
        if self.collector.env.mode not in (Mode.TRAIN, Mode.DETOUR):
            self._begin_training()
        while self.steps < until:
            self.model.num_timesteps = self.steps
            self._learn_rollout(until=until, budget=budget)
            self.require_finite()
            yield

    def _begin_training(self) -> None:
        if self.replay:
            self.replay.cut()
        self.collector.begin_training()
        self._reset()

    def _reset(self) -> None:
        """The next rollout begins by resetting the vector environment."""
        assert self.model.env
        self.model.set_env(self.model.env, force_reset=True)

    @abc.abstractmethod
    def _learn_rollout(self, *, until: int, budget: int) -> None: ...

    def expect_changes(self) -> None:  # noqa: B027
        """The reward will keep changing for most of the run."""

    @abc.abstractmethod
    def rewind(self, *, steps: int, share: float) -> None:
        """Make a settled agent move again: the budget has grown by `steps`, and `share` of the labels are new."""

    def require_finite(self) -> None:
        """Before a broken policy can be saved, or its actions be blamed on the environment."""
        if not all(tensor.isfinite().all() for tensor in self.model.policy.state_dict().values()):
            raise RlhpError(DIVERGED)

    def clips(self, count: int) -> list[Clip]:
        return self.collector.clips(count, self.policy)

    def play(self, *, deterministic: bool, steps: int, seed: int | None = None) -> Episode:
        return self.collector.play(self.policy, deterministic=deterministic, steps=steps, seed=seed)

    @abc.abstractmethod
    def state_dict(self) -> dict[str, Tensor]:
        """All that training goes on from. The policy's tensors are under `policy/`."""

    @abc.abstractmethod
    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None: ...
