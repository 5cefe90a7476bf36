"""The reward that ranks recorded episodes. docs/method.md has its equations.

It is the default reward's kind of model, with one difference: a clip is worth the mean of its rewards. With their sum,
episodes of unequal length would teach it length before anything else.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch

from rlhp.config.schema import RewardSettings
from rlhp.recordings.posterior import Pairs
from rlhp.rewards.families import Cosines, Linear
from rlhp.rewards.inputs import INPUT_LIMIT
from rlhp.rewards.laplace import LaplacePosterior

PRIOR_SCALE = 4.0  # log-odds between two episodes whose features are a standard deviation apart
LATE_SHARE, LENGTH_SHARE = 0.5, 0.1  # of the prior's variance, beside 1 for a stream's mean
TERM_SHARE = 2.0  # for each of the user's own
LATENESS = 4  # the power of the time by which the late features weigh a step
LEAST_SPREAD = 0.05  # of a feature between episodes, in standard deviations between steps
SAMPLE = 128  # episodes that the statistics come from
SAMPLE_ROWS = 64  # of each


@dataclass(frozen=True)
class Stream:
    """The states, or one camera's features. A camera has fewer rows than steps."""

    rows: np.ndarray  # (rows, inputs)
    row_of: np.ndarray  # (steps,)
    shares: tuple[tuple[int, float], ...]  # each kind of input's number, and its weight in the prior
    seconds: np.ndarray | None = None  # (steps,): how long each lasts, if they differ

    @property
    def weights(self) -> np.ndarray:
        """(2, steps), each with a mean of 1: for the mean over time, and for that over the late part of it."""
        lasts = np.ones(len(self.row_of)) if self.seconds is None else self.seconds
        both = lasts * (lasts.cumsum() / lasts.sum()) ** np.array([[0], [LATENESS]])
        return both / both.mean(1, keepdims=True)

    def window(self, steps: slice) -> "Stream":
        return Stream(self.rows, self.row_of[steps], self.shares, None if self.seconds is None else self.seconds[steps])


@dataclass(frozen=True)
class Inputs:
    """All that the reward reads of a clip."""

    streams: dict[str, Stream]
    steps: int
    whole: bool  # only a whole episode has a length that could be judged
    terms: np.ndarray  # (steps, terms): the user's own

    @property
    def is_read(self) -> bool:
        return bool(self.streams or self.terms.size)

    def window(self, start: int, steps: int) -> "Inputs":
        streams = {name: one.window(slice(start, start + steps)) for name, one in self.streams.items()}
        return Inputs(streams, steps, self.whole and steps == self.steps, self.terms[start : start + steps])

    def evenly_timed(self, most: int) -> np.ndarray:
        """The steps at evenly spaced times."""
        uneven = [one.seconds for one in self.streams.values() if one.seconds is not None]
        ends = (uneven[0] if uneven else np.ones(self.steps)).cumsum()
        count = most if uneven else min(most, self.steps)
        return np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)


class _Units:
    """A stream's standardised inputs and hidden units."""

    def __init__(self, sample: Sequence[Stream], hidden: int, rng: np.random.Generator) -> None:
        rows = np.concatenate([one.rows[:: len(one.rows) // SAMPLE_ROWS + 1] for one in sample]).astype(float)
        mean, std = rows.mean(0), rows.std(0)
        varies = std > 1e-6 * abs(mean) + 1e-9
        self._mean, self._inverse_std = mean.astype(np.float32), (varies / (std + ~varies)).astype(np.float32)
        counts, weights = zip(*sample[0].shares, strict=True)
        shares = np.repeat(weights, counts) * varies + 1e-9
        shares /= shares.sum()
        self._cosines = Cosines.drawn(shares, members=1, hidden=hidden, rng=rng)
        linear, curved = Linear(shares).prior(0), self._cosines.prior(0)
        self.prior = np.concatenate([linear.share, curved.share])
        self.group = 1 + np.concatenate([linear.group, len(shares) + curved.group])

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        standard = ((rows - self._mean) * self._inverse_std).clip(-INPUT_LIMIT, INPUT_LIMIT)
        return np.hstack([standard, self._cosines.of(standard)])

    def pooled(self, stream: Stream) -> np.ndarray:
        """(2, units): their mean over the steps, and over the late steps."""
        steps, used = len(stream.row_of), slice(stream.row_of[0], stream.row_of[-1] + 1)
        weights = [np.bincount(stream.row_of - used.start, one) for one in stream.weights]
        return np.float32(weights) @ self(stream.rows[used]) / steps  # type: ignore[arg-type]


class EpisodeReward:
    """A clip's features are each stream's pooled units, the sum of each of the user's terms, and last the log of its
    length, all standardised over episodes. What a clip lacks is 0, as for an ordinary episode."""

    def __init__(self, episodes: Sequence[Inputs], settings: RewardSettings, *, seed: int) -> None:
        self._settings, self._seed = settings, seed
        self._units, self._statistics, prior, group = {}, {}, [], [np.zeros(1, int)]
        for name in sorted({name for one in episodes for name in one.streams}):
            sample = [one.streams[name] for one in episodes if name in one.streams][:SAMPLE]
            units = self._units[name] = _Units(sample, settings.members * settings.hidden, np.random.default_rng(seed))
            pooled = np.stack(list(map(units.pooled, sample)))
            self._statistics[name] = pooled.mean(0), 1 / np.hypot(pooled.std(0), LEAST_SPREAD)
            for share in (1, LATE_SHARE):
                prior.append(share * units.prior)
                group.append(units.group + group[-1].max())
        lengths = np.log([one.steps for one in episodes])
        self._length = lengths.mean(), 1 / math.hypot(lengths.std(), LEAST_SPREAD)
        sums = np.array(
            [one.terms.sum(0, dtype=float) for one in episodes if one.is_read] or [[0] * len(settings.terms)]
        )
        varies = np.ptp(sums, axis=0) > 1e-6 * abs(sums[0])
        self._terms, own = (sums.mean(0), varies / (sums.std(0) + ~varies)), np.ones(len(settings.terms), int)
        length = LENGTH_SHARE if settings.observations is None else 1e-30
        self._prior = PRIOR_SCALE**2 * torch.tensor(np.concatenate([*prior, TERM_SHARE * own, [length]]))[None]
        self._group = torch.tensor(np.concatenate([*group[1:], own + group[-1].max(), [0]]))[None]
        self._own = slice(-1 - len(own), -1)
        edges = [0, *accumulate(2 * len(units.prior) for units in self._units.values())]
        self.columns = {name: slice(*edges[at : at + 2]) for at, name in enumerate(self._units)}
        self._spread = np.var([self.features(one) for one in episodes[:SAMPLE]], 0)

    @property
    def size(self) -> int:
        return self._prior.shape[1]

    def features(self, clip: Inputs) -> np.ndarray:
        found = np.zeros(self.size, np.float32)
        for name in self._units.keys() & clip.streams.keys():
            centre, inverse_std = self._statistics[name]
            pooled = (self._units[name].pooled(clip.streams[name]) - centre) * inverse_std
            if not clip.whole:  # its end is not the episode's, but whether it gets better or worse can be judged
                pooled[1] -= pooled[0]
            found[self.columns[name]] = pooled.ravel()
        if clip.terms.size:
            found[self._own] = (clip.terms.sum(0, dtype=float) - self._terms[0]) * self._terms[1]
        found[-1] = (math.log(clip.steps) - self._length[0]) * self._length[1] if clip.whole else 0
        return found

    def term_weights(self, weights: np.ndarray) -> np.ndarray:
        """(terms, ...): in log-odds for each unit of their sums."""
        return (weights[self._own].T * self._terms[1]).T

    def variances(self, pairs: Pairs) -> np.ndarray:
        """(features,): the weights' prior, leaning halfway to the inputs that these pairs find relevant.

        Under it, the episodes' scores have a variance of 1.
        """
        priors = [self._prior[0].numpy()]
        if self._settings.ard and len(pairs):
            design, target = torch.tensor(pairs.differences).double()[None], torch.tensor(pairs.p_left)
            posterior = LaplacePosterior(design, target, self._settings.mistake_rate)
            priors.append(posterior.fit(self._prior, self._group)[0].numpy())
        return np.mean([one / max(one @ self._spread, LEAST_SPREAD * one.sum()) for one in priors], 0)

    def unseen_variance(self, features: np.ndarray, episodes: Sequence[Inputs], weights: np.ndarray) -> np.ndarray:
        """(episodes,): what the cameras that each lacks could have added to its score. `weights` are samples."""
        variance = np.zeros(len(episodes))
        for name, columns in self.columns.items():
            has = np.array([name in one.streams for one in episodes])
            if has.any() and not has.all():
                variance[~has] += np.square(features[has, columns] @ weights[columns]).mean()
        return variance

    def rewards(self, episode: Inputs, all_weights: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """At these steps. Their mean over the episode's time is what its features add to its score."""
        found = np.full(len(steps), all_weights[-1] * (math.log(episode.steps) - self._length[0]) * self._length[1])
        found += episode.steps * episode.terms[steps] @ self.term_weights(all_weights)
        for name in self._units.keys() & episode.streams.keys():
            (centre, inverse_std), stream = self._statistics[name], episode.streams[name]
            weights = (all_weights[self.columns[name]].reshape(2, -1) * inverse_std).astype(np.float32)
            rows, row_of = np.unique(stream.row_of[steps], return_inverse=True)
            usual, late = (weights @ self._units[name](stream.rows[rows]).T - (weights * centre).sum(1)[:, None])[
                :, row_of
            ]
            found += usual + late * np.divide(*stream.weights[::-1].clip(min=1e-9))[steps]
        return found
