"""Store clips that have been replayed. For other observations, the run also starts again with a new agent."""

import contextlib
import itertools
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from rlhp.storage import clips, diagnosis, environment, files, queries, rounds
from rlhp.storage.database import get_meta, set_meta, transaction
from rlhp.storage.folder import RunFolder
from rlhp.storage.videos import Videos
from rlhp.types import Clip

OF_THE_AGENT = ("rounds", "highlights", "curves", "opened", "starts", "leases")  # tables
OF_ITS_TRAINING = ("basis", "growth", "schedule", "explanation", "environment changed after", *diagnosis.KEYS.values())
STALE = "checkpoints are of an earlier agent"
EARLIER = "earlier agents"


def replace_steps(db: Database, replayed: Iterable[tuple[int, Clip]]) -> None:
    with transaction(db):
        for clip_id, clip in replayed:
            clips.replace_steps(db, clip_id, clip)


def start_again(
    folder: RunFolder, db: Database, replayed: Iterable[tuple[int, Clip]], spaces: list[dict[str, Any]]
) -> Path:
    """Whole or not at all. Returns the folder that keeps the run as it was."""
    kept = _keep(folder, db)
    with transaction(db):
        replace_steps(db, replayed)
        queries.withdraw_unanswered(db)
        for table in OF_THE_AGENT:
            db.table(table).delete_where()
        db.execute(f"DELETE FROM queries WHERE id NOT IN ({clips.KEPT_QUERIES})")
        db.execute("UPDATE queries SET forecast = NULL, held_out = NULL")
        unused = set(clips.every(db)) - set(clips.answered(db))
        for clip_id in unused:
            clips.delete_if_unused(db, clip_id)
        for key in OF_ITS_TRAINING:
            db.table("meta").delete_where("key = ?", [key])
        environment.store_spaces(db, environment.Spaces(spaces))
        rounds.beat(db, rounds.Beat("starting"))
        set_meta(db, STALE, True)
        set_meta(db, EARLIER, earlier_agents(db) + 1)
    for clip_id in unused:
        Videos(folder).remove(clip_id)
    remove_stale_checkpoints(folder, db)
    return kept


def earlier_agents(db: Database) -> int:
    return int(get_meta(db, EARLIER, 0))


def remove_stale_checkpoints(folder: RunFolder, db: Database) -> None:
    """A crash may have come between the transaction and this."""
    if get_meta(db, STALE):
        for path in folder.checkpoints.glob("*.safetensors"):
            path.unlink()
        set_meta(db, STALE, False)


def _keep(folder: RunFolder, db: Database) -> Path:
    target = next(path for number in itertools.count(1) if not (path := folder.path / f"earlier-{number}").exists())
    with files.scratch_folder(folder.path) as scratch:
        (copy := RunFolder(Path(scratch, "run"))).checkpoints.mkdir(parents=True)
        shutil.copyfile(folder.config_file, copy.config_file)
        db.execute("VACUUM INTO ?", [str(copy.database)])
        with copy.connect() as old:
            old.enable_wal()
        if last := rounds.last_round(db):
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(folder.checkpoint(last.number), copy.checkpoint(last.number))
        copy.path.rename(target)
    return target
