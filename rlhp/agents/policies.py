"""The agent's network. It carries its own normalisation, so it takes raw observations wherever it goes."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecTransposeImage
from torch import Tensor, nn

from rlhp.agents.adam import Adam
from rlhp.agents.backprop import Layer
from rlhp.agents.extractors import NormalizingExtractor
from rlhp.agents.views import AgentView, ViewedActorCritic
from rlhp.envs.flattening import Flatten, flattener
from rlhp.envs.spaces import Space, images_in, parts
from rlhp.types import Observations

LOG_ROOT_TAU = math.log(math.tau) / 2
ACTIVATIONS: dict[str, type[nn.Module]] = {"relu": nn.ReLU, "tanh": nn.Tanh}


class NormalizedPolicy(ViewedActorCritic):
    """SB3's actor-critic, with continuous actions measured in half-ranges from the middle of their Box."""

    features_extractor: NormalizingExtractor
    net_arch: list[int]
    middle: Tensor
    half_range: Tensor

    def __init__(self, observation_space: Space, action_space: Space, *args: Any, **kwargs: Any) -> None:
        super().__init__(observation_space, action_space, *args, **kwargs)
        if isinstance(action_space, spaces.Box):
            low, high = (torch.tensor(side).float().ravel() for side in (action_space.low, action_space.high))
            self.register_buffer("middle", (high + low) / 2)
            self.register_buffer("half_range", ((high - low) / 2).clamp(min=1e-6))
            self.log_std.data += self.half_range.log()
            self.action_net.register_forward_hook(self._in_action_units)

    def _in_action_units(self, layer: nn.Module, inputs: Any, drive: Tensor) -> Tensor:
        return torch.addcmul(self.middle, self.half_range, drive)

    def forward(self, obs: Any, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """SB3's result, without the modules and distribution objects that cost it more than the sums at each step."""
        shapes = self.observation_space, self.action_space
        if deterministic or not isinstance(shapes[0], spaces.Box) or not isinstance(shapes[1], spaces.Box):
            return super().forward(obs, deterministic)
        features, outputs = self.features_extractor.forward(obs.float()), []
        for *hidden, head in self.layers:
            units = features
            for weight, bias in hidden:
                units = nn.functional.linear(units, weight, bias)
                units = units.tanh_() if self.activation_fn is nn.Tanh else units.relu_()
            outputs.append(nn.functional.linear(units, *head))
        noise, log_std = torch.randn_like(outputs[0]), self.log_std
        actions = torch.addcmul(self.middle, self.half_range, outputs[0]).addcmul_(noise, log_std.exp())
        log_prob = torch.addcmul(log_std + LOG_ROOT_TAU, noise, noise, value=0.5).sum(1).neg_()
        return actions.view(-1, *shapes[1].shape), outputs[1], log_prob

    @property
    def extractor(self) -> NormalizingExtractor:
        return self.features_extractor

    @functools.cached_property
    def layers(self) -> list[list[Layer]]:
        """The actor's, and the critic's."""
        trunks: Any = self.mlp_extractor
        networks: Any = (*trunks.policy_net[::2], self.action_net), (*trunks.value_net[::2], self.value_net)
        return [[(layer.weight, layer.bias) for layer in network] for network in networks]

    def first_layers(self) -> list[Layer]:
        return [layers[0] for layers in self.layers]

    def actor_parameters(self) -> list[Tensor]:
        noise = [self.log_std] if isinstance(self.action_space, spaces.Box) else []
        return [*self.extractor.parameters(), *itertools.chain(*self.layers[0]), *noise]

    def update_statistics(self, vectors: np.ndarray) -> None:
        self.extractor.update_statistics(vectors)

    def _errors(self, observations: Any, actions: Tensor) -> Tensor:
        """(steps, actions), in half-ranges. Pushing past a bound that the demonstration reached is no error."""
        mode = self.get_distribution(observations).mode()
        wanted, mean = ((one - self.middle) / self.half_range for one in (actions.view(len(actions), -1), mode))
        return torch.where((wanted.abs() >= 0.999) & (mean * wanted.sign() > 1), 0, mean - wanted.clamp(-1, 1))

    def cloning_loss(self, observations: Any, actions: Tensor) -> Tensor:
        if isinstance(self.action_space, spaces.Box):
            return robust_loss(self._errors(observations, actions))
        return -self.get_distribution(observations).log_prob(actions).mean()

    @torch.no_grad()
    def match_noise(self, observations: Any, actions: Tensor) -> None:
        spread = self._errors(observations, actions).square().mean(0).sqrt().clamp(min=1e-3)
        self.log_std.copy_((spread * self.half_range).log())

    @torch.no_grad()
    def shrink(self, factor: float) -> None:
        """Draw the actions back towards an untrained policy's. One that is sure of itself never tries the others."""
        for parameter in self.action_net.parameters():
            parameter.mul_(factor)
        if isinstance(self.action_space, spaces.Box):
            self.log_std.lerp_(self.half_range.log() + self.log_std_init, 1 - factor)


def robust_loss(errors: Tensor) -> Tensor:
    """Of errors in half-ranges."""
    return nn.functional.smooth_l1_loss(errors, torch.zeros_like(errors), beta=0.2)


def as_sb3_sees(space: Space) -> Space:
    """Stable-Baselines3 moves an image's channels first. `predict` takes either layout."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: as_sb3_sees(part) for key, part in space.items()})
    if isinstance(space, spaces.Box) and is_image_space(space) and not is_image_space_channels_first(space):
        return VecTransposeImage.transpose_space(space)
    return space


def transposed_in(space: Space) -> list[str | None]:
    """The parts that Stable-Baselines3 takes for images with their channels last. Some are too small to be ours."""
    return [key for key, part in parts(space).items() if as_sb3_sees(part).shape != part.shape]


def channels_first(batch: Observations, keys: Sequence[str | None]) -> Observations:
    if isinstance(batch, dict):
        return batch | {key: batch[key].transpose(0, 3, 1, 2) for key in keys}
    return batch.transpose(0, 3, 1, 2) if keys else batch


def policy_inputs(space: Space) -> Flatten:
    """The numbers that the policy standardises, in the order in which they reach it."""
    flatten, transposed = flattener(space), transposed_in(space)
    return lambda batch: flatten(channels_first(batch, transposed))


def policy_kwargs(view: AgentView, net_arch: Sequence[int], activation: str = "relu") -> dict[str, Any]:
    return {
        "env_spaces": view.env_spaces,
        "preprocess": view.preprocess,
        "net_arch": list(net_arch),
        "activation_fn": ACTIVATIONS[activation],
        "features_extractor_kwargs": {"images": images_in(view.env_spaces[0])},
        "normalize_images": False,
        "share_features_extractor": True,
        "optimizer_class": Adam,
        "optimizer_kwargs": {"eps": 1e-5, "fused": True},
    }
