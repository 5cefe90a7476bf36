"""Fit a reward to several labelers, as far as each can be relied on."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import torch
from sqlite_utils import Database
from torch import Tensor

from rlhp.config.schema import RewardSettings
from rlhp.rewards.base import RewardNet
from rlhp.rewards.random_features import RandomFeatures
from rlhp.runs import weighing
from rlhp.storage import diagnosis, team
from rlhp.storage.diagnosis import Evidence
from rlhp.storage.labels import Preference
from rlhp.storage.marks import Mark
from rlhp.teaching.algorithms.datasets import EncodedClips

SHARES = {"terms": 2, "own terms": 2, "linear": 1, "cosines": 1, "endings": 0.5}  # of the features' variance


class WeighedFit:
    def __init__(self, db: Database, net: RewardNet, encoded: EncodedClips) -> None:
        self._db, self._net, self._encoded = db, net, encoded
        self._unused: set[int] = set()  # labels

    def __call__(
        self, given: Sequence[Preference], automatic: Sequence[tuple[int, int]], marked: Sequence[Mark]
    ) -> Tensor | None:
        """Each label's p_left had it been left out, if the net can tell. Terms show who is careless, and are found
        better without them, so it may fit twice."""
        kept, held_out = None, None
        for _ in range(2):
            found = weighing.reliabilities(self._db, given, functools.partial(self._differences, given))
            if kept == (kept := weighing.to_fit(given, found)):
                break
            if (unused := {one.label_id for one, own in zip(given, kept, strict=True) if not own}) - self._unused:
                self._net.forget()
            self._unused, fitted = unused, list(itertools.compress(given, kept))
            held_out = self._net.fit(self._encoded.dataset(fitted, automatic, marked))
        team.store_reliabilities(self._db, found)
        nats = None if automatic or marked else self._net.evidence  # those would lend the labels their pattern
        diagnosis.store(self._db, Evidence, None if nats is None else Evidence(nats, len(given) - len(self._unused)))
        if held_out is None or not self._unused:
            return held_out if held_out is None else held_out[: len(given)]
        every = self._net.predict_preferences(self._encoded.dataset(given))
        return every.masked_scatter(torch.tensor(kept), held_out.to(every))

    @functools.cached_property
    def _reader(self) -> tuple[RandomFeatures, EncodedClips]:
        """Another kind of reward has no features to go by, so it borrows the default's."""
        if isinstance(self._net, RandomFeatures):
            return self._net, self._encoded
        return (net := RandomFeatures(self._net.spaces, RewardSettings(), seed=0)), EncodedClips(self._db, net.encode)

    def _differences(self, given: Sequence[Preference]) -> np.ndarray:
        net, data = self._reader[0], self._reader[1].dataset(given)
        features = net.features if net.fitted else net.fixed_features(data.clips)
        sums = features.of_clips(data.clips)
        sums -= sums[:, :1] * (sums.sum(0) / sums[:, 0].sum()) * features.centred
        gaps = sums[data.pairs[:, 0].numpy()] - sums[data.pairs[:, 1].numpy()]
        gaps /= np.sqrt(np.square(gaps).mean(0)) + 1e-6 * abs(sums).mean(0) + 1e-12
        own = ((gaps[:, features.places[name]], share) for name, share in SHARES.items())
        return np.hstack([one * np.sqrt(share / max(one.shape[1], 1)) for one, share in own])
