"""The policy's first stage. An exported policy for images carries this file's code, so it imports nothing of rlhp."""

from collections.abc import Sequence
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

SMALLEST_STD = 0.01  # of a feature that has hardly moved yet, relative to the others' typical size
IMAGE_FEATURES = 64
LONGEST_SIDE = 96


def as_planes(images: Tensor, longest_side: int) -> Tensor:
    """(N, channels, height, width) from 0 to 1, from any layout: grey, channels first or last, or stacked frames."""
    shape = images.shape[1:]
    rows = max(range(len(shape) - 1), key=lambda axis: min(shape[axis : axis + 2]))
    planes = images.movedim((rows + 1, rows + 2), (-2, -1)).reshape(len(images), -1, *shape[rows : rows + 2])
    shrink = -(-max(planes.shape[2:]) // longest_side)
    return (nn.functional.avg_pool2d(planes, shrink, ceil_mode=True) if shrink > 1 else planes) / 255


def _convolutions(shape: Sequence[int]) -> nn.Module:
    """Halves the picture until it is about 6 cells across."""
    _, channels, height, width = as_planes(torch.zeros(1, *shape), LONGEST_SIDE).shape
    layers: list[nn.Module] = []
    while not layers or height * width > 48:
        wider = 32 if layers else 16
        layers += [nn.Conv2d(channels, wider, 3, stride=2, padding=1), nn.ReLU()]
        channels, height, width = wider, (height + 1) // 2, (width + 1) // 2
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * height * width, IMAGE_FEATURES), nn.ReLU())


class Senses(BaseFeaturesExtractor):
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
        self.eyes = nn.ModuleList(_convolutions(parts[key].shape) for key in images)
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("inverse_std", torch.ones(size))

    def forward(self, observations: Any) -> Tensor:
        if isinstance(observations, Tensor):
            if not self._images:
                return (observations.flatten(1) - self.mean) * self.inverse_std
            observations = {None: observations}
        features = []
        if vectors := [observations[key].reshape(len(observations[key]), -1) for key in self._vectors]:
            features.append((torch.cat(vectors, 1) - self.mean) * self.inverse_std)
        for key, eye in zip(self._images, self.eyes, strict=True):
            features.append(eye(2 * as_planes(observations[key], LONGEST_SIDE) - 1))
        return torch.cat(features, 1)

    def observe(self, vectors: Tensor) -> None:
        """Take (steps, features) into the statistics."""
        variance, mean = torch.var_mean(vectors, 0, correction=0)
        self.count += len(vectors)
        share, shift = len(vectors) / self.count, mean - self.mean
        self.mean += share * shift
        self.variance.copy_((1 - share) * (self.variance + share * shift**2) + share * variance)
        std = self.variance.sqrt()
        floor = SMALLEST_STD * std.median().clamp(max=1)
        self.inverse_std.copy_(torch.where(std > 1e-8, 1 / std.clamp(min=floor), 1))
