"""Where each run stands, for the home."""

import contextlib
import sqlite3
from dataclasses import dataclass

from rlhp.app.studio import commands
from rlhp.app.studio.workspace import Workspace
from rlhp.config import env_name
from rlhp.errors import RlhpError, describe
from rlhp.storage import comparison, rounds
from rlhp.storage.kinds import Kind, kind_of
from rlhp.storage.videos import Videos
from rlhp.types import Progress


@dataclass(frozen=True)
class Summary:
    kind: Kind
    subject: str  # its environment, or what it has in place of one
    progress: Progress
    running: bool
    resume: list[str] | None  # the command, if there is more to do
    video: int | None  # the newest agent that has been filmed
    has_agent: bool
    verdict: str  # of a comparison


def summarise(workspace: Workspace, name: str) -> Summary | str:
    """Or why the run cannot be read. One that is damaged must not take the others' cards with it."""
    try:
        place = workspace.place_of(name)
        with place.folder.connect() as db:
            config, contest = place.folder.read_config(), comparison.stored(db)
            progress, stages = place.progress(db, config), Videos(place.folder).stages(db)
            return Summary(
                kind_of(db, config),
                f"{contest.first.name} against {contest.second.name}" if contest else env_name(config) or "Recordings",
                progress,
                workspace.is_running(name),
                None if progress.state == "finished" else commands.resume(name, db, config),
                stages[-1].showcase if stages else None,
                rounds.last_round(db) is not None,
                comparison.result(db, contest).verdict if contest else "",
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
