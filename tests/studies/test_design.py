"""Who gets which pair, with no server."""

import random
from collections import Counter

import pytest
from helpers import lamp_clip, queued_run, sql

from rlhp.config.merging import updated
from rlhp.errors import InputError
from rlhp.runs.queue import pairs_to_add
from rlhp.storage import identity, labels, ledger, participants, queries, review, study_pairs, team
from rlhp.storage.database import connect
from rlhp.storage.folder import RunFolder
from rlhp.storage.study_pairs import StudyPair
from rlhp.studies import path, report
from rlhp.studies.design import Design
from rlhp.studies.path import Participant, participant_named
from rlhp.studies.roster import roster


@pytest.fixture
def study(run):
    """Makes a run with that many pairs, and gives a function from an id to its participant."""
    with queued_run(run, 1).connect() as db:

        def make(pairs, /, **settings):
            folder = RunFolder.open(run)
            for _ in range(pairs - 1):
                for clip in queries.add_query(db, lamp_clip(60), lamp_clip(180), round_number=0).clips:
                    folder.video(clip).write_bytes(b"filmed")
            config = updated(folder.read_config(), {"labels": 1, "study": settings})
            make.design = lambda: Design(folder, db, config)
            return lambda name: Participant(make.design(), name)

        make.db = db
        db.execute("PRAGMA synchronous = OFF")
        yield make


def joined(person, name):
    person(name).agree()
    person(name).begin()
    return person(name).standing()


def answer(person, name, choice="left"):
    assert person(name).standing().stage == "pair"
    person(name).answer(choice, seconds=1, reason="")
    return person(name).standing()


@pytest.mark.parametrize("seed", range(8))
def test_however_people_come_and_go_each_pair_ends_with_its_raters_and_nobody_passes_their_quota(study, run, seed):
    rng = random.Random(seed)
    pairs, raters, quota = rng.randint(3, 14), rng.randint(1, 4), rng.randint(1, 6)
    person, here, names = study(pairs, raters=raters, quota=quota), [], (f"p{number}" for number in range(10**4))
    while study_pairs.open_pairs(study.db, study.design().config.study):
        if not here or rng.random() < 0.3:
            name = next(names)
            here += [name] * (joined(person, name).stage == "pair")
        elif (lot := rng.random()) < 0.05:
            person(here.pop()).withdraw()
        elif lot < 0.1:
            study.db.execute("UPDATE holds SET expires_at = 0 WHERE participant = ?", [here.pop(0)])
        elif person(name := rng.choice(here)).standing().stage != "pair" or answer(person, name).stage != "pair":
            here.remove(name)
    assert sql(run, "SELECT count(DISTINCT labeler) FROM training_labels GROUP BY query_id") == [(raters,)] * pairs
    assert sql(run, "SELECT max(n) <= ? FROM (SELECT count(*) n FROM labels GROUP BY labeler)", quota) == [(1,)]
    assert joined(person, "late").stage == "full" and not participants.events(study.db, "late")


def test_as_few_people_as_the_sums_allow_fill_a_study_and_each_has_their_own_sides_and_order(study, run):
    person = study(20, raters=3, quota=6)
    for name in map(str, range(10)):
        joined(person, name)
        assert [answer(person, name).stage for _ in range(6)] == ["pair"] * 5 + ["finished"]
    given = sql(run, "SELECT labeler, query_id, choice, swapped FROM labels ORDER BY id")
    assert {(choice, swapped) for *_, choice, swapped in given} == {("left", 0), ("right", 1)}
    assert len({tuple(query for who, query, *_ in given if who == name) for name in map(str, range(10))}) == 10
    assert max(Counter(query for query, _ in {(one[1], one[3]) for one in given}).values()) == 2


def test_room_is_kept_for_those_who_are_here_and_freed_when_they_leave(study, monkeypatch):
    person = study(4, quota=4)
    assert [joined(person, name).stage for name in ("first", "second")] == ["pair", "full"]
    answer(person, "first")
    monkeypatch.setattr(path, "PARTING_SECONDS", 0)
    person("first").leave()
    assert joined(person, "second").stage == "pair"
    assert person("first").standing().done == 1


def test_practice_comes_first_checks_are_mixed_in_and_neither_trains(study, run):
    person = study(40, quota=4, practice=1, checks=2)
    assert joined(person, "early").stage == "not open" and "study.checks is 2" in study.design().lacking()
    for query, use in enumerate(("practice", "check", "check"), 1):
        study_pairs.store(study.db, StudyPair(query, use, "right", "It is brighter."))
    orders = set()
    for name in map(str, range(8)):
        first = joined(person, name)
        assert first.shown[("left", "right").index(first.practice.answer)] == 2
        while (now := person(name).standing()).stage == "pair":
            answer(person, name, "left" if (now.shown[0] % 2 == 0) == (name != "0") else "right")
        orders.add(
            uses := tuple(
                use for (use,) in sql(run, "SELECT use FROM responses WHERE participant = ? ORDER BY id", name)
            )
        )
        assert uses[0] == "practice" and Counter(uses) == {"practice": 1, "check": 2, "pair": 4}
    assert len(orders) > 1 and sql(run, "SELECT count(*), min(query_id) > 3 FROM labels") == [(32, 1)]
    assert [(one.checks_failed, one.pay) for one in roster(study.db)] == [(2, "review")] + [(0, "yes")] * 7


def test_whoever_withdraws_cannot_be_put_back_and_a_restore_keeps_that(study, run, tmp_path):
    person = study(4, quota=2)
    study.db.execute("VACUUM INTO ?", [str(tmp_path / "earlier.db")])
    joined(person, "ada")
    answer(person, "ada")
    person("ada").withdraw()
    team.set_excluded(study.db, "ada", False, by="owner")
    assert labels.totals(study.db)[0] == 0 and joined(person, "ada").stage == "withdrawn"
    with connect(tmp_path / "earlier.db") as earlier:
        ledger.salvage(study.db, earlier)
        assert participants.withdrawn(earlier) == team.excluded(earlier) == {"ada"}
        assert participants.responses(earlier) == participants.responses(study.db)


def test_someone_who_is_kept_waiting_may_finish_and_pairs_are_made_only_for_the_budget(study, monkeypatch):
    study(1, quota=5, raters=2)
    design = study.design()
    design = Design(design.folder, design.db, updated(design.config, {"labels": 10}))

    def person(name):
        return Participant(design, name)

    joined(person, "ada")
    assert answer(person, "ada").stage == "waiting" and pairs_to_add(study.db, design.config) == 4
    person("ada").finish()
    assert person("ada").standing().stage == "waiting"
    monkeypatch.setattr(path, "PATIENCE_SECONDS", 0)
    person("ada").finish()
    assert person("ada").standing().code


def test_a_raised_quota_is_for_newcomers_alone(study):
    joined(study(20, quota=2), "ada")
    person = study(1, quota=5)
    assert (person("ada").standing().total, joined(person, "ben").total) == (2, 5)
    assert [answer(person, "ada").stage for _ in range(2)] == ["pair", "finished"]


def test_nobody_gets_more_checks_than_they_were_told_or_is_promised_more_pairs_than_a_table_has(study):
    joined(study(20, quota=2), "ada")
    study_pairs.store(study.db, StudyPair(1, "check", "left"))
    person = study(1, quota=2, checks=3)
    assert [answer(person, "ada").stage for _ in range(2)] == ["pair", "finished"]
    study_pairs.store_table(study.db, [StudyPair(query, "fixed") for query in (5, 6, 7)])
    assert joined(study(1, pairs="pairs.csv", raters=2), "ben").total == 4


def test_a_check_that_was_mistaken_can_be_turned_round_or_forgiven(study):
    person = study(10, quota=1)
    study_pairs.store(study.db, StudyPair(1, "check", "left"))
    for name, clip in (("ada", 1), ("ben", 2)):
        joined(person, name)
        while (now := person(name).standing()).stage == "pair":
            answer(person, name, "left" if now.shown[0] == clip else "right")
    versions = set()

    def pay():
        versions.add(ledger.version(study.db))
        return [one.pay for one in roster(study.db)]

    assert pay() == ["yes", "review"] and not study_pairs.follow(study.db, 1, "tie")
    assert study_pairs.follow(study.db, 1, "right") and pay() == ["review", "yes"]
    study_pairs.remove(study.db, 1)
    assert pay() == ["review", "yes"]
    study_pairs.remove(study.db, 1, forgive=True)
    assert pay() == ["yes", "yes"] and len(versions) == 3
    sides = [(one.left, one.left + one.right) for one in team.labelers(study.db)]
    assert [(one.left, one.decisive) for one in roster(study.db)] == sides


def test_withdrawn_and_retracted_answers_are_in_no_figure(study):
    person = study(1, quota=1, raters=4)
    for name in ("ada", "ben", "cy", "di"):
        joined(person, name)
        answer(person, name, "tie" if name in ("cy", "di") else "left")
    review.revise(study.db, 2, "tie", by="owner", owner=True)
    for name in ("ada", "ben"):
        person(name).withdraw()
    shown = review.entries(study.db, review.Filter(), suspect_first=True, offset=0, limit=9)
    assert [(one.subject, one.disputed) for one in shown] == [("cy", False), ("di", False)]
    assert team.shared_answers(study.db) == [{"cy": "tie", "di": "tie"}] and labels.totals(study.db)[0] == 2
    labels.retract(study.db, 3, by="owner")
    assert report.facts(study.db, study.design().config.study)["Pairs"] == "1 with 1 answer"


def test_the_owner_learns_why_a_newcomer_is_turned_away(study):
    assert joined(study(1, participants=0), "ada").stage == "closed"
    person = study(1, quota=1)
    joined(person, "ada")
    answer(person, "ada")
    design = study.design()
    assert design.room() == "full"
    assert Design(design.folder, design.db, updated(design.config, {"labels": 9})).room() == "stopped"


def test_an_id_is_nobody_elses_name_and_the_other_way_round(study):
    joined(study(2, quota=1), "P1")
    identity.claim(study.db, "Ada", browser="hers", owner=False)
    assert participant_named(study.db, " p1") == "P1"
    for typed in ("ada", "Owner", "synthetic", "{{%PROLIFIC_PID%}}", "x" * 101, " "):
        with pytest.raises(InputError):
            participant_named(study.db, typed)
    for owner in (False, True):
        with pytest.raises(InputError, match="taken"):
            identity.claim(study.db, "p1", browser="other", owner=owner)
