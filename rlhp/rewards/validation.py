"""How well the reward predicts labels on steps that it was not fitted on."""

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rlhp.rewards.base import PreferenceDataset, RewardNet
from rlhp.types import Clip

FOLDS = 5


def cross_validate(folds: np.ndarray, predict: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """(pairs,): each one's prediction by a fit that left out both its clips' folds, or NaN if that leaves nothing.

    `folds` is (pairs, 2). `predict` is given masks of the pairs to fit and of those to predict.
    """
    folds, found = np.sort(folds), np.full(len(folds), np.nan)
    for held_out in np.unique(folds, axis=0):
        if (trained := np.isin(folds, held_out).sum(1) == 0).any():
            tested = (folds == held_out).all(1)
            found[tested] = predict(trained, tested)
    return found


def held_out_hits(
    make_net: Callable[[], RewardNet], data: PreferenceDataset, clips: Iterable[Clip], *, seed: int
) -> list[float]:
    """For each decisive label that can be tested, 1 if it was predicted, and 0.5 if the fit had no view.

    `clips` are those of `data`.
    """

    def predict(trained: np.ndarray, tested: np.ndarray) -> np.ndarray:
        (net := make_net()).fit(data.only(torch.from_numpy(trained)))
        return net.predict_preferences(data.only(torch.from_numpy(tested))).numpy()

    pairs, p_left = data.pairs.numpy(), data.p_left.numpy()
    chances = cross_validate(folds_of(overlap_groups(clips), pairs, np.random.default_rng(seed))[pairs], predict)
    leads = ((chances - 0.5) * (p_left - 0.5))[(p_left != 0.5) & ~np.isnan(chances)]
    return ((np.sign(leads) + 1) / 2).tolist()


def folds_of(groups: np.ndarray, pairs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each clip's fold. A group is never split, nor are the groups that pairs join, unless they would overfill one."""
    joined = _components(groups[pairs], groups.max() + 1)[groups]
    is_small = np.bincount(joined)[joined] <= max(len(groups) / FOLDS, 2)
    units = np.where(is_small, joined, len(groups) + groups)
    sizes, loads, fold_of = Counter(rng.permutation(units).tolist()), np.zeros(FOLDS), {}
    for unit, size in sizes.most_common():
        fold_of[unit] = int(loads.argmin())
        loads[fold_of[unit]] += size
    return np.array([fold_of[unit] for unit in units.tolist()])


def overlap_groups(clips: Iterable[Clip]) -> np.ndarray:
    """A number for each clip, which it shares with those that overlap it.

    An imported clip does not say where it was cut from, so steps are known by their content. One that is seen with
    different neighbours is one that the environment repeats, as on a grid, and shows no overlap.
    """
    holders, neighbours, count = defaultdict(list), defaultdict(set), 0
    for count, clip in enumerate(clips, 1):
        for step in (steps := _step_digests(clip)):
            holders[step].append(count - 1)
        for earlier, later in itertools.pairwise(steps):
            neighbours[earlier, "next"].add(later)
            neighbours[later, "last"].add(earlier)
    links = [
        link
        for step, held in holders.items()
        if len(held) > 1 and len(neighbours[step, "next"]) <= 1 and len(neighbours[step, "last"]) <= 1
        for link in itertools.pairwise(held)
    ]
    return _components(np.array(links, int).reshape(-1, 2), count)


def _step_digests(clip: Clip) -> Sequence[bytes]:
    parts = clip.observations.values() if isinstance(clip.observations, dict) else [clip.observations]
    return [
        hashlib.blake2b(
            b"".join([clip.actions[at].tobytes(), *(one[at : at + 2].tobytes() for one in parts)]), digest_size=8
        ).digest()
        for at in range(len(clip))
    ]


def _components(links: np.ndarray, count: int) -> np.ndarray:
    return connected_components(coo_array((np.ones(len(links)), links.T), shape=(count, count)), directed=False)[1]
