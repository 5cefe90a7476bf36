"""A stand-in for a person, which answers from the environment's own reward."""

from collections import deque

import numpy as np

from rlhp.config.schema import Config, TeacherKind
from rlhp.errors import InputError
from rlhp.types import Choice, Clip

MYOPIC_DISCOUNT = 0.9
RECENT_PAIRS = 50
# Uni-RLHF's crowd workers on the door task, by fifths of the gap in true return. Their mistakes are a share of the
# answers that are no tie. In the third and fourth fifths those were 2% and 6%, here pooled so that they never rise.
CROWD_TIES = (0.19, 0.12, 0.07, 0.03, 0.01)
CROWD_MISTAKES = (0.34, 0.07, 0.04, 0.04, 0.03)


class SyntheticGatherer:
    """Answers from the environment's reward, as real crowd workers do or as one of the B-Pref benchmark's teachers.

    Args:
        kind: `perfect` prefers the higher return. `stochastic` draws from a Bradley-Terry model of the
            returns. `mistaken` swaps left and right at `rate`. `skipping` skips the worst `rate` of recent
            pairs, going by their better clip. `tying` ties a pair whose returns are closer than `rate`
            times the spread of recent ones. `myopic` remembers mostly a clip's end. `random` tosses a coin.
            `human` ties as `tying` does, and gets the rest wrong as `mistaken` does. `crowd` errs and ties as
            people did on a public data set: often where the clips are close, beside the others that it has seen
            lately, and seldom where they are far apart. It has no use for `rate`.
        rate: See `kind`.
        seed: Seeds its mistakes.
    """

    name = "synthetic"

    def __init__(self, kind: TeacherKind = "perfect", *, rate: float = 0.1, seed: int = 0) -> None:
        self._settings = Config(teacher={"kind": kind, "rate": rate}).teacher
        self._rng = np.random.default_rng(seed)
        self._recent: deque[float] = deque(maxlen=2 * RECENT_PAIRS)

    def __call__(self, left: Clip, right: Clip) -> Choice:
        kind, rate = self._settings.kind, self._settings.rate
        if kind == "random":
            return "left" if self._rng.random() < 0.5 else "right"
        horizon = max(len(left), len(right))
        returns = self._return(left, horizon), self._return(right, horizon)
        self._recent.extend(returns)
        lead = returns[0] - returns[1]
        if kind == "skipping" and max(returns) < np.quantile(np.reshape(self._recent, (-1, 2)).max(1), rate):
            return "skip"
        if kind == "crowd":
            lead *= self._crowd_verdict(abs(lead))
        if kind == "stochastic":
            lead += self._rng.logistic()
        if abs(lead) <= (rate * np.ptp(self._recent) if kind in ("tying", "human") else 0):
            return "tie"
        if kind in ("mistaken", "human") and self._rng.random() < rate:
            lead = -lead
        return "left" if lead > 0 else "right"

    def _crowd_verdict(self, gap: float) -> int:
        """1 for the right answer, -1 for the wrong one, and 0 for a tie.

        The crowd's pairs were random, so a gap is ranked among those of every pairing of the recent clips.
        """
        recent = np.array(self._recent)
        gaps = abs(recent - recent[:, None])[np.triu_indices(len(recent), 1)]
        fifth = int(5 * ((gaps < gap).sum() + 0.5) / len(gaps))  # its own gap is among them
        if self._rng.random() < CROWD_TIES[fifth]:
            return 0
        return -1 if self._rng.random() < CROWD_MISTAKES[fifth] else 1

    def _return(self, clip: Clip, horizon: int) -> float:
        if clip.true_rewards is None or not np.isfinite(clip.true_rewards).all():
            raise InputError(
                "The synthetic teacher answers from the environment's reward, which is missing or NaN here. "
                "Label these clips yourself, with: --labeler browser"
            )
        discount = MYOPIC_DISCOUNT if self._settings.kind == "myopic" else 1.0
        return float(clip.true_rewards @ discount ** np.arange(horizon - 1, horizon - 1 - len(clip), -1))


def teacher_for(config: Config, answers: int) -> SyntheticGatherer:
    """Seeded by its place in the run too, so that a resumed teacher does not repeat its mistakes."""
    return SyntheticGatherer(config.teacher.kind, rate=config.teacher.rate, seed=config.seed + (answers << 32))
