"""A term in words."""

from collections.abc import Sequence

from rlhp.rewards.terms.grammar import Alignment, Axis, Column, Distance, Factor, Term, Wave
from rlhp.rewards.terms.layout import Layout


def name_of(term: Term, layout: Layout, *, liked: bool, is_flag: bool = False) -> str:
    """What the agent is paid for, such as "nearer: (x, y) to (0.6, -0.4), while called"."""
    words, factor = Words(layout), term.factor
    quantity = factor.quantity
    if is_flag or factor.shape in ("near", "above", "below"):
        way, subject = ("more often" if liked else "less often"), words.condition(factor)
    elif factor.shape == "off" and words.ends(Factor(quantity)):  # "from a to b to 0.3" would be a riddle
        way, subject = f"{'farther from' if liked else 'nearer to'} {factor.level:.3g}", words.factor(Factor(quantity))
    elif ends := words.ends(factor):
        way, subject = ("farther", " from ".join(ends)) if liked else ("nearer", " to ".join(ends))
    elif isinstance(quantity, Distance):
        way, subject = ("larger" if liked else "smaller"), words.columns([axis.column for axis in quantity.axes])
    else:
        way, subject = ("higher" if liked else "lower"), words.factor(factor)
    return f"{'getting ' * term.progress}{way}: {subject}{words.conditions(term)}"


def subject_of(term: Term, layout: Layout) -> str:
    """Whichever way it is liked."""
    words = Words(layout)
    return f"{'change in ' * term.progress}{words.factor(term.factor)}{words.conditions(term)}"


def formula_of(term: Term, layout: Layout) -> str:
    """What is multiplied by its weight, such as "(distance from (x, y) to (0.6, -0.4)) * [called]"."""
    words, factor = Words(layout), term.factor
    value = f"[{words.factor(factor)}]" if factor.shape in ("near", "above", "below") else words.factor(factor)
    value = f"change in {value}" if term.progress else f"{value} {_added(-term.baseline)}" if term.baseline else value
    return " * ".join([f"({value})", *(f"[{words.condition(one)}]" for one in term.conditions)])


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
        if (factor.shape, factor.level) == ("near", 0) and (ends := self.ends(factor)):
            return " is near ".join(ends)
        if factor.shape == "off":
            return f"how far {name} is from {factor.level:.3g}"
        return f"{name} is {'about' if factor.shape == 'near' else factor.shape} {factor.level:.3g}"

    def ends(self, factor: Factor) -> tuple[str, str] | None:
        """Of a factor that is how far one thing is from another."""
        if factor.shape == "off":
            return self.factor(factor._replace(shape="plain")), f"{factor.level:.3g}"
        axes = factor.quantity.axes
        origin = self._origin(axes) if isinstance(factor.quantity, Distance) else None
        return None if origin is None else (self.columns([axis.column for axis in axes]), origin)

    def conditions(self, term: Term) -> str:
        return f", while {' and '.join(map(self.condition, term.conditions))}" if term.conditions else ""

    def condition(self, factor: Factor) -> str:
        if factor.shape != "plain":
            return self.factor(factor)
        flag = factor.quantity.axes[0]
        return f"{'not ' * (flag.scale < 0)}{self._column(flag.column)}"

    def _column(self, column: Column) -> str:
        if isinstance(column, Wave):
            return f"{'sin' if column.sine else 'cos'}({self._column(column.column)})"
        return self._layout.inputs[column].name if column in self._layout.inputs else "a feature of the image"

    def columns(self, columns: Sequence[Column]) -> str:
        return self._layout.vectors.get(tuple(columns)) or _listed(list(map(self._column, columns)))  # type: ignore[arg-type]

    def _origin(self, axes: Sequence[Axis]) -> str | None:
        """What the axes are measured from, unless that is zero."""
        others = [axis.other for axis in axes if axis.other is not None and not axis.fitted]
        if len(others) == len(axes):
            return self.columns(others)
        if not any(axis.other is not None or axis.offset for axis in axes):
            return None
        return _listed(list(map(self._point, axes)))

    def _point(self, axis: Axis) -> str:
        if axis.other is None:
            return f"{axis.offset:.3g}"
        slope, offset = "" if axis.slope == 1 else f"{axis.slope:.3g} ", f" {_added(axis.offset)}" * bool(axis.offset)
        return f"{slope}{self._column(axis.other)}{offset}"

    def _vector(self, axes: Sequence[Axis]) -> str:
        own, origin = self.columns([axis.column for axis in axes]), self._origin(axes)
        return own if origin is None else f"{own} relative to {origin}"

    def _distance(self, distance: Distance) -> str:
        own, origin = self.columns([axis.column for axis in distance.axes]), self._origin(distance.axes)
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
