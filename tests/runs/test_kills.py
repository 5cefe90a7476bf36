"""While scripted labelers work, kill the trainer, the renderer or the page at random moments.

RLHP_KILLS and RLHP_KILL_SEED set the length and the seed. `make faults` runs 200 kills.
"""

import collections
import contextlib
import json
import os
import random
import threading
import time
import urllib.error
import urllib.request
import uuid
from http.client import HTTPException

import psutil
import pytest
from helpers import QUICK_FLAGS, Running, environ, free_port, sql, until

import rlhp
from rlhp.app.server.labeling_api import OTHER_SIDE
from rlhp.storage.folder import RunFolder

KILLS, SEED = int(os.environ.get("RLHP_KILLS", 6)), int(os.environ.get("RLHP_KILL_SEED", 0))
# Whom to kill, and the temporary file to wait for first.
BLOWS = [
    ("trainer", "checkpoints/.partial-*"),
    ("renderer", "videos/.partial-*"),
    ("page", None),
    ("trainer", None),
    ("renderer", None),
    ("page", None),
    ("trainer", "videos/.partial-*"),
]


SIDES = "SELECT left_clip, right_clip FROM queries WHERE id = ?"


class Labeler(threading.Thread):
    """Speaks as a tab does: an answer is sent again until the server has acknowledged it."""

    def __init__(self, run, link, name):
        super().__init__(name=name, daemon=True)
        self.run_folder = run
        self.link, self.acknowledged, self.done = link, {}, threading.Event()

    def run(self):
        opener, rng = urllib.request.build_opener(urllib.request.ProxyHandler({})), random.Random(self.name)
        (origin, token), outbox, holding = self.link.split("/?"), [], []
        stored = None  # the choice in the outbox, in the query's own terms
        while not self.done.wait(rng.uniform(0.02, 0.3)):
            visit = {"tab": self.name, "name": self.name, "actions": outbox, "holding": holding}
            headers = {"Content-Type": "application/json", "Origin": origin}
            try:
                request = urllib.request.Request(f"{origin}/studio/sync?{token}", json.dumps(visit).encode(), headers)
                with opener.open(request, timeout=5) as response:
                    reply = json.load(response)
            except (OSError, HTTPException):
                continue
            for answer in outbox:
                if reply["results"][answer["receipt"]] == {}:
                    self.acknowledged[answer["receipt"]] = (answer["query"], self.name, stored)
            holding = [pair["id"] for pair in reply["pairs"]]
            choice = rng.choice(["left", "right", "left", "right", "tie", "skip"])
            outbox = []
            for pair in reply["pairs"][:1]:
                outbox = [{"receipt": uuid.uuid4().hex, "query": pair["id"], "pair": pair["key"], "choice": choice}]
                swapped = tuple(clip["id"] for clip in pair["clips"]) != sql(self.run_folder, SIDES, pair["id"])[0]
                stored = OTHER_SIDE.get(choice, choice) if swapped else choice


def marked_processes(mark):
    """Everything that the trainers started, whoever its parent is by now."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("KILL_TEST") == mark:
                found.append(process)
    return found


@pytest.mark.timeout(240 + 30 * KILLS)
@pytest.mark.usefixtures("xvfb")
def test_no_kill_loses_or_doubles_a_label_or_leaves_anything_behind(run, tmp_path):
    rng, mark, struck = random.Random(SEED), uuid.uuid4().hex, collections.Counter()
    (temporary := tmp_path / "tmp").mkdir()
    arguments = "train", run, "--env", "toys:Windowed-v0", "--port", free_port(), "--no-open", *QUICK_FLAGS
    arguments += "--set", "queries.rounds=1000000"
    env = environ(KILL_TEST=mark, TMPDIR=str(temporary))
    with contextlib.ExitStack() as stack:

        def start(*flags):
            return stack.enter_context(Running(*arguments, *flags, env=env))

        # Budgets that outlast the kills, in rounds of one rollout.
        trainer = start("--labels", 100_000, "--steps", 256 * 10**6)
        labelers = [Labeler(run, trainer.link, name) for name in ("Ada", "Bo")]
        for labeler in labelers:
            labeler.start()
            stack.callback(labeler.done.set)
        folder = RunFolder.open(run)
        folder.change_config({"labels": 4})  # so that training does not wait for 15% of that budget
        until(lambda: rlhp.open_run(run).status()["rounds"])
        raiser = threading.Thread(target=keep_labels_due, args=(folder, stop_raising := threading.Event()), daemon=True)
        raiser.start()
        stack.callback(stop_raising.set)

        blows = BLOWS * KILLS
        for name, writing in blows[:3] + rng.sample(blows, KILLS - 3):
            time.sleep(rng.uniform(0, 2))
            victim = until(
                lambda t=trainer, n=name: t.process if n == "trainer" else t.child(n) or t.process.poll() is not None
            )
            there, deadline = set(run.glob(writing)) if writing else set(), time.monotonic() + 12
            while writing and not (caught := set(run.glob(writing)) - there) and time.monotonic() < deadline:
                time.sleep(0.001)
            assert trainer.process.poll() is None, trainer.stderr  # only a kill of its own may end it
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.kill()
            struck[f"{name} during {writing.split('/')[0]}" if writing and caught else name] += 1
            print(name[0], end="", flush=True)  # noqa: T201
            if name == "trainer":
                trainer.wait()
                until(lambda: not marked_processes(mark), seconds=20)
                trainer = start()

        stop_raising.set()
        raiser.join()
        trainer.process.terminate()
        trainer.wait()
        status = rlhp.open_run(run).status()
        trainer = start("--labels", status["labels"] + 4, "--steps", status["steps"] + 512)
        assert trainer.wait() == 0, trainer.stderr

    acknowledged = {receipt: label for one in labelers for receipt, label in one.acknowledged.items()}
    stored = sql(run, "SELECT receipt, query_id, labeler, choice FROM labels WHERE retracted_at IS NULL")
    assert len(acknowledged) >= 8 and {row[0]: row[1:] for row in stored} == acknowledged
    assert len({row[1:3] for row in stored}) == len(stored)
    assert sql(run, "PRAGMA integrity_check") == [("ok",)] and sql(run, "PRAGMA foreign_key_check") == []
    assert rlhp.open_run(run).status()["state"] == "finished" and rlhp.load_policy(run)
    assert marked_processes(mark) == [] and list(run.rglob(".partial-*")) == []
    assert [path for path in temporary.rglob("*") if path.is_file()] == []
    print(f"\n{len(stored)} labels, {status['rounds']} rounds, kills: {dict(struck)}")  # noqa: T201


def keep_labels_due(folder, stop):
    """Raise the label budget as an owner would, so that labeling and training both go on throughout."""
    while not stop.wait(0.5):
        [(fitted,)] = sql(folder.path, "SELECT labels FROM rounds ORDER BY number DESC LIMIT 1")
        if fitted >= folder.read_config().labels:
            folder.change_config({"labels": fitted + 4})
