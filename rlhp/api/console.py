"""How a run meets whoever started it."""

import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rlhp.app.launch import PageOptions, in_studio
from rlhp.storage import rounds
from rlhp.storage.folder import RunFolder
from rlhp.storage.tokens import Role
from rlhp.types import Progress

PARTING_SECONDS = 4.0  # for open tabs to learn that the run has finished, and fetch the last video
log = logging.getLogger(__name__)


def _log_links(links: Mapping[Any, str]) -> None:
    log.warning("Label at %s", links["owner"])


@dataclass(frozen=True)
class Console:
    page: PageOptions = field(default_factory=PageOptions)
    show_links: Callable[[dict[Role, str]], None] = _log_links
    show_progress: Callable[[Progress], None] = lambda _: None
    stop: threading.Event = field(default_factory=threading.Event)  # set it to save and stop
    stay: bool = False  # once finished, keep the page up, and train on if there is more to do


def forget_stop(folder: RunFolder) -> None:
    """As soon as a command has claimed the run, so that a Stop during its slow start holds.

    The studio has done so before it started the command, and may have been asked to stop it since.
    """
    if folder.exists and not in_studio.get():
        with folder.connect() as db:
            if rounds.is_asked_to_stop(db):
                rounds.ask_to_stop(db, False)
