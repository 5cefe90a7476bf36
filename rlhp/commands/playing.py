"""Have any SOURCE's agent play: to evaluate it, or to record its episodes."""

import functools
import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rlhp.agents import evaluation
from rlhp.agents.evaluation import Evaluation
from rlhp.errors import InputError, without_secrets
from rlhp.exchange.episodes import require_replaceable, write_episodes
from rlhp.exchange.minari_sets import write_minari
from rlhp.interfaces import MakeAgent
from rlhp.models.paths import source_name
from rlhp.models.sources import playing
from rlhp.storage.remote import Remote, is_url
from rlhp.types import PathLike

VIDEOS = (".mp4", ".gif", ".webm", ".mov", ".avi", ".mkv")


def evaluate_source(
    source: PathLike,
    settings: Mapping[str, Any],
    *,
    episodes: int,
    seed: int,
    trust: bool,
    agent: MakeAgent | None = None,
    stochastic: bool = False,
) -> Evaluation:
    require_episodes(episodes, seed)
    with playing(source, settings, trust=trust, agent=agent) as (policy, env_factory, env_info):
        return evaluation.evaluate(policy, env_factory, env_info, episodes=episodes, seed=seed, stochastic=stochastic)


def record(
    source: PathLike,
    target: str,
    settings: Mapping[str, Any],
    *,
    episodes: int,
    seed: int,
    kind: Literal["npz", "minari"],
    trust: bool,
) -> list[tuple[int, float]]:
    """Save whole episodes. Returns the length and the return of each."""
    require_episodes(episodes, seed)
    remote, path = Remote(target) if is_url(target) else None, Path(target).expanduser()
    if (suffix := Path(without_secrets(target)).suffix.lower()) in VIDEOS:
        raise InputError(
            f"record saves episodes as arrays, not as a video, so the name cannot end in {suffix}. Use .npz. "
            f"To watch the agent, run: rlhp watch {shlex.quote(str(source))} agent.mp4"
        )
    if remote:
        with remote.explaining():
            remote.require_bucket()
    elif kind == "npz":
        require_replaceable(path)
    with playing(source, settings, trust=trust) as (policy, env_factory, env_info):
        played = evaluation.demonstrate(
            policy, env_factory, env_info, episodes=episodes, seed=seed, source=source_name(source)
        )
    write = functools.partial(write_minari, env_spec=env_factory.spec()) if kind == "minari" else write_episodes
    if remote:
        with tempfile.TemporaryDirectory() as scratch:
            write(local := Path(scratch, path.name), played)
            with remote.explaining():
                remote.upload(local)
    else:
        write(path, played)
    return [(len(clip), float(np.sum(clip.true_rewards))) for clip in played.clips]  # type: ignore[arg-type]


def require_episodes(episodes: int, seed: int) -> None:
    if episodes < 1 or seed < 0:
        raise InputError(f"Playing needs 1 episode or more and a seed of 0 or more, not {episodes} and {seed}.")
