"""Where a run of recorded episodes stands, and how it goes on."""

from dataclasses import replace

from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.findings import Finding
from rlhp.runs.kind import Kind
from rlhp.runs.progress import Progress
from rlhp.storage import catalog, queries, ranking
from rlhp.storage.rounds import Beat

ENOUGH = 40  # labels, by which a pattern has usually shown
TIES = Finding(
    "ties",
    "Nearly every pair is a tie, so there is little to rank by.",
    "Say in the instructions what decides a close pair.",
)
NO_PATTERN = Finding(
    "no_pattern",
    "The answers show no pattern in what the reward reads.",
    "Give more of them, check the doubtful ones in Review, or give it more to read, with dataset.inputs, "
    "dataset.encoder or reward.terms.",
)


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

    def findings(self, db: Database, config: Config) -> list[Finding]:
        summary = ranking.summary(db)
        if not (summary and (found := summary.confidence) and found.pattern == "none" and summary.labels >= ENOUGH):
            return []
        return [TIES if found.decisive < summary.labels / 4 else NO_PATTERN]

    def asks_people(self, config: Config) -> bool:
        """`rlhp label` does, whoever answered before."""
        return True
