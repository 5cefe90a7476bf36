"""What the trainer asks of any reward. Nothing in this package touches the database."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from rlhp.envs.spaces import Space
from rlhp.types import Clip, Observations, RewardFunction

Encoded: TypeAlias = Any  # a clip in the form that one kind of reward keeps it in. Its len() is its steps


@dataclass(frozen=True)
class PreferenceDataset:
    clips: Sequence[Encoded]
    pairs: Tensor  # (pairs, 2): the left and right clip's index
    p_left: Tensor  # (pairs,): 1, 0, or 0.5 for a tie
    marked: Sequence[tuple[int, bool]] = ()  # the index of each clip that is a marked stretch, and whether it is good

    def only(self, chosen: Tensor) -> "PreferenceDataset":
        used, pairs = self.pairs[chosen].unique(return_inverse=True)
        return PreferenceDataset([self.clips[index] for index in used.tolist()], pairs, self.p_left[chosen])


class RewardNet(abc.ABC):
    """Returns are in log-odds. The agent's reward is `scale` times a step's share of them."""

    spaces: tuple[Space, Space]
    term_names: Sequence[str] = ()  # of the user's own terms that it reads
    scale: Tensor  # gives the reward a root mean square of 1 over the labelled steps
    evidence: float | None = None  # for the last fit against coin tosses, in nats, if this kind can tell

    @property
    @abc.abstractmethod
    def fitted(self) -> bool: ...

    @property
    def values_endings(self) -> bool:
        """Whether a step's reward depends on whether it terminates its episode."""
        return False

    @abc.abstractmethod
    def encode(self, clip: Clip) -> Encoded:
        """The result does not change with fitting, so it may be kept."""

    @abc.abstractmethod
    def fit(self, data: PreferenceDataset) -> Tensor | None:
        """Returns each pair's p_left as if that pair had been left out, if this kind can tell."""

    def forget(self) -> None:  # noqa: B027
        """A label has been taken back. Only a kind that goes on from its last fit has anything to do."""

    @abc.abstractmethod
    def returns(self, clips: Sequence[Encoded]) -> Tensor:
        """(clips,)"""

    @abc.abstractmethod
    def sample_returns(self, clips: Sequence[Encoded]) -> Tensor:
        """(samples, clips): under each of several plausible rewards. It works before the first fit too."""

    @abc.abstractmethod
    def reward_function(self, dtype: type[np.floating] = np.float32) -> RewardFunction:
        """The reward until the next fit."""

    def sample_reward(self, rng: np.random.Generator, *, spread: float) -> RewardFunction:
        """The reward, moved `spread` of the way to a sample of its posterior, where this kind has one."""
        return self.reward_function()

    @abc.abstractmethod
    def uncertainty(
        self,
        observations: Observations,
        actions: np.ndarray,
        after: Observations,
        terminated: np.ndarray,
        terms: np.ndarray,
    ) -> np.ndarray | None:
        """(steps,): the standard deviation of the plausible rewards, each taken less its mean over the labelled
        steps. Labels say little of a constant, which would otherwise drown the rest. None if there is only one."""

    @abc.abstractmethod
    def state_dict(self) -> dict[str, Tensor]: ...

    @abc.abstractmethod
    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> Any: ...

    def predict_preferences(self, data: PreferenceDataset) -> Tensor:
        """(pairs,): the chance that the left clip is preferred."""
        returns = self.returns(data.clips)
        return torch.sigmoid(returns[data.pairs[:, 0]] - returns[data.pairs[:, 1]])


def unit_scale(rewards: Tensor) -> float:
    """What gives them a root mean square of 1. A flat reward stays 0."""
    size = float(rewards.double().square().mean().sqrt())
    return 1 / size if size > 1e-12 else 0
