"""Stable-Baselines3's SAC, with an update that suits a CPU. docs/method.md has the reasons."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN
from torch import Tensor

from rlhp.agents.backprop import Layer, Pass, gradients_of, weights_of
from rlhp.agents.sac_policy import NormalizedSACPolicy
from rlhp.types import tree_map

RECENT_SHARE, RECENT_STEPS = 0.25, 12_000  # of a batch, and the newest steps that those come from
ACTOR_EVERY = 2  # of the critics' updates
BATCHES_AT_ONCE = 16  # that are drawn and standardised together
ALPHA_RATE = 3e-3  # the most that the entropy coefficient's log moves in an update
GAUSSIAN_ENTROPY = math.log(2 * math.pi * math.e) / 2


@dataclass(frozen=True)
class Batch:
    observations: Any
    actions: Tensor
    returns: Tensor  # (steps, 1): of up to `n_steps` rewards
    later_observations: Any  # after those
    discounts: Tensor  # (steps, 1): of the value from there on, which is 0 after a termination


def n_step_batch(buffer: Any, rows: np.ndarray, envs: np.ndarray, *, gamma: float, n_steps: int) -> Batch:
    """From one of SB3's buffers. A return stops at an episode's end, and at the newest row."""
    ahead, env = (rows[:, None] + np.arange(n_steps)) % buffer.buffer_size, envs[:, None]
    stops = (buffer.dones[ahead, env] + buffer.timeouts[ahead, env] > 0) | (
        (ahead + 1) % buffer.buffer_size == buffer.pos
    )
    stops[:, -1] = True
    count = stops.argmax(1) + 1
    last = (rows + count - 1) % buffer.buffer_size
    weights = gamma ** np.arange(n_steps) * (np.arange(n_steps) < count[:, None])
    returns = (weights * buffer.rewards[ahead, env]).sum(1)
    discounts = gamma**count * (1 - buffer.dones[last, envs] * (1 - buffer.timeouts[last, envs]))

    def tensor(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(buffer.device, torch.float32)

    return Batch(
        tree_map(lambda array: tensor(array[rows, envs]), buffer.observations),
        tensor(buffer.actions[rows, envs]),
        tensor(returns[:, None]),
        tree_map(lambda array: tensor(array[last, envs]), buffer.next_observations),
        tensor(discounts[:, None]),
    )


class Networks:
    """The policy's weights as `Pass` takes them, and where their gradients go."""

    def __init__(self, policy: NormalizedSACPolicy) -> None:
        networks = policy.actor_layers(), policy.critic.layers(), policy.critic_target.layers()
        self.actor, self.critic, self.target = map(weights_of, networks)
        self.actor_gradients, self.critic_gradients = map(gradients_of, networks[:2])

    def critic_backward(self, features: Tensor, actions: Tensor, targets: Tensor) -> tuple[Pass, Tensor]:
        """Write the gradients of half of each critic's mean squared error."""
        fitting = _critics_pass(self.critic, torch.cat([features, actions], 1))
        return fitting, fitting.backward([(fitting.outputs[0] - targets) / len(targets)], self.critic_gradients)

    def move_targets(self, tau: float) -> None:
        for old, new in zip(itertools.chain(*self.target), itertools.chain(*self.critic), strict=True):
            old.lerp_(new, tau)


class Lookahead:
    """Sampled actions. The critics' targets and the actor's gradient both come from this one pass of the actor."""

    def __init__(self, networks: Networks, features: Tensor, noise: Tensor) -> None:
        self._networks, actor = networks, networks.actor
        self._acting = Pass(actor[:-2], actor[-2:], features, layer_norm=False)
        mean, log_std = (output[0] for output in self._acting.outputs)
        self._log_std = log_std.clamp_(LOG_STD_MIN, LOG_STD_MAX)
        self._shift = noise * log_std.exp()
        self._actions = (mean + self._shift).tanh_()
        self._inputs = torch.cat([features, self._actions], 1)

    def target_value(self) -> Tensor:
        return _critics_pass(self._networks.target, self._inputs).outputs[0].mean(0)

    def actor_backward(self, alpha: float) -> float:
        """Write the gradients of the mean of `alpha * log_prob - value`. Returns the entropy for each action."""
        actions, judging = self._actions, _critics_pass(self._networks.critic, self._inputs)
        slopes = judging.backward([torch.full_like(values := judging.outputs[0], -1 / values.numel())])
        by_action = judging.input_slopes(slopes, slice(-actions.shape[1], None))
        each, squash = alpha / len(actions), 1 + 1e-6 - actions.square()
        by_mean = by_action.mul_(squash).add_(actions, alpha=2 * each)
        self._acting.backward([by_mean[None], (by_mean * self._shift - each)[None]], self._networks.actor_gradients)
        return float((self._log_std + squash.log()).mean()) + GAUSSIAN_ENTROPY


def _critics_pass(layers: Sequence[Layer], inputs: Tensor) -> Pass:
    return Pass(layers[:-1], layers[-1:], inputs, layer_norm=True)


class FastSAC(SAC):
    policy: NormalizedSACPolicy
    log_ent_coef: Tensor
    reward_scale = 1.0
    return_steps = 1  # SB3's own `n_steps` takes no Dict

    def _sample(self, size: int) -> Batch:
        buffer: Any = self.replay_buffer
        recent = min(RECENT_STEPS // buffer.n_envs + 1, buffer.size())
        reach = np.where(np.random.random(size) < RECENT_SHARE, recent, buffer.size())
        rows = (buffer.pos - 1 - np.random.randint(reach)) % buffer.buffer_size
        envs = np.random.randint(buffer.n_envs, size=size)
        return n_step_batch(buffer, rows, envs, gamma=self.gamma, n_steps=self.return_steps)

    def _features(self, observations: Any) -> Tensor:
        return self.policy.extractor(preprocess_obs(observations, self.observation_space, normalize_images=False))

    @torch.no_grad()
    def _sample_action(self, learning_starts: int, action_noise: Any = None, n_envs: int = 1) -> tuple[Any, Any]:
        """In the environment's units, and scaled. SB3's goes through `predict`, which takes raw observations."""
        actor: Any = self.policy.actor
        space = self.policy.action_space
        if self.num_timesteps < learning_starts:
            scaled = np.random.uniform(-1, 1, (n_envs, *space.shape)).astype(np.float32)
        else:
            units = actor.latent_pi(self._features(obs_as_tensor(self._last_obs, self.device)))  # type: ignore[arg-type]
            mean, std = actor.mu(units), actor.log_std(units).clamp_(LOG_STD_MIN, LOG_STD_MAX).exp_()
            scaled = mean.addcmul_(std, torch.randn_like(std)).tanh_().cpu().numpy().reshape(n_envs, *space.shape)
        return self.policy.unscale_action(scaled).clip(space.low, space.high), scaled

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        self._update_learning_rate([self.policy.actor.optimizer, self.policy.critic.optimizer])
        networks = Networks(self.policy)
        together = 1 if len(self.policy.extractor.cnns) else BATCHES_AT_ONCE  # a CNN's features change with each
        for first in range(0, gradient_steps, together):
            batch = self._sample(min(together, gradient_steps - first) * batch_size)
            features = self._features(batch.observations)
            with torch.no_grad():
                later, returns = self._features(batch.later_observations), self.reward_scale * batch.returns
            columns = batch.actions, returns, batch.discounts, later, torch.randn_like(batch.actions)
            for one in zip(*(column.split(batch_size) for column in (features, *columns)), strict=True):
                self._update(networks, *one)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/ent_coef", math.exp(self.log_ent_coef))

    @torch.no_grad()
    def _update(
        self,
        networks: Networks,
        features: Tensor,
        actions: Tensor,
        returns: Tensor,
        discounts: Tensor,
        later: Tensor,
        noise: Tensor,
    ) -> None:
        ahead = Lookahead(networks, later, noise)
        targets = torch.addcmul(returns, discounts, ahead.target_value())
        fitting, slopes = networks.critic_backward(features, actions, targets)
        self.policy.critic.optimizer.step()
        self._n_updates += 1
        if self._n_updates % ACTOR_EVERY:
            return
        if features.requires_grad:  # SB3 gives a shared extractor to the actor's optimiser
            self.policy.extractor.zero_grad()
            features.backward(fitting.input_slopes(slopes, slice(features.shape[1])))
        entropy = ahead.actor_backward(math.exp(self.log_ent_coef))
        self.policy.actor.optimizer.step()
        lacking = float(self.target_entropy) / actions.shape[1] - entropy
        self.log_ent_coef += ALPHA_RATE * min(max(2 * lacking, -1), 1)
        networks.move_targets(self.tau)
