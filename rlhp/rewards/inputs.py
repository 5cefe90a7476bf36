"""What the default reward reads of a step: where it ended, what changed, the action, the user's own terms, and
whether it terminated."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from rlhp.envs.flattening import flattener, width
from rlhp.envs.readable import Readable
from rlhp.envs.spaces import Space, images_in, parts
from rlhp.rewards import image_features
from rlhp.types import Clip, Observations, term_values, terminations

INPUT_LIMIT = 10.0  # standard deviations
CHANGE_SHARE, ACTION_SHARE = 0.25, 0.25  # of the prior, beside 1 for a number of the observation
MOST_STEPS, MOST_VALUES = 200_000, 2**24  # that statistics are taken from


class StepEncoder(nn.Module):
    """Gives (steps, inputs + 1) float32, in the environment's own units. The last column is 1 at a termination."""

    def __init__(
        self, spaces: tuple[Space, Space], rng: np.random.Generator, readable: Readable, terms: Sequence[str]
    ) -> None:
        super().__init__()
        self.terms, self.readable = terms, readable
        self._flatten_observations, self._flatten_actions = map(flattener, spaces)
        self._images = images_in(spaces[0])
        self.filters = nn.ModuleList(
            image_features.RandomConvFeatures(parts(spaces[0])[key], rng) for key in self._images
        )
        numbers, acted = map(width, spaces)
        self.observed = numbers + image_features.FEATURES * len(self._images)
        pictured = np.repeat(np.array([key in readable.images for key in self._images], bool), image_features.FEATURES)
        self.read = np.concatenate([readable.columns, pictured])  # (observed,)
        self.is_terms_alone, self._hides = bool(terms) and not self.read.any(), not self.read.all()
        # How likely each input is to matter, before any label. The terms have a family of their own.
        shares = np.repeat([1.0, CHANGE_SHARE, ACTION_SHARE, 0], [self.observed, self.observed, acted, len(terms)])
        shares[: 2 * self.observed] *= np.tile(self.read, 2)
        self.shares = (shares := shares.clip(min=1e-12)) / shares.sum()
        rounding = np.repeat([1e-12, image_features.ROUNDING], [numbers, self.observed - numbers])
        self.rounding = np.concatenate(
            [rounding, rounding, np.full(acted + len(terms), 1e-12)]
        )  # a smaller spread is none

    def steps(
        self,
        observations: Observations,
        actions: np.ndarray,
        after: Observations,
        terminated: np.ndarray,
        terms: np.ndarray,
        dtype: type[np.floating] = np.float32,
    ) -> np.ndarray:
        """`dtype` is the precision in which images are read."""
        return self._join(self._observe(observations, dtype), actions, self._observe(after, dtype), terminated, terms)

    def clip(self, clip: Clip) -> np.ndarray:
        seen = self._observe(clip.observations, np.float32)
        return self._join(seen[:-1], clip.actions, seen[1:], terminations(clip), term_values(clip, self.terms))

    def _observe(self, observations: Observations, dtype: type[np.floating]) -> np.ndarray:
        numbers = self._flatten_observations(observations)
        if not self._images:
            return numbers
        pictures = (observations if key is None else observations[key] for key in self._images)
        precision = torch.float64 if dtype is np.float64 else torch.float32
        return np.hstack([numbers, *(read(one, precision) for read, one in zip(self.filters, pictures, strict=True))])

    def _join(
        self, before: np.ndarray, actions: np.ndarray, after: np.ndarray, terminated: np.ndarray, terms: np.ndarray
    ) -> np.ndarray:
        if self._hides:
            before, after = np.where(self.read, before, 0), np.where(self.read, after, 0)
        acted, own = self._flatten_actions(actions), terms[:, : len(self.terms)]
        return np.concatenate([after, after - before, acted, own, terminated[:, None]], axis=1)


@dataclass(frozen=True)
class Steps:
    raw: np.ndarray  # (steps, inputs + 1), from a StepEncoder
    standard: np.ndarray  # (steps, inputs)

    @property
    def terminated(self) -> np.ndarray:
        return self.raw[:, -1]


@dataclass(frozen=True)
class Standardiser:
    mean: np.ndarray  # (inputs,)
    inverse_std: np.ndarray  # 0 for an input that does not vary

    @classmethod
    def of(cls, raw: np.ndarray, rounding: np.ndarray) -> "Standardiser":
        mean, std = raw[:, :-1].mean(0, dtype=float), raw[:, :-1].std(0, dtype=float)
        varies = std > 1e-6 * abs(mean) + rounding
        return cls(mean.astype(np.float32), (varies / (std + ~varies)).astype(np.float32))

    def __call__(self, raw: np.ndarray) -> Steps:
        standard = (raw[:, :-1] - self.mean) * self.inverse_std
        return Steps(raw, np.maximum(np.minimum(standard, INPUT_LIMIT, out=standard), -INPUT_LIMIT, out=standard))


def some_steps(clips: Sequence[np.ndarray]) -> np.ndarray:
    """Those of all the clips, or of an even spread of them if that would be too many."""
    most = min(MOST_STEPS, MOST_VALUES // clips[0].shape[1])
    return np.concatenate(clips[:: sum(map(len, clips)) // most + 1])
