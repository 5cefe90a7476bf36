"""A run's labels and marks, as a reward is fitted to them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import torch
from sqlite_utils import Database

from rlhp.rewards.base import Encoded, PreferenceDataset
from rlhp.storage import clips
from rlhp.storage.labels import Preference
from rlhp.storage.marks import Mark
from rlhp.teaching.algorithms.marks import Stretch, comparisons
from rlhp.types import Clip, window


class EncodedClips:
    """Each clip, or stretch of one, is read from the database and encoded once."""

    def __init__(self, db: Database, encode: Callable[[Clip], Encoded]) -> None:
        self._db, self._encode = db, encode
        self._kept: dict[int, Encoded] = {}
        self._stretches: dict[Stretch, Encoded] = {}

    def get(self, clip_id: int) -> Encoded:
        if clip_id not in self._kept:
            self._kept[clip_id] = self._encode(clips.load_clip(self._db, clip_id))
        return self._kept[clip_id]

    def one_step(self, clip_id: int) -> Encoded:
        """Always the same one of a clip, and at another place in the next clip."""
        step = Stretch(clip_id, start := clip_id % len(self.get(clip_id)), start + 1)
        self._encode_stretches(clip_id, {step})
        return self._stretches[step]

    def _encode_stretches(self, clip_id: int, stretches: set[Stretch]) -> None:
        if missing := stretches.difference(self._stretches):
            clip = clips.load_clip(self._db, clip_id)
            self._stretches |= {one: self._encode(window(clip, one.start, one.stop)) for one in missing}

    def keep_only(self, clip_ids: Sequence[int]) -> list[Encoded]:
        self._kept = {clip_id: self.get(clip_id) for clip_id in clip_ids}
        return [self._kept[clip_id] for clip_id in clip_ids]

    def dataset(
        self, given: Sequence[Preference], automatic: Sequence[tuple[int, int]] = (), marked: Sequence[Mark] = ()
    ) -> PreferenceDataset:
        """The labels come first. In an automatic pair, the first clip is the better."""
        compared = [(one.left_clip, one.right_clip) for one in given] + list(automatic)
        ids, pairs = torch.tensor(compared, dtype=torch.long).reshape(-1, 2).unique(return_inverse=True)
        encoded, places = list(map(self.get, ids.tolist())), dict[Stretch, int]()
        from_marks = [
            (*(places.setdefault(stretch, len(encoded) + len(places)) for stretch in (own, other)), good)
            for own, other, good in self._compared(marked, longest=max(map(len, encoded), default=None))
        ]
        more = torch.tensor(from_marks, dtype=torch.long).reshape(-1, 3)
        p_left = torch.tensor([one.p_left for one in given] + [1.0] * len(automatic) + more[:, 2].tolist()).float()
        verdicts = list(dict.fromkeys((index, bool(good)) for index, _, good in more.tolist()))
        encoded += [self._stretches[stretch] for stretch in places]
        return PreferenceDataset(encoded, torch.cat([pairs, more[:, :2]]), p_left, verdicts)

    def _compared(self, marked: Sequence[Mark], *, longest: int | None) -> Iterator[tuple[Stretch, Stretch, bool]]:
        by_clip = defaultdict(list)
        for mark in marked:
            by_clip[mark.clip].append(mark)
        for clip_id, own in by_clip.items():
            steps = clips.outline(self._db, clip_id)[0]
            pairs = list(comparisons(own, steps=steps, longest=longest or steps))
            self._encode_stretches(clip_id, {stretch for pair in pairs for stretch in pair[:2]})
            yield from pairs
