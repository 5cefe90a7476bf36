"""Where a run of recorded episodes stands, and how it goes on."""

from dataclasses import replace

from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.runs.kind import Kind
from rlhp.runs.progress import Progress
from rlhp.storage import catalog, queries
from rlhp.storage.rounds import Beat


class Recordings(Kind):
    name = "recordings"

    def resume_arguments(self, run: str, db: Database, config: Config) -> list[str]:
        return ["label", run]

    def progress(self, db: Database, config: Config, beat: Beat) -> Progress:
        found, size = super().progress(db, config, beat), catalog.size(db)
        return replace(found, steps=min(beat.steps, size), step_budget=size, unit="episodes read")

    def at_rest(self, run: str, db: Database, config: Config, last: Progress) -> Progress:
        """A label that has been taken back leaves its pair to be asked again."""
        reopened = last.activity == "out of pairs" and bool(queries.pending(db))
        return super().at_rest(run, db, config, replace(last, activity="stopped") if reopened else last)

    def asks_people(self, config: Config) -> bool:
        """`rlhp label` does, whoever answered before."""
        return True
