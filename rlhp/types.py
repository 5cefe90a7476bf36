"""The records that the parts of rlhp pass to each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

# An array with time first, or a dict of such arrays for a Dict space.
Observations: TypeAlias = Any
Choice: TypeAlias = Literal["left", "right", "tie", "skip"]
CHOICES: tuple[Choice, ...] = ("left", "right", "tie", "skip")


def each(function: Callable[[Any], Any], observations: Observations) -> Observations:
    """Apply `function` to the array, or to each array of a Dict observation."""
    if isinstance(observations, dict):
        return {key: function(value) for key, value in observations.items()}
    return function(observations)


def join(function: Callable[[list[Any]], Any], parts: Sequence[Observations]) -> Observations:
    """Stack or concatenate observations, key by key for a Dict space."""
    if isinstance(parts[0], dict):
        return {key: function([part[key] for part in parts]) for key in parts[0]}
    return function(list(parts))


def cut(observations: Observations, index: Any) -> Observations:
    """Index observations along time."""
    return each(lambda array: array[index], observations)


@dataclass(frozen=True, eq=False)
class Replay:
    """How to reach a clip's first observation: reset with `seed`, then take `lead_actions`."""

    seed: int
    lead_actions: np.ndarray


@dataclass(frozen=True, eq=False)
class Clip:
    """T consecutive steps of one episode.

    Attributes:
        observations: T+1 raw observations.
        actions: The T actions that were executed.
        terminated: Whether the last step ended the episode. A time limit does not count.
        true_rewards: The environment's own T rewards, for a synthetic teacher. None if unknown.
        video: The clip's MP4, for a gatherer whose `needs_video` is true.
    """

    observations: Observations
    actions: np.ndarray
    terminated: bool = False
    true_rewards: np.ndarray | None = None
    video: Path | None = None
    replay: Replay | None = None

    def __len__(self) -> int:
        return len(self.actions)


# (observations, actions, next observations) -> a reward for each
Reward: TypeAlias = Callable[[Observations, np.ndarray, Observations], np.ndarray]
Gatherer: TypeAlias = Callable[[Clip, Clip], Choice]


class Undo(Exception):
    """Raised by a gatherer to take back its last answer."""


class Quit(Exception):
    """Raised by a gatherer to stop the run where it is."""


State: TypeAlias = Literal["starting", "waiting", "fitting", "training", "paused", "stopped", "failed", "finished"]


@dataclass(frozen=True)
class Progress:
    """What the trainer is doing, for whoever is watching."""

    state: State
    message: str
    task: str
    labels: int
    label_budget: int
    steps: int
    step_budget: int
