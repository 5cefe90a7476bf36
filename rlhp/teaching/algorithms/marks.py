"""What a mark teaches: its stretch against stretches of equal length around it."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rlhp.storage.marks import Mark

NEIGHBOURS = 4  # two on each side, where there is room
MOST_PIECES = 4


class Stretch(NamedTuple):
    clip: int
    start: int
    stop: int


def comparisons(marked: Sequence[Mark], *, steps: int, longest: int) -> Iterator[tuple[Stretch, Stretch, bool]]:
    """A marked stretch, one around it, and whether the first is the better: for the marks on a clip of so many `steps`.

    A reward's prior is scaled to its longest clip, so a mark of more than `longest` steps is compared in pieces.
    """
    for mark in marked:
        alike = np.zeros(steps, bool)  # the steps that have this verdict
        for one in marked:
            alike[one.start : one.stop] |= one.good == mark.good
        length = min(mark.stop - mark.start, longest)
        pieces = min(math.ceil((mark.stop - mark.start) / length), MOST_PIECES)
        around = _neighbours(mark, length, alike)
        for start in np.linspace(mark.start, mark.stop - length, pieces).round().astype(int).tolist():
            for other in around:
                yield Stretch(mark.clip, start, start + length), Stretch(mark.clip, other, other + length), mark.good


def _neighbours(mark: Mark, length: int, alike: np.ndarray) -> list[int]:
    """The starts of the nearest stretches that are free of its verdict, or failing that, of those that are freest.

    Steps that two stretches share cancel out, so a short video still gives a comparison.
    """
    latest, starts = len(alike) - length, list[int]()
    for gap in range(0, len(alike), length):
        starts += [max(mark.start - gap - length, 0), min(mark.stop + gap, latest)]
    covered = {start: int(alike[start : start + length].sum()) for start in starts}
    fewest = min(covered.values())
    return [start for start, count in covered.items() if count == fewest < length][:NEIGHBOURS]
