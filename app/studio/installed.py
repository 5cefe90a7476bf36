"""The ids of the installed environments. Importing every suite can be slow, so a process of its own lists them."""

import contextlib
import time
from threading import Thread

from rlhp.errors import RlhpError
from rlhp.subprocesses import Ready, Subprocess

LISTING_SECONDS, FRESH_SECONDS = 180, 600


def _tell_installed(ready: Ready) -> None:
    from rlhp.envs.lookup import installed_ids

    ready(installed_ids())


class Installed:
    """Every tab shares one. `ids` holds the last list while the next is being made."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.failure: str | None = None
        self._listing: Thread | None = None
        self._stale_at = 0.0

    @property
    def is_looking(self) -> bool:
        return self._listing is not None and self._listing.is_alive()

    def look_if_stale(self) -> None:
        if time.monotonic() > self._stale_at:
            self.look()

    def look(self) -> None:
        if not self.is_looking:
            self.failure, self._stale_at = None, time.monotonic() + FRESH_SECONDS
            self._listing = Thread(target=self._list, daemon=True)
            self._listing.start()

    def _list(self) -> None:
        try:
            with contextlib.ExitStack() as stack:
                stack.callback((child := Subprocess("listing", _tell_installed)).stop)
                self.ids = list(child.wait_until_ready(LISTING_SECONDS))
        except (RlhpError, OSError) as error:
            self.failure = str(error)
