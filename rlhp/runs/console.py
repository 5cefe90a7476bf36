"""How a session meets whoever started it."""

import contextlib
import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

from rlhp.runs.progress import Progress
from rlhp.storage.folder import RunFolder

# Set for a command that the studio runs.
in_studio = ContextVar("in_studio", default=False)


class Page(contextlib.ExitStack):
    """A run's page. This one is served by another process, such as the studio, so there is nothing to do.

    Entering one takes its port, so that a clash shows before any slow work.
    """

    def start(self) -> None:
        """Begin to serve."""

    def supervise(self) -> None:
        """Start the server again if it has ended."""


@dataclass(frozen=True)
class Console:
    page: Callable[[RunFolder], Page] = lambda _: Page()
    show_progress: Callable[[Progress], None] = lambda _: None
    stop: threading.Event = field(default_factory=threading.Event)  # set it to save and stop
    stay: bool = False  # once finished, keep the page up, and go on if there is more to do
