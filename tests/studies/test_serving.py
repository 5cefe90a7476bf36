"""A study's server, its table and its export, without a browser."""

import csv
import json
import shutil
import time

import pytest
from helpers import (
    QUICK_FLAGS,
    WEBSOCKET,
    Running,
    ask,
    dump,
    inline,
    queued_run,
    refusal,
    serving,
    sql,
    succeeds,
    until,
)
from studying import Person, participants_link, sets, videos_run

from rlhp.runs.lifecycle import PARTING_SECONDS
from rlhp.storage import labels, marks, review
from rlhp.storage.folder import RunFolder
from rlhp.storage.tokens import preview_token
from rlhp.studies.path import CONSENT


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_participants_link_reaches_nothing_else_and_has_its_limits(run):
    queued_run(run, 4)
    with serving(run, *sets(quota=1, participants=2)) as server:
        link = participants_link(server)
        ada = Person(link, "ada").join()
        own, pair = f"/study/{ada.token}", ada.do()["pair"]
        assert set(ada.do()) == {
            "stage",
            "done",
            "total",
            "may_finish",
            "text",
            "question",
            "reasons",
            "pair",
            "too_quick",
        }
        assert ask(link, f"/study/{pair['clips'][0]['url']}", token=False)[0] == 200
        key = pair["clips"][0]["url"].rpartition("/")[2]
        elsewhere = (
            "/",
            "/team",
            "/studio/alive",
            "/studio/clips/1.mp4",
            "/study/../studio/alive",
            f"{own}/../../studio/alive",
        )
        for path in (
            *elsewhere,
            f"{own}/clips/99/{key}",
            f"{own}/web/label.js",
            f"{own}/web/..%2fserving.py",
            f"{own}/_stcore/health",
        ):
            assert ask(link, path)[0] in (403, 404), path
        for path in ("/_stcore/stream", f"{own}/_stcore/stream"):
            assert ask(link, path, WEBSOCKET)[0] == 403
        assert ask(link, "/studio/sync", body={"tab": "t", "name": "x"})[0] == ask(server.link, "/study/")[0] == 403

        assert ada.do("answer", pair=Person(link, "ben").join().do()["pair"]["id"] + "x")["done"] == 0
        assert Person(link, "cy").do("agree")["stage"] == "closed"
        assert ada.post({"do": "answer", "reason": "x" * 20_000})[0] == 413
        assert ada.post({"do": "answer", "choice": "skip"})[0] == ada.post({"do": "agree"}, {"do": "begin"})[0] == 400
        assert 429 in {ada.post()[0] for _ in range(200)} and Person(link, "ben").post()[0] == 200


def test_an_answer_waits_for_the_clips_and_is_stored_once(run):
    queued_run(run, 4)
    with serving(run, *sets(quota=3)) as server:
        ada = Person(participants_link(server), "ada")
        ada.do("agree")
        sent = {"pair": ada.do("begin")["pair"]["id"], "choice": "left", "seconds": 100}
        sql(run, "UPDATE holds SET since = since + 60")
        assert ada.do("answer", **sent)["too_quick"] and not sql(run, "SELECT * FROM labels")
        for _ in range(2):
            sql(run, "UPDATE holds SET since = since - 70")
            assert ada.do("answer", **sent)["done"] == 1
    assert sql(run, "SELECT count(*), seconds < 60 FROM labels") == [(1, 1)]


def test_a_preview_goes_all_the_way_and_stores_nothing(run):
    queued_run(run, 4)
    with serving(run, *sets(quota=2, finish_url="https://example.org/done")) as server:
        link = participants_link(server).partition("=")[0] + "=" + preview_token(RunFolder.open(run))
        before, steps = dump(run), [{"do": one} for one in ("agree", "begin", "answer", "answer")]
        told = [json.loads(Person(link, "x").post(*steps[:count])[1]) for count in range(5)]
        assert [one["stage"] for one in told] == ["consent", "instructions", "pair", "pair", "finished"]
        assert told[-1]["link"] == "https://example.org/done" and dump(run) == before


def test_a_fixed_table_is_asked_and_an_anonymous_export_names_nobody(tmp_path):
    run, pairs = videos_run(tmp_path), tmp_path / "pairs.csv"
    pairs.write_text(
        "Left episode;Right episode;Use;Choice\ntake-0;take-1;;\ntake-2;take-3;;\ntake-7;take-0;check;left\n"
    )
    ids = "=HYPERLINK(1)", "ada@example.org", "5f3c9a7e21b04d6f"
    study = sets(pairs=str(pairs), raters=2, reasons=True, finish_url="https://example.org/?cc=SECRET7")
    with serving(run, *study) as server:
        people = [Person(participants_link(server), one) for one in ids]
        people[2].join().answer(reason="forget me")
        people[2].do("withdraw")
        for person in people[:2]:
            person.join()
            while person.settled()["stage"] == "pair":
                person.answer(reason="=1+1, says ADA@example.org")
    assert sql(run, "SELECT count(*) FROM training_labels GROUP BY query_id") == [(2,), (2,)]
    assert RunFolder.open(run).read_config().labels == 4

    succeeds("export", run, named := tmp_path / "named")
    assert {row["labeler"] for row in table(named / "participants.csv")} == {"'=HYPERLINK(1)", ids[1]}
    assert {row["reason"] for row in table(named / "responses.csv")} == {"'=1+1, says ADA@example.org"}
    succeeds("export", run, public := tmp_path / "public", "--anonymous")
    assert "would put the names back" in refusal(inline("export", run, public))
    codes = [row["code"] for row in table(named / "participants.csv")]
    for path in public.iterdir():
        for secret in (*ids, *codes, "SECRET7", "forget me", str(tmp_path)):
            assert secret.lower().encode() not in path.read_bytes().lower(), (path.name, secret)
    assert not any(ids[2].encode() in path.read_bytes() for path in named.iterdir())
    key = {row["pseudonym"]: row["labeler"] for row in table(run / "anonymous-key.csv")}
    assert {key[row["labeler"]] for row in table(public / "labels.csv")} == {"'=HYPERLINK(1)", ids[1]}
    assert [row["text"] for row in table(public / "consents.csv")] == [CONSENT]
    assert "3 consented: 2 finished, 0 did not, and 1 withdrew" in (public / "README.md").read_text()
    for source in (public, run):
        assert "4 labels" in succeeds("import", tmp_path / f"from-{source.name}", source)


def test_an_anonymous_export_also_renames_those_who_corrected_retracted_or_marked(trained, tmp_path):
    with RunFolder.open(trained).connect() as db:
        first = labels.add_label(db, 1, "Grace", "left")
        review.revise(db, first, "right", by="Barbara", owner=True)
        labels.retract(db, labels.add_label(db, 2, "Grace", "left"), by="Katherine")
        marks.merge(
            db, marks.Mark(1, 0, 2, True, "Margaret"), sql(trained, "SELECT digest FROM clips WHERE id = 1")[0][0]
        )
    succeeds("export", trained, tmp_path / "public", "--anonymous")
    everything = b"".join(path.read_bytes() for path in (tmp_path / "public").iterdir())
    assert not any(name in everything for name in (b"Grace", b"Barbara", b"Katherine", b"Margaret"))
    assert "1 mark" in succeeds("import", tmp_path / "again", tmp_path / "public")


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ("take-0,take-99,,", "line 2: right_episode is 'take-99'"),
        ("take-0,take-0,,", "both sides are the same"),
        ("take-0,take-1,check,tie", "must be the right answer: left or right"),
        ("take-0,take-1,practice,tie", "no pairs to ask"),
    ],
)
def test_a_bad_table_is_refused_and_changes_nothing(tmp_path, rows, said):
    run, pairs = videos_run(tmp_path, 3), tmp_path / "pairs.csv"
    pairs.write_text(f"left_episode,right_episode,use,choice\n{rows}\n")
    before = dump(run)
    assert said in refusal(inline("label", run, *sets(pairs=str(pairs)))) and dump(run) == before


@pytest.mark.parametrize(
    "setting", ["consent=consent.md", "finish_url=javascript:alert(1)", "id_parameter=token", "quota=0"]
)
def test_a_setting_that_cannot_be_meant_is_refused(run, setting):
    assert f"study.{setting.partition('=')[0]} cannot be" in refusal(inline("train", run, "--set", f"study.{setting}"))


def test_a_run_that_trains_keeps_its_page_up_for_the_participants(run):
    flags = "--env", "toys:Lamp-v0", "--labels", 6, "--steps", 2048, "--port", 0, "--no-open", *QUICK_FLAGS
    with Running("train", run, *flags, *sets(quota=3, raters=2)) as trainer:
        for name in ("ada", "ben"):
            person = Person(participants_link(trainer), name).join()
            assert [person.answer()["stage"] == "finished" for _ in range(3)] == [False, False, True]
        until(lambda: "Finished" in trainer.stderr)
        time.sleep(PARTING_SECONDS + 1)
        assert person.do()["code"]
    assert sql(run, "SELECT count(*) FROM labels GROUP BY query_id") == [(2,)] * 3


def test_a_comparison_can_be_a_study_and_be_published(trained, tmp_path):
    other, folder = shutil.copytree(trained, tmp_path / "other"), tmp_path / "judged"
    with Running(
        "compare", folder, trained, other, "--labels", 2, "--port", 0, "--no-open", *sets(quota=1, raters=2)
    ) as server:
        for name in ("ada-1815", "ben-1706"):
            assert Person(participants_link(server), name).join().answer()["stage"] == "finished"
    succeeds("export", folder, public := tmp_path / "public", "--anonymous")
    assert [row["query_id"] for row in table(public / "labels.csv")] == [table(public / "sides.csv")[0]["query_id"]] * 2
    card = (public / "README.md").read_text()
    assert "Win rate:" in card and "ada-1815" not in card and str(tmp_path) not in card
