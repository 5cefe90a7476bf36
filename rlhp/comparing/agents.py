"""The two agents of a comparison. They stay as they were at its start, however their runs train on."""

import contextlib
import hashlib
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlhp.errors import InputError, without_secrets
from rlhp.models.checkpoints import Checkpoint
from rlhp.models.sources import RlhpSource, Sb3Source, open_source
from rlhp.storage.comparison import ComparedAgent
from rlhp.storage.folder import RunFolder
from rlhp.storage.remote import is_url

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedAgent:
    agent: ComparedAgent
    source: RlhpSource | Sb3Source

    @property
    def settings(self) -> Mapping[str, Any]:
        return {key: value for key, value in self.source.settings.items() if value is not None}

    def keep(self, folder: RunFolder) -> None:
        """Someone else's zip is not copied. It is known again by its digest."""
        if isinstance(self.source, RlhpSource) and not (path := _copy_of(folder, self.agent)).exists():
            self.source.require_agent().only("policy").write(path)


def place_of(source: str) -> str:
    return without_secrets(source) if is_url(source) else str(Path(source).expanduser().resolve())


def _copy_of(folder: RunFolder, agent: ComparedAgent) -> Path:
    return folder.checkpoints / f"contender_{agent.digest}.safetensors"


@contextlib.contextmanager
def loaded(source: str, folder: RunFolder, before: ComparedAgent | None, *, trust: bool) -> Iterator[LoadedAgent]:
    """`before` is the one that the comparison has had in this place so far."""
    if before and _copy_of(folder, before).exists():
        _note_if_trained_on(before)
        yield LoadedAgent(before, RlhpSource(before.name, {}, Checkpoint.read(_copy_of(folder, before)), None))
        return
    with open_source(source, trust=trust) as found:
        if isinstance(found, RlhpSource):
            saved = found.require_agent().only("policy")
            digest, steps = saved.checksum(), saved.about.get("steps")
        else:
            with found.files.model.open("rb") as file:
                digest, steps = hashlib.file_digest(file, "sha256").hexdigest()[:32], None
        if before and before.digest != digest:
            raise InputError(
                f"{source} is no longer the agent that {folder.path} has answers on. Give a new folder's name."
            )
        yield LoadedAgent(before or ComparedAgent(without_secrets(source), place_of(source), digest, steps), found)


def _note_if_trained_on(agent: ComparedAgent) -> None:
    if (run := RunFolder(Path(agent.place))).exists and (kept := run.kept_rounds()):
        with contextlib.suppress(InputError, OSError):
            if Checkpoint.read(run.agent_of(kept[-1])).about["steps"] != agent.steps:
                log.warning(
                    "%s has trained on since. This goes on with it as it was at %s steps. For its newest agent, give "
                    "a new folder's name.",
                    *(agent.name, f"{agent.steps:,}"),
                )
