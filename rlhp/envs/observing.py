"""Replay stored clips for what an environment observes of them now, and tell whether it still moves as it did."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import EnvInfo
from rlhp.envs.parallel import make_envs
from rlhp.envs.recording import Recorder
from rlhp.errors import InputError
from rlhp.types import Clip

TOLERANCE = 1e-3  # of a number's standard deviation
MOST_NUMBERS, MOST_STEPS = 2048, 8192  # that are compared


class MovesOtherwise(InputError):
    """Its message is a clause."""


def replayed(env_factory: EnvFactory, env_info: EnvInfo, clips: Iterable[Clip]) -> Iterator[Clip]:
    """Once the last is out, raises MovesOtherwise unless they are shown to be the same steps."""
    old, new = list[np.ndarray](), list[np.ndarray]()
    with closing(make_envs(env_factory, env_info, 1)) as parallel:
        env = Recorder(parallel.envs[0], np.random.default_rng(0), terms=env_factory.terms)
        for clip in clips:
            yield (again := _again(env, clip))
            old.append(_outline(clip))
            new.append(_outline(again))
    if old:
        _require_same_steps(*(np.vstack(one)[:: sum(map(len, one)) // MOST_STEPS + 1] for one in (old, new)))


def _again(env: Recorder, clip: Clip) -> Clip:
    assert clip.replay
    lead, actions = len(clip.replay.lead_actions), iter([*clip.replay.lead_actions, *clip.actions])
    episode = env.play(lambda _: next(actions), steps=lead + len(clip), seed=clip.replay.seed)
    if len(episode) < lead + len(clip) or episode.terminated != clip.terminated:
        raise MovesOtherwise("a labelled clip's episode now ends at another step")
    return replace(again := episode.clip(lead), terms={**clip.terms, **again.terms})


def _outline(clip: Clip) -> np.ndarray:
    """(steps, numbers): of a few of its steps, the environment's reward and then what is observed."""
    steps = np.unique(np.linspace(0, len(clip) - 1, 8).astype(int))
    parts = clip.observations.values() if isinstance(clip.observations, dict) else [clip.observations]
    numbers = [part[steps + 1].reshape(len(steps), -1) for part in parts]
    paid = np.zeros(len(steps)) if clip.true_rewards is None else np.nan_to_num(clip.true_rewards[steps])
    return np.column_stack([paid, *(one[:, :: one.shape[1] // MOST_NUMBERS + 1] for one in numbers)]).astype(float)


def _require_same_steps(old: np.ndarray, new: np.ndarray) -> None:
    """Every old number must still be there, in any place and any units, or every new one must have been there.

    Where some have gone and others have come, only the environment's own reward can vouch for the steps.
    """
    is_same = _are_same(old[:, 1:], new[:, 1:])
    if is_same.size and (is_same.any(1).all() or is_same.any(0).all()):
        return
    if len(np.unique(old[:, 0])) > len(old) / 4:
        if np.allclose(old[:, 0], new[:, 0], rtol=0, atol=TOLERANCE * old[:, 0].std()):
            return
        raise MovesOtherwise("the labelled clips now come out otherwise, in both their observations and its reward")
    raise MovesOtherwise(
        "some numbers of the observation are gone or changed and others are new, so rlhp cannot tell that it still "
        "moves as it did. Keep the old numbers beside the new ones, and use reward.observations to hide any"
    )


def earlier_places(old: np.ndarray, new: np.ndarray, names: tuple[Sequence[str], Sequence[str]]) -> list[int | None]:
    """For each new number, the old one that it is, if any. Both are (steps, numbers), with their plain `names`.

    Numbers that never vary, or that are very many, go by those names.
    """
    at_first = {name: at for at, name in enumerate(names[0])}
    namesakes = [at_first.get(name) for name in names[1]]
    if max(old.shape[1], new.shape[1]) > MOST_NUMBERS:
        return namesakes
    is_same = np.outer(~_varies(old), ~_varies(new)) & np.equal.outer(*(np.array(one, object) for one in names))
    is_same[np.ix_(_varies(old), _varies(new))] = _are_same(old, new)
    places: list[int | None] = [
        one if one is not None and is_same[one, at] else None for at, one in enumerate(namesakes)
    ]
    for earlier, at in np.argwhere(is_same).tolist():
        if places[at] is None and earlier not in places:
            places[at] = earlier
    return places


def _are_same(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """(old, new), of the numbers that vary: whether they differ only in their units."""
    return abs(_standard(old).T @ _standard(new)) / len(old) > 1 - TOLERANCE**2


def _varies(numbers: np.ndarray) -> np.ndarray:
    return np.ptp(numbers, axis=0) > 1e-6 * abs(numbers).max(0)


def _standard(numbers: np.ndarray) -> np.ndarray:
    varying = numbers[:, _varies(numbers)]
    return (varying - varying.mean(0)) / varying.std(0)
