"""What PPO and SAC share: input statistics inside the policy, and a learning rate that falls over the whole run."""

import abc
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from rlhp.agents.collector import Collector
from rlhp.agents.learner import Learner
from rlhp.agents.policies import NormalizedPolicy, policy_inputs
from rlhp.agents.sac_policy import NormalizedSACPolicy
from rlhp.agents.views import AgentView
from rlhp.config.schema import PpoSettings, SacSettings
from rlhp.envs.spaces import Space, images_in
from rlhp.errors import InputError

LARGE_LAYER = 512
LAST_RATE = 0.05  # of the first learning rate
BuiltInPolicy = NormalizedPolicy | NormalizedSACPolicy


def choose_device(section: str, settings: PpoSettings | SacSettings, observations: Space) -> str:
    """A small network is faster on the CPU than on a GPU that must be fed a step at a time."""
    if settings.device == "auto":
        large = images_in(observations) or max(settings.net_arch) >= LARGE_LAYER
        return "cuda" if large and torch.cuda.is_available() else "cpu"
    kind, _, index = settings.device.partition(":")
    if kind != "cpu" and int(index or 0) >= getattr(torch, kind).device_count():
        key = f"{section}.device"
        raise InputError(f"{key} is {settings.device}, but torch finds no such device. Use: --set {key}=cpu")
    return settings.device


class BuiltInLearner(Learner):
    falling_share = 1.0  # of the steps, the last, over which the learning rate falls

    def __init__(
        self,
        collector: Collector,
        model: BaseAlgorithm,
        view: AgentView,
        callback: Any,
        settings: PpoSettings | SacSettings,
    ) -> None:
        super().__init__(collector, model, view, callback)
        self._first_rate, self._rewound_by = settings.learning_rate, 0
        self._seen: list[np.ndarray] = []  # observations that the statistics have yet to take in
        flatten = policy_inputs(collector.env.observation_space)
        collector.env.listeners.append(lambda step: self._seen.append(flatten(step.observations)))

    @property
    @abc.abstractmethod
    def policy(self) -> BuiltInPolicy: ...

    def explore(self, steps: int) -> None:
        super().explore(steps)
        self._update_statistics()

    def detour(self) -> None:
        """Spend `collector.detour_steps` on what lies beside the agent's habits. It must be in training."""
        for seen in self.collector.detour(self.policy):
            self.callback.on_explored_step(seen)
        self._reset()

    def _update_statistics(self) -> None:
        """Between rollouts only, so that PPO's update sees the policy that acted."""
        if self._seen:
            self.policy.update_statistics(np.concatenate(self._seen))
            self._seen.clear()

    def learning_rate(self, budget: int) -> float:
        progress = max(self.steps - self._rewound_by, 0) / max(budget - self._rewound_by, 1)
        return self._first_rate * min(max((1 - progress) / self.falling_share, LAST_RATE), 1)

    def rewind(self, *, steps: int, share: float) -> None:
        self._rewound_by = steps
