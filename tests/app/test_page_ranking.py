"""Deciding what to drop, in the Ranking view."""

import shutil

import pytest
import toy_datasets as toy
from helpers import UNFORKED, Running, frames_of, reported, serving, sql, succeeds
from playwright.sync_api import expect

from rlhp.storage import labels
from rlhp.storage.folder import RunFolder

PHONE = {"viewport": {"width": 390, "height": 664}, "has_touch": True, "is_mobile": True}


def names(tab):
    return tab.page.locator("li .name")


def test_the_owner_finds_watches_and_judges_episodes_and_takes_the_list(run, tmp_path, open_tab):
    succeeds(
        "import", run, toy.lerobot_v3(tmp_path / "robot", 30, 30, ["cam"], lambda _: "Shine"), "--set", "labels=60"
    )
    succeeds("import", run, toy.label_table(tmp_path / "t.csv", toy.many_pairs(30)))
    ranked = reported("score", run)["episodes"]
    order, proposed = [str(one["episode"]) for one in ranked], [str(one["episode"]) for one in ranked if one["drop"]]
    with serving(run) as server:
        (tab := open_tab(server.link)).go("Ranking")
        expect(names(tab)).to_have_text(order)
        tab.sees("Proposed for dropping."), tab.sees("30 of 30 episodes could be compared")
        expect(tab.page.locator(".answers button")).to_have_count(ranked[0]["compared"])
        tab.page.keyboard.press("k")
        tab.sees("You keep it.")
        tab.page.keyboard.press("ArrowDown")
        tab.sees(f"Episode {order[1]}", exact=True)

        tab.page.get_by_label("Find an episode").press_sequentially(best := order[-1])
        tab.sees(f"Episode {best}", exact=True)
        tab.page.keyboard.press("Enter")
        tab.page.get_by_label("Speed").select_option("4")
        expect(video := tab.page.get_by_label(f"Episode {best}", exact=True)).to_have_js_property("playbackRate", 4)
        content = video.evaluate("async ({ src }) => [...new Uint8Array(await (await fetch(src)).arrayBuffer())]")
        assert toy.spelled(frames_of(bytes(content))[0])[0] == int(best) and video.evaluate("(video) => video.controls")
        tab.page.route("**/studio/ranking*", lambda route: route.abort())
        tab.page.keyboard.press("d")
        tab.sees("Your verdicts are kept in this browser")
        tab.page.unroute_all()
        tab.page.reload()
        tab.sees("1 by your verdict")
        assert sql(run, "SELECT choice FROM verdicts") == [("keep",), ("drop",)]
        with tab.page.expect_download() as download:
            tab.page.get_by_role("link", name="Download drop.txt").click()
        listed = download.value.path().read_text().split()
        succeeds("export", run, tmp_path / "out")
        assert (
            listed == (tmp_path / "out" / "drop.txt").read_text().split()
            and best in listed
            and proposed[0] not in listed
        )
        tab.sees("--dataset.exclude_episodes=["), tab.sees(f"--root {tmp_path / 'robot'}")

        tab.page.get_by_label("Find an episode").fill(asked := order[12])
        tab.sees(f"Episode {asked}", exact=True)
        tab.page.get_by_role("button", name="Compare it").click()
        tab.sees("The label budget is now 61.")
        tab.go("Label")
        tab.pair()
        assert int(asked) in [toy.spelled(frames_of(video)[0])[0] for video in tab.videos()]

        phone = open_tab(server.link.replace("/?", "/ranking?"), **PHONE)
        for cell in ("rank", "name", "score"):
            expect(phone.page.locator(f"li .{cell}").nth(2)).to_be_in_viewport(ratio=1)


@pytest.mark.slow
def test_in_the_studio_folders_are_mended_added_and_removed_and_the_order_keeps_up(tmp_path, open_tab):
    takes, run = toy.video_folder(tmp_path / "takes", 4), tmp_path / "ranked"
    toy.write_video(tmp_path / "more" / "<b>new.mp4", toy.frames(9))
    whole = (takes / "take-3.mp4").read_bytes()
    (takes / "take-3.mp4").write_bytes(whole[:500])
    succeeds("import", run, takes, toy.label_table(tmp_path / "t.csv", [(0, 1)], "take-{}".format))
    with Running("studio", "--port", 0, "--no-open", cwd=tmp_path, program=UNFORKED) as studio:
        (tab := open_tab(studio.link)).page.get_by_role("link", name="Open").click()
        tab.go("Ranking")
        tab.sees("1 missing or left out"), tab.sees("take-3.mp4, as it is damaged")
        expect(names(tab).first).to_have_text("take-0")
        names(tab).first.click()
        with RunFolder.open(run).connect() as db:
            labels.retract(db, 1)
            labels.add_label(db, 1, "owner", "left")
        expect(names(tab).first).to_have_text("take-0")  # they stay put
        tab.page.get_by_role("button", name="Sort again").click()
        expect(names(tab).first).to_have_text("take-1")

        (takes / "take-3.mp4").write_bytes(whole)
        tab.page.get_by_role("button", name="Import again").click()
        tab.sees("Added 1 episode"), tab.sees("4 episodes", exact=True)
        tab.go("Manage")
        tab.page.get_by_role("combobox", name="Folder").click()
        tab.page.get_by_role("option", name="more").click()
        tab.page.get_by_role("button", name="Import", exact=True).click()
        tab.sees("more has 1 episode")
        tab.go("Ranking")
        tab.sees("5 episodes", exact=True), tab.sees("<b>new", exact=True)
        shutil.rmtree(tmp_path / "more")
        tab.sees("It is missing."), tab.sees("4 episodes", exact=True)
        tab.page.get_by_role("button", name="Remove").last.click()
        expect(tab.page.get_by_text("is missing")).to_have_count(0)
