"""The terms that the search tries: new ones beside a model, and variants of one that it has."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rlhp.rewards.terms.grammar import Alignment, Axis, Distance, Factor, Quantity, Term
from rlhp.rewards.terms.numbers import Numbers
from rlhp.rewards.terms.residual import Residual
from rlhp.rewards.terms.sample import Sample
from rlhp.rewards.terms.screening import Context, Screen

NEW, GROWN = 8, 3  # distances or alignments that a screening gives: for a new term, and for a variant
BEST_NUMBERS = 3  # that are tried as conditions, or with a shape
MOST_FLAGS = 2  # under which new terms are looked for
MOST_CASES = 4
SELDOM = -0.7  # the log of a step's change in standard deviations, for a flag that says what to do next
MOST_DECLARED, LIKELIEST_GAPS = 100, 40
MOST_AXES, MOST_CONDITIONS = 3, 2
SOFTNESS = 0.15  # of a vector's spread
ROWS_FOR_LEVELS = 512


class Proposals:
    def __init__(self, sample: Sample, numbers: Numbers, screen: Screen) -> None:
        self._sample, self._numbers, self._screen = sample, numbers, screen
        self._rows = sample.real[:: len(sample.real) // ROWS_FOR_LEVELS + 1]
        steady = np.flatnonzero(numbers.is_flag & (numbers.role == "observation") & (numbers.pace < SELDOM))
        entries = {numbers.layout.input_of(numbers.columns[place]).entry: place for place in steady.tolist()}
        self._steady: list[int] = sorted(entries.values(), key=lambda place: numbers.pace[place])
        self._known_levels: dict[Quantity, list[float]] = {}
        self._declared = list(itertools.islice(self._of_declared_vectors(), MOST_DECLARED))
        self._gaps = screen.likeliest_gaps(LIKELIEST_GAPS)

    def new(self, residual: Residual, others: Sequence[Term]) -> Iterator[Term]:
        numbers, screen = self._numbers, self._screen
        yield from (Term(Factor(Axis(column))) for column in numbers.columns)
        for place in self._best_numbers(residual, np.ones(1, np.float32)):
            yield from map(Term, self._shaped(Axis(numbers.columns[place])))
        for quantity in self._declared:
            yield from self._first_forms(quantity, Context())
        for quantity in dict.fromkeys([*self._declared, *self._gaps]):
            low, middle, *_ = self._levels(quantity)
            yield from (Term(Factor(quantity, "off", middle)), Term(Factor(quantity, "near", width=1.5 * low)))
        flags = list(itertools.chain(*self._cases(others)))
        for flag in flags:
            for place in self._best_numbers(residual, self._sample.table[flag]):
                yield from self._conditioned(Term(Factor(Axis(numbers.columns[place]))), flag)
        for context in (Context(), Context(progress=True), *(Context((flag,)) for flag in flags)):
            count = NEW if context == Context() else GROWN
            for distance in screen.distances(residual, context, count):
                yield from self._first_forms(distance, context)
            for alignment in screen.alignments(residual, context, count) if context == Context() else ():
                yield from self._first_forms(alignment, context)
        for quantity in self._parts_of(others):
            yield from map(Term, self._shaped(quantity))
            for flag in flags:
                yield from self._conditioned(Term(Factor(quantity)), flag)

    def variants(self, term: Term, residual: Residual, others: Sequence[Term]) -> Iterator[Term]:
        factor, conditions = term.factor, term.conditions
        for shaped in self._shaped(factor.quantity):
            yield self._rebased(term._replace(factor=shaped))
        for quantity in self._neighbours(factor.quantity, residual, Context(conditions, term.progress)):
            yield self._rebased(term._replace(factor=self._same_shape(factor, quantity)))
        yield term._replace(progress=not term.progress, baseline=0.0)
        for at, condition in enumerate(conditions):
            rest = term._replace(conditions=conditions[:at] + conditions[at + 1 :], baseline=0.0)
            yield rest
            for shaped in self._shaped(condition.quantity) if condition.width else [condition]:
                if shaped.width or shaped == condition:
                    yield from self._conditioned(rest, shaped)
        if len(conditions) < MOST_CONDITIONS:
            for condition in self._conditions(term, residual, others):
                yield from self._conditioned(term, condition)

    def splits(self, term: Term, others: Sequence[Term]) -> Iterator[list[Term]]:
        """A distance to a point as several, one for each case, whose points can then go their own ways."""
        quantity = term.factor.quantity
        if (
            term.conditions
            or not isinstance(quantity, Distance)
            or any(axis.other is not None for axis in quantity.axes)
        ):
            return
        freed = term.factor._replace(quantity=Distance(tuple(_with_fitted(axis, 1) for axis in quantity.axes)))
        for cases in self._cases(others):
            yield [Term(freed, (case,), progress=term.progress) for case in cases]

    def _of_declared_vectors(self) -> Iterator[Quantity]:
        numbers = self._numbers
        yield from (numbers.distance(numbers.whole(vector)) for vector in numbers.vectors)
        for one, other in numbers.comparable_vectors():
            if axes := numbers.whole(one, other):
                yield numbers.distance(axes)

    def _first_forms(self, quantity: Quantity, context: Context) -> Iterator[Term]:
        factors = [Factor(quantity)]
        if isinstance(quantity, Distance) and not context.progress:
            factors.append(Factor(quantity, "near", width=self._levels(quantity)[1]))
        for term in (Term(factor, progress=context.progress) for factor in factors):
            yield from self._conditioned(term, *context.conditions) if context.conditions else [term]

    def _levels(self, quantity: Quantity) -> list[float]:
        """A low, a middling and a high value, and the standard deviation."""
        if quantity not in self._known_levels:
            values = np.sort(self._sample.table[quantity][self._rows])
            levels = [float(values[int(share * len(values))]) for share in (0.12, 0.45, 0.8)]
            self._known_levels[quantity] = [*levels, float(values.std())]
        return self._known_levels[quantity]

    def _shaped(self, quantity: Quantity) -> Iterator[Factor]:
        yield Factor(quantity)
        *levels, spread = self._levels(quantity)
        if not spread or self._is_flag(quantity):
            return
        for level in levels:
            yield from (Factor(quantity, shape, level, spread / 2) for shape in ("above", "below"))
            if isinstance(quantity, Axis):  # its distance from a point can grow further axes
                away = Distance((quantity._replace(offset=quantity.offset + level, fitted=max(quantity.fitted, 1)),))
                yield from (Factor(away), Factor(away, "near", width=spread))
            else:
                yield from (Factor(quantity, "off", level), Factor(quantity, "near", level, spread))
        if isinstance(quantity, Distance):
            yield from (Factor(quantity, "near", width=1.5 * level) for level in levels)
        elif isinstance(quantity, Axis):
            yield Factor(Distance((quantity,)))

    def _same_shape(self, factor: Factor, quantity: Quantity) -> Factor:
        """With its level and width where they stood among the old quantity's values."""
        if factor.shape == "plain":
            return Factor(quantity)
        old, new = (abs(self._levels(one)[1]) + self._levels(one)[3] for one in (factor.quantity, quantity))
        ratio = new / old if old and new else 1
        return Factor(quantity, factor.shape, factor.level * ratio, factor.width * ratio)

    def _neighbours(self, quantity: Quantity, residual: Residual, context: Context) -> Iterator[Quantity]:
        """With an axis more, less or swapped, with its points free or at zero, or by direction alone."""
        numbers, axes = self._numbers, quantity.axes
        if isinstance(quantity, Axis) and not self._is_flag(quantity):  # it may have been the slope towards something
            place = numbers.place[quantity.column]
            points = [numbers.low[place], numbers.points[place, 1], numbers.high[place]]
            yield from self._screen.distances(
                residual, context, GROWN, [[Axis(quantity.column, offset=float(one), fitted=1)] for one in points]
            )
        elif isinstance(quantity, Distance):
            starts = _subsets(axes)
            yield from (numbers.distance(start) for start in starts if start != axes)
            yield from self._screen.distances(residual, context, GROWN, [one for one in starts if len(one) < MOST_AXES])
            for fitted in (0, 1, 2):
                yield Distance(tuple(_with_fitted(axis, fitted) for axis in axes))
                for at in range(len(axes) if len(axes) <= MOST_AXES else 0):
                    yield Distance((*axes[:at], _with_fitted(axes[at], fitted), *axes[at + 1 :]))
        elif isinstance(quantity, Alignment):
            sums = _subsets(tuple(zip(quantity.left, quantity.right, strict=True)))
            sums = [one for one in sums if len(one) < MOST_AXES]
            sums += [tuple((right, left) for left, right in one) for one in sums]
            yield from self._screen.alignments(residual, context, GROWN, sums)
            left, right = (SOFTNESS * numbers.spread(vector[0]) for vector in quantity[:2])
            yield from itertools.starmap(
                Alignment, itertools.product([quantity.left], [quantity.right], (0, left), (0, right))
            )
            for fitted in (0, 1):
                yield quantity._replace(left=tuple(_with_fitted(axis, fitted) for axis in quantity.left))
                yield quantity._replace(right=tuple(_with_fitted(axis, fitted) for axis in quantity.right))

    def _parts_of(self, terms: Iterable[Term]) -> list[Quantity]:
        """Their quantities, and the lengths of the vectors in those."""
        found: list[Quantity] = []
        for quantity in (factor.quantity for term in terms for factor in term.factors):
            vectors = quantity[:2] if isinstance(quantity, Alignment) else ()
            found += [quantity, *map(self._numbers.distance, vectors)]
        return [quantity for quantity in dict.fromkeys(found) if not self._is_flag(quantity)]

    def _is_flag(self, quantity: Quantity) -> bool:
        return isinstance(quantity, Axis) and self._numbers.is_flag[self._numbers.place[quantity.column]]

    def _cases(self, terms: Iterable[Term]) -> list[tuple[Factor, ...]]:
        """Those of the flags and categories in these terms, and then of any that seldom change."""
        numbers, quantities = self._numbers, (factor.quantity for term in terms for factor in term.factors)
        used = [numbers.place[one.axes[0].column] for one in quantities if self._is_flag(one)]
        found = dict.fromkeys(tuple(numbers.cases(place)) for place in [*used, *self._steady])
        return [cases for cases in found if len(cases) <= MOST_CASES][:MOST_FLAGS]

    def _best_numbers(self, residual: Residual, values: np.ndarray) -> list[int]:
        """Those whose product with `values` would explain the most."""
        gains = residual.gains(self._sample.summed(self._numbers.standard * values)[0])
        order, flags = np.argsort(-gains), self._numbers.is_flag
        return [*order[flags[order]][:BEST_NUMBERS], *order[~flags[order]][:BEST_NUMBERS]]

    def _conditions(self, term: Term, residual: Residual, others: Sequence[Term]) -> Iterator[Factor]:
        numbers, values = self._numbers, term.values(self._sample.table)
        for place in self._best_numbers(residual, values - values.mean()):
            if numbers.is_flag[place]:
                yield from numbers.flags(place)
            else:
                axis, middle, spread = (
                    Axis(numbers.columns[place]),
                    float(numbers.points[place, 1]),
                    float(numbers.std[place]),
                )
                yield from (Factor(axis, shape, middle, spread / 2) for shape in ("above", "below"))
        yield from itertools.chain(*self._cases(others))
        for quantity in self._parts_of([term, *others]):
            if quantity != term.factor.quantity:
                low, middle, _, spread = self._levels(quantity)
                yield Factor(quantity, "above", middle, spread / 2)
                yield (
                    Factor(quantity, "near", width=1.5 * low)
                    if isinstance(quantity, Distance)
                    else Factor(quantity, "below", middle, spread / 2)
                )
                yield Factor(quantity, "near", middle, spread)
        yield from (one.factor for one in others if one.factor.width)
        yield from (
            Factor(one.factor.quantity, "near", one.factor.level, self._levels(one.factor.quantity)[3])
            for one in others
            if one.factor.shape == "off"
        )

    def _conditioned(self, term: Term, condition: Factor) -> Iterator[Term]:
        """Measured from zero, and from its mean while the conditions hold."""
        if condition.is_sound and not any(self._is_about_the_same(one, condition) for one in term.factors):
            yield (term := term._replace(conditions=(*term.conditions, condition), baseline=0.0))
            yield self._rebased(term._replace(baseline=1.0))

    def _is_about_the_same(self, one: Factor, other: Factor) -> bool:
        if self._is_flag(one.quantity) and self._is_flag(other.quantity):
            entries = (self._numbers.layout.input_of(flag.quantity.axes[0].column).entry for flag in (one, other))
            return len(set(entries)) == 1
        return one.quantity.axes == other.quantity.axes

    def _rebased(self, term: Term) -> Term:
        if not term.baseline or term.progress or not term.factor.is_sound:
            return term._replace(baseline=0.0)
        table = self._sample.table
        held = np.prod([table[condition][self._rows] for condition in term.conditions], axis=0)
        return term._replace(baseline=float(table[term.factor][self._rows] @ held / max(held.sum(), 1e-9)))


def _subsets(items: tuple) -> list[tuple]:
    """All of them, and all but each one."""
    fewer = itertools.combinations(items, len(items) - 1) if 1 < len(items) <= MOST_AXES else ()
    return [items, *fewer]


def _with_fitted(axis: Axis, fitted: int) -> Axis:
    fitted = min(fitted, 1 if axis.other is None else 2)
    return axis._replace(offset=axis.offset * (fitted > 0), slope=axis.slope if fitted == 2 else 1.0, fitted=fitted)
