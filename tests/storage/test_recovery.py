"""Each of these faults ends in recovery or in one clear message, with no label lost."""

import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import (
    Running,
    brighter,
    dump,
    environ,
    frames_of,
    inline,
    live_labels,
    queued_run,
    quick,
    refusal,
    reported,
    save_episodes,
    serving,
    sql,
    succeeds,
    until,
)

import rlhp
from rlhp.storage import labels, mounts, remote_runs
from rlhp.storage.folder import RunFolder

RLHP = [sys.executable, "-m", "rlhp"]


def finishes_with_its_labels(run, before, *flags):
    result = inline("train", run, "--steps", 2560, *flags)
    assert result.returncode == 0, result.stderr
    assert live_labels(run)[: len(before)] == before and reported("status", run)["steps"] == 2560
    return result.stderr


@pytest.mark.parametrize("most_bytes", [40_000, 100_000], ids=["database", "checkpoint"])
def test_a_disk_that_takes_no_more(trained, most_bytes):
    """A limit on file size fails writes as a full disk does, and needs no privilege."""

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

    before, arguments = (
        live_labels(trained),
        [*RLHP, "train", trained, "--steps", "2560", "--set", "reward.hidden=2048"],
    )
    result = subprocess.run(arguments, capture_output=True, text=True, env=environ(), preexec_fn=limit)
    assert "room" in refusal(result, code=1) and not list(trained.rglob(".partial-*"))
    finishes_with_its_labels(trained, before)


def test_a_read_only_run_can_be_read_and_copied_but_not_trained(trained, tmp_path):
    unprivileged = ["setpriv", "--bounding-set=-dac_override", "--"] * (os.getuid() == 0)

    def call(*arguments):
        return subprocess.run([*unprivileged, *RLHP, *arguments], capture_output=True, text=True, env=environ())

    subprocess.run(["chmod", "-R", "a-w", trained], check=True)
    try:
        assert "12 of 12" in call("status", trained).stdout
        assert "12 labels" in call("import", tmp_path / "new", trained).stdout
        assert call("push", trained, tmp_path / "remote").returncode == 0
        for name in ("train", "label"):
            result = call(name, trained, "--port", "0")
            assert result.returncode and "may write to" in refusal(result, result.returncode)
    finally:
        subprocess.run(["chmod", "-R", "u+w", trained], check=True)


@pytest.mark.slow
def test_deleted_and_corrupt_videos_are_filmed_again(run, open_tab):
    flags = "--env", "toys:Lamp-v0", "--port", 0, "--no-open"
    with Running("train", run, *flags) as trainer:
        link = trainer.link
        until(lambda: len(list(run.glob("videos/[0-9]*.mp4"))) == 6)
        (run / "videos").rename(run.parent / "deleted")  # at once, since the renderer is writing there
        until(lambda: len(list(run.glob("videos/[0-9]*.mp4"))) == 6)
        (run / "videos" / "1.mp4").write_bytes(b"noise" * 99)
        tab = open_tab(link)
        answered = {tab.answer("1") for _ in range(3)}
        until(lambda: len(live_labels(run)) == 3)
    assert answered == {query for query, _, _ in live_labels(run)}
    assert len(frames_of(run / "videos" / "1.mp4")) == 13


@pytest.mark.parametrize(
    "damage", [lambda data: data[:100], lambda data: data[:-9] + b"flipped!!"], ids=["cut", "flipped"]
)
def test_a_corrupt_newest_checkpoint_gives_way_to_the_one_before(trained, damage):
    newest = max((trained / "checkpoints").iterdir())
    newest.write_bytes(damage(newest.read_bytes()))
    assert rlhp.load_policy(trained)
    assert "missing or damaged" in finishes_with_its_labels(trained, live_labels(trained))


@pytest.mark.parametrize("damage", ["header", "middle", "emptied", "deleted"])
def test_a_damaged_database_says_how_to_restore_it(trained, damage):
    before, data = live_labels(trained), (trained / "run.db").read_bytes()
    broken = {"header": b"x" * 4096 + data[4096:], "middle": data[:8192] + b"x" * 40960 + data[49152:]}
    (trained / "run.db").write_bytes(broken.get(damage, b""))
    if damage == "deleted":
        (trained / "run.db").unlink()
    assert f"rlhp restore {trained}" in refusal(inline("train", trained), code=1)
    assert "has 12 labels" in succeeds("restore", trained)
    assert "nothing to restore" in refusal(inline("restore", trained))
    finishes_with_its_labels(trained, before)


def test_labels_newer_than_the_snapshot_are_read_from_the_damaged_file(trained):
    with RunFolder.open(trained).connect() as db:
        labels.add_label(db, 1, "Late", "tie")
        labels.retract(db, 2)
    before, [(page,)] = live_labels(trained), sql(trained, "SELECT rootpage FROM sqlite_master WHERE name = 'rounds'")
    with (trained / "run.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"x" * 4096)
    assert "1 later label" in succeeds("restore", trained) and live_labels(trained) == before


def test_the_page_alone_keeps_snapshots_too(run, open_tab):
    queued_run(run)
    with serving(run) as server:
        open_tab(server.link).answer("1")
        until(lambda: list(run.glob("snapshots/[0-9]*.db")))


def test_a_run_moved_to_an_awkward_path_goes_on(trained, tmp_path):
    before, moved = live_labels(trained), trained.rename(tmp_path / "mé run #1 ?%20 'x' [a]")
    finishes_with_its_labels(moved, before)
    assert "reel.mp4" in succeeds("export", moved, tmp_path / "é x")
    succeeds("push", moved, tmp_path / "é [remote]")
    succeeds("pull", tmp_path / "é [remote]", tmp_path / "back é")
    assert live_labels(tmp_path / "back é") == before


@pytest.mark.parametrize("name", ["status", "train", "label", "evaluate", "fit"])
def test_a_run_from_a_newer_format_is_left_alone(trained, name):
    sql(trained, "PRAGMA user_version = 99")
    before = (trained / "run.db").read_bytes()
    assert "Upgrade rlhp" in refusal(inline(name, trained)) and (trained / "run.db").read_bytes() == before


def mount(monkeypatch, folder, kind, options="rw"):
    (proc := folder / "proc" / "self").mkdir(parents=True)
    (proc / "mounts").write_text(f"/dev/a / ext4 rw\nserver:/a {folder} {kind} {options}\nx {folder}/a\\040b xfs rw\n")
    with monkeypatch.context() as patch:
        patch.setattr(psutil, "PROCFS_PATH", str(proc.parent))
        listed = psutil.disk_partitions(all=True)
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed if all else [])
    mounts.network_mount.cache_clear()


def test_on_a_network_file_system_one_host_at_a_time_has_the_run(trained, tmp_path, monkeypatch):
    mount(monkeypatch, tmp_path, "nfs4")
    assert mounts.network_mount(tmp_path / "a b" / "run") is None
    assert (said := inline("train", trained, "--steps", 2304).stderr).count("Warning") == said.count("needs more steps")
    before = dump(trained)
    with RunFolder.open(trained).connect(), monkeypatch.context() as elsewhere:
        assert reported("status", trained)["steps"] == 2304
        here = socket.gethostname()
        elsewhere.setattr(socket, "gethostname", lambda: "login")
        for command in ("status",), ("train",), ("label",), ("export", tmp_path / "out"), ("push", tmp_path / "copy"):
            assert f"in use on the host {here}" in refusal(inline(command[0], trained, *command[1:]), code=1)
    monkeypatch.setattr(socket, "gethostname", lambda: "login")
    assert reported("status", trained)["labels"] == 12 and dump(trained) == before


@pytest.mark.parametrize("options", ["rw", "rw,nolock"])
def test_a_killed_host_gives_way_by_itself_only_where_its_locks_would_show(trained, tmp_path, monkeypatch, options):
    mount(monkeypatch, tmp_path, "nfs", options)
    (trained / ".host").write_text("node7")
    if "nolock" in options:
        Path(refusal(inline("status", trained), code=1).rpartition("delete ")[2].strip(".\n")).unlink()
    assert reported("status", trained)["labels"] == 12


def test_an_object_store_is_refused_before_anyone_labels(run, tmp_path, monkeypatch):
    mount(monkeypatch, tmp_path, "fuse.s3fs")
    assert "object store" in refusal(inline("train", run, "--env", "toys:Lamp-v0")) and not run.exists()


def test_a_run_on_a_full_disk_can_be_pushed(trained, tmp_path, monkeypatch):
    usage = shutil.disk_usage
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: usage(path)._replace(free=0) if path == trained else usage(path)
    )
    made, write = set(), remote_runs._snapshot

    def watched(folder, scratch):
        made.update(trained.glob(".partial-*"))
        return write(folder, scratch)

    monkeypatch.setattr(remote_runs, "_snapshot", watched)
    succeeds("push", trained, tmp_path / "remote"), succeeds("pull", tmp_path / "remote", tmp_path / "again")
    assert not made and live_labels(tmp_path / "again") == live_labels(trained)


def test_an_environment_that_hangs_while_filmed_is_outlived(run, tmp_path, caplog):
    switch = tmp_path / "switch"

    class Gatherer:
        needs_video = True

        def __call__(self, left, right):
            if not live_labels(run):
                switch.write_text("hang")
            return brighter(left, right)

        def watch(self, _):
            if "hung for 2 s" in caplog.text:
                switch.unlink(missing_ok=True)

    config = quick(env="toys:Fragile-v0", env_kwargs={"switch": str(switch)}, video={"timeout": 2}, labels=6, steps=256)
    assert rlhp.train(run, config, gatherer=Gatherer()).status()["labels"] == 6 and "hung for 2 s" in caplog.text


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_fit_that_diverges_keeps_every_label_and_the_last_good_round(trained, tmp_path):
    huge = save_episodes(tmp_path / "huge.npz", [9], obs=np.linspace(1e200, 1e201, 10)[:, None])
    (tmp_path / "a.csv").write_text("left_episode,left_start,right_episode,right_start,steps,choice\n0,0,0,4,4,left")
    before = rlhp.evaluate(trained)
    succeeds("import", trained, huge, tmp_path / "a.csv")
    for name in ("fit", "train"):
        assert "diverged" in refusal(inline(name, trained), code=1)
    assert len(live_labels(trained)) == 13 and rlhp.evaluate(trained) == before
    with RunFolder.open(trained).connect() as db:
        labels.retract(db, 13)
    finishes_with_its_labels(trained, live_labels(trained))


def test_only_skips_end_with_a_message_and_only_ties_with_a_warning(tmp_path, caplog):
    with pytest.raises(rlhp.RlhpError, match="all skipped"):
        rlhp.train(tmp_path / "skips", quick(), gatherer=lambda *_: "skip")
    assert rlhp.open_run(tmp_path / "skips").status()["skips"] == 200
    tied = rlhp.train(tmp_path / "ties", quick(), gatherer=lambda *_: "tie")
    assert "prefer a clip: 0 of 10" in caplog.text and rlhp.load_reward(tied).predict([[0.1]], [1], [[0.9]]) == 0
    assert reported("fit", tied.path) == {
        "labels": 10,
        "accuracy": None,
        "accuracy_count": 0,
        "accuracy_interval": None,
    }


@pytest.mark.slow
def test_a_long_run_piles_nothing_up(run):
    teacher = rlhp.SyntheticGatherer()
    teacher.needs_video = True
    rlhp.train(run, quick(labels=4, steps=256 * 30, queries={"rounds": 30}), gatherer=teacher)
    whole, policies = (len(list(run.glob(f"checkpoints/*{end}.safetensors"))) for end in ("[0-9]", "-agent"))
    assert whole == 3 and policies <= 18 and len(list(run.glob("snapshots/*"))) <= 2
    assert len(list(run.glob("videos/*.mp4"))) <= sql(run, "SELECT count(*) FROM clips")[0][0] <= 2 * 4 + 9
