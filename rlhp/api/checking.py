"""Find out whether an environment will work, before anyone labels."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rlhp.config import Config
from rlhp.envs import spaces
from rlhp.envs.display import surveyed
from rlhp.envs.recipe import Recipe
from rlhp.envs.survey import clip_steps, resolve
from rlhp.errors import InputError
from rlhp.filming.renderer import Renderer
from rlhp.filming.worker import Job


def check(settings: Mapping[str, Any], sample: Path) -> Iterator[tuple[str, str]]:
    """Findings as they are made, each under a title. Raises at the first thing that would stop a run."""
    if sample.suffix.lower() != ".mp4":
        raise InputError(f"The sample clip is an MP4, so its name must end in .mp4, and {sample} does not.")
    config = Config(**settings)
    recipe = Recipe.of(config)
    with surveyed(recipe) as found:
        config = resolve(config, found)
        steps, fps = clip_steps(config, found), config.video.fps or found.fps
        yield "Observations", spaces.summary(found.observation_space)
        yield "Actions", spaces.summary(found.action_space)
        yield "Episodes", f"up to {found.episode_steps:,} steps"
        yield "Speed", f"{found.steps_per_second:,.0f} steps a second"
        replay = "exact, from a seed" if found.replays else "not from a seed, so clips will be filmed live"
        yield "Replay", replay
        yield "Clips", f"{steps:,} steps, which is {steps / fps:.1f} s at {fps:g} steps a second"
        with Renderer(Job(recipe, config.video, steps, found.episode_steps, sample.absolute())) as renderer:
            yield "Rendering", "works, under Xvfb" if renderer.backend.needs_x else "works without a display"
        yield "Sample clip", str(sample)
