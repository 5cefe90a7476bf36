"""The agent's network. It carries its own normalisation, so it takes raw observations wherever it goes."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from rlhp.config import PpoSettings
from rlhp.envs.spaces import Space, is_image, parts
from rlhp.learning.inputs import width

SMALLEST_STD = 0.01  # of a feature that has hardly moved yet, relative to the others' typical size
SATURATED = 1.1  # half-ranges
PULL_BACK = 0.1


class Senses(BaseFeaturesExtractor):
    """Standardises vectors by running statistics."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    inverse_std: Tensor

    def __init__(self, observation_space: Space) -> None:
        size = width(observation_space)
        super().__init__(observation_space, size)
        self._vectors = [key for key, part in parts(observation_space).items() if not is_image(part)]
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("inverse_std", torch.ones(size))

    def forward(self, observations: Any) -> Tensor:
        if isinstance(observations, Tensor):
            return (observations.flatten(1) - self.mean) * self.inverse_std
        vector = torch.cat([observations[key].reshape(len(observations[key]), -1) for key in self._vectors], 1)
        return (vector - self.mean) * self.inverse_std

    def observe(self, vectors: np.ndarray) -> None:
        """Take (steps, features) into the statistics."""
        variance, mean = torch.var_mean(torch.as_tensor(vectors, device=self.mean.device), 0, correction=0)
        self.count += len(vectors)
        share, shift = len(vectors) / self.count, mean - self.mean
        self.mean += share * shift
        self.variance.copy_((1 - share) * (self.variance + share * shift**2) + share * variance)
        std = self.variance.sqrt()
        floor = SMALLEST_STD * std.median().clamp(max=1)
        self.inverse_std.copy_(torch.where(std > 1e-8, 1 / std.clamp(min=floor), 1))


class Policy(ActorCriticPolicy):
    """SB3's actor-critic, with continuous actions measured in half-ranges from the middle of their Box."""

    features_extractor: Senses
    middle: Tensor
    half_range: Tensor

    def __init__(self, observation_space: Space, action_space: Space, *args: Any, **kwargs: Any) -> None:
        super().__init__(observation_space, action_space, *args, **kwargs)
        if isinstance(action_space, spaces.Box):
            low, high = (torch.tensor(side).float().ravel() for side in (action_space.low, action_space.high))
            self.register_buffer("middle", (high + low) / 2)
            self.register_buffer("half_range", ((high - low) / 2).clamp(min=1e-6))
            self.log_std.data += self.half_range.log()

    def _get_action_dist_from_latent(self, latent_pi: Tensor) -> Distribution:
        if not isinstance(self.action_space, spaces.Box):
            return super()._get_action_dist_from_latent(latent_pi)
        drive = self.action_net(latent_pi)
        if drive.requires_grad:
            # Far outside the Box every sampled action is clipped alike, and no gradient leads back in.
            excess = nn.functional.softshrink(drive.detach(), SATURATED)
            drive.register_hook(lambda gradient: gradient.add(excess, alpha=PULL_BACK / len(excess)))
        return self.action_dist.proba_distribution(torch.addcmul(self.middle, self.half_range, drive), self.log_std)

    @torch.no_grad()
    def observe(self, vectors: np.ndarray) -> None:
        """Update the input statistics, and the first layers with them, so that no output changes.

        Left uncorrected, a moving mean feeds back: a policy that speeds up then sees itself as slower.
        """
        senses = self.features_extractor
        mean, inverse_std = senses.mean.clone(), senses.inverse_std.clone()
        senses.observe(vectors)
        if senses.count == len(vectors):  # the first statistics; the weights were drawn for standard inputs
            return
        for layer in self.first_layers():
            weight = layer.weight[:, : len(mean)]
            layer.bias.add_(weight @ (inverse_std * (senses.mean - mean)))
            weight *= inverse_std / senses.inverse_std

    def first_layers(self) -> list[nn.Linear]:
        return [self.mlp_extractor.policy_net[0], self.mlp_extractor.value_net[0]]  # type: ignore[list-item]

    def keep_exploring(self, log_std: float) -> None:
        """Hold the action noise at or above this level. A policy that narrows early settles for too little."""
        if isinstance(self.action_space, spaces.Box):
            self.log_std.data.clamp_(min=self.half_range.log() + log_std)


def policy_kwargs(settings: PpoSettings) -> dict[str, Any]:
    return {
        "net_arch": list(settings.net_arch),
        "activation_fn": nn.ReLU,
        "log_std_init": settings.log_std_init,
        "features_extractor_class": Senses,
        "normalize_images": False,
        "optimizer_kwargs": {"eps": 1e-5, "fused": True},
    }
