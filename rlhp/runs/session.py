"""What the parts of a running command share: the run, its live settings, and a way to say what is going on."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from sqlite_utils import Database

from rlhp.activities import STATES, Activity, State
from rlhp.config.derived import is_study
from rlhp.config.merging import differing, with_values_of
from rlhp.config.schema import LIVE, REFITTING, Config
from rlhp.errors import InputError
from rlhp.filming.renderer import Renderer
from rlhp.runs.console import Console, Page
from rlhp.runs.kind import Kind
from rlhp.runs.progress import Progress
from rlhp.storage import labels, rounds
from rlhp.storage.folder import RunFolder
from rlhp.storage.queries import Query
from rlhp.storage.rounds import Beat
from rlhp.storage.snapshots import Snapshots
from rlhp.types import StepCounter, quit_if_set

POLL_SECONDS = 0.05
BEAT_SECONDS = 0.5
log = logging.getLogger(__name__)


@dataclass
class Session:
    kind: Kind
    folder: RunFolder
    db: Database
    config: Config
    console: Console
    page: Page | None = None
    renderer: Renderer | None = None
    watchers: list[Callable[[Progress], None]] = field(default_factory=list)  # beside the console
    snapshots: Snapshots | None = None
    counter: StepCounter = field(default_factory=StepCounter)
    reopened: Query | None = None  # by a gatherer's undo. It is asked first
    _reported: Beat = field(default_factory=Beat)  # without its steps
    _reported_at: float = 0.0
    _config_stamp: tuple[int, int] = (0, 0)

    @property
    def steps(self) -> int:
        return self.counter.count

    @property
    def labels(self) -> int:
        return labels.totals(self.db)[0]

    @property
    def state(self) -> State:
        return STATES[self._reported.activity]

    @property
    def stays_up(self) -> bool:
        """Whether its page outlasts the work. A study's does, since people come back to it."""
        return self.console.stay or is_study(self.config)

    def report(self, activity: Activity, number: int = 0, *, detail: str = "", at_once: bool = False) -> None:
        """Tell the page and the watchers. Repeating oneself is cheap, and is passed on twice a second."""
        said = Beat(activity, 0, number, detail)
        if said == self._reported and time.monotonic() < self._reported_at + BEAT_SECONDS and not at_once:
            return
        self._reported, self._reported_at = said, time.monotonic()
        rounds.beat(self.db, beat := said._replace(steps=self.steps))
        stays_up = self.state == "finished" and self.page is not None and self.stays_up
        progress = replace(self.kind.progress(self.db, self.config, beat), stays_up=stays_up)
        for watcher in (self.console.show_progress, *self.watchers):
            watcher(progress)

    def wait(self, activity: Activity, number: int = 0, *, detail: str = "") -> None:
        """One short sleep. Callers loop on their own condition."""
        self.poll()
        self.report(activity, number, detail=detail)
        time.sleep(POLL_SECONDS)

    def poll(self) -> None:
        """Take up what changed outside: the budgets, a pause or a stop, new labels, the renderer's health."""
        while True:
            if rounds.is_asked_to_stop(self.db):
                self.console.stop.set()
            quit_if_set(self.console.stop)
            self._reload_config()
            if self.snapshots:
                self.snapshots.take_if_due()
            if self.renderer:
                self.renderer.supervise(self.db)
            if not rounds.is_paused(self.db):
                return
            self.report("paused")
            time.sleep(POLL_SECONDS)

    def require_usable(self, edited: Config) -> None:
        """Refuse an edit that this kind of run cannot take up."""

    def _reload_config(self) -> None:
        try:
            stat = self.folder.config_file.stat()
            if (stamp := (stat.st_mtime_ns, stat.st_ino)) == self._config_stamp:
                return
            self._config_stamp, stored = stamp, self.folder.read_config()
            self.require_usable(edited := with_values_of(self.config, stored, LIVE + REFITTING))
        except OSError:
            return  # an editor is replacing the file
        except InputError as error:
            return log.warning("%s The trainer keeps the settings that it has.", error)
        self.config = edited
        if later := differing(self.config, stored):
            log.warning("The change to %s applies once you stop the trainer and resume.", ", ".join(later))
