"""Whether an environment still behaves as it did, going by clips that were recorded in it."""

import time
from collections.abc import Iterable
from contextlib import closing

import numpy as np

from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import EnvInfo
from rlhp.envs.parallel import make_envs
from rlhp.envs.recording import Recorder
from rlhp.types import Clip, Observations, Replay, tree_index

# Another processor rounds otherwise, and a chaotic system makes much of that in a long episode.
HORIZON, TOLERANCE = 120, 1e-3
SECONDS, FEWEST = 1.0, 3


def can_tell(replay: Replay | None) -> bool:
    return replay is not None and len(replay.lead_actions) < HORIZON


def count_changed(
    env_factory: EnvFactory, env_info: EnvInfo, clips: Iterable[Clip], *, rewards: bool
) -> tuple[int, int]:
    """Replay clips that `can_tell`, for a moment. Returns how many came out otherwise, and how many were tried."""
    changed, tried = 0, 0
    with closing(make_envs(env_factory, env_info, 1)) as parallel:
        env, deadline = Recorder(parallel.envs[0], np.random.default_rng(0)), time.monotonic() + SECONDS
        for clip in clips:
            if tried >= FEWEST and time.monotonic() > deadline:
                break
            changed, tried = changed + (not _repeats(env, clip, rewards)), tried + 1
    return changed, tried


def _repeats(env: Recorder, clip: Clip, rewards: bool) -> bool:
    assert clip.replay
    lead = len(clip.replay.lead_actions)
    steps, actions = min(len(clip), HORIZON - lead), iter([*clip.replay.lead_actions, *clip.actions])
    episode = env.play(lambda _: next(actions), steps=lead + steps, seed=clip.replay.seed)
    if len(episode) < lead + steps or episode.terminated != (clip.terminated and steps == len(clip)):
        return False
    again = episode.clip(lead)
    if rewards and clip.true_rewards is not None and not _close(again.true_rewards, clip.true_rewards[:steps]):
        return False
    return _close(again.observations, tree_index(clip.observations, slice(steps + 1)))


def _close(first: Observations, second: Observations) -> bool:
    if isinstance(first, dict):
        return all(_close(first[key], second[key]) for key in first)
    if first.dtype == np.uint8 and first.ndim > 2:  # graphics drivers differ in a few pixels
        return bool(np.abs(first.astype(int) - second).mean() < 0.5)
    return bool(np.allclose(first, second, rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True))
