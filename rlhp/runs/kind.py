"""What a kind of run tells the session, the page and `rlhp status`. None of it may load torch."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

from sqlite_utils import Database

from rlhp.config.derived import asks, label_budget
from rlhp.config.rules import KindName
from rlhp.config.schema import Config
from rlhp.findings import Finding
from rlhp.runs.progress import Progress, WayOn
from rlhp.storage import labels
from rlhp.storage.rounds import Beat


class Kind(ABC):
    name: ClassVar[KindName]

    @abstractmethod
    def resume_arguments(self, run: str, db: Database, config: Config) -> list[str] | None:
        """Of the command that goes on with the run, if one can."""

    def progress(self, db: Database, config: Config, beat: Beat) -> Progress:
        given = labels.totals(db)[0]
        return Progress(beat.activity, beat.number, beat.detail, config.task, given, label_budget(config))

    def at_rest(self, run: str, db: Database, config: Config, last: Progress) -> Progress:
        """Where a run stands while no session is running. `last` is what the last one reported."""
        if last.labels >= last.label_budget:
            return replace(last, activity="finished")
        if last.activity == "out of pairs":
            return last
        return last.stopped(WayOn("command", tuple(self.resume_arguments(run, db, config) or ())))

    def raised_budget(self, db: Database, config: Config, *, more: int) -> dict[str, Any]:
        """The settings that make it go on for so many more labels, or steps if it takes none."""
        return {"labels": max(config.labels, labels.totals(db)[0]) + more}

    def asks_people(self, config: Config) -> bool:
        """Whether its session makes pairs for the page, and so films."""
        return asks(config) and config.labeler == "browser"

    def findings(self, db: Database, config: Config) -> list[Finding]:
        return []

    def agent_is_out_of_date(self, db: Database, config: Config) -> bool:
        return False
