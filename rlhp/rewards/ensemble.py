"""Any `RewardModel`, as the trainer needs it: scaled for the agent, with its members as the plausible rewards."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from rlhp.envs.readable import Readable
from rlhp.envs.spaces import Space
from rlhp.interfaces import RewardModel
from rlhp.rewards.base import PreferenceDataset, RewardNet, unit_scale
from rlhp.types import (
    Clip,
    Comparison,
    Observations,
    RewardFunction,
    concatenate,
    prefixed,
    size_of,
    transitions,
    under,
)

STEPS_AT_ONCE, BYTES_AT_ONCE = 4096, 2**24


class EnsembleReward(RewardNet):
    def __init__(self, spaces: tuple[Space, Space], make_model: Callable[[], RewardModel], readable: Readable) -> None:
        """The model's `predict` must give (members, N) as an array, and its state must be tensors."""
        self.spaces, self._make_model, self._hidden = spaces, make_model, readable.hidden
        self.forget()

    def forget(self) -> None:
        self._model, self.scale = self._make_model(), torch.ones(())
        self._means = torch.empty(0)  # (members,): each one's mean over the labelled steps

    @property
    def fitted(self) -> bool:
        return len(self._means) > 0

    def encode(self, clip: Clip) -> Clip:
        return Clip(self._hidden(clip.observations), clip.actions, clip.terminated)  # without the environment's reward

    def fit(self, data: PreferenceDataset) -> None:
        labelled = zip(data.pairs.tolist(), data.p_left.tolist(), strict=True)
        self._model.fit([Comparison(data.clips[left], data.clips[right], p_left) for (left, right), p_left in labelled])
        rewards = torch.cat(list(self._rewards(data.clips)), dim=1)
        self._means, self.scale = rewards.mean(1), torch.tensor(unit_scale(rewards.mean(0)))

    def _rewards(self, clips: Sequence[Clip]) -> Iterator[Tensor]:
        """(members, steps) for each clip."""
        together = max(min(STEPS_AT_ONCE // max(map(len, clips)), BYTES_AT_ONCE // max(map(size_of, clips))), 1)
        for first in range(0, len(clips), together):
            some = clips[first : first + together]
            rewards = self._model.predict(*map(concatenate, zip(*map(transitions, some), strict=True)))
            yield from torch.tensor(rewards, dtype=torch.float32).split(list(map(len, some)), dim=1)

    def returns(self, clips: Sequence[Clip]) -> Tensor:
        return self.sample_returns(clips).mean(0)

    def sample_returns(self, clips: Sequence[Clip]) -> Tensor:
        if not self.fitted:
            return torch.zeros(1, len(clips))
        return torch.stack([rewards.sum(1) for rewards in self._rewards(clips)], dim=1)

    def reward_function(self, dtype: type[np.floating] = np.float32) -> RewardFunction:
        model, scale, hidden = self._model, float(self.scale), self._hidden

        def pay(observations: Observations, actions: np.ndarray, after: Observations, *_: np.ndarray) -> np.ndarray:
            return (scale * model.predict(hidden(observations), actions, hidden(after)).mean(0)).astype(dtype)

        return pay

    def uncertainty(
        self,
        observations: Observations,
        actions: np.ndarray,
        after: Observations,
        terminated: np.ndarray,
        terms: np.ndarray,
    ) -> np.ndarray | None:
        if len(self._means) < 2:
            return None
        rewards = (
            self._model.predict(self._hidden(observations), actions, self._hidden(after)) - self._means.numpy()[:, None]
        )
        return float(self.scale) * rewards.std(0, ddof=1)

    def state_dict(self) -> dict[str, Tensor]:
        return prefixed("model", self._model.state_dict()) | {"means": self._means, "scale": self.scale}

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        self._model.load_state_dict(under("model", state_dict))
        self._means, self.scale = state_dict["means"], state_dict["scale"]
