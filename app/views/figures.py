"""The statistics that the Team and Progress views show."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from rlhp.accuracy import wilson_interval

Answers = Sequence[Mapping[str, str]]  # for each query, each labeler's choice
MOST_POINTS = 200
ACCURACY_WINDOW = 30


def krippendorff_alpha(shared: Answers) -> float | None:
    """For nominal data: 1 is full agreement and 0 is chance. None where it is undefined."""
    units = [Counter(answers.values()) for answers in shared if len(answers) > 1]
    overall = sum(units, Counter())

    def unlike_pairs(counts: Counter[str]) -> float:
        return (counts.total() ** 2 - sum(count**2 for count in counts.values())) / (counts.total() - 1)

    if len(overall) < 2:
        return None
    return 1 - sum(map(unlike_pairs, units)) / unlike_pairs(overall)


def agreement(shared: Answers, name: str) -> tuple[int, int]:
    """How often others chose as this labeler did, and out of how many comparisons."""
    same = [
        choice == answers[name]
        for answers in shared
        if name in answers
        for other, choice in answers.items()
        if other != name
    ]
    return sum(same), len(same)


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
