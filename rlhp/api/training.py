"""Start or resume a run: check everything, bring up the renderer and the page, and train."""

import contextlib
import functools
import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal

from rlhp.algorithms.asking import watcher_of
from rlhp.api import actors, own_parts, preflight, recorded_runs, resuming
from rlhp.api.console import PARTING_SECONDS, Console, forget_stop
from rlhp.api.demonstrations import load_demonstrations
from rlhp.api.paths import PathLike
from rlhp.api.runs import Run
from rlhp.app.launch import Page
from rlhp.config import ENVIRONMENT, Config, asks, changed_keys, merge, n_envs, named_in, updated, whole
from rlhp.envs.copies import process_count
from rlhp.envs.display import inspected
from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import EnvInfo
from rlhp.envs.sizing import clip_steps, resolve
from rlhp.errors import InputError, Interrupted
from rlhp.filming.renderer import Renderer
from rlhp.filming.worker import Job
from rlhp.interfaces import MakeAgent, MakeRewardModel, QuerySelector
from rlhp.parts import NO_PARTS, Parts
from rlhp.queries.teachers import teacher_for
from rlhp.storage import environment, episodes, labels, rounds
from rlhp.storage import settings as stored_settings
from rlhp.storage.database import require_sound
from rlhp.storage.folder import RunFolder
from rlhp.storage.snapshots import Snapshots
from rlhp.storage.videos import Videos
from rlhp.training.memory import needs_to_train, require_room
from rlhp.training.session import Session
from rlhp.types import Gatherer, Quit

LEAD_SECONDS = 4.0  # of replaying, to reach a clip. Past that, clips are filmed live
log = logging.getLogger(__name__)


def train(
    run: PathLike,
    config: Config | None = None,
    *,
    gatherer: Gatherer | None = None,
    callback: Any = None,
    trust: bool = False,
    agent: MakeAgent | None = None,
    reward_model: MakeRewardModel | None = None,
    selector: QuerySelector | None = None,
) -> Run:
    """Start a run, or resume it, and train until its budgets are spent.

    If labels or learning settings have changed since the agent last trained, the step budget grows to suit. In a run
    of imported episodes with no `env`, it asks about those, and ranks them.

    Args:
        run: The run's folder.
        config: Its settings. On resuming, those that you leave out keep their stored values.
        gatherer: Answers each pair: any function `(left: Clip, right: Clip) -> Choice`. Give it a true
            `needs_video` attribute to have the clips filmed, and a `name` to store with its labels.
            By default, `config.labeler` says who answers.
        callback: A Stable-Baselines3 callback, or a list of them. Returning False stops the run.
        trust: Let `config.demos` or `config.expert` run code, where it cannot be read otherwise, and let the stored
            settings import a module that lies inside a run or an export.
        agent: Your own RL algorithm: a Stable-Baselines3 class such as `DQN`, or a function that makes one from
            the `VecEnv` that it is given, such as `lambda env: SAC("MlpPolicy", env, gamma=0.98)`.
        reward_model: Your own reward: the class of an `rlhp.RewardModel`.
        selector: Your own choice of pairs: an `rlhp.QuerySelector`.
    """
    if gatherer is not None and (not callable(gatherer) or isinstance(gatherer, type)):
        raise InputError(f"gatherer is {gatherer!r}. Pass a function (left, right), or rlhp.NotebookGatherer().")
    own_parts.require_callable(agent=agent, reward_model=reward_model, selector=selector)
    parts = Parts(gatherer, callback, selector, reward_model, agent)
    return run_trainer(run, preflight.for_preferences(run, _given(config)), Console(), parts, trust=trust)


def imitate(
    run: PathLike,
    config: Config | None = None,
    *,
    demos: PathLike | None = None,
    algorithm: Literal["bc", "gail"] | None = None,
    callback: Any = None,
    trust: bool = False,
) -> Run:
    """Start or resume a run that learns from demonstrations alone.

    `demos` and `algorithm` take the place of the config's. The other arguments are those of `train`;
    a callback needs GAIL, since BC takes no steps in the environment.
    """
    flags = {key: value for key, value in (("demos", demos), ("algorithm", algorithm)) if value is not None}
    return run_trainer(
        run, preflight.for_imitation(run, _given(config) | flags), Console(), Parts(callback=callback), trust=trust
    )


def _given(config: Config | None) -> dict[str, Any]:
    if config is not None and not isinstance(config, Config):
        raise InputError(f"config is a {type(config).__name__}. Pass one such as rlhp.Config(env='Pendulum-v1').")
    return whole(config.model_dump(exclude_unset=True)) if config else {}


def run_trainer(
    path: PathLike, settings: Mapping[str, Any], console: Console, parts: Parts = NO_PARTS, *, trust: bool = False
) -> Run:
    folder, gatherer = RunFolder.at(path), parts.gatherer
    with _explaining_interrupts(), contextlib.ExitStack() as stack:
        stack.enter_context(folder.claimed())
        before = Config()
        if folder.exists:
            with folder.connect() as db:
                require_sound(db, folder.database)
            forget_stop(folder)
            before = folder.read_config()
        config = stored_settings.resumed(folder, settings)
        if config.env is None and not folder.exists:
            raise InputError(f"There is no run at {path}. Check the path, or start one by adding: --env Pendulum-v1")
        if config.env is None and recorded_runs.has_episodes(folder) and (gatherer is not None or asks(config)):
            recorded_runs.label_episodes(folder, settings, console, parts)
            return Run(folder.path)
        preflight.require_not_ranking(folder, config)
        preflight.require_usable(config, parts)
        named = [key for key in ENVIRONMENT if trust or getattr(config, key) == settings.get(key)]
        env_factory = EnvFactory.of(config, named=named)
        in_browser = gatherer is None and asks(config) and config.labeler == "browser"
        page = stack.enter_context(Page(folder, console.page)) if in_browser else None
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
        resumption = resuming.review_changes(folder, config, env_factory, env_info, asking=asking, teacher=teacher)
        preflight.require_labels(folder, config, asking=asking)
        preflight.warn_of_surprises(folder, config, env_info, teacher=teacher)
        preflight.warn_of_unused(config, named_in(settings))
        demonstrations = load_demonstrations(folder, config, env_factory, env_info, trust=trust)
        renderer = None
        if in_browser or getattr(gatherer, "needs_video", False):
            renderer = stack.enter_context(_renderer(folder, config, env_factory, env_info, parts.agent))

        # Every check has passed: only now is anything written.
        if not folder.exists:
            folder.create(config)
        db = stack.enter_context(folder.connect())
        resumption.store(db)
        config = stored_settings.store_command(folder, db, before, config, settings)
        Videos(folder).forget_failures()
        environment.note_versions(db)
        if demonstrations:
            episodes.set_demonstrations(db, demonstrations.episodes)
        watchers = [console.show_progress]
        snapshots = stack.enter_context(Snapshots(folder, db))
        session = Session(folder, db, config, renderer, watchers, console.stop, snapshots, asking)
        watchers.append(watcher_of(session, gatherer))
        session.counter.count = last.steps if (last := rounds.last_round(db)) else 0
        session.report_start()
        own_parts.warn_if_idle(parts, session.outstanding())
        if page:
            page.start(console.show_links)
            watchers.append(lambda _: page.supervise())
        if teacher:
            parts = replace(parts, gatherer=teacher_for(config, sum(labels.totals(db))))

        from rlhp.algorithms import assembly  # torch takes seconds to load, so the quick refusals came first

        while assembly.train(session, env_factory, env_info, parts, demonstrations) and page:
            if not _linger(session, stay=console.stay):
                break
    return Run(folder.path)


@contextlib.contextmanager
def _explaining_interrupts() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted("Interrupted. Every answer is safe, and running this again goes on from there.") from None


def _renderer(
    folder: RunFolder, config: Config, env_factory: EnvFactory, env_info: EnvInfo, agent: MakeAgent | None
) -> Renderer:
    trial, lengths = Videos(folder).trial, (clip_steps(config, env_info), env_info.episode_steps)
    load_actor = functools.partial(actors.load_actor, agent=agent)
    job = Job(env_factory, config.video, *lengths, trial, folder, live=not env_info.replays, load_actor=load_actor)
    job = replace(job, longest_lead=max(round(LEAD_SECONDS * env_info.steps_per_second), 2 * lengths[0]))
    return Renderer(job, log_file=folder.logs / "renderer.log")


def _linger(session: Session, *, stay: bool) -> bool:
    """Keep the page up after the run has finished. True if labels or budgets have changed meanwhile."""
    leave_at = time.monotonic() + PARTING_SECONDS
    advice = "The page stays open until you press Ctrl-C." if stay else ""
    with contextlib.suppress(Quit):
        while stay or time.monotonic() < leave_at:
            session.poll()
            if session.outstanding():
                return True
            session.report("finished", session.message, advice=advice)
            time.sleep(0.25)
    return False
