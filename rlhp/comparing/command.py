"""`rlhp compare`: put two agents before people, or before the synthetic teacher."""

import contextlib
import functools
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, TypedDict

import numpy as np
import torch

from rlhp.agents.evaluation import actor_of
from rlhp.comparing.agents import LoadedAgent, loaded, place_of
from rlhp.comparing.kind import Comparing
from rlhp.comparing.pairs import Matches
from rlhp.comparing.result import Result, result
from rlhp.config.merging import flatten, merge, named_in, updated
from rlhp.config.schema import ENVIRONMENT, RULES, Config
from rlhp.envs.display import inspected
from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import EnvInfo
from rlhp.envs.parallel import make_envs
from rlhp.envs.recording import Recorder
from rlhp.envs.sizing import clip_steps
from rlhp.errors import InputError
from rlhp.filming.renderer import Renderer
from rlhp.filming.worker import Job
from rlhp.runs import settings as stored_settings
from rlhp.runs.asking import Asker, synthetic_teacher
from rlhp.runs.console import Console
from rlhp.runs.lifecycle import IDLE_SECONDS, Work, claimed, run_session
from rlhp.runs.session import Session
from rlhp.storage import comparison, queries
from rlhp.storage.comparison import ComparedAgents
from rlhp.storage.folder import RunFolder
from rlhp.storage.videos import Videos
from rlhp.types import PathLike

DEFAULTS = {"labels": 50, "video": {"seconds": 15}}
WHOLE_UP_TO_SECONDS = 30  # an episode that is no longer is shown whole, unless the user says otherwise
log = logging.getLogger(__name__)


class ResultJson(TypedDict):
    win_rate: float | None
    interval: list[float]
    labels: int
    wins: int
    ties: int
    losses: int
    labelers: dict[str, dict[str, int]]


def as_json(found: Result) -> ResultJson:
    record, labelers = found.record, {name: asdict(one) for name, one in found.labelers.items()}
    counts = {"labels": record.labels, "wins": record.wins, "ties": record.ties, "losses": record.losses}
    return ResultJson(win_rate=found.win_rate, interval=list(found.interval), **counts, labelers=labelers)  # type: ignore[typeddict-item]


def compare(
    path: PathLike,
    sources: Sequence[str],
    settings: Mapping[str, Any],
    console: Console,
    *,
    trust: bool,
    stochastic: bool,
) -> Result:
    """Until the label budget is spent, or it is stopped. The same call again goes on."""
    folder = RunFolder.at(path)
    _require_usable(settings)
    with contextlib.ExitStack() as stack:
        stack.enter_context(claimed(folder, or_comparison=True))
        before = _agents_so_far(folder, sources, stochastic=stochastic)
        so_far = (before.first, before.second) if before else (None, None)
        first, second = (
            stack.enter_context(loaded(source, folder, one, trust=trust))
            for source, one in zip(sources, so_far, strict=True)
        )
        agents = before or ComparedAgents(first.agent, second.agent, stochastic)
        stored = folder.read_config() if before else None
        config = _resumed(folder, settings) if before else _new_config(first, second, settings)
        named = [key for key in ENVIRONMENT if trust or getattr(config, key) == settings.get(key)]
        env_factory = EnvFactory.of(config, named=named)
        page = stack.enter_context(console.page(folder)) if config.labeler == "browser" else None
        env_info = stack.enter_context(inspected(env_factory))
        config = updated(config, {"video": {"fps": config.video.fps or env_info.fps}})
        seconds = env_info.episode_steps / (config.video.fps or env_info.fps)
        if (
            not before
            and "video.seconds" not in named_in(settings)
            and config.video.seconds < seconds <= WHOLE_UP_TO_SECONDS
        ):
            config = updated(config, {"video": {"seconds": seconds}})
        new_actors = (
            functools.partial(
                actor_of, one.source.policy((env_factory.name, env_info)), deterministic=not agents.stochastic
            )
            for one in (first, second)
        )
        steps = clip_steps(config, env_info)
        matches = Matches(
            folder, (next(new_actors), next(new_actors)), steps, env_info.episode_steps, config.seed, env_info.replays
        )
        if not before:
            _warn_of_surprises(agents, config, env_info)
        renderer = stack.enter_context(_renderer(matches, config, env_factory, env_info)) if page else None

        # Every check has passed: only now is anything written.
        if not before:
            with folder.built_aside(config, Comparing.name) as new, new.connect() as db:
                comparison.store(db, agents)
        first.keep(folder)
        second.keep(folder)
        db = stack.enter_context(folder.connect())
        config = stored_settings.store_command(folder, db, stored or folder.read_config(), config, settings)
        session = Session(Comparing(), folder, db, config, console, page, renderer)
        with contextlib.suppress(KeyboardInterrupt):
            run_session(
                session, _ask_people(session) if page else _ask_teacher(session, matches, env_factory, env_info)
            )
        return result(db)


def _require_usable(settings: Mapping[str, Any]) -> None:
    if other := [key for key in named_in(settings) if "comparing" not in RULES[key].kinds]:
        raise InputError(f"{other[0]} has no effect on comparing two trained agents. Leave it out.")
    if settings.get("labeler") == "none":
        raise InputError("A comparison needs someone to answer. Use --labeler browser or --labeler synthetic.")


def _agents_so_far(folder: RunFolder, sources: Sequence[str], *, stochastic: bool) -> ComparedAgents | None:
    if not folder.exists:
        return None
    with folder.connect() as db:
        agents = comparison.stored(db)
    if agents is None:
        raise InputError(
            f"{folder.path} is a run. A comparison has a new folder of its own, which comes first: "
            "rlhp compare DIR SOURCE SOURCE"
        )
    if list(map(place_of, sources)) != [agents.first.place, agents.second.place]:
        raise InputError(
            f"{folder.path} compares other agents, or has them in the other order. Give a new folder's name, or go on "
            f"with: {agents.command(folder.path)}"
        )
    if stochastic and not agents.stochastic:
        raise InputError(f"{folder.path} was begun without --stochastic. Leave it out, or give a new folder's name.")
    return agents


def _new_config(first: LoadedAgent, second: LoadedAgent, settings: Mapping[str, Any]) -> Config:
    """Both play in the environment of the first that names one."""
    host, guest = (first, second) if "env" in first.settings else (second, first)
    inherited = {key: host.settings[key] for key in (*ENVIRONMENT, "video") if key in host.settings}
    task = first.settings.get("task") or second.settings.get("task", "")
    config = Config(**merge(merge(merge(inherited, {"task": task}), DEFAULTS), settings))
    if config.env is None:
        raise InputError("Neither agent says which environment it is for. Name it with: --env ID")
    own = Config(**{key: guest.settings[key] for key in ENVIRONMENT if key in guest.settings})
    differing = [key for key in ENVIRONMENT if key not in settings and getattr(own, key) != getattr(config, key)]
    if own.env and differing:
        log.warning(
            "%s was trained with another %s. Both play in the environment of %s.",
            *(guest.agent.name, differing[0], host.agent.name),
        )
    return config


def _resumed(folder: RunFolder, settings: Mapping[str, Any]) -> Config:
    config = stored_settings.resumed(folder, settings)
    before, after = flatten(folder.read_config()), flatten(config)
    if before["labeler"] != after["labeler"]:
        raise InputError(
            f"{folder.path} was begun with --labeler {before['labeler']}, and a script's answers do not add up with "
            "people's. Give a new folder's name."
        )
    fixed = (key for key in named_in(settings) if RULES[key].shapes_clips or RULES[key].applies == "never")
    if changed := [key for key in fixed if before[key] != after[key]]:
        raise InputError(
            f"{folder.path} was begun with {changed[0]} = {before[changed[0]]}, and answers on other pairs do not add "
            "up with its own. Leave that out, or give a new folder's name."
        )
    if config.labeler == "synthetic" and "labeler" not in settings:
        log.warning("%s is answered by the synthetic teacher. To ask people, give a new folder's name.", folder.path)
    return config


def _warn_of_surprises(agents: ComparedAgents, config: Config, env_info: EnvInfo) -> None:
    if agents.first.digest == agents.second.digest:
        log.warning("%s and %s are the same agent, so neither should win.", agents.first.name, agents.second.name)
    if not env_info.replays:
        log.warning(
            "%s does not repeat an episode from its seed, so a pair's two may start differently. The result still "
            "holds, but takes more answers.",
            config.env,
        )


def _renderer(matches: Matches, config: Config, env_factory: EnvFactory, env_info: EnvInfo) -> Renderer:
    folder = matches.folder
    lengths = matches.steps, env_info.episode_steps
    job = Job(env_factory, config.video, *lengths, Videos(folder).trial, folder, supply=matches.film_next)
    return Renderer(job, log_file=folder.logs / "renderer.log")


def _ask_people(session: Session) -> Work:
    while True:
        session.poll()
        done = session.labels >= session.config.labels
        session.report("finished" if done else "taking answers")
        yield done
        time.sleep(IDLE_SECONDS)


def _ask_teacher(session: Session, matches: Matches, env_factory: EnvFactory, env_info: EnvInfo) -> Work:
    db, config = session.db, session.config
    asker = Asker(session, synthetic_teacher(db, config))
    rng = np.random.default_rng([config.seed, queries.asked(db), 1])
    with contextlib.closing(make_envs(env_factory, env_info, 1)) as parallel, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**31)))
        env = Recorder(parallel.envs[0], rng)
        while session.labels < session.config.labels:
            if not queries.pending(db):
                matches.add(db, functools.partial(matches.play_unfilmed, env), rng)
            asker.ask_next()
    session.report("finished")
    yield True
