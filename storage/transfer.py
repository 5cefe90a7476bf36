"""Labels on their way between runs and files. A history is known by its content: two clips and a labeler."""

import functools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from sqlite_utils import Database

from rlhp.storage import clips, history, marks, queries
from rlhp.storage.catalog import DatasetChange
from rlhp.storage.database import rows, scalar, write_in_turns
from rlhp.storage.history import SAME_MOMENT, Decision, Label
from rlhp.storage.marks import Mark
from rlhp.types import Clip

# A table's row is one label, perhaps with no time of its own. A run or an export gives whole histories.
Origin: TypeAlias = Literal["row", "undated row", "history"]


@dataclass(frozen=True)
class Given:
    left: Callable[[], Clip]  # it is loaded only when it is stored
    right: Callable[[], Clip]
    labels: tuple[Label, ...]
    origin: Origin


@dataclass(frozen=True)
class StoredAnswer:
    """A `Given` whose clips the run has."""

    digests: tuple[str, str]
    labels: tuple[Label, ...]
    origin: Origin


@dataclass(frozen=True)
class Marked:
    clip: Callable[[], Clip]
    mark: Mark


@dataclass
class Tally:
    episodes: int = 0
    labels: int = 0
    marks: int = 0  # added, retracted or restored
    verdicts: int = 0
    known: int = 0  # were there already
    changed: int = 0  # of `labels`: took the place of the same labeler's other answer
    retracted: int = 0  # here, since they are in the source
    held: int = 0  # differ from what was answered or decided in this run, which stands
    terms: list[str] = field(default_factory=list)
    datasets: list[DatasetChange] = field(default_factory=list)


def label_rows(db: Database) -> list[dict[str, Any]]:
    """Every live label, skips included."""
    sql = """SELECT labels.id AS label_id, query_id, left_clip, right_clip, choice,
                    CASE choice WHEN 'left' THEN 1.0 WHEN 'right' THEN 0.0 WHEN 'tie' THEN 0.5 END AS p_left,
                    labeler, created_at, seconds, excluded, corrects, swapped
             FROM labels JOIN queries ON queries.id = query_id JOIN labelers ON name = labeler
             WHERE retracted_at IS NULL ORDER BY labels.id"""
    return rows(db, sql)


def histories(db: Database) -> Iterator[tuple[queries.Query, tuple[Label, ...]]]:
    for query_id, subject in history.every(db):
        query = queries.get_query(db, query_id)
        assert query
        yield query, tuple(history.read(db, query_id, subject))


def everything_given(db: Database) -> Iterator[Given]:
    for query, labels in histories(db):
        left, right = (functools.partial(clips.load_whole, db, clip) for clip in query.clips)
        yield Given(left, right, labels, "history")


def everything_marked(db: Database) -> list[Marked]:
    return [Marked(functools.partial(clips.load_whole, db, mark.clip), mark) for mark in marks.every(db)]


def add_marks(db: Database, marked: Iterable[Marked], tally: Tally) -> None:
    for one in marked:
        if clips.with_digest(db, digest := clips.known_as(db, clips.digest(clip := one.clip()))) is None:
            clips.add_many(db, [clip])
        tally.marks += marks.merge(db, one.mark, digest)


def store_clips(db: Database, given: Iterable[Given]) -> list[StoredAnswer]:
    """The slow part of an import. A clip means nothing to the run until a query names it."""
    answers, seen = [], set()

    def missing() -> Iterator[Clip]:
        for one in given:
            pair = one.left(), one.right()
            digests = clips.known_as(db, clips.digest(pair[0])), clips.known_as(db, clips.digest(pair[1]))
            answers.append(StoredAnswer(digests, one.labels, one.origin))
            for digest, clip in zip(digests, pair, strict=True):
                if digest not in seen and clips.with_digest(db, digest) is None:
                    seen.add(digest)
                    yield clip

    clips.add_many(db, missing())
    return answers


def add_labels(db: Database, answers: Sequence[StoredAnswer], tally: Tally) -> None:
    """Merge each into the history that it continues, or start one. Doing so twice adds nothing."""
    continues = _match(db, answers)

    def merge(index: int) -> None:
        _merge(db, continues.get(index) or _unanswered_query(db, answers[index]), answers[index], tally)

    write_in_turns(db, range(len(answers)), merge)


_SAME_PAIR = """FROM clips first JOIN queries ON left_clip = first.id JOIN clips second ON right_clip = second.id
                WHERE first.digest = ?1 AND second.digest = ?2"""
_ANSWERED = "EXISTS (SELECT 1 FROM labels WHERE query_id = queries.id AND coalesce(corrects, labeler) = ?3)"


def _same_moment(first: Label, second: Label) -> bool:
    return abs(first.created_at - second.created_at) < SAME_MOMENT


def _same_answer(first: Label, second: Label) -> bool:
    return (first.labeler, first.corrects, first.choice) == (second.labeler, second.corrects, second.choice)


def _same_label(first: Label, second: Label) -> bool:
    return _same_answer(first, second) and _same_moment(first, second)


def _match(db: Database, answers: Sequence[StoredAnswer]) -> dict[int, int]:
    """The query whose history each answer continues. A labeler may have had one pair several times, so the closest
    matches are made first, and no history is taken twice."""
    groups, found = defaultdict(list), {}
    for index, answer in enumerate(answers):
        groups[(*answer.digests, answer.labels[0].subject)].append(index)
    closeness: list[Callable[[Label, Label], bool]] = [_same_label, _same_moment, _same_answer, lambda *_: True]
    for key, indices in groups.items():
        answered = db.execute(f"SELECT queries.id {_SAME_PAIR} AND {_ANSWERED} ORDER BY 1", key).fetchall()
        free = {query: history.read(db, query, key[2]) for (query,) in answered}
        for alike in closeness:
            for index in indices:
                theirs = () if index in found else answers[index].labels
                fits = (query for one in theirs for query, ours in free.items() if any(alike(one, our) for our in ours))
                if query := next(fits, None):
                    found[index] = query
                    del free[query]
    return found


def _unanswered_query(db: Database, answer: StoredAnswer) -> int:
    """A new one is wanted by nobody: there may be no way to film it."""
    sql = f"SELECT min(queries.id) {_SAME_PAIR} AND NOT {_ANSWERED}"
    if query := scalar(db, sql, [*answer.digests, answer.labels[0].subject]):
        return int(query)
    left, right = (clips.with_digest(db, digest) for digest in answer.digests)
    assert left and right
    return queries.add_query(db, left, right, round_number=None, wanted=0).id


def _merge(db: Database, query: int, answer: StoredAnswer, tally: Tally) -> None:
    subject = answer.labels[0].subject
    ours = history.read(db, query, subject)
    if answer.origin == "history":
        _merge_history(db, query, ours, answer.labels)
    else:
        _merge_row(db, query, ours, answer.labels[0], dated=answer.origin == "row")
    before, wanted, after = (
        one and one.choice
        for one in (history.live(ours), history.live(answer.labels), history.settle(db, query, subject))
    )
    if after != before:
        tally.labels += after is not None
        tally.changed += None not in (before, after)
        tally.retracted += after is None
    elif after != wanted:
        tally.held += 1
    else:
        tally.known += after is not None


def _merge_history(db: Database, query: int, ours: list[Label], theirs: Sequence[Label]) -> None:
    for label in theirs:
        known = next((one for one in ours if _same_label(one, label)), None)
        label_id = known.id if known else history.add(db, query, replace(label, imported=True))
        for decision in label.decisions:
            if not known or decision not in known.decisions:
                history.decide(db, label_id, decision)


def _merge_row(db: Database, query: int, ours: list[Label], row: Label, *, dated: bool) -> None:
    """A later answer stands. Where times do not tell, a corrected table overrules an earlier import, but not what
    someone answered or decided in this run: it is then kept as a retracted label, which Review can restore."""
    standing = history.live(ours)
    if standing and _same_answer(standing, row):
        return
    row = row if dated else replace(row, created_at=time.time(), dated=False)
    later = dated and all(row.created_at > one.created_at + SAME_MOMENT for one in ours if one.dated)
    earlier = dated and standing is not None and standing.dated and row.created_at < standing.created_at - SAME_MOMENT
    all_imported = all(one.imported for one in ours)
    known = next((one for one in ours if _same_answer(one, row)), None)
    if known and not (later and standing and standing.dated):
        undecided = all(made.by is None for one in ours for made in one.decisions)
        if standing and all_imported and undecided and not earlier:
            history.decide(db, known.id, Decision(True, None, history.next_moment(ours)))
        return
    label_id = history.add(db, query, replace(row, imported=True))
    if ours:
        taken = later or (all_imported and not earlier)
        history.decide(db, label_id, Decision(taken, None, history.next_moment([*ours, row])))
