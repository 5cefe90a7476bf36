"""Commands that a run's page starts on its run, with or without a studio."""

import threading
from pathlib import Path

from rlhp.app.studio.jobs import Command, Job
from rlhp.storage.folder import RunFolder

_jobs: dict[tuple[Path, str], tuple[object, Job]] = {}  # by run and command, each with what it was started for
_lock = threading.Lock()


def start(folder: RunFolder, command: str, *arguments: str, reason: object) -> Job:
    """Unless it is under way, or has been run for that reason."""
    with _lock:
        earlier, job = _jobs.get(key := (run := folder.path.absolute(), command), (None, None))
        if job is None or not (job.running or earlier == reason):
            job = Job(run.parent, [Command([command, str(run), *arguments])], run / "logs" / f"{command}.log")
            _jobs[key] = reason, job
        return job


def latest(folder: RunFolder, command: str) -> Job | None:
    return _jobs.get((folder.path.absolute(), command), (None, None))[1]
