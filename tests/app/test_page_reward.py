"""The Reward view, in Chromium."""

from helpers import ROOT, Running, environ, reported, until
from playwright.sync_api import expect

import rlhp

PLAIN, RED = "nearer: (obs[0], obs[1]) to (obs[4], obs[5])", "nearer: (x, <b>y</b>) to (red x, red y)"


def test_a_run_that_fails_is_diagnosed_and_put_right_from_the_page(tmp_path, open_tab):
    config = rlhp.Config(env="everyday:Marker", labels=60, steps=4096, labeler="synthetic")
    run = rlhp.train(tmp_path / "run", config).path
    with Running(
        "studio", "--port", 0, "--no-open", cwd=tmp_path, env=environ(PYTHONPATH=str(ROOT / "benchmarks"))
    ) as studio:
        tab = open_tab(studio.link, viewport={"width": 1280, "height": 1500})
        tab.page.get_by_role("link", name="run", exact=True).click()
        tab.sees("Finished, but it may not have worked")
        tab.go("Reward")
        tab.sees("It needs more steps")
        tab.sees(PLAIN)
        expect(tab.page.locator(".grid video")).to_have_count(8)
        expect(tab.page.locator(".root:not(.grid) video").first).to_be_visible()

        names = tab.page.get_by_label("Names of the observation's numbers")
        names.fill("x, y")
        tab.page.get_by_role("button", name="Save and refit").click()
        tab.sees("observation_names has 2 names")
        names.fill("x, <b>y</b>, vx, vy, red x, red y, a, b, c, d")
        tab.page.get_by_role("button", name="Save and refit").click()
        tab.sees(RED)
        tab.page.get_by_role("button", name="Switch off").first.click()
        tab.sees("Switched off: distance from (x, <b>y</b>) to (red x, red y)")
        expect(tab.page.get_by_text(RED)).to_have_count(0)
        tab.sees("reward.off has changed")
        tab.page.get_by_role("button", name="Switch on").click()
        tab.sees(RED)

        tab.page.get_by_role("button", name="Train for 100,000 steps").click()
        until(lambda: reported("status", run)["steps"] == 100_000)
        tab.sees("rlhp has found nothing wrong")
        tab.sees("The agent after 100,000 steps, from 8 starts")
    assert rlhp.evaluate(run)["success_rate"] >= 0.8
