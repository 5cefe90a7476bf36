"""The policy's features extractor. An exported policy for images carries this file's code and `rlhp.cnn`'s."""

from collections.abc import Sequence
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from rlhp.cnn import IMAGE_FEATURES, LONGEST_SIDE, as_planes, make_cnn

SMALLEST_STD = 0.01  # of a feature that has hardly moved yet, relative to the others' typical size


class NormalizingExtractor(BaseFeaturesExtractor):
    """Vectors, standardised by running statistics; then each image, through a small CNN.

    `images` names the entries of a Dict that are pictures, or holds None if the whole observation is one.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    inverse_std: Tensor

    def __init__(self, observation_space: spaces.Space[Any], images: Sequence[str | None] = ()) -> None:
        parts: Any = (
            observation_space.spaces if isinstance(observation_space, spaces.Dict) else {None: observation_space}
        )
        vectors = [key for key in sorted(parts) if key not in images]
        size = sum(spaces.flatdim(parts[key]) for key in vectors)
        super().__init__(observation_space, size + IMAGE_FEATURES * len(images))
        self._vectors, self._images = vectors, list(images)
        self.add_module("eyes", nn.ModuleList(make_cnn(parts[key].shape) for key in images))  # its stored name
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("inverse_std", torch.ones(size))

    @property
    def cnns(self) -> Any:
        return self.get_submodule("eyes")

    def forward(self, observations: Any) -> Tensor:
        if isinstance(observations, Tensor):
            if not self._images:
                return (observations.reshape(len(observations), -1) - self.mean) * self.inverse_std
            observations = {None: observations}
        features = []
        if vectors := [observations[key].reshape(len(observations[key]), -1) for key in self._vectors]:
            features.append((torch.cat(vectors, 1) - self.mean) * self.inverse_std)
        for key, cnn in zip(self._images, self.cnns, strict=True):
            features.append(cnn(2 * as_planes(observations[key], LONGEST_SIDE) - 1))
        return torch.cat(features, 1)

    def freeze_statistics(self) -> None:
        self.count.fill_(1e15)  # beside which no batch counts

    @torch.no_grad()
    def update_statistics(self, vectors: Any, first_layers: Sequence[tuple[Tensor, Tensor]] = ()) -> None:
        """Take (steps, features) into the statistics, and correct `first_layers` so that no output changes."""
        if not vectors.size:
            return
        old_mean, old_inverse_std = self.mean.clone(), self.inverse_std.clone()
        variance, mean = torch.var_mean(torch.as_tensor(vectors, device=self.mean.device), 0, correction=0)
        self.count += len(vectors)
        share, shift = len(vectors) / self.count, mean - self.mean
        self.mean += share * shift
        self.variance.copy_((1 - share) * (self.variance + share * shift**2) + share * variance)
        std = self.variance.sqrt()
        floor = SMALLEST_STD * std.median().clamp(max=1)
        self.inverse_std.copy_(torch.where(std > 1e-8, 1 / std.clamp(min=floor), 1))
        if self.count == len(vectors):  # the weights were drawn for standard inputs
            return
        for weights, bias in first_layers:
            weight = weights[..., : len(mean)]
            bias.add_(weight @ (old_inverse_std * (self.mean - old_mean)))
            weight *= old_inverse_std / self.inverse_std
