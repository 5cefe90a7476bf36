"""The labelled clips as the search reads them: of a size that does not grow with the run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlhp.rewards.terms.grammar import Table, Term

MOST_PAIRS = 512
MOST_ROWS, MOST_VALUES = 8192, 2**23
FEWEST_ROWS = 4  # of a clip
JITTER_SHARE = 0.3  # of a step's spread, which a clip's sum of it is taken to have at least
ROUNDING = 1e-6  # of a value: a smaller spread is none
TERMS_AT_ONCE = 64


def spread_of(count: int, most: int) -> np.ndarray:
    """Up to `most` of the numbers below `count`, evenly spaced and ending with the last."""
    kept = min(count, most)
    return np.arange(1, kept + 1) * count // kept - 1


@dataclass(frozen=True)
class Feature:
    gaps: np.ndarray  # (pairs,): the left clip's sum of a term less the right one's, in units
    unit: float  # the sum's standard deviation over the clips


class Sample:
    """Each clip has the same number of rows. A row stands for the steps since the one before it, or for none."""

    def __init__(self, clips: Sequence[np.ndarray], pairs: np.ndarray, *, observed: int) -> None:
        used, places = np.unique(pairs, return_inverse=True)
        self._left, self._right = places.reshape(-1, 2).T
        clips = [clips[index] for index in used]
        room = min(MOST_ROWS, MOST_VALUES // clips[0].shape[1]) // len(clips)
        rows = min(max(map(len, clips)), max(room, FEWEST_ROWS))
        after, before, self.steps = [], [], np.zeros((len(clips), rows), np.float32)
        for clip, steps in zip(clips, self.steps, strict=True):
            ends = spread_of(len(clip) - 1, rows - 1) if len(clip) > 1 else np.arange(0)
            ends = np.append(ends, [len(clip) - 1] * (rows - len(ends)))  # the last, which may terminate, is alone
            steps[:] = np.diff(ends, prepend=-1)
            starts = np.minimum(ends + 1 - steps.astype(int), len(clip) - 1)
            after.append(clip[ends])
            before.append(clip[starts, :observed] - clip[starts, observed : 2 * observed])
        self.table = Table(np.concatenate(after), observed, np.concatenate(before))
        self.counted = np.sign(self.steps)
        self.real = self.counted.ravel().nonzero()[0]  # the rows that are no padding
        self._lengths = self.steps.sum(1)
        self._features: dict[Term, Feature] = {}

    def gaps(self, by_clip: np.ndarray) -> np.ndarray:
        """Left less right, along the last axis."""
        return by_clip[..., self._left] - by_clip[..., self._right]

    def features(self, terms: Sequence[Term]) -> np.ndarray:
        """(terms, pairs)"""
        new = [term for term in dict.fromkeys(terms) if term not in self._features]
        for progress in (False, True):
            alike = [term for term in new if term.progress == progress]
            for first in range(0, len(alike), TERMS_AT_ONCE):
                some = alike[first : first + TERMS_AT_ONCE]
                values = np.array([term.values(self.table) for term in some])
                sizes = np.array([self.table[term.factor][0] for term in some])
                gaps, units = self.summed(values, progress=progress, sizes=sizes)
                self._features |= zip(some, map(Feature, gaps, units.tolist()), strict=True)
        return np.array([self._features[term].gaps for term in terms]).reshape(len(terms), len(self._left))

    def unit(self, term: Term) -> float:
        self.features([term])
        return self._features[term].unit

    def summed(
        self, values: np.ndarray, *, progress: bool = False, sizes: np.ndarray | float = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gaps (quantities, pairs) and the units of some values (quantities, rows). One that does not vary has
        gaps of 0. `sizes` are of the numbers that they are differences of, whose rounding is no variation."""
        rounding = ROUNDING * np.maximum(abs(values[:, 0]), np.abs(sizes)) * self._lengths.mean() + 1e-15
        if progress:
            sums = np.einsum("qcr,cr->qc", values.reshape(-1, *self.steps.shape), self.counted)
            variance = np.square(sums).mean(1)
        else:
            values = values - (values @ self.steps.ravel() / self._lengths.sum())[:, None]
            sums = np.einsum("qcr,cr->qc", values.reshape(-1, *self.steps.shape), self.steps)
            by_step = np.einsum("qr,qr->q", values, values) / values.shape[1]
            variance = np.maximum(np.square(sums).mean(1), (JITTER_SHARE * self._lengths.mean()) ** 2 * by_step)
        units = np.where(variance > np.square(rounding), np.sqrt(variance), np.inf)
        return np.nan_to_num(self.gaps(sums) / units[:, None], nan=0).astype(float), units
