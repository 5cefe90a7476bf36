"""The studio and the Steer view, in Chromium."""

import re
import shutil
import signal
import time
import zipfile

import psutil
import pytest
import toy_datasets
from helpers import (
    QUICK_FLAGS,
    UNFORKED,
    Running,
    all_gone,
    free_port,
    inline,
    live_labels,
    queued_run,
    refusal,
    reported,
    serving,
    sql,
    until,
)
from playwright.sync_api import expect

import rlhp
from rlhp.storage import marks, rounds
from rlhp.storage.folder import RunFolder
from rlhp.storage.marks import Mark

ENVS = """import gymnasium as gym
import toys

gym.register("Bulb-v0", entry_point=toys.Lamp, max_episode_steps=24)

class Unplugged(gym.Env):
    def __init__(self):
        raise RuntimeError("the arm is <b>not</b> **on**")
"""
TASK = "--Brighter; $(touch pwned) <i>please</i>"


def studio_in(root, port=0):
    return Running("studio", "--port", port, "--no-open", cwd=root, program=UNFORKED)  # it must do without torch


def press(tab, name):
    tab.page.get_by_role("button", name=name, exact=True).click()


def pick(tab, label, option):
    box = tab.page.get_by_role("combobox", name=label)
    box.click(), box.fill(option)
    tab.page.get_by_role("option", name=option, exact=True).click()


def fill(tab, label, text, *, shows):
    """And wait until the command that is shown has taken it up."""
    field = tab.page.get_by_label(label, exact=True).and_(tab.page.locator("input, textarea"))
    field.fill(str(text)), field.blur()
    tab.sees(shows)


def card(tab, name):
    return tab.page.locator("article").filter(has=tab.page.get_by_text(name, exact=True))


def drag(tab, start, stop):
    expect(tab.page.locator(".film video")).to_be_visible()
    box, mouse = tab.page.locator(".timeline").bounding_box(), tab.page.mouse
    mouse.move(box["x"] + start * box["width"], box["y"] + 10), mouse.down()
    mouse.move(box["x"] + stop * box["width"], box["y"] + 10, steps=3), mouse.up()


def test_a_run_is_created_labelled_stopped_resumed_branched_compared_and_downloaded(tmp_path, open_tab):
    (tmp_path / "mine.py").write_text(ENVS)
    run, branch, port = tmp_path / "runs" / "bulb-v0", tmp_path / "runs" / "bulb-v0-branch", free_port()
    with studio_in(tmp_path, port) as studio:
        tab = open_tab(studio.link)
        press(tab, "Start a run")
        pick(tab, "Environment", "mine:Unplugged")
        tab.sees("RuntimeError: the arm is <b>not</b> **on**")
        expect(tab.page.get_by_role("button", name="Begin")).to_be_disabled()
        pick(tab, "Environment", "mine:Bulb-v0")
        fill(tab, "Clip length, in seconds", 0.75, shows="6 steps, which is 0.8 s")
        expect(tab.page.locator(".film video")).to_be_visible()
        fill(tab, "Task", TASK, shows="--task=")
        fill(tab, "Labels", 6, shows="--labels 6")
        fill(tab, "Steps", 4096, shows="--steps 4096")
        press(tab, "Begin")
        given = [tab.answer("1") for _ in range(2)]
        tab.sees(TASK)

        tab.go("Manage")
        press(tab, "Stop")
        tab.sees("runs/bulb-v0: stopped")
        until(lambda: not RunFolder(run).has_trainer())
        press(tab, "Resume")
        tab.go("Label")
        given += [tab.answer("2") for _ in range(2)]
        until(lambda: studio.child("renderer") and len(live_labels(run)) == 4)

        tab.pair()
        children = studio.children()
        studio.process.kill()
        given.append(tab.answer("t"))  # it waits in the browser
        until(lambda: all_gone(children), seconds=20)

    with studio_in(tmp_path, port) as studio:
        until(lambda: studio.link and len(live_labels(run)) == 5)
        home = open_tab(studio.link, beside=tab)
        card(home, "runs/bulb-v0").get_by_role("button", name="Resume").click()
        home.page.close()
        given.append(tab.answer("1"))
        tab.view("finished")
        assert [query for query, *_ in live_labels(run)] == given

        tab.go("Manage")
        press(tab, "Prepare the export")
        with tab.page.expect_download(timeout=90_000) as download:
            tab.page.get_by_role("link", name="Download bulb-v0.zip").click(timeout=90_000)
        tab.sees("rlhp export runs/bulb-v0 runs/bulb-v0-export")
        download.value.save_as(zipped := tmp_path / "got.zip")
        assert all(
            "Unzip it" in refusal(inline(*words, zipped)) for words in (["evaluate"], ["import", tmp_path / "new"])
        )
        zipfile.ZipFile(zipped).extractall(tmp_path / "got")
        outdated = tab.page.get_by_text("The run has changed since")
        expect(outdated).to_have_count(0)
        with RunFolder.open(run).connect() as db:
            marks.add_mark(db, Mark(rounds.showcases(db)[-1].showcase, 0, 2, True, "owner"))
        expect(outdated).to_be_visible()
        fill(tab, "Steps", 3072, shows="steps=3072")
        press(tab, "Branch")
        expect(tab.page).to_have_title("bulb-v0-branch · rlhp")
        tab.view("finished")
        assert [one[1:] for one in live_labels(branch)] == [one[1:] for one in live_labels(run)]

        tab.go("Manage")
        tab.page.get_by_role("link", name="Compare with").click()
        pick(tab, "Agent B", "runs/bulb-v0")
        fill(tab, "Answers, at most", 2, shows="--labels 2")
        tab.sees("too few to name a winner")
        press(tab, "Compare")
        tab.answer("t"), tab.answer("t")
        tab.go("Result")
        tab.sees("2 of 2 answers"), tab.sees("A: runs/bulb-v0-branch"), tab.sees("50%", exact=True)
        tab.sees("More answers may tell them apart")
        assert "torch" not in " ".join(mapped.path for mapped in psutil.Process(studio.process.pid).memory_maps())
        children = studio.children()
        studio.process.send_signal(signal.SIGTERM)
        assert studio.wait() == 130 and "Traceback" not in studio.stderr
        until(lambda: all_gone(children), seconds=10)
    config = rlhp.open_run(run).config
    assert (config.task, config.video.seconds) == (TASK, 0.75) and not list(tmp_path.rglob("pwned"))
    assert reported("status", run)["labels"] == 6 and rlhp.load_policy(tmp_path / "got" / "bulb-v0")


@pytest.mark.slow
def test_two_copies_in_two_tabs_never_mix_and_a_labeler_sees_one(tmp_path, open_tab):
    shutil.copytree(queued_run(tmp_path / "a", 4).path, tmp_path / "b")
    with studio_in(tmp_path) as studio:
        first = open_tab(studio.link)
        second = open_tab(studio.link, beside=first)
        for tab, name in ((first, "a"), (second, "b")):
            card(tab, name).get_by_role("link", name="Open").click()
        for tab, key in ((first, "1"), (second, "2"), (first, "1")):
            tab.page.bring_to_front()
            tab.answer(key)
        first.go("Team")
        link = first.page.locator("code").inner_text()
        assert [one[2] for one in live_labels(tmp_path / "a")] == ["left"] * 2
        assert [one[2] for one in live_labels(tmp_path / "b")] == ["right"]
        labeler = open_tab(link.replace("/?", "/manage?") + "&name=Ada")
        labeler.answer("t")
        assert {"Skip to main content", "Label", "Review"} == set(labeler.page.get_by_role("link").all_inner_texts())
        assert until(lambda: live_labels(tmp_path / "a")[2:])[0][1:] == ("Ada", "tie")


def test_the_home_opens_quickly_with_200_runs_one_of_them_damaged(trained, tmp_path, open_tab):
    for number in range(199):
        (folder := tmp_path / f"copy-{number:03}").mkdir()
        for name in ("run.db", "config.toml"):
            shutil.copy(trained / name, folder)
    (folder / "run.db").write_bytes(b"damaged" * 1000)
    with studio_in(tmp_path) as studio:
        tab, seconds = open_tab(studio.link), []
        tab.sees("200 runs in"), tab.sees("It is damaged")
        for _ in range(3):  # the best of them, since other tests share the cores
            began = time.monotonic()
            tab.page.reload()
            expect(tab.page.get_by_role("link", name="Open")).to_have_count(11)
            seconds.append(time.monotonic() - began)
        assert min(seconds) < 5, "benchmarks/page.py holds the goal of 2 s, on an idle machine"
        press(tab, "Older")
        tab.sees("Page 2 of 17")
        tab.page.get_by_role("searchbox").press_sequentially("COPY-07")
        expect(tab.page.locator("article h2")).to_have_text([f"copy-07{number}" for number in range(9, -1, -1)])


@pytest.mark.slow
def test_recordings_are_ranked_and_a_trainer_from_the_terminal_is_stopped(tmp_path, open_tab):
    toy_datasets.video_folder(tmp_path / "takes", 5)
    flags = "--env", "toys:Lamp-v0", "--port", 0, "--no-open", *QUICK_FLAGS
    with studio_in(tmp_path) as studio, Running("train", tmp_path / "typed", *flags) as trainer:
        tab = open_tab(studio.link)
        assert trainer.link
        card(tab, "typed").get_by_role("button", name="Stop").click()
        assert trainer.wait() == 130
        tab.go("New run")
        tab.page.get_by_text("Recordings", exact=True).click()
        fill(tab, "Name", "../out", shows="A name is a path inside this folder")
        fill(tab, "Name", "ranked", shows="rlhp import ranked takes")
        press(tab, "Begin")
        tab.answer("1"), tab.answer("2")
        tab.go("Ranking")
        tab.sees("5 episodes", exact=True)


def test_the_owner_marks_by_dragging_and_by_holding_and_sees_the_reward_change(run, open_tab):
    flags = "--env", "toys:Lamp-v0", "--port", 0, "--no-open", "--steps", 4096, "--labels", 20, *QUICK_FLAGS
    with Running("train", run, *flags) as trainer:
        tab = open_tab(trainer.link)
        for _ in range(10):
            tab.answer("1")
        tab.page.get_by_role("link", name="Mark a stretch").click()
        drag(tab, 0.51, 0.26)
        tab.page.keyboard.press("b")
        tab.sees("the next pairs ask about similar behaviour")
        before, after = (
            [-float(y) for y in re.findall(r",(\S+)", tab.page.locator(f"polyline.{when}").get_attribute("points"))]
            for when in ("before", "after")
        )
        lead = [sum(curve[10:21]) / 11 - (sum(curve) - sum(curve[10:21])) / 29 for curve in (before, after)]
        assert lead[1] < min(lead[0], 0) and sorted(before)[20] == pytest.approx(sorted(after)[20])
        tab.sees("Trainer: waiting")

        tab.page.keyboard.press("g")
        tab.sees("Not marked.")
        tab.page.keyboard.down("g")
        tab.page.wait_for_timeout(700)
        tab.page.keyboard.up("g")
        [dragged, held] = until(lambda: (found := sql(run, "SELECT start, stop, good FROM marks"))[1:] and found)
        assert dragged == (10, 21, 0) and held[2] == 1 and 10 <= held[0] < held[0] + 2 < held[1]
        tab.page.keyboard.press("u")
        until(lambda: reported("status", run)["marks"] == 1)

        watched = tab.page.url
        press(tab, "Film a new episode")
        expect(tab.page).not_to_have_url(watched)
        expect(tab.page.locator(".bands div")).to_have_count(0)
        tab.page.get_by_role("combobox", name="Video").click()
        tab.page.get_by_role("option", name=f"Video {watched.rpartition('clip=')[2]}:").click()
        expect(tab.page.locator(".bands div")).to_have_count(1)
        expect(tab.page.locator(".film video")).to_be_visible()
        tab.page.keyboard.press("g")  # it reaches the timeline, not the menu
        tab.sees("Not marked.")
        tab.go("Review")
        tab.page.get_by_text("Marks", exact=True).click()
        press(tab, "Restore")
        tab.sees("Restored by owner")
        shared = min(held[1], dragged[1]) - max(held[0], dragged[0])  # a key is held for no exact time
        standing = [(2,)] if 2 * shared > max(held[1] - held[0], dragged[1] - dragged[0]) else [(1,), (2,)]
        assert sql(run, "SELECT id FROM training_marks ORDER BY id") == standing
        assert reported("status", run)["marks"] == len(standing)


def test_a_mark_that_is_held_past_the_end_stops_there(trained, open_tab):
    with serving(trained) as server:
        (tab := open_tab(server.link)).go("Steer")
        expect(video := tab.page.locator(".film video")).to_be_visible()
        for start in (0, 0.5):
            video.evaluate("(video, start) => { video.pause(); video.currentTime = start * video.duration; }", start)
            tab.page.keyboard.down("b")
            tab.page.wait_for_timeout(1000 * video.evaluate("(video) => video.duration") + 1500)
            tab.page.keyboard.up("b")
            tab.sees("Marked" if start else "cannot cover the whole video")
        [(start, stop, steps)] = until(
            lambda: sql(trained, "SELECT start, stop, steps FROM marks JOIN clips ON clips.id = clip")
        )
    assert stop == steps and start == pytest.approx(steps / 2, abs=2)


def test_a_choice_outlasts_a_broken_file_and_a_filter_outlasts_a_correction(trained, tmp_path, open_tab):
    (file := tmp_path / "mine.py").write_text(ENVS)
    with studio_in(tmp_path) as studio:
        (tab := open_tab(studio.link)).go("New run")
        pick(tab, "Environment", "mine:Unplugged")
        tab.sees("the arm is")
        file.write_text("\n\ndef (")
        press(tab, "Check again")
        tab.sees("SyntaxError"), tab.sees("mine.py:3")

        tab.go("Compare")
        pick(tab, "Agent A", "run"), pick(tab, "Agent B", "run")
        tab.sees("run run@1")
        tab.page.get_by_role("combobox", name="Round of B").click()
        tab.page.get_by_role("option", name="The newest").click()
        tab.sees("A and B are the same agent")

        tab.go("Runs")
        card(tab, "run").get_by_role("link", name="Open").click()
        tab.go("Manage")
        trained.joinpath("config.toml").write_text(
            trained.joinpath("config.toml").read_text().replace("toys:", "mine:")
        )
        tab.page.get_by_role("button", name="Go on").dblclick(delay=30)
        tab.sees("It could not start"), tab.sees("The budget is now 32 labels")
        tab.go("Label")
        tab.sees("The trainer has failed"), tab.sees("press Resume in Manage")
        assert rlhp.open_run(trained).config.labels == 32
        tab.go("Review")
        pick(tab, "Labeler", "synthetic")
        tab.page.get_by_role("button", name="Tie").first.click()
        tab.sees("owner corrected it to Tie")
        expect(tab.page.get_by_role("combobox", name="Labeler")).to_have_value("synthetic")
        toast, count = (tab.page.get_by_text(text).bounding_box() for text in ("Restore undoes that", "12 labels"))
        assert toast["y"] > count["y"] + count["height"]
        tab.sees("No video")
        trained.rename(tmp_path / "renamed")
        tab.sees("This run is not here any more")
    assert not trained.exists()
