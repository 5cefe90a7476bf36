"""Where a run that trains an agent stands, and how it goes on."""

from dataclasses import replace
from typing import Any

from sqlite_utils import Database

from rlhp.config.derived import asks, needs_python
from rlhp.config.rules import traits
from rlhp.config.schema import Config
from rlhp.findings import Finding
from rlhp.runs.kind import Kind
from rlhp.runs.progress import Progress, WayOn
from rlhp.storage import features, rounds
from rlhp.storage.rounds import Beat
from rlhp.teaching import plan
from rlhp.teaching.findings import findings_of


class Teaching(Kind):
    name = "teaching"

    def resume_arguments(self, run: str, db: Database, config: Config) -> list[str] | None:
        return None if needs_python(config) or config.env is None else ["train", run]

    def progress(self, db: Database, config: Config, beat: Beat) -> Progress:
        return replace(super().progress(db, config, beat), steps=beat.steps, step_budget=config.steps, unit="steps")

    def at_rest(self, run: str, db: Database, config: Config, last: Progress) -> Progress:
        saved, work = rounds.last_round(db), plan.outstanding(db, config, asking=asks(config))
        last = replace(last, steps=saved.steps if saved else 0)
        if not work:
            return replace(last, activity="finished")
        if config.env is None and features.any_stored(db):
            return last.stopped(WayOn("import", ("import", run, "FOLDER")), "no episodes")
        if config.env is None:
            return last.stopped(WayOn("add an environment", ("train", run, "--env", "ID")), "no environment")
        way_on = WayOn("python") if needs_python(config) else WayOn("command", ("train", run))
        return last.stopped(way_on, "out of date", work.changes) if work.changes else last.stopped(way_on)

    def raised_budget(self, db: Database, config: Config, *, more: int) -> dict[str, Any]:
        """Further labels are asked in the page, whoever gave those so far."""
        if not traits(config).takes_labels:
            return {"steps": config.steps + more}
        people = {} if config.labeler == "browser" else {"labeler": "browser"}
        return super().raised_budget(db, config, more=more) | people

    def findings(self, db: Database, config: Config) -> list[Finding]:
        return findings_of(db, config) if traits(config).takes_labels else []

    def agent_is_out_of_date(self, db: Database, config: Config) -> bool:
        return bool(plan.outstanding(db, config, asking=False).changes)
