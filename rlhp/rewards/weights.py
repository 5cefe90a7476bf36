"""The default reward's weights: the mean of several fits, each of which has only some of the features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlhp.rewards.families import Prior
from rlhp.rewards.features import Features
from rlhp.rewards.laplace import LaplacePosterior

SAMPLES = 32  # from the posterior


@dataclass(frozen=True)
class Weights:
    """A step is worth `(features - centre) @ head`, in log-odds."""

    centre: np.ndarray  # (features,)
    head: np.ndarray  # (features,)
    samples: np.ndarray  # (features, samples): other plausible heads


def centre_of(features: Features, sums: np.ndarray) -> np.ndarray:
    """(features,), from their sums over some clips. The constant's sum is the number of steps."""
    return features.centred * sums.sum(0, dtype=float) / sums[:, features.places["constant"]].sum()


class Ensemble:
    """A logistic regression for each prior, in one batch. Those with fewer features are padded with zeros."""

    def __init__(self, design: np.ndarray, priors: Sequence[Prior], target: Tensor, *, mistake_rate: float) -> None:
        """`design` is (rows, features)."""
        most = max(len(one.features) for one in priors)

        def stacked(arrays: list[np.ndarray], filler: float) -> np.ndarray:
            return np.array([np.pad(one, (0, most - len(one)), constant_values=filler) for one in arrays])

        self._places = stacked([one.features for one in priors], design.shape[1])  # (fits, their features)
        self.variance = torch.from_numpy(stacked([one.share for one in priors], 1))
        self.group = torch.from_numpy(stacked([one.group for one in priors], 0))
        by_feature = np.vstack([design.T, np.zeros(len(design))])
        self.posterior = LaplacePosterior(torch.from_numpy(by_feature[self._places]).mT, target, mistake_rate)

    def weights(self, centre: np.ndarray, *, paying: Sequence[int], sampled: Sequence[int], seed: int) -> Weights:
        """The head is the mean of the `paying` fits. Each of the `sampled` ones gives a sample."""
        heads, turns = self.posterior.weights.numpy(), np.bincount(sampled)
        draws = self.posterior.sample(int(turns.max() + turns.max() % 2), seed=seed).numpy()
        head, samples = np.zeros(len(centre) + 1), np.zeros((len(centre) + 1, len(sampled)))
        for fit in paying:
            head[self._places[fit]] += heads[fit] / len(paying)
        for number, fit in enumerate(sampled):
            turns[fit] -= 1
            samples[self._places[fit], number] = heads[fit] + draws[fit, :, turns[fit]]
        return Weights(*(array.astype(np.float32) for array in (centre, head[:-1], samples[:-1])))
