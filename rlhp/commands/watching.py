"""Film any SOURCE's agent."""

import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlhp.agents.evaluation import actor_of
from rlhp.commands.playing import require_episodes
from rlhp.config.schema import VideoSettings
from rlhp.envs.recording import Actor
from rlhp.errors import InputError
from rlhp.filming.camera import Camera
from rlhp.filming.renderer import Renderer
from rlhp.filming.worker import Job
from rlhp.models.sources import playing
from rlhp.storage import files
from rlhp.types import PathLike
from rlhp.video.reel import write_gif

SECONDS_A_STEP = 1.0  # at worst. The camera notices a hang long before


def watch(
    source: PathLike,
    target: Path,
    settings: Mapping[str, Any],
    *,
    episodes: int,
    seed: int,
    trust: bool,
    stochastic: bool,
) -> None:
    """The agent plays in the renderer's process, so the environment need not replay."""
    require_episodes(episodes, seed)
    if (kind := target.suffix.lower()) not in (".mp4", ".gif") or target.is_dir():
        raise InputError(f"The video's name must end in .mp4 or .gif, and {target} does not.")
    with (
        playing(source, settings, trust=trust) as (policy, env_factory, env_info),
        tempfile.TemporaryDirectory() as scratch,
    ):
        video = Path(scratch, "agent.mp4")
        new_actor = functools.partial(actor_of, policy, deterministic=not stochastic)
        film = functools.partial(_film, new_actor, range(seed, seed + episodes), video)
        job = Job(
            env_factory,
            VideoSettings(fps=env_info.fps),
            1,
            env_info.episode_steps,
            Path(scratch, "trial.mp4"),
            film=film,
        )
        with Renderer(job, more_seconds=SECONDS_A_STEP * episodes * env_info.episode_steps):
            pass
        with files.replacing(files.with_folders(target.expanduser())) as partial:
            if kind == ".gif":
                write_gif(video, partial)
            else:
                partial.write_bytes(video.read_bytes())


def _film(new_actor: Callable[[], Actor], seeds: Sequence[int], path: Path, camera: Camera) -> None:
    camera.film_episodes(new_actor, seeds, path)
