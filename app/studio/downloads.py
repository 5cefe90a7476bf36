"""A run's export as one file, for the browser to download. It lasts until the next, or until the studio ends."""

import functools
import json
import shutil
import zipfile
from pathlib import Path

from rlhp.app.kinds import offers_of
from rlhp.app.studio.jobs import Job, path_argument
from rlhp.app.studio.workspace import Workspace, key_of
from rlhp.config.rules import traits
from rlhp.exchange import exports
from rlhp.storage import catalog, labels, marks, rounds, verdicts
from rlhp.storage.folder import RunFolder

PARTS = {
    exports.POLICY: "the agent",
    exports.REWARD: "the reward",
    "reel.mp4": "a reel",
    "scores.csv": "the episodes' scores",
    exports.CLIPS: "the labels",
    exports.CONFIG: "the settings",
}


def to_be_held(folder: RunFolder) -> set[str]:
    """The files that an export would have now. Whether there is a reel shows only once it has been filmed."""
    with folder.connect() as db:
        config, trained, labelled = folder.read_config(), rounds.last_round(db), labels.totals(db)[0]
        has = {
            exports.POLICY: trained,
            exports.REWARD: (trained and traits(config).fits_reward) or folder.fitted_reward.exists(),
            **dict.fromkeys((exports.CLIPS, *offers_of(db, config).exports), labelled),
        }
    return {exports.CONFIG, *filter(has.get, has)}


def held(workspace: Workspace, name: str) -> set[str]:
    with zipfile.ZipFile(archive_of(workspace, name)) as archive:
        return {Path(member).name for member in archive.namelist()}


def is_ready(workspace: Workspace, name: str, *, anonymous: bool) -> bool:
    try:
        with zipfile.ZipFile(archive_of(workspace, name)) as archive:
            return bool(json.loads(archive.read(f"{Path(name).name}/{exports.MANIFEST}"))["anonymous"] == anonymous)
    except FileNotFoundError:
        return False


def listed(files: set[str]) -> str:
    *others, last = (words for file, words in PARTS.items() if file in files)
    return f"{', '.join(others)} and {last}" if others else f"only {last}"


def archive_of(workspace: Workspace, name: str) -> Path:
    return workspace.scratch / f"export-{key_of(name)}.zip"


def prepare(workspace: Workspace, name: str, *, anonymous: bool) -> Job:
    archive = archive_of(workspace, name)
    export = archive.with_suffix("") / Path(name).name
    if not ((job := workspace.job("export", name)) and job.running):
        archive.unlink(missing_ok=True)
        shutil.rmtree(export.parent, ignore_errors=True)
        archive.parent.mkdir(exist_ok=True)
        archive.with_suffix(".standing").write_text(_standing(workspace, name))
    command = ["export", path_argument(name), str(export), *["--anonymous"] * anonymous]
    return workspace.start("export", name, [command], functools.partial(_pack, export, archive))


def is_outdated(workspace: Workspace, name: str) -> bool:
    return archive_of(workspace, name).with_suffix(".standing").read_text() != _standing(workspace, name)


def _standing(workspace: Workspace, name: str) -> str:
    """Changes with the agent, the reward, the labels, the marks, the episodes and the verdicts on them."""
    with workspace.folder(name).connect() as db:
        last = rounds.last_round(db)
        given = labels.digest(labels.training_set(db)), marks.training_ids(db), verdicts.standing(db)
        return repr([last and last.number, *given, catalog.version(db)])


def _pack(export: Path, archive: Path) -> None:
    packed = shutil.make_archive(str(export), "zip", export.parent, export.name)
    Path(packed).replace(archive)
    shutil.rmtree(export.parent)
