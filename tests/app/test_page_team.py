"""Several people on one run."""

import pytest
import toys
from helpers import brighter, frames_of, live_labels, queued_run, quick, serving, sql, until
from playwright.sync_api import expect

import rlhp
from rlhp.accuracy import wilson_interval
from rlhp.agreement import krippendorff_alpha
from rlhp.storage import labels, review, team
from rlhp.storage.folder import RunFolder

SHARED = "--host", "127.0.0.1"
TRICKY = "**b** ![i](/leak.png) <img src=/leak.png> :red[x] $y$"


@pytest.mark.slow
def test_two_browsers_label_one_run_and_the_owner_sees_how_they_agree(run, open_tab):
    queued_run(run, 4, wanted=2, labels=8)
    with serving(run, *SHARED) as server:
        owner_link, labeler_link = server.links(2)
        ada, bo = open_tab(owner_link + "&name=Ada"), open_tab(labeler_link)
        bo.page.get_by_role("textbox", name="Your name").fill("Bo")
        bo.page.get_by_role("button", name="Start labeling").click()
        assert ada.pair() != bo.pair()
        for tab in (ada, bo) * 4:
            dim = tab.pair() < 3 + (tab is bo)  # the query's left clip, wherever it is shown
            left, right = (toys.level_in(frames_of(video)[0]) for video in tab.videos())
            tab.answer("1" if (left < right) == dim else "2")
        bo.view("finished")
        until(lambda: len(live_labels(run)) == 8)
        assert {row[:2] for row in live_labels(run)} == {
            (query, name) for query in (1, 2, 3, 4) for name in ("Ada", "Bo")
        }

        bo.page.goto(labeler_link)
        bo.sees("Labeling as Bo")  # asked once
        expect(bo.page.get_by_role("link", name="Team")).to_have_count(0)
        bo.go("Review")
        bo.sees("4 labels")
        bo.page.get_by_role("button", name="Retract").first.click()
        bo.sees("3 labels")
        with RunFolder.open(run).connect() as db:
            [(query, choice)] = sql(run, "SELECT query_id, choice FROM labels WHERE retracted_at")
            labels.add_label(db, query, "Bo", choice)

        ada.go("Review")
        expect(ada.page.get_by_text("People disagree")).to_have_count(2)
        ada.go("Team")
        ada.sees("0.53", exact=True)
        ada.sees("75% of 4")
        ada.page.get_by_role("button", name="Leave out").last.click()
        ada.sees("Left out of training")
        assert sql(run, "SELECT name FROM labelers WHERE excluded") == [("Bo",)] and len(live_labels(run)) == 8


def test_names_and_tasks_show_as_typed_and_fetch_nothing(run, open_tab):
    queued_run(run, 3, task=f"Task {TRICKY}")
    with serving(run, *SHARED) as server:
        tab = open_tab(f"{server.link}&name={TRICKY}")
        tab.sees(f"Task {TRICKY}")
        tab.sees(f"Labeling as {TRICKY}")
        tab.answer("1")
        until(lambda: live_labels(run))
        for view in ("Review", "Team"):
            tab.go(view)
            tab.sees("Retract" if view == "Review" else "Leave out")
            tab.sees(TRICKY)
        assert [url for url in tab.requests if url.endswith("/leak.png")] == []

        (run / "config.toml").write_text("broken")
        tab.go("Progress")
        tab.sees("No label was lost")
        assert "Traceback" not in tab.page.inner_text("body")


def test_the_next_fit_obeys_a_change_and_a_labeler_left_out(run):
    def slope():
        rlhp.train(run, rlhp.Config(labeler="none"))
        low, high = rlhp.load_reward(run).predict([[0.2], [0.8]], [1, 1], [[0.2], [0.8]])
        return high - low

    rlhp.train(run, quick(steps=512), gatherer=brighter)
    original = slope()
    with RunFolder.open(run).connect() as db:
        opposite = {query: "left" if choice == "right" else "right" for query, _, choice in live_labels(run)}
        for name in ("Bo", "Cy"):
            for query, choice in opposite.items():
                labels.add_label(db, query, name, choice)
        assert slope() < 0 < original
        for name in ("Bo", "Cy"):
            team.set_excluded(db, name, True)
        assert slope() == original
        assert not review.revise(db, 1, "tie", by="Bo", owner=False)
        for label, choice in enumerate(opposite.values(), 1):
            assert review.revise(db, label, choice, by="gatherer", owner=False)
        assert slope() < 0


def test_alpha_matches_krippendorffs_worked_example():
    """The four observers with missing data in "Computing Krippendorff's Alpha-Reliability" (2011)."""
    observers = {"A": "123321412...", "B": "1233224125.3", "C": ".3332342251.", "D": "12332441251."}
    units = [{name: row[unit] for name, row in observers.items() if row[unit] != "."} for unit in range(12)]
    assert krippendorff_alpha(units) == pytest.approx(0.743, abs=5e-4)
    assert krippendorff_alpha([{"A": "left", "B": "left"}]) is None
    assert wilson_interval(8, 10) == pytest.approx((0.490, 0.943), abs=1e-3)
