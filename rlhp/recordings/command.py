"""A run of recorded episodes, with no environment: check its settings, and have it labelled."""

import contextlib
import logging
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from rlhp.config.merging import differing, flatten, named_in
from rlhp.config.schema import RULES, Config
from rlhp.errors import InputError
from rlhp.parts import Parts
from rlhp.recordings.cutter import Cutter
from rlhp.recordings.inputs import inputs_of
from rlhp.recordings.kind import Recordings
from rlhp.recordings.loop import RankingLoop
from rlhp.recordings.recorded import Lost, Recorded, usable_datasets
from rlhp.recordings.terms import terms_of
from rlhp.runs import settings as stored_settings
from rlhp.runs.asking import synthetic_teacher
from rlhp.runs.console import Console
from rlhp.runs.lifecycle import Work, run_session
from rlhp.runs.session import Session
from rlhp.storage import catalog, queries
from rlhp.storage.folder import RunFolder

log = logging.getLogger(__name__)


def can_be_ranked(folder: RunFolder, config: Config) -> bool:
    """Whether the run has episodes, and no environment for an agent."""
    if config.env is not None:
        return False
    with folder.connect() as db:
        return any(catalog.version(db))


def require_no_ranking(folder: RunFolder, config: Config) -> None:
    """Before an agent is trained."""
    if config.env is None:
        with folder.connect() as db:
            if catalog.size(db):
                raise InputError(
                    "This run ranks recorded episodes, and has no environment for an agent. "
                    f"To rank them by its labels, run: rlhp score {shlex.quote(str(folder.path))}\n"
                    "If they are states of an environment that you have, add: --env ID"
                )


def checked(folder: RunFolder, db: Database, settings: Mapping[str, Any]) -> tuple[Config, Recorded]:
    """The run's settings with these laid over them, and its episodes. Nothing is written."""
    config = stored_settings.resumed(folder, settings)
    before, after = flatten(folder.read_config()), flatten(config)
    for key in named_in(settings):
        if after[key] != before[key] and "recordings" not in RULES[key].kinds:
            raise InputError(f"{key} has no effect on ranking recorded episodes. Leave it out.")
    recorded = Recorded(folder, db, config.dataset.cameras)
    if not recorded.entries:
        raise InputError(
            f"{folder.path} has no recorded episodes to rank. Bring some in with: "
            f"rlhp import {'NEW_RUN' if config.env else shlex.quote(str(folder.path))} FOLDER"
        )
    inputs_of(recorded, config)
    for entry in recorded.entries.values() if config.reward.terms != before["reward.terms"] else ():
        terms_of(db, recorded, entry, config.reward.terms, keep=False)
    if config.dataset.encoder not in ("random", before["dataset.encoder"]):
        from rlhp.recordings.encoders import PretrainedEncoder  # loads torch

        PretrainedEncoder(config.dataset.encoder)
    return config, recorded


def store_settings(
    folder: RunFolder, db: Database, before: Config, config: Config, settings: Mapping[str, Any]
) -> None:
    if any(RULES[key].shapes_clips for key in differing(before, config)):
        queries.withdraw_unanswered(db)
    stored_settings.store_command(folder, db, before, config, settings)


def label_episodes(
    folder: RunFolder, settings: Mapping[str, Any], console: Console, parts: Parts, *, in_browser: bool = False
) -> None:
    """The caller has claimed the run."""
    if given := [name for name in ("agent", "reward_model", "callback") if getattr(parts, name)]:
        raise InputError(
            f"This run ranks recorded episodes with a reward of its own, and no agent. Leave {given[0]} out."
        )
    with contextlib.ExitStack() as stack:
        db = stack.enter_context(folder.connect())
        before = folder.read_config()
        config, recorded = checked(folder, db, settings)
        if parts.gatherer is None and config.labeler == "synthetic" and not in_browser:
            if recorded.clip(db, next(iter(recorded.entries.values()))).true_rewards is None:
                raise InputError(
                    "These episodes have no rewards for a synthetic teacher to answer from. Label them yourself, "
                    f"with: rlhp label {shlex.quote(str(folder.path))}"
                )
            parts = Parts(synthetic_teacher(db, config), selector=parts.selector)
        page = stack.enter_context(console.page(folder)) if parts.gatherer is None else None
        if page or getattr(parts.gatherer, "needs_video", False):
            recorded.require_showable()
        session = Session(Recordings(), folder, db, config, console, page)
        loop = RankingLoop(session, recorded, parts)

        # Every check has passed: only now is anything written.
        store_settings(folder, db, before, config, settings)
        recorded.note_listed(db)
        run_session(session, _work(session, loop, recorded, parts), parts.gatherer)


def _work(session: Session, loop: RankingLoop, recorded: Recorded, parts: Parts) -> Work:
    """It starts again whenever the run's episodes change, as by an import."""
    while True:
        try:
            yield from loop.run()
        except Lost as error:
            if usable_datasets(session.db)[0] != recorded.datasets:
                log.warning("%s", error)  # and it goes on with the others
            elif session.page is None:
                raise
            else:
                _wait_for_data(session, recorded, str(error))
        recorded = Recorded(session.folder, session.db, session.config.dataset.cameras)
        while len(recorded.entries) < 2 and session.page:
            _wait_for_data(session, recorded, "The run has fewer than two episodes left. Import a folder of them.")
            recorded = Recorded(session.folder, session.db, session.config.dataset.cameras)
        recorded.note_listed(session.db)
        loop = RankingLoop(session, recorded, parts)


def _wait_for_data(session: Session, recorded: Recorded, reason: str) -> None:
    """Meanwhile the labels and the ranking can be looked at, and the cutter says why a video cannot."""

    def present() -> list[bool]:
        return [Path(one.root).is_dir() for one in recorded.datasets]

    log.warning("%s", reason)
    with Cutter(session.folder, recorded, session.config):
        before = present()
        while catalog.version(session.db) == recorded.version and present() == before:
            session.wait("awaiting data", detail=reason)
