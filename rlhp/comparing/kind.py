"""Where a comparison stands, and how it goes on."""

from dataclasses import replace

from sqlite_utils import Database

from rlhp.comparing.result import result
from rlhp.config.schema import Config
from rlhp.runs.kind import Kind
from rlhp.runs.progress import Progress
from rlhp.storage import comparison
from rlhp.storage.rounds import Beat


class Comparing(Kind):
    name = "comparing"

    def resume_arguments(self, run: str, db: Database, config: Config) -> list[str]:
        return comparison.agents(db).arguments(run)

    def progress(self, db: Database, config: Config, beat: Beat) -> Progress:
        """It is finished as soon as the last answer is in, since nothing is left to work out."""
        found = replace(super().progress(db, config, beat), verdict=result(db).verdict)
        return replace(found, activity="finished") if found.labels >= found.label_budget else found
