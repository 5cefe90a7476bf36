"""Automatic pairs say that a demonstration beats early play. They count only as far as the labels do not object."""

from collections.abc import Sequence

from sqlite_utils import Database

from rlhp.config.schema import RewardSettings
from rlhp.envs.spaces import Space
from rlhp.rewards.random_features import RandomFeatures
from rlhp.storage.labels import Preference
from rlhp.teaching.algorithms.datasets import EncodedClips

LEAST_SUPPORT = 0.3  # the chance that a reward from the labels alone must give the demonstration's winning


class AutomaticPairs:
    def __init__(self, db: Database, spaces: tuple[Space, Space], *, seed: int) -> None:
        self._net = RandomFeatures(spaces, RewardSettings(max_terms=0), seed=seed)
        self._clips = EncodedClips(db, self._net.encode)

    def unopposed(self, pairs: Sequence[tuple[int, int]], given: Sequence[Preference]) -> list[tuple[int, int]]:
        """None of them, if the labels are against most: then people want something else than was demonstrated."""
        if not pairs or not any(one.p_left != 0.5 for one in given):
            return list(pairs)
        self._net.fit(self._clips.dataset(given))
        support = self._net.predict_preferences(self._clips.dataset((), pairs)).tolist()
        kept = [pair for pair, share in zip(pairs, support, strict=True) if share >= LEAST_SUPPORT]
        return kept if 2 * len(kept) > len(pairs) else []
