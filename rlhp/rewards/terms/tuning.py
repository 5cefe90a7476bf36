"""Fit the points, levels and widths inside a term, by Gauss-Newton steps on what the other terms leave unexplained."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rlhp.rewards.terms.costs import Costs
from rlhp.rewards.terms.grammar import Axis, Distance, Factor, Term
from rlhp.rewards.terms.numbers import Numbers
from rlhp.rewards.terms.residual import Residual
from rlhp.rewards.terms.sample import Sample

NUDGE = 0.15  # of a parameter's range: large enough to see past a corner
STEEPEST = 1e4  # times that a nudge may widen a term. One that hardly varies has no slopes to solve for
STEP_SIZES = (1.0, 0.4)
DRAW = 0.25  # of the way from a point to its number's mean
STEPS = 2
SMALLEST_GAIN = 0.1  # nats
NARROWEST, WIDEST = 0.15, 4  # a width, in its quantity's standard deviations


def parameter_count(term: Term) -> int:
    axes = sum(axis.fitted for factor in term.factors for axis in factor.quantity.axes)
    return axes + sum(bool(one.level) + bool(one.width) for one in term.factors) + bool(term.baseline)


class _Linearised(NamedTuple):
    """Some terms, each followed by its slope in each of its parameters, as the features of a regression."""

    spreads: list[list[float]]
    starts: np.ndarray  # of each term's features but the first's
    weights: np.ndarray


class Tuner:
    def __init__(self, sample: Sample, numbers: Numbers, costs: Costs) -> None:
        self._sample, self._numbers, self._costs = sample, numbers, costs

    def tuned(self, terms: tuple[Term, ...], residual: Residual) -> tuple[Term, ...]:
        """`residual` is of a model without these."""
        for _ in range(STEPS if any(map(parameter_count, terms)) else 0):
            near = self._linearised(terms, residual)
            tried = [terms, *(self._shifted(terms, near, size) for size in STEP_SIZES)]
            tried.append(tuple(map(self._drawn_in, tried[-1])))
            features = self._sample.features([term for some in tried for term in some])
            gains = residual.joint_gains(features.reshape(len(tried), len(terms), -1))
            gains -= [sum(map(self._costs.of_points, some)) for some in tried]
            terms = tried[gains.argmax()]
            if gains.max() < gains[0] + SMALLEST_GAIN:
                break
        return terms

    def slopes(self, term: Term) -> np.ndarray:
        """(parameters, pairs): how its gaps change with each."""
        return self._with_slopes(term, self._spreads(term))[1:]

    def _linearised(self, terms: tuple[Term, ...], residual: Residual) -> _Linearised:
        spreads = list(map(self._spreads, terms))
        slopes = list(map(self._with_slopes, terms, spreads))
        return _Linearised(spreads, np.cumsum(list(map(len, slopes)))[:-1], residual.weights(np.vstack(slopes)))

    def _shifted(self, terms: tuple[Term, ...], near: _Linearised, size: float) -> tuple[Term, ...]:
        """A parameter's shift is its slope's weight over the term's, and goes no further than its range."""
        moved = []
        for term, spreads, weights in zip(terms, near.spreads, np.split(near.weights, near.starts), strict=True):
            slopes = size * weights[1:]
            shifts = slopes / math.copysign(max(abs(weights[0]), *abs(slopes), 1e-9), weights[0])
            moved.append(self._moved(term, iter(shifts.tolist()), spreads))
        return tuple(moved)

    def _drawn_in(self, term: Term) -> Term:
        """With its points nearer to where their prior has them."""
        numbers = self._numbers

        def axis_drawn_in(axis: Axis) -> Axis:
            mean = float(numbers.mean[numbers.place[axis.column]])
            return axis._replace(offset=axis.offset + DRAW * (mean - axis.offset)) if axis.is_point else axis

        quantity = term.factor.quantity
        moved = term.factor._replace(quantity=quantity.with_axes(list(map(axis_drawn_in, quantity.axes))))
        if term.baseline:
            table = self._sample.table
            term = term._replace(baseline=term.baseline + float((table[moved] - table[term.factor]).mean()))
        return term._replace(factor=moved)

    def _with_slopes(self, term: Term, spreads: list[float]) -> np.ndarray:
        """(1 + parameters, pairs): its gaps, and how those change with each parameter."""
        nudges = (NUDGE * np.eye(parameter_count(term))).tolist()
        nudged = [term, *(self._moved(term, iter(row), spreads) for row in nudges)]
        features, units = self._sample.features(nudged), np.array(list(map(self._sample.unit, nudged)))
        if units.max() < STEEPEST * units[0]:
            features[1:] = (features[1:] * (units[1:, None] / units[0]) - features[0]) / NUDGE
        return features

    def _spreads(self, term: Term) -> list[float]:
        """Of each factor's quantity, and last of the main factor itself."""
        parts = *(factor.quantity for factor in term.factors), term.factor
        return [float(self._sample.table[part][::7].std()) + 1e-30 for part in parts]

    def _moved(self, term: Term, shifts: Iterator[float], spreads: list[float]) -> Term:
        """Each parameter in turn takes a shift, in its own range."""
        factor, *conditions = (
            self._moved_factor(one, shifts, spread) for one, spread in zip(term.factors, spreads, strict=False)
        )
        baseline = term.baseline and term.baseline + 2 * spreads[-1] * next(shifts)
        return Term(factor, tuple(conditions), baseline, term.progress)

    def _moved_factor(self, factor: Factor, shifts: Iterator[float], spread: float) -> Factor:
        quantity = factor.quantity.with_axes([self._moved_axis(axis, shifts) for axis in factor.quantity.axes])
        level = factor.level and factor.level + 0.7 * spread * next(shifts)
        level = max(level, 0.0) if isinstance(quantity, Distance) else level
        width = factor.width and min(
            max(factor.width * math.exp(0.7 * next(shifts)), NARROWEST * spread), WIDEST * spread
        )
        return Factor(quantity, factor.shape, level, width)

    def _moved_axis(self, axis: Axis, shifts: Iterator[float]) -> Axis:
        if not axis.fitted:
            return axis
        numbers = self._numbers
        offset, slope = axis.offset + 0.7 * float(numbers.std[numbers.place[axis.column]]) * next(shifts), axis.slope
        if axis.fitted == 2 and axis.other is not None:  # about the other number's mean
            slope *= math.exp(0.5 * next(shifts))
            offset -= (slope - axis.slope) * float(numbers.mean[numbers.place[axis.other]])
        return axis._replace(offset=offset, slope=slope)
