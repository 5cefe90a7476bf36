"""Label a LeRobot data set of 1,000 episodes of 15 s in Chromium, with an answer every 5 s.

Every episode has rows of its own, and a link to one AV1 video of 640 by 480 pixels. rlhp reads each as another file.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import psutil
import pyarrow as pa
from demo import drive
from playwright.sync_api import sync_playwright

from rlhp.kinds import read_progress
from rlhp.storage.folder import RunFolder

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from browsing import Tab, launch
from helpers import serving
from toy_datasets import write_parquet

EPISODES, FPS, STEPS, JOINTS, CAMERA = 1000, 30, 450, 14, "observation.images.top"


def write_dataset(root: Path) -> None:
    rng = np.random.default_rng(0)
    for folder in ("videos", "meta"):
        (root / folder).mkdir(parents=True)
    source = "-f", "lavfi", "-i", f"testsrc2=size=640x480:rate={FPS}", "-frames:v", str(STEPS)
    codec = "-c:v", "libaom-av1", "-usage", "realtime", "-cpu-used", "8", "-g", "2", "-crf", "30"  # LeRobot's g and crf
    subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *source, *codec, root / "one.mp4"], check=True)
    for episode in range(EPISODES):
        states, actions = rng.normal(size=(2, STEPS, JOINTS)).cumsum(1)
        rows = {"observation.state": states.tolist(), "action": actions.tolist(), "next.reward": states[:, 0]}
        write_parquet(root / f"data/{episode}.parquet", pa.table(rows | {"episode_index": [episode] * STEPS}))
        (root / f"videos/{episode}.mp4").hardlink_to(root / "one.mp4")
    listed = (json.dumps({"episode_index": one, "tasks": ["Raise the first joint."]}) for one in range(EPISODES))
    (root / "meta/episodes.jsonl").write_text("\n".join(listed))
    features = {key: {"dtype": "float32"} for key in rows} | {CAMERA: {"dtype": "video"}}
    paths = {"data_path": "data/{episode_index}.parquet", "video_path": "videos/{episode_index}.mp4"}
    (root / "meta/info.json").write_text(
        json.dumps({"codebase_version": "v2.1", "fps": FPS, "features": features} | paths)
    )


def watch_memory(process: psutil.Process, seen: list[int]) -> None:
    """Of the command and all that it starts, with shared pages counted once."""
    while process.is_running():
        with contextlib.suppress(psutil.Error):
            seen.append(sum(one.memory_full_info().pss for one in (process, *process.children(recursive=True))))
        time.sleep(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", type=int, default=30)
    parser.add_argument("--pictures", type=Path, help="a folder for screenshots")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        write_dataset(root := Path(scratch, "robot"))
        page, began = launch(playwright).new_page(viewport={"width": 1280, "height": 720}), time.monotonic()
        subprocess.run([sys.executable, "-m", "rlhp", "import", run := Path(scratch, "run"), root], check=True)
        print(f"Imported in {(starting := time.monotonic()) - began:.1f} s")
        with serving(run, "--labels", options.labels) as server:
            memory: list[int] = []
            threading.Thread(
                target=watch_memory, args=(psutil.Process(server.process.pid), memory), daemon=True
            ).start()
            tab = Tab(page, server.link)
            tab.page.locator('.root[data-view="pair"]').wait_for(timeout=120_000)
            print(f"First pair after {time.monotonic() - starting:.1f} s")
            waiting = drive(tab, run, every=5, answers=options.labels, pictures=options.pictures)
            print(f"Waited for a pair {waiting:.1%} of the time, over {options.labels} labels")
            with (folder := RunFolder(run)).connect() as db:
                print(f"Read {read_progress(folder, db).steps:,} episodes meanwhile")
            print(f"Peak {max(memory) / 10**6:,.0f} MB")


if __name__ == "__main__":
    main()
