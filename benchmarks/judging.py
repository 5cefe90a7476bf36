"""How often does `rlhp compare` name a winner where there is none, and how soon where there is one?

python benchmarks/judging.py
"""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import rlhp
from rlhp.comparing import win_rate
from rlhp.comparing.command import compare
from rlhp.runs.console import Console
from rlhp.storage.folder import RunFolder

SEEDS, ANSWERS = range(20), 20
OUTCOMES = """SELECT CASE WHEN first_is_left THEN p_left ELSE 1 - p_left END
              FROM training_labels JOIN sides USING (query_id) ORDER BY query_id"""


def false_winners(most: int) -> Iterator[float]:
    """Exactly, for answers that are coin tosses: after each, the chance that a winner has been named by then."""
    undecided, enough = np.ones(1), 0  # by the number of wins; the fewest wins that name the first agent
    for answers in range(1, most + 1):
        undecided = np.convolve(undecided, [0.5, 0.5])
        while enough <= answers and win_rate.interval([1] * enough + [0] * (answers - enough))[0] <= 0.5:
            enough += 1
        undecided[enough:] = undecided[: answers - enough + 1] = 0
        yield 1 - undecided.sum()


def first_verdict(folder: Path, sources: tuple[str, str], teacher: str, seed: int, answers: int) -> int:
    """The answer at which a winner is first named: negative for the second agent, and 0 if none is."""
    settings = {"labeler": "synthetic", "labels": answers, "seed": seed, "teacher": {"kind": teacher}}
    compare(folder, sources, settings, Console(), trust=False, stochastic=True)
    with RunFolder.open(folder, or_comparison=True).connect() as db:
        outcomes = [outcome for (outcome,) in db.execute(OUTCOMES)]
    for count in range(1, answers + 1):
        low, high = win_rate.interval(outcomes[:count])
        if low > 0.5 or high < 0.5:
            return count if low > 0.5 else -count
    return 0


def main(scratch: Path) -> None:
    chances = list(false_winners(1000))
    print("A false winner, by", ", ".join(f"{count:,} answers: {chances[count - 1]:.1%}" for count in (20, 50, 1000)))
    expert = str(rlhp.train(scratch / "expert", rlhp.Config(env="Pendulum-v1", algorithm="expert")).path)
    beginner = f"{expert}@{RunFolder.open(expert).kept_rounds()[0]}"
    print("Returns:", *(round(rlhp.evaluate(one, episodes=20)["mean_return"]) for one in (expert, beginner)))
    for name, other, teacher, answers in (
        ("itself", expert, "perfect", 50),
        ("a beginner", beginner, "perfect", ANSWERS),
        ("a beginner", beginner, "human", ANSWERS),
    ):
        folders = (scratch / f"{name}-{teacher}-{seed}" for seed in SEEDS)
        found = [first_verdict(one, (expert, other), teacher, seed, answers) for seed, one in enumerate(folders)]
        print(f"Against {name}, {teacher}: {np.count_nonzero(found)} of {len(SEEDS)} name a winner, at {found}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
