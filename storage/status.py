"""Where a run stands, as the command line, Python and the page all report it."""

from typing import TypedDict

from sqlite_utils import Database

from rlhp.config import Config, asks, env_name, label_budget
from rlhp.storage import episodes, labels, queries, rounds
from rlhp.storage.folder import RunFolder
from rlhp.types import Progress, State


class Status(TypedDict):
    state: State
    message: str
    env: str | None
    labels: int
    label_budget: int
    skips: int
    pending: int
    automatic_pairs: int
    steps: int
    step_budget: int
    rounds: int
    accuracy: float | None


def read_progress(folder: RunFolder, db: Database, config: Config | None = None) -> Progress:
    config = config or folder.read_config()
    running = folder.has_trainer()  # asked first: a trainer writes its last words before it lets go
    state, message, steps = rounds.last_beat(db)
    given, _ = labels.totals(db)
    if not running:
        last = rounds.last_round(db)
        steps = last.steps if last else 0
        more_to_do = steps < config.steps or (asks(config) and given < config.labels)
        if state != "failed" and (state != "finished" or more_to_do):
            state, message = "stopped", "The trainer is not running. `rlhp train` on this run resumes it."
        if config.env is None:
            message = "It has no environment yet. `rlhp fit` needs none; `rlhp train` needs --env."
    return Progress(state, message, config.task, given, label_budget(config), steps, config.steps)


def read_status(folder: RunFolder, db: Database) -> Status:
    config = folder.read_config()
    progress, last, hits = read_progress(folder, db, config), rounds.last_round(db), labels.forecast_hits(db)
    return Status(
        state=progress.state,
        message=progress.message,
        env=env_name(config),
        labels=progress.labels,
        label_budget=progress.label_budget,
        skips=labels.totals(db)[1],
        pending=len(queries.pending(db)),
        automatic_pairs=len(episodes.automatic_pairs(db)),
        steps=progress.steps,
        step_budget=progress.step_budget,
        rounds=last.number if last else 0,
        accuracy=sum(hits) / len(hits) if hits else None,
    )
