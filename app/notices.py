"""What the labeling view says while it has no pair to show. All of it is read from the run."""

import shlex
from dataclasses import dataclass, field
from typing import Literal

from sqlite_utils import Database

from rlhp.app.places import RESUMABLE, Access
from rlhp.config import Config, asks, env_name, is_python_object, traits
from rlhp.storage import leases, queries, ranking, team
from rlhp.storage.folder import RunFolder
from rlhp.storage.kinds import Kind, kind_of
from rlhp.storage.videos import Videos
from rlhp.types import Progress


@dataclass(frozen=True)
class Notice:
    view: Literal["waiting", "idle", "finished"]  # only "waiting" ends by itself, so only it has a spinner
    title: str
    text: str
    next_steps: list[tuple[str, str]] = field(default_factory=list)  # each a purpose, and how to go about it


def notice(
    folder: RunFolder, db: Database, config: Config, progress: Progress, *, name: str, tab: str, access: Access
) -> Notice:
    standing, owner = f"{progress.message} {progress.advice}".strip(), access.role == "owner"
    kind = kind_of(db, config)
    if progress.state == "finished":
        done = f"It took {progress.message.removeprefix('Finished: ')}"
        done = "Every pair has been asked." if progress.message == ranking.EVERY_PAIR_ASKED else done
        steps = _next_steps(folder, config, progress, kind, managed=access.manages) if owner else []
        return Notice("finished", "Finished", f"Thank you. {done}", steps)
    if progress.state == "failed" and owner:
        way = " Once that is mended, press Resume in Manage." if access.manages and RESUMABLE not in standing else ""
        return Notice("idle", "The trainer has failed", standing + way)
    if team.is_excluded(db, name):
        way = "The Team view can put you back." if owner else "The run's owner can put you back."
        return Notice("idle", "You are left out of training", f"Your answers do not count, so you get no pairs. {way}")
    if progress.label_budget and progress.labels >= progress.label_budget:
        return Notice("finished", "All labels are in", f"Thank you. {standing}")
    unfilmed = _being_filmed(folder, db)
    if leases.held_elsewhere(db, tab) >= progress.label_budget - progress.labels > 0:
        text = "They come here if that tab is closed or left alone."
        return Notice("idle", "The last pairs are open in another tab", text)
    if unfilmed and progress.state != "failed":
        return Notice("waiting", "Waiting for the next pair", "It is being filmed.")
    if progress.state in ("stopped", "failed", "paused"):
        elsewhere = "The pairs that are left are open in another tab. " if leases.held_elsewhere(db, tab) else ""
        return Notice("idle", "No pairs for now", elsewhere + standing)
    if kind != "recordings" and (not asks(config) or config.labeler != "browser"):
        return Notice("idle", "This run takes no labels from the page", standing)
    if progress.state == "waiting" and leases.held_elsewhere(db, tab):
        return Notice(
            "waiting", "Waiting for the next pair", "The trainer is waiting for pairs that another tab has open."
        )
    return Notice("waiting", "Waiting for the next pair", standing)


def _being_filmed(folder: RunFolder, db: Database) -> bool:
    videos = Videos(folder)
    return any(
        not all(map(videos.is_filmed, query.clips)) and not any(map(videos.failure, query.clips))
        for query in queries.pending(db)
    )


def _next_steps(
    folder: RunFolder, config: Config, progress: Progress, kind: Kind, *, managed: bool
) -> list[tuple[str, str]]:
    if kind == "comparison":
        return [("See how the agents compare", "Open Result, above.")]
    if kind == "recordings":
        steps = _after_ranking(folder, config, progress)
        return [steps[0], ("Download the scores, or give more labels", "Open Manage, above.")] if managed else steps
    if managed:
        return [("Download it, teach it more, branch it or compare it", "Open Manage, above.")]
    return _after_training(folder, config)


def _after_ranking(folder: RunFolder, config: Config, progress: Progress) -> list[tuple[str, str]]:
    run = shlex.quote(str(folder.path))
    more = (
        "In Ranking, raise the label budget."
        if folder.has_trainer()
        else f"rlhp label {run} --labels {2 * config.labels}"
    )
    steps = [
        ("See the episodes, worst first", "Open Ranking, above."),
        ("Keep the scores and the labels", f"rlhp export {run} DIR"),
    ]
    return steps if progress.labels < progress.label_budget else [*steps, ("Give more labels", more)]


def _after_training(folder: RunFolder, config: Config) -> list[tuple[str, str]]:
    run = shlex.quote(str(folder.path))
    more = f"--labels {2 * config.labels}" if traits(config).takes_labels else f"--steps {2 * config.steps}"
    if traits(config).takes_labels and config.labeler == "none":
        more += " --labeler browser"
    if is_python_object(env_name(config)):
        teach = "Raise the budget in Python, and call rlhp.train again."
    else:
        teach = f"rlhp train {run} {more}"
    steps = [("Keep the agent, the reward and the labels", f"rlhp export {run} DIR")]
    if folder.has_trainer():
        steps.append(("Teach it more, while this page is up", "In Progress, raise the label budget."))
    return [*steps, ("Teach it more, later" if folder.has_trainer() else "Teach it more", teach)]
