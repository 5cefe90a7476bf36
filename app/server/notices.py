"""What the labeling view says while it has no pair to show. All of it is read from the run."""

from dataclasses import dataclass, field
from typing import Literal

from sqlite_utils import Database

from rlhp.app.kinds import offers_of
from rlhp.app.server.places import Access
from rlhp.config.schema import Config
from rlhp.kinds import kind_of
from rlhp.runs.progress import Progress
from rlhp.storage import leases, queries, team
from rlhp.storage.folder import RunFolder
from rlhp.storage.videos import Videos
from rlhp.wording import progress as words


@dataclass(frozen=True)
class Notice:
    view: Literal["waiting", "idle", "finished"]  # only "waiting" ends by itself, so only it has a spinner
    title: str
    text: str
    next_steps: list[tuple[str, str]] = field(default_factory=list)  # each a purpose, and how to go about it


def notice(
    folder: RunFolder, db: Database, config: Config, progress: Progress, *, name: str, tab: str, access: Access
) -> Notice:
    owner = access.role == "owner"
    standing = words.standing(progress) if owner else words.message(progress)
    if progress.state == "finished":
        done = (
            "Every pair has been asked." if progress.activity == "out of pairs" else f"It took {words.spent(progress)}."
        )
        steps = offers_of(db, config).next_steps(folder, config, progress, access.manages) if owner else []
        if owner and (findings := kind_of(db, config).findings(db, config)):
            return Notice(
                "finished", "Finished, but it may not have worked", " ".join(one.text for one in findings), steps
            )
        return Notice("finished", "Finished", f"Thank you. {done}", steps)
    if progress.state == "failed" and owner:
        way = (
            " Once that is mended, press Resume in Manage." if access.manages and not progress.resumes_in_studio else ""
        )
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
    if not kind_of(db, config).asks_people(config):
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
