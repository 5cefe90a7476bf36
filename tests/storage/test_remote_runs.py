"""Push and pull, through s3fs to a real S3 server on loopback, and to plain folders."""

import contextlib
import json
import os
import shutil
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
import s3fs
from helpers import Running, dump, free_port, inline, live_labels, quick, refusal, reported, sql, succeeds, until

import rlhp
from rlhp.storage import labels, remote_runs
from rlhp.storage.folder import RunFolder
from rlhp.storage.remote import Remote
from rlhp.storage.tokens import read_tokens


@pytest.fixture(scope="module")
def endpoint():
    port = free_port()
    with Running("-H", "127.0.0.1", "-p", port, program=[sys.executable, "-m", "moto.server"]) as server:
        until(lambda: "Running on" in server.stderr)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def s3(endpoint, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    settings = {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy"}
    settings |= {"EC2_METADATA_DISABLED": "true", "CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    urllib.request.urlopen(f"{endpoint}/moto-api/reset", b"").close()
    store = s3fs.S3FileSystem(use_listings_cache=False, skip_instance_cache=True)
    store.mkdir("bucket")
    return store


URL = "s3://bucket/runs/a"


def add_label(run, name):
    with RunFolder.open(run).connect() as db:
        labels.add_label(db, 1, name, "tie")


def test_a_live_run_goes_there_and_back_without_its_tokens_and_resumes(s3, run, tmp_path):
    teacher, tokens = rlhp.SyntheticGatherer(), []

    def pushing(left, right):
        if len(live_labels(run)) == 8:
            tokens.extend(read_tokens(RunFolder.open(run)).values())
            succeeds("push", run, URL)
        return teacher(left, right)

    rlhp.train(run, quick(), gatherer=pushing)
    assert not any(token.encode() in data for token in tokens for data in s3.cat(s3.find("bucket")).values())
    succeeds("pull", URL, copy := tmp_path / "copy")
    assert live_labels(copy) == live_labels(run)[:8] and sql(copy, "PRAGMA integrity_check") == [("ok",)]
    assert reported("evaluate", URL) == reported("evaluate", copy)
    assert rlhp.train(copy, gatherer=teacher).status()["state"] == "finished"


@pytest.mark.slow
def test_only_what_changed_is_sent_among_more_than_1000_objects(s3, trained, tmp_path, monkeypatch):
    (trained / "videos").mkdir()
    for number in range(1010):
        (trained / "videos" / f"{number}.mp4").write_text(str(number))
    succeeds("push", trained, URL)
    sent, write = [], Remote.write
    monkeypatch.setattr(Remote, "write", lambda *arguments: sent.append(arguments[1]) or write(*arguments))
    succeeds("push", trained, URL)
    assert sent == [] and len(s3.find("bucket")) > 1010
    add_label(trained, "Ada")
    succeeds("push", trained, URL)
    assert len(sent) == 2  # the database's one piece, and the manifest
    succeeds("pull", URL, tmp_path / "copy")
    assert {path.stem: path.read_text() for path in tmp_path.glob("copy/videos/*")} == {
        str(n): str(n) for n in range(1010)
    }


def test_an_interrupted_push_leaves_the_copy_before_whole(s3, trained, tmp_path, monkeypatch):
    succeeds("push", trained, URL)
    before = dump(trained)
    succeeds("train", trained, "--labels", 16, "--steps", 4096)
    write = Remote.write
    for allowed in (1, 99):  # cut among the pieces, and just before the manifest
        left = iter(range(allowed))

        def failing(remote, name, data, left=left):
            if next(left, None) is None or name.endswith(".json"):
                raise ConnectionResetError("the line went dead")
            write(remote, name, data)

        with monkeypatch.context() as patch:
            patch.setattr(Remote, "write", failing)
            assert "the line went dead" in refusal(inline("push", trained, URL), code=1)
        succeeds("pull", URL, copy := tmp_path / f"copy-{allowed}")
        assert dump(copy) == before and rlhp.load_policy(copy)
    succeeds("push", trained, URL)
    succeeds("pull", URL, copy)
    assert dump(copy) == dump(trained) and rlhp.evaluate(copy) == rlhp.evaluate(trained)


def test_a_corrupted_object_is_found_and_the_advice_mends_it(s3, trained, tmp_path):
    succeeds("push", trained, URL)
    piece = s3.find("bucket/runs/a/pieces")[0]
    s3.pipe(piece, b"x" * s3.size(piece))
    message = refusal(inline("pull", URL, tmp_path / "copy"), code=1)
    assert "checksum" in message and piece in message and not (tmp_path / "copy").exists()
    s3.rm(piece)
    succeeds("push", trained, URL)
    succeeds("pull", URL, tmp_path / "copy")


def test_a_missing_bucket_or_copy_is_named(s3, trained, tmp_path):
    for arguments in (["push", trained, "s3://typo/a"], ["pull", "s3://typo/a", tmp_path / "copy"]):
        assert "no bucket 'typo'" in refusal(inline(*arguments))
    assert s3.ls("") == ["bucket"] and "holds no pushed run" in refusal(inline("pull", URL, tmp_path / "copy"))


@pytest.mark.parametrize("kind", ["npz", "minari"])
def test_demonstrations_are_recorded_to_a_url_and_read_from_it(s3, lamp_expert, tmp_path, kind):
    succeeds("record", lamp_expert, "s3://bucket/demos", "--format", kind)
    cloned = rlhp.imitate(tmp_path / "bc", quick(), demos="s3://bucket/demos", algorithm="bc")
    assert rlhp.evaluate(cloned)["mean_return"] > 30


def test_neither_side_overwrites_labels_that_only_the_other_has(trained, tmp_path):
    remote, copy = tmp_path / "remote", tmp_path / "copy"
    succeeds("push", trained, remote)
    succeeds("pull", remote, copy)
    add_label(trained, "Ada")
    add_label(copy, "Bo")
    succeeds("push", trained, remote)
    before = dump(copy)
    assert "that the copy lacks" in refusal(inline("pull", remote, copy)) and dump(copy) == before
    assert "that this run lacks" in refusal(inline("push", copy, remote))
    for arguments in (["pull", remote, copy], ["push", copy, remote]):
        assert f"rlhp import NEW_FOLDER {copy}" in (said := inline(*arguments).stderr) and "it first" not in said
    succeeds("pull", remote, both := tmp_path / "both")
    succeeds("import", both, copy)
    succeeds("push", both, remote)
    assert {"Ada", "Bo"} < {name for _, name, _ in live_labels(both)}
    assert rlhp.evaluate(remote) == rlhp.evaluate(trained)
    succeeds("pull", remote, copy)
    assert dump(copy) == dump(both)


def test_neither_side_overwrites_an_agent_that_has_trained_further(trained, tmp_path):
    old = shutil.copytree(trained, tmp_path / "old")
    succeeds("push", trained, remote := tmp_path / "remote")
    succeeds("train", trained, "--steps", 2304)
    assert "2,304 steps against 2,048" in refusal(inline("pull", remote, trained))
    succeeds("push", trained, remote)
    assert "2,304 steps against 2,048" in refusal(inline("push", old, remote))
    assert "neither empty nor a pushed run" in refusal(inline("push", old, tmp_path))
    assert "is a pushed copy" in refusal(inline("push", remote, trained))


@pytest.mark.parametrize("name", ["../escaped", "/tmp/escaped", "tokens.json", "videos/1.mp4"])
def test_a_pull_writes_only_a_runs_files_inside_the_target(trained, tmp_path, name):
    succeeds("push", trained, remote := tmp_path / "remote")
    manifest = json.loads((remote / "rlhp-copy.json").read_text())
    manifest["files"][name.replace("/tmp", str(tmp_path))] = manifest["files"]["config.toml"]
    (remote / "rlhp-copy.json").write_text(json.dumps(manifest))
    copy = shutil.copytree(trained, tmp_path / "copy")
    (copy / "videos").symlink_to(tmp_path)
    assert inline("pull", remote, copy).returncode in (1, 2)
    assert {path.name for path in tmp_path.iterdir()} == {"run", "remote", "copy"} and not (
        copy / "tokens.json"
    ).exists()


def test_a_folders_markers_are_not_taken_for_files(s3, trained, tmp_path):
    succeeds("record", trained, "s3://bucket/sets/a-v0", "--format", "minari", "--episodes", 2)
    for marker in ("sets/a-v0/", "sets/a-v0/data/", "sets/a-v0/empty/"):
        s3.call_s3("put_object", Bucket="bucket", Key=marker)
    assert "2 episodes" in succeeds("import", tmp_path / "new", "s3://bucket/sets/a-v0")


@pytest.mark.parametrize("place", ["folder", "s3"])
def test_of_two_pushes_at_once_the_one_that_succeeds_is_there(request, trained, tmp_path, monkeypatch, place):
    url = URL if place == "s3" and request.getfixturevalue("s3") else str(tmp_path / "remote")
    succeeds("push", trained, url)
    runs = {"Ada": trained, "Bo": shutil.copytree(trained, tmp_path / "other")}
    both_have_looked, write = threading.Barrier(2), Remote.write

    def write_once_both_have_looked(remote, name, data):
        """Without a lock, both would get here before either had written."""
        if name == remote_runs.MANIFEST:
            with contextlib.suppress(threading.BrokenBarrierError):
                both_have_looked.wait(1.5)
        write(remote, name, data)

    monkeypatch.setattr(Remote, "write", write_once_both_have_looked)
    for name, run in runs.items():
        add_label(run, name)
    with ThreadPoolExecutor(2) as pool:
        pushes = {name: pool.submit(remote_runs.push, RunFolder.open(run), Remote(url)) for name, run in runs.items()}
    [winner] = [name for name, push in pushes.items() if not push.exception()]
    assert "pull to a new folder" in str(pushes["Bo" if winner == "Ada" else "Ada"].exception())
    succeeds("pull", url, tmp_path / "copy")
    assert live_labels(tmp_path / "copy") == live_labels(runs[winner])


def test_the_lock_of_a_push_that_was_killed_is_waited_out(s3, trained, monkeypatch):
    s3.pipe_file("bucket/runs/a/.rlhp-lock", b"killed")
    monkeypatch.setattr("rlhp.storage.remote.LOCK_SECONDS", 0.6)
    succeeds("push", trained, URL)
    assert not s3.exists("bucket/runs/a/.rlhp-lock")
