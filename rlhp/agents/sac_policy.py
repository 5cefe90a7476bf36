"""SAC's networks. Like PPO's, they carry their own normalisation."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim
from torch import Tensor

from rlhp.agents.backprop import Layer
from rlhp.agents.critics import BatchedCritic
from rlhp.agents.extractors import NormalizingExtractor
from rlhp.agents.policies import robust_loss
from rlhp.agents.views import ViewedSACPolicy

CRITICS = 2
REACHABLE = 0.97  # of a half-range: a squashed action never gets to its bound
CLONE_LOG_STD = -1.2


class NormalizedSACPolicy(ViewedSACPolicy):
    """SB3's actor, beside batched critics. They all read one features extractor, which only the critics train."""

    critic: BatchedCritic  # type: ignore[assignment]
    critic_target: BatchedCritic  # type: ignore[assignment]
    net_arch: list[int]
    action_space: spaces.Box

    @property
    def extractor(self) -> NormalizingExtractor:
        assert isinstance(self.actor.features_extractor, NormalizingExtractor)
        return self.actor.features_extractor

    def make_critic(self, features_extractor: Any = None) -> Any:
        return BatchedCritic(
            self.observation_space,
            self.action_space,
            inputs=self.extractor.features_dim + get_action_dim(self.action_space),
            net_arch=self.net_arch,
            n_critics=CRITICS,
            features_extractor=self.extractor,
            normalize_images=False,
        )

    def set_training_mode(self, mode: bool) -> None:
        """No layer here has modes, and SB3 would visit them all at every step."""

    def scale_action(self, action: np.ndarray) -> np.ndarray:
        """SB3's gives NaN for an action whose bounds are equal."""
        low, high = self.action_space.low, self.action_space.high
        return 2 * (action - low) / np.where(high > low, high - low, 1) - 1

    def first_layers(self) -> list[tuple[Tensor, Tensor]]:
        """Each one's weights, with the inputs last, and its biases."""
        critics = (critic.layers()[0] for critic in (self.critic, self.critic_target))
        return [self.actor_layers()[0], *((weight, bias[:, 0]) for weight, bias in critics)]

    def actor_parameters(self) -> list[Tensor]:
        return list(self.actor.parameters())

    def update_statistics(self, vectors: np.ndarray) -> None:
        self.extractor.update_statistics(vectors, self.first_layers())

    def cloning_loss(self, observations: Any, actions: Tensor) -> Tensor:
        mean, log_std, _ = self.actor.get_action_dist_params(observations)
        wanted = (
            torch.as_tensor(self.scale_action(actions.cpu().numpy()))
            .to(mean)
            .view_as(mean)
            .clamp(-REACHABLE, REACHABLE)
        )
        return robust_loss(mean.tanh() - wanted) + 0.1 * robust_loss(log_std - CLONE_LOG_STD)

    def actor_layers(self) -> list[Layer]:
        """The hidden ones, and then the means' and the log deviations'."""
        actor: Any = self.actor
        return [(one.weight, one.bias) for one in (*actor.latent_pi[::2], actor.mu, actor.log_std)]
