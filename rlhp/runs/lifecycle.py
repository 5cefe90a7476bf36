"""A session from its start to its end, which is the same for every kind of run."""

import contextlib
import logging
import math
import time
from collections.abc import Generator, Iterator

from rlhp.errors import RlhpError, describe
from rlhp.runs.asking import watcher_of
from rlhp.runs.console import in_studio
from rlhp.runs.session import Session
from rlhp.storage import rounds
from rlhp.storage.database import require_sound
from rlhp.storage.folder import RunFolder
from rlhp.storage.kinds import store_kind
from rlhp.storage.snapshots import Snapshots
from rlhp.storage.videos import Videos
from rlhp.types import Gatherer, Quit

PARTING_SECONDS = 4.0  # for open tabs to learn that the run has finished, and fetch the last video
IDLE_SECONDS = 0.25  # between two looks at a run that has nothing to do
Work = Generator[bool, None, None]  # does a little at a time, and yields whether all is done
log = logging.getLogger(__name__)


@contextlib.contextmanager
def claimed(folder: RunFolder, *, or_comparison: bool = False) -> Iterator[None]:
    """Take the run, and forget an earlier Stop at once, so that one during a slow start holds.

    The studio has forgotten it before it started the command, and may have been asked to stop that since.
    """
    with folder.claimed(or_comparison=or_comparison):
        if folder.exists:
            with folder.connect() as db:
                require_sound(db, folder.database)
                if not in_studio.get() and rounds.is_asked_to_stop(db):
                    rounds.ask_to_stop(db, False)
        yield


def run_session(session: Session, work: Work, gatherer: Gatherer | None = None) -> None:
    """Until the work is done or it is stopped. A page stays up a little longer, in which there may be more to do."""
    store_kind(session.db, session.kind.name)
    Videos(session.folder).forget_failures()
    session.watchers.append(watcher_of(session, gatherer))
    with (
        Snapshots(session.folder, session.db) as session.snapshots,
        _reporting_its_end(session),
        contextlib.closing(work),
    ):
        _start(session)
        done_at = math.inf
        for done in work:
            parting = math.inf if session.stays_up else PARTING_SECONDS
            done_at = min(done_at, time.monotonic()) if done else math.inf
            if done and (session.page is None or time.monotonic() >= done_at + parting):
                return


def _start(session: Session) -> None:
    if rounds.is_paused(session.db):
        rounds.set_paused(session.db, False)
        log.warning("This run had been paused from the page. It goes on now.")
    session.report("starting")
    if page := session.page:
        page.start()
        session.watchers.append(lambda _: page.supervise())


@contextlib.contextmanager
def _reporting_its_end(session: Session) -> Iterator[None]:
    """Leave a stop, or the cause of a failure, in the run, for `status` and the page."""
    try:
        yield
    except (KeyboardInterrupt, Quit) as stop:
        if session.state != "finished":
            with contextlib.suppress(Exception):
                session.report("stopped")
        if isinstance(stop, KeyboardInterrupt):
            raise
    except Exception as error:
        with contextlib.suppress(Exception):  # the store itself may be what failed
            session.report("failed", detail=str(error) if isinstance(error, RlhpError) else describe(error))
        raise
