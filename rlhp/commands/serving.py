"""`rlhp label` and `rlhp studio`. For recorded episodes, `label` also chooses the pairs: no agent trains."""

import contextlib
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rlhp.app.launch import PageOptions
from rlhp.commands.study_table import with_table
from rlhp.config.merging import named_in
from rlhp.config.schema import LIVE, Config
from rlhp.errors import InputError
from rlhp.filming.on_demand import OnDemand
from rlhp.models import actors
from rlhp.parts import NO_PARTS
from rlhp.recordings.command import can_be_ranked, label_episodes
from rlhp.recordings.cutter import Cutter
from rlhp.recordings.recorded import Recorded
from rlhp.runs import settings as stored_settings
from rlhp.runs.console import Console
from rlhp.runs.lifecycle import claimed
from rlhp.storage import files, mounts
from rlhp.storage.database import require_sound
from rlhp.storage.folder import RunFolder
from rlhp.storage.snapshots import Snapshots
from rlhp.storage.tokens import renew_tokens
from rlhp.storage.videos import Videos
from rlhp.types import PathLike

log = logging.getLogger(__name__)


def label(path: PathLike, settings: Mapping[str, Any], console: Console, *, new_tokens: bool) -> None:
    """Until `console.stop` is set."""
    folder = RunFolder.open(path)
    config = folder.read_config()  # a broken file is better reported here than in the browser
    with folder.connect() as db:
        require_sound(db, folder.database)
    recorded, settings = _recorded(folder, config), with_table(folder, settings)
    if new_tokens:
        renew_tokens(folder)
    if recorded and not folder.has_trainer() and _can_be_shown(recorded):
        with claimed(folder):
            return label_episodes(folder, settings, console, NO_PARTS, in_browser=True)
    if other := [key for key in named_in(settings) if key not in LIVE]:
        way = "Stop what is running on it first" if recorded and folder.has_trainer() else "Set it with rlhp train"
        raise InputError(f"{other[0]} cannot be changed while only this run's page is served. {way}.")
    _serve_page(folder, settings, console, recorded)


def studio(path: PathLike, options: PageOptions, show_link: Callable[[str], None]) -> None:
    """Until a signal comes."""
    from rlhp.app.studio.server import serve_studio  # Streamlit takes a second to load

    serve_studio(Path(path).expanduser().resolve(), options, film=_film_for_studio, show_link=show_link)


def _film_for_studio(folder: RunFolder) -> None:
    """For a run that is open in the studio: film what its page asks for, and take snapshots. Until a signal comes."""
    _serve_page(folder, {}, Console(), _recorded(folder, folder.read_config()))


def _recorded(folder: RunFolder, config: Config) -> Recorded | None:
    with folder.connect() as db:
        return Recorded(folder, db) if can_be_ranked(folder, config) else None


def _can_be_shown(recorded: Recorded) -> bool:
    """If not, the labels and the ranking can still be looked at."""
    try:
        recorded.require_showable()
    except InputError as error:
        log.warning("%s", error)
        return False
    return True


def _serve_page(folder: RunFolder, settings: Mapping[str, Any], console: Console, recorded: Recorded | None) -> None:
    mounts.require_durable(folder.path)
    with contextlib.ExitStack() as stack:
        page, db = stack.enter_context(console.page(folder)), stack.enter_context(folder.connect())
        snapshots, renderer = (
            stack.enter_context(Snapshots(folder, db)),
            stack.enter_context(OnDemand(folder, actors.load_actor)),
        )
        if settings:
            stored_settings.edit(folder, db, settings)
        files.remove_orphans(folder.path)
        if not folder.has_trainer():
            Videos(folder).forget_failures()
        if recorded:
            config = folder.read_config()
            stack.enter_context(Cutter(folder, Recorded(folder, db, config.dataset.cameras), config))
        page.start()
        while not console.stop.wait(0.5):
            page.supervise()
            if not recorded:
                renderer.supervise(db)
            if not folder.has_trainer():
                snapshots.take_if_due()
