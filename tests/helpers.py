"""Running the real command, and looking into a run with plain SQLite."""

import base64
import contextlib
import gzip
import http.client
import io
import json
import lzma
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import imageio.v2 as imageio
import imageio_ffmpeg
import numpy as np
import psutil
import pytest
import toys
from forking import Fork

import rlhp
from rlhp.app.server.labeling_api import pair_key
from rlhp.cli.main import main
from rlhp.config.merging import merge
from rlhp.storage import clips, queries
from rlhp.storage.folder import RunFolder
from rlhp.video.writer import write_video

ROOT = Path(__file__).parent.parent
RELEASED = ROOT / "tests" / "released"
UNFORKED = sys.executable, "-m", "rlhp"
QUICK = {"ppo": {"n_envs": 4, "n_steps": 64, "n_epochs": 2}, "queries": {"rounds": 4}}
QUICK_FLAGS = [f"--set={table}.{key}={value}" for table, keys in QUICK.items() for key, value in keys.items()]


def quick(**settings):
    """A config that trains in about a second."""
    return rlhp.Config(**merge({"env": "toys:Lamp-v0", "labels": 10, "steps": 2048, **QUICK}, settings))


def slow(*values):
    """A case that is left to `make test-all`, while another case of its test is not."""
    return pytest.param(*values, marks=pytest.mark.slow)


def brighter(left, right):
    return "left" if left.observations.mean() > right.observations.mean() else "right"


def environ(**changes):
    hidden = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "BROWSER")
    return {key: value for key, value in os.environ.items() if key not in hidden} | {
        "PYTHONPATH": str(ROOT / "tests"),
        **changes,
    }


def command(*arguments, **options):
    with Running(*arguments, **options) as running:
        return subprocess.CompletedProcess(arguments, running.process.wait(240), running.stdout, running.stderr)


def inline(*arguments):
    """The same as `command`, in this process, which is quicker still."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    argv = mock.patch.object(sys, "argv", ["rlhp", *map(str, arguments)])
    with argv, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    return subprocess.CompletedProcess(arguments, code, out.getvalue(), err.getvalue())


def reported(*arguments):
    result = inline(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def refusal(result, code=2):
    """The message of a command that was refused cleanly."""
    assert result.returncode == code, result.stderr
    assert "Traceback" not in result.stderr
    assert result.stderr.count("Error: ") >= 1
    return result.stderr[result.stderr.index("Error: ") :]


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.03)
    return result


class Running(contextlib.AbstractContextManager):
    """A command in the background."""

    def __init__(self, *arguments, cwd=None, env=None, program=None):
        self._folder = tempfile.TemporaryDirectory()
        self._out, self._err = Path(self._folder.name, "out"), Path(self._folder.name, "err")
        words, place = list(map(str, arguments)), {"cwd": cwd, "env": env or environ()}
        with self._out.open("w") as out, self._err.open("w") as err:
            if program is None and sys.platform == "linux":
                self.process = Fork(words, stdout=out.name, stderr=err.name, **place)
                return
            self.process = subprocess.Popen(
                [*(program or UNFORKED), *words],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
                **place,
            )

    def __exit__(self, *_):
        children = self.children()
        self.process.kill()
        self.process.wait()
        until(lambda: all_gone(children))
        self._folder.cleanup()

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def links(self, count=1, seconds=90):
        def printed():
            found = re.findall(r"^http://\S+(?=\n)", self.stdout, re.MULTILINE)
            assert len(found) >= count or self.process.poll() is None, self.stderr
            return len(found) >= count and found

        return until(printed, seconds)

    @property
    def link(self):
        return self.links()[0]

    def children(self):
        try:
            return psutil.Process(self.process.pid).children(recursive=True)
        except psutil.NoSuchProcess:
            return []

    def child(self, name):
        for process in self.children():
            with contextlib.suppress(psutil.Error):
                if f"rlhp-{name}" in process.cmdline():
                    return process
        return None

    def wait(self, seconds=200):
        return self.process.wait(seconds)


def serving(run, *flags):
    return Running("label", run, "--port", 0, "--no-open", *flags)


def all_gone(processes):
    def gone(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(gone, processes))


def sql(run, statement, *parameters):
    with contextlib.closing(sqlite3.connect(Path(run, "run.db"), timeout=30)) as db, db:
        return db.execute(statement, parameters).fetchall()


def live_labels(run):
    return sql(run, "SELECT query_id, labeler, choice FROM labels WHERE retracted_at IS NULL ORDER BY id")


def frames_of(video):
    with imageio.get_reader(video, format="mp4" if isinstance(video, bytes) else "FFMPEG") as reader:
        return [np.asarray(frame) for frame in reader.iter_data()]


def stored_clip(run, clip_id):
    with RunFolder.open(run, or_comparison=True).connect() as db:
        return clips.load_clip(db, clip_id)


def lamp_clip(level, steps=8, terminated=False):
    observations = (level + np.arange(steps + 1, dtype=np.float32))[:, None] / 255
    return rlhp.Clip(observations, np.ones(steps, np.int64), terminated)


def new_run(path, **settings):
    folder = RunFolder.at(path)
    with folder.claimed():
        folder.create(quick(**settings))
    return folder


_filmed = {}


def queued_run(path, pairs=8, *, wanted=1, film=True, **settings):
    """A run with filmed pairs waiting and no trainer. The first pair's right clip ends early."""
    folder, lamp = new_run(path, **{"labels": pairs} | settings), toys.Lamp()
    with folder.connect() as db:
        for index in range(pairs):
            pair = lamp_clip(60), lamp_clip(180, 8 if index else 3, terminated=not index)
            query = queries.add_query(db, *pair, round_number=0, wanted=wanted)
            for clip_id, clip in zip(query.clips, pair, strict=True) if film else ():
                key, video = tuple(levels_of_clip(clip)), folder.video(clip_id)
                if key not in _filmed:
                    write_video(video, [lamp.render() for lamp.level in key], fps=8)
                    _filmed[key] = video.read_bytes()
                video.parent.mkdir(exist_ok=True)
                video.write_bytes(_filmed[key])
    return folder


def levels_of_clip(clip):
    return toys.levels_of(clip.observations)


def succeeds(*arguments):
    result = inline(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def dump(run):
    """Everything in a run's database."""
    with contextlib.closing(sqlite3.connect(Path(run, "run.db"))) as db:
        return list(db.iterdump())


def save_episodes(path, lengths=(20, 30, 25), features=2, **changes):
    """Random episodes in imitation's layout."""
    rng, steps = np.random.default_rng(0), sum(lengths)
    arrays = {
        "obs": rng.random((steps + len(lengths), features), np.float32),
        "acts": rng.integers(3, size=steps),
        "rews": rng.random(steps),
        "indices": np.cumsum(lengths)[:-1],
        "terminal": np.ones(len(lengths), bool),
    }
    with Path(path).open("wb") as file:
        np.savez_compressed(file, **arrays | changes)
    return path


def unpacked(name, into):
    """Something that a release stored, which tests/released keeps as text."""
    for path in filter(lambda one: one.is_file(), (RELEASED / name).rglob("*")):
        target = into / path.relative_to(RELEASED / name)
        target.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".sql":
            with contextlib.closing(sqlite3.connect(target.with_suffix(".db"))) as db:
                db.executescript(path.read_text())
        elif path.name.endswith((".gz.base64", ".xz.base64")):
            decompress = gzip.decompress if path.suffixes[-2] == ".gz" else lzma.decompress
            target.with_suffix("").with_suffix("").write_bytes(decompress(base64.b64decode(path.read_text())))
        elif path.suffix == ".base64":
            target.with_suffix("").write_bytes(base64.b64decode(path.read_text()))
        else:
            target.write_bytes(path.read_bytes())
    return into


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def key_of_pair(run, query):
    """As the page gives it, with the query's own sides."""
    with RunFolder.open(run, or_comparison=True).connect() as db:
        return pair_key(db, queries.get_query(db, query).clips)


WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def ask(link, path, headers=None, *, token=True, body=None):
    parts = urlsplit(link)
    connection = http.client.HTTPConnection("127.0.0.1", parts.port)
    query = {True: parts.query, False: ""}.get(token, token)
    connection.request("POST" if body else "GET", f"{path}?{query}", body and json.dumps(body), headers or {})
    response = connection.getresponse()
    content = response.read() if response.status != 101 else b""
    connection.close()
    return response.status, content


class Watcher:
    """A gatherer that keeps each clip with its frames."""

    needs_video = True

    def __init__(self, answer=brighter):
        self.seen, self.answer = [], answer

    def __call__(self, left, right):
        self.seen += [(clip, frames_of(clip.video), header(clip.video)) for clip in (left, right)]
        return self.answer(left, right)


def header(video):
    reader = imageio_ffmpeg.read_frames(str(video))
    found = next(reader)
    reader.close()
    return found


def watched(run, labels, **settings):
    """The pairs that a labeler of recorded episodes is shown: each clip, with its frames."""
    seen = []

    def labeler(left, right):
        seen.append([(clip, frames_of(clip.video)) for clip in (left, right)])
        return "left"

    labeler.needs_video = True
    rlhp.train(run, rlhp.Config(labels=labels, **settings), gatherer=labeler)
    return seen
