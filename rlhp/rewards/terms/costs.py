"""The prior over terms. A term's cost is the negative log of its chance of being picked, choice by choice, so the
labels must make up for each thing that it could have been instead."""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from rlhp.rewards.terms.grammar import Alignment, Axis, Distance, Factor, Quantity, Term
from rlhp.rewards.terms.layout import GOAL_KEYS
from rlhp.rewards.terms.numbers import SHARES, Numbers

# Chances, of each choice among its kind.
QUANTITIES = {Axis: 0.3, Distance: 0.5, Alignment: 0.2}
SHAPES = {"plain": 0.55, "off": 0.1, "near": 0.2, "above": 0.075, "below": 0.075}
LENGTHS = {1: 0.4, 2: 0.45, 3: 0.15}
GAP, CONDITION, DIRECTION, PROGRESS = 0.5, 0.3, 0.4, 0.15
SHIFTED, UNEVEN = 0.2, 0.15  # that a gap has an offset, and that only some axes have
SCENERY = 0.1  # the share of a number that never moves within an episode, as what a wish is about
PARAMETER = 1.0  # nats for a point, a level or a width, which the labels fix to a part of its range
SLOPE = 1.0  # nats more for a slope between two numbers, with which a distance can mimic almost anything
CHEAPEST = 2.0  # nats for a term
FARTHER = 0.15  # that more of a distance, or of a size, is better
POINT_SPREAD = 1.2  # standard deviations
AGAIN = 0.5  # nats for a vector, a form or a flag that the model has already
OTHER_UNITS = 0.05  # the likeness that any two numbers have
SAME_PART = 3  # times as likely to be of one vector


def _likeness(difference: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.square(difference)) ** 2


def _between(values: np.ndarray) -> np.ndarray:
    return values[:, None] - values


def _rows_to_one(weights: np.ndarray) -> np.ndarray:
    return (weights + 1e-9) / (weights + 1e-9).sum(1, keepdims=True)


@functools.lru_cache(4096)
def skeleton(term: Term) -> Hashable:
    """What a term says, without the values of its parameters."""
    return (*map(_outline, term.factors), bool(term.baseline), term.progress)


def _outline(factor: Factor) -> Hashable:
    quantity = factor.quantity
    axes = tuple((axis.column, axis.other, axis.fitted, axis.scale > 0) for axis in quantity.axes)
    softness = tuple(map(bool, quantity[2:])) if isinstance(quantity, Alignment) else ()
    return type(quantity).__name__, axes, softness, factor.shape, bool(factor.level)


def cost_of_sign(term: Term, weight: float) -> float:
    """Beside that of an even chance. People ask for nearer and for less far more often than for the opposite."""
    if term.factor.shape != "off" and not (term.factor.shape == "plain" and isinstance(term.factor.quantity, Distance)):
        return 0
    return -math.log(2 * (FARTHER if weight > 0 else 1 - FARTHER))


class Costs:
    """Its methods on places take arrays too. The place `len(numbers)` stands for no other number."""

    def __init__(self, numbers: Numbers) -> None:
        self._numbers, count = numbers, len(numbers)
        shares = np.array([SHARES[role] for role in numbers.role])
        wished = shares * np.where(numbers.is_still, SCENERY, 1)
        self._first = -np.log(wished / (wished.sum() + numbers.left_out))
        self._flag = np.log(2 * max(shares[numbers.is_flag].sum(), 1) / shares)
        apart, size = 1 - np.eye(count), np.log(numbers.std)
        alike = (numbers.role[:, None] == numbers.role) * (numbers.is_flag[:, None] == numbers.is_flag) * apart
        sibling = (
            alike * (_likeness(_between(size) / 0.5) + OTHER_UNITS) * (_likeness(_between(numbers.pace) / 0.7) + 0.002)
        )
        sibling = _rows_to_one(sibling * np.where(numbers.part[:, None] == numbers.part, SAME_PART, 1))
        shifts = _between(numbers.mean) / np.hypot(numbers.std[:, None], numbers.std)
        self.same_units = _likeness(_between(size) / 1.5) * _likeness(shifts / 1.5)
        placed = np.isin(numbers.role, ("observation", "action")) & ~numbers.is_flag
        self.may_meet = placed[:, None] & placed & (apart > 0)
        partner = self.may_meet * shares * (self.same_units + OTHER_UNITS)
        partner = np.column_stack([GAP * _rows_to_one(partner), np.full(count, 1 - GAP)])
        follows = np.block([[sibling, np.full((count, 1), 0.15 / max(count, 1))], [np.full((1, count), 0.15), 1]])
        crowding = math.log(1 + numbers.left_out / max(shares.sum(), 1e-9))  # the others that it could have been
        self._sibling = crowding - np.log(sibling)
        self._partner, self._follows = np.append([crowding] * count, 0) - np.log(partner), -np.log(follows)
        self._total = np.log(follows @ partner.T)
        self._raw = np.pad(-np.log(self.same_units / (self.same_units + OTHER_UNITS)), (0, 1))
        self._declared = self._declared_vectors()
        self._vectors: dict[Hashable, float] = {}
        self._known: dict[Hashable, tuple[float, list[tuple[Hashable, float]]]] = {}

    def first_axis(self, column: Any, other: Any, fitted: Any) -> Any:
        return self._first[column] + self._other(column, other, fitted)

    def next_axis(self, last_column: Any, last_other: Any, column: Any, other: Any, fitted: Any) -> Any:
        """Its numbers should behave as the last axis's do."""
        follows = self._follows[last_other, other] + self._total[last_other, column]
        return self._sibling[last_column, column] + follows + self._other(column, other, fitted)

    def _other(self, column: Any, other: Any, fitted: Any) -> Any:
        return (
            self._partner[column, other]
            + PARAMETER * fitted
            + SLOPE * (fitted == 2)
            + self._raw[column, other] * (fitted < 2)
        )

    def places(self, axis: Axis) -> tuple[int, int]:
        place = self._numbers.place
        return place[axis.column], len(place) if axis.other is None else place[axis.other]

    def _declared_vectors(self) -> dict[frozenset[Any], float]:
        numbers, found = self._numbers, {}
        choice = math.log(2 * len(numbers.vectors) + 1)
        for vector in numbers.vectors:
            found[_members(numbers.whole(vector))] = choice
        for one, other in numbers.comparable_vectors():
            goal = {numbers.layout.input_of(vector[0]).part for vector in (one, other)} == GOAL_KEYS
            found[_members(numbers.whole(one, other))] = 0 if goal else 2 * choice - math.log(4)
        return found

    def _vector(self, axes: Sequence[Axis]) -> float:
        if (key := tuple((axis.column, axis.other, axis.fitted) for axis in axes)) not in self._vectors:
            self._vectors[key] = self._new_vector(axes)
        return self._vectors[key]

    def _new_vector(self, axes: Sequence[Axis]) -> float:
        places, fitted = list(map(self.places, axes)), [axis.fitted for axis in axes]
        picked = self.first_axis(*places[0], fitted[0]) - math.log(LENGTHS.get(len(axes), 0.02))
        picked += sum(
            self.next_axis(*last, *one, count) for last, one, count in zip(places, places[1:], fitted[1:], strict=False)
        )
        picked -= math.lgamma(min(len(axes), 3) + 1)  # any order gives the same
        declared = self._declared.get(_members(axes), math.inf) + PARAMETER * sum(fitted)
        shifted = any(axis.other is not None and axis.fitted == 1 for axis in axes)
        return min(float(picked), declared) - math.log(SHIFTED) * shifted - math.log(UNEVEN) * (len(set(fitted)) > 1)

    def _quantity(self, quantity: Quantity) -> float:
        kind = -math.log(QUANTITIES[type(quantity)])
        if isinstance(quantity, Axis):
            return kind + float(self.first_axis(*self.places(quantity), quantity.fitted)) + math.log(1 - GAP)
        if isinstance(quantity, Distance):
            return kind + self._vector(quantity.axes)
        directions = sum(-math.log(DIRECTION if softness else 1 - DIRECTION) for softness in quantity[2:])
        return kind + self._vector(quantity.left) + self._vector(quantity.right) + directions

    def _factor(self, factor: Factor) -> float:
        parameters = bool(factor.level) + bool(factor.width)
        return self._quantity(factor.quantity) - math.log(SHAPES[factor.shape]) + PARAMETER * parameters

    def _flag_in(self, factor: Factor) -> Hashable:
        """All the one-hot columns of a category are one flag. None if it is no flag."""
        numbers, quantity = self._numbers, factor.quantity
        if not isinstance(quantity, Axis) or not numbers.is_flag[numbers.place[quantity.column]]:
            return None
        return numbers.layout.input_of(quantity.column).entry

    def _term(self, term: Term) -> tuple[float, list[tuple[Hashable, float]]]:
        """Its cost by itself, and the cost of each choice in it that another term could have made already."""
        cost = PARAMETER * bool(term.baseline) - math.log(PROGRESS if term.progress else 1 - PROGRESS)
        choices: list[tuple[Hashable, float]] = [("progress", -math.log(PROGRESS))] if term.progress else []
        for place, factor in enumerate(term.factors):
            gate, quantity = -math.log(CONDITION) * bool(place), factor.quantity
            if flag := self._flag_in(factor):
                cost += (
                    own := self._flag[self._numbers.place[quantity.axes[0].column]]
                    + (gate or -math.log(QUANTITIES[Axis]))
                )
                choices.append((flag, own))
                continue
            cost += gate + self._factor(factor)
            form = -math.log(QUANTITIES[type(quantity)] * SHAPES[factor.shape])
            choices.append(
                ((type(quantity).__name__, factor.shape, frozenset(axis.column for axis in quantity.axes)), form)
            )
            for vector in quantity[:2] if isinstance(quantity, Alignment) else [quantity.axes]:
                plain = [Axis(axis.column) for axis in vector]
                choices.append((frozenset(plain), self._vector(plain) + math.log(1 - GAP)))
        return cost, choices

    def of_points(self, term: Term) -> float:
        """A point that matters is probably among the values that its number has taken."""
        numbers, total = self._numbers, 0.0
        for axis in (axis for factor in term.factors for axis in factor.quantity.axes if axis.is_point):
            place = numbers.place[axis.column]
            total += ((axis.offset - numbers.mean[place]) / (POINT_SPREAD * numbers.std[place])) ** 2 / 2
        return total

    def __call__(self, terms: Sequence[Term]) -> float:
        """Of a model. What one term has chosen, the others get cheaply."""
        total, chosen = 0.0, set()
        for term in terms:
            if (key := skeleton(term)) not in self._known:
                self._known[key] = self._term(term)
            cost, choices = self._known[key]
            for choice, price in choices:
                cost -= max(price - AGAIN, 0) * (choice in chosen)
                chosen.add(choice)
            total += max(cost, CHEAPEST) + self.of_points(term)
        return total


def _members(axes: Sequence[Axis]) -> frozenset[Any]:
    return frozenset(frozenset((axis.column, axis.other)) for axis in axes)
