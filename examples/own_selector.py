"""Ask about the pairs on which the plausible rewards disagree most: python own_selector.py [RUN]"""

import itertools
import sys
import tempfile
from collections.abc import Iterator, Sequence

import numpy as np

import rlhp


def disagreement(
    clips: Sequence[rlhp.Clip], returns: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[int, int]]:
    """By the variance of the predicted preference, as in Christiano et al. (2017). `returns` is (samples, clips)."""
    pairs = rng.permutation(list(itertools.combinations(range(len(clips)), 2)))
    gaps = returns[:, pairs[:, 0]] - returns[:, pairs[:, 1]]  # (samples, pairs), in log-odds
    p_left = (1 + np.tanh(gaps / 2)) / 2
    shown: set[int] = set()
    for first, second in pairs[np.argsort(-p_left.var(axis=0))]:
        if shown.isdisjoint((first, second)):  # or one odd clip would be in every pair
            shown |= {first, second}
            yield first, second


def main(folder: str) -> None:
    # To answer in the browser yourself, leave the labeler out.
    config = rlhp.Config(env="Pendulum-v1", labeler="synthetic", labels=60, steps=100_000)
    # This selector may never ask about the agent's best behaviour. If so, rlhp tells you to watch it.
    run = rlhp.train(folder, config, selector=disagreement)
    print(f"Mean return: {rlhp.evaluate(run)['mean_return']:.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if len(sys.argv) > 1 else scratch)
