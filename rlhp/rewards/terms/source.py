"""A term as an expression of Python, for an export's reward.py. It computes what grammar.py does."""

from collections.abc import Sequence

from rlhp.rewards.terms.grammar import Alignment, Axis, Column, Distance, Factor, Ordinal, Quantity, Term, Wave


def number(value: float) -> str:
    return repr(float(f"{value:.10g}"))


def _less(expression: str, value: float) -> str:
    return f"({expression} {'+' if value < 0 else '-'} {number(abs(value))})" if value else expression


def source_of(term: Term) -> str:
    """`x` has a row for each input, `before` one for each number that the step began from, and `xp` is the library."""
    value = _factor(term.factor, "x")
    value = (
        f"({value} - {_factor(term.factor, 'before')}) * (1 - x[-1])" if term.progress else _less(value, term.baseline)
    )
    return " * ".join([value, *(_factor(condition, "x") for condition in term.conditions)])


def _column(column: Column, rows: str) -> str:
    if isinstance(column, Wave):
        return f"xp.{'sin' if column.sine else 'cos'}({rows}[{column.column}] * (2 * np.pi / {number(column.period)}))"
    if isinstance(column, Ordinal):
        return f"sum(at * {rows}[{column.column} + at] for at in range({column.categories}))"
    return f"{rows}[{column}]"


def _axis(axis: Axis, rows: str) -> str:
    value = _column(axis.column, rows)
    if axis.other is not None:
        value = f"({value} - {f'{number(axis.slope)} * ' * (axis.slope != 1)}{_column(axis.other, rows)})"
    value = _less(value, axis.offset)
    return value if axis.scale == 1 else f"({number(axis.scale)} * {value})"


def _squares(axes: Sequence[Axis], rows: str) -> str:
    return " + ".join(f"{_axis(axis, rows)} ** 2" for axis in axes)


def _quantity(quantity: Quantity, rows: str) -> str:
    if isinstance(quantity, Distance):
        return f"xp.sqrt({_squares(quantity.axes, rows)})"
    if not isinstance(quantity, Alignment):
        return _axis(quantity, rows)
    products = (
        f"{_axis(one, rows)} * {_axis(other, rows)}" for one, other in zip(quantity.left, quantity.right, strict=True)
    )
    softened = (quantity.left, quantity.left_softness), (quantity.right, quantity.right_softness)
    lengths = (
        f" / xp.sqrt({_squares(axes, rows)} + {number(softness)} ** 2)" for axes, softness in softened if softness
    )
    return f"({' + '.join(products)}){''.join(lengths)}"


def _factor(factor: Factor, rows: str) -> str:
    value = _quantity(factor.quantity, rows)
    if factor.shape == "plain":
        return value
    if factor.shape == "off":
        return f"abs({_less(value, factor.level)})"
    away = f"{_less(value, factor.level)} / {number(factor.width)}"
    if factor.shape == "near":
        return f"(1 + ({away}) ** 2) ** -2"
    return f"(0.5 {'+' if factor.shape == 'above' else '-'} 0.5 * xp.tanh({away}))"
