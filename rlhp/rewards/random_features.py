"""The default reward: Bayesian Bradley-Terry regression on a few readable terms, beside random Fourier features.

docs/method.md has its equations.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pydantic
import torch
from torch import Tensor

from rlhp.config.schema import RewardSettings
from rlhp.envs.readable import Readable
from rlhp.envs.spaces import Space
from rlhp.rewards.base import PreferenceDataset, RewardNet, unit_scale
from rlhp.rewards.families import Cosines, Linear, OwnTerms
from rlhp.rewards.features import VALUES_AT_ONCE, Features
from rlhp.rewards.fitting import Fitting
from rlhp.rewards.inputs import Standardiser, StepEncoder, some_steps
from rlhp.rewards.local_units import LocalUnits
from rlhp.rewards.terms.family import Terms
from rlhp.rewards.terms.grammar import Term
from rlhp.rewards.terms.layout import Layout
from rlhp.rewards.terms.off import switched_off
from rlhp.rewards.weights import Weights
from rlhp.types import Clip, Observations, RewardFunction, prefixed, under

AFRESH = 1.1  # each time that the labels have grown by this factor, the search also starts again from no terms
MOST_FOLLOWED = 64  # numbers. Among more, progress in each is too easy to find by chance
STEPS_FOR_SCALE = 4096
PENALTY = 4  # times the fitted one, on what was marked as bad. benchmarks/marks.py holds it
TERM_LISTS = pydantic.TypeAdapter(list[tuple[Term, ...]])


class RandomFeatures(RewardNet):
    def __init__(
        self, spaces: tuple[Space, Space], settings: RewardSettings, *, seed: int, names: Sequence[str] = ()
    ) -> None:
        self.spaces, self._settings, self._seed = spaces, settings, seed
        rng, self.term_names = np.random.default_rng(seed), settings.terms
        self.encoder = StepEncoder(spaces, rng, Readable.of(spaces[0], settings, names), settings.terms)
        shares, observed = self.encoder.shares, self.encoder.observed
        self._layout = Layout.of(spaces, observed=observed, terms=len(settings.terms))
        self._off = list(switched_off(settings, self._layout).values())
        self._untrained = self.features = Features(
            Standardiser(np.zeros(len(shares), np.float32), np.ones(len(shares), np.float32)),
            Linear(shares),
            Cosines.drawn(shares, members=settings.members, hidden=settings.hidden, rng=rng),
            np.flatnonzero(self.encoder.read & (self.encoder.read.sum() <= MOST_FOLLOWED)),
            LocalUnits.none(len(shares)),
            OwnTerms(np.ones(len(settings.terms))),
            Terms((), np.empty((2, 0), np.float32), observed),
        )
        nothing = np.zeros(len(self.features), np.float32)
        self.weights, self.scale = Weights(nothing, nothing, nothing[:, None][:, :0]), torch.ones(())
        self._searched_afresh = 0  # at this many labels
        self._models: list[tuple[Term, ...]] = []  # where the next search for terms takes up

    @property
    def fitted(self) -> bool:
        return bool(self.weights.samples.any())

    @property
    def values_endings(self) -> bool:
        head, places = self.weights.head, self.features.places
        paid = self.features.terms.only(np.flatnonzero(head[places["terms"]])).terms
        ending = len(self.encoder.shares)
        return bool(head[places["endings"]].any()) or any(ending in one.columns for one in paid)

    def encode(self, clip: Clip) -> np.ndarray:
        return self.encoder.clip(clip)

    def forget(self) -> None:
        self._models, self._searched_afresh = [], 0

    def fixed_features(self, clips: Sequence[np.ndarray], marked: Sequence[tuple[int, bool]] = ()) -> Features:
        """Standardised over these clips, and with no terms."""
        standardiser = Standardiser.of(steps := some_steps(clips), self.encoder.rounding)
        own = OwnTerms.over(clips, len(self.term_names))
        features = replace(self._untrained, standardiser=standardiser, cosines=self.features.cosines, own_terms=own)
        if not marked or self.encoder.is_terms_alone:
            return features
        stretches = [(standardiser(clips[index]).standard, good) for index, good in marked]
        units = LocalUnits.on(stretches, standardiser(steps).standard, observed=self.encoder.observed)
        return replace(features, local_units=units)

    def fit(self, data: PreferenceDataset) -> Tensor:
        features = self.fixed_features(data.clips, data.marked)
        if afresh := len(data.pairs) >= AFRESH * self._searched_afresh:
            self._searched_afresh = len(data.pairs)
        found = Fitting(features, data, self._settings, off=self._off, terms_alone=self.encoder.is_terms_alone).fit(
            self._layout, last=self._models, afresh=afresh, seed=self._seed
        )
        self._models, self.evidence = found.models, found.evidence
        self.take(found.features, _with_penalties(found.weights, found.features.places["marks"]), data.clips)
        return torch.sigmoid(torch.from_numpy(found.held_out))

    def take(self, features: Features, weights: Weights, clips: Sequence[np.ndarray]) -> None:
        """Pay by these from now on, with a root mean square of 1 over the clips."""
        self.features, self.weights, steps = features, weights, some_steps(clips)
        steps, rows = steps[:: len(steps) // STEPS_FOR_SCALE + 1], max(VALUES_AT_ONCE // len(features), 1)
        pay = self._payer(1, np.float32)
        rewards = np.concatenate([pay(steps[first : first + rows]) for first in range(0, len(steps), rows)])
        self.scale = torch.tensor(unit_scale(torch.from_numpy(rewards)))

    def centred_sums(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        sums = self.features.of_clips(clips)
        return sums - sums[:, :1] * self.weights.centre

    def returns(self, clips: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(self.centred_sums(clips) @ self.weights.head).float()

    def sample_returns(self, clips: Sequence[np.ndarray]) -> Tensor:
        net = self
        if not self.fitted:  # before any label, the plausible rewards are the prior's
            (net := copy.copy(self)).fit(PreferenceDataset(clips, torch.empty(0, 2).long(), torch.empty(0)))
        return torch.from_numpy((net.centred_sums(clips) @ net.weights.samples).T).float()

    def uncertainty(
        self,
        observations: Observations,
        actions: np.ndarray,
        after: Observations,
        terminated: np.ndarray,
        terms: np.ndarray,
    ) -> np.ndarray | None:
        if not self.fitted:
            return None
        features = self.features.of_steps(self.encoder.steps(observations, actions, after, terminated, terms))
        features -= self.weights.centre
        features[:, self.features.places["constant"]] = 0
        return float(self.scale) * (features @ self.weights.samples).std(1, ddof=1)

    def _payer(self, scale: float, dtype: type[np.floating]) -> Callable[[np.ndarray], np.ndarray]:
        head, standardiser = scale * self.weights.head.astype(float), self.features.standardiser
        bias = float(head[0] - head @ self.weights.centre)
        head[self.features.places["constant"]] = 0
        families = self.features.weighted(head.astype(dtype))

        def pay(raw: np.ndarray) -> np.ndarray:
            steps, rewards = standardiser(raw.astype(dtype, copy=False)), np.full(len(raw), bias, dtype)
            for family, weights in families:
                rewards += family(steps) @ weights
            return rewards

        return pay

    def reward_function(self, dtype: type[np.floating] = np.float32) -> RewardFunction:
        pay, encode = self._payer(float(self.scale), dtype), self.encoder.steps
        return lambda before, actions, after, ended, terms: pay(encode(before, actions, after, ended, terms, dtype))

    def sample_reward(self, rng: np.random.Generator, *, spread: float) -> RewardFunction:
        """It keeps the mean's constant. Labels say little of that, and it would drown the rest."""
        shift = rng.choice(self.weights.samples, axis=1) - self.weights.head
        shift[self.features.places["constant"]] = 0
        head = self.weights.head + spread * shift
        (net := copy.copy(self)).weights = replace(self.weights, head=head)
        return net.reward_function()

    def state_dict(self) -> dict[str, Tensor]:
        features = self.features
        arrays = vars(features.standardiser) | vars(self.weights) | prefixed("marks", vars(features.local_units))
        arrays |= {
            "frequencies": features.cosines.frequencies,
            "phases": features.cosines.phases,
            "followed": features.followed,
        }
        arrays |= {"bounds": features.terms.bounds, "terms": terms_as_bytes([features.terms.terms, *self._models])}
        tensors = {name: torch.tensor(array) for name, array in arrays.items()}
        return tensors | dict(self.encoder.state_dict()) | {"scale": self.scale}

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        self.encoder.load_state_dict({name: state_dict[name] for name in self.encoder.state_dict()})
        arrays = {name: tensor.numpy() for name, tensor in state_dict.items()}
        terms, *self._models = TERM_LISTS.validate_json(arrays["terms"].tobytes())
        self.features = Features(
            Standardiser(arrays["mean"], arrays["inverse_std"]),
            self.features.linear,
            Cosines(arrays["frequencies"], arrays["phases"], self._settings.members),
            arrays["followed"],
            LocalUnits(**under("marks", arrays)),
            self.features.own_terms,
            Terms(terms, arrays["bounds"], self.encoder.observed),
        )
        self.weights, self.scale = Weights(arrays["centre"], arrays["head"], arrays["samples"]), state_dict["scale"]


def _with_penalties(weights: Weights, marks: slice) -> Weights:
    """A mark says that a stretch is worse, not by how much. The least that explains it is too little to steer by."""
    factors = np.ones_like(weights.head)
    factors[marks] = np.where(weights.head[marks] < 0, PENALTY, 1)
    return replace(weights, head=factors * weights.head, samples=factors[:, None] * weights.samples)


def terms_as_bytes(lists: Sequence[Sequence[Term]]) -> np.ndarray:
    """JSON, since a checkpoint holds only tensors."""
    return np.frombuffer(TERM_LISTS.dump_json(list(map(tuple, lists))), np.uint8)
