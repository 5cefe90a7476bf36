"""What the page says is so, when the run is stopped, changed, finished, or not there any more."""

import contextlib
import json
import re
import shutil
import signal
import socket
import socketserver
import threading
from urllib.parse import urlsplit

import pytest
import toys
from helpers import (
    QUICK_FLAGS,
    Running,
    all_gone,
    ask,
    brighter,
    free_port,
    lamp_clip,
    live_labels,
    queued_run,
    quick,
    reported,
    serving,
    sql,
    until,
)
from playwright.sync_api import expect

import rlhp
from rlhp.storage import clips, labels
from rlhp.storage.database import set_meta
from rlhp.storage.folder import RunFolder

TRAIN = "--env", "toys:Lamp-v0", "--no-open", *QUICK_FLAGS
SHARED = "--host", "127.0.0.1"


def loaded(tab):
    """Wait until the second pair is in hand too."""
    tab.pair()
    tab.page.wait_for_timeout(1000)
    return tab


def test_an_answer_waits_for_its_own_run_while_another_has_the_address(tmp_path, open_tab):
    first, second, port = tmp_path / "a", tmp_path / "b", free_port()
    queued_run(first, task="Task A"), queued_run(second, task="Task B")
    with serving(first, "--port", port) as server:
        tab = loaded(open_tab(server.link))
        (progress := open_tab(server.link, beside=tab)).go("Progress")
        progress.sees("Instructions and budgets")
    with serving(second, "--port", port) as server:
        shown = tab.answer("1")
        assert ask(server.link, "/studio/alive", {"Rlhp-Run": "another"}, token=False)[0] == 409
        for stale in (tab, progress):
            stale.sees("This address now serves another run")
            stale.sees("1 answer is kept in this browser")
        next_shown = tab.answer("2")
        tab.sees("2 answers are kept in this browser")
        tab.sees("Task A")
        assert live_labels(second) == []
    with Running("label", first, "--no-open"):  # it finds its old port by itself
        until(lambda: len(live_labels(first)) == 2)
        tab.pair()
        expect(progress.page).to_have_title("a · rlhp")
        progress.sees("2 of 8 labels")
        progress.page.wait_for_load_state("networkidle")
    assert live_labels(first) == [(shown, "owner", "left"), (next_shown, "owner", "right")]


@pytest.mark.slow
def test_an_answer_is_not_stored_in_a_copy_whose_pair_of_that_number_is_another(run, tmp_path, open_tab):
    queued_run(run, 1, labels=5)
    with RunFolder.open(copy := shutil.copytree(run, tmp_path / "copy")).connect() as db:
        db.execute("UPDATE queries SET left_clip = ?", [clips.add_clip(db, lamp_clip(9), round_number=0)])
    with serving(run, "--port", port := free_port()) as server:
        (tab := open_tab(server.link)).pair()
    tab.answer("1")

    def swap_databases():  # as a pull or a restored backup would
        (run / "run.db").rename(tmp_path / "aside"), (copy / "run.db").rename(run / "run.db")
        (tmp_path / "aside").rename(copy / "run.db")

    sql(run, "PRAGMA wal_checkpoint(TRUNCATE)"), swap_databases()
    with serving(run, "--port", port):
        tab.sees("The answer waits for its own")
    sql(run, "PRAGMA wal_checkpoint(TRUNCATE)"), swap_databases()
    with serving(run, "--port", port):
        until(lambda: live_labels(run))
    assert live_labels(copy) == []


@pytest.mark.slow
def test_a_button_in_a_view_that_outlived_its_server_works_at_the_first_press(run, open_tab):
    with queued_run(run, 1).connect() as db:
        labels.add_label(db, 1, "Bo", "left")
    with serving(run) as server:
        (tab := open_tab(server.link)).go("Review")
        tab.sees("Retract")
    tab.sees("Disconnected")
    with Running("label", run, "--no-open"):
        tab.page.wait_for_event("load", timeout=90_000)
        tab.page.get_by_role("button", name="Retract").click()
        until(lambda: not live_labels(run))


@pytest.mark.slow
def test_after_ctrl_c_the_page_says_what_to_do_and_counts_what_it_keeps(run, open_tab):
    with Running("train", run, *TRAIN, "--port", 0) as trainer:
        tab = open_tab(trainer.link)
        tab.answer("1")
        loaded(tab)
        trainer.process.send_signal(signal.SIGINT)
        trainer.wait()
    tab.sees("Trainer: not reachable")
    tab.sees("Run the same command again")
    tab.answer("2")
    tab.sees("1 answer is kept")
    tab.page.keyboard.press("u")
    expect(tab.page.get_by_text(re.compile("answers? (is|are) kept"))).to_have_count(0)
    tab.sees("1 of 100 labels")


@pytest.mark.slow
def test_the_end_of_a_run_shows_the_agent_large_and_what_to_do_next(run, open_tab):
    with Running("train", run, *TRAIN, "--port", 0, "--labels", 4, "--steps", 1024) as trainer:
        tab = open_tab(trainer.link)
        for _ in range(4):
            tab.answer("1")
        assert trainer.wait() == 0
    tab.sees("The command has ended")
    tab.page.keyboard.press("u")
    tab.sees("nothing can be taken back now")
    tab.view("finished")
    tab.sees(f"rlhp export {run} DIR")
    videos = tab.page.locator(".end video")
    expect(videos).to_have_count(2)
    first, latest = (video.bounding_box() for video in videos.all())
    assert first["x"] < latest["x"] and first["width"] > 400 < latest["width"]
    until(lambda: videos.evaluate_all("(all) => all.every((video) => video.currentTime > 0)"))


@pytest.mark.slow
def test_progress_saves_twice_follows_the_run_and_its_edits_outlive_the_command(run, open_tab):
    command = "train", run, *TRAIN, "--port", 0, "--task", "Old", "--labels", 4, "--steps", 512
    with Running(*command) as trainer:
        tab = open_tab(trainer.link)
        page = (progress := open_tab(trainer.link, beside=tab)).page
        progress.go("Progress")
        page.get_by_text("Instructions and budgets").click()
        for task, budget in (("First", 9), ("Second", 7), ("Third", 6)):
            page.get_by_label("Instructions for labelers").fill(task)
            page.get_by_label("Label budget").fill(str(budget))
            page.get_by_role("button", name="Save").click()
            until(lambda t=task, b=budget: (now := rlhp.open_run(run).config).task == t and now.labels == b)
            progress.sees(f"0 of {budget} labels")
        page.get_by_label("Step budget").fill("0")
        page.get_by_role("button", name="Save").click()
        progress.sees("Nothing was saved. steps cannot be 0")
        until(lambda: reported("status", run)["pending"] >= 3)  # a paused trainer queues no more
        page.get_by_role("button", name="Pause training").click()
        until(lambda: reported("status", run)["state"] == "paused")
        for _ in range(3):
            tab.answer("1")
        page.get_by_role("button", name="Resume training").click()
        for _ in range(2):
            tab.answer("1")
        progress.sees(re.compile(r"Latest: \d+ steps"))  # with no reload
        progress.sees("Rated highest")
    with Running(*command) as trainer:
        (tab := open_tab(trainer.link)).sees("Third")
        tab.answer("1")
        assert trainer.wait() == 0
    assert reported("status", run)["labels"] == 6


def test_each_stages_learned_return_is_by_the_latest_reward(run):
    reward = rlhp.load_reward(rlhp.train(run, quick(), gatherer=rlhp.SyntheticGatherer()))
    stages = sql(run, "SELECT showcase, showcase_return FROM rounds WHERE showcase")
    with RunFolder.open(run).connect() as db:
        played = [clips.load_clip(db, clip) for clip, _ in stages]
    paid = [reward.predict(one.observations[:-1], one.actions, one.observations[1:]).sum() for one in played]
    assert len(stages) > 2 and [shown for _, shown in stages] == pytest.approx(paid, abs=1e-2)


@pytest.mark.slow
def test_a_synthetic_runs_page_gets_its_clips_filmed_and_says_when_a_change_outdates_it(trained, open_tab):
    with serving(trained) as server:
        page = (tab := open_tab(server.link)).page
        expect(page.locator(".end video")).to_have_count(2)
        tab.go("Progress")
        page.get_by_role("slider", name="Earlier stage").press("ArrowRight")
        [(second,)] = sql(trained, "SELECT showcase FROM rounds WHERE showcase ORDER BY number LIMIT 1 OFFSET 1")
        until(RunFolder(trained).video(second).exists)
        tab.go("Review")
        expect(page.locator("video")).to_have_count(12)
        page.get_by_label("Page", exact=True).fill("999")
        page.keyboard.press("Enter")
        tab.sees("Page 2 of 2")
        expect(page.get_by_label("Page", exact=True)).to_have_value("2")

        page.get_by_role("button", name="Tie").first.click()
        tab.sees("owner corrected it to Tie")
        tab.sees(f"out of date: labels have been changed or left out. To go on, run: rlhp train {trained}")
        page.get_by_role("button", name="Restore").click()
        tab.sees("Restored by owner")
        expect(page.get_by_text("out of date")).to_have_count(0)
        page.get_by_role("button", name="Retract").last.click()
        tab.sees("11 labels, 1 retracted")
        assert "asked again" not in page.inner_text("body") and "`" not in page.inner_text("body")
        page.get_by_role("button", name="Restore").last.click()
        until(lambda: reported("status", trained)["state"] == "finished")


def test_a_clip_that_cannot_be_filmed_says_why(run, open_tab):
    rlhp.train(run, quick(env=toys.Lamp, episode_steps=40, labels=1, steps=256), gatherer=brighter)
    with serving(run) as server:
        (tab := open_tab(server.link)).go("Review")
        tab.sees("No video: This run's environment came from the Python factory")


@pytest.mark.slow
def test_with_no_pair_the_page_gives_the_real_reason_and_no_spinner(run, open_tab):
    with queued_run(run, 3, labels=2).connect() as db:
        set_meta(db, "paused", True)
    with serving(run, *SHARED) as server:
        owner, labeler = server.links(2)
        ada = loaded(open_tab(f"{owner}&name=Ada"))
        (bo := open_tab(f"{labeler}&name=Bo")).sees("The last pairs are open in another tab")
        ada.go("Progress")
        ada.sees(f"rlhp train {run}")
        expect(ada.page.get_by_role("button", name=re.compile("training"))).to_have_count(0)

        bo.answer("1")
        until(lambda: live_labels(run))
        ada.go("Team")
        ada.page.get_by_role("button", name="Leave out").click()
        bo.sees("You are left out of training")
        bo.sees("0 of 2 labels")
        ada.go("Review")
        ada.sees("Left out of training")

        ada.go("Label")
        for key in "s1":
            ada.answer(key)
        ada.sees("No pairs for now")
        expect(ada.page.locator(".spinner")).to_be_hidden()
        assert str(run) in ada.root.inner_text() and str(run) not in bo.root.inner_text()


@pytest.mark.slow
def test_the_owner_can_try_the_labelers_link_and_renew_it(run, open_tab):
    queued_run(run)
    with serving(run, *SHARED) as server:
        owner, labeler = server.links(2)
        (tab := open_tab(f"{owner}&name=Olivia")).pair()
        open_tab(f"{labeler}&name=Bo", beside=tab).sees("Labeling as Bo")
        tab.page.reload()
        tab.sees("Labeling as Olivia")

        def visit(name):
            return ask(labeler, "/studio/sync", body={"tab": "t", "name": name})[0]

        assert [visit(name) for name in ("Olivia", "OLIVIA", "Bo", "Cy")] == [401, 401, 401, 200]
        (bo := open_tab(labeler, beside=tab)).go("Review")
        bo.sees("No labels here yet")
        tab.go("Team")
        tab.page.get_by_role("button", name="Renew this link").click()
        bo.sees("This link has stopped working")
        assert "CORS" not in bo.page.locator("body").inner_text()


class Rewriting(socketserver.BaseRequestHandler):
    """A proxy that names its upstream in Host, as nginx does unless told otherwise."""

    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream:
            threading.Thread(target=self.pump, args=(upstream, self.request), daemon=True).start()
            self.pump(self.request, upstream)

    def pump(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                target.sendall(re.sub(rb"\r\nHost: [^\r]*", b"\r\nHost: 127.0.0.1:%d" % self.server.upstream, data))
            target.shutdown(socket.SHUT_RDWR)


@pytest.mark.slow
def test_the_page_works_behind_a_proxy_that_rewrites_host(run, open_tab):
    queued_run(run)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Rewriting) as proxy:
        address, proxy.daemon_threads, proxy.block_on_close = f"localhost:{proxy.server_address[1]}", True, False
        with serving(run, "--allow-host", address) as server:
            proxy.upstream = (link := urlsplit(server.link)).port
            threading.Thread(target=proxy.serve_forever, daemon=True).start()
            shown = open_tab(f"http://{address}/?{link.query}&name=Ada").answer("1")
            assert until(lambda: live_labels(run)) == [(shown, "Ada", "left")]
            assert ask(server.link, "/", {"Origin": "http://localhost:1"})[0] == 403
        proxy.shutdown()


@pytest.mark.slow
def test_deaths_of_the_renderer_and_of_a_starting_page_do_not_end_the_trainer(run):
    with Running("train", run, *TRAIN, "--port", 0) as trainer:
        link = trainer.link
        until(lambda: len(list(run.glob("videos/[0-9]*.mp4"))) == 6)
        for name in ["renderer"] * 6 + ["page"] * 5:
            victim = until(lambda n=name: trainer.process.poll() or trainer.child(n))
            assert trainer.process.poll() is None, trainer.stderr
            if name == "renderer":  # up and idle, so that each is a death and not a failed start
                until(lambda v=victim: any(one.path.endswith(".renderer.lock") for one in v.open_files()))
            victim.kill()
            until(lambda v=victim: all_gone([v]))
        assert json.loads(ask(link, "/studio/sync", body={"tab": "t", "name": "owner"})[1])["pairs"]
        assert trainer.process.poll() is None
