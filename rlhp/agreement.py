"""How far labelers agree on the pairs that they share."""

from collections import Counter
from collections.abc import Mapping, Sequence

Answers = Sequence[Mapping[str, str]]  # for each query, each labeler's choice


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
