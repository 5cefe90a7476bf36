"""The real huggingface_hub client, against a local server with the RL Zoo's layout."""

import hashlib
import io
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub.constants
import pyarrow.parquet
import pytest
import toy_datasets
from helpers import free_port, inline, refusal, reported, succeeds
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from rlhp.exchange import archives
from rlhp.experts import hub as hub_addresses
from rlhp.storage import catalog, verdicts
from rlhp.storage.folder import RunFolder

COMMIT = "c0ffee" + "0" * 34
ADDRESS = re.compile(
    r"(?:/api/models|/api/datasets|/datasets)?/(\w+/[\w-]+)(?:/(revision|tree|resolve)/([^/?]+))?/?([^?]*).*"
)


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        repo, kind, revision, name = ADDRESS.fullmatch(self.path).groups()
        files = self.server.repos.get(repo)
        if files is None or ("private" in repo and self.headers["Authorization"] != "Bearer dummy"):
            return self.answer(401, b"", {"X-Error-Code": "RepoNotFound"})
        if "gated" in repo:
            return self.answer(403, b"", {"X-Error-Code": "GatedRepo"})
        if kind != "resolve" and self.server.busy_for:
            self.server.busy_for -= 1
            return self.answer(429, b"", {"RateLimit": '"api";r=0;t=0'})
        if revision not in (None, "main", "v1", "refs%2Fpr%2F1", COMMIT):
            return self.answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        digests = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
        if kind == "resolve":
            return self.answer(200, files[name], {"X-Repo-Commit": COMMIT, "ETag": f'"{digests[name]}"'})
        tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": digests[name]} for name in files]
        about = {"id": repo, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        return self.answer(200, json.dumps(tree if kind == "tree" else about).encode(), {})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *_):
        pass


def point_at(monkeypatch, port):
    endpoint = f"http://127.0.0.1:{port}"
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)


def rollouts():
    """As imitation's data sets lie on the Hub."""
    episode = {"obs": [[0.0], [0.5], [1.0]], "acts": [2, 2], "infos": ["{}", "{}"], "terminal": True}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([episode] * 2), file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Yields a local copy of the expert that it serves."""
    (local := tmp_path / "local").mkdir()
    envs = VecNormalize(make_vec_env("Pendulum-v1", seed=0))
    PPO("MlpPolicy", envs, n_steps=64, n_epochs=1, seed=0).learn(64).save(local / "ppo-Pendulum-v1.zip")
    envs.save(local / "vec_normalize.pkl")
    (local / "config.yml").write_text("!!python/object/apply:collections.OrderedDict\n- - - normalize\n    - true\n")
    (local / "args.yml").write_text("!!python/object/apply:collections.OrderedDict\n- - - env\n    - Pendulum-v1\n")
    (local / "env_kwargs.yml").write_text("g: 5.0\n")
    files = {path.name: path.read_bytes() for path in local.iterdir()} | {"train_eval_metrics.zip": b"PK"}
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.repos = {"zoo/ppo-Pendulum-v1": files, "zoo/private": files, "zoo/empty": {"README.md": b"Soon"}}
        server.busy_for, server.repos["zoo/gated"] = 0, files
        monkeypatch.setattr(Hub, "own_server", server, raising=False)
        server.repos["zoo/rollouts"] = {"data/train-00000.parquet": rollouts(), "README.md": b"Two episodes"}
        found = (path for path in toy_datasets.lerobot_v3(tmp_path / "robot", 4).rglob("*") if path.is_file())
        server.repos["zoo/robot"] = {str(path.relative_to(tmp_path / "robot")): path.read_bytes() for path in found}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        point_at(monkeypatch, server.server_port)
        for name in ("HF_HUB_CACHE", "HF_TOKEN_PATH"):
            monkeypatch.setattr(huggingface_hub.constants, name, str(tmp_path / name))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        yield local
        server.shutdown()


def test_a_repo_scores_as_its_files_do_and_then_comes_from_the_cache(hub, monkeypatch):
    expected = reported("evaluate", hub)
    assert expected != reported("evaluate", hub, "--set", "env_kwargs.g=10")
    assert reported("evaluate", "hf://zoo/ppo-Pendulum-v1@v1") == expected
    point_at(monkeypatch, free_port())
    assert reported("evaluate", "hf://zoo/ppo-Pendulum-v1@v1") == expected


def test_each_way_to_fail_has_its_own_message(hub, monkeypatch):
    for source, message in {
        "hf://zoo/absent": "no repository zoo/absent, or it is private",
        "hf://zoo/private": "hf auth login",
        "hf://zoo/gated": "zoo/gated is gated",
        "hf://zoo/empty": "has no file ending in .zip",
        "hf://zoo/empty@v9": "no revision 'v9'",
        "hf://zoo": "not a Hub address",
    }.items():
        assert message in refusal(inline("evaluate", source))
    monkeypatch.setenv("HF_TOKEN", "dummy")
    assert reported("evaluate", "hf://zoo/private")["episodes"] == 10
    point_at(monkeypatch, free_port())
    assert "could not be reached" in refusal(inline("evaluate", "hf://zoo/ppo-Pendulum-v1"), code=1)


def test_a_rate_limit_is_waited_out_and_named_if_it_lasts(hub, monkeypatch):
    monkeypatch.setattr(hub_addresses, "LONGEST_WAIT_SECONDS", 0)
    Hub.own_server.busy_for = 99
    assert "too many requests (429)" in refusal(inline("evaluate", "hf://zoo/ppo-Pendulum-v1"), code=1)
    Hub.own_server.busy_for = 2
    assert reported("evaluate", "hf://zoo/ppo-Pendulum-v1@refs/pr/1", "--episodes", 1)["episodes"] == 1


def test_a_data_set_is_imported_by_its_address(hub, run):
    assert "2 episodes" in succeeds("import", run, "hf://datasets/zoo/rollouts@v1")
    for revision in ("refs/pr/1", "refs%2Fpr%2F1"):
        assert "0 episodes" in succeeds("import", run, f"hf://datasets/zoo/rollouts@{revision}")
    assert "no file or folder a.npz" in refusal(inline("import", run, "hf://datasets/zoo/rollouts@refs/pr/1/a.npz"))
    assert "no file or folder a.npz" in refusal(inline("import", run, "hf://datasets/zoo/rollouts/a.npz"))


def test_a_lerobot_set_is_ranked_from_the_hubs_cache(hub, run, tmp_path):
    table = toy_datasets.label_table(tmp_path / "labels.csv", [(0, 2), (1, 3)])
    assert "4 with video" in succeeds("import", run, "hf://datasets/zoo/robot", table)
    assert len(reported("score", run)["episodes"]) == 4
    with RunFolder.open(run).connect() as db:
        [dataset] = catalog.datasets(db).values()
        verdicts.give(db, dataset.episodes[0].key, "drop", by="owner")
    succeeds("export", run, tmp_path / "out")
    script = (tmp_path / "out" / "drop-worst.sh").read_text()
    assert "--repo_id zoo/robot" in script and f"ranked={dataset.root}" in script and "snapshots" in dataset.root


def test_too_large_a_download_says_how_to_fetch_it(hub, run, monkeypatch):
    monkeypatch.setattr(archives.require_size, "__defaults__", (1000, ""))
    said = refusal(inline("import", run, "hf://datasets/zoo/robot@v1"))
    assert "hf download zoo/robot --repo-type dataset --revision v1 --local-dir FOLDER" in said
    assert not run.exists()
