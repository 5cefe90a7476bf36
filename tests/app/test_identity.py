"""A labeler is a person, and nobody else changes their answers."""

import http.server
import threading
from urllib.parse import urlsplit

import pytest
from helpers import key_of_pair, live_labels, queued_run, serving, sql, succeeds, unpacked, until
from playwright.sync_api import expect

from rlhp.app.server.labeling_api import SyncRequest, sync_tab
from rlhp.app.server.places import Access, Place
from rlhp.errors import InputError
from rlhp.storage import identity, labels, review, team, undo
from rlhp.storage.folder import RunFolder

SHARED = "--host", "127.0.0.1"


@pytest.fixture
def db(run):
    with queued_run(run, 4, film=False).connect() as db:
        yield db


@pytest.mark.parametrize(
    "typed",
    [
        "Ada",
        " ADA ",
        "A\u200bda",
        "\uff21da",
        "Ada\u3164",
        "Ada\ufe0f",
        "own\u200ber",
        "Synthetic",
        "\u200b",
        "x" * 101,
    ],
)
def test_a_name_that_is_taken_reserved_or_blank_is_refused_however_it_is_spelled(db, typed):
    assert identity.claim(db, "Ada", browser="hers", owner=False) == "Ada"
    with pytest.raises(InputError):
        identity.claim(db, typed, browser="his", owner=False)
    assert identity.claim(db, "ada", browser="hers", owner=False) == "Ada"


def test_not_even_the_owner_labels_under_a_name_that_is_someone_elses(db):
    identity.claim(db, "Ada", browser="hers", owner=False)
    with pytest.raises(InputError, match="taken"):
        identity.claim(db, "Ada", browser="the owner's", owner=True)


def test_labels_of_a_release_keep_their_names_which_nobody_gets_by_typing(run):
    with RunFolder.open(unpacked("marks-run-2", run)).connect() as db:
        with pytest.raises(InputError, match="personal link"):
            identity.claim(db, "Ada", browser="a stranger's", owner=False)
        assert "Ada" in identity.invitable(db) and len(undo.undoable(db, "synthetic", 100)) == labels.totals(db)[0]
        newest = live_labels(run)[-1][0]
        assert undo.undo(db, "synthetic", owner=False) == undo.Undone("reopened", newest)


def test_the_owner_is_one_labeler_with_a_name_and_without(db):
    def owner_as(name, browser="first"):
        return identity.claim(db, name, browser=browser, owner=True)

    labels.add_label(db, 1, owner_as("owner"), "left")
    assert owner_as("Olivia") == owner_as("olivia", "second") == identity.labeler_named(db, "owner") == "owner"
    assert identity.shown_names(db) == {"owner": "Olivia"} and owner_as("Pat") == "Pat"
    with pytest.raises(InputError, match="owner uses"):
        identity.claim(db, "Olivia", browser="a labeler's", owner=False)


def test_an_owner_who_began_with_a_name_has_it_in_a_notebook_too(db):
    labels.add_label(db, 1, identity.claim(db, "Olivia", browser="hers", owner=True), "left")
    assert identity.labeler_named(db, "owner") == "Olivia"


def test_undo_takes_back_the_last_thing_that_its_person_did(run, db):
    first, second = (labels.add_label(db, query, "Ada", "left") for query in (1, 2))
    labels.add_label(db, 3, "Bo", "tie")
    review.revise(db, second, "right", by="Ada", owner=False)
    review.revise(db, first, None, by="Ada", owner=False)
    seen = []
    while not undo.undo(db, "Ada", owner=False).refused:
        seen.append({query: choice for query, name, choice in live_labels(run) if name == "Ada"})
    assert seen == [{1: "left", 2: "right"}, {1: "left", 2: "left"}, {1: "left"}, {}]
    assert live_labels(run) == [(3, "Bo", "tie")]


def test_undo_passes_over_a_label_on_which_the_owner_has_had_the_last_word(run, db):
    _, second = (labels.add_label(db, query, "Ada", "left", receipt=f"r{query}") for query in (1, 2))
    review.revise(db, second, None, by="owner", owner=True), review.restore(db, second, by="owner", owner=True)
    assert undo.undo(db, "Ada", owner=False, receipt="r1").outcome == "not the last"
    for receipt, outcome in (("r2", "overruled"), ("r2", "overruled"), ("r1", "reopened"), ("r1", "reopened")):
        assert undo.undo(db, "Ada", owner=False, receipt=receipt).outcome == outcome
    assert live_labels(run) == [(2, "Ada", "left")]
    assert review.count(db, review.Filter(kind="changed")).labels == 1


def test_review_counts_the_labels_that_train_and_names_the_rest(db):
    for query, name, choice in ((1, "Ada", "left"), (2, "Ada", "skip"), (3, "Bo", "left"), (4, "Ada", "tie")):
        last = labels.add_label(db, query, name, choice)
    team.set_excluded(db, "Bo", True), labels.retract(db, last)
    assert (
        review.count(db, review.Filter()) == review.Counts(labels.totals(db)[0], 1, 1, 1) == review.Counts(1, 1, 1, 1)
    )


def test_two_labelers_who_always_press_left_agree_by_chance_and_are_seen_to_lean(run, tmp_path):
    folder = queued_run(run, 60, wanted=2, labels=120)
    with folder.connect() as db:
        for name in ("Ada", "Bo"):
            actions = []
            while pairs := sync_tab(
                Place(folder, "run"), db, SyncRequest(tab=name, name=name, actions=actions), Access("labeler")
            )["pairs"]:
                pair = pairs[0]
                actions = [
                    {"receipt": f"{name}{pair['id']}", "query": pair["id"], "pair": pair["key"], "choice": "left"}
                ]
                assert (pair["key"] == key_of_pair(run, pair["id"])) == (
                    pair["clips"][0]["id"] < pair["clips"][1]["id"]
                )
        assert 18 <= sum(one["Ada"] == one["Bo"] for one in team.shared_answers(db)) <= 42
    assert sql(run, "SELECT DISTINCT choice, swapped FROM labels ORDER BY 1") == [("left", 0), ("right", 1)]
    succeeds("export", run, tmp_path / "export"), succeeds("import", tmp_path / "again", tmp_path / "export")
    for place in (run, tmp_path / "again"):
        with RunFolder.open(place).connect() as db:
            assert [(one.left, one.right) for one in team.labelers(db)] == [(60, 0), (60, 0)]


def test_a_name_stays_with_its_browser_until_the_owner_hands_out_a_personal_link(run, open_tab):
    queued_run(run)
    with serving(run) as server:
        (owner := open_tab(server.link)).answer("1")
        until(lambda: live_labels(run))
        owner.page.close()
    with serving(run, *SHARED) as server:
        owners_link, link = server.links(2)
        (owner := open_tab(f"{owners_link}&name=Olivia")).sees("Labeling as Olivia")
        owner.go("Team")
        first = (ada := open_tab(f"{link}&name=Ada")).answer("2")
        ada.sees("You chose the right-hand clip.")
        owner.sees("Ada", exact=True)  # with no reload

        (other := open_tab(f"{link}&name=ada&key=guess")).sees("That name is taken")
        expect(other.page.locator("video")).to_have_count(0)
        box = owner.page.get_by_role("combobox", name="Personal link for")
        box.click(), box.fill("Ada")
        owner.page.get_by_role("option", name="Ada").click()
        other.page.goto(owner.page.locator("code", has_text="key=").inner_text())
        other.sees("Labeling as Ada"), other.pair()
        assert "key=" not in other.page.url and "token=" not in other.page.url
        other.page.keyboard.press("u")
        assert until(lambda: len(live_labels(run)) == 1)
        assert sql(run, "SELECT query_id, labeler FROM labels WHERE retracted_at") == [(first, "Ada")]

        ada.page.goto(link.partition("?")[0] + "review")  # typed, with no token
        ada.sees("0 labels, 1 retracted")
        expect(ada.page.locator("video")).to_have_count(2)
        owner.sees("Olivia", exact=True)
    assert sql(run, "SELECT DISTINCT labeler FROM labels ORDER BY 1") == [("Ada",), ("owner",)]


def test_another_server_on_the_host_gets_none_of_the_pages_cookies(run, open_tab):
    heard = []

    class Neighbour(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers["Cookie"])
            self.send_error(404)

    queued_run(run)
    with serving(run, *SHARED) as server, http.server.ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as neighbour:
        threading.Thread(target=neighbour.serve_forever, daemon=True).start()
        owner, labeler = (open_tab(f"{link}&name={name}") for link, name in zip(server.links(2), "AB", strict=True))
        owner.pair(), labeler.pair()
        for path in ("/", "/studio/sync", urlsplit(labeler.page.url).path):  # all that a labeler could know
            owner.page.goto(f"http://127.0.0.1:{neighbour.server_port}{path}")
        neighbour.shutdown()
    assert owner.page.context.cookies() and len(heard) >= 3 and set(heard) == {None}
