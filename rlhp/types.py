"""The records that the parts of rlhp pass to each other."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from rlhp.errors import InputError

# An array with time first, or a dict of such arrays for a Dict space.
Observations: TypeAlias = Any
Choice: TypeAlias = Literal["left", "right", "tie", "skip"]
CHOICES: tuple[Choice, ...] = ("left", "right", "tie", "skip")
OTHER_SIDE: dict[Choice, Choice] = {"left": "right", "right": "left", "tie": "tie", "skip": "skip"}
DEFAULT_FPS = 30.0  # where nothing says how fast steps or frames come
PathLike: TypeAlias = str | os.PathLike[str]
Value = TypeVar("Value")


def tree_map(function: Callable[[Any], Any], observations: Observations) -> Observations:
    """Apply `function` to the array, or to each array of a Dict observation."""
    if isinstance(observations, dict):
        return {key: function(value) for key, value in observations.items()}
    return function(observations)


def stack(parts: Sequence[Observations]) -> Observations:
    """Single observations as one batch, key by key for a Dict space."""
    if isinstance(parts[0], dict):
        return {key: np.array([part[key] for part in parts]) for key in parts[0]}
    return np.array(parts)


def concatenate(parts: Sequence[Observations]) -> Observations:
    """Batches of observations, end to end."""
    if isinstance(parts[0], dict):
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    return np.concatenate(parts)


def tree_index(observations: Observations, index: Any) -> Observations:
    """Index observations along time."""
    return tree_map(lambda array: array[index], observations)


def prefixed(name: str, named: Mapping[str, Value]) -> dict[str, Value]:
    """Put tensors under `name/`, as in a checkpoint."""
    return {f"{name}/{key}": value for key, value in named.items()}


def under(name: str, named: Mapping[str, Value]) -> dict[str, Value]:
    """The inverse of `prefixed`. It leaves out the others."""
    return {key.removeprefix(f"{name}/"): value for key, value in named.items() if key.startswith(f"{name}/")}


@dataclass(frozen=True, eq=False)
class Replay:
    """How to reach a clip's first observation: reset with `seed`, then take `lead_actions`."""

    seed: int
    lead_actions: np.ndarray


@dataclass(frozen=True)
class Excerpt:
    """Which part of a recorded episode a clip is."""

    episode: str  # its key
    start: int = 0
    task: str = ""
    whole: bool = True


@dataclass(frozen=True, eq=False)
class Clip:
    """T consecutive steps of one episode.

    Attributes:
        observations: T+1 raw observations.
        actions: The T actions that were executed.
        terminated: Whether the last step ended the episode. A time limit does not count.
        true_rewards: The environment's own T rewards, for a synthetic teacher. None if unknown.
        video: The clip's MP4, for a gatherer whose `needs_video` is true.
        terms: The T values of each of `reward.terms`, by its name.
    """

    observations: Observations
    actions: np.ndarray
    terminated: bool = False
    true_rewards: np.ndarray | None = None
    video: Path | None = None
    replay: Replay | None = None
    excerpt: Excerpt | None = None
    terms: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.actions)


@dataclass(frozen=True, eq=False)
class Comparison:
    """One label, as a reward model learns from it.

    Attributes:
        left: A clip. One that ended its episode may be shorter than the other.
        right: The other clip.
        p_left: 1 if the left clip is better, 0 if the right one is, and 0.5 for a tie.
    """

    left: Clip
    right: Clip
    p_left: float


def window(clip: Clip, start: int, stop: int) -> Clip:
    """Steps `start` to `stop` of a clip."""
    rewards = None if clip.true_rewards is None else clip.true_rewards[start:stop]
    ends = clip.terminated and stop == len(clip)
    excerpt = clip.excerpt
    if excerpt and stop - start < len(clip):
        excerpt = replace(excerpt, start=excerpt.start + start, whole=False)
    observations = tree_index(clip.observations, slice(start, stop + 1))
    terms = {name: values[start:stop] for name, values in clip.terms.items()}
    return Clip(observations, clip.actions[start:stop], ends, rewards, excerpt=excerpt, terms=terms)


def transitions(clip: Clip) -> tuple[Observations, np.ndarray, Observations]:
    """The observations, actions and next observations of its steps."""
    return tree_index(clip.observations, slice(-1)), clip.actions, tree_index(clip.observations, slice(1, None))


def terminations(clip: Clip) -> np.ndarray:
    """(steps,): whether each one terminated the episode."""
    return np.arange(len(clip)) >= len(clip) - int(clip.terminated)


def term_values(clip: Clip, names: Sequence[str]) -> np.ndarray:
    """(steps, names)"""
    if lacking := [name for name in names if name not in clip.terms]:
        raise InputError(
            f"reward.terms has {lacking[0]!r}, but a stored clip does not. Where the environment replays, rlhp train "
            "gets it for every clip. Otherwise, take it out of reward.terms."
        )
    return np.array([clip.terms[name] for name in names], np.float32).reshape(len(names), len(clip)).T


def steps_of(clip: Clip, names: Sequence[str]) -> tuple[Observations, np.ndarray, Observations, np.ndarray, np.ndarray]:
    """As a RewardFunction takes them."""
    return *transitions(clip), terminations(clip), term_values(clip, names)


def size_of(clip: Clip) -> int:
    """In bytes."""
    observed = clip.observations.values() if isinstance(clip.observations, dict) else [clip.observations]
    return sum(array.nbytes for array in (*observed, clip.actions))


class LazyList(Sequence[Value]):
    """Each item is loaded when it is asked for, and not kept: all of them together may not fit in memory."""

    def __init__(self, load: Callable[[int], Value], keys: Sequence[int]) -> None:
        self._load, self._keys = load, keys

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Value]:
        return map(self._load, self._keys)

    def __getitem__(self, index: Any) -> Any:
        keys: Any = self._keys[index]
        return LazyList(self._load, keys) if isinstance(index, slice) else self._load(keys)


@dataclass(frozen=True, eq=False)
class Episodes:
    """Whole episodes, with what their file says of them."""

    clips: Sequence[Clip]  # perhaps a LazyList
    spaces: list[dict[str, Any]] | None = None  # of observations and of actions, as JSON
    origin: dict[str, Any] = field(default_factory=dict)
    ids: list[int] | None = None  # what a label table calls them, if not 0, 1, 2...
    exact_endings: bool = True  # False: `terminated` may be a time limit
    final_observations: bool = True  # False: each one's last is a copy of the one before

    @property
    def numbers(self) -> Sequence[int]:
        return self.ids or range(len(self.clips))

    @property
    def about(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _ABOUT}

    @classmethod
    def described(cls, clips: Sequence[Clip], about: dict[str, Any], ids: list[int] | None) -> Self:
        return cls(clips, ids=ids, **{key: about[key] for key in _ABOUT})

    def loaded(self) -> Self:
        return replace(self, clips=list(self.clips))

    def with_endings(self, time_limit: int | None = None) -> Self:
        """Where the file does not say, an episode ended itself if it is shorter than the time limit.

        The longest length counts as the limit if there is no other, or if several episodes share it.
        """
        if self.exact_endings:
            return self
        lengths = list(map(len, self.clips))
        longest = max(lengths)
        limit = longest if time_limit is None or lengths.count(longest) > 1 else time_limit
        clips = [replace(clip, terminated=clip.terminated and len(clip) < limit) for clip in self.clips]
        return replace(self, clips=clips, exact_endings=True)


_ABOUT = ("spaces", "origin", "exact_endings", "final_observations")


@dataclass(frozen=True)
class Demonstrations:
    episodes: Episodes
    expert: Any = None  # a policy, needed only until the first round is saved
    settings: Mapping[str, Any] = field(default_factory=dict)  # of the agent, that suit the expert


# (observations, actions, next observations, terminated, the values of `reward.terms`) -> rewards. It is pure, so old
# steps can be relabelled with it.
RewardFunction: TypeAlias = Callable[[Observations, np.ndarray, Observations, np.ndarray, np.ndarray], np.ndarray]
Gatherer: TypeAlias = Callable[[Clip, Clip], Choice]


class Track(Protocol):
    """Passes on the items of some long work, and may show how far it has got."""

    def __call__(self, items: Iterable[Value], total: int, doing: str, /) -> Iterable[Value]: ...


def untracked(items: Iterable[Value], total: int, doing: str, /) -> Iterable[Value]:
    return items


class Undo(Exception):
    """Raise it in a gatherer to take back its last answer. That pair is then asked again."""

    outcome = ""  # what came of it, in words. The trainer fills it in


class Quit(Exception):
    """Raise it in a gatherer to stop the run where it is. Every answer is kept, and `train` returns."""


def quit_if_set(stop: threading.Event) -> None:
    """Every way of stopping a run becomes a Quit, which only the loop catches."""
    if stop.is_set():
        raise Quit


@dataclass
class StepCounter:
    """The steps that a run has spent. Whatever takes a step adds it here, and all else reads it."""

    count: int = 0
