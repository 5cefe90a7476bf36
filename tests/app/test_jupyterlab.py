"""The gatherer in a real JupyterLab, in Chromium. The answers are a script's.

RLHP_NOTEBOOK_PAIRS turns on a run of that many pairs on a busy machine. `make notebook-load` runs 200.
"""

import base64
import contextlib
import hashlib
import itertools
import json
import os
import re
import secrets
import sys
import time
from pathlib import Path

import nbformat
import numpy as np
import psutil
import pytest
import toy_datasets
from browsing import Tab
from helpers import Running, environ, free_port, live_labels, reported, sql, succeeds, until
from playwright.sync_api import expect

from rlhp.storage.folder import RunFolder

LOAD_PAIRS = int(os.environ.get("RLHP_NOTEBOOK_PAIRS", 0))
KEYS = {"1": "left", "ArrowRight": "right", "t": "tie", "ArrowLeft": "left", "2": "right", "ArrowUp": "tie"}
BUTTONS = {"Left is better": "left", "Right is better": "right", "Tie": "tie"}
TYPED = {"1": "left", "2": "right", "tie": "tie"}
TASK = "<b>Bright</b> is $better$"
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},  # the tests say when the notebook is saved
}
# Makes the first widget miss anywidget's two seconds for loading, as a busy machine can.
SLOW_FIRST_WIDGET = """
const timeout = AbortSignal.timeout.bind(AbortSignal);
AbortSignal.timeout = (ms) => {
  if (ms !== 2000 || sessionStorage.slowed) return timeout(ms);
  sessionStorage.slowed = true;
  const controller = new AbortController();
  queueMicrotask(() => controller.abort());
  return controller.signal;
};
"""
PAIR_ON_SCREEN = """() => {
  const root = document.querySelector(".rlhp")?.shadowRoot.querySelector('.root[data-view="pair"]');
  const videos = [...(root?.querySelectorAll("video") ?? [])];
  const digest = async ({ src }) => {
    const hash = await crypto.subtle.digest("SHA-256", await (await fetch(src)).arrayBuffer());
    return [...new Uint8Array(hash)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  };
  return videos.length === 2 && videos.every((video) => video.currentTime > 0.3)
    && Promise.all(videos.map(digest)).then((videos) => ({ query: root.dataset.query, videos }));
}"""


class Server:
    def __init__(self, folder, port, token, running):
        self.folder, self.running = folder, running
        self.address, self.token = f"http://127.0.0.1:{port}", token

    def link(self, name):
        return f"{self.address}/lab/workspaces/{name}/tree/{name}.ipynb?token={self.token}"

    def kernels(self):
        return [child for child in self.running.children() if "ipykernel_launcher" in " ".join(child.cmdline())]


@contextlib.contextmanager
def jupyterlab(folder):
    home, port, token = folder / ".jupyter", free_port(), secrets.token_hex()
    for plugin, values in SETTINGS.items():
        file = home / "lab/user-settings/@jupyterlab" / f"{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    places = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    env = environ(**dict.fromkeys(places, str(home)), PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    flags = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}", f"--IdentityProvider.token={token}"),
        "--expose-app-in-browser",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--ServerApp.jpserver_extensions=jupyter_lsp=False",
    ]
    with Running(*flags, cwd=folder, env=env, program=(sys.executable, "-m", "jupyterlab")) as running:
        until(lambda: "is running at" in running.stderr)
        try:
            yield Server(folder, port, token, running)
        finally:
            for child in running.children():
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with jupyterlab(tmp_path_factory.mktemp("lab")) as started:
        yield started


class Notebook(Tab):
    """Trains `run`, a folder with the notebook's name."""

    def __init__(self, browser, server, name, cells, *, script=""):
        self.file, self.run = server.folder / f"{name}.ipynb", server.folder / name
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        code = [nbformat.v4.new_code_cell(cell) for cell in cells]
        nbformat.write(nbformat.v4.new_notebook(cells=code, metadata=kernel), self.file)
        context = browser.new_context(viewport={"width": 1100, "height": 800})
        context.add_init_script(script)
        super().__init__(context.new_page(), server.link(name))
        self.page.on("dialog", lambda dialog: dialog.accept())
        self.root = self.page.locator(".rlhp .root")
        self.cells = self.page.locator(".jp-Notebook .jp-Cell")
        self.box = self.page.locator(".jp-OutputArea-child:not(.jp-OutputArea-stdin-hiding) .jp-Stdin-input")
        self.given = []  # the two videos that were on screen, and the answer
        self.connected()

    def connected(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.connectionStatus === 'connected'"
            "&& ['idle', 'busy'].includes(jupyterapp.shell.currentWidget.sessionContext.session.kernel.status)",
            timeout=90_000,
        )

    def command(self, name):
        self.page.evaluate("(name) => void jupyterapp.commands.execute(name)", name)

    def run_cell(self, index=0):
        self.cells.nth(index).locator(".cm-content").click()
        self.page.keyboard.press("Shift+Enter")

    def output(self, index=0):
        return self.cells.nth(index).locator(".jp-OutputArea")

    def reload(self):
        self.page.reload()
        self.connected()

    def save(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        return self.file.read_text()

    def give(self, choice, key=None, *, button=None):
        """Answer the pair on screen, trying again if that was too quick."""
        shown = self.page.wait_for_function(PAIR_ON_SCREEN, polling=50, timeout=90_000).json_value()
        while True:
            self.page.get_by_role("button", name=button, exact=True).click() if button else self.page.keyboard.press(
                key
            )
            if self.root.get_attribute("data-query") != shown["query"]:
                break
            assert "too quick" in self.page.locator(".said").inner_text()
            self.page.wait_for_timeout(100)
        self.given.append((*shown["videos"], choice))

    def press(self, count):
        for key in itertools.islice(itertools.cycle(KEYS), count):
            self.give(KEYS[key], key)

    def asked(self, number):
        """The videos of the typed question with this number, once they and its box are there."""
        expect(self.page.locator(".jp-Stdin-prompt", has_text=f"Pair {number}.").last).to_be_visible()
        expect(self.page.locator(".rlhp-typed")).to_contain_text(f"Pair {number}.")
        expect(self.box).to_be_focused()
        sources = self.page.locator(".rlhp-typed video").evaluate_all("(all) => all.map((video) => video.src)")
        return digests(base64.b64decode(source.partition(",")[2]) for source in sources)

    def type(self, text):
        self.page.keyboard.type(text)
        self.page.keyboard.press("Enter")

    def type_answer(self, number, text):
        self.given.append((*self.asked(number), TYPED[text]))
        self.type(text)

    def stored(self):
        folder = RunFolder.open(self.run)
        rows = sql(
            self.run,
            "SELECT left_clip, right_clip, choice FROM labels JOIN queries ON queries.id = query_id "
            "WHERE retracted_at IS NULL ORDER BY labels.id",
        )
        return [(*digests(folder.video(clip).read_bytes() for clip in pair), choice) for *pair, choice in rows]

    def all_is_stored(self):
        until(lambda: len(live_labels(self.run)) >= len(self.given))
        assert self.stored() == self.given


def digests(videos):
    return [hashlib.sha256(video).hexdigest() for video in videos]


@pytest.fixture
def open_notebook(browser, server):
    opened = []

    def open_one(name, *cells, **options):
        opened.append(Notebook(browser, server, name, cells, **options))
        return opened[-1]

    yield open_one
    for notebook in opened:
        notebook.page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
        notebook.page.context.close()


def training(name, *, typed=False, **settings):
    return (
        f"import helpers, rlhp\nconfig = helpers.quick(**{settings})\n"
        f"run = rlhp.train({name!r}, config, gatherer=rlhp.NotebookGatherer(typed={typed}))"
    )


@pytest.mark.timeout(600)
def test_thirty_pairs_survive_undo_an_interrupt_reloads_and_a_dead_kernel(server, open_notebook):
    cells = training("buttons", labels=30, task=TASK), "print('second', 1 + 1)", "print('third', 1 + 2)"
    tab = open_notebook("buttons", *cells, script=SLOW_FIRST_WIDGET)
    page, said = tab.page, tab.page.locator(".said")

    # The keys work with no click, and neither they nor their neighbours reach JupyterLab.
    tab.run_cell()
    tab.pair()
    assert page.evaluate("sessionStorage.slowed")
    expect(page.locator(".task")).to_have_text(TASK)
    page.keyboard.press("u")
    expect(said).to_have_text("There is nothing to undo.")
    tab.press(6)
    for key in "3xm":
        page.keyboard.press(key)
    tab.pair()
    page.keyboard.press("u")
    expect(said).to_contain_text("Here is that pair again")
    undone = tab.given.pop()
    tab.give("skip", "s")
    assert tab.given[-1][:2] == undone[:2]
    tab.pair()
    page.get_by_label("Position in both clips").fill("0.9")
    assert tab.clips("paused") == [True, True]
    page.keyboard.press("r")
    until(lambda: tab.clips("paused") == [False, False])
    for name, choice in BUTTONS.items():
        tab.give(choice, button=name)
    tab.press(1)
    expect(page.locator(".jp-Notebook .jp-CodeCell")).to_have_count(3)

    # Typing in another cell is only typing.
    tab.pair()
    tab.cells.nth(1).locator(".cm-content").click()
    page.keyboard.press("End")
    page.keyboard.type(" # 12 rust")
    expect(tab.cells.nth(1)).to_contain_text("# 12 rust")
    tab.all_is_stored()

    # A reload loses an output that was never saved, so the player comes back over the page.
    tab.reload()
    expect(page.locator(".rlhp.floating")).to_be_visible()
    tab.press(3)
    tab.all_is_stored()

    # Running the cell again brings it back into the cell, where it stays through a reload once saved.
    tab.run_cell()
    page.get_by_role("button", name="Close", exact=True).click()
    tab.output().locator(".task").click()
    tab.press(3)
    tab.pair()
    assert len(tab.save()) < 5000
    tab.reload()
    tab.output().locator(".task").click()
    tab.press(3)
    tab.all_is_stored()
    page.get_by_role("button", name="Quit", exact=True).click()
    expect(tab.output()).to_contain_text("Stopped at 18 of 30 labels")

    # An interrupt ends the player, and the cells that were waiting.
    tab.run_cell()
    tab.pair()
    tab.run_cell(2)
    tab.page.wait_for_timeout(500)
    tab.command("notebook:interrupt-kernel")
    expect(tab.output()).to_contain_text("Stopped at 18 of 30 labels")
    expect(tab.output()).to_contain_text("Your answers are safe")
    expect(tab.output().locator('[data-mime-type="application/vnd.jupyter.stderr"]')).to_be_visible()
    assert "Traceback" not in tab.output().inner_text() and tab.root.count() == 0
    expect(tab.cells.nth(2).locator(".jp-InputPrompt")).to_have_text("[ ]:")

    # A kernel that dies cannot say goodbye. JupyterLab restarts it.
    tab.run_cell()
    tab.press(2)
    tab.all_is_stored()
    tab.pair()
    for kernel in server.kernels():
        kernel.kill()
    tab.sees("This player has ended")
    assert page.locator(".stage video").count() == 0
    page.locator(".jp-Dialog .jp-mod-accept").click()
    tab.connected()

    tab.command("notebook:run-all-cells")
    tab.cells.nth(0).scroll_into_view_if_needed()
    tab.output().locator(".task").click()
    tab.press(10)
    expect(tab.output(2)).to_have_text("third 3")
    expect(tab.output(1)).to_have_text("second 2")
    expect(tab.output()).to_contain_text("Finished: 30 labels")
    assert re.findall(r"\d+", " ".join(page.locator(".jp-InputPrompt").all_inner_texts())) == ["1", "2", "3"]
    tab.all_is_stored()
    assert sql(tab.run, "SELECT count(*) FROM labels") == [(32,)]  # with the skip, and the one taken back
    saved = tab.save()
    assert len(saved) < 5000 and "widget-view" not in saved


@pytest.mark.slow
def test_recorded_episodes_are_labelled_in_a_cell_and_then_ranked(server, open_notebook, tmp_path):
    robot = toy_datasets.lerobot_v3(tmp_path / "robot", 6, 3, toy_datasets.CAMERAS[:2], lambda _: "Shine")
    succeeds("import", server.folder / "recorded", robot)
    cell = "import rlhp\nrun = rlhp.train('recorded', rlhp.Config(labels=4), gatherer=rlhp.NotebookGatherer())"
    tab = open_notebook("recorded", cell)
    tab.run_cell()
    tab.pair()
    expect(tab.page.locator(".task")).to_contain_text("Shine")
    tab.press(4)
    expect(tab.output()).to_contain_text("rlhp score")
    tab.all_is_stored()
    assert len(reported("score", tab.run)["episodes"]) == 6


@pytest.mark.slow
def test_typed_answers_keep_their_box_in_place_and_a_reload_is_no_dead_end(open_notebook):
    warns = "import logging\nlogging.getLogger('rlhp').warning('Mind the gap.')\n"
    tab = open_notebook("typed", warns + training("typed", typed=True, labels=8, task=TASK))
    tab.run_cell()
    tab.type_answer(1, "1")
    tab.asked(2)
    place, answered = tab.box.bounding_box(), tab.page.locator(".rlhp-typed video").first.element_handle()
    tab.type("3")
    tab.sees("“3” is not an answer")
    for number, text in enumerate(("2", "tie", "1"), 2):
        tab.type_answer(number, text)
    tab.asked(5)
    # JupyterLab itself shifts it by a few pixels at times. An answer printed above it would add a whole line.
    assert tab.box.bounding_box()["y"] == pytest.approx(place["y"], abs=12)
    assert answered.evaluate("(video) => (video.onloadeddata(), video.paused)"), "it would play unseen for ever"
    expect(tab.output()).to_contain_text("Mind the gap.")
    expect(tab.output()).to_contain_text(TASK)

    tab.reload()
    tab.run_cell()
    tab.type_answer(1, "2")
    tab.asked(2)
    tab.type("quit")
    expect(tab.output()).to_contain_text("Stopped at 5 of 8 labels")
    assert "base64" not in tab.save()
    tab.all_is_stored()


@pytest.mark.skipif(not LOAD_PAIRS, reason="`make notebook-load` runs it")
@pytest.mark.timeout(0)
@pytest.mark.parametrize("mode", ["buttons", "typing"])
def test_large_clips_on_a_busy_machine_are_each_answered_once(open_notebook, mode):
    name, typed = f"load-{mode}", mode == "typing"
    settings = {"env": "odd_toys:Static", "episode_steps": 40, "labels": LOAD_PAIRS}
    tab = open_notebook(name, training(name, typed=typed, **settings))
    with contextlib.ExitStack() as stack:
        for _ in range(os.cpu_count()):
            stack.enter_context(Running("-c", "while True: pass", program=(sys.executable,)))
        began = time.monotonic()
        tab.run_cell()
        for number, (button, text) in enumerate(itertools.cycle(zip(BUTTONS, TYPED, strict=True)), 1):
            tab.type_answer(number, text) if typed else tab.give(BUTTONS[button], button=button)
            if number == LOAD_PAIRS:
                break
        expect(tab.output()).to_contain_text(f"Finished: {LOAD_PAIRS} labels")
    tab.all_is_stored()
    assert sql(tab.run, "SELECT count(*) FROM labels") == [(LOAD_PAIRS,)]
    size = np.median([video.stat().st_size for video in tab.run.glob("videos/*.mp4")])
    assert size >= 300_000
    seconds = time.monotonic() - began
    print(f"\n{mode}: {LOAD_PAIRS} pairs, median clip {size / 1000:.0f} kB, {seconds:.0f} s")  # noqa: T201


def test_an_undo_while_the_agent_trains_is_stored_at_once_and_outlasts_quit(server, open_notebook):
    tab = open_notebook("undoing", training("undoing", labels=8, steps=2_000_000))
    tab.run_cell()
    tab.press(4)
    tab.sees("Training the agent")
    tab.page.keyboard.press("u")
    tab.sees("Your last answer is taken back")
    tab.page.keyboard.press("u")
    tab.page.get_by_role("button", name="Quit", exact=True).click()
    expect(tab.output()).to_contain_text("Stopped at 2 of 8 labels")
    assert tab.stored() == tab.given[:2]
