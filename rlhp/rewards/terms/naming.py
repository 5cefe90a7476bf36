"""A term in words."""

from collections.abc import Sequence

from rlhp.rewards.terms.grammar import Alignment, Axis, Column, Distance, Factor, Term, Wave
from rlhp.rewards.terms.layout import Layout


def name_of(term: Term, layout: Layout) -> str:
    """Such as "distance from (obs[0], obs[1]) to (0.6, -0.4), while obs[4]"."""
    words = Words(layout)
    name = words.factor(term.factor)
    if term.progress:
        name = f"change in {name}"
    elif term.baseline:
        name = f"{name} {_added(-term.baseline)}"
    return name + (f", while {' and '.join(map(words.condition, term.conditions))}" if term.conditions else "")


def _added(value: float) -> str:
    return f"{'-' if value < 0 else '+'} {abs(value):.3g}"


def _listed(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"({', '.join(names)})"


class Words:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def factor(self, factor: Factor) -> str:
        quantity = factor.quantity
        if isinstance(quantity, Alignment):
            name = self._alignment(quantity)
        else:
            name = self._distance(quantity) if isinstance(quantity, Distance) else self._vector([quantity])
        if factor.shape == "plain":
            return name
        if factor.shape == "off":
            return f"how far {name} is from {factor.level:.3g}"
        return f"{name} is {factor.shape} {factor.level:.3g}"

    def condition(self, factor: Factor) -> str:
        if factor.shape != "plain":
            return self.factor(factor)
        flag = factor.quantity.axes[0]
        return f"{'not ' * (flag.scale < 0)}{self._column(flag.column)}"

    def _column(self, column: Column) -> str:
        if isinstance(column, Wave):
            return f"{'sin' if column.sine else 'cos'}({self._column(column.column)})"
        return self._layout.inputs[column].name if column in self._layout.inputs else "a feature of the image"

    def _columns(self, columns: Sequence[Column]) -> str:
        return self._layout.vectors.get(tuple(columns)) or _listed(list(map(self._column, columns)))  # type: ignore[arg-type]

    def _origin(self, axes: Sequence[Axis]) -> str | None:
        """What the axes are measured from, unless that is zero."""
        others = [axis.other for axis in axes if axis.other is not None and not axis.fitted]
        if len(others) == len(axes):
            return self._columns(others)
        if not any(axis.other is not None or axis.offset for axis in axes):
            return None
        return _listed(list(map(self._point, axes)))

    def _point(self, axis: Axis) -> str:
        if axis.other is None:
            return f"{axis.offset:.3g}"
        slope, offset = "" if axis.slope == 1 else f"{axis.slope:.3g} ", f" {_added(axis.offset)}" * bool(axis.offset)
        return f"{slope}{self._column(axis.other)}{offset}"

    def _vector(self, axes: Sequence[Axis]) -> str:
        own, origin = self._columns([axis.column for axis in axes]), self._origin(axes)
        return own if origin is None else f"{own} relative to {origin}"

    def _distance(self, distance: Distance) -> str:
        own, origin = self._columns([axis.column for axis in distance.axes]), self._origin(distance.axes)
        return f"size of {own}" if origin is None else f"distance from {own} to {origin}"

    def _alignment(self, alignment: Alignment) -> str:
        left, right = alignment.left, alignment.right
        negated = [axis.scale < 0 for axis in right]
        kind = "product" if len(left) == 1 else "dot product"
        if negated == [False, True]:
            kind, right = "cross product", right[::-1]
        elif any(negated):
            kind = "mirrored dot product"
        first, second = (
            f"{'the direction of ' * bool(softness)}{self._vector(vector)}"
            for vector, softness in ((left, alignment.left_softness), (right, alignment.right_softness))
        )
        return f"{kind} of {first} and {second}"
