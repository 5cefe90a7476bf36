"""Where a run stands, as the command line, Python and the page all report it."""

import shlex
from typing import TypedDict

from sqlite_utils import Database

from rlhp.accuracy import accuracy_of
from rlhp.config import Config, asks, env_name, label_budget, needs_python
from rlhp.storage import catalog, comparison, episodes, labels, marks, plan, queries, ranking, rounds
from rlhp.storage.folder import RunFolder
from rlhp.types import EPISODES_READ, Progress, State

TO_GO_ON = "To go on, run:"
STOPPING = "Saving, and then it stops."


class Status(TypedDict):
    state: State
    message: str
    env: str | None
    labels: int
    label_budget: int
    skips: int
    marks: int
    pending: int
    automatic_pairs: int
    steps: int
    step_budget: int
    episodes: int
    rounds: int
    accuracy: float | None
    accuracy_count: int
    accuracy_interval: list[float] | None


def finished_message(given: int, steps: int) -> str:
    return "Finished: " + (f"{given:,} label{'s' if given > 1 else ''} and " if given else "") + f"{steps:,} steps."


def ranked_message(given: int) -> str:
    return f"Finished: {given:,} label{'s' if given > 1 else ''}."


def how_to_resume(folder: RunFolder, config: Config) -> str:
    if needs_python(config):
        return "To go on, call rlhp.train on this run again, in Python."
    command = f"rlhp train {shlex.quote(str(folder.path))}"
    return f"{TO_GO_ON} {command}" if config.env else f"To train an agent, run: {command} --env ID"


def read_progress(folder: RunFolder, db: Database, config: Config | None = None) -> Progress:
    config = config or folder.read_config()
    running = folder.has_trainer()  # asked first: a trainer writes its last words before it lets go
    state, message, steps = rounds.last_beat(db)
    given, advice = labels.totals(db)[0], ""
    if running and state not in ("stopped", "failed") and rounds.is_asked_to_stop(db):
        state, message = "stopping", STOPPING
    if contest := comparison.stored(db):
        if given >= config.labels:
            state, message = "finished", ranked_message(given)
        elif not running:
            advice = f"{TO_GO_ON} {contest.command(folder.path)}"
            state, message = (state, message) if state == "failed" else ("stopped", "Nothing is filming pairs.")
        return Progress(state, message, config.task, given, config.labels, 0, 0, advice)
    if size := catalog.size(db, config):
        if not running and given >= config.labels:
            state, message = "finished", ranked_message(given)
        elif not running and message != ranking.EVERY_PAIR_ASKED:
            advice = f"{TO_GO_ON} rlhp label {shlex.quote(str(folder.path))}"
            state, message = (state, message) if state == "failed" else ("stopped", "Nothing is choosing pairs.")
        return Progress(
            state, message, config.task, given, config.labels, min(steps, size), size, advice, EPISODES_READ
        )
    if not running:
        last, work = rounds.last_round(db), plan.outstanding(db, config, asking=asks(config))
        steps, advice = last.steps if last else 0, how_to_resume(folder, config) if work else ""
        if not work:
            state, message = "finished", finished_message(given, steps)
        elif state != "failed":
            state, message = "stopped", "The trainer is not running."
            if work.news:
                message += f" The agent and its reward are out of date: {work.news}."
            elif config.env is None and catalog.has_features(db):
                message = "It has labels on recorded episodes, but not the episodes."
                advice = f"Point it to them with: rlhp import {shlex.quote(str(folder.path))} FOLDER"
            elif config.env is None:
                message = "It has no environment yet, which only an agent needs: rlhp fit learns the reward without."
    return Progress(state, message, config.task, given, label_budget(config), steps, config.steps, advice)


def read_status(folder: RunFolder, db: Database) -> Status:
    config = folder.read_config()
    progress, last, hits = read_progress(folder, db, config), rounds.last_round(db), labels.forecast_hits(db)
    size = catalog.size(db, config)
    return Status(
        state=progress.state,
        message=f"{progress.message} {progress.advice}".strip(),
        env=env_name(config),
        labels=progress.labels,
        label_budget=progress.label_budget,
        skips=labels.totals(db)[1],
        marks=len(marks.training_ids(db)),
        pending=len(queries.pending(db)),
        automatic_pairs=len(episodes.automatic_pairs(db)),
        steps=0 if size else progress.steps,
        step_budget=0 if size else progress.step_budget,
        episodes=size,
        rounds=last.number if last else 0,
        **accuracy_of(hits),
    )
