"""Run a sweep's missing trials, and bring each one's run home."""

import contextlib
import itertools
import os
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from rlhp.errors import InputError, RlhpError, describe
from rlhp.storage import evaluations, files, remote_runs
from rlhp.storage.folder import RunFolder
from rlhp.storage.remote import inside
from rlhp.sweeps import cluster, working_dir
from rlhp.sweeps.plan import Trial, read_sweep
from rlhp.sweeps.reporting import find_runs, measure


@dataclass(frozen=True)
class Step:
    """One trial's end. The first step of a sweep has no name, and says only how much was done before."""

    done: int
    total: int
    name: str = ""
    failure: str | None = None


@dataclass(frozen=True)
class TrialJob:
    trial: Trial
    moved: Mapping[str, str]
    episodes: int


def sweep(file: Path, folder: Path, *, address: str | None, stop: threading.Event) -> Iterator[Step]:
    plan, trials = read_sweep(file)
    cluster.import_ray(address)
    with tempfile.TemporaryDirectory() as scratch, _claimed(folder := folder.expanduser().absolute()):
        finished = set(map(_trial_key, find_runs(folder)))
        missing = [trial for trial in trials if trial.key not in finished]
        moved = working_dir.pack(missing, plan.files, Path(scratch))
        yield Step(before := len(trials) - len(missing), len(trials))
        if not missing:
            return
        jobs = [TrialJob(trial, moved, plan.episodes) for trial in missing]
        with cluster.connected(address, Path(scratch)) as ray:
            for done, (index, result) in enumerate(cluster.run_all(ray, _run_trial, jobs, stop), before + 1):
                name = missing[index].name
                if isinstance(result, RlhpError):
                    yield Step(done, len(trials), name, str(result))
                else:
                    yield Step(done, len(trials), _unpack(result, folder, name).name)


@contextlib.contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    if folder.is_file() or RunFolder(folder).exists:
        raise InputError(f"{folder} is a file or a run. A sweep needs a folder to put its runs in.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".sweep.lock", timeout=0).acquire()
    except Timeout:
        raise RlhpError(f"Another sweep is already writing to {folder}. Wait for it, or use another folder.") from None
    with lock:
        files.remove_orphans(folder)
        yield


def _trial_key(folder: RunFolder) -> str | None:
    with folder.connect() as db:
        return evaluations.trial_key(db)


def _run_trial(job: TrialJob) -> dict[str, bytes] | RlhpError:
    """On a worker. Returns the run's files by name."""
    from rlhp.commands.training import run_trainer
    from rlhp.runs.console import Console

    settings = job.trial.settings
    places = {key: settings[key] for key in ("demos", "expert") if settings.get(key) in job.moved}
    scratch_home = Path(tempfile.gettempdir(), f"rlhp-trials-{os.getuid()}")
    scratch_home.mkdir(0o700, exist_ok=True)
    files.remove_orphans(scratch_home)  # a killed worker's
    with files.scratch_folder(scratch_home) as scratch:
        folder = RunFolder.at(Path(scratch, "run"))
        try:
            run_trainer(folder.path, settings | {key: job.moved[place] for key, place in places.items()}, Console())
            folder.change_config(places)
            with folder.connect() as db:
                evaluations.mark_trial(db, job.trial.key)
                with contextlib.suppress(InputError):  # with no reward there is no score, but there is a run
                    evaluations.store_evaluation(db, measure(folder, episodes=job.episodes))
        except Exception as error:
            return RlhpError(str(error) if isinstance(error, RlhpError) else describe(error))
        made = {path.relative_to(folder.path).as_posix(): path for path in folder.path.rglob("*")}
        return {name: path.read_bytes() for name, path in made.items() if remote_runs.COPIED.fullmatch(name)}


def _unpack(contents: Mapping[str, bytes], folder: Path, name: str) -> Path:
    """The run appears whole, and never in place of another."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    target = next(folder / one for one in names if not (folder / one).exists())
    with files.scratch_folder(folder) as scratch:
        for file, data in contents.items():
            files.write(files.with_folders(inside(Path(scratch, "run"), file, "A worker")), data)
        Path(scratch, "run").rename(target)
    return target
