"""Start or resume a run: check everything, bring up the renderer and the page, and train."""

import contextlib
import functools
import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from sqlite_utils import Database

from rlhp.api import admission
from rlhp.api.demonstrations import Lessons, gather_lessons
from rlhp.api.places import PathLike
from rlhp.api.runs import Run, ShowLinks
from rlhp.app.launch import Page, PageOptions
from rlhp.config import Config, asks, updated
from rlhp.envs.display import surveyed
from rlhp.envs.recipe import Recipe
from rlhp.envs.survey import Survey, clip_steps, resolve
from rlhp.errors import InputError
from rlhp.exchange.demonstrations import to_learn_from
from rlhp.filming.renderer import Renderer
from rlhp.filming.worker import Job
from rlhp.learning.session import Session
from rlhp.learning.teachers import SyntheticGatherer
from rlhp.storage import environment, episodes, files, labels, rounds
from rlhp.storage.database import set_meta
from rlhp.storage.folder import RunFolder
from rlhp.storage.snapshots import Snapshots
from rlhp.types import Gatherer, Progress, Quit

PARTING_SECONDS = 4.0  # for open tabs to learn that the run has finished, and fetch the last video
log = logging.getLogger(__name__)


def _log_links(links: Mapping[Any, str]) -> None:
    log.warning("Label at %s", links["owner"])


@dataclass(frozen=True)
class Console:
    """How a run meets whoever started it."""

    page: PageOptions = field(default_factory=PageOptions)
    show_links: ShowLinks = _log_links
    show_progress: Callable[[Progress], None] = lambda _: None
    stop: threading.Event = field(default_factory=threading.Event)  # set it to save and stop
    stay: bool = False  # once finished, keep the page up, and train on if there is more to do


def train(
    run: PathLike,
    config: Config | None = None,
    *,
    gatherer: Gatherer | None = None,
    callback: Any = None,
    trust: bool = False,
) -> Run:
    """Start a run, or resume it, and train until its budgets are spent.

    Args:
        run: The run's folder.
        config: Its settings. On resuming, those that you leave out keep their stored values.
        gatherer: Answers each pair: any function `(left: Clip, right: Clip) -> Choice`. Give it a true
            `needs_video` attribute to have the clips filmed, and a `name` to store with its labels.
            By default, `config.labeler` says who answers.
        callback: A Stable-Baselines3 callback, or a list of them. Returning False stops the run.
        trust: Let `config.demos` or `config.expert` run code, where it cannot be read otherwise.
    """
    if gatherer is not None and (not callable(gatherer) or isinstance(gatherer, type)):
        raise InputError(f"gatherer is {gatherer!r}. Pass a function (left, right), or rlhp.NotebookGatherer().")
    return run_trainer(
        run,
        admission.for_preferences(run, _given(config)),
        Console(),
        gatherer=gatherer,
        callback=callback,
        trust=trust,
    )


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
        run, admission.for_imitation(run, _given(config) | flags), Console(), callback=callback, trust=trust
    )


def _given(config: Config | None) -> dict[str, Any]:
    if config is not None and not isinstance(config, Config):
        raise InputError(f"config is a {type(config).__name__}. Pass one such as rlhp.Config(env='Pendulum-v1').")
    return config.model_dump(exclude_unset=True) if config else {}


def run_trainer(
    path: PathLike,
    settings: Mapping[str, Any],
    console: Console,
    *,
    gatherer: Gatherer | None = None,
    callback: Any = None,
    trust: bool = False,
) -> Run:
    folder = RunFolder.at(path)
    with contextlib.ExitStack() as stack:
        stack.enter_context(folder.claimed())
        files.remove_orphans(folder.path)
        stack.callback(files.remove_orphans, folder.path)
        config = updated(folder.read_config() if folder.exists else Config(), settings)
        if config.env is None and not folder.exists:
            raise InputError(f"There is no run at {path}. Check the path, or start one by adding: --env Pendulum-v1")
        admission.require_usable(config, gatherer, callback)
        recipe = Recipe.of(config)
        in_browser = gatherer is None and asks(config) and config.labeler == "browser"
        page = stack.enter_context(Page(folder, console.page)) if in_browser else None
        found = stack.enter_context(surveyed(recipe))
        config = resolve(config, found)
        asking = gatherer is not None or asks(config)
        both = admission.require_compatible(folder, config, found, asking=asking)
        admission.warn_of_surprises(folder, config, found, teacher=gatherer is None and config.labeler == "synthetic")
        lessons = gather_lessons(folder, config, recipe, found, trust=trust)
        renderer = None
        if in_browser or getattr(gatherer, "needs_video", False):
            renderer = stack.enter_context(_renderer(folder, config, recipe, found))

        # Every check has passed: only now is anything written.
        folder.create(config)
        db = stack.enter_context(folder.connect())
        environment.store_spaces(db, both)
        environment.note_versions(db)
        set_meta(db, "paused", False)
        if lessons:
            episodes.set_demonstrations(db, lessons.shown)
        watchers = [console.show_progress, getattr(gatherer, "watch", lambda _: None)]
        snapshots = stack.enter_context(Snapshots(folder, db))
        session = Session(folder, db, config, renderer, watchers, console.stop, snapshots)
        session.steps = last.steps if (last := rounds.last_round(db)) else 0
        session.say("starting", "Starting up.")
        if page:
            page.start()
            watchers.append(lambda _: page.supervise())
            console.show_links(page.links)
            page.open_browser()
        if gatherer is None and config.labeler == "synthetic":
            gatherer = _teacher(config, db)

        from rlhp.learning import loop, sources  # torch takes seconds to load, so the quick refusals came first

        def more_to_do() -> bool:
            return session.steps < session.config.steps or sources.labels_wait(session, asking=True)

        make_source = functools.partial(_source, session, found, gatherer, lessons)
        while loop.train(session, recipe, found, make_source, callback=callback) and page:
            if not _linger(session, more_to_do, stay=console.stay):
                break
    return Run(folder.path)


def _source(
    session: Session, found: Survey, gatherer: Gatherer | None, lessons: Lessons | None, agent: Any, saved: Any
) -> Any:
    from rlhp.imitation import cloning, gail, head_start, true_reward
    from rlhp.learning import sources

    config = session.config
    if config.algorithm == "expert":
        return true_reward.TrueReward(agent, config, found)
    if lessons is None:
        return sources.Preferences(session, agent, found, saved, gatherer)
    shown = to_learn_from(lessons.shown, found)
    if config.algorithm == "bc":
        return cloning.Cloning(agent, shown, seed=config.seed)
    if config.algorithm == "gail":
        return gail.Discriminator(agent, config, found, shown)
    return head_start.HeadStart(session, agent, found, saved, gatherer, demonstrations=shown, expert=lessons.expert)


def _renderer(folder: RunFolder, config: Config, recipe: Recipe, found: Survey) -> Renderer:
    trial = folder.logs / f"{files.PARTIAL}{os.getpid()}-trial.mp4"
    lengths = clip_steps(config, found), found.episode_steps
    job = Job(recipe, config.video, *lengths, trial, folder, live=not found.replays, load_actor=_load_actor)
    return Renderer(job, log_file=folder.logs / "renderer.log")


def _teacher(config: Config, db: Database) -> Gatherer:
    """Seeded by its place in the run too, so that a resumed teacher does not repeat its mistakes."""
    seed = config.seed + (sum(labels.totals(db)) << 32)
    return SyntheticGatherer(config.teacher.kind, rate=config.teacher.rate, seed=seed)


def _load_actor(checkpoint: Any) -> Any:
    from rlhp.learning.checkpoints import Checkpoint

    policy = Checkpoint.read(checkpoint).policy()
    return lambda observation: policy.predict(observation)[0]


def _linger(session: Session, more_to_do: Callable[[], bool], *, stay: bool) -> bool:
    """Keep the page up after the run has finished. True if labels or budgets have changed meanwhile."""
    leave_at = time.monotonic() + PARTING_SECONDS
    message = f"{session.message} The page stays open until you press Ctrl-C." if stay else session.message
    with contextlib.suppress(Quit):
        while stay or time.monotonic() < leave_at:
            session.attend()
            if more_to_do():
                return True
            session.say("finished", message)
            time.sleep(0.25)
    return False
