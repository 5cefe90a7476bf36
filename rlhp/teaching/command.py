"""Start or resume a run that trains an agent: check everything, bring up the renderer and the page, and train."""

import contextlib
import functools
import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlhp.config.derived import asks, n_envs
from rlhp.config.merging import changed_keys, merge, named_in, updated
from rlhp.config.rules import traits
from rlhp.config.schema import ENVIRONMENT, Config
from rlhp.envs.display import inspected
from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import EnvInfo
from rlhp.envs.parallel import process_count
from rlhp.envs.sizing import clip_steps, resolve
from rlhp.filming.renderer import Renderer
from rlhp.filming.worker import Job
from rlhp.interfaces import MakeAgent
from rlhp.memory import require_room
from rlhp.models import actors
from rlhp.parts import Parts
from rlhp.runs import settings as stored_settings
from rlhp.runs.asking import synthetic_teacher
from rlhp.runs.console import Console
from rlhp.runs.lifecycle import IDLE_SECONDS, Work, run_session
from rlhp.storage import environment, episodes, replaying, rounds
from rlhp.storage.folder import RunFolder
from rlhp.storage.videos import Videos
from rlhp.teaching import own_parts, preflight, resuming
from rlhp.teaching.demonstrations import load_demonstrations, suited_to_expert
from rlhp.teaching.kind import Teaching
from rlhp.teaching.memory import needs_to_train
from rlhp.teaching.reading import require_readable
from rlhp.teaching.session import TrainingSession
from rlhp.types import Demonstrations

LEAD_SECONDS = 4.0  # of replaying, to reach a clip. Past that, clips are filmed live
log = logging.getLogger(__name__)


def train_agent(
    folder: RunFolder,
    before: Config,
    config: Config,
    settings: Mapping[str, Any],
    console: Console,
    parts: Parts,
    *,
    trust: bool,
) -> None:
    """The caller has claimed the run. `config` is `before` with the command's `settings` laid over it."""
    gatherer = parts.gatherer
    with contextlib.ExitStack() as stack:
        preflight.require_usable(config, parts)
        named = [key for key in ENVIRONMENT if trust or getattr(config, key) == settings.get(key)]
        env_factory = EnvFactory.of(config, named=named)
        in_browser = gatherer is None and asks(config) and config.labeler == "browser"
        page = stack.enter_context(console.page(folder)) if in_browser else None
        env_info = stack.enter_context(inspected(env_factory))
        part_names = own_parts.settings_for(parts, config, env_info, named=named_in(settings))
        chosen = None if folder.exists and before.video.fps else [*named_in(settings), *changed_keys(before)]
        config, settings = resolve(updated(config, part_names), env_info, chosen=chosen), merge(settings, part_names)
        asking = gatherer is not None or asks(config)
        own_parts.require_given_again(parts, config, asking=asking)
        teacher = asking and gatherer is None and config.labeler == "synthetic"
        preflight.require_suitable_agent(config, env_info)
        if not folder.exists:
            preflight.require_no_instructions(config, env_info)
        require_room(*needs_to_train(config, env_info))
        process_count(env_factory, env_info, n_envs(config), config.subprocesses)  # it may refuse
        resumption = resuming.review_changes(
            folder, config, env_factory, env_info, stack, asking=asking, teacher=teacher
        )
        changes: list[str] = []
        if resumption.replayed:
            with folder.connect() as db:
                config, changes = resumption.replayed.suited(db, before, config, named_in(settings), asking=asking)
        require_readable(env_info.spaces, config, config.observation_names or env_info.names)
        preflight.require_labels(folder, config, asking=asking)
        preflight.warn_of_surprises(folder, config, env_info, teacher=teacher)
        preflight.warn_of_unused(config, named_in(settings))
        demonstrations = load_demonstrations(folder, config, env_factory, env_info, trust=trust)
        if demonstrations and chosen is not None and traits(config).takes_labels:
            config = suited_to_expert(config, demonstrations, chosen)
        preflight.require_task_to_keep(config, demonstrations, is_new=chosen is not None)
        renderer = None
        if in_browser or getattr(gatherer, "needs_video", False):
            renderer = stack.enter_context(_renderer(folder, config, env_factory, env_info, parts.agent))

        # Every check has passed: only now is anything written.
        if not folder.exists:
            folder.create(config)
        db = stack.enter_context(folder.connect())
        if resumption.replayed:
            resumption.replayed.store(folder, db, env_info)
        replaying.remove_stale_checkpoints(folder, db)
        resumption.store(db)
        config = stored_settings.store_command(folder, db, before, config, settings)
        for change in changes:
            log.warning("%s", change)
        environment.note_versions(db)
        environment.store_names(db, env_info.names)
        if demonstrations:
            episodes.set_demonstrations(db, demonstrations.episodes)
        session = TrainingSession(Teaching(), folder, db, config, console, page, renderer, asking=asking)
        session.counter.count = last.steps if (last := rounds.last_round(db)) else 0
        own_parts.warn_if_idle(parts, session.outstanding())
        if teacher:
            parts = replace(parts, gatherer=synthetic_teacher(db, config))
        run_session(session, _work(session, env_factory, env_info, parts, demonstrations), gatherer)


def _work(
    session: TrainingSession,
    env_factory: EnvFactory,
    env_info: EnvInfo,
    parts: Parts,
    demonstrations: Demonstrations | None,
) -> Work:
    from rlhp.teaching import assembly  # torch takes seconds to load, so the quick refusals and the page came first

    while True:
        assembly.train(session, env_factory, env_info, parts, demonstrations)
        while True:
            yield True
            time.sleep(IDLE_SECONDS)
            session.poll()
            if session.outstanding():
                break
            session.report("finished")
        yield False


def _renderer(
    folder: RunFolder, config: Config, env_factory: EnvFactory, env_info: EnvInfo, agent: MakeAgent | None
) -> Renderer:
    trial, lengths = Videos(folder).trial, (clip_steps(config, env_info), env_info.episode_steps)
    load_actor = functools.partial(actors.load_actor, agent=agent)
    job = Job(env_factory, config.video, *lengths, trial, folder, live=not env_info.replays, load_actor=load_actor)
    job = replace(job, longest_lead=max(round(LEAD_SECONDS * env_info.steps_per_second), 2 * lengths[0]))
    return Renderer(job, log_file=folder.logs / "renderer.log")
