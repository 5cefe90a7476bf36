"""What must survive a push, a pull or a restore: every label, mark, verdict and decision, and a study's records."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Iterator
from typing import Any

from sqlite_utils import Database

from rlhp.storage import clips, history, marks, participants, team, transfer, verdicts
from rlhp.storage.database import insert, rows, scalar, transaction
from rlhp.storage.history import Decision

# Each refers only to those before it.
TABLES = (
    "labelers",
    "browsers",
    "clips",
    "queries",
    "sides",
    "labels",
    "decisions",
    "actions",
    "marks",
    "mark_decisions",
    "verdicts",
    "study_events",
    "study_pairs",
    "responses",
)
MISSES_IN_A_ROW = 1000


def version(db: Database) -> tuple[int | None, ...]:
    """Changes whenever the ledger does."""
    tables = "labels", "decisions", "marks", "mark_decisions", "verdicts", "study_events", "responses"
    newest = (f"(SELECT max(id) FROM {table})" for table in tables)
    failures = (
        "(SELECT sum(id) FROM responses WHERE use = 'check' AND choice != expected)"  # the owner can forgive them
    )
    return db.execute(f"SELECT {', '.join(newest)}, {failures}").fetchall()[0]


def _fingerprint(*content: Any) -> str:
    """Of content, not of an id, so that an entry keeps it when it is imported into another copy."""
    return hashlib.blake2b(repr(list(content)).encode(), digest_size=8).hexdigest()


def _of_labels(db: Database) -> dict[int, str]:
    sql = """SELECT labels.id, (SELECT digest FROM clips WHERE id = left_clip),
                    (SELECT digest FROM clips WHERE id = right_clip), labeler, choice, created_at
             FROM labels JOIN queries ON queries.id = query_id ORDER BY labels.id"""
    return {label_id: _fingerprint(*content) for label_id, *content in db.execute(sql).fetchall()}


def _of_marks(db: Database) -> dict[int, str]:
    sql = """SELECT marks.id, digest, start, stop, good, labeler, created_at
             FROM marks JOIN clips ON clips.id = clip ORDER BY marks.id"""
    return {mark_id: _fingerprint(*content) for mark_id, *content in db.execute(sql).fetchall()}


def _of_verdicts(db: Database) -> list[str]:
    return [_fingerprint(*vars(one).values()) for one in verdicts.every(db)]


def given(db: Database) -> set[str]:
    """The fingerprints of the labels, the marks and the verdicts."""
    return {*_of_labels(db).values(), *_of_marks(db).values(), *_of_verdicts(db)}


def fingerprints(db: Database) -> list[str]:
    """One for each entry. Remote copies store these, so they can never change."""
    labels, marked = _of_labels(db), _of_marks(db)
    made = db.execute("SELECT label_id, labeler, keeps, by, at FROM decisions ORDER BY id").fetchall()
    on_labels = (
        f"-{labels[label]}" if label and not keeps and by is None else _fingerprint(labels.get(label), name, keeps, at)
        for label, name, keeps, by, at in made
    )
    made = db.execute("SELECT mark_id, keeps, at FROM mark_decisions ORDER BY id").fetchall()
    on_marks = (_fingerprint(marked[mark], keeps, at) for mark, keeps, at in made)
    in_study = (_fingerprint(one.participant, one.event) for one in participants.events(db))
    return [*labels.values(), *on_labels, *marked.values(), *on_marks, *_of_verdicts(db), *in_study]


def carry_decisions(source: Database, target: Database) -> None:
    """`target` is a copy of the same run, and has every label and mark of `source`."""
    answers = [
        transfer.StoredAnswer(clips.digests_of(source, *query.clips), labels, "history")
        for query, labels in transfer.histories(source)
    ]
    transfer.add_labels(target, answers, transfer.Tally())
    participants.add_events(target, participants.events(source))
    team.add_decisions(target, team.decisions(source))
    for mark in marks.every(source):
        marks.merge(target, mark, str(clips.digest_of(source, mark.clip)))


def salvage(damaged: Database, db: Database) -> None:
    """Add to an earlier snapshot whatever can still be read of the damaged database's ledger."""
    with transaction(db):
        newest = scalar(db, "SELECT coalesce(max(id), 0) FROM labels")
        for table in TABLES:
            for row in _rows_after(damaged, table, scalar(db, f"SELECT coalesce(max(rowid), 0) FROM {table}")):
                _copy(db, table, row)
        _redo_lost_decisions(damaged, db)
        touched = """SELECT DISTINCT query_id, coalesce(corrects, labeler) FROM labels
                     WHERE id > ? OR id IN (SELECT label_id FROM decisions)"""
        for place in db.execute(touched, [newest]).fetchall():
            history.settle(db, *place)


def _copy(db: Database, table: str, row: dict[str, Any]) -> None:
    derived = {"labelers": {"excluded": 0}, "queries": {"answers": 0}, "labels": {"retracted_at": 0, "own": 0}}
    with contextlib.suppress(sqlite3.IntegrityError):  # what it refers to was lost
        for name in filter(None, map(row.get, ("labeler", "corrects", "participant"))):
            team.note_name(db, name)
        insert(db, table, **row | derived.get(table, {}))


def _redo_lost_decisions(damaged: Database, db: Database) -> None:
    """The rows of labels and labelers show how each stood. They may be older than the snapshot, if the log was lost,
    so they count only where there is no decision to go by."""
    try:
        lost = scalar(damaged, "SELECT count(by) FROM decisions NOT INDEXED") is None
    except sqlite3.Error:
        lost = True
    team.add_decisions(db, ())
    decided = dict(team.decisions(db))
    for row in _rows_after(damaged, "labelers", 0):
        if row["excluded"] != team.is_excluded(db, row["name"]) and (lost or row["name"] not in decided):
            team.set_excluded(db, row["name"], row["excluded"])
    stood = {row["id"]: row["retracted_at"] is None for row in _rows_after(damaged, "labels", 0)}
    for place in history.every(db):
        labels = history.read(db, *place)
        if all(one.id in stood and (lost or not one.decisions) for one in labels):
            was_live = next((one for one in labels if stood[one.id]), None)
            if was_live is not history.live(labels):
                for one in [was_live] if was_live else labels:
                    history.decide(db, one.id, Decision(was_live is not None, None, history.next_moment(labels)))


def _rows_after(damaged: Database, table: str, last: int) -> Iterator[dict[str, Any]]:
    """One at a time, so that a bad page costs only the rows on it."""
    sql, misses = f"SELECT rowid AS place, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 1", 0
    while misses < MISSES_IN_A_ROW:
        try:
            found = rows(damaged, sql, [last])
        except sqlite3.Error:
            last, misses = last + 1, misses + 1
            continue
        if not found:
            return
        last, misses = max(found[0].pop("place"), last + 1), 0
        yield found[0]
