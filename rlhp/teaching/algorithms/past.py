"""Do the labels depend on something that happened earlier in an episode, and that the observation does not hold?

It picks the event that goes best with the labels, adds a flag for it to the observation, and fits the default reward
with the flag and without.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from rlhp.config.schema import RewardSettings
from rlhp.envs.flattening import flattener
from rlhp.envs.names import entries_of
from rlhp.rewards.base import PreferenceDataset, RewardNet
from rlhp.rewards.random_features import RandomFeatures
from rlhp.storage.diagnosis import Event
from rlhp.types import Clip, Observations

PLACES, MOST_NUMBERS = 600, 64  # that events are tried at, and for
PLACE_COST = 3.0  # nats, since so many are tried
LEVELS = np.linspace(0.1, 0.9, 9)  # an event is tried at those that it has reached in these shares of the steps


@dataclass(frozen=True)
class Retraced:
    clip: Clip
    episode: Observations  # from its start to the clip's end


class _Gauge(NamedTuple):
    """The event has happened once this has been low enough."""

    kind: Literal["near", "above", "below", "after"]
    entries: tuple[int, ...] = ()
    place: tuple[float, ...] = ()

    def lowest(self, numbers: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """(steps,): so far, in one episode."""
        own = numbers[:, self.entries]
        if self.kind == "after":
            return -np.arange(len(numbers))
        if self.kind == "near":
            return np.minimum.accumulate(np.linalg.norm((own - self.place) / spread[[*self.entries]], axis=1))
        return np.minimum.accumulate(own[:, 0] if self.kind == "below" else -own[:, 0])

    def event(self, level: float) -> Event:
        return Event(self.kind, self.entries, self.place or (level if self.kind == "below" else -level,))


def likeliest_event(
    reward: RewardNet, retraced: Sequence[Retraced], data: PreferenceDataset, *, known: float
) -> tuple[Event, float]:
    """With the nats by which its flag explains the labels better than they can be without, and than `known`.

    `data` has the pairs, by their places in `retraced`.
    """
    spaces, settings = reward.spaces, RewardSettings(terms=list(reward.term_names))
    flat = [flattener(spaces[0])(one.episode) for one in retraced]
    flagged = Box(-np.inf, np.inf, (flat[0].shape[1] + 1,))
    net = RandomFeatures((flagged, spaces[1]), settings, seed=0)

    def fit(flags: Sequence[np.ndarray], *, afresh: bool) -> tuple[float, np.ndarray]:
        seen = (np.column_stack(one).astype(np.float32) for one in zip(flat, flags, strict=True))
        clips = [
            net.encode(replace(one.clip, observations=own[-len(one.clip) - 1 :]))
            for one, own in zip(retraced, seen, strict=True)
        ]
        if afresh:
            net.forget()
        net.fit(replace(data, clips=clips))
        return net.evidence or 0, net.returns(clips).numpy()

    without, returns = fit([np.zeros(len(one)) for one in flat], afresh=True)
    episodes = [entries_of(spaces[0], one.episode) for one in retraced]
    event, flags = _best_event(episodes, retraced, data, returns)
    with_flag = fit(flags, afresh=True)[0]
    # That search may have been luckier for other reasons, so its terms get a chance with what is observed already.
    return event, with_flag - max(known, without, fit(_observed_flag(flat, flags), afresh=False)[0])


def _observed_flag(episodes: Sequence[np.ndarray], flags: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The number with two values that agrees most with `flags`, as 0 or 1. With none, it is 0 throughout."""
    numbers, wanted = np.concatenate(episodes), np.concatenate(flags)
    is_high = numbers == numbers.max(0)
    own = is_high[:, (is_high | (numbers == numbers.min(0))).all(0) & ~is_high.all(0)]
    own = np.hstack([own, ~own])
    best = own[:, (own == wanted[:, None]).mean(0).argmax()] if own.size else np.zeros(len(numbers))
    return np.split(best, np.cumsum(list(map(len, episodes)))[:-1])


def _gauges(episodes: Sequence[np.ndarray]) -> list[_Gauge]:
    """A number that stays as it is throughout an episode has no past."""
    rng, numbers = np.random.default_rng(0), np.concatenate(episodes)
    varying = np.flatnonzero(sum(np.ptp(one, axis=0) for one in episodes)).tolist()
    found = [_Gauge("after")]
    for entry in rng.permutation(varying)[:MOST_NUMBERS].tolist():
        found += [_Gauge("above", (entry,)), _Gauge("below", (entry,))]
    for first in rng.integers(len(varying) - 1, size=PLACES) if len(varying) > 1 else ():
        entries = varying[first : first + 2]
        found.append(_Gauge("near", tuple(entries), tuple(numbers[rng.integers(len(numbers)), entries].tolist())))
    return found


def _best_event(
    episodes: Sequence[np.ndarray], retraced: Sequence[Retraced], data: PreferenceDataset, returns: np.ndarray
) -> tuple[Event, list[np.ndarray]]:
    """With its flag at each step of each episode. It should go with the labels alone, and beside the `returns` too."""
    lengths, (left, right) = [len(one.clip) for one in retraced], data.pairs.numpy().T
    spread, gauges, lean = np.concatenate(episodes).std(0), _gauges(episodes), data.p_left.numpy() - 0.5
    known = (known := returns[left] - returns[right]) / (np.linalg.norm(known) + 1e-30)
    tried = []
    for gauge in gauges:
        shown = np.concatenate([gauge.lowest(one, spread)[-n:] for one, n in zip(episodes, lengths, strict=True)])
        levels = np.quantile(shown, LEVELS)
        sums = np.add.reduceat(shown[:, None] <= levels, np.cumsum(lengths) - lengths, dtype=float)
        gaps = sums[left] - sums[right]  # (pairs, levels)
        gains = _gains(gaps, lean) + _gains(gaps - np.outer(known, known @ gaps), lean - known * (known @ lean))
        tried.append((gains.max() - PLACE_COST * (gauge.kind == "near"), float(levels[gains.argmax()])))
    gauge, level = gauges[best := tried.index(max(tried))], tried[best][1]
    return gauge.event(level), [gauge.lowest(one, spread) <= level for one in episodes]


def _gains(gaps: np.ndarray, lean: np.ndarray) -> np.ndarray:
    """In nats, of a least-squares fit to each column."""
    explained = np.square(lean @ gaps) / (np.square(gaps).sum(0) * (lean @ lean) + 1e-30)
    return -len(lean) / 2 * np.log1p(-explained.clip(max=0.999))
