"""A run of recorded episodes, with no environment: check its settings, and have it labelled."""

import contextlib
import logging
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from rlhp.algorithms.asking import watcher_of
from rlhp.api.console import PARTING_SECONDS, Console
from rlhp.app.launch import Page
from rlhp.config import Config, flatten, named_in
from rlhp.errors import InputError
from rlhp.exchange.recorded import Lost, Recorded
from rlhp.parts import Parts
from rlhp.queries.teachers import teacher_for
from rlhp.ranking.cutter import Cutter
from rlhp.ranking.inputs import inputs_of
from rlhp.ranking.loop import Sitting
from rlhp.storage import catalog, labels, queries
from rlhp.storage import settings as stored_settings
from rlhp.storage.database import require_sound
from rlhp.storage.folder import RunFolder
from rlhp.storage.snapshots import Snapshots
from rlhp.training.session import Session, reporting
from rlhp.types import Quit

USED = (
    *("task", "labels", "labeler", "seed", "dataset.", "teacher.", "video.fps"),
    *("reward.members", "reward.hidden", "reward.ard", "reward.mistake_rate"),
    *("queries.selector", "queries.candidates", "queries.second_opinion"),
)
FOR_PAIRS = ("dataset.clip_seconds", "dataset.cameras", "video.fps")
log = logging.getLogger(__name__)


def has_episodes(folder: RunFolder) -> bool:
    with folder.connect() as db:
        return any(catalog.version(db))


def checked(folder: RunFolder, db: Database, settings: Mapping[str, Any]) -> tuple[Config, Recorded]:
    """The run's settings with these laid over them, and its episodes. Nothing is written."""
    config = stored_settings.resumed(folder, settings)
    before, after = flatten(folder.read_config()), flatten(config)
    for key in named_in(settings):
        if after[key] != before[key] and not key.startswith(USED):
            raise InputError(f"{key} has no effect on ranking recorded episodes. Leave it out.")
    recorded = Recorded(folder, db, config.dataset.cameras)
    if not recorded.entries:
        raise InputError(
            f"{folder.path} has no recorded episodes to rank. Bring some in with: "
            f"rlhp import {'NEW_RUN' if config.env else shlex.quote(str(folder.path))} FOLDER"
        )
    inputs_of(recorded, config)
    if config.dataset.encoder not in ("random", before["dataset.encoder"]):
        from rlhp.rewards.encoders import make_encoder  # loads torch

        make_encoder(config.dataset.encoder)
    return config, recorded


def store_settings(
    folder: RunFolder, db: Database, before: Config, config: Config, settings: Mapping[str, Any]
) -> None:
    if any(flatten(before)[key] != flatten(config)[key] for key in FOR_PAIRS):
        queries.withdraw_unanswered(db)
    stored_settings.store_command(folder, db, before, config, settings)


def label_episodes(
    folder: RunFolder, settings: Mapping[str, Any], console: Console, parts: Parts, *, in_browser: bool = False
) -> None:
    """The caller holds the trainer's lock."""
    if given := [name for name in ("agent", "reward_model", "callback") if getattr(parts, name)]:
        raise InputError(
            f"This run ranks recorded episodes with a reward of its own, and no agent. Leave {given[0]} out."
        )
    with contextlib.ExitStack() as stack:
        db = stack.enter_context(folder.connect())
        require_sound(db, folder.database)
        before = folder.read_config()
        config, recorded = checked(folder, db, settings)
        if parts.gatherer is None and config.labeler == "synthetic" and not in_browser:
            if recorded.clip(db, next(iter(recorded.entries.values()))).true_rewards is None:
                raise InputError(
                    "These episodes have no rewards for a synthetic teacher to answer from. Label them yourself, "
                    f"with: rlhp label {shlex.quote(str(folder.path))}"
                )
            parts = Parts(teacher_for(config, sum(labels.totals(db))), selector=parts.selector)
        page = stack.enter_context(Page(folder, console.page)) if parts.gatherer is None else None
        if page or getattr(parts.gatherer, "needs_video", False):
            recorded.require_showable()
        watchers = [console.show_progress]
        session = Session(folder, db, config, None, watchers, console.stop, asking=True, episodes=len(recorded.entries))
        watchers.append(watcher_of(session, parts.gatherer))
        sitting = Sitting(session, recorded, parts)

        # Every check has passed: only now is anything written.
        store_settings(folder, db, before, config, settings)
        catalog.note_size(db, len(recorded.entries))
        session.snapshots = stack.enter_context(Snapshots(folder, db))
        stack.enter_context(reporting(session))
        session.report_start()
        if page:
            page.start(console.show_links)
            watchers.append(lambda _: page.supervise())
        try:
            while True:
                try:
                    if _sit(sitting, console, linger=page is not None):
                        return
                except Lost as error:
                    if page is None:
                        raise
                    _wait_for_data(session, recorded, str(error))
                recorded = Recorded(folder, db, config.dataset.cameras)
                session.episodes, sitting = len(recorded.entries), Sitting(session, recorded, parts)
        except Quit:
            session.report_stop()


def _wait_for_data(session: Session, recorded: Recorded, reason: str) -> None:
    """Meanwhile the labels and the ranking can be looked at, and the cutter says why a video cannot."""

    def present() -> list[bool]:
        return [Path(one.root).is_dir() for one in recorded.datasets]

    log.warning("%s", reason)
    with Cutter(session.folder, recorded, session.config):
        before = present()
        while catalog.version(session.db) == recorded.version and present() == before:
            session.wait(reason)


def _sit(sitting: Sitting, console: Console, *, linger: bool) -> bool:
    """False if the run's episodes have changed, as by an import."""
    with contextlib.closing(sitting.run()) as steps:
        for finished_for in steps:
            if finished_for is not None and not (linger and (console.stay or finished_for < PARTING_SECONDS)):
                return True
    return False
