"""The off-policy learner: SAC, on a replay buffer that is relabelled whenever the reward changes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import ConstantSchedule
from torch import Tensor

from rlhp.agents.builtin import BuiltInLearner, choose_device
from rlhp.agents.collector import Collector
from rlhp.agents.policies import policy_kwargs
from rlhp.agents.replay import RelabelledBuffer
from rlhp.agents.sac_policy import NormalizedSACPolicy
from rlhp.agents.sac_update import FastSAC
from rlhp.agents.state import optimizer_state, with_optimizer_state
from rlhp.agents.vec_env import through
from rlhp.agents.views import AgentView
from rlhp.config.derived import rollout_steps
from rlhp.config.schema import Config
from rlhp.envs.sizing import replay_steps
from rlhp.types import prefixed, tree_map, under

RANDOM_STEPS = 1000  # before the first update, where nothing was explored
STEPS_BETWEEN_UPDATES = 64
VALUE_SIZE = 10.0  # the value of a typical reward for ever: keeps the critics' targets alike for any reward
FIRST_ALPHA = 0.02


class SACLearner(BuiltInLearner):
    model: FastSAC
    replay: RelabelledBuffer

    def __init__(self, collector: Collector, config: Config, callback: Any) -> None:
        settings, view = config.sac, AgentView(*collector.env_info.spaces)
        self._train_freq, self._updates_per_step = (
            math.ceil(STEPS_BETWEEN_UPDATES / settings.n_envs),
            settings.updates_per_step,
        )
        device = choose_device("sac", settings, collector.env.observation_space)
        model = FastSAC(
            NormalizedSACPolicy,
            through(view, collector.env, device=device),
            learning_rate=settings.learning_rate,
            buffer_size=replay_steps(config, collector.env_info),
            learning_starts=min(RANDOM_STEPS, config.steps // 10),
            batch_size=settings.batch_size,
            tau=settings.tau,
            gamma=settings.gamma,
            ent_coef=FIRST_ALPHA,
            policy_kwargs=policy_kwargs(view, settings.net_arch),
            seed=collector.seed,
            device=device,
        )
        model.log_ent_coef = torch.tensor([math.log(FIRST_ALPHA)])  # tuned in `FastSAC`, without SB3's optimiser
        model.return_steps = settings.n_steps
        _in_single_precision(model.replay_buffer)
        super().__init__(collector, model, view, callback, settings)
        self.about, self.rollout_steps = {"agent": "sac"}, rollout_steps(config)

    @property
    def policy(self) -> NormalizedSACPolicy:
        return self.model.policy

    def _begin_training(self) -> None:
        super()._begin_training()
        self.collector.stagger()

    def _learn_rollout(self, *, until: int, budget: int) -> None:
        model = self.model
        model.lr_schedule = ConstantSchedule(self.learning_rate(budget))
        model.reward_scale = VALUE_SIZE * (1 - model.gamma) / (self.replay.reward_size() or 1)
        length = math.ceil(min(self.rollout_steps, until - self.steps) / model.n_envs)
        every = min(self._train_freq, length)  # SB3 only stops after an update, and the budget must not be overshot
        model.train_freq = TrainFreq(every, TrainFrequencyUnit.STEP)  # type: ignore[assignment]
        model.gradient_steps = round(every * model.n_envs * self._updates_per_step)
        steps = length // every * every * model.n_envs
        model.learn(steps, self.callback, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
        self._update_statistics()

    def _optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {"optimizer/actor": self.policy.actor.optimizer, "optimizer/critic": self.policy.critic.optimizer}

    def state_dict(self) -> dict[str, Tensor]:
        state = prefixed("policy", self.policy.state_dict()) | prefixed("replay", self.replay.state_dict())
        for name, optimizer in self._optimizers().items():
            state |= prefixed(name, optimizer_state(optimizer.state_dict()))
        return state | {"log_ent_coef": self.model.log_ent_coef}

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        self.policy.load_state_dict(under("policy", tensors))
        for name, optimizer in self._optimizers().items():
            optimizer.load_state_dict(with_optimizer_state(optimizer.state_dict(), under(name, tensors)))
        self.model.log_ent_coef.copy_(tensors["log_ent_coef"])
        self.replay.load_state_dict(under("replay", tensors))


def _in_single_precision(buffer: Any) -> None:
    """Neither the agent nor the reward reads more, and most simulators give double."""
    for name in ("observations", "next_observations"):
        halved = tree_map(
            lambda one: np.zeros(one.shape, np.float32) if one.dtype == float else one, getattr(buffer, name)
        )
        setattr(buffer, name, halved)
