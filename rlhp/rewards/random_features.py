"""The default reward: Bayesian Bradley-Terry regression on random Fourier features. docs/method.md has its equations.

Only the output weights are fitted. Tens of labels cannot train more than that, and it makes the fit quick and
repeatable. Every fit starts afresh, so a retracted label leaves no trace.
"""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlhp.config import RewardSettings
from rlhp.envs.flattening import flattener, width
from rlhp.envs.spaces import Space, images_in, parts
from rlhp.errors import RlhpError
from rlhp.rewards import image_features, local_units, priors
from rlhp.rewards.base import PreferenceDataset, RewardNet, unit_scale
from rlhp.rewards.covariance import DIVERGED
from rlhp.rewards.laplace import LaplacePosterior
from rlhp.rewards.local_units import LocalUnits
from rlhp.rewards.outcomes import followed, jolt, progress
from rlhp.types import Clip, Observations, RewardFunction, prefixed, terminations, under

SAMPLES = 8  # from each member's posterior
PRIOR_SCALE = 4.0  # log-odds between two clips whose features are a standard deviation apart throughout
INPUT_LIMIT = 10.0  # standard deviations
ROWS_AT_ONCE, VALUES_AT_ONCE = 2048, 2**22


class RandomFeatures(nn.Module, RewardNet):
    """A member's features are [1, the standardised inputs, its hidden units], and then those of outcomes: [its
    progress units, terminated times [1, the jolt, its hidden units]]. `head` weighs them. Where there are marks,
    their local units follow, with weights of their own.

    The buffers' names are stored in checkpoints.
    """

    mean: Tensor
    inverse_std: Tensor
    hidden_weight: Tensor  # (inputs, members * hidden)
    hidden_phase: Tensor
    followed: Tensor  # (members, progress units): the number of the observation that each one reads
    prior: Tensor  # (members, features): each weight's variance before any label
    group: Tensor  # (members, features): weights of one group are found relevant or not together
    centre: Tensor  # (members, features): a feature's mean over the labelled steps
    head: Tensor  # (members, features)
    draws: Tensor  # (members, features, SAMPLES): posterior samples of the weights, less `head`

    def __init__(
        self, spaces: tuple[Space, Space], settings: RewardSettings, *, seed: int, outcomes: bool = True
    ) -> None:
        super().__init__()
        self.spaces, self.members, self.hidden = spaces, settings.members, settings.hidden
        self._settings, self._seed = settings, seed
        self._local: LocalUnits | None = None
        self._flatten_observations, self._flatten_actions = (flattener(space) for space in spaces)
        rng, self._images = np.random.default_rng(seed), images_in(spaces[0])
        self._conv_features = [image_features.RandomConvFeatures(parts(spaces[0])[key], rng) for key in self._images]
        self.add_module("retinas", nn.ModuleList(self._conv_features))  # their stored name
        observed, acted = width(spaces[0]) + image_features.FEATURES * len(self._images), width(spaces[1])
        noise = np.repeat([1e-12, image_features.ROUNDING], [width(spaces[0]), observed - width(spaces[0])])
        self._noise = torch.from_numpy(np.concatenate([noise, noise, np.full(acted, 1e-12)]))  # (inputs,)
        shares = priors.input_shares(observed, acted)
        inputs, self._observed_width, self._outcomes = len(shares), observed, outcomes
        drawn = [priors.random_units(shares, self.hidden, rng) for _ in range(self.members)]
        weights, prior, group = map(np.stack, zip(*drawn, strict=True))
        self._first_outcome = prior.shape[1]
        if outcomes:
            read = followed(observed, members=self.members, most=self.hidden // 2, rng=np.random.default_rng([seed, 1]))
            self.register_buffer("followed", torch.from_numpy(read))
            added = priors.of_outcomes(inputs, progress=read.shape[1], hidden=self.hidden)
            prior[:, 0] = priors.CONSTANT_SHARE
            prior, group = (
                np.hstack([old, np.tile(new, (self.members, 1))])
                for old, new in zip((prior, group), added, strict=True)
            )
        features = prior.shape
        self.register_buffer("group", torch.as_tensor(group))
        for name, value in {
            "mean": np.zeros(inputs),
            "inverse_std": np.ones(inputs),
            "hidden_weight": np.concatenate(weights, axis=1),
            "hidden_phase": rng.uniform(0, 2 * np.pi, self.members * self.hidden),
            "prior": prior,
            "centre": np.zeros(features),
            "head": np.zeros(features),
            "draws": np.zeros((*features, SAMPLES)),
            "scale": np.ones(()),
        }.items():
            self.register_buffer(name, torch.as_tensor(value, dtype=torch.float32))

    @functools.cached_property
    def _read(self) -> Any:
        """An index of the inputs that a hidden unit reads. Among thousands, few are."""
        used = self.hidden_weight.any(1)
        return slice(None) if 2 * used.sum() > len(used) else used.nonzero()[:, 0].numpy()

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:  # type: ignore[override]
        return super().state_dict(*args, **kwargs) | prefixed("local", vars(self._local) if self._local else {})

    def load_state_dict(self, state_dict: Mapping[str, Tensor], *args: Any, **kwargs: Any) -> Any:
        """A discriminator, or a reward of format 1, has no features of outcomes. Those then weigh nothing."""
        vars(self).pop("_read", None)
        self._local = LocalUnits.of(under("local", state_dict))
        state = {name: tensor for name, tensor in state_dict.items() if not name.startswith("local/")}
        if self._outcomes and "followed" not in state:
            state["followed"] = self.followed
            for name in {"prior", "group", "centre", "head", "draws"} & set(state):
                rest = getattr(self, name)[:, self._first_outcome :]
                state[name] = torch.cat([state[name], rest if name in ("prior", "group") else 0 * rest], dim=1)
        return super().load_state_dict(state, *args, **kwargs)

    @property
    def fitted(self) -> bool:
        return bool(self.draws.any())

    def _observed(self, observations: Observations, precise: bool = False) -> np.ndarray:
        vectors = self._flatten_observations(observations)
        if not self._images:
            return vectors
        pictures = (observations if key is None else observations[key] for key in self._images)
        dtype = torch.float64 if precise else torch.float32
        return np.concatenate(
            [vectors, *(cnn(one, dtype) for cnn, one in zip(self._conv_features, pictures, strict=True))], 1
        )

    def _join(self, before: np.ndarray, actions: np.ndarray, after: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        """(steps, inputs + 1): where the step ended, what changed, the action, and whether it terminated."""
        return np.concatenate([after, after - before, self._flatten_actions(actions), terminated[:, None]], axis=1)

    def encode_steps(
        self, observations: Observations, actions: np.ndarray, after: Observations, terminated: np.ndarray
    ) -> Tensor:
        return torch.from_numpy(self._join(self._observed(observations), actions, self._observed(after), terminated))

    def encode(self, clip: Clip) -> Tensor:
        seen = self._observed(clip.observations)
        return torch.from_numpy(self._join(seen[:-1], clip.actions, seen[1:], terminations(clip)))

    def _standard(self, inputs: Tensor) -> Tensor:
        return ((inputs[:, :-1] - self.mean) * self.inverse_std).clamp_(-INPUT_LIMIT, INPUT_LIMIT)

    def _units(self, inputs: Tensor) -> list[Tensor]:
        """Each kind of feature in turn, as (steps, features)."""
        standard = self._standard(inputs)
        read, terminated, observed = self._read, inputs[:, -1:], self._observed_width
        hidden = torch.addmm(self.hidden_phase, standard[:, read], self.hidden_weight[read]).cos_()
        if not self._outcomes:
            return [standard, hidden]
        at, change = self.followed.ravel(), slice(observed, 2 * observed)
        nearer = progress(inputs[:, at], inputs[:, observed + at], self.inverse_std[at])
        ending = torch.cat([terminated, terminated * jolt(inputs[:, change] * self.inverse_std[change])], dim=1)
        return [standard, hidden, nearer, ending, terminated * hidden]

    def _features(self, count: Tensor, *units: Tensor) -> Tensor:
        """(members, rows, features), for rows that each sum `count` steps."""
        columns = [
            one.expand(self.members, -1, -1)
            if shared
            else one.unflatten(1, (self.members, one.shape[1] // self.members)).transpose(0, 1)
            for one, shared in zip((count[:, None], *units), (True, True, False, False, True, False), strict=False)
        ]
        return torch.cat(columns, dim=2) - count[:, None] * self.centre[:, None]

    def step_features(self, inputs: Tensor) -> Tensor:
        features = self._features(inputs.new_ones(len(inputs)), *self._units(inputs))
        return _beside(features, self._local(self._standard(inputs))) if self._local else features

    def clip_features(self, clips: Sequence[Tensor]) -> Tensor:
        """(members, clips, features), summed over each clip's steps. A short clip simply has fewer."""
        together = max(min(ROWS_AT_ONCE, VALUES_AT_ONCE // self.head.shape[1]) // max(map(len, clips)), 1)
        sums = []
        for first in range(0, len(clips), together):
            some = clips[first : first + together]
            count = torch.tensor([len(clip) for clip in some])
            owners = torch.eye(len(some)).repeat_interleave(count, dim=1)  # (clips, steps)
            sums.append(self._features(count.float(), *(owners @ one for one in self._units(torch.cat(list(some))))))
        features = torch.cat(sums, dim=1)
        return _beside(features, self._summed(self._local, clips)) if self._local else features

    def _summed(self, units: Callable[[Tensor], Tensor], clips: Sequence[Tensor]) -> Tensor:
        return torch.stack([units(self._standard(clip)).sum(0) for clip in clips])

    def _weights(self) -> tuple[Tensor, Tensor]:
        """`head` and `draws`, for all the features."""
        if self._local is None:
            return self.head, self.draws
        return torch.cat([self.head, self._local.head], dim=1), torch.cat([self.draws, self._local.draws], dim=1)

    def logits(self, features: Tensor) -> Tensor:
        """(rows,): the ensemble's mean, in log-odds."""
        return torch.einsum("mrf,mf->r", features, self._weights()[0]) / self.members

    def _sample_logits(self, features: Tensor) -> Tensor:
        """(members * SAMPLES, rows): what each posterior sample says, in log-odds."""
        head, draws = self._weights()
        return (features @ (head[..., None] + draws)).transpose(1, 2).flatten(0, 1)

    def returns(self, clips: Sequence[Tensor]) -> Tensor:
        return self.logits(self.clip_features(clips))

    def sample_returns(self, clips: Sequence[Tensor]) -> Tensor:
        net = self
        if not self.fitted:  # before any label, the plausible rewards are the prior's
            net = copy.deepcopy(self)
            net._fit(PreferenceDataset(clips, torch.empty(0, 2).long(), torch.empty(0)), seed=0)
        return net._sample_logits(net.clip_features(clips))

    def uncertainty(
        self, observations: Observations, actions: np.ndarray, after: Observations, terminated: np.ndarray
    ) -> np.ndarray | None:
        if not self.fitted:  # a discriminator of format 1 has no samples
            return None
        features = self.step_features(self.encode_steps(observations, actions, after, terminated))
        features[..., 0] = 0  # the others are centred already
        return (self.scale * self._sample_logits(features).std(0)).numpy()

    def fit(self, data: PreferenceDataset) -> Tensor:
        return self._fit(data, seed=self._seed)

    def _fit(self, data: PreferenceDataset, *, seed: int) -> Tensor:
        features = self.standardise(data.clips)
        if not features.isfinite().all():
            raise RlhpError(DIVERGED)
        longest, own, group = max(map(len, data.clips)), features.shape[2], self.group
        variance = PRIOR_SCALE**2 * self.prior.double()
        if data.marked:
            marked = [(self._standard(data.clips[index]), good) for index, good in data.marked]
            labelled = self._standard(_sample_steps(data.clips))
            centre, precision, prior, kind = local_units.place(marked, labelled, observed=self._observed_width)
            units = functools.partial(local_units.activations, centre=centre, precision=precision)
            features = _beside(features, self._summed(units, data.clips))
            variance = torch.cat([variance, PRIOR_SCALE**2 * prior.expand(self.members, -1)], dim=1)
            group = torch.cat([group, group.max() + 1 + kind.expand(self.members, -1)], dim=1)
        variance[:, self._first_outcome :] *= longest**2  # an outcome, or a mark, does not grow with a clip's length
        design = (features[:, data.pairs[:, 0]] - features[:, data.pairs[:, 1]]).double() / longest
        fresh = functools.partial(LaplacePosterior, design, data.p_left.double(), self._settings.mistake_rate)
        simpler = variance.clone()
        simpler[:, self._first_outcome : self._first_outcome + self.followed.shape[1]] *= priors.UNPROVEN
        if fresh().log_evidence(variance) < fresh().log_evidence(simpler) + priors.STRONG_EVIDENCE:
            variance = simpler
        (posterior := fresh()).fit(variance, group if self._settings.ard else None)
        head, draws = posterior.weights / longest, posterior.sample(SAMPLES, seed=seed) / longest
        self.head.copy_(head[:, :own])
        self.draws.copy_(draws[:, :own])
        if data.marked:
            self._local = LocalUnits(centre, precision, head[:, own:].float(), draws[:, own:].float())
        self.set_scale(data.clips)
        return torch.sigmoid(posterior.held_out_gap().mean(0))

    def standardise(self, clips: Sequence[Tensor]) -> Tensor:
        """Set the input statistics and the features' centre, and return the clips' features.

        The constant feature is not centred. Only clips of unequal length give it a weight, so the reward's
        mean is zero until labels have said whether ending an episode is good or bad.
        """
        std, mean = torch.std_mean(_sample_steps(clips)[:, :-1].double(), dim=0, correction=0)
        self.mean.copy_(mean)
        self.inverse_std.copy_(torch.where(std > 1e-6 * mean.abs() + self._noise, 1 / std, 0))
        self.centre.zero_()
        self._local = None
        features = self.clip_features(clips)
        steps = features[..., :1].clone()
        centred = slice(1, self._first_outcome)
        self.centre[:, centred] = features[..., centred].sum(1) / steps.sum(1)
        return features - steps * self.centre[:, None]

    def set_scale(self, clips: Sequence[Tensor]) -> None:
        steps = _sample_steps(clips)
        pieces = steps[:: len(steps) // 4096 + 1].split(max(VALUES_AT_ONCE // self.head.numel(), 1))
        self.scale.fill_(unit_scale(torch.cat([self.logits(self.step_features(piece)) for piece in pieces])))

    def reward_function(self, dtype: type[np.floating] = np.float32) -> RewardFunction:
        """With the members folded into one. An agent calls it at every vector step, where torch's cost for each
        operation would outweigh the arithmetic."""
        split, head = 1 + len(self.mean), self.head.double() * self.scale / self.members

        def array(tensor: Tensor) -> np.ndarray:
            return tensor.numpy().astype(dtype)

        read, observed = self._read, self._observed_width
        mean, inverse_std, weight, phase = map(
            array, (self.mean, self.inverse_std, self.hidden_weight[read], self.hidden_phase)
        )
        linear, bias = array(head[:, 1:split].sum(0)), array(head[:, 0].sum() - (head * self.centre).sum())
        curved, change = array(head[:, split : self._first_outcome]).ravel(), slice(observed, 2 * observed)
        if self._outcomes:
            own = head[:, self._first_outcome :].split([self.followed.shape[1], 1, 1, self.hidden], dim=1)
            at, unit = self.followed.unique(return_inverse=True)
            nearer = array(head.new_zeros(len(at)).index_add(0, unit.ravel(), own[0].ravel()))
            at, ending, by_jolt, by_place = at.numpy(), array(own[1].sum()), array(own[2].sum()), array(own[3]).ravel()

        local = self._local
        by_mark = array(local.head.double().mean(0) * self.scale) if local else None

        def reward(
            observations: Observations, actions: np.ndarray, after: Observations, terminated: np.ndarray
        ) -> np.ndarray:
            before, after = (self._observed(one, dtype is np.float64) for one in (observations, after))
            inputs = self._join(before, actions, after, terminated)
            standard = np.minimum(np.maximum((inputs[:, :-1] - mean) * inverse_std, -INPUT_LIMIT), INPUT_LIMIT)
            hidden = np.cos(standard[:, read] @ weight + phase)
            rewards = standard @ linear + hidden @ curved + bias
            if local:
                rewards += local(torch.from_numpy(standard)).numpy() @ by_mark
            if self._outcomes:
                rewards += progress(inputs[:, at], inputs[:, observed + at], inverse_std[at]) @ nearer
                if terminated.any():
                    jolts = jolt(inputs[terminated, change] * inverse_std[change])[:, 0]
                    rewards[terminated] += ending + by_jolt * jolts + hidden[terminated] @ by_place
            return rewards

        return reward


def _beside(features: Tensor, shared: Tensor) -> Tensor:
    """Each member's features, and then some of shape (rows, features) that all of them have."""
    return torch.cat([features, shared.expand(len(features), -1, -1)], dim=2)


def _sample_steps(clips: Sequence[Tensor]) -> Tensor:
    most = min(200_000, 4 * VALUES_AT_ONCE // clips[0].shape[1])
    return torch.cat(list(clips[:: sum(map(len, clips)) // most + 1]))
