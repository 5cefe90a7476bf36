"""A run's export as one file, for the browser to download. It lasts until the next, or until the studio ends."""

import functools
import shutil
from pathlib import Path

from rlhp.app.studio.jobs import Job, path_argument
from rlhp.app.studio.workspace import Workspace, key_of
from rlhp.storage import labels, marks, rounds


def archive_of(workspace: Workspace, name: str) -> Path:
    return workspace.scratch / f"export-{key_of(name)}.zip"


def prepare(workspace: Workspace, name: str) -> Job:
    archive = archive_of(workspace, name)
    export = archive.with_suffix("") / Path(name).name
    if not ((job := workspace.job("export", name)) and job.running):
        archive.unlink(missing_ok=True)
        shutil.rmtree(export.parent, ignore_errors=True)
        archive.parent.mkdir(exist_ok=True)
        archive.with_suffix(".standing").write_text(_standing(workspace, name))
    command = ["export", path_argument(name), str(export)]
    return workspace.start("export", name, [command], functools.partial(_pack, export, archive))


def is_outdated(workspace: Workspace, name: str) -> bool:
    return archive_of(workspace, name).with_suffix(".standing").read_text() != _standing(workspace, name)


def _standing(workspace: Workspace, name: str) -> str:
    """Changes with the agent, the reward, the labels and the marks."""
    with workspace.folder(name).connect() as db:
        last = rounds.last_round(db)
        return f"{last and last.number} {labels.digest(labels.training_set(db))} {marks.training_ids(db)}"


def _pack(export: Path, archive: Path) -> None:
    packed = shutil.make_archive(str(export), "zip", export.parent, export.name)
    Path(packed).replace(archive)
    shutil.rmtree(export.parent)
