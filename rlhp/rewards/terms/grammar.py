"""What a term can say, and its value at each step.

A term is a quantity (a number, a distance, or how two vectors align), given a shape, and perhaps counted only under
some conditions. Everything is in the environment's own units, so that a term can be read without the labels.
"""

import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

MOST_REMEMBERED = 512  # columns and values, in one table


class Wave(NamedTuple):
    """The cosine or the sine of a number that wraps around."""

    column: int
    period: float
    sine: bool

    def values(self, table: "Table") -> np.ndarray:
        return (np.sin if self.sine else np.cos)(table[self.column] * (2 * np.pi / self.period))


class Ordinal(NamedTuple):
    """A category's own number, such as the row of a grid. Its one-hot columns begin at `column`."""

    column: int
    categories: int

    def values(self, table: "Table") -> np.ndarray:
        return table.raw[:, self.column : self.column + self.categories] @ np.arange(
            self.categories, dtype=table.raw.dtype
        )


Column: TypeAlias = int | Wave | Ordinal


class Axis(NamedTuple):
    """A number less a fixed point, or less another number: `scale * (column - slope * other - offset)`."""

    column: Column
    other: Column | None = None
    offset: float = 0.0
    slope: float = 1.0
    scale: float = 1.0
    fitted: int = 0  # 1 if the labels chose the offset, and 2 if they chose the slope too

    @property
    def is_point(self) -> bool:
        return self.other is None and self.fitted > 0

    @property
    def axes(self) -> tuple["Axis", ...]:
        return (self,)

    def with_axes(self, axes: Sequence["Axis"]) -> "Axis":
        return axes[0]

    def values(self, table: "Table") -> np.ndarray:
        values = table[self.column]
        if self.other is not None:
            values = values - (table[self.other] if self.slope == 1 else self.slope * table[self.other])
        if self.offset:
            values = values - self.offset
        return values if self.scale == 1 else self.scale * values


class Distance(NamedTuple):
    """The length of a vector: a size, a speed, or how far one thing is from another."""

    axes: tuple[Axis, ...]

    def with_axes(self, axes: Sequence[Axis]) -> "Distance":
        return Distance(tuple(axes))

    def values(self, table: "Table") -> np.ndarray:
        return abs(table[self.axes[0]]) if len(self.axes) == 1 else np.sqrt(_dot(table, self.axes, self.axes))


class Alignment(NamedTuple):
    """The dot product of two vectors. With one axis negated it is a cross product, and with one axis each a product.

    A vector with a `softness` counts only by its direction, which fades out as its length falls below that.
    """

    left: tuple[Axis, ...]
    right: tuple[Axis, ...]
    left_softness: float = 0.0
    right_softness: float = 0.0

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.left + self.right

    def with_axes(self, axes: Sequence[Axis]) -> "Alignment":
        return self._replace(left=tuple(axes[: len(self.left)]), right=tuple(axes[len(self.left) :]))

    def values(self, table: "Table") -> np.ndarray:
        values = _dot(table, self.left, self.right)
        for vector, softness in ((self.left, self.left_softness), (self.right, self.right_softness)):
            if softness:
                values /= np.sqrt(_dot(table, vector, vector) + softness**2)
        return values


def _dot(table: "Table", left: Sequence[Axis], right: Sequence[Axis]) -> np.ndarray:
    total = table[left[0]] * table[right[0]]
    for one, other in zip(left[1:], right[1:], strict=True):
        total += table[one] * table[other]
    return total


Quantity: TypeAlias = Axis | Distance | Alignment
Shape: TypeAlias = Literal["plain", "off", "near", "above", "below"]


class Factor(NamedTuple):
    """A quantity as it is; how far `off` a level it is; or, from 0 to 1, whether it is near, above or below one."""

    quantity: Quantity
    shape: Shape = "plain"
    level: float = 0.0
    width: float = 0.0

    @property
    def is_sound(self) -> bool:
        return self.shape in ("plain", "off") or self.width > 0

    def values(self, table: "Table") -> np.ndarray:
        values = table[self.quantity]
        if self.shape == "plain":
            return values
        if self.shape == "off":
            return abs(values - self.level)
        away = (values - self.level) * (1 / self.width)
        if self.shape == "near":
            return np.square(1 / (1 + np.square(away)))
        return 0.5 + (0.5 if self.shape == "above" else -0.5) * np.tanh(away)


class Term(NamedTuple):
    """`(factor - baseline)` times each condition. For `progress`, the factor's change over the step takes its place.

    A step that terminates makes no progress: a crash is no way to slow down.
    """

    factor: Factor
    conditions: tuple[Factor, ...] = ()
    baseline: float = 0.0
    progress: bool = False

    @property
    def factors(self) -> tuple[Factor, ...]:
        return (self.factor, *self.conditions)

    @property
    def columns(self) -> set[Column]:
        axes = (axis for factor in self.factors for axis in factor.quantity.axes)
        return {column for axis in axes for column in (axis.column, axis.other) if column is not None}

    @property
    def subject(self) -> tuple[frozenset[Column], tuple[bool, ...]]:
        """What it is about, in whatever form: its numbers, and which way each condition goes."""
        negated = (one.shape == "below" or one.quantity.axes[0].scale < 0 for one in self.conditions)
        return frozenset(self.columns), tuple(negated)

    def values(self, table: "Table") -> np.ndarray:
        values = table[self.factor]
        if self.progress:
            values = (values - table.before[self.factor]) * table.goes_on
        elif self.baseline:
            values = values - self.baseline
        for condition in self.conditions:
            values = values * table[condition]
        return values


class Table:
    """Some steps. `table[part]` is a column's or a part of a term's value at each, worked out once."""

    def __init__(self, raw: np.ndarray, observed: int, before: np.ndarray | None = None) -> None:
        self.raw, self._observed, self._before = raw, observed, before
        self._known: dict[Any, np.ndarray] = {}

    def __getitem__(self, part: Column | Quantity | Factor) -> np.ndarray:
        if (values := self._known.get(part)) is None:
            if len(self._known) > MOST_REMEMBERED:
                self._known.clear()
            values = np.ascontiguousarray(self.raw[:, part]) if isinstance(part, int) else part.values(self)
            self._known[part] = values
        return values

    @functools.cached_property
    def goes_on(self) -> np.ndarray:
        return 1 - self.raw[:, -1]

    @functools.cached_property
    def before(self) -> "Table":
        """The observations that the steps began from."""
        count, before = self._observed, self._before
        return Table(self.raw[:, :count] - self.raw[:, count : 2 * count] if before is None else before, count)
