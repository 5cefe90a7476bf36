"""The default learner: PPO with its input statistics inside the policy, and schedules over the whole run."""

import math
from collections.abc import Mapping
from typing import Any

from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.utils import ConstantSchedule
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from rlhp.agents.builtin import BuiltInLearner, choose_device
from rlhp.agents.collector import Collector
from rlhp.agents.policies import NormalizedPolicy, policy_kwargs
from rlhp.agents.ppo_update import FastPPO
from rlhp.agents.state import optimizer_state, with_optimizer_state
from rlhp.agents.vec_env import TrueReward, through
from rlhp.agents.views import AgentView
from rlhp.config.schema import PpoSettings
from rlhp.types import prefixed, under

VALUE_SIZE = 3.0  # the value of a typical reward for ever: keeps the critic's targets alike at any discount
LONGEST_HORIZON = 250  # steps that it is scaled for. A smaller reward would drown in the critic's errors
FALLING_SHARE = 0.3  # where labels change the reward
SHRINKING, SMALLEST_SHRINK = 4.0, 0.85  # of the policy's last layer: its rate over a whole run, and one round's factor
FRESH_START = 0.1  # the factor, where it is another reward altogether


def make_ppo(env: VecEnv, view: AgentView, settings: PpoSettings, *, seed: int) -> PPO:
    device = choose_device("ppo", settings, env.observation_space)
    return FastPPO(
        NormalizedPolicy,
        through(view, env, device=device),
        learning_rate=settings.learning_rate,
        n_steps=settings.n_steps,
        batch_size=min(settings.batch_size, settings.n_steps * settings.n_envs),
        n_epochs=settings.n_epochs,
        gamma=settings.gamma or 0.99,
        gae_lambda=settings.gae_lambda,
        clip_range=settings.clip_range,
        ent_coef=settings.ent_coef,
        target_kl=settings.target_kl,
        policy_kwargs=policy_kwargs(view, settings.net_arch, settings.activation)
        | {"log_std_init": settings.log_std_init},
        seed=seed,
        device=device,
    )


class PPOLearner(BuiltInLearner):
    model: PPO

    def __init__(
        self, collector: Collector, settings: PpoSettings, callback: Any, *, noise_shift: float, preprocess: bool
    ) -> None:
        """`noise_shift` is how far `log_std_init` has been moved since the agent was saved."""
        view = AgentView(*collector.env_info.spaces, preprocess=preprocess)
        super().__init__(
            collector, make_ppo(collector.env, view, settings, seed=collector.seed), view, callback, settings
        )
        self.about = {"preprocess": preprocess}
        self.rollout_steps = settings.n_envs * settings.n_steps
        self._settings, self._noise_shift = settings, noise_shift
        collector.env.reward_scale = VALUE_SIZE * max(1 - self.model.gamma, 1 / LONGEST_HORIZON)

    @property
    def policy(self) -> NormalizedPolicy:
        assert isinstance(self.model.policy, NormalizedPolicy)
        return self.model.policy

    def use_true_reward(self) -> None:
        self.collector.env.reward = TrueReward(normalise=True)

    def _begin_training(self) -> None:
        super()._begin_training()
        if self._settings.stagger:
            self.collector.stagger()

    def _learn_rollout(self, *, until: int, budget: int) -> None:
        model, settings = self.model, self._settings
        length = min(settings.n_steps, math.ceil((until - self.steps) / settings.n_envs))
        model.n_steps = model.rollout_buffer.buffer_size = length
        # SB3's own schedules would fall to zero within each call to learn().
        model.lr_schedule = ConstantSchedule(self.learning_rate(budget))
        model.learn(length * settings.n_envs, self.callback, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
        self._update_statistics()

    def expect_changes(self) -> None:
        self.falling_share = FALLING_SHARE

    def loosen(self, share: float, *, afresh: bool) -> None:
        """The reward has changed, after this share of the run's steps on the last one.

        PPO only tries what is near its habits, and one that pushes at a wall would never find out.
        """
        self.policy.shrink(FRESH_START if afresh else max(math.exp(-SHRINKING * share), SMALLEST_SHRINK))

    def rewind(self, *, steps: int, share: float) -> None:
        """benchmarks/going_on.py holds both remedies."""
        if not self._settings.rewind:
            return
        super().rewind(steps=steps, share=share)
        if share:
            self.policy.shrink(1 - share**2)

    def state_dict(self) -> dict[str, Tensor]:
        optimizer = optimizer_state(self.policy.optimizer.state_dict())
        return prefixed("policy", self.policy.state_dict()) | prefixed("optimizer", optimizer)

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        self.policy.load_state_dict(under("policy", tensors))
        if isinstance(self.policy.action_space, spaces.Box):
            self.policy.log_std.data += self._noise_shift
        optimizer = self.policy.optimizer
        optimizer.load_state_dict(with_optimizer_state(optimizer.state_dict(), under("optimizer", tensors)))
