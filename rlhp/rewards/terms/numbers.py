"""The numbers that terms may read, and how each behaves over the labelled steps.

Which two may be a place and its target, or the x and y of one thing, is judged by that behaviour and by the spaces,
and never by where they stand in the observation.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from rlhp.rewards.inputs import ACTION_SHARE, CHANGE_SHARE
from rlhp.rewards.terms.grammar import Alignment, Axis, Column, Distance, Factor, Wave
from rlhp.rewards.terms.layout import Layout, Role
from rlhp.rewards.terms.sample import Sample

MOST_NUMBERS = 64
SHARES: dict[Role, float] = {"observation": 1, "change": CHANGE_SHARE, "action": ACTION_SHARE, "ending": 1}
STILL = 0.01  # a step's change, in standard deviations, below which a number is scenery
SAME, SAME_AS_A_CHANGE = 0.9999, 0.98  # correlations above which a number repeats another
SAME_UNITS = 3  # times, by which two spreads may differ
FLAT_WAVE = 0.05  # the spread of a cosine or a sine below which its number is no angle
EVEN = 0.2  # of a turn: the standard deviation of an angle that is spread over 70% of it
TURNS = (2 * math.pi, 360.0)


class Numbers:
    """Arrays here have an entry for each of `columns`."""

    def __init__(self, layout: Layout, sample: Sample, relevance: np.ndarray) -> None:
        """`relevance` ranks the layout's inputs, for where there are too many."""
        self.layout, self._sample = layout, sample
        known, values = list(layout.inputs), np.array([sample.table[column][sample.real] for column in layout.inputs])
        varies = np.ptp(values, axis=1) > 1e-6 * abs(values[:, 0]) + 1e-12
        shares = np.array([SHARES[one.role] for one in layout.inputs.values()]) * varies
        best = np.argsort(-relevance * shares**0.5, kind="stable")
        chosen = np.sort(best[varies[best]][:MOST_NUMBERS])
        self.left_out = float(shares.sum() - shares[chosen].sum())  # their share of the prior
        kept = self._distinct([known[at] for at in chosen])
        self.columns: list[Column] = [*kept, *itertools.chain(*map(self._waves, kept))]
        self.place = {column: place for place, column in enumerate(self.columns)}
        inputs = [layout.input_of(column) for column in self.columns]
        self.role, self.part = np.array([one.role for one in inputs]), np.array([one.part for one in inputs])
        values = np.array([sample.table[column] for column in self.columns]).reshape(-1, sample.steps.size)
        real = values[:, sample.real]
        self.mean, self.std = real.mean(1, dtype=float), real.std(1, dtype=float)
        self.standard = ((values - self.mean[:, None]) / self.std[:, None]).astype(np.float32)  # (numbers, rows)
        self.low, *middle, self.high = np.quantile(real, [0, 0.2, 0.5, 0.8, 1], axis=1)
        self.points = np.array(middle).T  # (numbers, 3): where to look first for a point that matters
        self.is_flag = ((real == self.low[:, None]) | (real == self.high[:, None])).all(1)
        moves = np.diff(self.standard.reshape(len(real), *sample.steps.shape), axis=2)
        self.pace = np.log(np.sqrt(np.square(moves).sum((1, 2)) / max(sample.steps[:, 1:].sum(), 1)) + STILL)
        self.is_still = self.pace < math.log(1.2 * STILL)
        self.vectors = self._vectors()

    def __len__(self) -> int:
        return len(self.columns)

    def _distinct(self, columns: list[Column]) -> list[Column]:
        """Of two that say the same, the one that is observed, and in the smaller part."""
        if len(columns) < 2:
            return columns
        inputs, kept = [self.layout.inputs[column] for column in columns], list[int]()
        likeness = np.corrcoef([self._sample.table[column][self._sample.real] for column in columns])
        for at in sorted(range(len(columns)), key=lambda at: (inputs[at].role == "change", inputs[at].part_size)):
            if likeness[at, kept].max(initial=0) < (SAME_AS_A_CHANGE if inputs[at].role == "change" else SAME):
                kept.append(at)
        return [columns[at] for at in sorted(kept)]

    def _waves(self, column: Column) -> list[Wave]:
        if not isinstance(column, int) or self.layout.inputs[column].role != "observation":
            return []
        period = _period(self._sample.table[column], self._sample.table[self.layout.observed + column])
        waves = [Wave(column, period, sine) for sine in (False, True)] if period else []
        return waves if all(self._sample.table[wave][self._sample.real].std() > FLAT_WAVE for wave in waves) else []

    def _vectors(self) -> list[tuple[Column, ...]]:
        """Those that the spaces declare, and the direction of each angle."""
        waves = [column for column in self.columns if isinstance(column, Wave)]
        declared = [vector for vector in self.layout.vectors if sum(one in self.place for one in vector) > 1]
        return [*declared, *zip(waves[::2], waves[1::2], strict=True)]

    def comparable_vectors(self) -> list[tuple[tuple[Column, ...], tuple[Column, ...]]]:
        """Those that may be a thing and its target. A change is neither: its gap to anything would mean nothing."""
        placed = [vector for vector in self.vectors if self.layout.input_of(vector[0]).role != "change"]
        return [(one, other) for one, other in itertools.combinations(placed, 2) if len(one) == len(other)]

    def whole(self, vector: Sequence[Column], less: Sequence[Column] | None = None) -> tuple[Axis, ...]:
        """A declared vector, or the gap between two, without the numbers that are not kept."""
        axes = map(Axis, vector, less) if less else map(Axis, vector)
        return tuple(axis for axis in axes if self.has(axis))

    def has(self, axis: Axis) -> bool:
        return axis.column in self.place and (axis.other is None or axis.other in self.place)

    def is_observed(self, axes: Sequence[Axis]) -> bool:
        return self._roles(axes) == {"observation"}

    def is_circumstance(self, axes: Sequence[Axis]) -> bool:
        """Whether a wish could depend on these. One that held only under some action would be too easy to evade."""
        return self._roles(axes) <= {"observation", "ending"}

    def _roles(self, axes: Sequence[Axis]) -> set[Role]:
        columns = (column for axis in axes for column in (axis.column, axis.other) if column is not None)
        return {self.layout.input_of(column).role for column in columns}

    def flags(self, place: int) -> Iterator[Factor]:
        """That it is set, and that it is not."""
        low, high = float(self.low[place]), float(self.high[place])
        for off, on in ((low, high), (high, low)):
            yield Factor(Axis(self.columns[place], offset=off, scale=1 / (on - off)))

    def cases(self, place: int) -> list[Factor]:
        """Conditions of which one always holds: a category's values, or that a flag is set and that it is not."""
        entries = [self.layout.input_of(column).entry for column in self.columns]
        values = [at for at, entry in enumerate(entries) if entry == entries[place] and self.is_flag[at]]
        return [next(self.flags(at)) for at in values] if len(values) > 1 else list(self.flags(place))

    def spread(self, axis: Axis) -> float:
        """Before its scale, and as if its numbers were unrelated."""
        other = 0 if axis.other is None else axis.slope * self.std[self.place[axis.other]]
        return math.hypot(self.std[self.place[axis.column]], other)

    def vector(self, axes: Sequence[Axis]) -> tuple[Axis, ...]:
        """With those that seem to be in other units scaled to the first one's. Each keeps its sign."""
        ratios = [self.spread(axes[0]) / self.spread(axis) for axis in axes]
        scales = (1 if 1 / SAME_UNITS < ratio < SAME_UNITS else ratio for ratio in ratios)
        return tuple(
            axis._replace(scale=math.copysign(scale, axis.scale)) for axis, scale in zip(axes, scales, strict=True)
        )

    def distance(self, axes: Sequence[Axis]) -> Distance:
        """The same for any order of the axes, and for a gap either way round."""
        oriented = sorted(map(self._mover_first, axes), key=lambda axis: self.place[axis.column])
        return Distance(self.vector([axis._replace(scale=1.0) for axis in oriented]))

    def _mover_first(self, axis: Axis) -> Axis:
        if axis.other is None or axis.fitted:
            return axis
        first, second = self.place[axis.column], self.place[axis.other]
        lead = self.pace[second] - self.pace[first]
        swap = lead > 0 if abs(lead) > 0.5 else second < first
        return Axis(axis.other, axis.column) if swap else axis

    def alignment(self, left: Sequence[Axis], right: Sequence[Axis]) -> Alignment:
        """The same for any order of the products, and for either sign of the whole."""

        def ordered(one: Sequence[Axis], other: Sequence[Axis]) -> list[tuple[Axis, Axis]]:
            return sorted(zip(one, other, strict=True), key=lambda pair: self.place[pair[0].column])

        pairs = min(ordered(left, right), ordered(right, left), key=lambda pairs: self.place[pairs[0][0].column])
        signs = [one.scale * other.scale * pairs[0][0].scale * pairs[0][1].scale for one, other in pairs]
        return Alignment(
            self.vector([one._replace(scale=1.0) for one, _ in pairs]),
            self.vector([other._replace(scale=sign) for (_, other), sign in zip(pairs, signs, strict=True)]),
        )


def _period(values: np.ndarray, changes: np.ndarray) -> float | None:
    """Of a number that may be an angle or a phase: one that jumps across its whole range and otherwise moves little,
    or that is spread evenly over much of a turn in radians or in degrees, and no more."""
    span = float(np.ptp(values))
    jumps, steps = abs(changes) > 0.7 * span, abs(changes) < 0.3 * span
    if jumps.sum() > 1 and (jumps | steps).all() and changes[steps].any():
        period = float(np.median(abs(changes[jumps])) + np.median(abs(changes[steps])))
        return next((usual for usual in (*TURNS, 1.0) if abs(period / usual - 1) < 0.1), period)
    whole = (turn for turn in TURNS if max(span, abs(values).max()) < 1.01 * turn and values.std() > EVEN * turn)
    return next(whole, None) if steps.all() else None
