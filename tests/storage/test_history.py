"""Corrections, retractions and conflicts: they can be seen and undone, and they travel with the labels."""

import csv
import shutil
import sqlite3
import threading

import numpy as np
import pytest
from helpers import (
    brighter,
    dump,
    inline,
    live_labels,
    queued_run,
    quick,
    refusal,
    reported,
    save_episodes,
    slow,
    sql,
    succeeds,
)

import rlhp
from rlhp.agreement import krippendorff_alpha
from rlhp.runs import settings
from rlhp.storage import labels, review, team
from rlhp.storage.database import set_meta
from rlhp.storage.folder import RunFolder
from rlhp.types import Undo

HEADER = "left_episode,left_start,right_episode,right_start,steps,choice,labeler,created_at\n"
OWNER = {"by": "owner", "owner": True}


def choices(run):
    return [choice for _, _, choice in sorted(live_labels(run))]


def stories(run):
    """Every history, without this run's own numbers."""
    with RunFolder.open(run).connect() as db:
        found = review.entries(db, review.Filter(), suspect_first=False, offset=0, limit=99)
    told = [[(one.labeler, one.choice, one.corrects, one.decisions) for one in entry.history] for entry in found]
    return sorted((bool(entry.live), entry.label.choice, repr(story)) for entry, story in zip(found, told, strict=True))


def test_a_correction_leaves_what_each_person_answered_and_their_agreement_alone(run):
    with queued_run(run, 4, film=False).connect() as db:
        for query, (ours, theirs) in enumerate(["ll", "rr", "lr", "rl"], 1):
            for name, letter in (("owner", ours), ("Bo", theirs)):
                last = labels.add_label(db, query, name, {"l": "left", "r": "right"}[letter])
        before = team.shared_answers(db), krippendorff_alpha(team.shared_answers(db))
        assert review.revise(db, last, "right", **OWNER) and review.revise(db, last - 2, None, **OWNER)
        assert (team.shared_answers(db), krippendorff_alpha(team.shared_answers(db))) == before
        assert [(one.name, one.labels, one.overruled) for one in team.labelers(db)] == [("Bo", 4, 2), ("owner", 4, 0)]
        assert [one.p_left for one in labels.training_set(db) if one.query_id == 4] == [0, 0]
        assert [row["labeler"] for row in labels.preferences(db) if row["query_id"] == 4] == ["owner", "owner"]

        assert not review.restore(db, last, by="Bo", owner=False)
        assert review.restore(db, last, **OWNER) and review.restore(db, last - 2, **OWNER)
        assert [one.label_id for one in labels.training_set(db)] == list(range(1, 9))
    with pytest.raises(sqlite3.IntegrityError, match="never changed"):
        sql(run, "UPDATE labels SET choice = 'tie'")


@pytest.fixture
def table(tmp_path, run):
    """Writes the table's one row, imports it, and returns what the command said."""
    episodes = save_episodes(tmp_path / "episodes.npz", features=1)

    def bring(choice, when, *flags, name="Ada"):
        (tmp_path / "a.csv").write_text(f"{HEADER}0,0,1,15,5,{choice},{name},{when}\n")
        return succeeds("import", run, episodes, tmp_path / "a.csv", *flags)

    return bring


@pytest.mark.parametrize("when", ["2026-01-01T10:00", "2999-01-01T10:00", ""])
def test_a_corrected_table_is_taken_and_so_is_the_first_one_again(run, table, when):
    table(1, when, "--one-means", "left")
    for side in ("right", "left", "right"):
        assert "Replacing the same labeler's other answer" in table(1, when, "--one-means", side)
        assert choices(run) == [side]
    before = dump(run)
    assert "Already there: 1" in table("right", when) and dump(run) == before
    with RunFolder.open(run).connect() as db:
        review.restore(db, 1, **OWNER)
    assert "Not taken" in table("right", when) and choices(run) == ["left"]


def test_an_older_table_does_not_overrule_a_later_answer(run, table):
    table("left", "2026-01-02")
    assert "Not taken" in table("tie", "2026-01-01") and choices(run) == ["left"]
    assert "Replacing" in table("right", "2026-01-03") and choices(run) == ["right"]
    assert "Not taken" in table("left", "2026-01-02") and choices(run) == ["right"]


@pytest.mark.parametrize(
    "march", ["4 Mar 2026", "March 4, 2026 3:05 PM", "14.03.2026 10:00", "3/14/26 10:00", "2026/3/4"]
)
def test_a_date_as_a_spreadsheet_writes_it_is_that_date(run, table, march):
    table("left", "2026-09-01T10:00")
    assert "Not taken" in table("right", f'"{march}"') and choices(run) == ["left"]
    assert sql(run, "SELECT strftime('%Y-%m', created_at, 'unixepoch') FROM labels WHERE id = 2") == [("2026-03",)]


@pytest.mark.parametrize(
    ("when", "why"),
    [
        ("03/04/2026", "4 March or 3 April"),
        ("4 Mar", "lacks"),
        ("10:00", "lacks"),
        ("46085", "no date"),
        ("2026-03-04 10:00 CST", "no date"),
    ],
)
def test_a_date_that_is_not_certain_is_refused_by_its_line(run, tmp_path, when, why):
    (tmp_path / "a.csv").write_text(f"{HEADER}0,0,1,15,5,left,Ada,{when}\n")
    said = refusal(inline("import", run, save_episodes(tmp_path / "episodes.npz"), tmp_path / "a.csv"))
    assert "line 2" in said and why in said and not run.exists()


def test_the_time_of_an_import_does_not_pass_for_the_date_of_an_answer(run, table):
    table("left", "2020-09-01"), table("right", "")
    assert "Replacing" in table("left", "2020-09-01") and choices(run) == ["left"]
    table("tie", "")
    assert "Replacing" in table("skip", "2020-10-01") and choices(run) == ["skip"]


def test_an_edited_export_does_not_change_what_someone_answered_here_but_can_be_taken(trained, tmp_path):
    succeeds("export", trained, out := tmp_path / "out")
    rows, before = list(csv.DictReader((out / "labels.csv").read_text().splitlines())), choices(trained)
    with (out / "labels.csv").open("w") as file:
        (writer := csv.DictWriter(file, rows[0])).writeheader()
        writer.writerows([rows[0] | {"choice": "tie", "p_left": 0.5}, *rows[1:]])
    assert "Review can restore them): 1 label" in succeeds("import", trained, out) and choices(trained) == before
    with RunFolder.open(trained).connect() as db:
        [entry] = review.entries(db, review.Filter(kind="changed"), suspect_first=False, offset=0, limit=9)
        review.restore(db, entry.history[-1].id, **OWNER)
    assert choices(trained) == ["tie", *before[1:]]


def test_a_gatherers_undo_reaches_only_its_own_answers_in_this_run(run, table):
    table("left", "", name="Ada")
    script, seen = iter([Undo, "tie", "right", Undo, Undo, Undo, "left", "left", rlhp.Quit]), []

    def ada(left, right):
        seen.append(left.observations.tobytes() + right.observations.tobytes())
        if (step := next(script)) in (Undo, rlhp.Quit):
            raise step
        return step

    ada.name = "ada"
    rlhp.train(run, quick(labels=4, steps=256), gatherer=ada)
    assert [row[1:] for row in live_labels(run)] == [("Ada", "left")] * 3
    assert [seen.index(pair) for pair in seen[:8]] == [0, 0, 2, 3, 2, 0, 0, 2]


@pytest.fixture
def eventful(trained):
    """With a correction, a retraction, a change of mind and a labeler who is left out."""
    with RunFolder.open(trained).connect() as db:
        review.revise(db, 1, "tie", **OWNER)
        review.revise(db, 2, None, **OWNER)
        review.revise(db, labels.add_label(db, 3, "Ada", "left"), "tie", by="Ada", owner=False)
        labels.add_label(db, 4, "Bo", "tie")
        team.set_excluded(db, "Bo", True, by="owner")
    return trained


@pytest.mark.parametrize("by_export", [False, slow(True)])
def test_histories_and_who_is_left_out_survive_an_import_and_a_second_one(eventful, tmp_path, by_export):
    def bring():
        if by_export:
            succeeds("export", eventful, tmp_path / "out")
        return succeeds("import", tmp_path / "new", tmp_path / "out" if by_export else eventful)

    def assert_alike():
        assert stories(tmp_path / "new") == stories(eventful)
        assert reported("status", tmp_path / "new")["labels"] == reported("status", eventful)["labels"]

    bring()
    assert_alike()
    with RunFolder.open(eventful).connect() as db:
        review.restore(db, 1, **OWNER)
        review.revise(db, 5, None, **OWNER)
        team.set_excluded(db, "Ada", True)
    assert "Retracted here, as in the source: 1" in bring()
    assert_alike()


def test_another_runs_owner_being_left_out_does_not_take_this_ones_labels_away(trained, tmp_path):
    other = rlhp.train(tmp_path / "other", quick(labeler="synthetic", labels=4, steps=256, seed=1))
    with RunFolder.open(other).connect() as db:
        team.set_excluded(db, "synthetic", True)
    assert "synthetic is left out in" in inline("import", trained, other.path).stderr
    assert reported("status", trained)["labels"] == 16


def test_a_pull_keeps_the_decisions_and_edits_made_here(trained, tmp_path):
    with RunFolder.open(trained).connect() as db:
        labels.add_label(db, 1, "Bo", "tie")
    succeeds("push", trained, remote := tmp_path / "remote")
    succeeds("pull", remote, other := tmp_path / "other")
    succeeds("train", other, "--labels", 15, "--steps", 2560)
    succeeds("push", other, remote)
    with (folder := RunFolder.open(trained)).connect() as db:
        team.set_excluded(db, "Bo", True)
        review.revise(db, 2, None, **OWNER)
        settings.edit(folder, db, {"task": "Edited here"})
    succeeds("pull", remote, trained)
    config = rlhp.open_run(trained).config
    assert (reported("status", trained)["labels"], config.task, config.labels) == (13, "Edited here", 15)
    succeeds("push", trained, remote)
    assert "Pull it first" in inline("push", other, remote).stderr
    succeeds("pull", remote, other)
    assert stories(other) == stories(trained) and reported("status", other)["labels"] == 13


@pytest.mark.parametrize("table_lost", ["rounds", "decisions"])
def test_a_restore_keeps_what_was_decided_after_the_snapshot(eventful, table_lost):
    before = live_labels(eventful), reported("status", eventful)["labels"]
    [(page,)] = sql(eventful, "SELECT rootpage FROM sqlite_master WHERE name = ?", table_lost)
    with (eventful / "run.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"x" * 4096)
    (eventful / "run.db.mine").write_text("mine")
    succeeds("restore", eventful)
    assert (live_labels(eventful), reported("status", eventful)["labels"]) == before
    assert (eventful / "run.db.mine").exists()


def test_a_snapshot_is_taken_for_a_decision_alone(trained):
    with RunFolder.open(trained).connect() as db:
        labels.add_label(db, 1, "Bo", "tie")

    def leaving_out(left, right):
        with RunFolder.open(trained).connect() as db:
            team.set_excluded(db, "Bo", True)
        raise rlhp.Quit

    rlhp.train(trained, rlhp.Config(labels=14), gatherer=leaving_out)
    (trained / "run.db").unlink()
    assert "has 12 labels" in succeeds("restore", trained)


def test_a_fit_stores_only_its_explanation_and_new_labels_still_get_their_forecast(run):
    def tiring(left, right):
        if len(live_labels(run)) == 9:
            raise rlhp.Quit
        return brighter(left, right)

    rlhp.train(run, quick(labels=14), gatherer=tiring)
    twin, before = shutil.copytree(run, run.with_name("twin")), dump(run)
    assert sql(run, "SELECT count(*) FROM queries WHERE answers AND held_out IS NULL") != [(0,)]
    reported("fit", run)
    assert all("'explanation'" in line or "'evidence'" in line for line in set(dump(run)) ^ set(before))
    forecasts = [sql(rlhp.train(one, gatherer=brighter), "SELECT forecast FROM queries") for one in (run, twin)]
    assert forecasts[0] == forecasts[1] and forecasts[0][8] != (None,)


@pytest.mark.slow
def test_others_can_write_while_large_clips_are_imported(run, tmp_path):
    """Compressing these takes seconds. The other writer waits for one at most."""
    frames = np.random.default_rng(0).integers(4, size=(402, 210, 160, 3), dtype=np.uint8)
    episodes = save_episodes(tmp_path / "a.npz", [200, 200], obs=frames)
    rows = (f"0,{start},1,{start},15,left,,\n" for start in range(0, 180, 9))
    (tmp_path / "a.csv").write_text(HEADER + "".join(rows))
    folder, beats = queued_run(run, 0, labels=1), 0
    importing = threading.Thread(target=succeeds, args=("import", run, episodes, tmp_path / "a.csv"))
    importing.start()
    with folder.connect(patience=1.5) as db:
        while importing.is_alive():
            set_meta(db, "beat", beats := beats + 1)
            importing.join(0.05)
    assert beats > 20 and len(live_labels(run)) == 20
