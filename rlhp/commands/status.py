"""`rlhp status`, and `Run.status()`."""

from typing import TypedDict

from sqlite_utils import Database

from rlhp.accuracy import accuracy_of
from rlhp.activities import State
from rlhp.config.schema import env_name
from rlhp.kinds import kind_of, read_progress
from rlhp.storage import episodes, labels, marks, queries, rounds
from rlhp.storage.folder import RunFolder
from rlhp.wording.progress import standing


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
    findings: list[dict[str, str]]


def read_status(folder: RunFolder, db: Database) -> Status:
    config = folder.read_config()
    progress, last, hits = read_progress(folder, db, config), rounds.last_round(db), labels.forecast_hits(db)
    in_steps = progress.unit == "steps"
    return Status(
        state=progress.state,
        message=standing(progress),
        env=env_name(config),
        labels=progress.labels,
        label_budget=progress.label_budget,
        skips=labels.totals(db)[1],
        marks=len(marks.training_ids(db)),
        pending=len(queries.pending(db)),
        automatic_pairs=len(episodes.automatic_pairs(db)),
        steps=progress.steps if in_steps else 0,
        step_budget=progress.step_budget if in_steps else 0,
        episodes=0 if in_steps else progress.step_budget,
        rounds=last.number if last else 0,
        **accuracy_of(hits),
        findings=[one.as_json() for one in kind_of(db, config).findings(db, config)],
    )
