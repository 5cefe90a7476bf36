"""Where each run stands, for the home."""

import contextlib
import sqlite3
from dataclasses import dataclass

from rlhp.app.kinds import Offers, offers_of
from rlhp.app.studio import commands
from rlhp.app.studio.workspace import Workspace
from rlhp.errors import RlhpError, describe
from rlhp.runs.progress import Progress
from rlhp.storage import rounds
from rlhp.storage.videos import Videos


@dataclass(frozen=True)
class Summary:
    offers: Offers
    subject: str  # its environment, or what it has in place of one
    progress: Progress
    running: bool
    resume: list[str] | None  # the command, if there is more to do
    video: int | None  # the newest agent that has been filmed
    has_agent: bool


def summarise(workspace: Workspace, name: str) -> Summary | str:
    """Or why the run cannot be read. One that is damaged must not take the others' cards with it."""
    try:
        place = workspace.place_of(name)
        with place.folder.connect() as db:
            offers = offers_of(db, config := place.folder.read_config())
            progress, stages = place.progress(db, config), Videos(place.folder).stages(db)
            return Summary(
                offers,
                offers.subject(db, config),
                progress,
                workspace.is_running(name),
                None if progress.state == "finished" else commands.resume(name, db, config),
                stages[-1].showcase if stages else None,
                rounds.last_round(db) is not None,
            )
    except RlhpError as error:
        return str(error)
    except (OSError, sqlite3.Error, ValueError, TypeError, LookupError) as error:
        return f"It cannot be read ({describe(error)})."


def newest_first(workspace: Workspace, names: list[str]) -> list[str]:
    """By their files' times, so that none has to be opened. Those that are running come first."""

    def recency(name: str) -> tuple[bool, float]:
        folder = workspace.folder(name)
        with contextlib.suppress(OSError):
            return workspace.is_running(name), max(
                path.stat().st_mtime for path in (folder.config_file, folder.database)
            )
        return False, 0

    return sorted(names, key=recency, reverse=True)
