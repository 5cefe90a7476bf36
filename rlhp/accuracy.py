"""How many labels a reward got right, always with their count and an interval."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

FORECAST = "new labels, each predicted before the reward was fitted to it"


class Accuracy(TypedDict):
    accuracy: float | None
    accuracy_count: int
    accuracy_interval: list[float] | None


def wilson_interval(hits: float, trials: int, z: float = 1.96) -> tuple[float, float]:
    """A 95% interval for a share, which stays sensible for few trials."""
    share, pull = hits / trials, z**2 / trials
    middle, half = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max((middle - half) / (1 + pull), 0), min((middle + half) / (1 + pull), 1)


def accuracy_of(hits: Sequence[float]) -> Accuracy:
    if not hits:
        return Accuracy(accuracy=None, accuracy_count=0, accuracy_interval=None)
    interval = list(wilson_interval(sum(hits), len(hits)))
    return Accuracy(accuracy=sum(hits) / len(hits), accuracy_count=len(hits), accuracy_interval=interval)


def in_words(found: Mapping[str, Any], of_what: str = FORECAST) -> str:
    low, high = found["accuracy_interval"]
    verdict = " So far that is no better than chance." if low <= 0.5 else ""
    share = f"{found['accuracy']:.0%} of {found['accuracy_count']:,}"
    return f"{share} {of_what} (95% interval: {low:.0%} to {high:.0%}).{verdict}"


def leaning(left: int, decisive: int) -> str:
    """The side that someone chooses more often than luck would explain, if any."""
    low, high = wilson_interval(left, decisive, z=2.58) if decisive else (0, 1)
    return "left" if low >= 0.5 else "right" if high <= 0.5 else ""
