"""The statistics that the Progress view shows."""

from collections.abc import Sequence

import numpy as np

from rlhp.accuracy import wilson_interval

MOST_POINTS = 200
ACCURACY_WINDOW = 30


def spread_out(count: int) -> list[int]:
    """Indices of at most MOST_POINTS of `count` things, evenly spaced, with the first and the last."""
    return np.linspace(0, count - 1, min(count, MOST_POINTS)).round().astype(int).tolist()


def running_accuracy(hits: Sequence[float]) -> list[dict[str, float]]:
    """The share of recent labels that the model foresaw, with its interval, along the run."""
    window, total = max(ACCURACY_WINDOW, len(hits) // 20), np.concatenate([[0], np.cumsum(hits)])
    points = []
    for index in spread_out(len(hits)):
        trials = min(index + 1, window)
        right = float(total[index + 1] - total[index + 1 - trials])
        low, high = wilson_interval(right, trials)
        points.append({"label": index + 1, "accuracy": right / trials, "low": low, "high": high})
    return points
