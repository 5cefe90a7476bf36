"""Which of the candidate clips to pair up: the built-in selectors, and the checks around a user's."""

import copy
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlhp.bradley_terry import p_left
from rlhp.config.schema import Config
from rlhp.errors import InputError
from rlhp.interfaces import QuerySelector
from rlhp.types import Clip

RANDOM_SHARE, BEST_SHARE = 0.2, 0.45  # of the mixed pairs
BEST_CLIPS = 0.4  # of the candidates
HOPE = 0.9  # the quantile of a clip's plausible returns by which it ranks
SETTLED = 0.5  # how much of a chosen pair's posterior spread counts as gone when choosing the next


def make_selector(config: Config, own: QuerySelector | None, *, has_trained: Callable[[], bool]) -> QuerySelector:
    """Until an agent has trained on the reward, and could be exploiting its blind spots, `mixed` is BALD alone."""

    def select(clips: Sequence[Clip], returns: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
        rule = mixed if config.queries.selector == "mixed" and has_trained() else bald
        return rule(clips, returns, rng, mistake_rate=config.reward.mistake_rate)

    if own is not None:
        return functools.partial(_checked, own)
    return random_pairs if config.queries.selector == "random" else select


def mixed(
    clips: Sequence[Clip], returns: np.ndarray, rng: np.random.Generator, *, mistake_rate: float
) -> Iterator[tuple[int, int]]:
    """Each pair by one of three rules, drawn by lot: random, BALD among the clips that may be best, or among all.

    BALD alone asks where the model knows that it is unsure, which may be between two kinds of failure. Random pairs
    show where it is sure and wrong, and those that may be best are what the agent should do more of.
    """
    hoped = np.quantile(returns - np.median(returns, axis=1, keepdims=True), HOPE, axis=0)
    best = np.argsort(-hoped)[: max(int(BEST_CLIPS * len(clips)), 2)].tolist()
    among_best = bald([clips[at] for at in best], returns[:, best], rng, mistake_rate=mistake_rate)
    rules = (
        random_pairs(clips, returns, rng),
        ((best[first], best[second]) for first, second in among_best),
        bald(clips, returns, rng, mistake_rate=mistake_rate),
    )
    while pair := next(rules[rng.choice(3, p=[RANDOM_SHARE, BEST_SHARE, 1 - RANDOM_SHARE - BEST_SHARE])], None):
        yield pair


def random_pairs(clips: Sequence[Clip], returns: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
    """No clip twice."""
    order = rng.permutation(len(clips)).tolist()
    return zip(order[::2], order[1::2], strict=False)


def bald(
    clips: Sequence[Clip], returns: np.ndarray, rng: np.random.Generator, *, mistake_rate: float
) -> Iterator[tuple[int, int]]:
    """Pairs by the mutual information between their answer and the reward; best first, and no clip twice.

    On those, the plausible rewards are each sure, yet disagree. It passes over near-ties, which people get wrong.
    """
    if not np.ptp(returns, axis=0).any():  # one reward, with none to disagree with
        yield from random_pairs(clips, returns, rng)
        return
    samples = torch.from_numpy(returns)  # (samples, clips)
    left, right = torch.triu_indices(len(clips), len(clips), offset=1)
    while len(left):
        gaps = samples[:, left] - samples[:, right]  # (samples, pairs)
        chance = p_left(gaps, mistake_rate)
        best = int((_entropy(chance.mean(0)) - _entropy(chance).mean(0)).argmax())
        first, second = int(left[best]), int(right[best])
        yield first, second

        # Its answer is not in yet. Assume that it will settle some variance, so the next asks about other things.
        deviation = gaps[:, best] - gaps[:, best].mean()
        samples = samples - SETTLED * torch.outer(deviation, deviation @ samples) / (deviation @ deviation + 1e-12)
        free = (left != first) & (left != second) & (right != first) & (right != second)
        left, right = left[free], right[free]


def _entropy(chance: Tensor) -> Tensor:
    return -(chance * chance.log() + (1 - chance) * (1 - chance).log())


def _checked(
    selector: QuerySelector, clips: Sequence[Clip], returns: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[int, int]]:
    """A user's selector gets copies, so that it cannot spoil what is stored, and never the environment's reward."""
    shown = [copy.deepcopy(replace(clip, true_rewards=None, replay=None)) for clip in clips]
    pairs = selector(shown, returns, rng)
    if not hasattr(pairs, "__iter__"):
        raise InputError(f"The selector returned {pairs!r}. It must give pairs of indices, such as [(0, 3), (5, 1)].")
    pair = None
    for pair in pairs:
        yield _indices(pair, len(clips))
    if pair is None:
        raise InputError("The selector gave no pair. Where none is good enough, have it give the best that there is.")


def _indices(pair: Any, count: int) -> tuple[int, int]:
    try:
        first, second = map(operator.index, pair)
        if first != second and 0 <= min(first, second) <= max(first, second) < count:
            return first, second
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"The selector gave {repr(pair)[:80]} as a pair. Each must be two different integers, from 0 to "
        f"{count - 1}, as in [(0, 1)]."
    )
