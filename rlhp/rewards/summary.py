"""Any reward as a few weighted terms and a rest: the least-squares summary of its returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

MOST_TERMS = 6  # beside the user's own
# Of the variance, that a candidate must add. One that the fit did not choose itself must add more.
LEAST_GAIN, LEAST_GAIN_UNCHOSEN = 0.02, 0.05
MOST_DISSENT = 0.15  # the share of the plausible rewards that may give such a one the other sign
Z, MANY_SAMPLES = 1.96, 16  # with fewer, an interval is that of a normal distribution


@dataclass(frozen=True)
class Candidate:
    name: Callable[[bool], str]  # given whether more of it is liked
    values: np.ndarray  # (rows,): its sum over each stretch
    code: str = ""
    chosen: bool = False  # the reward has it as a term
    plotted: np.ndarray | None = None  # (2, rows): its number's sum while its conditions hold, and those steps


@dataclass(frozen=True)
class Weighed:
    candidate: Candidate
    weights: np.ndarray  # (1 + samples,): under the reward, and then under each plausible one

    @property
    def name(self) -> str:
        return self.candidate.name(bool(self.weights[0] > 0))

    @property
    def interval(self) -> tuple[float, float] | None:
        if len(self.weights) < 3:
            return None
        if len(self.weights) > MANY_SAMPLES:
            low, high = np.quantile(self.weights[1:], [0.025, 0.975], method="weibull").tolist()
            return min(low, float(self.weights[0])), max(high, float(self.weights[0]))
        half = Z * float(np.sqrt(np.square(self.weights[1:] - self.weights[0]).mean()))
        return float(self.weights[0]) - half, float(self.weights[0]) + half


def summarise(
    known: Sequence[Weighed], candidates: Sequence[Candidate], returns: np.ndarray, steps: np.ndarray
) -> tuple[list[tuple[Weighed, float]], float]:
    """The terms with their shares, largest first, and the share that is left.

    `returns` is (1 + samples, rows), and `steps` has each row's length. The `known` terms are always listed.
    """
    rest = returns - sum(np.outer(one.weights, one.candidate.values) for one in known)
    total = _variance(returns[0], steps)
    picked = _picked(candidates, rest[0], steps, total) if total else []
    weighed = _weighed(picked, rest, steps)
    if doubtful := [one.candidate for one in weighed if not one.candidate.chosen and _may_be_zero(one)]:
        weighed = _weighed([one for one in picked if not any(one is other for other in doubtful)], rest, steps)
    parts = [one.weights[0] * one.candidate.values for one in (*known, *weighed)]
    variances = np.array([_variance(one, steps) for one in (*parts, returns[0] - sum(parts))])
    variances[: len(known)] = [_variance(one, steps) or np.var(one) for one in parts[: len(known)]]
    *shares, left = (variances / variances.sum()).tolist() if variances.any() else [*variances.tolist()[:-1], 1.0]
    return sorted(zip([*known, *weighed], shares, strict=True), key=lambda one: -one[1]), left


def _may_be_zero(one: Weighed) -> bool:
    return bool((one.weights[1:] * one.weights[0] <= 0).mean() > MOST_DISSENT)


def _variance(sums: np.ndarray, steps: np.ndarray) -> float:
    """Of what a constant reward would not give."""
    found = float(np.square(_left_by(sums, [steps])).mean())
    return found if found > 1e-10 * np.square(sums).mean() else 0


def _left_by(values: np.ndarray, regressors: Sequence[np.ndarray]) -> np.ndarray:
    basis = np.linalg.qr(np.array(regressors, float).T)[0]
    return values - values @ basis @ basis.T


def _picked(candidates: Sequence[Candidate], returns: np.ndarray, steps: np.ndarray, total: float) -> list[Candidate]:
    """Forward selection, among the chosen ones first. So of several that say the same, one is taken."""
    picked: list[Candidate] = []
    for pool, least in (([one for one in candidates if one.chosen], LEAST_GAIN), (candidates, LEAST_GAIN_UNCHOSEN)):
        values = np.array([one.values for one in pool], float).reshape(len(pool), len(steps))
        while pool and len(picked) < min(MOST_TERMS, len(steps) // 4):
            own = _left_by(values, [steps, *(one.values for one in picked)])
            sizes = np.square(own).sum(1)
            gains = np.square(own @ returns) / np.where(sizes > 1e-8 * np.square(values).sum(1), sizes, np.inf)
            if gains.max() < least * total * len(steps):
                break
            picked.append(pool[int(gains.argmax())])
    return picked


def _weighed(picked: Sequence[Candidate], returns: np.ndarray, steps: np.ndarray) -> list[Weighed]:
    design = np.array([*(one.values for one in picked), steps], float).T
    units = np.linalg.norm(design, axis=0)
    return list(map(Weighed, picked, np.linalg.lstsq(design / units, returns.T)[0] / units[:, None]))
