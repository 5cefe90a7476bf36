"""Real human labels: the Adroit door comparisons by Uni-RLHF's crowd workers.

python benchmarks/door.py FOLDER [ROW ...]      # the folder holds episodes.npz and labels.csv

The pairs' clips overlap, so each draw splits the episodes. It trains on pairs from one side, tests on pairs from the
other, and leaves out those that have a clip on each.
"""

import csv
import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box

import rlhp
from rlhp.config.schema import RewardSettings
from rlhp.rewards.base import PreferenceDataset
from rlhp.rewards.kinds import make_reward
from rlhp.rewards.laplace import LaplacePosterior

DRAWS, HELD_OUT_EPISODES, FEW = 10, 9, 100
P_LEFT = {"left": 1.0, "right": 0.0, "tie": 0.5}


@dataclass(frozen=True)
class Pair:
    clips: tuple[rlhp.Clip, ...]
    episodes: list[int]
    starts: list[int]
    p_left: float


def read(folder: Path) -> list[Pair]:
    arrays, pairs = np.load(folder / "episodes.npz"), []
    ends = arrays["indices"]
    observations, actions = np.split(arrays["obs"], ends + 1 + np.arange(len(ends))), np.split(arrays["acts"], ends)
    for row in csv.DictReader((folder / "labels.csv").read_text().splitlines()):
        episodes, starts = ([int(row[f"{side}_{key}"]) for side in ("left", "right")] for key in ("episode", "start"))
        steps = int(row["steps"])
        clips = tuple(
            rlhp.Clip(observations[episode][start : start + steps + 1], actions[episode][start : start + steps])
            for episode, start in zip(episodes, starts, strict=True)
        )
        pairs.append(Pair(clips, episodes, starts, P_LEFT[row["choice"]]))
    return pairs


def reward(train: Sequence[Pair], test: Sequence[Pair], **settings: Any) -> np.ndarray:
    """Whether it prefers the left clip of each test pair."""
    clip = train[0].clips[0]
    spaces = tuple(Box(-np.inf, np.inf, array.shape[1:]) for array in (clip.observations, clip.actions))
    net = make_reward(spaces, RewardSettings(**settings), seed=0)

    def dataset(pairs: Sequence[Pair]) -> PreferenceDataset:
        clips = [net.encode(clip) for pair in pairs for clip in pair.clips]
        return PreferenceDataset(clips, torch.arange(len(clips)).view(-1, 2), answers(pairs).float())

    net.fit(dataset(train))
    return (net.predict_preferences(dataset(test)) > 0.5).numpy()


def linear(train: Sequence[Pair], test: Sequence[Pair], *, frame: int) -> np.ndarray:
    seen, unseen = (
        np.array([[clip.observations[frame] for clip in pair.clips] for pair in one]) for one in (train, test)
    )
    return probe(seen, unseen, answers(train))


def probe(seen: np.ndarray, unseen: np.ndarray, p_left: torch.Tensor) -> np.ndarray:
    """A logistic regression on standardised (pairs, 2, features), with a prior of N(0, 1) on each weight."""
    gaps = [torch.tensor((one[:, 0] - one[:, 1]) / (seen.std((0, 1)) + 1e-9)).double() for one in (seen, unseen)]
    posterior = LaplacePosterior(gaps[0][None], p_left, mistake_rate=0)
    for _ in range(4):
        posterior.solve(torch.ones_like(posterior.weights))
    return (gaps[1] @ posterior.weights[0] > 0).numpy()


def answers(pairs: Sequence[Pair]) -> torch.Tensor:
    return torch.tensor([pair.p_left for pair in pairs]).double()


Method = Callable[[Sequence[Pair], Sequence[Pair]], np.ndarray]
ROWS: dict[str, Method] = {
    "The default reward": reward,
    "Without terms": functools.partial(reward, max_terms=0),
    "Without ARD": functools.partial(reward, ard=False),
    "Without expected mistakes": functools.partial(reward, mistake_rate=0),
    "MLP ensemble": functools.partial(reward, kind="mlp"),
    "Linear in the first frame": functools.partial(linear, frame=0),
    "Linear in the last frame": functools.partial(linear, frame=-1),
    "The clip that starts later": lambda _, test: np.array([pair.starts[0] > pair.starts[1] for pair in test]),
}


def split(pairs: list[Pair], draw: int) -> tuple[list[Pair], list[Pair]]:
    """The pairs to train on, shuffled, and the decisive ones to test on."""
    rng, episodes = np.random.default_rng(draw), sorted({one for pair in pairs for one in pair.episodes})
    held_out = set(rng.choice(episodes, HELD_OUT_EPISODES, replace=False).tolist())
    train = [pairs[at] for at in rng.permutation(len(pairs)) if held_out.isdisjoint(pairs[at].episodes)]
    return train, [pair for pair in pairs if held_out.issuperset(pair.episodes) and pair.p_left != 0.5]


def accuracies(method: Method, pairs: list[Pair], draw: int) -> list[float]:
    """From all the training pairs, from a few, and from those with a tenth turned round."""
    train, test = split(pairs, draw)
    spoiled = [replace(pair, p_left=1 - pair.p_left) for pair in train[: FEW // 10]] + train[FEW // 10 : FEW]
    right = [np.mean(method(some, test) == (answers(test) == 1).numpy()) for some in (train, train[:FEW], spoiled)]
    return [*right, len(train), len(test)]


def main(folder: Path, rows: Sequence[str]) -> None:
    pairs = read(folder)
    print(f"| Method | From all | From {FEW} | With a tenth turned round |\n|---|---|---|---|")
    for name in rows or ROWS:
        *right, trained, tested = np.mean([accuracies(ROWS[name], pairs, draw) for draw in range(DRAWS)], axis=0)
        print(f"| {name} | {' | '.join(f'{one:.1%}' for one in right)} |", flush=True)
    print(f"A draw trains on {trained:.0f} pairs and tests on {tested:.0f}, on average.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:]) if len(sys.argv) > 1 else sys.exit(__doc__)
