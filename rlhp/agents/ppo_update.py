"""Stable-Baselines3's PPO update, with its gradients written out for the usual case. The result is the same."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.utils import explained_variance
from torch import Tensor

from rlhp.agents.backprop import Pass, gradients_of, weights_of
from rlhp.agents.policies import LOG_ROOT_TAU, NormalizedPolicy


class Gaussian:
    """The log probabilities of continuous actions, the mean entropy, and the slopes of both."""

    def __init__(self, policy: NormalizedPolicy, drive: Tensor, actions: Tensor) -> None:
        self._policy, self._inverse_std = policy, (-policy.log_std).exp_()
        self._noise = (actions - torch.addcmul(policy.middle, policy.half_range, drive)).mul_(self._inverse_std)
        self._squares, each = self._noise.square(), len(policy.log_std)
        constant = float(policy.log_std.sum()) + each * LOG_ROOT_TAU
        self.log_prob, self.entropy = self._squares.sum(1).mul_(-0.5).sub_(constant), constant + each / 2

    def backward(self, by_log_prob: Tensor, by_entropy: float) -> Tensor:
        torch.add(by_log_prob @ (self._squares - 1), by_entropy, out=self._policy.log_std.grad)
        return self._noise.mul_(by_log_prob[:, None]).mul_(self._inverse_std * self._policy.half_range)


class Categorical:
    """The same, for one discrete action."""

    def __init__(self, policy: NormalizedPolicy, logits: Tensor, actions: Tensor) -> None:
        self._logs, self._actions = logits.log_softmax(1), actions.long()
        self._chances = self._logs.exp()
        self._negentropies = (self._chances * self._logs).sum(1, keepdim=True)
        self.log_prob, self.entropy = self._logs.gather(1, self._actions)[:, 0], -float(self._negentropies.mean())

    def backward(self, by_log_prob: Tensor, by_entropy: float) -> Tensor:
        weights = by_log_prob[:, None]
        if by_entropy:
            weights = weights + by_entropy / len(weights) * (self._logs - self._negentropies)
        return (self._chances * -weights).scatter_add_(1, self._actions, by_log_prob[:, None])


class FastPPO(PPO):
    policy: NormalizedPolicy

    def train(self) -> None:
        if len(self.policy.extractor.cnns) or not isinstance(self.action_space, spaces.Box | spaces.Discrete):
            return super().train()
        self._update_learning_rate(self.policy.optimizer)
        update = _Update(self, self.clip_range(self._current_progress_remaining))  # type: ignore[operator]
        with torch.no_grad():
            for _ in range(self.n_epochs):
                self._n_updates += 1
                batch = next(self.rollout_buffer.get())  # all of it, shuffled
                seen = preprocess_obs(batch.observations, self.observation_space, normalize_images=False)
                columns = (
                    self.policy.extractor(seen),
                    batch.actions,
                    batch.old_log_prob,
                    batch.advantages,
                    batch.returns,
                )
                if not all(map(update.step, *(column.split(self.batch_size) for column in columns))):
                    break
        for name, value in update.figures().items():
            self.logger.record(f"train/{name}", value)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")


class _Update:
    def __init__(self, model: FastPPO, clip: float) -> None:
        self._model, self._clip = model, clip
        parameters = list(model.policy.parameters())
        self._gradient = torch.zeros(sum(map(Tensor.numel, parameters)), device=model.device)  # clipped in one go
        for parameter, part in zip(parameters, self._gradient.split([one.numel() for one in parameters]), strict=True):
            parameter.grad = part.view_as(parameter)
        self._networks = [(weights_of(layers), gradients_of(layers)) for layers in model.policy.layers]
        self._figures: list[tuple[float, ...]] = []

    def step(self, features: Tensor, actions: Tensor, old: Tensor, advantages: Tensor, returns: Tensor) -> bool:
        """False, with nothing changed, once the policy has moved as far as `target_kl` allows."""
        model, policy, count = self._model, self._model.policy, len(features)
        tanh = policy.activation_fn is torch.nn.Tanh
        acting, valuing = (
            Pass(layers[:-1], layers[-1:], features, layer_norm=False, tanh=tanh) for layers, _ in self._networks
        )
        kind = Gaussian if isinstance(model.action_space, spaces.Box) else Categorical
        distribution: Any = kind(policy, acting.outputs[0][0], actions)
        if count > 1:
            std, mean = torch.std_mean(advantages)
            advantages = (advantages - mean).div_(float(std) + 1e-8)
        log_ratio, errors = distribution.log_prob - old, valuing.outputs[0].view(-1) - returns
        ratio = log_ratio.exp()
        bounded = ratio.clamp(1 - self._clip, 1 + self._clip)
        gain, capped = advantages * ratio, advantages * bounded
        means = torch.stack([ratio - log_ratio, torch.minimum(gain, capped), errors.square(), bounded != ratio]).mean(1)
        self._figures.append(figures := (*means.tolist(), distribution.entropy))
        if model.target_kl is not None and figures[0] - 1 > 1.5 * model.target_kl:
            return False
        slopes = distribution.backward(gain.mul_(gain <= capped).mul_(-1 / count), -model.ent_coef)
        acting.backward([slopes[None]], self._networks[0][1])
        valuing.backward([errors.mul_(2 * model.vf_coef / count).view(1, -1, 1)], self._networks[1][1])
        self._gradient.mul_(min(model.max_grad_norm / (float(torch.linalg.vector_norm(self._gradient)) + 1e-6), 1))
        policy.optimizer.step()
        return True

    def figures(self) -> dict[str, float]:
        """Under SB3's names."""
        kl, gain, value_loss, clipped, entropy = np.mean(self._figures, 0)
        model, buffer = self._model, self._model.rollout_buffer
        figures = {
            "approx_kl": kl - 1,
            "policy_gradient_loss": -gain,
            "value_loss": value_loss,
            "clip_fraction": clipped,
            "entropy_loss": -entropy,
            "loss": model.vf_coef * value_loss - gain - model.ent_coef * entropy,
            "explained_variance": explained_variance(buffer.values.ravel(), buffer.returns.ravel()),
            "clip_range": self._clip,
        }
        if hasattr(model.policy, "log_std"):
            figures["std"] = model.policy.log_std.exp().mean().item()
        return figures
