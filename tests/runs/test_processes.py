"""The trainer as a process: killed, interrupted, doubled, left alone."""

import os
import pty
import signal
import socket
import subprocess
import sys
import time

import pytest
from helpers import QUICK_FLAGS, Running, all_gone, command, environ, inline, live_labels, refusal, sql, until

import rlhp

BATCH = "--env", "toys:Lamp-v0", "--labeler", "synthetic", "--labels", 40, "--steps", 16384, *QUICK_FLAGS
LIVE = "--env", "toys:Lamp-v0", "--port", 0, "--no-open", *QUICK_FLAGS


def rounds_done(run):
    return (run / "checkpoints").exists() and rlhp.open_run(run).status()["rounds"]


def test_after_kill_9_the_same_command_finishes_with_no_label_lost_or_doubled(run):
    with Running("train", run, *BATCH, "--set", "queries.rounds=16") as trainer:
        until(lambda: rounds_done(run) >= 2)
        trainer.process.kill()
        assert trainer.wait() == -signal.SIGKILL
    before = live_labels(run)
    assert 0 < len(before) < 40 and rlhp.open_run(run).status()["state"] == "stopped"
    assert inline("train", run, *BATCH, "--set", "queries.rounds=16").returncode == 0
    after = live_labels(run)
    assert after[: len(before)] == before and len({query for query, _, _ in after}) == len(after) == 40
    assert rlhp.open_run(run).status()["steps"] == 16384


def test_with_nobody_labeling_it_waits_says_so_and_piles_nothing_up_until_ctrl_c(run):
    with Running("train", run, *LIVE) as trainer:
        assert trainer.link.startswith("http://127.0.0.1:")
        until(lambda: len(list(run.glob("videos/[0-9]*.mp4"))) == 6)
        assert "Another trainer is already running" in refusal(inline("train", run), code=1)
        time.sleep(1)
        status = rlhp.open_run(run).status()
        assert (status["state"], status["pending"], status["rounds"]) == ("waiting", 3, 0)
        assert "more labels" in status["message"]
        assert sql(run, "SELECT count(*) FROM clips") == [(6,)]
        children = trainer.children()
        trainer.process.send_signal(signal.SIGINT)
        assert trainer.wait() == 130
        assert len(children) >= 2 and all_gone(children)
        assert f"train {run} --env toys:Lamp-v0" in trainer.stderr and "Traceback" not in trainer.stderr


@pytest.mark.usefixtures("xvfb")
def test_children_and_xvfb_end_with_a_killed_trainer(run):
    with Running("train", run, *LIVE, "--env", "toys:Windowed-v0") as trainer:
        until(lambda: list(run.glob("videos/[0-9]*.mp4")))
        children = trainer.children()
        assert trainer.child("display").children()[0].name() == "Xvfb"
        trainer.process.kill()
        until(lambda: all_gone(children), seconds=20)


@pytest.mark.usefixtures("xvfb")
def test_a_trainer_killed_while_xvfb_starts_leaves_no_lock(run, tmp_path):
    with Running(
        "train", run, *LIVE, "--env", "toys:WindowedThroughout-v0", env=environ(TMPDIR=str(tmp_path))
    ) as trainer:
        [lock] = until(lambda: list(tmp_path.glob(".X*-lock")))
        trainer.process.kill()
        until(lambda: not lock.exists(), seconds=20)


def test_sigterm_saves_the_round_under_way_and_exits(run):
    with Running("train", run, *BATCH, "--steps", 10**7, "--labels", 4) as trainer:
        until(lambda: (run / "run.db").exists() and rlhp.open_run(run).status()["state"] == "training")
        trainer.process.terminate()
        assert trainer.wait() == 130
    assert rounds_done(run) == 1 and rlhp.load_policy(run).predict([0.5])[0] in (0, 1, 2)


def test_a_port_in_use_is_refused(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in refusal(inline("train", run, "--env", "Pendulum-v1", "--port", port))


def test_a_terminal_gets_progress_bars(run):
    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-m", "rlhp", "train", str(run), *map(str, BATCH), "--steps", "512"]
    process = subprocess.Popen(arguments, stdin=theirs, stdout=theirs, stderr=theirs, env=environ(TERM="xterm"))
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as screen, pytest.raises(OSError):  # noqa: PTH123
        while piece := screen.read(4096):  # Linux ends this with an error
            shown += piece
        raise OSError
    assert process.wait() == 0
    assert all(text in shown.decode() for text in ("━━━", "40 of 40", "512 of 512", "Finished"))


def test_help_and_open_run_load_nothing_heavy(run):
    result = command("--help", env=environ(PYTHONPROFILEIMPORTTIME="1"))
    assert "train" in result.stdout and not {"torch", "pandas", "streamlit"} & set(result.stderr.split())
    assert inline("train", run, *BATCH, "--steps", 256).returncode == 0
    script = "import rlhp, sys; run = rlhp.open_run(sys.argv[1]); print(len(run.preferences()), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, run], text=True) == "40 False\n"
