"""The page and the store under measurement.

python benchmarks/page.py latency    # key press to both next clips playing, beside a plain st.video page
python benchmarks/page.py team       # 20 labelers at 100 labels a second, with a trainer writing
python benchmarks/page.py memory     # the server over 1,000 pairs
python benchmarks/page.py large      # opening each view of the 20,000-label run that `speed.py scale` leaves
python benchmarks/page.py home       # opening the studio's home with 200 runs, one of them damaged
"""

import argparse
import contextlib
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import Page, sync_playwright

import rlhp
from rlhp.app.server.labeling_api import AnswerAction, SyncRequest, sync_tab
from rlhp.app.server.places import Access, Place
from rlhp.envs.factory import EnvFactory
from rlhp.envs.recording import Recorder
from rlhp.filming.camera import Camera
from rlhp.storage import queries, rounds
from rlhp.storage.folder import RunFolder

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from browsing import Tab, launch
from helpers import Running, free_port, lamp_clip, new_run, queued_run, serving, sql, until

HERE = Path(__file__).absolute().parent
PRESSES = 60
# From the key press until each of two videos with a new source has presented a frame past its first.
WATCH = """() => {
  const all = (root) => [...root.querySelectorAll("*")].flatMap((one) =>
    one.shadowRoot ? all(one.shadowRoot) : one.tagName === "VIDEO" && !one.closest(".agent") ? [one] : []);
  const old = all(document).map((video) => video.currentSrc);
  window.timing = new Promise((resolve) => {
    let pressed;
    window.onPress = (event) => (pressed ??= event.timeStamp);
    const timer = setInterval(() => {
      const fresh = all(document).filter((one) => !old.includes(one.currentSrc) && !one.paused && one.currentTime > 0);
      if (fresh.length < 2) return;
      clearInterval(timer);
      const took = performance.now() - pressed;
      setTimeout(() => resolve([took, 1000 * Math.abs(fresh[0].currentTime - fresh[1].currentTime)]), 300);
    }, 4);
  });
}"""
# From the start of the navigation until the studio's cards are there.
DRAWN = """() => [...document.querySelectorAll(".st-key-cards *")].some((one) => one.shadowRoot?.querySelector(".grid"))
  && performance.now()"""


def pendulum_run(run: Path, pairs: int) -> None:
    folder = new_run(run, env="Pendulum-v1", labels=pairs, video={"fps": 30})
    env_factory, rng = EnvFactory.of(folder.read_config()), np.random.default_rng(0)
    camera, env = Camera(env_factory, folder.read_config().video), Recorder(env_factory.make(), rng)
    with folder.connect() as db:
        for _ in range(pairs):
            pair = [env.play(lambda _: rng.uniform(-2, 2, 1), steps=45).clip() for _ in range(2)]
            for clip, number in zip(pair, queries.add_query(db, *pair, round_number=0).clips, strict=True):
                camera.film_replay(clip, folder.video(number))


def press_many(page: Page, title: str) -> np.ndarray:
    page.locator("video").nth(1).wait_for()
    found = []
    for _ in range(PRESSES):
        page.wait_for_timeout(900)
        page.evaluate(WATCH)
        page.keyboard.press("1")
        found.append(page.evaluate("window.timing"))
    (median, _), (slow, offset) = figures = np.percentile(found, [50, 95], axis=0)
    print(f"{title:<10} median {median:.0f} ms, p95 {slow:.0f} ms; left-right offset, p95 {offset:.0f} ms")
    return figures[:, 0]


def new_page(playwright: Any) -> Page:
    page = launch(playwright).new_page(viewport={"width": 1280, "height": 720})
    page.add_init_script('addEventListener("keydown", (event) => window.onPress?.(event), true)')  # before the page's
    return page


def latency(run: Path) -> None:
    pendulum_run(run, PRESSES + 2)
    with sync_playwright() as playwright:
        with serving(run) as server:
            tab = Tab(new_page(playwright), server.link)
            ours = press_many(tab.page, "rlhp")
            tab.page.wait_for_timeout(1000)
            tab.requests.clear()
            tab.page.keyboard.press("r")
            tab.page.wait_for_timeout(3000)
            print("Requests for clips on replay:", sum(".mp4" in url for url in tab.requests))
            tab.page.close()
        flags = f"--server.port={(port := free_port())}", "--server.address=127.0.0.1", "--server.headless=true"
        flags += "--browser.gatherUsageStats=false", "--server.enableCORS=false", "--server.enableXsrfProtection=false"
        program = [sys.executable, "-m", "streamlit", "run"]
        with Running(HERE / "plain_page.py", *flags, "--", run / "videos", program=program) as server:
            until(lambda: "URL" in server.stdout)
            (page := new_page(playwright)).goto(f"http://127.0.0.1:{port}")
            plain = press_many(page, "st.video")
    print("st.video takes {:.1f} times as long at the median, and {:.1f} at p95".format(*plain / ours))


def one_labeler(run: Path, name: str, start: float) -> tuple[list[float], list[int]]:
    """Five answers a second for 20 seconds, each through the function that serves a tab."""
    folder, rng, waits, handed, held = RunFolder.open(run), np.random.default_rng(int(name)), [], set(), []
    for turn, due in enumerate(start + (np.arange(101) + rng.random(101)) / 5):
        time.sleep(max(due - time.time(), 0))
        actions = [
            AnswerAction(receipt=f"{name}-{turn}", query=one["id"], pair=one["key"], choice="left") for one in held[:1]
        ]
        began = time.perf_counter()
        with folder.connect() as db:
            request = SyncRequest(tab=name, name=name, actions=actions, holding=[one["id"] for one in held[1:]])
            reply = sync_tab(Place(folder, "run"), db, request, Access("labeler"))
        waits.append(time.perf_counter() - began)
        handed.update(pair["id"] for pair in reply["pairs"])
        held = reply["pairs"]
    return waits, list(handed)


def team(run: Path) -> None:
    folder = queued_run(run, 2200, labels=10_000)
    with multiprocessing.get_context("fork").Pool(20) as pool, folder.connect() as db:
        work = pool.starmap_async(one_labeler, [(run, str(name), time.time() + 2) for name in range(20)], 1)
        while not work.ready():  # more than a trainer writes
            queries.add_query(db, lamp_clip(1), lamp_clip(2), round_number=0)
            queries.store_predictions(db, "held_out", [(query, 0.5) for query in range(1, 500)])
            rounds.beat(db, rounds.Beat("training"))
            work.wait(0.1)
        waits, handed = (np.concatenate(part) for part in zip(*work.get(), strict=True))  # raises on a lock error
    twice = sum(count > 1 for count in Counter(handed).values())
    print(f"{sql(run, 'SELECT count(*) FROM labels')[0][0]:,} labels, no lock error, {twice} pairs leased twice")
    print(
        "Storing a label and leasing the next: median {:.1f} ms, p95 {:.1f} ms".format(
            *np.percentile(1000 * waits, [50, 95])
        )
    )


def memory(run: Path) -> None:
    """With the requests that a tab makes for each pair, but without waiting to watch it."""
    queued_run(run, 1001)
    with sync_playwright() as playwright, serving(run) as server:
        client = playwright.request.new_context(base_url=server.link)
        actions, token = [], {"token": server.link.partition("token=")[2]}
        for given in range(1001):
            visit = {"tab": "a", "name": "script", "actions": actions}
            pair = client.post("/studio/sync", params=token, data=visit).json()["pairs"][0]
            for clip in pair["clips"]:
                client.get(clip["url"], params=token, fail_on_status_code=True)
            actions = [{"receipt": str(given), "query": pair["id"], "pair": pair["key"], "choice": "left"}]
            if given in (100, 250, 500, 750, 1000):
                print(f"After {given:,} pairs: {server.child('page').memory_info().rss / 2**20:.1f} MB", flush=True)


def large(_: Path) -> None:
    if not (run := HERE / "results" / "large").exists():
        sys.exit("First run: python benchmarks/speed.py scale")
    print(f"{rlhp.open_run(run).status()['labels']:,} labels")
    drawn = {"Label": '.root[data-view="finished"]', "Review": ".card >> nth=11", "Progress": ".vega-embed >> nth=3"}
    drawn["Team"] = "text=Renew this link >> nth=0"
    with sync_playwright() as playwright, serving(run) as server:
        link, page = server.link, new_page(playwright)
        for visit in ("First visit", "Reloaded"):
            for title, selector in drawn.items():
                began = time.perf_counter()
                page.goto(link.replace("/?", f"/{title.lower() * (title != 'Label')}?"))
                page.locator(selector).wait_for()
                print(f"{visit}, {title}: {time.perf_counter() - began:.2f} s")


def copy_or_link(source: str, target: str) -> None:
    """The weights and videos are shared, to spare the disk."""
    (os.link if source.endswith((".safetensors", ".mp4", ".zip", ".npz")) else shutil.copy)(source, target)


def home(root: Path) -> None:
    """Each visit is from a new browser profile, with nothing cached. The first finds the server cold too."""
    first = rlhp.train(root / "run-000", rlhp.Config(env="Pendulum-v1", labels=30, steps=20_000, labeler="synthetic"))
    with sync_playwright() as playwright, Running("studio", root, "--port", 0, "--no-open") as studio:
        link, page = studio.link, new_page(playwright)
        page.goto(link)
        page.get_by_role("link", name="Open").click()  # which has its agent filmed
        page.get_by_role("link", name="All runs").click()
        page.locator("video").wait_for(timeout=120_000)
        page.close()
    for number in range(1, 200):
        last = shutil.copytree(first.path, root / f"run-{number:03}", copy_function=copy_or_link)
    (last / "run.db").write_bytes(b"damaged" * 1000)
    with sync_playwright() as playwright, contextlib.ExitStack() as stack:
        folders = {"200 runs": root, "No runs": stack.enter_context(tempfile.TemporaryDirectory())}
        studios = (stack.enter_context(Running("studio", one, "--port", 0, "--no-open")) for one in folders.values())
        links, browser = [studio.link for studio in studios], launch(playwright)
        seconds = np.zeros((10, len(links)))
        for visit, index in np.ndindex(seconds.shape):
            page = browser.new_page()
            time.sleep(1)  # the last tab has closed, and this one has started
            page.goto(links[index], wait_until="commit")
            seconds[visit, index] = page.wait_for_function(DRAWN, polling=20).json_value() / 1000
            assert index or (page.locator("article").count(), page.get_by_text("It is damaged").count()) == (12, 1)
            page.close()
    for name, (cold, *warm) in zip(folders, seconds.T, strict=True):
        print(f"{name}: first visit {cold:.2f} s; then a median of {np.median(warm):.2f} s, at most {max(warm):.2f} s")


BENCHMARKS = {"latency": latency, "team": team, "memory": memory, "large": large, "home": home}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(KeyboardInterrupt):
        BENCHMARKS[parser.parse_args().benchmark](Path(scratch, "run"))
