"""The kinds of run, and which of them a folder holds."""

from dataclasses import replace

from sqlite_utils import Database

from rlhp.comparing.kind import Comparing
from rlhp.config.schema import Config
from rlhp.recordings.kind import Recordings
from rlhp.runs.kind import Kind
from rlhp.runs.progress import Progress
from rlhp.storage import rounds
from rlhp.storage.folder import RunFolder
from rlhp.storage.kinds import stored_kind
from rlhp.teaching.kind import Teaching

KINDS = {kind.name: kind for kind in (Teaching(), Recordings(), Comparing())}


def kind_of(db: Database, config: Config) -> Kind:
    return KINDS[stored_kind(db, config)]


def read_progress(folder: RunFolder, db: Database, config: Config | None = None) -> Progress:
    """From any process."""
    config = config or folder.read_config()
    running = folder.has_trainer()  # asked first: a session writes its last words before it lets go
    found = (kind := kind_of(db, config)).progress(db, config, rounds.last_beat(db))
    if not running:
        return kind.at_rest(str(folder.path), db, config, found)
    is_stopping = found.state not in ("stopped", "failed") and rounds.is_asked_to_stop(db)
    return replace(found, activity="stopping") if is_stopping else found
