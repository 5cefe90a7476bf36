"""What the parts of one running trainer share: the run, its live settings, and a way to say what is going on."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from sqlite_utils import Database

from rlhp.config import LIVE, Config, flatten, label_budget
from rlhp.errors import InputError, RlhpError, describe
from rlhp.filming.renderer import Renderer
from rlhp.queries.schedule import Schedule
from rlhp.storage import labels, plan, rounds, settings
from rlhp.storage.database import get_meta, set_meta
from rlhp.storage.folder import RunFolder
from rlhp.storage.queries import Query
from rlhp.storage.snapshots import Snapshots
from rlhp.types import EPISODES_READ, Progress, Quit, State, StepCounter, quit_if_set

POLL_SECONDS = 0.05
BEAT_SECONDS = 0.5
STOPPED = "Stopped. Every answer is saved, and running this again goes on from there."
log = logging.getLogger(__name__)


@dataclass
class Session:
    folder: RunFolder
    db: Database
    config: Config
    renderer: Renderer | None = None
    watchers: list[Callable[[Progress], None]] = field(default_factory=list)
    stop: threading.Event = field(default_factory=threading.Event)  # set it to save and stop
    snapshots: Snapshots | None = None
    asking: bool = False  # whether anyone is there to give labels
    episodes: int = 0  # in a run that ranks recorded ones. It counts those that it has read, in place of steps
    judging: bool = False  # in a comparison of two agents, which counts neither
    counter: StepCounter = field(default_factory=StepCounter)
    rounds: int = 0
    reopened: Query | None = None  # by a gatherer's undo. It is asked first
    _reported: tuple[State, str] = ("starting", "")
    _reported_at: float = 0.0
    _config_stamp: tuple[int, int] = (0, 0)

    @property
    def steps(self) -> int:
        return self.counter.count

    @property
    def labels(self) -> int:
        return labels.totals(self.db)[0]

    @property
    def message(self) -> str:
        return self._reported[1]

    @property
    def films_live(self) -> bool:
        return self.renderer is not None and self.renderer.live

    def report(self, state: State, message: str, *, advice: str = "", at_once: bool = False) -> None:
        """Tell the page and the watchers. Repeating oneself is cheap, and is passed on twice a second."""
        if (state, message) == self._reported and time.monotonic() < self._reported_at + BEAT_SECONDS and not at_once:
            return
        self._reported, self._reported_at = (state, message), time.monotonic()
        rounds.beat(self.db, state, message, self.steps)
        config = self.config
        budgets = self.labels, label_budget(config), self.steps, 0 if self.judging else self.episodes or config.steps
        progress = Progress(state, message, config.task, *budgets, advice, EPISODES_READ if self.episodes else "steps")
        for watcher in self.watchers:
            watcher(progress)

    def report_start(self) -> None:
        if rounds.is_paused(self.db):
            rounds.set_paused(self.db, False)
            log.warning("This run had been paused from the page. It goes on now.")
        self.report("starting", "Starting up.")

    def report_stop(self) -> None:
        if self._reported[0] != "finished":
            self.report("stopped", STOPPED)

    def wait(self, message: str) -> None:
        """One short sleep. Callers loop on their own condition."""
        self.poll()
        self.report("waiting", message)
        time.sleep(POLL_SECONDS)

    def poll(self) -> None:
        """Take up what changed outside: the budgets, a pause or a stop, new labels, the renderer's health."""
        while True:
            if rounds.is_asked_to_stop(self.db):
                self.stop.set()
            quit_if_set(self.stop)
            self._reload_config()
            if self.snapshots:
                self.snapshots.take_if_due()
            if self.renderer:
                self.renderer.supervise(self.db)
            if not rounds.is_paused(self.db):
                return
            self.report("paused", "Paused from the page.")
            time.sleep(POLL_SECONDS)

    def _reload_config(self) -> None:
        try:
            stat = self.folder.config_file.stat()
            if (stamp := (stat.st_mtime_ns, stat.st_ino)) == self._config_stamp:
                return
            self._config_stamp, stored = stamp, self.folder.read_config()
        except OSError:
            return  # an editor is replacing the file
        except InputError as error:
            return log.warning("%s The trainer keeps the settings that it has.", error)
        self.config = self.config.model_copy(update={key: getattr(stored, key) for key in LIVE})
        running, edited = flatten(self.config), flatten(stored)
        if later := [key for key in running if running[key] != edited[key]]:
            log.warning("The change to %s applies once you stop the trainer and resume.", ", ".join(later))

    def outstanding(self) -> plan.Outstanding:
        return plan.outstanding(self.db, self.config, asking=self.asking)

    def make_room(self) -> plan.Outstanding:
        """What is left to do, once the step budget has grown to suit whatever is new."""
        if before := plan.before_needless_growth(self.db, self.config, asking=self.asking):
            plan.forget_growth(self.db, before)
            self._set_steps(before.steps)
            log.warning("The change has been undone, so the step budget is %s again.", f"{before.steps:,}")
        if not (work := self.outstanding()).more_steps:
            return work
        grown = plan.note_growth(self.db, self.config, work)
        log.warning(
            "The step budget grows from %s to %s, so that the agent can learn from what is new: %s.",
            *(f"{self.config.steps:,}", f"{grown.steps:,}", grown.news),
        )
        self._set_steps(grown.steps)
        return work

    def _set_steps(self, steps: int) -> None:
        settings.edit(self.folder, self.db, {"steps": steps})
        self.config = self.config.model_copy(update={"steps": steps})

    def schedule(self, rollout_steps: int) -> Schedule:
        config = self.config
        budgets = [config.labels, config.steps]
        stored = get_meta(self.db, "schedule")
        if stored is None or stored["budgets"] != budgets:
            stored = {"budgets": budgets, "from": [self.labels, self.steps]}
            set_meta(self.db, "schedule", stored)
        from_labels, from_steps = stored["from"]
        return Schedule(
            config.labels,
            config.steps,
            config.queries.rounds,
            rollout_steps,
            from_labels,
            from_steps,
            config.queries.front_load,
        )


@contextlib.contextmanager
def reporting(session: Session) -> Iterator[None]:
    """Leave the cause of a failure in the run, for `status` and the page."""
    try:
        yield
    except (KeyboardInterrupt, Quit):
        with contextlib.suppress(Exception):
            session.report_stop()
        raise
    except Exception as error:
        with contextlib.suppress(Exception):  # the store itself may be what failed
            session.report("failed", str(error) if isinstance(error, RlhpError) else describe(error))
        raise
