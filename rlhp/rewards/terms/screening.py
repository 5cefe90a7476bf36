"""Find the distances and alignments that are worth trying, among far too many to try.

A squared distance and a dot product are both sums of products of two numbers. So each clip's second moments give all of
them with no further look at its steps, and a matrix product scores every way of adding one product to another.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rlhp.rewards.terms.costs import Costs
from rlhp.rewards.terms.grammar import Alignment, Axis, Distance, Factor, Table
from rlhp.rewards.terms.numbers import Numbers
from rlhp.rewards.terms.residual import Residual, gain
from rlhp.rewards.terms.sample import Sample

MOST_SQUARES, MOST_PRODUCTS = 1500, 2500  # the cheapest are kept
UNLIKE = 0.3  # two numbers whose likeness is below this are also tried with a slope and an offset
FIRSTS = 16  # the best single products, each of which is tried with every other
Product = tuple[Axis, Axis]


@dataclass(frozen=True)
class Context:
    """How a step counts: always, under a condition, or by the change that it makes."""

    conditions: tuple[Factor, ...] = ()
    progress: bool = False


@dataclass(frozen=True)
class Axes:
    """Many axes at once, by their numbers' places."""

    column: np.ndarray
    other: np.ndarray
    offset: np.ndarray
    slope: np.ndarray
    fitted: np.ndarray

    @classmethod
    def joined(cls, *groups: tuple[object, ...]) -> "Axes":
        return cls(*map(np.concatenate, zip(*(np.broadcast_arrays(*group) for group in groups), strict=True)))  # type: ignore[arg-type]

    def __getitem__(self, chosen: np.ndarray) -> "Axes":
        return Axes(*(field[chosen] for field in vars(self).values()))


class Screen:
    def __init__(self, sample: Sample, numbers: Numbers, costs: Costs) -> None:
        self._sample, self._numbers, self._costs = sample, numbers, costs
        none, places = len(numbers), np.arange(len(numbers))
        mean, std = numbers.mean, numbers.std
        plain = (places, none, 0.0, 1.0, 0)
        raw = (*costs.may_meet.nonzero(), 0.0, 1.0, 0)
        first, second = (costs.may_meet & (costs.same_units < UNLIKE)).nonzero()
        slope = std[first] / std[second]
        free = (first, second, mean[first] - slope * mean[second], slope, 2)
        pointed = places[~numbers.is_flag & (numbers.role != "change")]
        points = (pointed.repeat(3), none, numbers.points[pointed].ravel(), 1.0, 1)
        squared = Axes.joined(plain, raw, free, points)
        cost = costs.first_axis(squared.column, squared.other, squared.fitted)
        kept = _cheapest(np.where(np.append(numbers.is_flag, False)[squared.column], np.inf, cost), MOST_SQUARES)
        self._squares = squared[kept], squared[kept], cost[kept]
        axes = Axes.joined(plain, raw)
        cost = costs.first_axis(axes.column, axes.other, axes.fitted)
        repeats = (places[:, None] == axes.column) | (places[:, None] == axes.other)
        both = np.where(repeats, np.inf, cost[:none, None] + cost).ravel()
        left, right = np.divmod(kept := _cheapest(both, MOST_PRODUCTS), len(cost))
        self._products = axes[left], axes[right], both[kept]
        self._moments: dict[Context, np.ndarray] = {}
        self._gaps: dict[tuple[Context, bool], np.ndarray] = {}

    def distances(
        self, residual: Residual, context: Context, count: int, starts: Sequence[Sequence[Axis]] = ()
    ) -> Iterator[Distance]:
        """The most promising of one or two axes; or, given `starts`, of one of those and one axis more."""
        sums = [[(axis, axis) for axis in start] for start in starts]
        for products in self._best(residual, context, count, sums, squares=True):
            yield self._numbers.distance([axis for axis, _ in products])

    def likeliest_gaps(self, count: int) -> list[Distance]:
        """Distances in a plane from one thing to another, by their prior alone. A wish to keep such a distance, or to
        keep clear, hardly shows in its square."""
        axes, _, alone = self._squares
        gaps = (axes.other < len(self._numbers)) & (axes.fitted == 0)
        axes, alone = axes[gaps], alone[gaps]
        if not (firsts := _cheapest(alone, count).tolist()):
            return []
        starts = [self._axis(axes, at) for at in firsts]
        costs = alone[firsts, None] + [self._next_costs([(one, one)], axes, axes, squares=True) for one in starts]
        pairs = zip(*np.unravel_index(_cheapest(costs.ravel(), 4 * count), costs.shape), strict=True)
        found = (self._numbers.distance([starts[start], self._axis(axes, at)]) for start, at in pairs)
        return list(dict.fromkeys(found))[:count]

    def alignments(
        self, residual: Residual, context: Context, count: int, starts: Sequence[Sequence[Product]] = ()
    ) -> Iterator[Alignment]:
        for products in self._best(residual, context, count, starts, squares=False):
            yield self._numbers.alignment(*zip(*products, strict=True))

    def _best(
        self, residual: Residual, context: Context, count: int, starts: Sequence[Sequence[Product]], *, squares: bool
    ) -> Iterator[list[Product]]:
        left, right, alone = self._squares if squares else self._products
        if not len(alone):
            return
        if (context, squares) not in self._gaps:
            self._gaps[context, squares] = self._product_gaps(context, left, right)
        white = residual.whiten(self._gaps[context, squares])
        sparsity, quality = np.einsum("ap,ap->a", white, white), white @ residual.target.astype(white.dtype)

        def product(at: int, sign: float = 1) -> Product:
            return self._axis(left, at), self._axis(right, at)._replace(scale=sign)

        if starts:
            firsts = np.array([residual.whiten(self._sum_gaps(context, start)).sum(0) for start in starts])
            spent = np.zeros(len(starts))
        else:
            best = _cheapest(alone - gain(sparsity, quality), FIRSTS)
            starts, firsts, spent = [[product(at)] for at in best], white[best], alone[best]
            yield from map(list, starts[: count // 2])
        cost = spent[:, None] + np.array([self._next_costs(start, left, right, squares=squares) for start in starts])
        shared, signs = firsts @ white.T, np.array([1] if squares else [1, -1], white.dtype)[:, None, None]
        sparsities = np.square(firsts).sum(1)[:, None] + sparsity + 2 * signs * shared
        gains = gain(sparsities.clip(min=0) / 2, ((firsts @ residual.target)[:, None] + signs * quality) / math.sqrt(2))
        for sign, start, at in zip(
            *np.unravel_index(_cheapest((cost - gains).ravel(), 2 * count), gains.shape), strict=True
        ):
            yield [*starts[start], product(at, 1 - 2 * int(sign))]

    def _next_costs(self, start: Sequence[Product], left: Axes, right: Axes, *, squares: bool) -> np.ndarray:
        costs, total = self._costs, np.zeros(len(left.column))
        used = np.zeros(len(self._numbers) + 1, bool)
        used[[place for product in start for axis in product for place in costs.places(axis)]] = True
        used[-1] = False
        for last, axes in list(zip(start[-1], (left, right), strict=True))[squares:]:
            total += costs.next_axis(*costs.places(last), axes.column, axes.other, axes.fitted)
            total[used[axes.column] | used[axes.other]] = np.inf
        return total

    def _axis(self, axes: Axes, at: int) -> Axis:
        columns = [*self._numbers.columns, None]
        column, other = self._numbers.columns[axes.column[at]], columns[axes.other[at]]
        return Axis(column, other, float(axes.offset[at]), float(axes.slope[at]), fitted=int(axes.fitted[at]))

    def _sum_gaps(self, context: Context, products: Sequence[Product]) -> np.ndarray:
        left, right = (
            Axes(
                *map(
                    np.array,
                    zip(*((*self._costs.places(one), one.offset, one.slope, one.fitted) for one in side), strict=True),
                )
            )
            for side in zip(*products, strict=True)
        )
        signs = np.sign([one.scale * other.scale for one, other in products], dtype=np.float32)
        return signs[:, None] * self._product_gaps(context, left, right)

    def _product_gaps(self, context: Context, left: Axes, right: Axes) -> np.ndarray:
        """(products, pairs), with each axis in its own standard deviations."""
        if context not in self._moments:
            self._moments[context] = self._second_moments(context)
        moments = self._moments[context]
        return sum(  # type: ignore[return-value]
            moments[first, second] * (first_weight * second_weight).astype(np.float32)[:, None]
            for first, first_weight in self._in_standard_numbers(left)
            for second, second_weight in self._in_standard_numbers(right)
            if (first_weight * second_weight).any()
        )

    def _in_standard_numbers(self, axes: Axes) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each axis as a weighted sum of two standardised numbers and of the constant, whose place is the last."""
        mean, std = np.append(self._numbers.mean, 0), np.append(self._numbers.std, 0)
        shift = mean[axes.column] - axes.slope * mean[axes.other] - axes.offset
        weights = np.array([std[axes.column], -axes.slope * std[axes.other], shift])
        weights /= np.linalg.norm(weights, axis=0)
        return list(zip((axes.column, axes.other, np.full_like(axes.column, len(self._numbers))), weights, strict=True))

    def _second_moments(self, context: Context) -> np.ndarray:
        """(numbers + 1, numbers + 1, pairs): the gap in each product's mean over a clip, or in its change."""
        sample, numbers = self._sample, self._numbers
        weights = sample.steps / sample.steps.sum(1).mean()
        if context.progress:
            weights = sample.counted * sample.table.goes_on.reshape(weights.shape)
        for condition in context.conditions:
            weights = weights * sample.table[condition].reshape(weights.shape)

        def moments(standard: np.ndarray) -> np.ndarray:
            rows = np.vstack([standard, np.ones(weights.size, np.float32)]).reshape(-1, *weights.shape).swapaxes(0, 1)
            return (rows * weights[:, None]) @ rows.mT  # (clips, numbers + 1, numbers + 1)

        by_clip = moments(numbers.standard)
        if context.progress:
            by_clip -= moments(self._standard_before(sample.table.before))
        else:  # centred, for clips of unequal length and for how long a condition held
            by_clip -= weights.sum(1)[:, None, None] * by_clip.sum(0) / max(weights.sum(), 1e-9)
        return np.ascontiguousarray(sample.gaps(by_clip.transpose(1, 2, 0)))

    def _standard_before(self, before: Table) -> np.ndarray:
        numbers = self._numbers
        standard = numbers.standard.copy()
        for place in np.flatnonzero(numbers.role == "observation"):
            standard[place] = (before[numbers.columns[place]] - numbers.mean[place]) / numbers.std[place]
        return standard


def _cheapest(costs: np.ndarray, count: int) -> np.ndarray:
    """The places of the least, in order."""
    least = np.argpartition(costs, count)[:count] if len(costs) > count else np.arange(len(costs))
    least = least[np.isfinite(costs[least])]
    return least[np.argsort(costs[least], kind="stable")]
