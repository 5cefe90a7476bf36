"""The ranking of a run's recorded episodes, brought up to date."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.errors import InputError
from rlhp.recordings.command import checked, store_settings
from rlhp.recordings.recorded import Recorded
from rlhp.recordings.standing import is_current, is_settled
from rlhp.storage import labels, ranking
from rlhp.storage.folder import RunFolder
from rlhp.storage.ranking import Ranked, Summary
from rlhp.subprocesses import cores
from rlhp.types import PathLike, Track, untracked

if TYPE_CHECKING:
    from rlhp.recordings.ranker import Ranker

POLL_SECONDS = 0.02


class Scores(TypedDict):
    episodes: list[dict[str, Any]]
    labels: int
    accuracy: float | None
    length_accuracy: float | None
    stability: float | None
    settled: bool


def as_json(summary: Summary, ranked: list[Ranked]) -> Scores:
    return Scores(
        episodes=[{"episode": one.name, "score": one.score, "std": one.std, "steps": one.steps} for one in ranked],
        labels=summary.labels,
        accuracy=summary.accuracy,
        length_accuracy=summary.length_accuracy,
        stability=summary.stability,
        settled=is_settled(summary),
    )


def score(run: PathLike, settings: Mapping[str, Any], *, track: Track = untracked) -> tuple[Summary, list[Ranked]]:
    """It is safe beside a page or a trainer. `settings` are stored."""
    folder = RunFolder.open(run)
    with folder.connect() as db:
        before = folder.read_config()
        config, recorded = checked(folder, db, settings)
        if not labels.totals(db)[0]:
            raise InputError(f"{run} has no labels to rank its episodes by. Give some with: rlhp label {run}")
        store_settings(folder, db, before, config, settings)
        if (stored := ranking.summary(db)) is None or stored.unreadable or not is_current(db, config):
            with fitted(folder, db, config, recorded, track) as ranker:
                ranker.publish()
        summary = ranking.summary(db)
        assert summary
        return summary, ranking.worst_first(db)


@contextlib.contextmanager
def fitted(folder: RunFolder, db: Database, config: Config, recorded: Recorded, track: Track) -> Iterator["Ranker"]:
    from rlhp.recordings.ranker import Ranker
    from rlhp.recordings.reader import Reader

    def read(count: int) -> None:
        while not reader.complete and len(reader.done) <= count:
            time.sleep(POLL_SECONDS)

    with Reader(folder, recorded, config, threads=cores()) as reader:
        for _ in track(map(read, range(len(recorded.entries))), len(recorded.entries), "Reading episodes"):
            pass
        (ranker := Ranker(db, config, recorded, reader)).update()
        if not ranker.can_rank:
            raise InputError(
                "No label is on two episodes that the reward can read. Import their videos again, go back to the "
                "dataset settings that they were read with, or give more labels."
            )
        yield ranker
