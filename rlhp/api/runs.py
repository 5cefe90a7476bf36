"""Read a run, without torch."""

from pathlib import Path
from typing import Any

from rlhp.commands.status import Status, read_status
from rlhp.config.schema import Config
from rlhp.storage import labels, rounds
from rlhp.storage.folder import RunFolder
from rlhp.storage.videos import Videos
from rlhp.types import PathLike


class Run:
    """A run folder. Every method reads it afresh, so it also follows a run that is still training."""

    def __init__(self, path: PathLike) -> None:
        self._folder = RunFolder.open(path)

    @property
    def path(self) -> Path:
        """The run's folder. A Run can stand wherever a path can."""
        return self._folder.path

    @property
    def config(self) -> Config:
        """The run's settings, with the defaults filled in."""
        return self._folder.read_config()

    def status(self) -> Status:
        """The same dict as `rlhp status --json`."""
        with self._folder.connect() as db:
            return read_status(self._folder, db)

    def preferences(self) -> list[dict[str, Any]]:
        """The rows of the `preferences` view: one for each live label that is not a skip."""
        with self._folder.connect() as db:
            return labels.preferences(db)

    def rounds(self) -> list[dict[str, Any]]:
        """For each round: `round`, `steps`, `labels`, `learned_return` and `true_return`.

        The returns are means over the training episodes that ended in the round, or None.
        """
        with self._folder.connect() as db:
            return [one.metrics for one in rounds.all_rounds(db)]

    def video(self) -> Path | None:
        """The newest agent's MP4, or None if the run has filmed none."""
        with self._folder.connect() as db:
            filmed = Videos(self._folder).stages(db)
        return self._folder.video(filmed[-1].showcase) if filmed else None

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def open_run(path: PathLike) -> Run:
    """Open a run to read its status and labels."""
    return Run(path)
