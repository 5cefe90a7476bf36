"""Chromium against a live trainer."""

import numpy as np
import pytest
import toys
from helpers import QUICK_FLAGS, Running, frames_of, levels_of_clip, live_labels, sql, stored_clip, until
from playwright.sync_api import expect

import rlhp

FLAGS = "--env", "toys:Lamp-v0", "--port", 0, "--no-open", "--steps", 2048, *QUICK_FLAGS
PRESSES = {
    "left": [{"key": "ArrowLeft"}, {"key": "1"}, {"button": "Left is better"}],
    "right": [{"key": "ArrowRight"}, {"key": "2"}, {"button": "Right is better"}],
}


def test_left_means_left_from_the_screen_to_the_reward(run, open_tab):
    with Running("train", run, *FLAGS, "--labels", 12, "--task", "Brighter is better") as trainer:
        tab, given = open_tab(trainer.link), []
        tab.sees("Brighter is better")
        for index in range(12):
            shown = tab.pair()
            seen = [list(map(toys.level_in, frames_of(video))) for video in tab.videos()]
            [stored] = sql(run, "SELECT left_clip, right_clip FROM queries WHERE id = ?", shown)
            assert seen == [levels_of_clip(stored_clip(run, clip)) for clip in stored]
            side = "left" if np.mean(seen[0]) > np.mean(seen[1]) else "right"
            assert tab.answer(**PRESSES[side][index % 3]) == shown
            given.append((shown, "owner", side))
        assert "torch" not in " ".join(mapped.path for mapped in trainer.child("page").memory_maps())
        tab.view("finished")
        expect(tab.page.locator(".agent video")).to_be_visible()
        tab.sees("12 of 12 labels")
        assert trainer.wait() == 0
    assert live_labels(run) == given
    assert [url for url in tab.requests if not url.startswith(("http://127.0.0.1:", "blob:", "data:"))] == []
    fitted_on = [one["labels"] for one in rlhp.open_run(run).rounds()]
    assert fitted_on[0] < fitted_on[-1] == 12
    levels = np.linspace(0.2, 0.8, 7)[:, None]
    assert np.all(np.diff(rlhp.load_reward(run).predict(levels, np.ones(7, int), levels)) > 0)


@pytest.mark.slow
def test_the_owner_steers_the_trainer_from_the_page(run, open_tab):
    def status():
        return rlhp.open_run(run).status()

    with Running("train", run, *FLAGS, "--labels", 5) as trainer:
        tab = open_tab(trainer.link)
        page = tab.page
        for _ in range(4):
            tab.answer("1")
        until(lambda: rlhp.open_run(run).video())
        tab.go("Progress")
        page.get_by_role("button", name="Pause training").click()
        until(lambda: status()["state"] == "paused")
        tab.sees("Rated highest")
        expect(page.locator("polyline").first).to_be_attached()

        page.get_by_text("Instructions and budgets").click()
        page.get_by_label("Instructions for labelers").press_sequentially("1 2 tsu")
        page.get_by_label("Label budget").fill("6")
        page.get_by_label("Step budget").fill("3072")
        page.get_by_role("button", name="Save").click()
        tab.sees("Saved.")
        assert len(live_labels(run)) == 4  # typing labelled nothing
        page.get_by_role("button", name="Resume training").click()
        tab.go("Label")
        tab.sees("1 2 tsu")
        for _ in range(2):
            tab.answer("2")
        assert trainer.wait() == 0
    assert (status()["labels"], status()["steps"]) == (6, 3072)
