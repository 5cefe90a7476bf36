"""`study.pairs`: a fixed table of pairs, which may also hold practice pairs and checks."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from rlhp.config.merging import merge, named_in, updated
from rlhp.config.schema import Config
from rlhp.errors import InputError
from rlhp.exchange import tables
from rlhp.exchange.label_tables import WHOLE, WINDOWS, Loaders, clips_in, whole_number
from rlhp.recordings.readers.dataset_imports import with_file_names
from rlhp.recordings.recorded import Recorded
from rlhp.storage import clips, labels, queries, study_pairs
from rlhp.storage.database import get_meta, set_meta, transaction
from rlhp.storage.folder import RunFolder
from rlhp.storage.study_pairs import StudyPair
from rlhp.types import OTHER_SIDE, Clip

MOST_PAIRS = 20_000
READ = "study table"  # in `meta`


def with_table(folder: RunFolder, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Store the table, if the command names one or config.toml another. The label budget is then what it takes."""
    if not (study := updated(folder.read_config() if folder.exists else Config(), settings).study).pairs:
        return settings
    if not folder.exists:
        raise InputError(
            "study.pairs points into a run's episodes or clips, and a new run has none. Import them first."
        )
    with folder.connect() as db:
        if "study.pairs" in named_in(settings) or get_meta(db, READ) != study.pairs:
            with transaction(db):
                study_pairs.store_table(db, _read(folder, db, Path(study.pairs).expanduser()))
                set_meta(db, READ, study.pairs)
        budget = labels.totals(db)[0] + sum(one.free for one in study_pairs.open_pairs(db, study))
    return merge({"labels": max(budget, 1)}, settings)


def _read(folder: RunFolder, db: Database, path: Path) -> list[StudyPair]:
    recorded, found = Recorded(folder, db), dict[int, StudyPair]()
    names = {key: entry.name for key, entry in recorded.entries.items()}
    episodes = with_file_names(recorded.loaders(db), recorded.datasets, names) if names else {}
    for line, row in tables.read_rows(path, (*WINDOWS, "choice", *WHOLE)):
        try:
            if len(found) >= MOST_PAIRS:
                raise ValueError(f"a study has at most {MOST_PAIRS:,} pairs")
            left, right = _clips(db, row, episodes)
            query = queries.between(db, left, right) or queries.add_query(db, left, right, round_number=0)
            pair = _pair(row, query.id)
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}.") from None
        if pair.answer and query.left_clip != left:
            pair = replace(pair, answer=OTHER_SIDE[pair.answer])
        if found.setdefault(query.id, pair) != pair:
            raise InputError(f"{path}, line {line}: this pair has another use further up. Keep one.")
    if not any(one.use == "fixed" for one in found.values()):
        raise InputError(f"{path} has no pairs to ask, beside any for practice and checks. Add some.")
    return list(found.values())


def _clips(db: Database, row: tables.Row, episodes: Loaders) -> list[int]:
    if "left_episode" in row and not episodes:
        raise ValueError("this run has no recorded episodes. Name its clips, as an export's labels.csv does")
    if "left_episode" in row:
        found = [_stored(db, load()) for load in clips_in(row, episodes)]
    else:
        found = [min(whole_number(row, column), 2**53) for column in WHOLE]
    if unfilmable := [clip for clip in found if not clips.can_be_filmed(db, clip)]:
        raise ValueError(f"the run has no clip {unfilmable[0]} that it can film")
    if found[0] == found[1]:
        raise ValueError("both sides are the same clip")
    return found


def _stored(db: Database, clip: Clip) -> int:
    if not clip.excerpt:
        raise ValueError("that episode has no video")
    return clips.add_excerpt(db, clip)


def _pair(row: tables.Row, query_id: int) -> StudyPair:
    use, said = row.get("use", "").lower(), row.get("choice", "").lower()
    if use in ("", "pair"):
        return StudyPair(query_id, "fixed")
    if use not in ("practice", "check"):
        raise ValueError(f"use is {use[:40]!r}, but must be empty, practice or check")
    allowed = study_pairs.ANSWERS[use]
    if not (answer := next((one for one in allowed if one == said), None)):
        raise ValueError(f"choice is {said[:40]!r}, but must be the right answer: {' or '.join(allowed)}")
    return StudyPair(query_id, "check" if use == "check" else "practice", answer, row.get("explanation", "")[:2000])
