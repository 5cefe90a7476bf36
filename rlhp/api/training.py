"""Start or resume a run: check everything, bring up the renderer and the page, and train."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlite_utils import Database

from rlhp.api.runs import PathLike, Run, ShowLinks
from rlhp.app.launch import Page, PageOptions
from rlhp.config import Config, updated
from rlhp.envs import spaces
from rlhp.envs.display import surveyed
from rlhp.envs.recipe import Recipe
from rlhp.envs.survey import Survey, clip_steps, resolve
from rlhp.errors import InputError
from rlhp.filming.renderer import Renderer
from rlhp.filming.worker import Job
from rlhp.learning.session import Session
from rlhp.learning.teachers import SyntheticGatherer
from rlhp.storage import environment, labels, rounds
from rlhp.storage.database import set_meta
from rlhp.storage.folder import RunFolder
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
    run: PathLike, config: Config | None = None, *, gatherer: Gatherer | None = None, callback: Any = None
) -> Run:
    """Start a run, or resume it, and train until its budgets are spent.

    Args:
        run: The run's folder.
        config: Its settings. On resuming, those that you leave out keep their stored values.
        gatherer: Answers each pair: any function `(left: Clip, right: Clip) -> Choice`. Give it a true
            `needs_video` attribute to have the clips filmed, and a `name` to store with its labels.
            By default, `config.labeler` says who answers.
        callback: A Stable-Baselines3 callback, or a list of them. Returning False stops the run.
    """
    if config is not None and not isinstance(config, Config):
        raise InputError(f"config is a {type(config).__name__}. Pass one such as rlhp.Config(env='Pendulum-v1').")
    if gatherer is not None and (not callable(gatherer) or isinstance(gatherer, type)):
        raise InputError(f"gatherer is {gatherer!r}. Pass a function (left, right), or rlhp.NotebookGatherer().")
    settings = config.model_dump(exclude_unset=True) if config else {}
    return run_trainer(run, settings, Console(), gatherer=gatherer, callback=callback)


def run_trainer(
    path: PathLike,
    settings: Mapping[str, Any],
    console: Console,
    *,
    gatherer: Gatherer | None = None,
    callback: Any = None,
) -> Run:
    folder = RunFolder.at(path)
    with contextlib.ExitStack() as stack:
        stack.enter_context(folder.claimed())
        config = updated(folder.read_config() if folder.exists else Config(), settings)
        recipe = Recipe.of(config)
        in_browser = gatherer is None and config.asks and config.labeler == "browser"
        page = stack.enter_context(Page(folder, console.page)) if in_browser else None
        found = stack.enter_context(surveyed(recipe))
        config = resolve(config, found)
        _require_compatible(folder, config, found, asking=gatherer is not None or config.labeler != "none")
        renderer = None
        if in_browser or getattr(gatherer, "needs_video", False):
            job = Job(
                recipe,
                config.video,
                clip_steps(config, found),
                found.episode_steps,
                folder,
                live=not found.replays,
                load_actor=_load_actor,
            )
            renderer = stack.enter_context(Renderer(job, log_file=folder.logs / "renderer.log"))

        # Every check has passed: only now is anything written.
        folder.create(config)
        db = stack.enter_context(folder.connect())
        environment.store_spaces(db, [spaces.to_json(space) for space in found.spaces])
        set_meta(db, "paused", False)
        watchers = [console.show_progress, getattr(gatherer, "watch", lambda _: None)]
        session = Session(folder, db, config, renderer, watchers, console.stop)
        session.say("starting", "Starting up.")
        if page:
            page.start()
            watchers.append(lambda _: page.supervise())
            console.show_links(page.links)
            page.open_browser()
        if gatherer is None and config.labeler == "synthetic":
            gatherer = _teacher(config, db)

        # Torch takes seconds to load, so every quick refusal has come first.
        from rlhp.learning import loop, sources

        def make_source(agent: Any, saved: Any) -> sources.Source:
            if config.algorithm == "expert":
                return sources.TrueReward(agent)
            return sources.Preferences(session, agent, found, saved, gatherer)

        def more_to_do() -> bool:
            return session.steps < session.config.steps or sources.labels_wait(session, asking=True)

        while loop.train(session, recipe, found, make_source, callback=callback) and page:
            if not _linger(session, more_to_do, stay=console.stay):
                break
    return Run(folder.path)


def _require_compatible(folder: RunFolder, config: Config, found: Survey, *, asking: bool) -> None:
    """Refuse what would not fit the labels and the agent that the run already has."""
    given, trained = 0, False
    if folder.exists:
        with folder.connect() as db:
            given, trained = len(labels.training_set(db)), rounds.last_round(db) is not None
            if stored := environment.stored_spaces(db):
                old = spaces.from_json(stored[0]), spaces.from_json(stored[1])
                spaces.require_same(old, found.spaces, owner="This run", name=str(config.env_name))
    if config.algorithm == "preferences" and not asking and not given:
        raise InputError(
            f"{folder.path} has no labels to train from. Give some with --labeler browser, or use rlhp import."
        )
    if trained:
        before = folder.read_config()
        for key, old_value, value in (
            ("algorithm", before.algorithm, config.algorithm),
            ("seed", before.seed, config.seed),
            ("ppo.net_arch", before.ppo.net_arch, config.ppo.net_arch),
        ):
            if value != old_value:
                raise InputError(
                    f"This run's agent was trained with {key} = {old_value}, so it cannot go on with {value}. "
                    f"For a new agent from the same labels, first run: rlhp import NEW_RUN {folder.path}"
                )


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
