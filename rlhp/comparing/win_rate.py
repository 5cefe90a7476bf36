"""A confidence sequence for a win rate: an interval that holds however often one looks, and whenever one stops.

For each rate m, a gambler bets on every outcome at the odds that are fair if m is true. By Ville's inequality, the
chance that fair bets ever multiply their wealth by 20 is at most 1/20. The interval is the rates where they have not.
"""

from collections.abc import Sequence

import numpy as np

ERROR_RATE = 0.05
FEWEST_TO_WIN = 8  # outcomes, if all are wins
STAKES = (np.arange(400) + 0.5) / 400  # the share put on a win. The wealth is a mean over these: Cover's portfolio


def interval(outcomes: Sequence[float]) -> tuple[float, float]:
    """Each outcome is 1 for a win, 0 for a loss, or between the two. Their order does not matter."""
    if not outcomes:
        return 0.0, 1.0
    values, counts = np.unique(outcomes, return_counts=True)

    def is_ruled_out(rate: float) -> bool:
        gains = np.outer(STAKES, values / rate) + np.outer(1 - STAKES, (1 - values) / (1 - rate))  # (stakes, values)
        return bool(np.logaddexp.reduce(np.log(gains) @ counts) >= np.log(len(STAKES) / ERROR_RATE))

    def edge(outside: float) -> float:
        """By bisection: the wealth is convex in the rate, and is least near the mean."""
        inside = float(np.mean(outcomes))
        while abs(outside - inside) > 1e-6:
            middle = (inside + outside) / 2
            inside, outside = (inside, middle) if is_ruled_out(middle) else (middle, outside)
        return outside

    return edge(0.0), edge(1.0)
