"""A study on loopback: 100 simulated participants arrive within a minute, and each answers 20 pairs, one every 5 s.

The wait is from sending an answer to having both videos of the next pair. One answer in ten is sent twice.
"""

import argparse
import asyncio
import contextlib
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import numpy as np

from rlhp.video.writer import write_video

ARRIVAL, THINKING, POLL, EPISODES = 60, 5, 0.5, 200
RLHP = [sys.executable, "-m", "rlhp"]


def videos(folder: Path) -> Path:
    """A square that crosses the picture, at its own speed in each."""
    folder.mkdir()
    for episode in range(EPISODES):
        frames = np.zeros((60, 240, 320, 3), np.uint8)
        for step, frame in enumerate(frames):
            frame[100:140, (left := step * (episode + 20) // 50) : left + 40] = 255
        write_video(folder / f"{episode}.mp4", frames, fps=15)
    return folder


async def participant(link: str, name: str, waits: list[float], first: list[float]) -> int:
    """Returns the answers that they gave."""
    (base, _, token), rng, given = link.partition("?token="), random.Random(name), 0
    await asyncio.sleep(rng.uniform(0, ARRIVAL))
    async with aiohttp.ClientSession(raise_for_status=True) as web:

        async def sync(*actions: dict) -> dict:
            async with web.post(f"{base}{token}/sync", json={"id": name, "actions": actions}) as response:
                return await response.json()

        async def fetch(url: str) -> None:
            async with web.get(base + url) as response:
                await response.read()

        await fetch(f"?token={token}")
        while (await sync({"do": "agree"}))["stage"] == "full":
            await asyncio.sleep(THINKING)
        action = {"do": "begin"}
        while True:
            began, told = time.monotonic(), await sync(action)
            while told["stage"] == "waiting":
                await asyncio.sleep(POLL)
                told = await sync()
            if told["stage"] != "pair":
                return given
            await asyncio.gather(*(fetch(clip["url"]) for clip in told["pair"]["clips"]))
            (waits if given else first).append(time.monotonic() - began)
            if rng.random() < 0.1:
                await sync(action)
            await asyncio.sleep(THINKING)
            action = {"do": "answer", "pair": told["pair"]["id"], "choice": rng.choice(["left", "right"]), "seconds": 5}
            given += 1


async def crowd(link: str, people: int) -> int:
    waits, first = [], []
    given = await asyncio.gather(*(participant(link, f"person-{number}", waits, first) for number in range(people)))
    for title, own in (("The first pair", first), ("From an answer to the next pair", waits)):
        median, high, most = 1000 * np.quantile(own, [0.5, 0.95, 1])
        print(f"{title}: a median of {median:,.0f} ms, a p95 of {high:,.0f}, and at most {most:,.0f}")
    return sum(given)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["recordings", "training"])
    parser.add_argument("--people", type=int, default=100)
    parser.add_argument("--quota", type=int, default=20)
    parser.add_argument("--raters", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run, command = Path(scratch, "run"), ["train", "--env", "Pendulum-v1"]
        if options.kind == "recordings":
            subprocess.run([*RLHP, "import", run, videos(Path(scratch, "videos"))], check=True)
            command = ["label"]
        study = f"--set=study.quota={options.quota}", f"--set=study.raters={options.raters}"
        flags = f"--labels={options.people * options.quota}", "--port=0", "--no-open"
        with subprocess.Popen([*RLHP, *command, run, *flags, *study], stdout=subprocess.PIPE, text=True) as server:
            try:
                link = next(found[1] for line in server.stdout if (found := re.match(r"Participants: (\S+)", line)))
                time.sleep(20)  # in which the owner posts the link
                given = asyncio.run(crowd(link, options.people))
            finally:
                server.terminate()
        with contextlib.closing(sqlite3.connect(run / "run.db")) as db:
            [(stored, different)] = db.execute(
                "SELECT count(*), count(DISTINCT labeler || ' ' || query_id) FROM labels"
            )
            raters = dict(db.execute("SELECT answers, count(*) FROM queries GROUP BY 1"))
        print(f"{given:,} answers given, {stored:,} stored, {stored - different} twice. Pairs by answers: {raters}")


if __name__ == "__main__":
    main()
