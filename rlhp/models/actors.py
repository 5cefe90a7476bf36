"""A checkpoint's agent, for the renderer to film. Only a renderer that does so loads torch."""

import functools
from collections.abc import Callable
from pathlib import Path

from rlhp.envs.recording import Actor
from rlhp.interfaces import MakeAgent


def load_actor(checkpoint: Path, *, agent: MakeAgent | None = None) -> Callable[..., Actor]:
    """The result takes `deterministic`, and gives an actor for one episode."""
    from rlhp.agents.evaluation import actor_of
    from rlhp.models.checkpoints import Checkpoint

    return functools.partial(actor_of, Checkpoint.read(checkpoint).policy(agent))
