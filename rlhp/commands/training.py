"""`rlhp train`, and every other command that starts or resumes a run's trainer."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rlhp.commands.study_table import with_table
from rlhp.config.derived import asks
from rlhp.config.schema import Config
from rlhp.errors import InputError, Interrupted
from rlhp.parts import NO_PARTS, Parts
from rlhp.recordings.command import can_be_ranked, label_episodes, require_no_ranking
from rlhp.runs import settings as stored_settings
from rlhp.runs.console import Console
from rlhp.runs.lifecycle import claimed
from rlhp.storage.folder import RunFolder
from rlhp.teaching.command import train_agent
from rlhp.types import PathLike


def run_trainer(
    path: PathLike, settings: Mapping[str, Any], console: Console, parts: Parts = NO_PARTS, *, trust: bool = False
) -> Path:
    """Returns the run's folder. A run with episodes and no environment has them ranked."""
    folder = RunFolder.at(path)
    with _explaining_interrupts(), claimed(folder):
        settings = with_table(folder, settings)
        before = folder.read_config() if folder.exists else Config()
        config = stored_settings.resumed(folder, settings)
        if config.env is None and not folder.exists:
            raise InputError(f"There is no run at {path}. Check the path, or start one by adding: --env Pendulum-v1")
        if can_be_ranked(folder, config) and (parts.gatherer is not None or asks(config)):
            label_episodes(folder, settings, console, parts)
        else:
            require_no_ranking(folder, config)
            train_agent(folder, before, config, settings, console, parts, trust=trust)
    return folder.path


@contextlib.contextmanager
def _explaining_interrupts() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted("Interrupted. Every answer is safe, and running this again goes on from there.") from None
