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

from rlhp.api.demonstrations import Lessons, gather_lessons
from rlhp.api.places import PathLike
from rlhp.api.runs import Run, ShowLinks
from rlhp.app.launch import Page, PageOptions
from rlhp.config import Config, asks, env_name, updated
from rlhp.envs import spaces
from rlhp.envs.display import surveyed
from rlhp.envs.recipe import Recipe
from rlhp.envs.survey import Survey, clip_steps, resolve
from rlhp.errors import InputError
from rlhp.exchange.demonstrations import to_learn_from
from rlhp.exchange.importing import agree
from rlhp.filming.renderer import Renderer
from rlhp.filming.worker import Job
from rlhp.learning.session import Session
from rlhp.learning.teachers import SyntheticGatherer
from rlhp.storage import environment, episodes, files, labels, rounds
from rlhp.storage.database import require_sound, set_meta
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
    return run_trainer(run, _given(config), Console(), gatherer=gatherer, callback=callback, trust=trust)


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
    return run_trainer(run, for_imitation(run, _given(config) | flags), Console(), callback=callback, trust=trust)


def _given(config: Config | None) -> dict[str, Any]:
    if config is not None and not isinstance(config, Config):
        raise InputError(f"config is a {type(config).__name__}. Pass one such as rlhp.Config(env='Pendulum-v1').")
    return config.model_dump(exclude_unset=True) if config else {}


def for_imitation(run: PathLike, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    folder = RunFolder.at(run)
    if (settings.get("algorithm") or (folder.exists and folder.read_config().algorithm)) not in ("bc", "gail"):
        raise InputError("Say how to imitate, with --algorithm bc or --algorithm gail (in Python, algorithm=).")
    return settings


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
        _require_usable(config, gatherer, callback)
        recipe = Recipe.of(config)
        in_browser = gatherer is None and asks(config) and config.labeler == "browser"
        page = stack.enter_context(Page(folder, console.page)) if in_browser else None
        found = stack.enter_context(surveyed(recipe))
        config = resolve(config, found)
        asking = gatherer is not None or asks(config)
        both = _require_compatible(folder, config, found, asking=asking)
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


def _require_usable(config: Config, gatherer: Gatherer | None, callback: Any) -> None:
    """Refuse what the algorithm would silently ignore."""
    algorithm, has_lessons = config.algorithm, bool(config.demos or config.expert)
    if algorithm in ("bc", "gail") and not has_lessons:
        raise InputError("There is nothing to imitate. Name the demonstrations with: --demos FILE")
    if algorithm == "expert" and has_lessons:
        raise InputError("An expert learns from the environment's reward alone. Leave out `demos` and `expert`.")
    if algorithm == "bc" and callback:
        raise InputError("BC takes no steps in the environment, so a callback would never fire. Leave it out.")
    if algorithm != "preferences" and gatherer is not None:
        raise InputError(f"This run's algorithm is {algorithm}, which asks for no labels. Leave the gatherer out.")


def _require_compatible(folder: RunFolder, config: Config, found: Survey, *, asking: bool) -> environment.Spaces:
    """Refuse what would not fit the labels and the agent that the run already has. Returns the run's spaces."""
    given, trained, stored = 0, False, None
    if folder.exists:
        with folder.connect() as db:
            require_sound(db, folder.database)
            given, trained = len(labels.training_set(db)), rounds.last_round(db) is not None
            stored = environment.stored_spaces(db)
    both = agree(stored, environment.Spaces(list(map(spaces.to_json, found.spaces))), name=str(env_name(config)))
    if config.algorithm == "preferences" and not (asking or given or config.demos or config.expert):
        raise InputError(
            f"{folder.path} has no labels to train from. Give some with --labeler browser, or use rlhp import."
        )
    if asking and not trained and given >= config.labels:
        log.warning(
            "The run's %d labels already fill its budget, so none will be asked. Raise it with --labels.", given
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
    return both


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
