"""The ranking of a run's recorded episodes, brought up to date."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from sqlite_utils import Database

from rlhp.config.schema import Config
from rlhp.errors import InputError
from rlhp.recordings import score_files
from rlhp.recordings.command import checked, store_settings
from rlhp.recordings.recorded import Lost, Recorded
from rlhp.recordings.standing import is_current
from rlhp.storage import explanation, labels, ranking, verdicts
from rlhp.storage.folder import RunFolder
from rlhp.storage.ranking import Confidence, Pattern, Ranked, Summary
from rlhp.subprocesses import cores
from rlhp.types import PathLike, Track, untracked

if TYPE_CHECKING:
    from rlhp.recordings.publishing import Publisher

POLL_SECONDS = 0.02
UNKNOWN = Confidence("none", 0, None, 0, None, None, 0, 0, 0, None, False)


class Scores(TypedDict):
    episodes: list[dict[str, Any]]
    labels: int
    accuracy: float | None
    accuracy_count: int
    accuracy_interval: list[float] | None
    length_accuracy: float | None
    stability: float | None
    pattern: Pattern
    settled: bool


def as_json(summary: Summary, ranked: list[Ranked]) -> Scores:
    found = summary.confidence or UNKNOWN
    return Scores(
        episodes=list(map(score_files.row_of, ranked)),
        labels=summary.labels,
        accuracy=found.accuracy,
        accuracy_count=found.accuracy_count,
        accuracy_interval=found.accuracy_interval,
        length_accuracy=found.length_accuracy,
        stability=found.stability,
        pattern=found.pattern,
        settled=found.settled,
    )


def has_answers(db: Database) -> bool:
    return bool(labels.totals(db)[0] or verdicts.standing(db))


def score(run: PathLike, settings: Mapping[str, Any], *, track: Track = untracked) -> tuple[Summary, list[Ranked]]:
    """It is safe beside a page or a trainer. `settings` are stored."""
    folder = RunFolder.open(run)
    with folder.connect() as db:
        before = folder.read_config()
        config, recorded = checked(folder, db, settings)
        if not has_answers(db):
            raise InputError(f"{run} has no labels to rank its episodes by. Give some with: rlhp label {run}")
        store_settings(folder, db, before, config, settings)
        stored, current = ranking.summary(db), is_current(db, config)
        if not (stored and current) or stored.unreadable or not (stored.confidence and explanation.stored(db)):
            with contextlib.suppress(*[Lost] * current), fitted(folder, db, config, recorded, track) as publisher:
                publisher.publish()
        summary = ranking.summary(db)
        assert summary
        return summary, ranking.worst_first(db)


@contextlib.contextmanager
def fitted(folder: RunFolder, db: Database, config: Config, recorded: Recorded, track: Track) -> Iterator["Publisher"]:
    from rlhp.recordings.publishing import Publisher
    from rlhp.recordings.reader import Reader

    def read(count: int) -> None:
        while not reader.complete and len(reader.done) <= count:
            time.sleep(POLL_SECONDS)

    with Reader(folder, recorded, config, threads=cores()) as reader:
        for _ in track(map(read, range(len(recorded.entries))), len(recorded.entries), "Reading episodes"):
            pass
        fit = (publisher := Publisher(db, config, recorded, reader)).ranker.update()
        if not (fit and (fit.given or fit.said) and publisher.ranker.tasks()):
            raise InputError(
                "No label is on two episodes that the reward can read. Import their videos again, go back to the "
                "dataset settings that they were read with, or give more labels."
            )
        yield publisher
