import contextlib
import random
import sqlite3
import subprocess
import sys

import numpy as np
import pytest
from helpers import inline, lamp_clip, new_run, queued_run, refusal, sql

import rlhp
from rlhp.storage import clips, database, labels, leases, queries
from rlhp.storage.database import migrate
from rlhp.storage.upgrades.schema import MIGRATIONS
from rlhp.types import CHOICES


def test_a_clip_comes_back_with_its_values_and_types(run):
    observations = {"camera/left": np.full((4, 200, 300, 3), 7, np.uint8), "speed": np.arange(4.0)}
    clip = rlhp.Clip(observations, np.ones((3, 2), np.float32), terminated=True)
    with new_run(run).connect() as db:
        again = clips.load_clip(db, clips.add_clip(db, clip, round_number=0))
    assert clips.digest(again) == clips.digest(clip)
    assert again.terminated and again.observations["camera/left"].dtype == np.uint8


def test_the_preferences_view_holds_the_live_labels_that_are_not_skips(run):
    with queued_run(run, 5, film=False).connect() as db:
        for query, choice in enumerate([*CHOICES, "left"], 1):
            last = labels.add_label(db, query, "Ada", choice)
        labels.retract(db, last)
    found = rlhp.open_run(run).preferences()
    assert [row["p_left"] for row in found] == [1, 0, 0.5]
    assert found[0] == {"label_id": 1, "query_id": 1, "left_clip": 1, "right_clip": 2, "labeler": "Ada", "p_left": 1}
    status = rlhp.open_run(run).status()
    assert (status["labels"], status["skips"], status["pending"]) == (3, 1, 1)
    with pytest.raises(sqlite3.IntegrityError, match="never deleted"):
        sql(run, "DELETE FROM labels")


@pytest.mark.parametrize("seed", range(3))
def test_counts_and_leases_hold_under_any_order_of_events(run, seed):
    rng, now, given = random.Random(seed), 0.0, {}
    with queued_run(run, 12, wanted=2, film=False).connect() as db:
        for _ in range(200):
            name, query, now = rng.choice("abc"), rng.randint(1, 12), now + rng.random() * 8
            receipt, choice = str(rng.randrange(150)), rng.choice(CHOICES)
            if rng.random() < 0.5:
                if label := labels.add_label(db, query, name, choice, receipt=receipt):
                    assert given.setdefault(receipt, label) == label
            elif given:
                labels.retract(db, rng.choice(list(given.values())))
            others = {
                one for (one,) in sql(run, "SELECT query_id FROM leases WHERE tab != ? AND expires_at > ?", name, now)
            }
            held = leases.hold(db, name, name, keep=[query], count=2, is_ready=bool, now=now)
            live = sql(run, "SELECT query_id, labeler, choice FROM labels WHERE retracted_at IS NULL")
            answered = {one for one, who, _ in live if who == name}
            assert not {one.id for one in held} & (others | answered)
            assert len({row[:2] for row in live}) == len(live)
            skips = sum(row[2] == "skip" for row in live)
            assert labels.totals(db) == (len(live) - skips, skips)
            assert {one.id for one in queries.pending(db)} == set(range(1, 13)) - {row[0] for row in live}
    assert sql(run, "SELECT count(*) FROM labels") == [(len(given),)]


def test_a_migration_keeps_the_data_and_a_failed_one_changes_nothing(run):
    folder = new_run(run)
    with folder.connect() as db:
        labels.add_label(db, queries.add_query(db, lamp_clip(1), lamp_clip(2), round_number=0).id, "Ada", "left")
    step = "ALTER TABLE labels ADD COLUMN note TEXT;"
    with pytest.raises(rlhp.RlhpError, match="no such table"):
        migrate(folder.database, [*MIGRATIONS, step + "DROP TABLE missing;"])
    assert sql(run, "PRAGMA user_version") == [(len(MIGRATIONS),)]
    migrate(folder.database, [*MIGRATIONS, step])
    assert sql(run, "SELECT choice, note FROM labels") == [("left", None)]
    assert "Upgrade rlhp" in refusal(inline("status", run))


def test_processes_that_open_a_new_database_together_all_succeed(tmp_path):
    script = (
        "import pathlib, sys; from rlhp.storage.database import migrate; print(flush=True); input()\n"
        "for path in sorted(pathlib.Path(sys.argv[1]).glob('*.db')): migrate(path)"
    )
    for number in range(10):
        (tmp_path / f"{number}.db").touch()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    racers = [subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.write(b"\n")
        racer.stdin.close()
    assert [racer.wait() for racer in racers] == [0, 0, 0]


def test_the_log_stays_short_and_is_only_copied_back_while_no_one_can_write(run, monkeypatch):
    """A checkpoint beside a writer is what SQLite's WAL-reset bug needs."""
    could_write, sizes, connect = [], [], sqlite3.connect

    def watch(statement):
        if "wal_checkpoint(" in statement:
            with contextlib.closing(connect(run / "run.db", timeout=0)) as writer:
                try:
                    could_write.append(bool(writer.execute("BEGIN IMMEDIATE")))
                except sqlite3.OperationalError:
                    could_write.append(False)

    def watched(*arguments, **options):
        (connection := connect(*arguments, **options)).set_trace_callback(watch)
        return connection

    folder = new_run(run)
    monkeypatch.setattr(sqlite3, "connect", watched)
    with folder.connect() as db:
        assert [database.scalar(db, f"PRAGMA {name}") for name in ("wal_autocheckpoint", "fullfsync")] == [0, 1]
        for number in range(30):
            database.set_meta(db, str(number), "x" * 10**6)
            sizes.append((run / "run.db-wal").stat().st_size)
    assert len(could_write) > 3 and not any(could_write) and max(sizes) < database.LOG_BYTES + 2 * 10**6
